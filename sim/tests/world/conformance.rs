//! One suite for both worlds. Each case gets an `Env` and an empty directory.

use std::{
    cell::Cell, future::poll_fn, io::ErrorKind, path::Path, pin::pin, rc::Rc, time::Duration,
};

use bytes::{Bytes, BytesMut};
use caplab_env::{Address, Connections, Env, Listener, NetworkEvent, Stream, frame::Framed};
use caplab_sim::simulate;
use futures::future::{join, select};

macro_rules! in_both_worlds {
    ($($case:ident,)*) => {
        mod real {
            $(#[test]
            fn $case() {
                let directory = tempfile::tempdir().unwrap();
                caplab_env::real::run(|env| super::$case(env, directory.path())).unwrap();
            })*
        }
        mod simulated {
            $(#[test]
            fn $case() {
                super::on_swarmed_hardware(|env, directory| Box::pin(super::$case(env, directory)));
            })*
        }
    };
}

in_both_worlds! {
    time_passes_and_timeouts_fire,
    tasks_run_and_random_numbers_vary,
    a_stream_keeps_its_order_and_then_ends,
    a_reader_that_never_reads_pushes_back,
    a_port_is_taken_and_then_refuses,
    writing_to_a_closed_peer_fails,
    the_hub_carries_frames_both_ways,
    a_half_closed_stream_still_reads,
    closing_on_unread_input_resets,
    the_hub_answers_a_peer_that_has_half_closed,
    the_hub_delivers_its_last_answer_over_unread_input,
    files_append_read_and_truncate,
    appends_overwrite_what_was_reserved,
    names_are_listed_renamed_and_removed,
    missing_things_are_not_found,
    a_reader_follows_a_file_through_a_rename,
}

fn on_swarmed_hardware(
    case: fn(Env, &'static Path) -> futures::future::LocalBoxFuture<'static, ()>,
) {
    for seed in 0..8 {
        let mut options = crate::options(seed);
        options.hardware = crate::hardware::varied(seed);
        let (output, trace) = simulate(options, async move |world| {
            let env = world.client(0);
            env.disk().create_directory("/data").await.unwrap();
            case(env, Path::new("/data")).await;
        });
        assert_eq!((output, trace.halt), (Some(()), None), "seed {seed}");
    }
}

const MOMENT: Duration = Duration::from_millis(20);

fn listen(env: &Env) -> Listener {
    env.listen(&Address::new("127.0.0.1", 0)).unwrap()
}

async fn pair(env: &Env) -> (Stream, Stream) {
    let mut listener = listen(env);
    let (near, far) = join(env.connect(listener.address()), listener.accept()).await;
    (near.unwrap(), far.unwrap())
}

async fn time_passes_and_timeouts_fire(env: Env, _: &Path) {
    let (start, wall) = (env.now(), env.wall_clock());
    env.sleep(MOMENT).await;
    assert!(env.now() - start >= MOMENT && env.wall_clock() > wall);
    assert!(
        env.timeout(MOMENT, std::future::pending::<()>())
            .await
            .is_err()
    );
    assert_eq!(env.timeout(Duration::ZERO, async { 7 }).await, Ok(7));
    // A timer that was set for later must still fire for an earlier deadline.
    let (mut timer, start) = (env.timer(), env.now());
    assert!(
        env.timeout(MOMENT, timer.until(start + 10_000 * MOMENT))
            .await
            .is_err()
    );
    timer.until(start + 2 * MOMENT).await;
    assert!((2 * MOMENT..5_000 * MOMENT).contains(&(env.now() - start)));
}

async fn tasks_run_and_random_numbers_vary(env: Env, _: &Path) {
    let drawn = Rc::new(Cell::new(None));
    let (inner, slot) = (env.clone(), drawn.clone());
    env.spawn(async move { slot.set(Some(inner.random())) });
    env.sleep(MOMENT).await;
    assert_ne!(drawn.get().unwrap(), env.random());
    assert!((0..100).all(|_| env.random_below(3) < 3));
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
    // Below the ports that the kernel hands out, or another test could get it once it is free.
    let low_port = || Address::new("127.0.0.1", 5_000 + env.random_below(5_000) as u16);
    let listener = (0..100).find_map(|_| env.listen(&low_port()).ok()).unwrap();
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

async fn appends_overwrite_what_was_reserved(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("log"));
    let file = disk.create(&path).await.unwrap();
    file.append(Bytes::from("ab")).await.unwrap();
    file.reserve(6).await.unwrap();
    file.append_and_sync(Bytes::from("cd")).await.unwrap();
    assert_eq!((file.status().await.unwrap().size, file.size()), (6, 4));
    assert_eq!(disk.read(&path).await.unwrap(), "abcd\0\0");
    file.append(Bytes::from("efg")).await.unwrap();
    assert_eq!(disk.read(&path).await.unwrap(), "abcdefg");
}

async fn files_append_read_and_truncate(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("log"));
    let file = disk.create(&path).await.unwrap();
    file.append(Bytes::from("hello ")).await.unwrap();
    file.append_and_sync(Bytes::from("world")).await.unwrap();
    assert_eq!(file.size(), 11);
    assert_eq!(file.read_at(6, 100).await.unwrap(), "world");
    assert_eq!(file.read_at(50, 1).await.unwrap(), "");
    file.truncate(5).await.unwrap();
    file.sync().await.unwrap();
    disk.open(&path)
        .await
        .unwrap()
        .append(Bytes::from("!"))
        .await
        .unwrap();
    assert_eq!(disk.read(&path).await.unwrap(), "hello!");
    assert_eq!(disk.create(&path).await.unwrap().size(), 0);
}

async fn names_are_listed_renamed_and_removed(env: Env, directory: &Path) {
    let disk = env.disk();
    disk.create_directory(directory.join("m/deep"))
        .await
        .unwrap();
    disk.create_directory(directory.join("m")).await.unwrap();
    for name in ["z", "a"] {
        let file = disk.create(directory.join(name)).await.unwrap();
        file.append(Bytes::from(name)).await.unwrap();
    }
    assert_eq!(disk.list(directory).await.unwrap(), ["a", "m", "z"]);
    disk.rename(directory.join("z"), directory.join("a"))
        .await
        .unwrap();
    disk.sync_directory(directory).await.unwrap();
    let file = disk.open(directory.join("a")).await.unwrap();
    disk.remove(directory.join("a")).await.unwrap();
    assert_eq!(file.read_at(0, 9).await.unwrap(), "z");
    assert_eq!(disk.list(directory).await.unwrap(), ["m"]);
}

async fn missing_things_are_not_found(env: Env, directory: &Path) {
    let (disk, missing) = (env.disk(), directory.join("missing"));
    let errors = [
        disk.open(&missing).await.err(),
        disk.create(missing.join("file")).await.err(),
        disk.remove(&missing).await.err(),
        disk.rename(&missing, directory.join("other")).await.err(),
        disk.list(&missing).await.err(),
        disk.sync_directory(&missing).await.err(),
    ];
    assert_eq!(
        errors.map(|it| it.map(|it| it.kind())),
        [Some(ErrorKind::NotFound); 6]
    );
}

async fn a_reader_follows_a_file_through_a_rename(env: Env, directory: &Path) {
    let (disk, path) = (env.disk(), directory.join("log"));
    let writer = disk.create(&path).await.unwrap();
    let reader = disk.open_read_only(&path).await.unwrap();
    let before = reader.status().await.unwrap();
    disk.rename(&path, directory.join("log.1")).await.unwrap();
    let successor = disk.create(&path).await.unwrap();
    env.sleep(MOMENT).await;
    writer.append(Bytes::from("late")).await.unwrap();
    let after = reader.status().await.unwrap();
    assert_eq!(
        (before.size, after.size, after.number),
        (0, 4, before.number)
    );
    assert!(after.modified > before.modified);
    assert_eq!(reader.read_at(0, 10).await.unwrap(), "late");
    assert_ne!(successor.status().await.unwrap().number, after.number);
}
