//! Follows a file as it grows, is renamed or is emptied, and takes it up again after a restart.
//!
//! Lines are read only once they are durable. Otherwise a power loss could take back lines that
//! had left, and with them the place to go on from.

use std::{
    cell::RefCell,
    io::{self, ErrorKind},
    mem,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use caplab_env::{Env, Instant};
use futures::future::LocalBoxFuture;

use super::{
    rotation::{self, CHECKED_BYTES, Cursor, Found, HEAD_BYTES, NO_FILE, Place},
    text::Text,
};
use crate::{
    Flow, Intake, LineSplitter, Lines, Reliability, Source,
    health::{DiskWait, Health},
    instruments::{FIRST_FILE_ROTATED, FOLLOWED_ROTATION, FOUND_RENAMED},
};

const READ_BYTES: u64 = 256 << 10;
/// A writer that buffers whole blocks stops in mid-line, and may take long over the next block. A
/// last line that ends with a block waits so many times longer for its newline.
const BLOCK_BYTES: u64 = 4096;
const BLOCK_PATIENCE: u32 = 1800;
/// The pause at the end of the file grows with its silence, between these.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(400));
/// How long a renamed file must be silent, once its successor has lines, before it is left.
const LAST_WRITES: Duration = Duration::from_millis(300);

pub(super) struct FollowedFile {
    path: PathBuf,
    cursor: Option<Cursor>,
    follower: Follower,
}

/// Moves a cursor on.
struct Follower {
    env: Env,
    line_limit: usize,
    last_line_after: Duration,
    syncs: bool,
    disk_wait: DiskWait,
    health: Rc<RefCell<Health>>,
    reader: Option<Reader>,
    /// Whether the next lines follow from the last cursor alone.
    repeatable: bool,
    /// Whether the cursor has just been made, so that every rotation is from before the flow.
    is_new: bool,
}

struct Reader {
    text: Text,
    splitter: LineSplitter,
    /// How far the splitter has been fed.
    fed: Place,
    durable: u64,
    last_growth: Instant,
    /// The file that comes next, and when it was found.
    successor: Option<(Found, Instant)>,
}

enum Reading {
    More(Lines),
    End,
    /// What was read before is no longer there.
    Changed,
}

impl Follower {
    fn read_from(&mut self, text: Text, fed: Place) {
        self.reader = Some(Reader {
            text,
            splitter: LineSplitter::new(self.line_limit),
            fed,
            durable: 0,
            last_growth: self.env.now(),
            successor: None,
        });
    }

    async fn begin(&mut self, cursor: &mut Cursor, found: Found) -> io::Result<()> {
        let (path, mut last_written) = (cursor.path.display(), None);
        if let Some(Reader { text, .. }) = &self.reader {
            last_written = Some(text.file().status().await?.modified);
            if let Some(damage) = text.damage() {
                let cause = format!("a compressed rotation of {path} is damaged: {damage}");
                self.health.borrow_mut().may_have_lost(cause);
            }
        }
        if !self.is_new && !found.unreadable.is_empty() {
            let files = describe(&found.unreadable);
            let cause = format!(
                "rotations of {path} cannot be opened, and any unread lines in them are skipped: {files}"
            );
            self.health.borrow_mut().may_have_lost(cause);
        }
        // Before the first file, archives are from before the flow.
        if cursor.current.number != NO_FILE {
            let disk = self.env.disk();
            let names = cursor.passed_over(disk, last_written, found.status).await?;
            if let Some(name) = names.first() {
                let cause = format!("{name} is skipped: compress {path} with gzip");
                self.health.borrow_mut().may_have_lost(cause);
            }
        }
        cursor.move_to(found.status);
        self.repeatable = false;
        self.read_from(found.text, Place::default());
        Ok(())
    }

    /// Finds the cursor's file, or failing that the next.
    async fn open(&mut self, cursor: &mut Cursor) -> io::Result<()> {
        let disk = self.env.disk().clone();
        if let Some(found) = cursor.find(&disk).await? {
            if !found.is_current {
                self.env.instruments().probe(&FOUND_RENAMED);
            }
            cursor.current.number = found.status.number;
            self.read_from(found.text, cursor.current.place);
            return Ok(());
        }
        // In this order for the same reason as in `successor`.
        let current = rotation::open_if_there(&disk, &cursor.path).await?;
        let (next, path) = (cursor.next(&disk, current).await?, cursor.path.display());
        let missing = || io::Error::new(ErrorKind::NotFound, format!("{path} does not exist"));
        let next = next.ok_or_else(missing)?;
        if cursor.current.number != NO_FILE {
            tracing::info!("{path} was emptied or replaced; reading on from the start");
        } else if !next.is_current {
            self.env.instruments().probe(&FIRST_FILE_ROTATED);
        }
        self.begin(cursor, next).await
    }

    /// Does the next thing, which may give lines, and gives the bytes still unread with them.
    async fn step(&mut self, cursor: &mut Cursor) -> io::Result<(Lines, u64)> {
        let nothing = Ok((Lines::default(), 0));
        let Some(reader) = &mut self.reader else {
            return self.open(cursor).await.and(nothing);
        };
        // Taken before the look at the file, so that a slow look cannot pass for silence.
        let now = self.env.now();
        let size = reader.text.size().await?;
        if size > reader.fed.offset && reader.durable <= reader.fed.offset {
            if self.syncs {
                reader.text.sync().await?;
            }
            reader.durable = size;
            return nothing;
        }
        // Also at the end of the file, which may have been written again to the same size.
        match reader.read_on(cursor).await? {
            Reading::Changed => {
                self.reader = None;
                return nothing;
            }
            Reading::More(lines) => {
                reader.last_growth = self.env.now();
                return Ok((lines, size.saturating_sub(reader.fed.offset)));
            }
            Reading::End => {}
        }
        let silence = now - reader.last_growth;
        let is_over = reader.successor.as_ref().is_some_and(|(next, since)| {
            !next.is_current || silence.min(now - *since) >= LAST_WRITES
        });
        let is_in_a_block = size % BLOCK_BYTES == 0;
        let patience =
            self.last_line_after
                .saturating_mul(if is_in_a_block { BLOCK_PATIENCE } else { 1 });
        if reader.splitter.is_in_a_line() && (is_over || silence >= patience) {
            (cursor.current.place, self.repeatable) = (reader.fed, false);
            return Ok((reader.splitter.finish(), 0));
        } else if let Some((next, _)) = reader.successor.take_if(|_| is_over) {
            self.env.instruments().probe(&FOLLOWED_ROTATION);
            return self.begin(cursor, next).await.and(nothing);
        } else if reader.successor.is_none()
            && let Some(next) = successor(&self.env, cursor).await?
        {
            reader.successor = Some((next, self.env.now()));
            return nothing;
        }
        self.disk_wait.set(None);
        self.env
            .sleep((silence / 2).clamp(PAUSES.0, PAUSES.1))
            .await;
        nothing
    }
}

impl Reader {
    async fn read_on(&mut self, cursor: &mut Cursor) -> io::Result<Reading> {
        let start = self.fed.offset.saturating_sub(CHECKED_BYTES);
        let known = (self.fed.offset - start) as usize;
        let wanted = self.durable.saturating_sub(self.fed.offset).min(READ_BYTES);
        let bytes = match self.text.read_at(start, known + wanted as usize).await {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(Reading::Changed),
            outcome => outcome?,
        };
        let halves = bytes.split_at_checked(known);
        let Some((_, new)) = halves.filter(|(old, _)| Place::after(start, old) == self.fed) else {
            return Ok(Reading::Changed);
        };
        if new.is_empty() {
            self.durable = self.fed.offset;
            return Ok(Reading::End);
        }
        if let Some(end) = memchr::memrchr(b'\n', new) {
            cursor.current.place = Place::after(start, &bytes[..=known + end]);
        }
        if (self.fed.offset..start + bytes.len() as u64).contains(&(HEAD_BYTES - 1)) {
            cursor.current.head =
                Some(Place::after(start, &bytes[..(HEAD_BYTES - start) as usize]));
        }
        self.fed = Place::after(start, &bytes);
        Ok(Reading::More(self.splitter.feed(new)))
    }
}

/// The file to read after the cursor's, if the writer has moved on to one.
async fn successor(env: &Env, cursor: &Cursor) -> io::Result<Option<Found>> {
    // Opened before the listing, so that a rotation in between shows the file twice and not never.
    let current = rotation::open_if_there(env.disk(), &cursor.path).await?;
    if current
        .as_ref()
        .is_some_and(|it| it.status.number == cursor.current.number)
    {
        return Ok(None);
    }
    let current = current.filter(|it| it.status.size > 0);
    cursor.next(env.disk(), current).await
}

/// Names files and why they cannot be opened. Of many it gives both ends, since either can be
/// the newest.
fn describe(files: &[(String, ErrorKind)]) -> String {
    let one = |(name, kind): &(String, ErrorKind)| match kind {
        ErrorKind::InvalidInput => format!("{name} (not a regular file)"),
        _ => format!("{name} ({kind})"),
    };
    match files {
        [first, between @ .., last] if between.len() > 2 => {
            format!("{}, {} and {} more", one(first), one(last), between.len())
        }
        _ => Vec::from_iter(files.iter().map(one)).join(", "),
    }
}

impl FollowedFile {
    pub(super) fn new(env: &Env, path: &Path, flow: &Flow, health: Rc<RefCell<Health>>) -> Self {
        let disk_wait = health.borrow().disk_wait.clone();
        let follower = Follower {
            env: env.clone(),
            line_limit: flow.max_line_bytes as usize,
            last_line_after: flow.last_line_after,
            syncs: flow.reliability != Reliability::BestEffort,
            disk_wait,
            health,
            reader: None,
            repeatable: true,
            is_new: false,
        };
        Self {
            path: path.to_owned(),
            cursor: None,
            follower,
        }
    }

    async fn next(&mut self) -> io::Result<Intake> {
        let follower = &mut self.follower;
        let Some(cursor) = &mut self.cursor else {
            // Saved before any line, since the first file may be rotated before it is ever read.
            let cursor = Cursor::before_first_file(follower.env.disk(), &self.path).await?;
            follower.is_new = true;
            return intake(Lines::default(), self.cursor.insert(cursor), false);
        };
        loop {
            follower.disk_wait.set(Some(follower.env.now()));
            let outcome = follower.step(cursor).await;
            follower.is_new = false;
            let (lines, unread_bytes) = outcome?;
            if !lines.is_empty() {
                let intake = intake(lines, cursor, mem::replace(&mut follower.repeatable, true))?;
                return Ok(Intake {
                    unread_bytes,
                    ..intake
                });
            }
        }
    }
}

fn intake(lines: Lines, cursor: &Cursor, repeatable: bool) -> io::Result<Intake> {
    let cursor = postcard::to_stdvec(cursor).map_err(io::Error::other)?;
    Ok(Intake::with_cursor(lines, cursor.into(), repeatable))
}

impl Source for FollowedFile {
    fn read(&mut self) -> LocalBoxFuture<'_, io::Result<Option<Intake>>> {
        Box::pin(async {
            self.follower.disk_wait.set(Some(self.follower.env.now()));
            let outcome = self.next().await;
            self.follower.disk_wait.set(None);
            outcome.map(Some)
        })
    }

    fn resume(&mut self, cursor: &[u8]) -> bool {
        self.cursor = postcard::from_bytes(cursor)
            .ok()
            .filter(|it: &Cursor| it.path == self.path);
        self.cursor.is_some()
    }
}
