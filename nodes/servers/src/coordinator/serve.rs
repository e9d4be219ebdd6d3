//! Runs the coordinator, and traces a port that it cannot open back to its line.

use std::{cell::Cell, io::ErrorKind, net::TcpListener};

use caplab_coordinator::Config;
use caplab_env::Address;

use super::{EVERY_INTERFACE, LOOPBACK, ZooCfg, members};
use crate::{Error, Remark, serve::serve};

impl ZooCfg {
    /// Runs the coordinator as this process, until it fails or is told to stop.
    pub(crate) fn serve(&self) -> Result<(), Error> {
        let Config {
            client_address,
            data_directory,
            ..
        } = &self.config;
        let is_stranger = &Cell::new(false);
        let outcome = serve(data_directory, |env| async move {
            let directory = data_directory.display();
            tracing::info!("coordinator for clients on {client_address}, with data in {directory}");
            if self.config.client_loopback && client_address.host() != EVERY_INTERFACE {
                tracing::info!(
                    "the client port has no authentication, so it listens only there and on \
                     loopback: set clientPortAddress={EVERY_INTERFACE} for every interface"
                );
            }
            let outcome = caplab_coordinator::run(env, self.config.clone()).await;
            outcome.inspect_err(|error| is_stranger.set(error.is_stranger()))
        });
        match outcome {
            Err(Error::Stopped(message)) if is_stranger.get() => Err(Error::Stranger(message)),
            Err(Error::Stopped(_)) => self.try_ports().map_err(Error::from).and(outcome),
            outcome => outcome,
        }
    }

    /// Finds the line behind a port that cannot be listened on. The peer ports come first: a clone
    /// may have the wrong client port too, but its `myid` is the cause.
    pub(super) fn try_ports(&self) -> Result<(), Remark> {
        let bind = |address: &Address| TcpListener::bind((address.host(), address.port())).err();
        let id = self.config.id;
        let myid = self.config.data_directory.join(members::MYID);
        for address in &self.config.peer_addresses() {
            let Some(error) = bind(address) else { continue };
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "the port is in use, perhaps by the real one".into(),
                ErrorKind::AddrNotAvailable => "that is another machine's address".into(),
                _ => error.to_string(),
            };
            let message = format!(
                "cannot listen on {address} as server.{id}: {cause}. If this server is a clone, \
                 {} is a duplicate: give each server its own id",
                myid.display()
            );
            return Err(self.source.remark(self.own_line, message));
        }
        let address = &self.config.client_address;
        let loopback = Address::new(LOOPBACK, address.port());
        let loopback = self.config.client_loopback.then_some(&loopback);
        let mut addresses = [address].into_iter().chain(loopback);
        let failure = addresses.find_map(|address| Some((address, bind(address)?)));
        failure.map_or(Ok(()), |(address, error)| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => {
                    "the port is in use; stop its owner, or choose another clientPort".into()
                }
                ErrorKind::AddrNotAvailable => "that is another machine's address".into(),
                _ => error.to_string(),
            };
            let message = format!("cannot listen for clients on {address}: {cause}");
            Err(self.source.remark(Some(self.client_line), message))
        })
    }
}
