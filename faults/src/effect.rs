//! What a fault does, with the parameters of its kind.

use std::{fmt, time::Duration};

use serde::ser::SerializeMap;

use crate::{Kind, fault::text};

const USUAL_DELAY: Duration = Duration::from_millis(100);

/// What a fault does. Match it without a wildcard.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each is documented on `Kind`")]
pub enum Effect {
    Partition {
        /// Only what the targets send is lost.
        one_way: bool,
    },
    Latency {
        /// The time added to each packet.
        delay: Duration,
    },
    PacketLoss {
        /// The share of packets lost.
        share: f64,
    },
    ConnectionReset,
    Crash,
    Stop,
    Pause,
    PowerLoss,
    SlowDisk {
        /// The time added to each operation.
        delay: Duration,
    },
    DiskFull,
    DiskError,
    ClockSkew {
        /// The step of the wall clock.
        offset: Offset,
        /// How much faster the clocks run; -0.1 is a tenth slower.
        drift: f64,
    },
    DiskWipe,
    BitRot,
    FileTruncate,
    ForeignDisk,
    DescriptorLimit {
        /// How many more than the most that it has needed so far.
        spare: u32,
    },
}

impl Effect {
    /// Its name.
    pub fn kind(self) -> Kind {
        match self {
            Self::Partition { .. } => Kind::Partition,
            Self::Latency { .. } => Kind::Latency,
            Self::PacketLoss { .. } => Kind::PacketLoss,
            Self::ConnectionReset => Kind::ConnectionReset,
            Self::Crash => Kind::Crash,
            Self::Stop => Kind::Stop,
            Self::Pause => Kind::Pause,
            Self::PowerLoss => Kind::PowerLoss,
            Self::SlowDisk { .. } => Kind::SlowDisk,
            Self::DiskFull => Kind::DiskFull,
            Self::DiskError => Kind::DiskError,
            Self::ClockSkew { .. } => Kind::ClockSkew,
            Self::DiskWipe => Kind::DiskWipe,
            Self::BitRot => Kind::BitRot,
            Self::FileTruncate => Kind::FileTruncate,
            Self::ForeignDisk => Kind::ForeignDisk,
            Self::DescriptorLimit { .. } => Kind::DescriptorLimit,
        }
    }

    /// Whether it holds back only what the targets send.
    pub fn is_one_way(self) -> bool {
        self == Self::Partition { one_way: true }
    }

    pub(crate) fn serialize_parameters<T: SerializeMap>(
        self,
        table: &mut T,
    ) -> Result<(), T::Error> {
        match self {
            Self::Partition { one_way: true } => table.serialize_entry("one_way", &true),
            Self::Latency { delay } | Self::SlowDisk { delay } => {
                table.serialize_entry("delay", &text(delay))
            }
            Self::PacketLoss { share } => table.serialize_entry("share", &share),
            Self::ClockSkew { offset, drift } => {
                table.serialize_entry("offset", &offset.to_string())?;
                table.serialize_entry("drift", &drift)
            }
            Self::DescriptorLimit { spare } => table.serialize_entry("spare", &spare),
            Self::Partition { one_way: false }
            | Self::ConnectionReset
            | Self::Crash
            | Self::Stop
            | Self::Pause
            | Self::PowerLoss
            | Self::DiskFull
            | Self::DiskError
            | Self::DiskWipe
            | Self::BitRot
            | Self::FileTruncate
            | Self::ForeignDisk => Ok(()),
        }
    }
}

/// The kind with the parameters that a scenario file leaves out.
impl From<Kind> for Effect {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Partition => Self::Partition { one_way: false },
            Kind::Latency => Self::Latency { delay: USUAL_DELAY },
            Kind::PacketLoss => Self::PacketLoss { share: 0.1 },
            Kind::ConnectionReset => Self::ConnectionReset,
            Kind::Crash => Self::Crash,
            Kind::Stop => Self::Stop,
            Kind::Pause => Self::Pause,
            Kind::PowerLoss => Self::PowerLoss,
            Kind::SlowDisk => Self::SlowDisk { delay: USUAL_DELAY },
            Kind::DiskFull => Self::DiskFull,
            Kind::DiskError => Self::DiskError,
            Kind::ClockSkew => Self::ClockSkew {
                offset: Offset::new(Duration::from_secs(1), false),
                drift: 0.0,
            },
            Kind::DiskWipe => Self::DiskWipe,
            Kind::BitRot => Self::BitRot,
            Kind::FileTruncate => Self::FileTruncate,
            Kind::ForeignDisk => Self::ForeignDisk,
            Kind::DescriptorLimit => Self::DescriptorLimit { spare: 256 },
        }
    }
}

/// A signed step of a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Offset(i64);

impl Offset {
    /// A step of `size`, back in time if `backwards`.
    pub fn new(size: Duration, backwards: bool) -> Self {
        let nanos = i64::try_from(size.as_nanos()).unwrap_or(i64::MAX);
        Self(if backwards { -nanos } else { nanos })
    }

    /// The step in nanoseconds.
    pub fn as_nanos(self) -> i64 {
        self.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        write!(
            out,
            "{sign}{}",
            text(Duration::from_nanos(self.0.unsigned_abs()))
        )
    }
}
