//! Runs the key-value server in either mode.

use std::pin::pin;

use caplab_kv::{leaderless, primary};
use futures::future::{Either, select};

use super::{KvToml, port::announce};
use crate::{Error, serve::serve_until_stopped};

impl KvToml {
    /// Runs the server as this process.
    pub(crate) fn serve(self) -> Result<(), Error> {
        match self {
            Self::Primary(config) => {
                let directory = config.store.directory.clone();
                announce("listen", &config.listen, config.also_on_loopback);
                if !config.store.is_standalone() {
                    announce("bind", &config.store.bind, config.store.also_on_loopback);
                }
                // The node catches the signal itself, as it does in a simulation.
                serve_until_stopped(&directory, async |env, _| {
                    let outcome = primary::run(env, config).await;
                    outcome.map_err(stopped)
                })
            }
            Self::Leaderless(config) => {
                announce("listen", &config.listen, config.also_on_loopback);
                // It has nothing to hand over, so the signal ends it where it stands.
                serve_until_stopped(&config.directory.clone(), async |env, stop| {
                    match select(stop, pin!(leaderless::run(env, config))).await {
                        Either::Left(_) => Ok(()),
                        Either::Right((outcome, _)) => outcome.map_err(stopped),
                    }
                })
            }
        }
    }
}

fn stopped(error: caplab_kv::Error) -> Error {
    match error {
        caplab_kv::Error::Store(cause) => cause.into(),
        caplab_kv::Error::Config(cause) => Error::Usage(cause),
        other => Error::Stopped(other.to_string()),
    }
}
