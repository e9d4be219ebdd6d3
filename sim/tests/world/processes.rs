//! Lives of processes, clocks, the nemesis and the monitor.

use std::{
    cell::{Cell, RefCell},
    future::{pending, poll_fn},
    rc::Rc,
    task::Poll,
};

use caplab_env::{Env, Role};
use caplab_faults::{Cue, Effect, Happening, Kind, Offset, Rank, Start, Target};
use caplab_sim::{Nemesis, Trace, World, simulate};

use crate::{SECOND, fault, install, on_two_hosts, options, strike};

fn trace_of(seed: u64, program: impl AsyncFn(Env) + Send + 'static) -> Trace {
    let main = async |world: caplab_sim::World| {
        install(&world, program);
        world.client(0).sleep(10 * SECOND).await;
    };
    simulate(options(seed), main).1
}

fn halt_of(program: impl AsyncFn(Env) + Send + 'static) -> String {
    trace_of(1, program).halt.expect("the run halts").summary
}

#[test]
fn a_panic_halts_the_run_and_names_its_process() {
    let summary = halt_of(async |env: Env| drop(env.spawn(async { panic!("the canary") })));
    assert!(
        summary.starts_with("server-1 panicked at") && summary.ends_with("the canary"),
        "{summary}"
    );
}

#[test]
fn a_spin_halts_the_run_whether_or_not_it_yields() {
    let yielding = halt_of(async |_| {
        poll_fn(|context| {
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    });
    assert!(yielding.starts_with("server-1 spins"), "{yielding}");
    let waiting = halt_of(async |env: Env| {
        let deadline = env.now() + SECOND;
        while env.now() < deadline {}
    });
    assert!(waiting.contains("without ever yielding"), "{waiting}");
}

#[test]
fn the_digest_follows_the_seed_and_the_bytes() {
    let digest = |seed, text: &'static str| {
        let write = async move |env: Env| {
            env.disk().create_directory("/data").await.unwrap();
            env.disk()
                .create("/data/file")
                .await
                .unwrap()
                .append(text.into())
                .await
                .unwrap();
        };
        trace_of(seed, write).digest
    };
    assert_eq!(digest(1, "a"), digest(1, "a"));
    assert_ne!(digest(1, "a"), digest(2, "a"));
    assert_ne!(digest(1, "a"), digest(1, "b"));
}

#[test]
fn a_process_that_stops_is_restarted_and_the_world_is_torn_down() {
    let held = std::sync::Arc::new(());
    let inner = held.clone();
    let lives = on_two_hosts(1, async move |world| {
        let lives = Rc::new(Cell::new(0));
        let counter = lives.clone();
        let program = move |env: Env| -> futures::future::LocalBoxFuture<'static, _> {
            counter.update(|it| it + 1);
            let (life, inner) = (counter.get(), inner.clone());
            env.clone().spawn(async move {
                let _held = (inner, env);
                pending::<()>().await;
            });
            Box::pin(async move {
                if life < 3 {
                    Err("broken".into())
                } else {
                    pending().await
                }
            })
        };
        world.install(world.topology().process(0, 1), Rc::new(program));
        world.client(0).sleep(10 * SECOND).await;
        lives.get()
    });
    assert_eq!((lives, std::sync::Arc::strong_count(&held)), (3, 1));
}

#[test]
fn skew_steps_the_wall_clock_and_drift_speeds_up_timers() {
    on_two_hosts(1, async |world| {
        let readings = Rc::new(RefCell::new(Vec::new()));
        let log = readings.clone();
        install(&world, async move |env: Env| {
            loop {
                log.borrow_mut().push(env.wall_clock());
                env.sleep(SECOND).await;
            }
        });
        let offset = Offset::new(100 * SECOND, true);
        let skew = fault(Effect::ClockSkew { offset, drift: 1.0 });
        let (_heal, env) = (strike(&world, skew), world.client(0));
        let truth = env.wall_clock();
        env.sleep(5 * SECOND + SECOND / 4).await;
        assert_eq!(readings.borrow().len(), 11);
        assert_eq!((truth - readings.borrow()[0]).as_secs_f64().round(), 100.0);
    });
}

#[test]
fn the_nemesis_looks_targets_up_late_and_waits_for_events() {
    let episodes = on_two_hosts(1, async |world| {
        install(&world, async |env: Env| {
            env.sleep(2 * SECOND).await;
            env.instruments().role(Role::Leader, 1);
        });
        let at = |seconds, target| {
            let mut fault = fault(Kind::Pause).lasting(SECOND);
            (fault.at, fault.targets) = (Start::At(seconds * SECOND), vec![target]);
            fault
        };
        let leader = Target::Ranked("server".into(), Rank::Leader);
        let mut cued = at(0, Target::Trigger);
        (cued.on, cued.after) = (Some(Cue::new("server", Happening::Leading)), SECOND / 2);
        let plan = vec![
            at(1, leader.clone()),
            cued,
            at(5, leader).lasting(60 * SECOND),
        ];
        world.monitor().begin();
        let mut nemesis = Nemesis::new(
            &world.client(0),
            world.monitor(),
            Rc::new(world.clone()),
            plan,
            |_| {},
        );
        nemesis.run(10 * SECOND).await;
        nemesis.episodes().to_vec()
    });
    let millis = |time: Option<u64>| time.map(|it| (it + 500_000) / 1_000_000);
    let seen: Vec<_> = episodes
        .iter()
        .map(|it| (it.strike.is_some(), millis(it.start), millis(it.end)))
        .collect();
    assert_eq!(
        seen,
        [
            (false, Some(1_000), None),
            (true, Some(2_500), Some(3_500)),
            (true, Some(5_000), Some(10_000))
        ]
    );
}

#[test]
fn the_monitor_rejects_two_leaders_and_differing_replicas() {
    let trace = |epochs: [u64; 2], digests: [u64; 2], settled| {
        let main = async move |world: caplab_sim::World| {
            for host in 0..2 {
                let program = move |env: Env| -> futures::future::LocalBoxFuture<'static, _> {
                    env.instruments().role(Role::Leader, epochs[host]);
                    env.instruments().applied(9, digests[host], settled);
                    Box::pin(pending())
                };
                world.install(world.topology().process(0, host + 1), Rc::new(program));
            }
            world.client(0).sleep(SECOND).await;
        };
        let trace = simulate(options(1), main).1;
        (trace.second_leader.is_some(), trace.disagreement.is_some())
    };
    assert_eq!(trace([1, 2], [7, 7], true), (false, false));
    assert_eq!(trace([1, 1], [7, 8], false), (true, false));
    assert_eq!(trace([1, 2], [7, 8], true), (false, true));
}

#[test]
fn a_voter_must_remember_what_it_promised() {
    for (remembered, is_violation) in [(Some(5), false), (Some(4), true), (None, false)] {
        let main = async move |world: World| {
            install(&world, async move |env| {
                env.instruments().remembers(remembered);
                env.instruments().promised(5);
            });
            world.client(0).sleep(SECOND).await;
            strike(&world, fault(Kind::Crash))();
            world.client(0).sleep(SECOND).await;
        };
        let trace = simulate(options(1), main).1;
        assert_eq!(trace.second_leader.is_some(), is_violation);
    }
}

#[test]
fn a_stop_lets_a_process_finish_and_kills_one_that_does_not() {
    for (farewell, down_after) in [(2, 2), (60, 10)] {
        let mut options = crate::options(1);
        options.detail = true;
        let (_, trace) = caplab_sim::simulate(options, async move |world| {
            let program = move |env: Env| -> futures::future::LocalBoxFuture<'static, _> {
                Box::pin(async move {
                    env.terminated().unwrap().await;
                    env.sleep(farewell * SECOND).await;
                    Ok(())
                })
            };
            world.install(world.topology().process(0, 1), Rc::new(program));
            let env = world.client(0);
            env.sleep(SECOND).await;
            world.monitor().begin();
            let heal = strike(&world, fault(Kind::Stop));
            env.sleep(20 * SECOND).await;
            heal();
        });
        let changes = trace
            .roles
            .iter()
            .map(|it| (it.role, it.time / 1_000_000_000));
        assert_eq!(
            Vec::from_iter(changes),
            [
                (Role::Electing, 0),
                (Role::Down, down_after),
                (Role::Electing, 20)
            ]
        );
    }
}

#[test]
fn a_task_that_dies_with_its_process_counts_as_aborted() {
    let outcome = crate::on_two_hosts(1, async |world| {
        let handle = Rc::new(std::cell::Cell::new(None));
        let slot = handle.clone();
        install(&world, async move |env: Env| {
            slot.set(Some(env.spawn(std::future::pending::<()>())));
        });
        world.client(0).sleep(SECOND).await;
        let _restart = strike(&world, fault(Kind::Crash));
        handle.take().unwrap().await
    });
    assert_eq!(outcome, Err(caplab_env::Aborted));
}
