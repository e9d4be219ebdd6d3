//! What a replica tells the story of a simulated run.

use caplab_env::Step;
use caplab_journal::Record;

use super::{log::Log, replica::Replica};
use crate::format::Standing;

/// Such as "index 12 of epoch 2", as the invariants name a record too.
fn end_of(log: &Log) -> String {
    let (epoch, index) = log.reach();
    format!("index {index} of epoch {epoch}")
}

impl Replica {
    /// Appends `record` to the log, and gives its index.
    pub(crate) fn append(&mut self, record: Record) -> u64 {
        let is_told = self.instruments.keeps_summaries();
        let content = is_told.then(|| (self.summarize)(&record.body));
        let index = self.log.append(record);
        if let Some(content) = content {
            (self.instruments).step(|| Step::logged(end_of(&self.log), content));
        }
        index
    }

    /// Tells a step, in a clause that `text` makes of the name of the log's last record.
    pub(crate) fn tell(&self, text: impl FnOnce(&str) -> String) {
        self.instruments.step(|| {
            let end = end_of(&self.log);
            Step::new(text(&end)).ending_at(end)
        });
    }

    pub(crate) fn tell_start(&self) {
        let standing = match self.vote.standing {
            Standing::Voter => "as a voter",
            Standing::New | Standing::Wiped => "without a vote",
            Standing::Damaged => "without a vote, since its data is damaged",
        };
        self.tell(|end| format!("recovered a log that ends at {end}, and started {standing}"));
    }

    pub(crate) fn tell_victory(&self) {
        let remark = match self.log.outline.sealed < self.log.last() {
            true => ", in the middle of a unit of work",
            false => "",
        };
        let epoch = self.vote.epoch;
        self.tell(|end| {
            format!("won the election for epoch {epoch} with a log that ends at {end}{remark}")
        });
    }
}
