//! Each ready workload passes a sound system, and catches a broken one.

use std::{cell::RefCell, collections::VecDeque, io, time::Duration};

use caplab_core::{Seat, Test, refused};
use caplab_env::{Instant, rpc};
use caplab_faults::Kind;
use caplab_history::Check;

use crate::toys::{PORT, SECOND, ask};

const NETWORK: [Kind; 4] = [
    Kind::Partition,
    Kind::Latency,
    Kind::Pause,
    Kind::ConnectionReset,
];

fn broken<C: 'static>(test: Test<C>) -> Vec<Check> {
    let sweep = test.sweep(0..12);
    assert!(!sweep.failed.is_empty(), "{sweep}");
    sweep.violations.into_keys().collect()
}

/// Host 1 has all keys in memory. A request is a key, what it must hold, and what to write.
fn registers(compares: bool) -> Test {
    type Request = (u64, Option<Option<u64>>, Option<u64>);
    Test::new("registers")
        .server(async move |env, site| {
            let values = RefCell::new([None; 2]);
            let handler = async |(key, expected, new): Request| {
                let value = &mut values.borrow_mut()[key as usize];
                let fits = !compares || expected.is_none_or(|it| it == *value);
                *value = new.filter(|_| fits).or(*value);
                Ok((fits, *value))
            };
            rpc::serve(&env, &site.listen(PORT), handler).await
        })
        .register(
            async |it, key| {
                Ok(ask::<(bool, _)>(it, 1, (key, None, None) as Request)
                    .await?
                    .1)
            },
            async |it, key, new| {
                ask::<(bool, Option<u64>)>(it, 1, (key, None, Some(new)) as Request)
                    .await
                    .map(drop)
            },
        )
        .compare_and_set(async |it, key, old, new| {
            Ok(ask::<(_, Option<u64>)>(it, 1, (key, Some(old), Some(new)))
                .await?
                .0)
        })
        .keys(2)
        .duration(8 * SECOND)
        .faults(NETWORK)
}

#[test]
fn a_swap_that_is_refused_without_cause_is_caught() {
    let stubborn = registers(true).compare_and_set(async |_, _, _, _| Ok(false));
    assert_eq!(broken(stubborn), [Check::Linearizable]);
}

#[test]
fn a_short_timeout_of_the_load_does_not_reach_the_final_reads() {
    let hasty = Duration::from_millis(2);
    let (slow, stays_up) = (("hardware.network_delay", "3ms"), [Kind::Pause]);
    for scenario in [
        registers(true).timeout(hasty).faults(stays_up).scenario(),
        sets(true).timeout(hasty).faults(stays_up).scenario(),
        queues(10 * SECOND)
            .timeout(hasty)
            .faults(stays_up)
            .scenario(),
    ] {
        let sweep = scenario.unwrap().set(slow.0, slow.1).unwrap().sweep(0..3);
        assert!(sweep.failed.is_empty(), "{sweep}");
    }
}

#[test]
fn register() {
    registers(true).sweep(0..12).assert_passed();
    assert!(broken(registers(false)).contains(&Check::Linearizable));
    assert!(broken(registers(true).faults([Kind::Crash])).contains(&Check::Linearizable));
    assert!(broken(registers(true).spare_hosts(1)).contains(&Check::Recovers));
}

/// Each host takes adds. With `gossips`, it sends all that it has to the others each second.
fn sets(gossips: bool) -> Test {
    Test::new("sets")
        .server(async move |env, site| {
            let set = RefCell::new(std::collections::BTreeSet::new());
            let gossip = async {
                loop {
                    env.sleep(SECOND).await;
                    for peer in site.addresses(PORT).into_iter().filter(|_| gossips) {
                        let all = Vec::from_iter(set.borrow().iter().copied());
                        _ = env
                            .timeout(SECOND, rpc::call::<_, Vec<u64>>(&env, &peer, &all))
                            .await;
                    }
                }
            };
            let handler = async |more: Vec<u64>| {
                set.borrow_mut().extend(more);
                Ok(Vec::from_iter(set.borrow().iter().copied()))
            };
            futures::future::join(rpc::serve(&env, &site.listen(PORT), handler), gossip)
                .await
                .0
        })
        .set(
            async |it, _, element| {
                ask::<Vec<u64>>(it, it.site.host(), vec![element])
                    .await
                    .map(drop)
            },
            async |it, _| ask(it, it.site.host(), Vec::<u64>::new()).await,
        )
        .duration(8 * SECOND)
        .faults(NETWORK)
}

#[test]
fn set() {
    sets(true).sweep(0..12).assert_passed();
    assert_eq!(broken(sets(false)), [Check::NoLoss]);
}

/// A message to add, or one to remove, or neither to ask for one.
type Request = (Option<u64>, Option<u64>);

struct Connection(Seat);

impl Connection {
    async fn ask(&self, request: Request) -> io::Result<Option<u64>> {
        ask(&self.0, 1, request).await
    }
}

/// Host 1 offers a message again after `redelivery`.
fn queues(redelivery: Duration) -> Test<Connection> {
    Test::new("queues")
        .server(async move |env, site| {
            let queue = RefCell::new(VecDeque::new());
            let handler = async |request: Request| {
                let mut queue = queue.borrow_mut();
                match request {
                    (Some(new), _) => queue.push_back((new, Instant::ZERO)),
                    (_, Some(done)) => queue.retain(|it| it.0 != done),
                    _ => {
                        let due = queue.iter_mut().find(|it| it.1 <= env.now());
                        return Ok(due.map(|(message, due)| {
                            *due = env.now() + redelivery;
                            *message
                        }));
                    }
                }
                Ok(None)
            };
            rpc::serve(&env, &site.listen(PORT), handler).await
        })
        .client(Connection)
        .queue(
            async |it, _, message| it.ask((Some(message), None)).await.map(drop),
            async |it, _| it.ask((None, None)).await,
            async |it, _, message| it.ask((None, Some(message))).await.map(drop),
        )
        .timeout(SECOND)
        .rate(100.0)
        .duration(8 * SECOND)
        .faults(NETWORK)
}

#[test]
fn queue() {
    queues(10 * SECOND).sweep(0..12).assert_passed();
    assert!(broken(queues(1_000 * SECOND)).contains(&Check::NoLoss));
}

#[test]
fn an_operation_that_was_refused_must_not_take_effect() {
    let test = Test::new("liar")
        .server(async |env, site| {
            let set = RefCell::new(Vec::new());
            let handler = async |more: Option<u64>| {
                set.borrow_mut().extend(more);
                Ok(set.borrow().clone())
            };
            rpc::serve(&env, &site.listen(PORT), handler).await
        })
        .faults([]);
    let with = |error: fn() -> io::Error| {
        let add = async move |it: &_, _, element: u64| {
            ask::<Vec<u64>>(it, 1, Some(element)).await?;
            if element == 7 { Err(error()) } else { Ok(()) }
        };
        test.clone()
            .set(add, async |it, _| ask(it, 1, None::<u64>).await)
            .sweep(0..6)
    };
    with(|| io::Error::other("who knows")).assert_passed();
    assert_eq!(with(|| refused("no")).failed[0].checks, ["no-phantom"]);
}

#[test]
fn an_incomplete_test_says_what_it_lacks() {
    let refusal = |test: Test| test.scenario().unwrap_err().to_string();
    assert!(refusal(Test::new("bare")).contains("no `server`"));
    assert!(refusal(Test::new("idle").server(async |_, _| Ok(()))).contains("nothing to do"));
    assert!(refusal(registers(true).hosts(0)).contains("`hosts` must be"));
}
