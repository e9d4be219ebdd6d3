//! Every call that reads or writes bytes, whatever the descriptor stands for.

use std::os::fd::OwnedFd;

use rustix::{
    fs::{FileType, Stat, fstat, makedev},
    net::{
        SocketType,
        sockopt::{Timeout, socket_type},
    },
};

use super::{PASS, Reply, real_events, sockets::is_nonblocking, value};
use crate::platform::{
    failure::{Failure, Outcome, errno},
    process::Object,
    socket::Socket,
    thread::Thread,
};

/// One call moves no more, as on Linux it may move less than it was asked to.
const MOST_BYTES: u64 = 256 << 20;
/// A pipe that is ready takes this much without waiting.
const PIPE_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Transfer {
    descriptor: i32,
    /// The address and the length of each.
    buffers: Vec<[u64; 2]>,
    pub(super) offset: Option<u64>,
    flags: i32,
    /// Where the peer's address is. Then its length if it is sent to, or else where that goes.
    address: [u64; 2],
    /// Where its `msghdr` is.
    header: u64,
    /// The address and the length of its control messages.
    control: [u64; 2],
}

impl Transfer {
    pub(super) fn single(descriptor: i32, buffer: u64, length: u64) -> Self {
        Self {
            descriptor,
            buffers: vec![[buffer, length]],
            ..Self::default()
        }
    }

    pub(super) fn at(self, offset: u64) -> Self {
        let offset = Some(offset).filter(|it| *it != u64::MAX);
        Self { offset, ..self }
    }

    pub(super) fn flagged(self, flags: u64) -> Self {
        let flags = flags as i32;
        Self { flags, ..self }
    }

    pub(super) fn addressed(self, address: u64, length: u64) -> Self {
        let address = [address, length];
        Self { address, ..self }
    }

    fn length(&self) -> usize {
        self.buffers
            .iter()
            .map(|it| it[1].min(MOST_BYTES))
            .sum::<u64>()
            .min(MOST_BYTES) as usize
    }

    /// The address of each part of `length` bytes, and where in them it lies.
    fn parts(&self, length: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
        self.buffers
            .iter()
            .scan(0, move |start: &mut usize, &[address, room]| {
                let end = length.min(start.saturating_add(room as usize));
                Some((address, std::mem::replace(start, end)..end))
            })
    }
}

impl Thread {
    pub(super) fn vectored(&self, descriptor: i32, list: u64, count: u64) -> Outcome<Transfer> {
        if count > libc::UIO_MAXIOV as u64 {
            return errno(libc::EINVAL);
        }
        Ok(Transfer {
            descriptor,
            buffers: self.tracee().read_many(list, count as usize)?,
            ..Transfer::default()
        })
    }

    pub(super) fn message(
        &self,
        descriptor: i32,
        header: u64,
        receives: bool,
    ) -> Outcome<Transfer> {
        let [name, name_length, list, count, control, control_length]: [u64; 6] =
            self.tracee().read(header)?;
        Ok(Transfer {
            address: [name, if receives { header + 8 } else { name_length }],
            header,
            control: [control, control_length],
            ..self.vectored(descriptor, list, count)?
        })
    }

    pub(super) fn gather(&self, transfer: &Transfer) -> Outcome<Vec<u8>> {
        let mut bytes = vec![0; transfer.length()];
        for (address, range) in transfer.parts(bytes.len()) {
            self.tracee().read_into(address, &mut bytes[range])?;
        }
        Ok(bytes)
    }

    fn scatter(&self, transfer: &Transfer, bytes: &[u8]) -> Outcome<()> {
        let mut parts = transfer.parts(bytes.len());
        parts.try_for_each(|(address, range)| self.tracee().write_bytes(address, &bytes[range]))
    }

    pub(super) async fn receive(&self, transfer: Transfer) -> Reply {
        let descriptor = transfer.descriptor;
        if let Some(socket) = self.socket(descriptor) {
            return self.receive_from(&socket, &transfer).await;
        }
        let file = self.process.borrow_file(descriptor)?;
        let status = fstat(&file)?;
        if is_entropy(&status) {
            self.scatter(&transfer, &self.kernel.entropy(transfer.length()))?;
            return value(transfer.length());
        } else if self.shadow(&status).is_some() {
            self.take_disk_time(&[]).await?;
        } else if transfer.length() > 0 && !is_plain(&status) {
            let object = self.process.object(descriptor);
            let is_ready = || match &object {
                Some(Object::Signals(it)) => {
                    Ok((self.signals()?.pending & it.wanted != 0).then_some(()))
                }
                _ => Ok((real_events(&file, libc::POLLIN) != 0).then_some(())),
            };
            self.block(descriptor, (Timeout::Recv, transfer.flags), is_ready)
                .await?;
            self.note_progress();
            self.kernel.stir();
        }
        PASS
    }

    async fn receive_from(&self, socket: &Socket, transfer: &Transfer) -> Reply {
        let (wanted, has) = (transfer.length(), |flag| transfer.flags & flag != 0);
        let (mut bytes, mut sender) = (Vec::new(), None);
        let wants_all = has(libc::MSG_WAITALL) && socket.is_stream && !has(libc::MSG_PEEK);
        let attempt = || {
            while let Some((more, from)) =
                socket.receive(&self.kernel, wanted - bytes.len(), has(libc::MSG_PEEK))?
            {
                bytes.extend_from_slice(&more);
                sender = from;
                if !wants_all || more.is_empty() || bytes.len() == wanted {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        let outcome = self
            .block(
                transfer.descriptor,
                (Timeout::Recv, transfer.flags),
                attempt,
            )
            .await;
        if bytes.is_empty() {
            outcome?;
        } else {
            self.note_progress();
        }
        self.scatter(transfer, &bytes)?;
        self.write_address(sender, transfer.address[0], transfer.address[1])?;
        if transfer.header != 0 {
            let flags = if bytes.len() > wanted {
                libc::MSG_TRUNC
            } else {
                0
            };
            self.tracee().write(transfer.header + 40, [0, 0, flags])?;
        }
        value(if has(libc::MSG_TRUNC) {
            bytes.len()
        } else {
            bytes.len().min(wanted)
        })
    }

    pub(super) async fn send(&self, transfer: Transfer) -> Reply {
        let (descriptor, [address, length]) = (transfer.descriptor, transfer.address);
        if let Some(socket) = self.socket(descriptor) {
            let to = match address {
                0 => None,
                _ => self.read_address(address, length)?,
            };
            return self
                .send_all(&transfer, |bytes| socket.send(&self.kernel, bytes, to))
                .await;
        }
        let file = self.process.borrow_file(descriptor)?;
        let (status, kernel) = (fstat(&file)?, &self.kernel);
        if let Some(channel) = kernel.console.channel(&status) {
            let bytes = self.gather(&transfer)?;
            (kernel.console).take(kernel.now(), channel, &bytes, |it| kernel.tell(it))?;
            self.note_progress();
            return value(transfer.length());
        } else if let Some(shadow) = self.shadow(&status) {
            return self.write_file(&file, &shadow, &transfer).await;
        } else if is_plain(&status) {
            self.touch(&status);
            return PASS;
        } else if address != 0 {
            self.check_unix_address(address, length)?;
        }
        self.check_control(transfer.control)?;
        self.send_to_the_kernel(&file, &status, &transfer).await
    }

    /// Writes to a pipe, an eventfd or a Unix socket, where the real call must never wait.
    async fn send_to_the_kernel(
        &self,
        file: &OwnedFd,
        status: &Stat,
        transfer: &Transfer,
    ) -> Reply {
        let is_ready = || real_events(file, libc::POLLOUT) != 0;
        let is_bytewise = || {
            FileType::from_raw_mode(status.st_mode) == FileType::Fifo
                || (socket_type(file) == Ok(SocketType::STREAM) && transfer.control[1] == 0)
        };
        if transfer.length() > PIPE_BYTES && is_bytewise() && !is_nonblocking(file)? {
            let write = |bytes: &[u8]| {
                let part = &bytes[..bytes.len().min(PIPE_BYTES)];
                let written = is_ready()
                    .then(|| rustix::io::write(file, part))
                    .transpose()?;
                Ok(written.inspect(|_| self.kernel.stir()))
            };
            return self.send_all(transfer, write).await;
        }
        let attempt = || Ok(is_ready().then_some(()));
        self.block(
            transfer.descriptor,
            (Timeout::Send, transfer.flags),
            attempt,
        )
        .await?;
        self.kernel.stir();
        PASS
    }

    /// Hands the bytes to `take`, which gives how many it took, or `None` if it has no room.
    async fn send_all(
        &self,
        transfer: &Transfer,
        take: impl Fn(&[u8]) -> Outcome<Option<usize>>,
    ) -> Reply {
        let (bytes, mut sent) = (self.gather(transfer)?, 0);
        let attempt = || {
            while let Some(taken) = take(&bytes[sent..])? {
                sent += taken;
                if sent == bytes.len() {
                    return Ok(Some(()));
                }
            }
            Ok(None)
        };
        match self
            .block(
                transfer.descriptor,
                (Timeout::Send, transfer.flags),
                attempt,
            )
            .await
        {
            Err(failure) if sent == 0 => {
                if matches!(failure, Failure::Errno(libc::EPIPE))
                    && transfer.flags & libc::MSG_NOSIGNAL == 0
                {
                    (self.process).raise(
                        Some(self.id.get()),
                        libc::SIGPIPE,
                        libc::SI_QUEUE,
                        [0; 2],
                    );
                }
                Err(failure)
            }
            _ => {
                self.note_progress();
                value(sent)
            }
        }
    }
}

fn is_entropy(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::CharacterDevice
        && [makedev(1, 8), makedev(1, 9)].contains(&status.st_rdev)
}

/// Whether it is always ready, and nobody waits for it.
fn is_plain(status: &Stat) -> bool {
    use FileType::*;
    matches!(
        FileType::from_raw_mode(status.st_mode),
        RegularFile | Directory | CharacterDevice
    )
}
