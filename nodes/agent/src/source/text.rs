//! The text of a followed file or of a rotation, which may be compressed with gzip.

use std::io::{self, ErrorKind, Write};

use bytes::{Buf, Bytes};
use caplab_env::File;
use flate2::write::MultiGzDecoder;

const PACKED_READ_BYTES: usize = 32 << 10;

pub(super) enum Text {
    Plain(File),
    Gzip(Box<Gzip>),
}

impl Text {
    pub(super) fn gzip(file: File) -> Self {
        Self::Gzip(Box::new(Gzip {
            file,
            pass: Pass::new(),
            size: None,
            damage: None,
        }))
    }

    /// How long the text is now. A compressed file is read through for that, once.
    pub(super) async fn size(&mut self) -> io::Result<u64> {
        match self {
            Self::Plain(file) => Ok(file.status().await?.size),
            Self::Gzip(gzip) => {
                if gzip.size.is_none() {
                    gzip.read_at(u64::MAX, 0).await?;
                }
                Ok(gzip.size.unwrap_or_default())
            }
        }
    }

    /// Like [`size`](Self::size) at no cost, but too low for a huge or joined compressed file.
    pub(super) async fn stated_size(&self) -> io::Result<u64> {
        match self {
            Self::Plain(file) => Ok(file.size()),
            Self::Gzip(gzip) => {
                let mut trailer = gzip
                    .file
                    .read_at(gzip.file.size().saturating_sub(4), 4)
                    .await?;
                Ok(trailer.try_get_u32_le().unwrap_or_default().into())
            }
        }
    }

    /// Reads `length` bytes from `offset`, or fewer where the text ends first.
    pub(super) async fn read_at(&mut self, offset: u64, length: usize) -> io::Result<Bytes> {
        match self {
            Self::Plain(file) => file.read_at(offset, length).await,
            Self::Gzip(gzip) => gzip.read_at(offset, length).await,
        }
    }

    pub(super) async fn sync(&self) -> io::Result<()> {
        use ErrorKind::{InvalidInput, ReadOnlyFilesystem, Unsupported};
        match self.file().sync().await {
            Err(error)
                if matches!(
                    error.kind(),
                    InvalidInput | ReadOnlyFilesystem | Unsupported
                ) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub(super) fn file(&self) -> &File {
        match self {
            Self::Plain(file) => file,
            Self::Gzip(gzip) => &gzip.file,
        }
    }

    /// Why the text has ended early, if it has.
    pub(super) fn damage(&self) -> Option<&io::Error> {
        match self {
            Self::Plain(_) => None,
            Self::Gzip(gzip) => gzip.damage.as_ref(),
        }
    }
}

pub(super) struct Gzip {
    file: File,
    pass: Pass,
    /// Known once a pass has reached the end.
    size: Option<u64>,
    damage: Option<io::Error>,
}

/// One decoding of the file from its start.
struct Pass {
    /// Its buffer holds the text from `start` on.
    decoder: MultiGzDecoder<Vec<u8>>,
    start: u64,
    /// What is read and not yet decoded, and where in the file that ends.
    packed: Bytes,
    packed_end: u64,
    is_over: bool,
}

impl Pass {
    fn new() -> Self {
        Self {
            decoder: MultiGzDecoder::new(Vec::new()),
            start: 0,
            packed: Bytes::new(),
            packed_end: 0,
            is_over: false,
        }
    }

    fn end(&self) -> u64 {
        self.start + self.decoder.get_ref().len() as u64
    }

    /// Decodes a few dozen kibibytes at most. With nothing left to decode, it ends the pass.
    fn decode(&mut self) -> io::Result<()> {
        self.is_over = true;
        if self.packed.is_empty() {
            return self.decoder.try_finish();
        }
        let taken = self.decoder.write(&self.packed)?;
        self.packed.advance(taken);
        self.is_over = taken == 0;
        Ok(())
    }

    fn forget_before(&mut self, offset: u64) {
        let start = offset.clamp(self.start, self.end());
        let text = self.decoder.get_mut();
        text.drain(..(start - self.start) as usize);
        self.start = start;
    }
}

impl Gzip {
    async fn read_at(&mut self, offset: u64, length: usize) -> io::Result<Bytes> {
        let pass = &mut self.pass;
        if offset < pass.start {
            *pass = Pass::new();
        }
        while !pass.is_over && pass.end() < offset.saturating_add(length as u64) {
            if pass.packed.is_empty() {
                let packed = self.file.read_at(pass.packed_end, PACKED_READ_BYTES);
                pass.packed = packed.await?;
                pass.packed_end += pass.packed.len() as u64;
            }
            if let Err(error) = pass.decode() {
                self.damage = Some(error);
            }
            pass.forget_before(offset);
        }
        if pass.is_over {
            self.size = Some(pass.end());
        }
        pass.forget_before(offset);
        let text = pass.decoder.get_ref();
        Ok(Bytes::copy_from_slice(&text[..length.min(text.len())]))
    }
}
