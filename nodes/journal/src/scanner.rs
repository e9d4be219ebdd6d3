//! Reads a segment for recovery, a window at a time.

use std::{io, ops::Range};

use bytes::Bytes;
use caplab_env::File;

use crate::group::{Group, Header, Place, SECTOR, Sectors};

/// How many sectors are read at once. The allocator keeps a few times this for each disk thread.
const WINDOW: u32 = (1 << 20) / SECTOR as u32;

/// What the end of a segment shows.
#[derive(Debug, Default)]
pub(crate) struct End {
    /// That of the last intact sector, or zeros.
    pub(crate) header: Header,
    /// The sector after the last one that is not all zeros.
    pub(crate) used: u32,
}

pub(crate) struct Scanner {
    file: File,
    segment: u64,
    /// The sectors in `window`.
    loaded: Range<u32>,
    window: Sectors,
}

impl Scanner {
    pub(crate) fn new(file: File, segment: u64) -> Self {
        Self {
            file,
            segment,
            loaded: 0..0,
            window: Sectors::at(Bytes::new(), Place { segment, sector: 0 }),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.file.size()
    }

    /// Reads backwards, over padding and torn sectors, to the last intact one.
    pub(crate) async fn end(&mut self) -> io::Result<End> {
        let (mut end, mut rest) = (End::default(), self.sector_count());
        while rest > 0 {
            self.load(rest.saturating_sub(WINDOW)..rest).await?;
            end.used = end.used.max(self.window.used());
            if let Some(header) = self.window.last_header() {
                end.header = header;
                break;
            }
            rest = self.loaded.start;
        }
        Ok(end)
    }

    /// The group that begins at sector `start`, unless two of its sectors are bad.
    pub(crate) async fn group(&mut self, start: u32) -> io::Result<Option<Group>> {
        if self.loaded.contains(&start)
            && let Some(group) = self.window.group(start)
        {
            return Ok(Some(group));
        }
        self.load(start..start.saturating_add(WINDOW)).await?;
        // A long record needs a wider window.
        if let Some(header) = self.window.group_header(start) {
            self.load(start..header.end()).await?;
        }
        Ok(self.window.group(start))
    }

    fn sector_count(&self) -> u32 {
        u32::try_from(self.size().div_ceil(SECTOR as u64)).unwrap_or(u32::MAX)
    }

    async fn load(&mut self, sectors: Range<u32>) -> io::Result<()> {
        let (sector, end) = (sectors.start, sectors.end.min(self.sector_count()));
        if sector < end && (sector < self.loaded.start || end > self.loaded.end) {
            let (offset, length) = (u64::from(sector) * SECTOR as u64, (end - sector) as usize);
            let bytes = self.file.read_at(offset, length * SECTOR).await?;
            let segment = self.segment;
            self.window = Sectors::at(bytes, Place { segment, sector });
            self.loaded = sector..end;
        }
        Ok(())
    }
}
