//! What a world implements to offer an [`Env`](crate::Env). Node code does not need this module.

use std::{
    any::Any,
    fmt, io,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures::future::LocalBoxFuture;

use crate::{
    Address, Bug, File, FileStatus, Generation, Instant, Io, Listener, Probe, Role, Stream,
    UdpSocket,
};

/// One process's view of a world. Each method is documented on [`Env`](crate::Env).
#[expect(missing_docs, reason = "documented on the handle")]
pub trait Backend: Any {
    fn now(&self) -> Instant;
    fn wall_clock(&self) -> Duration;
    fn random(&self) -> u64;
    fn spawn(&self, task: LocalBoxFuture<'static, ()>);
    fn alarm(&self) -> Box<dyn Alarm>;
    fn listen(&self, address: &Address) -> io::Result<Listener>;
    fn connect(&self, address: &Address) -> Io<Stream>;
    fn bind(&self, address: &Address) -> io::Result<UdpSocket>;
    fn terminated(&self) -> io::Result<LocalBoxFuture<'static, ()>>;
    fn descriptor_limit(&self) -> Option<u64>;
    fn run_command(&self, _program: &str, _arguments: &[String]) -> io::Result<Stream> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// The back end of a [`Timer`](crate::Timer).
#[expect(missing_docs, reason = "documented on the handle")]
pub trait Alarm {
    fn poll_until(&mut self, context: &mut Context<'_>, deadline: Instant) -> Poll<()>;
}

/// The back end of a [`Listener`].
#[expect(missing_docs, reason = "documented on the handle")]
pub trait Acceptor {
    fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Stream>>;
}

/// The back end of a [`Stream`].
#[expect(missing_docs, reason = "documented on the handle")]
pub trait Socket {
    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        into: &mut BytesMut,
    ) -> Poll<io::Result<usize>>;
    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;
    /// Writes from the front of `bytes`, and takes out what was written. A world in memory may take
    /// the whole buffer and leave an empty one, in place of a copy.
    fn poll_hand_over(
        &mut self,
        context: &mut Context<'_>,
        bytes: &mut BytesMut,
    ) -> Poll<io::Result<()>> {
        let written = self.poll_write(context, bytes);
        written.map_ok(|length| match length == bytes.len() {
            true => bytes.clear(),
            false => bytes.advance(length),
        })
    }
    /// Whether a read would surely be `Pending`. If so, the task is woken as by such a read.
    fn awaits_input(&mut self, _context: &mut Context<'_>) -> bool {
        false
    }
    fn shutdown(&mut self) {}
    /// Formatting `summary` runs the caller's closure, so do it only to keep the result.
    fn label(&mut self, _name: &'static str, _summary: Option<&dyn fmt::Display>) {}
    /// How full this socket has left its process's table of descriptors, if that has a limit.
    fn descriptors(&self) -> Option<Descriptors> {
        None
    }
}

/// The back end of a [`UdpSocket`].
#[expect(missing_docs, reason = "documented on the handle")]
pub trait DatagramSocket {
    fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        bytes: &[u8],
        to: &Address,
    ) -> Poll<io::Result<()>>;
    fn poll_receive_from(&self, context: &mut Context<'_>) -> Poll<io::Result<(Bytes, Address)>>;
    fn label(&self, _name: &'static str, _summary: Option<&dyn fmt::Display>) {}
    /// The datagram that the label was for has been refused.
    fn drop_label(&self) {}
}

/// A process's file descriptors.
#[derive(Clone, Copy, Debug)]
pub struct Descriptors {
    /// How many are taken.
    pub used: u64,
    /// How many it may have.
    pub limit: u64,
}

/// Says whether a path, given first, may lead to the second, which has no symbolic link in it.
pub type Permit = Arc<dyn Fn(&Path, &Path) -> bool + Send + Sync>;

/// The back end of a [`Disk`](crate::Disk).
#[expect(missing_docs, reason = "documented on the handle")]
pub trait FileSystem {
    fn create_directory(&self, path: &Path) -> Io<()>;
    fn create(&self, path: &Path) -> Io<File>;
    fn open(&self, path: &Path) -> Io<File>;
    fn open_read_only(&self, path: &Path) -> Io<File> {
        self.open(path)
    }
    fn rename(&self, from: &Path, to: &Path) -> Io<()>;
    fn remove(&self, path: &Path) -> Io<()>;
    fn remove_directory(&self, path: &Path) -> Io<()>;
    fn list(&self, directory: &Path) -> Io<Vec<String>>;
    fn sync_directory(&self, directory: &Path) -> Io<()>;
    fn free_bytes(&self, _directory: &Path) -> Io<u64> {
        Box::pin(std::future::ready(Ok(u64::MAX)))
    }
    fn boot(&self) -> Option<u64> {
        None
    }
    fn resolve(&self, path: &Path) -> Io<PathBuf> {
        Box::pin(std::future::ready(Ok(path.to_owned())))
    }
    /// A world without symbolic links gives `None`.
    fn confined(&self, _permit: Permit) -> Option<Rc<dyn FileSystem>> {
        None
    }
}

/// The back end of a [`File`].
#[expect(missing_docs, reason = "documented on the handle")]
pub trait OpenFile {
    fn size(&self) -> u64;
    fn status(&self) -> Io<FileStatus>;
    fn read_at(&self, offset: u64, length: usize) -> Io<Bytes>;
    fn append(&self, bytes: Bytes) -> Io<()>;
    fn write_at(&self, offset: u64, bytes: Bytes) -> Io<()>;
    fn truncate(&self, size: u64) -> Io<()>;
    fn reserve(&self, size: u64) -> Io<()>;
    fn sync(&self) -> Io<()>;
    fn append_and_sync(&self, bytes: Bytes) -> Io<()>;
}

/// The back end of a [`DiskView`](crate::DiskView).
#[expect(missing_docs, reason = "documented on the handle")]
pub trait DiskInspector {
    fn list(&self, directory: &Path, has_unsynced: bool) -> Vec<String>;
    fn read(&self, path: &Path, offset: usize, has_unsynced: bool, into: &mut Vec<u8>) -> bool;
    fn generation(&self, directory: &Path, has_unsynced: bool) -> Generation;
    fn harms(&self) -> u32;
    fn is_foreign(&self) -> bool;
}

/// Whatever a process reports with [`Instruments::state`](crate::Instruments::state).
pub trait State: Any + fmt::Debug {}

impl<S: Any + fmt::Debug> State for S {}

/// The back end of [`Instruments`](crate::Instruments).
#[expect(missing_docs, reason = "documented on the handle")]
pub trait Observer {
    fn role(&self, role: Role, epoch: u64);
    fn applied(&self, _index: u64, _digest: u64, _settled: bool) {}
    fn promised(&self, _epoch: u64) {}
    fn remembers(&self, _promise: Option<u64>) {}
    fn keeps_summaries(&self) -> bool {
        false
    }
    fn wants_state(&self) -> bool {
        false
    }
    fn state(&self, _state: Rc<dyn State>) {}
    fn probe(&self, _probe: &'static Probe) {}
    fn planted(&self, _bug: &Bug) -> bool {
        false
    }
}
