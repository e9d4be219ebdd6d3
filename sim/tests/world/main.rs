//! The simulated world: that it behaves as the real one, and what each fault does to it.

mod conformance;
mod datagrams;
mod descriptors;
mod disk;
#[path = "../hardware/mod.rs"]
mod hardware;
mod network;
mod overwrites;
mod processes;
mod rpc;
mod summaries;

use std::{rc::Rc, time::Duration};

use caplab_env::Env;
use caplab_faults::{Effect, Fault, Start, Strike, Target, Topology};
use caplab_sim::{Options, Stage, Trace, World, simulate};

const SECOND: Duration = Duration::from_secs(1);

fn options(seed: u64) -> Options {
    Options::new(seed, Topology::new(2, &["server"]))
}

/// Runs `main` on two hosts with nothing installed, and fails if anything panics.
fn on_two_hosts<T: Send + 'static>(
    seed: u64,
    main: impl AsyncFnOnce(World) -> T + Send + 'static,
) -> T {
    let (output, trace): (_, Trace) = simulate(options(seed), async |world| main(world).await);
    assert_eq!(trace.halt, None);
    output.unwrap()
}

/// Makes `program` the server of host 1.
fn install(world: &World, program: impl AsyncFn(Env) + 'static) {
    let program = Rc::new(program);
    let start = move |env| -> futures::future::LocalBoxFuture<'static, _> {
        let program = program.clone();
        Box::pin(async move {
            program(env).await;
            std::future::pending().await
        })
    };
    world.install(world.topology().process(0, 1), Rc::new(start));
}

fn fault(effect: impl Into<Effect>) -> Fault {
    Fault::new(effect, Start::At(Duration::ZERO), vec![Target::Host(1)])
}

/// Starts `fault`, and gives what heals it.
fn strike(world: &World, fault: Fault) -> impl FnOnce() + use<> {
    let strike = Strike::aim(&fault, world.topology(), &*world.monitor(), None).unwrap();
    world.strike(&fault, &strike);
    let world = world.clone();
    move || world.heal(&fault, &strike)
}
