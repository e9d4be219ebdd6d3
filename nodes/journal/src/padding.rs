//! The zeros that follow the last segment's data, by which recovery knows that its end is there.
//!
//! A file that ends with its data looks the same whether its last write was torn or a synced tail
//! was cut off. So the file is lengthened first, durably, and written afterwards. Its size is
//! then always one that no write gives, with a whole spare sector after the last group, and a
//! power loss can change neither fact.

use std::io;

use caplab_env::File;

use crate::{Options, group::SECTOR};

/// What a padded size leaves when divided by the sector.
const SIGNATURE: u64 = 341;
const LEAST_AHEAD: u64 = 16 << 10;
const LEAST_AHEAD_UNSYNCED: u64 = 64 << 10;

/// The least padded size that has room for `end` bytes.
fn size_for(end: u64) -> u64 {
    (end.div_ceil(SECTOR as u64) + 1) * SECTOR as u64 + SIGNATURE
}

/// Whether a padded file of `size` bytes, whose groups reach to sector `end`, was cut.
pub(crate) fn is_cut(size: u64, end: u32) -> bool {
    size % SECTOR as u64 != SIGNATURE || size < size_for(u64::from(end) * SECTOR as u64)
}

/// Decides how long the last segment's file is.
#[derive(Debug, Default)]
pub(crate) struct Padding {
    /// The file's size when the change in flight is done.
    size: u64,
    /// The length of the last append, as a guess at the next.
    write: u64,
}

impl Padding {
    /// The size for a new segment that begins with `end` bytes.
    pub(crate) fn begin(&mut self, end: u64, options: &Options) -> u64 {
        self.size = self.size_with(end, options);
        self.size
    }

    /// What must come before an append of `write` bytes that reaches to `end`.
    pub(crate) fn grow(&mut self, end: u64, write: u64, options: &Options) -> Option<Growth> {
        self.write = write;
        let from = self.size;
        (from < size_for(end)).then(|| {
            self.size = self.size_with(end, options);
            Growth {
                from,
                to: self.size,
                needs_sync: !options.is_lazy(),
            }
        })
    }

    /// Fails if `file` was cut.
    pub(crate) fn check(&self, file: File) -> impl Future<Output = io::Result<()>> + use<> {
        expect_size(file, self.size)
    }

    /// Leaves room after `end`, though for no more than the segment will still take.
    fn size_with(&self, end: u64, options: &Options) -> u64 {
        // Each step costs several syncs, so take few, and fewer if the owner has asked for none.
        let ahead = match options.sync || options.lazy {
            true => LEAST_AHEAD.max(2 * self.write).max(end),
            false => LEAST_AHEAD_UNSYNCED.max(3 * end),
        };
        size_for(match end < options.segment_bytes {
            true => (end + ahead).min(options.segment_bytes.saturating_add(2 * self.write)),
            false => end,
        })
    }
}

/// A step in the size of the last segment's file.
#[derive(Debug)]
pub(crate) struct Growth {
    from: u64,
    to: u64,
    /// Whether the new room must be durable before the append goes into it.
    pub(crate) needs_sync: bool,
}

impl Growth {
    pub(crate) async fn apply(self, file: &File) -> io::Result<()> {
        // Recovery would notice the cut, but nothing more may be acknowledged until then.
        expect_size(file.clone(), self.from).await?;
        file.reserve(self.to).await?;
        if self.needs_sync {
            file.sync().await?;
        }
        Ok(())
    }
}

async fn expect_size(file: File, size: u64) -> io::Result<()> {
    let found = file.status().await?.size;
    if found == size {
        return Ok(());
    }
    let message = format!("the last segment was cut while in use: it has {found} of {size} bytes");
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills a segment with equal writes, and counts the steps of growth that need syncs.
    fn synced_steps(write: u64, options: &Options) -> usize {
        let mut padding = Padding::default();
        padding.begin(0, options);
        let ends = (1..=options.segment_bytes.div_ceil(write)).map(|count| count * write);
        let needs_sync = |&end: &u64| {
            let growth = padding.grow(end, write, options);
            assert!(!is_cut(padding.size, (end / SECTOR as u64) as u32));
            growth.is_some_and(|it| it.needs_sync)
        };
        ends.filter(needs_sync).count()
    }

    #[test]
    fn a_segment_grows_in_few_steps() {
        let mut options = Options::default();
        assert_eq!(synced_steps(1024, &options), 11);
        assert_eq!(synced_steps(1 << 20, &options), 4);
        options.sync = false;
        assert_eq!(synced_steps(1024, &options), 5);
        options.lazy = true;
        assert_eq!(synced_steps(1024, &options), 0);
    }
}
