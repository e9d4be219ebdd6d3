//! Runs the broker, once its ports are known to be free.

use std::{io::ErrorKind, net::TcpListener};

use caplab_env::Address;

use super::ActiveMqXml;
use crate::{Error, Remark, serve::serve_until_stopped};

impl ActiveMqXml {
    /// Runs the broker as this process, until it fails or is told to stop.
    pub(crate) fn serve(self) -> Result<(), Error> {
        let directory = self.config.store.directory.clone();
        serve_until_stopped(&directory, async |env, _| {
            self.check_ports()?;
            self.notices.iter().for_each(|it| tracing::info!("{it}"));
            let outcome = caplab_broker::run(env, self.config).await;
            outcome.map_err(|error| match error {
                caplab_broker::Error::Store(cause) => cause.into(),
                other => Error::Stopped(other.to_string()),
            })
        })
    }

    /// A slave would otherwise learn of a taken port only when it becomes the master.
    pub(super) fn check_ports(&self) -> Result<(), Remark> {
        let bind = |(address, place): &(Address, Remark)| {
            TcpListener::bind((address.host(), address.port())).map_err(|error| {
                let cause = match error.kind() {
                    ErrorKind::AddrInUse => "is already in use".into(),
                    ErrorKind::AddrNotAvailable => "is not an address of this machine".into(),
                    _ => format!("cannot be opened: {error}"),
                };
                Remark {
                    message: format!("{}, {address}, {cause}", place.message),
                    ..place.clone()
                }
            })
        };
        // All are held together, which also finds a port that the file gives twice.
        self.ports
            .iter()
            .map(bind)
            .collect::<Result<Vec<_>, _>>()
            .map(drop)
    }
}
