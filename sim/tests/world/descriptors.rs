//! A server whose ports are crowded by idle clients, under a limit on its descriptors.

use std::{cell::Cell, rc::Rc};

use caplab_env::{Address, Env};
use caplab_faults::Effect;
use caplab_sim::simulate;
use futures::future::LocalBoxFuture;

use crate::{SECOND, fault, options, strike};

/// Crowds a server that keeps every client and then opens `files` files. Gives how many clients it
/// took, and why the run was halted.
fn crowd(for_peers: bool, files: usize) -> (Option<usize>, Option<String>) {
    let (taken, trace) = simulate(options(1), async move |world| {
        let taken = Rc::new(Cell::new(0));
        let count = taken.clone();
        let server = move |env: Env| -> LocalBoxFuture<'static, _> {
            let count = count.clone();
            Box::pin(async move {
                let listener = env.listen(&Address::new("host-1", 7)).unwrap();
                let mut listener = if for_peers {
                    listener.for_peers()
                } else {
                    listener
                };
                let (mut clients, mut open) = (Vec::new(), Vec::new());
                while let Ok(client) = env.timeout(2 * SECOND, listener.accept()).await {
                    clients.push(client.unwrap());
                }
                count.set(clients.len());
                env.disk().create_directory("/data").await.unwrap();
                for number in 0..files {
                    let file = env.disk().create(format!("/data/{number}")).await;
                    open.push(file.map_err(|error| error.to_string())?);
                }
                std::future::pending().await
            })
        };
        world.install(world.topology().process(0, 1), Rc::new(server));
        let env = world.client(0);
        env.sleep(SECOND).await;
        let _heal = strike(&world, fault(Effect::DescriptorLimit { spare: 100 }));
        env.sleep(5 * SECOND).await;
        taken.get()
    });
    (taken, trace.halt.map(|it| it.summary))
}

#[test]
fn clients_leave_a_reserve_of_which_peers_may_take_half() {
    assert_eq!(crowd(false, 32), (Some(68), None));
    assert_eq!(crowd(true, 16), (Some(84), None));
}

#[test]
fn a_server_that_dies_for_lack_of_descriptors_halts_the_run() {
    let halt = crowd(false, 33).1.unwrap();
    assert!(halt.starts_with("server-1 died of idle clients"), "{halt}");
}

/// Runs `server` under two limits, of which the tighter begins as the other ends. Gives why the
/// run was halted.
fn under_two_limits(server: impl AsyncFn(Env) -> String + Copy + Send + 'static) -> Option<String> {
    let (_, trace) = simulate(options(1), async move |world| {
        let program = move |env: Env| -> LocalBoxFuture<'static, _> {
            Box::pin(async move { Err(server(env).await) })
        };
        world.install(world.topology().process(0, 1), Rc::new(program));
        for spare in [200, 64] {
            let heal = strike(&world, fault(Effect::DescriptorLimit { spare }));
            world.client(0).sleep(5 * SECOND).await;
            heal();
        }
    });
    trace.halt.map(|it| it.summary)
}

#[test]
fn a_server_that_outlives_a_refusal_may_stop_for_another_reason() {
    let halt = under_two_limits(async |env| {
        env.sleep(SECOND).await;
        env.disk().create_directory("/data").await.unwrap();
        let mut open = Vec::new();
        while let Ok(file) = env.disk().create(format!("/data/{}", open.len())).await {
            open.push(file);
        }
        "the disk is full".to_owned()
    });
    assert_eq!(halt, None);
}

#[test]
fn a_limit_leaves_room_beyond_what_an_earlier_crowd_still_holds() {
    let halt = under_two_limits(async |env| {
        env.sleep(SECOND).await;
        env.disk().create_directory("/data").await.unwrap();
        let mut listener = env.listen(&Address::new("host-1", 7)).unwrap();
        let mut clients = Vec::new();
        loop {
            let client = env.timeout(SECOND, listener.accept()).await;
            clients.extend(client.into_iter().flatten());
            if let Err(error) = env.disk().create("/data/file").await {
                return error.to_string();
            }
        }
    });
    assert_eq!(halt, None);
}
