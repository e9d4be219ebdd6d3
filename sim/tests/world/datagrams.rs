//! What faults do to datagrams between a client on host 2 and an echo server on host 1.

use std::{cell::RefCell, collections::BTreeSet, io::ErrorKind, rc::Rc, time::Duration};

use caplab_env::{Address, Env, UdpSocket};
use caplab_faults::{Effect, Kind};
use caplab_sim::{World, simulate};

use crate::{SECOND, fault, install, on_two_hosts, options, strike};

const GAP: Duration = Duration::from_micros(50);

fn server() -> Address {
    Address::new("host-1", 7)
}

/// The numbers that one side has read, in order.
type Heard = Rc<RefCell<Vec<u32>>>;

struct Rig {
    env: Env,
    socket: UdpSocket,
    by_server: Heard,
    by_client: Heard,
}

async fn hear(socket: &UdpSocket, heard: &Heard) -> (bytes::Bytes, Address) {
    let (bytes, sender) = socket.receive_from().await.unwrap();
    let number = u32::from_le_bytes(bytes[..].try_into().unwrap());
    heard.borrow_mut().push(number);
    (bytes, sender)
}

impl Rig {
    async fn new(world: &World) -> Self {
        let (by_server, by_client) = (Heard::default(), Heard::default());
        let heard = by_server.clone();
        install(world, async move |env: Env| {
            let socket = env.bind(&Address::new("0.0.0.0", 7)).unwrap();
            loop {
                let (bytes, sender) = hear(&socket, &heard).await;
                assert_eq!(sender.host(), "host-2");
                socket.label_with("echo", || format!("to {}", sender.host()));
                socket.send_to(&bytes, &sender).await.unwrap();
            }
        });
        let env = world.client(1);
        let socket = env.bind(&Address::new("host-2", 0)).unwrap();
        let (reader, heard) = (socket.clone(), by_client.clone());
        env.spawn(async move {
            while hear(&reader, &heard).await.1 == server() {}
            panic!("the echo has another sender");
        });
        env.sleep(SECOND).await;
        Self {
            env,
            socket,
            by_server,
            by_client,
        }
    }

    async fn send(&self, count: u32) {
        for number in 0..count {
            (self.socket.send_to(&number.to_le_bytes(), &server()).await).unwrap();
            self.env.sleep(GAP).await;
        }
    }

    /// Lets the network drain, and takes what the server and the client have read.
    async fn heard(&self) -> [Tally; 2] {
        self.env.sleep(5 * SECOND).await;
        [&self.by_server, &self.by_client].map(|it| Tally::of(it.take()))
    }
}

#[derive(Debug)]
struct Tally {
    distinct: usize,
    repeated: usize,
    /// How many first copies came after a higher number.
    overtaken: usize,
}

impl Tally {
    fn of(numbers: Vec<u32>) -> Self {
        let (mut seen, mut overtaken) = (BTreeSet::new(), 0);
        for number in &numbers {
            overtaken += usize::from(seen.insert(number) && seen.last() != Some(&number));
        }
        Self {
            distinct: seen.len(),
            repeated: numbers.len() - seen.len(),
            overtaken,
        }
    }
}

/// What the server reads of 3,000 datagrams that are sent under `effect`.
fn tally_under(effect: Option<Effect>) -> Tally {
    on_two_hosts(1, async move |world| {
        let rig = Rig::new(&world).await;
        let _heal = effect.map(|it| strike(&world, fault(it)));
        rig.send(3_000).await;
        let [by_server, _] = rig.heard().await;
        by_server
    })
}

#[test]
fn with_no_fault_one_in_a_hundred_is_lost_one_repeated_and_one_overtaken() {
    let tally = tally_under(None);
    let counts = [3_000 - tally.distinct, tally.repeated, tally.overtaken];
    assert!(counts.iter().all(|it| (12..55).contains(it)), "{tally:?}");
}

#[test]
fn packet_loss_drops_its_share_and_repeats_some() {
    let tally = tally_under(Some(Effect::PacketLoss { share: 0.4 }));
    assert!((1_680..1_880).contains(&tally.distinct), "{tally:?}");
    assert!((140..250).contains(&tally.repeated), "{tally:?}");
}

#[test]
fn latency_reorders() {
    let tally = tally_under(Some(Effect::Latency { delay: SECOND / 5 }));
    assert!(
        tally.distinct > 2_940 && tally.overtaken > 2_000,
        "{tally:?}"
    );
}

#[test]
fn a_partition_drops_for_good_and_a_one_way_one_only_what_its_target_sends() {
    on_two_hosts(1, async |world| {
        let rig = Rig::new(&world).await;
        for one_way in [false, true] {
            let heal = strike(&world, fault(Effect::Partition { one_way }));
            rig.send(100).await;
            rig.env.sleep(SECOND).await;
            heal();
            let [by_server, by_client] = rig.heard().await;
            assert_eq!(
                (by_server.distinct / 90, by_client.distinct),
                (one_way.into(), 0)
            );
            assert_eq!(by_server.distinct > 0, one_way);
        }
        rig.send(100).await;
        assert!(rig.heard().await[1].distinct > 90);
    });
}

#[test]
fn a_partition_takes_what_is_in_flight_and_leaves_what_has_arrived() {
    on_two_hosts(1, async |world| {
        let rig = Rig::new(&world).await;
        let resume = strike(&world, fault(Kind::Pause));
        rig.send(20).await;
        rig.env.sleep(SECOND).await;
        let _heal = strike(&world, fault(Effect::Latency { delay: SECOND }));
        rig.send(100).await;
        let heal = strike(&world, fault(Kind::Partition));
        rig.env.sleep(2 * SECOND).await;
        heal();
        resume();
        let [by_server, _] = rig.heard().await;
        assert!((17..=20).contains(&by_server.distinct), "{by_server:?}");
    });
}

#[test]
fn the_queue_of_a_paused_process_fills_and_drops_the_rest() {
    on_two_hosts(1, async |world| {
        let rig = Rig::new(&world).await;
        let resume = strike(&world, fault(Kind::Pause));
        rig.send(1_000).await;
        assert_eq!(rig.heard().await[0].distinct, 0);
        resume();
        let [by_server, _] = rig.heard().await;
        assert_eq!(by_server.distinct + by_server.repeated, 255);
    });
}

#[test]
fn a_dead_process_gets_none_and_its_next_life_gets_only_new_ones() {
    for kind in [Kind::Crash, Kind::Stop, Kind::PowerLoss] {
        on_two_hosts(1, async move |world| {
            let rig = Rig::new(&world).await;
            let resume = strike(&world, fault(Kind::Pause));
            rig.send(50).await;
            let restart = strike(&world, fault(kind));
            resume();
            rig.send(50).await;
            rig.env.sleep(SECOND).await;
            restart();
            assert_eq!(rig.heard().await[0].distinct, 0, "{kind}");
            // The next life binds the port before the tasks of the last are dropped.
            strike(&world, fault(kind))();
            rig.env.sleep(SECOND).await;
            rig.send(100).await;
            assert!(rig.heard().await[1].distinct > 90, "{kind}");
        });
    }
}

#[test]
fn a_socket_takes_a_descriptor() {
    on_two_hosts(1, async |world| {
        let outcome = Rc::new(RefCell::new(None));
        let slot = outcome.clone();
        install(&world, async move |env: Env| {
            let (any_port, mut sockets) = (Address::new("host-1", 0), Vec::new());
            let error = loop {
                match env.bind(&any_port) {
                    Ok(socket) => sockets.push(socket),
                    Err(error) => break error,
                }
            };
            let count = std::mem::take(&mut sockets).len();
            let lacks = caplab_env::lacks_descriptors(&error);
            slot.replace(Some((count, lacks, env.bind(&any_port).is_ok())));
        });
        let _heal = strike(&world, fault(Effect::DescriptorLimit { spare: 70 }));
        world.client(0).sleep(SECOND).await;
        assert_eq!(outcome.take(), Some((70, true, true)));
    });
}

#[test]
fn only_the_own_host_can_be_bound_and_only_a_known_one_sent_to() {
    on_two_hosts(1, async |world| {
        let rig = Rig::new(&world).await;
        let foreign = rig.env.bind(&server()).err().unwrap();
        let unknown = rig.socket.send_to(b"", &Address::new("host-3", 7)).await;
        assert_eq!(
            [foreign.kind(), unknown.unwrap_err().kind()],
            [ErrorKind::AddrNotAvailable, ErrorKind::NotFound]
        );
    });
}

#[test]
fn datagrams_are_in_the_trace_and_the_digest() {
    let trace = |detail, number: u32| {
        let mut options = options(1);
        options.detail = detail;
        let main = async move |world: World| {
            let rig = Rig::new(&world).await;
            world.monitor().begin();
            rig.socket.label("refused");
            let too_long = vec![0; UdpSocket::MAX_BYTES + 1];
            rig.socket.send_to(&too_long, &server()).await.unwrap_err();
            rig.send(1).await;
            rig.heard().await;
            let _heal = strike(&world, fault(Kind::Partition));
            rig.socket.label("lost");
            (rig.socket.send_to(&number.to_le_bytes(), &server()).await).unwrap();
            rig.heard().await;
        };
        simulate(options, main).1
    };
    let (detailed, brief) = (trace(true, 1), trace(false, 1));
    let messages = Vec::from_iter(detailed.messages.iter());
    let kept = messages
        .iter()
        .map(|it| (it.name, it.summary.as_deref(), it.received > Some(it.sent)));
    assert_eq!(
        Vec::from_iter(kept),
        [
            ("datagram", None, true),
            ("echo", Some("to host-2"), true),
            ("lost", None, false)
        ]
    );
    assert_eq!(messages[0].to, messages[1].from);
    assert_eq!((brief.message_count, brief.digest), (3, detailed.digest));
    assert_ne!(brief.digest, trace(false, 2).digest);
}
