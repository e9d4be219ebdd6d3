//! Reads what a host's collector has written.

use std::{io, path::PathBuf};

use caplab_agent::EventId;
use caplab_core::Seat;
use caplab_env::Disk;

use super::{line_of, number_in};
use crate::agent::service::archive;

pub(super) struct Archive {
    disk: Disk,
    folder: PathBuf,
    /// The file being read, and the end of its last whole line.
    place: (String, u64),
    /// What follows that line.
    tail: Vec<u8>,
    /// Whatever was no event: a line, or the end of a file that has a successor.
    pub(super) remnants: Vec<String>,
}

impl Archive {
    pub(super) fn beside(seat: &Seat) -> Self {
        Self {
            disk: seat.env.disk().clone(),
            folder: archive(&seat.site),
            place: Default::default(),
            tail: Vec::new(),
            remnants: Vec::new(),
        }
    }

    /// Shows `found` the events written since the last call.
    pub(super) async fn read_on(&mut self, mut found: impl FnMut(EventId, u64)) -> io::Result<()> {
        let names = match self.disk.list(&self.folder).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            outcome => outcome?,
        };
        // The disk was wiped or swapped, and what the collector writes now may sort earlier.
        if !names.contains(&self.place.0) {
            self.place = Default::default();
        }
        for name in names.into_iter().filter(|it| it.ends_with(".log")) {
            if name < self.place.0 {
                continue;
            }
            let file = self.disk.open_read_only(self.folder.join(&name)).await?;
            let goes_on = name == self.place.0 && self.place.1 <= file.size();
            let start = if goes_on { self.place.1 } else { 0 };
            let bytes = file
                .read_at(start, file.size().saturating_sub(start) as usize)
                .await?;
            let whole = bytes
                .iter()
                .rposition(|it| *it == b'\n')
                .map_or(0, |it| it + 1);
            let torn = std::mem::replace(&mut self.tail, bytes[whole..].to_vec());
            if name != self.place.0 && !torn.is_empty() {
                self.remnants.push(torn.escape_ascii().to_string());
            }
            for line in bytes[..whole]
                .split_inclusive(|it| *it == b'\n')
                .map(|it| &it[..it.len() - 1])
            {
                match parts_of(line).map(|(id, body)| (id, body, number_in(body))) {
                    Some((id, _, Some(number))) => found(id, number),
                    // A client that was cut off in mid-line really did write this.
                    Some((_, body, None)) if begins_a_line(body) => {}
                    _ => self.remnants.push(line.escape_ascii().to_string()),
                }
            }
            self.place = (name, start + whole as u64);
        }
        Ok(())
    }
}

pub(super) fn parts_of(line: &[u8]) -> Option<(EventId, &[u8])> {
    let tab = line.iter().position(|it| *it == b'\t')?;
    EventId::from_key(&line[..tab]).zip(Some(&line[tab + 1..]))
}

fn begins_a_line(body: &[u8]) -> bool {
    let digits = body
        .split(|it| *it == b' ')
        .next()
        .and_then(|it| str::from_utf8(it).ok());
    let number = digits.and_then(|it| it.parse().ok());
    number.is_some_and(|it| line_of(it).starts_with(body))
}
