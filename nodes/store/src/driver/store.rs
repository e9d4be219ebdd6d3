//! A store with a reactor of its own.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use caplab_env::{Address, Env, Reactor};

use super::part::{Source, StorePart};
use crate::{
    application::{Application, Event, ReplicaStatus, Status},
    config::Config,
    error::Error,
};

/// One replica, for an owner that has no [`Reactor`].
pub struct Store {
    part: StorePart,
    reactor: Reactor<Source>,
}

impl Store {
    /// As [`StorePart::open`].
    pub async fn open(
        env: &Env,
        config: Config,
        application: &mut dyn Application,
    ) -> Result<Self, Error> {
        let mut reactor = Reactor::new(env);
        let part = StorePart::open(env, &mut reactor, config, application).await?;
        Ok(Self { part, reactor })
    }

    /// As [`StorePart::close`].
    pub async fn close(mut self) -> Result<(), Error> {
        self.part.close(&mut self.reactor).await
    }

    /// As [`StorePart::address`].
    pub fn address(&self) -> &Address {
        self.part.address()
    }

    /// As [`StorePart::status`].
    pub fn status(&self) -> Status {
        self.part.status()
    }

    /// As [`StorePart::master_name`].
    pub fn master_name(&self) -> Option<&str> {
        self.part.master_name()
    }

    /// As [`StorePart::replicas`].
    pub fn replicas(&self) -> Vec<ReplicaStatus> {
        self.part.replicas()
    }

    /// As [`StorePart::has_room`].
    pub fn has_room(&self) -> bool {
        self.part.has_room()
    }

    /// As [`StorePart::append`].
    pub fn append(&mut self, unit: impl IntoIterator<Item = Bytes>) -> Option<u64> {
        self.part.append(unit)
    }

    /// As [`StorePart::read`].
    pub fn read(&mut self, index: u64) -> Option<Bytes> {
        self.part.read(index)
    }

    /// As [`StorePart::confirm`].
    pub fn confirm(&mut self) -> u64 {
        self.part.confirm()
    }

    /// Does the store's work, and gives the next event. Call it until it is `Pending`, and again
    /// after asking for anything. After an error, drop the store.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        application: &mut dyn Application,
    ) -> Poll<Result<Event, Error>> {
        let Self { part, reactor } = self;
        // The owner may have asked for something long after the last round.
        reactor.read_clock();
        loop {
            if let Some(event) = part.next_event(reactor, application)? {
                return Poll::Ready(Ok(event));
            }
            part.end_round(reactor)?;
            ready!(reactor.poll_round(context));
            while let Some((source, event)) = reactor.next_event() {
                part.handle(source, event, reactor)?;
            }
        }
    }
}
