//! Faults as a client on host 2 sees them, talking to an echo server on host 1.

use std::{io::ErrorKind, time::Duration};

use bytes::BytesMut;
use caplab_env::{Address, Env, Stream};
use caplab_faults::{Effect, Kind};
use caplab_sim::World;

use crate::{SECOND, fault, install, on_two_hosts, strike};

fn address() -> Address {
    Address::new("host-1", 7)
}

async fn connected(world: &World) -> (Env, Stream) {
    install(world, async |env: Env| {
        let mut listener = env.listen(&address()).unwrap();
        while let Ok(mut stream) = listener.accept().await {
            env.spawn(async move {
                let mut bytes = BytesMut::new();
                while let Ok(1..) = stream.read(&mut bytes).await {
                    drop(stream.write_all(&bytes.split()).await);
                }
            });
        }
    });
    let env = world.client(1);
    env.sleep(SECOND).await;
    let stream = env.connect(&address()).await.unwrap();
    (env, stream)
}

/// What a read gives within ten seconds; `None` is silence.
async fn hear(env: &Env, stream: &mut Stream) -> Option<Result<usize, ErrorKind>> {
    let outcome = env
        .timeout(10 * SECOND, stream.read(&mut BytesMut::new()))
        .await;
    outcome.ok().map(|it| it.map_err(|error| error.kind()))
}

async fn round_trip(env: &Env, stream: &mut Stream) -> Duration {
    let start = env.now();
    stream.write_all(b"x").await.unwrap();
    stream.read(&mut BytesMut::new()).await.unwrap();
    env.now() - start
}

const RESET: Option<Result<usize, ErrorKind>> = Some(Err(ErrorKind::ConnectionReset));

#[test]
fn a_partition_is_silent_until_the_last_overlapping_one_heals() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        stream.write_all(b"x").await.unwrap();
        let [first, second] = [(); 2].map(|()| strike(&world, fault(Kind::Partition)));
        assert!(
            env.timeout(10 * SECOND, env.connect(&address()))
                .await
                .is_err()
        );
        first();
        assert_eq!(hear(&env, &mut stream).await, None);
        second();
        assert_eq!(hear(&env, &mut stream).await, Some(Ok(1)));
    });
}

#[test]
fn a_one_way_partition_holds_only_what_its_target_sends() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        let one_way = fault(Effect::Partition { one_way: true });
        let heal = strike(&world, one_way);
        stream.write_all(b"x").await.unwrap();
        assert_eq!(hear(&env, &mut stream).await, None);
        // The echo was sent long ago, so it comes even though the server now stands still.
        let _resume = strike(&world, fault(Kind::Pause));
        heal();
        assert_eq!(hear(&env, &mut stream).await, Some(Ok(1)));
    });
}

#[test]
fn a_crash_resets_connections_where_the_reset_gets_through() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        let heal = strike(&world, fault(Kind::Partition));
        let _restart = strike(&world, fault(Kind::Crash));
        assert_eq!(hear(&env, &mut stream).await, None);
        heal();
        assert_eq!(hear(&env, &mut stream).await, RESET);
        let refusal = env.connect(&address()).await.err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn a_host_without_power_says_nothing_until_it_is_back_and_written_to() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        let restore = strike(&world, fault(Kind::PowerLoss));
        assert!(
            env.timeout(10 * SECOND, env.connect(&address()))
                .await
                .is_err()
        );
        restore();
        assert_eq!(hear(&env, &mut stream).await, None);
        stream.write_all(b"x").await.unwrap();
        assert_eq!(hear(&env, &mut stream).await, RESET);
    });
}

#[test]
fn a_paused_server_accepts_and_answers_later() {
    on_two_hosts(1, async |world| {
        let (env, _) = connected(&world).await;
        let resume = strike(&world, fault(Kind::Pause));
        let mut stream = env.connect(&address()).await.unwrap();
        stream.write_all(b"x").await.unwrap();
        assert_eq!(hear(&env, &mut stream).await, None);
        resume();
        assert_eq!(hear(&env, &mut stream).await, Some(Ok(1)));
    });
}

#[test]
fn a_reset_ends_open_connections_and_allows_new_ones() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        drop(strike(&world, fault(Kind::ConnectionReset)));
        assert_eq!(hear(&env, &mut stream).await, RESET);
        let mut stream = env.connect(&address()).await.unwrap();
        assert!(round_trip(&env, &mut stream).await < SECOND / 100);
    });
}

#[test]
fn latency_delays_every_packet_and_loss_some() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        let latency = fault(Effect::Latency { delay: SECOND });
        let heal = strike(&world, latency);
        assert_eq!(round_trip(&env, &mut stream).await.as_millis(), 2_000);
        heal();
        let loss = fault(Effect::PacketLoss { share: 0.2 });
        let _heal = strike(&world, loss);
        let mut late = 0;
        for _ in 0..500 {
            late += usize::from(round_trip(&env, &mut stream).await >= SECOND / 5);
        }
        // One of two packets is lost in 36% of round trips.
        assert!((140..220).contains(&late), "{late}");
    });
}

#[test]
fn keepalive_ends_a_silent_connection_to_a_host_that_has_vanished() {
    on_two_hosts(1, async |world| {
        let (env, mut stream) = connected(&world).await;
        let (_stays_dark, start) = (strike(&world, fault(Kind::PowerLoss)), env.now());
        let error = stream.read(&mut BytesMut::new()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert_eq!((env.now() - start).as_secs(), 120);
    });
}

#[test]
fn when_tcp_backs_off_a_long_partition_can_outlast_its_heal() {
    let wait_after_heal = |backs_off| {
        let mut options = crate::options(1);
        options.hardware.backs_off = backs_off;
        let (wait, _) = caplab_sim::simulate(options, async |world| {
            let (env, mut stream) = connected(&world).await;
            let heal = strike(&world, fault(Kind::Partition));
            stream.write_all(b"x").await.unwrap();
            env.sleep(14 * SECOND).await;
            heal();
            let start = env.now();
            stream.read(&mut BytesMut::new()).await.unwrap();
            (env.now() - start).as_secs()
        });
        wait.unwrap()
    };
    assert_eq!(wait_after_heal(false), 0);
    // The packet is repeated 12.6 s after it was sent, and next after 25.4 s.
    assert_eq!(wait_after_heal(true), 11);
}
