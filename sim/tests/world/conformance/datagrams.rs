//! Datagrams. Any may be lost or repeated, so each case sends until one gets through.

use std::{collections::BTreeSet, io::ErrorKind, path::Path};

use bytes::Bytes;
use caplab_env::{Address, Env, UdpSocket};
use futures::future::join;

use super::{MOMENT, on_low_port};

in_both_worlds! {
    a_datagram_arrives_whole_and_can_be_answered,
    two_senders_can_wait_for_one_name,
    what_cannot_be_a_datagram_is_refused,
    a_datagram_port_is_taken_until_its_last_clone_goes,
    a_full_queue_drops_datagrams,
}

fn bind(env: &Env) -> UdpSocket {
    env.bind(&Address::new("127.0.0.1", 0)).unwrap()
}

/// Sends `bytes` to `to` until `far` has them, and gives the sender that it sees.
async fn deliver(
    env: &Env,
    near: &UdpSocket,
    bytes: &[u8],
    to: &Address,
    far: &UdpSocket,
) -> Address {
    for _ in 0..50 {
        let receive = env.timeout(5 * MOMENT, far.receive_from());
        let (received, sent) = join(receive, near.send_to(bytes, to)).await;
        sent.unwrap();
        match received.map(Result::unwrap) {
            Ok((received, sender)) if received == bytes => return sender,
            _ => {}
        }
    }
    panic!("{} bytes never arrived", bytes.len());
}

async fn a_datagram_arrives_whole_and_can_be_answered(env: Env, _: &Path) {
    let (near, far) = (bind(&env), bind(&env));
    assert_ne!(near.address(), far.address());
    for length in [0, 1, UdpSocket::MAX_BYTES] {
        let sender = deliver(&env, &near, &vec![7; length], far.address(), &far).await;
        assert_eq!(&sender, near.address());
        let answerer = deliver(&env, &far, b"answer", &sender, &near).await;
        assert_eq!(&answerer, far.address());
    }
}

async fn two_senders_can_wait_for_one_name(env: Env, _: &Path) {
    let (near, far) = (bind(&env), bind(&env));
    let named = Address::new("localhost", far.address().port());
    let (other, to) = (near.clone(), named.clone());
    let other = env.spawn(async move { other.send_to(b"other", &to).await });
    assert_eq!(
        &deliver(&env, &near, b"x", &named, &far).await,
        near.address()
    );
    other.await.unwrap().unwrap();
}

async fn what_cannot_be_a_datagram_is_refused(env: Env, _: &Path) {
    let socket = bind(&env);
    let too_long = vec![0; UdpSocket::MAX_BYTES + 1];
    let refusals = [
        socket.send_to(&too_long, socket.address()).await,
        socket.send_to(b"x", &Address::new("127.0.0.1", 0)).await,
    ];
    assert_eq!(
        refusals.map(|it| it.unwrap_err().kind()),
        [ErrorKind::InvalidInput; 2]
    );
}

async fn a_datagram_port_is_taken_until_its_last_clone_goes(env: Env, _: &Path) {
    let (near, far) = (bind(&env), on_low_port(&env, |it| env.bind(it)));
    let (address, clone) = (far.address().clone(), far.clone());
    drop(far);
    assert_eq!(
        env.bind(&address).err().unwrap().kind(),
        ErrorKind::AddrInUse
    );
    drop(clone);
    // Nobody hears these, and the sender is not told.
    for _ in 0..2 {
        near.send_to(b"early", &address).await.unwrap();
        env.sleep(5 * MOMENT).await;
    }
    let far = env.bind(&address).unwrap();
    assert!(env.timeout(MOMENT, far.receive_from()).await.is_err());
    assert_eq!(
        &deliver(&env, &far, b"x", near.address(), &near).await,
        &address
    );
}

async fn a_full_queue_drops_datagrams(env: Env, _: &Path) {
    let (near, far) = (bind(&env), bind(&env));
    for number in 0..250 {
        near.send_to(&vec![number; 60_000], far.address())
            .await
            .unwrap();
    }
    env.sleep(5 * MOMENT).await;
    let mut received = BTreeSet::<Bytes>::new();
    while let Ok(datagram) = env.timeout(MOMENT, far.receive_from()).await {
        received.insert(datagram.unwrap().0);
    }
    assert!((1..200).contains(&received.len()), "{}", received.len());
}
