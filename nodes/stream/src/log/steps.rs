//! What a log tells the story of a simulated run.

use bytes::Bytes;
use caplab_env::{Step, StepKind};
use caplab_kafka::summary;

use super::Log;
use crate::cluster::{BrokerId, Epoch};

impl Log {
    /// Such as `events-0`. The folder's name goes on with the topic's id.
    fn title(&self) -> String {
        let folder = self.start_path.parent().and_then(|it| it.file_stem());
        folder.unwrap_or_default().display().to_string()
    }

    /// Such as "batch 12 of epoch 2", as the invariants name a batch too.
    fn last_batch(&self) -> String {
        let end = self.ledger.end();
        format!("batch {} of epoch {}", end.index, end.epoch)
    }

    /// Tells a step, in a clause that `text` makes of the log's title and its last batch.
    pub(super) fn tell(&self, text: impl FnOnce(&str, &str) -> String) {
        self.instruments.step(|| {
            let (title, end) = (self.title(), self.last_batch());
            Step::new(text(&title, &end)).ending_at(end).in_log(title)
        });
    }

    pub(super) fn tell_append(&self, batch: &Bytes) {
        let logged = || Step::logged(self.last_batch(), summary::batches([batch]));
        self.instruments.step(|| logged().in_log(self.title()));
    }

    pub(crate) fn tell_lead(&self, epoch: Epoch) {
        self.instruments.step(|| {
            let (title, end) = (self.title(), self.last_batch());
            let text = format!("began to lead {title} in epoch {epoch}, from {end}");
            Step::with(StepKind::Leads, text).in_log(title)
        });
    }

    pub(crate) fn tell_admission(&self, follower: BrokerId, stored: u64) {
        self.instruments.step(|| {
            let (title, watermark) = (self.title(), self.ledger.committed().index);
            let text = format!(
                "asked to add broker {follower} to the in-sync set of {title}. That one had \
                 stored through batch {stored}, and the high watermark was at batch {watermark}"
            );
            Step::new(text).in_log(title)
        });
    }
}
