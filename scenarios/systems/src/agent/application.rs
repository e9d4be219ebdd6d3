//! A program that logs to a file on its host, and rotates it by renaming.

use std::{
    io::{self, ErrorKind},
    path::PathBuf,
};

use bytes::Bytes;
use caplab_core::{Seat, Site};
use caplab_env::{Disk, File};
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};

use crate::agent::service::logs;

const MOST_LINES_PER_WRITE: usize = 256;

pub(super) fn log_path(site: &Site) -> PathBuf {
    logs(site).join("app.log")
}

pub(super) struct Application(mpsc::UnboundedSender<(Vec<u8>, oneshot::Sender<bool>)>);

impl Application {
    pub(super) fn start(seat: &Seat, rotate_bytes: u64) -> Self {
        let (sender, lines) = mpsc::unbounded::<(Vec<u8>, oneshot::Sender<bool>)>();
        let mut log = Log {
            disk: seat.env.disk().clone(),
            folder: logs(&seat.site),
            path: log_path(&seat.site),
            rotate_bytes,
            rotations: 0,
            is_sound: false,
        };
        seat.env.spawn(async move {
            let mut writes = lines.ready_chunks(MOST_LINES_PER_WRITE);
            while let Some(lines) = writes.next().await {
                // The blank line ends whatever a failed write has left.
                let mut text = vec![b'\n'];
                for (line, _) in &lines {
                    text.extend_from_slice(line);
                    text.push(b'\n');
                }
                log.is_sound = log.append(text.into()).await.is_ok();
                for (_, answer) in lines {
                    // Its operation may have timed out.
                    let _ = answer.send(log.is_sound);
                }
            }
        });
        Self(sender)
    }

    /// Gives whether the line is known to be durable.
    pub(super) async fn log(&self, line: Vec<u8>) -> bool {
        let (answer, answered) = oneshot::channel();
        self.0.unbounded_send((line, answer)).is_ok() && answered.await == Ok(true)
    }
}

struct Log {
    disk: Disk,
    folder: PathBuf,
    path: PathBuf,
    rotate_bytes: u64,
    rotations: u64,
    /// Whether the last write succeeded, so that the file's name is durable.
    is_sound: bool,
}

impl Log {
    async fn append(&mut self, text: Bytes) -> io::Result<()> {
        let mut file = self.open().await?;
        if file.size() >= self.rotate_bytes {
            self.rotations += 1;
            let name = self.path.with_added_extension(self.rotations.to_string());
            self.disk.rename(&self.path, name).await?;
            file = self.open().await?;
        }
        let start = file.size();
        file.append_and_sync(text.clone()).await?;
        // A power loss does not stop a client, so it must see for itself that none came between.
        let stored = self
            .disk
            .open(&self.path)
            .await?
            .read_at(start, text.len())
            .await?;
        match stored == text {
            true => Ok(()),
            false => Err(ErrorKind::InvalidData.into()),
        }
    }

    async fn open(&mut self) -> io::Result<File> {
        let file = match self.disk.open(&self.path).await {
            Ok(file) if self.is_sound => return Ok(file),
            Err(error) if error.kind() == ErrorKind::NotFound => self.create().await?,
            outcome => outcome?,
        };
        self.disk.sync_directory(&self.folder).await?;
        Ok(file)
    }

    async fn create(&self) -> io::Result<File> {
        self.disk.create_directory(&self.folder).await?;
        // Creating empties the old file, if a power loss has undone its renaming.
        self.disk.sync_directory(&self.folder).await?;
        match self.disk.open(&self.path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => self.disk.create(&self.path).await,
            outcome => outcome,
        }
    }
}
