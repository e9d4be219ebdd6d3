//! Calls from a client on host 2 to a server on host 1, under faults and crowds.

use std::io;

use caplab_env::{Address, Env, rpc};
use caplab_faults::Kind;
use caplab_sim::{World, simulate};
use futures::future::{join, try_join_all};

use crate::{SECOND, fault, install, on_two_hosts, options, strike};

fn address() -> Address {
    Address::new("host-1", 7)
}

/// Starts a server that sleeps for as many seconds as it is asked to.
async fn sleeper(world: &World) -> Env {
    install(world, async |env: Env| {
        let sleep = async |(seconds, text): (u32, String)| {
            env.sleep(seconds * SECOND).await;
            text.parse::<u8>().map(Some).map_err(io::Error::other)
        };
        rpc::serve(&env, &address(), sleep).await.unwrap();
    });
    let env = world.client(1);
    env.sleep(SECOND).await;
    env
}

async fn call(env: &Env, seconds: u32, text: &str) -> io::Result<Option<u8>> {
    rpc::call(env, &address(), &(seconds, text)).await
}

#[test]
fn a_crash_during_a_call_leaves_it_open_whether_it_took_effect() {
    on_two_hosts(1, async |world| {
        let env = sleeper(&world).await;
        let crash = async {
            env.sleep(SECOND).await;
            strike(&world, fault(Kind::Crash))
        };
        let (during, _restart) = join(call(&env, 5, "1"), crash).await;
        let after = call(&env, 0, "1").await;
        let not_sent = [during, after].map(|it| rpc::was_not_sent(&it.unwrap_err()));
        assert_eq!(not_sent, [false, true]);
    });
}

#[test]
fn idle_callers_hold_up_a_call_only_until_they_are_dropped() {
    on_two_hosts(1, async |world| {
        let env = sleeper(&world).await;
        let crowd = (0..rpc::MAX_CONNECTIONS).map(|_| env.connect(&address()));
        let (_crowd, start) = (try_join_all(crowd).await.unwrap(), env.now());
        assert_eq!(call(&env, 0, "1").await.unwrap(), Some(1));
        assert_eq!((env.now() - start).as_secs_f64().round(), 10.0);
        // The limit is on the caller's time, and not on the handler's.
        assert_eq!(call(&env, 60, "2").await.unwrap(), Some(2));
    });
}

#[test]
fn the_trace_summarises_requests_responses_and_errors() {
    let mut options = options(1);
    options.detail = true;
    let (_, trace) = simulate(options, async |world| {
        let env = sleeper(&world).await;
        call(&env, 0, "7").await.unwrap();
        call(&env, 0, "x").await.unwrap_err();
    });
    let messages = Vec::from_iter(trace.messages.iter());
    let kept = messages
        .iter()
        .map(|it| (it.name, it.summary.as_deref().unwrap()));
    assert_eq!(
        Vec::from_iter(kept),
        [
            ("request", r#"(0, "7")"#),
            ("response", "Some(7)"),
            ("request", r#"(0, "x")"#),
            ("error", "invalid digit found in string"),
        ]
    );
}
