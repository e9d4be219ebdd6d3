//! Rolling files: `NAME.00000001.log` and on, with dead letters in `NAME.00000001.dead`.
//!
//! A file is never taken up again after a restart or a failure. It is only cut back to its last
//! whole line, so that half an event does not pass for one. A file that someone has removed or
//! renamed takes no more events.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use caplab_env::{Env, File, Instant};
use futures::future::LocalBoxFuture;

use super::put_text;
use crate::{Batch, Flow, Reliability, Sink};

/// More than the longest line with what stands before it.
const LONGEST_TAIL: u64 = 1 << 20;

pub(super) struct RollingFiles {
    events: Series,
    dead_letters: Series,
    with_ids: bool,
}

struct Series {
    env: Env,
    directory: PathBuf,
    prefix: String,
    suffix: &'static str,
    roll_bytes: u64,
    roll_after: Duration,
    open: Option<Current>,
}

/// The file that takes events.
struct Current {
    file: File,
    path: PathBuf,
    inode: u64,
    opened: Instant,
}

impl RollingFiles {
    pub(super) fn new(env: &Env, directory: &Path, name: &str, flow: &Flow) -> Self {
        let series = |suffix| Series {
            env: env.clone(),
            directory: directory.to_owned(),
            prefix: format!("{name}."),
            suffix,
            roll_bytes: flow.roll_bytes,
            roll_after: flow.roll_after,
            open: None,
        };
        Self {
            events: series(".log"),
            dead_letters: series(".dead"),
            with_ids: flow.with_ids,
        }
    }
}

impl Sink for RollingFiles {
    fn write<'a>(&'a mut self, batches: &'a [Batch]) -> LocalBoxFuture<'a, io::Result<()>> {
        let mut good = Vec::with_capacity(batches.iter().map(Batch::size).sum());
        let mut dead = Vec::new();
        for event in batches.iter().flat_map(Batch::events) {
            let out = if event.flaw.is_some() {
                &mut dead
            } else {
                &mut good
            };
            put_text(out, &event, self.with_ids);
            out.push(b'\n');
        }
        let syncs = batches
            .iter()
            .any(|it| it.reliability() != Reliability::BestEffort);
        Box::pin(async move {
            self.dead_letters.append(dead, syncs).await?;
            self.events.append(good, syncs).await
        })
    }
}

impl Series {
    async fn append(&mut self, text: Vec<u8>, syncs: bool) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let current = match self.open.take() {
            Some(current) if self.may_go_on(&current).await? => current,
            _ => self.begin_file().await?,
        };
        match syncs {
            true => current.file.append_and_sync(text.into()).await?,
            false => current.file.append(text.into()).await?,
        }
        self.open = Some(current);
        Ok(())
    }

    async fn may_go_on(&self, current: &Current) -> io::Result<bool> {
        let age = self.env.now() - current.opened;
        if current.file.size() >= self.roll_bytes || age >= self.roll_after {
            return Ok(false);
        }
        match self.env.disk().open_read_only(&current.path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            named => Ok(named?.status().await?.number == current.inode),
        }
    }

    fn path(&self, number: u64) -> PathBuf {
        self.directory
            .join(format!("{}{number:08}{}", self.prefix, self.suffix))
    }

    async fn begin_file(&self) -> io::Result<Current> {
        let disk = self.env.disk();
        disk.create_directory(&self.directory).await?;
        let names = disk.list(&self.directory).await?;
        let number = |name: &String| {
            let digits = name.strip_prefix(&self.prefix)?.strip_suffix(self.suffix)?;
            digits.parse::<u32>().ok().filter(|_| digits.len() >= 8)
        };
        let mut next = 1;
        if let Some(last) = names.iter().filter_map(number).max().map(u64::from) {
            let left = cut_to_whole_lines(&disk.open(self.path(last)).await?).await?;
            // A disk that stays full must not be littered with empty files.
            next = last + u64::from(left > 0);
        }
        let path = self.path(next);
        let file = disk.create(&path).await?;
        file.sync().await?;
        disk.sync_directory(&self.directory).await?;
        Ok(Current {
            inode: file.status().await?.number,
            file,
            path,
            opened: self.env.now(),
        })
    }
}

/// Gives the size that is left.
async fn cut_to_whole_lines(file: &File) -> io::Result<u64> {
    let size = file.size();
    if size == 0 || *file.read_at(size - 1, 1).await? == *b"\n" {
        return Ok(size);
    }
    let start = size.saturating_sub(LONGEST_TAIL);
    let tail = file.read_at(start, LONGEST_TAIL as usize).await?;
    let whole = start + memchr::memrchr(b'\n', &tail).map_or(0, |it| it as u64 + 1);
    file.truncate(whole).await?;
    file.sync().await.map(|()| whole)
}
