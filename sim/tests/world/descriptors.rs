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
