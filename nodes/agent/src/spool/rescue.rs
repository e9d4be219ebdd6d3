//! Brings back the events that lie behind damage, where the journal's own recovery stops.
//!
//! They are logged again, and the journal reports the damage until that is durable. A crash
//! meanwhile starts the rescue over, which passes by the events that are back.

use std::{collections::BTreeSet, path::Path};

use caplab_env::Instant;
use caplab_journal::{Error, salvage};

use super::{Bookmark, Entry, Spool};
use crate::{Batch, EventId};

/// Tells a batch from the others of a spool.
pub(super) type Fingerprint = (EventId, usize);

pub(super) fn fingerprint(batch: &Batch) -> Fingerprint {
    (batch.first(), batch.size())
}

impl Spool {
    /// `held` has the batches that the journal has given.
    pub(super) async fn rescue(
        &mut self,
        directory: &Path,
        mut held: BTreeSet<Fingerprint>,
    ) -> Result<(), Error> {
        let env = self.env.clone();
        let segments = salvage::segments(&env, directory).await?;
        let entries = async |segment| {
            let records = salvage::records(&env, directory, segment)
                .await?
                .into_iter();
            let entries =
                records.filter_map(|it| Some((it.tag, postcard::from_bytes(&it.body).ok()?)));
            Ok::<_, Error>(entries)
        };
        let (mut oldest_kept, mut newest_bookmark) = (0, None);
        for &segment in &segments {
            for (log, entry) in entries(segment).await? {
                self.writing = self.writing.max(log + 1);
                if let Entry::Progress(_) = entry {
                    oldest_kept = oldest_kept.max(log);
                }
                if let Entry::Events(_, Some(bookmark)) | Entry::Progress(Some(bookmark)) = entry {
                    newest_bookmark = Some(bookmark);
                }
            }
        }
        let retirement = Entry::Progress(None);
        self.ledger
            .apply(0, oldest_kept, &retirement, Instant::ZERO);

        // A file can give the lost events again, so its place moves on only as far as the first.
        let is_in_a_file = |it: &Bookmark| it.is_exact && it.cursor.is_some();
        let mut place = self.ledger.bookmark.clone().filter(is_in_a_file);
        for &segment in &segments {
            for (log, entry) in entries(segment).await? {
                let Entry::Events(batch, bookmark) = entry else {
                    continue;
                };
                let (first, is_delivered) = (batch.first(), log < oldest_kept);
                if let Some((place, after)) = place.as_mut().zip(bookmark)
                    && first.origin == place.next.origin
                    && (first == place.next || (is_delivered && first > place.next))
                {
                    *place = after;
                }
                if !is_delivered && batch.count() > 0 && held.insert(fingerprint(&batch)) {
                    self.append(batch, None);
                }
            }
            self.flush().await?;
        }
        // The lost records may have been sent, so their identities are not free.
        self.ledger.bookmark = place.or(newest_bookmark).map(|bookmark| Bookmark {
            is_exact: false,
            ..bookmark
        });
        self.close_log();
        self.note_progress();
        self.journal.mark_unrepairable();
        Ok(())
    }
}
