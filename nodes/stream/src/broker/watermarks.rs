//! Leaders note their watermarks in the cluster's state. A directory that was emptied or restored
//! from a backup looks whole, and only a record kept elsewhere can show what it lacks.

use std::time::Duration;

use super::{Broker, Duty};
use crate::{Error, cluster::Cluster};

/// Each note rewrites the whole state, so they are rare.
const INTERVAL: Duration = Duration::from_secs(10);

impl Broker {
    /// Chooses the watermarks to note: all if it is time to, and any partition's first.
    pub(super) fn review_watermarks(&mut self) {
        let is_due = self.now >= self.note_at;
        if is_due {
            self.note_at = self.now + INTERVAL;
        }
        for replica in self.replicas.values_mut() {
            if let Duty::Lead(leader) = &mut replica.duty
                && (is_due || replica.state.committed == 0)
            {
                leader.noted = replica.log.ledger().committed().index;
                self.has_wishes |= leader.noted > replica.state.committed;
            }
        }
    }

    pub(super) fn note_watermarks(&self, next: &mut Cluster) {
        for (&key, replica) in &self.replicas {
            if let Duty::Lead(leader) = &replica.duty {
                next.note_committed(&replica.topic, key, replica.state.epoch, leader.noted);
            }
        }
    }

    /// Waits until the state shows the last watermarks of a broker that has stopped serving.
    pub(super) async fn note_last_watermarks(&mut self) -> Result<(), Error> {
        self.note_at = self.now;
        self.review_watermarks();
        loop {
            let mut next = (*self.registry.view.cluster).clone();
            self.note_watermarks(&mut next);
            if next == *self.registry.view.cluster {
                return Ok(());
            }
            if self.registry.can_write() {
                self.registry.write(Some(&next), None);
            }
            self.registry.next_view().await?;
        }
    }
}
