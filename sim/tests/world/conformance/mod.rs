//! One suite for both worlds. Each case gets an `Env` and an empty directory.

use std::{path::Path, time::Duration};

use caplab_env::{Address, Env, Listener, Stream};
use caplab_sim::simulate;
use futures::future::join;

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
                crate::conformance::on_swarmed_hardware(|env, directory| Box::pin(super::$case(env, directory)));
            })*
        }
    };
}

mod async_io;
mod datagrams;
mod files;
mod rpc;
mod streams;
mod tasks;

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

/// Binds below the ports that the kernel hands out, or another test could get it once it is free.
fn on_low_port<T>(env: &Env, bind: impl Fn(&Address) -> std::io::Result<T>) -> T {
    let low_port = || Address::new("127.0.0.1", 5_000 + env.random_below(5_000) as u16);
    (0..100).find_map(|_| bind(&low_port()).ok()).unwrap()
}

async fn pair(env: &Env) -> (Stream, Stream) {
    let mut listener = listen(env);
    let (near, far) = join(env.connect(listener.address()), listener.accept()).await;
    (near.unwrap(), far.unwrap())
}
