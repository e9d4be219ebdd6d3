//! What the store applies its records to.

use bytes::Bytes;
use caplab_env::Instruments;
use caplab_store::{Application, ApplyError};

use crate::exchange::Exchange;
use crate::ledger::Ledger;
use crate::reports::{Report, Stored};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) ledger: Ledger,
    /// Only on the master.
    pub(crate) exchange: Option<Exchange>,
    pub(crate) instruments: Instruments,
}

impl Application for State {
    fn kind(&self) -> &'static str {
        "broker"
    }

    fn summarizer(&self) -> fn(&Bytes) -> String {
        crate::message::summary
    }

    fn apply(&mut self, index: u64, record: &Bytes) -> Result<(), ApplyError> {
        (self.instruments).state(|| Report::Applied(index, Stored::new(record)));
        Ok(match &mut self.exchange {
            Some(exchange) => exchange.applied(&mut self.ledger, index, record),
            None => self.ledger.apply(index, record, &mut |_| {}),
        }?)
    }

    fn checkpoint(&self) -> Vec<u8> {
        self.ledger.checkpoint()
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<(), ApplyError> {
        // The old ledger goes first, so that a large backlog is never in memory twice.
        self.ledger = Ledger::default();
        self.ledger = Ledger::restore(checkpoint)?;
        Ok(())
    }

    fn needed_bytes(&self) -> u64 {
        self.ledger.backlog()
    }

    fn oldest_needed(&self) -> Option<u64> {
        self.ledger.oldest_needed()
    }
}
