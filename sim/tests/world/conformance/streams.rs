//! Connections, alone and in a hub.

use std::{future::poll_fn, io::ErrorKind, path::Path, pin::pin};

use bytes::BytesMut;
use caplab_env::{Address, Connections, Env, NetworkEvent, Stream, frame::Framed};
use futures::future::{join, select};

use super::{MOMENT, on_low_port, pair};

in_both_worlds! {
    a_stream_keeps_its_order_and_then_ends,
    a_reader_that_never_reads_pushes_back,
    a_port_is_taken_and_then_refuses,
    writing_to_a_closed_peer_fails,
    the_hub_carries_frames_both_ways,
    a_half_closed_stream_still_reads,
    closing_on_unread_input_resets,
    the_hub_answers_a_peer_that_has_half_closed,
    the_hub_delivers_its_last_answer_over_unread_input,
}

async fn a_stream_keeps_its_order_and_then_ends(env: Env, _: &Path) {
    let (mut near, mut far) = pair(&env).await;
    let sent: Vec<u8> = (0..600_000u32).map(|it| (it % 251) as u8).collect();
    let write = async {
        for part in sent.chunks(70_001) {
            near.write_all(part).await.unwrap();
        }
        drop(near);
    };
    let mut received = BytesMut::new();
    join(write, async {
        while far.read(&mut received).await.unwrap() > 0 {}
    })
    .await;
    assert!(received == sent);
}

async fn a_reader_that_never_reads_pushes_back(env: Env, _: &Path) {
    let (mut near, _far) = pair(&env).await;
    assert!(
        env.timeout(5 * MOMENT, near.write_all(&vec![0; 64 << 20]))
            .await
            .is_err()
    );
}

async fn a_port_is_taken_and_then_refuses(env: Env, _: &Path) {
    let listener = on_low_port(&env, |it| env.listen(it));
    let address = listener.address().clone();
    assert_eq!(
        env.listen(&address).err().unwrap().kind(),
        ErrorKind::AddrInUse
    );
    drop(listener);
    assert_eq!(
        env.connect(&address).await.err().unwrap().kind(),
        ErrorKind::ConnectionRefused
    );
    assert!(env.listen(&address).is_ok());
}

async fn writing_to_a_closed_peer_fails(env: Env, _: &Path) {
    let (mut near, far) = pair(&env).await;
    drop(far);
    assert_eq!(near.read(&mut BytesMut::new()).await.unwrap(), 0);
    let keep_writing = async {
        while near.write_all(b"anyone?").await.is_ok() {
            env.sleep(MOMENT).await;
        }
    };
    assert!(env.timeout(500 * MOMENT, keep_writing).await.is_ok());
}

async fn the_hub_carries_frames_both_ways(env: Env, _: &Path) {
    let mut hub = Connections::new(&env);
    let listener = hub.listen(&Address::new("127.0.0.1", 0), 8).unwrap();
    let address = hub.local_address(listener).unwrap().clone();
    let client = async {
        let mut framed = Framed::new(env.connect(&address).await.unwrap(), 1 << 20);
        for length in [0, 1, 300_000] {
            framed.send("text", &"x".repeat(length)).await.unwrap();
            assert_eq!(framed.receive::<String>().await.unwrap().len(), 2 * length);
        }
    };
    let server = async {
        loop {
            match poll_fn(|context| hub.poll_event(context)).await {
                NetworkEvent::Received(id) => {
                    while let Some(text) = hub.receive_frame::<String>(id, 1 << 20).unwrap() {
                        hub.send_frame(id, "twice", &text.repeat(2));
                    }
                }
                NetworkEvent::Closed(..) => return,
                _ => {}
            }
        }
    };
    join(client, server).await;
}

async fn read_to_end(stream: &mut Stream) -> std::io::Result<BytesMut> {
    let mut received = BytesMut::new();
    while stream.read(&mut received).await? > 0 {}
    Ok(received)
}

async fn a_half_closed_stream_still_reads(env: Env, _: &Path) {
    let (mut near, mut far) = pair(&env).await;
    near.write_all(b"question").await.unwrap();
    near.shutdown();
    let late = near.write_all(b"more").await;
    assert_eq!(late.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert_eq!(read_to_end(&mut far).await.unwrap(), "question");
    far.write_all(b"answer").await.unwrap();
    drop(far);
    assert_eq!(read_to_end(&mut near).await.unwrap(), "answer");
}

async fn closing_on_unread_input_resets(env: Env, _: &Path) {
    let (mut near, far) = pair(&env).await;
    near.write_all(b"unread").await.unwrap();
    env.sleep(15 * MOMENT).await;
    drop(far);
    let error = read_to_end(&mut near).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

const LONG: usize = 600_000;

/// Sends a long request to a hub that `serve` drives, half-closes, and gives the answer's length.
async fn ask_hub(env: &Env, serve: impl Fn(&mut Connections, NetworkEvent)) -> usize {
    let mut hub = Connections::new(env);
    let listener = hub.listen(&Address::new("127.0.0.1", 0), 8).unwrap();
    let address = hub.local_address(listener).unwrap().clone();
    let client = async {
        let mut stream = env.connect(&address).await.unwrap();
        stream.write_all(&vec![1; LONG]).await.unwrap();
        stream.shutdown();
        read_to_end(&mut stream).await.unwrap().len()
    };
    let server = async {
        loop {
            let event = poll_fn(|context| hub.poll_event(context)).await;
            serve(&mut hub, event);
        }
    };
    select(pin!(client), pin!(server)).await.factor_first().0
}

async fn the_hub_answers_a_peer_that_has_half_closed(env: Env, _: &Path) {
    let echo = |hub: &mut Connections, event| match event {
        NetworkEvent::Accepted(_, id) => hub.allow_half_close(id),
        NetworkEvent::Ended(id) => {
            let request = hub.inbox(id).unwrap().split();
            hub.send(id, "echo", |out| out.extend_from_slice(&request));
            hub.close_after_flush(id);
        }
        _ => {}
    };
    assert_eq!(ask_hub(&env, echo).await, LONG);
}

async fn the_hub_delivers_its_last_answer_over_unread_input(env: Env, _: &Path) {
    let refuse = |hub: &mut Connections, event| {
        if let NetworkEvent::Received(id) = event {
            hub.send(id, "refusal", |out| out.extend_from_slice(b"too long"));
            hub.close_after_flush(id);
        }
    };
    assert_eq!(ask_hub(&env, refuse).await, 8);
}
