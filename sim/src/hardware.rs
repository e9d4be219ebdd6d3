//! How fast the network and the disks are when nothing is wrong.

use std::time::Duration;

use caplab_faults::Random;
use rand::{Rng, RngCore};

/// The speeds and buffer sizes of a world.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hardware {
    /// One way, between hosts.
    pub network: Delay,
    /// One way, within a host.
    pub loopback: Delay,
    /// The unread bytes that one direction of a connection holds, unless it joins two regions.
    pub socket_buffer: usize,
    /// The chance, out of 256, that a write arrives in two parts.
    pub split_chance: u32,
    /// Whether TCP waits ever longer to retransmit, so that a long partition outlasts its heal.
    pub backs_off: bool,
    /// A disk operation that the page cache serves.
    pub cached: Delay,
    /// A sync of a file or a directory.
    pub sync: Delay,
    /// Whether a sector that is being written when the power goes ends old or new, never garbled.
    pub atomic_sectors: bool,
    /// Whether a file's sync also makes durable every earlier creation, rename and removal, as a
    /// file system with one journal does.
    pub journals_names: bool,
    /// Whether the bytes that a failed sync lost may stay readable until the power goes, as in
    /// ext4's page cache. Otherwise the loss shows when the file is next opened.
    pub lasting_cache: bool,
}

impl Hardware {
    /// One rack, with solid-state disks.
    pub const USUAL: Self = Self {
        network: Delay::steady(Duration::from_micros(150)),
        loopback: Delay::steady(Duration::from_micros(20)),
        socket_buffer: 256 << 10,
        split_chance: 4,
        backs_off: false,
        cached: Delay::steady(Duration::from_micros(20)),
        sync: Delay::steady(Duration::from_micros(700)),
        atomic_sectors: false,
        journals_names: false,
        lasting_cache: false,
    };

    /// The longest that a round trip between two hosts, a write and a sync take, apart from spikes.
    /// `latency` is what the distance between the hosts adds, one way.
    pub fn step(&self, latency: Duration) -> Duration {
        self.round_trip(latency) + self.cached.most() + self.sync.most()
    }

    /// The longest that one connection takes to carry `bytes`, apart from spikes.
    pub fn transfer(&self, bytes: usize, latency: Duration) -> Duration {
        (self.round_trip(latency)).mul_f64(bytes as f64 / self.window(!latency.is_zero()) as f64)
    }

    /// The unread bytes that one direction of a connection holds. TCP grows its buffers on a
    /// distant link. A small one there would carry only a few kilobytes a second.
    #[inline]
    pub(crate) fn window(&self, is_distant: bool) -> usize {
        match is_distant {
            true => self.socket_buffer.max(Self::USUAL.socket_buffer),
            false => self.socket_buffer,
        }
    }

    fn round_trip(&self, latency: Duration) -> Duration {
        2 * (self.network.most() + latency)
    }
}

/// A time that varies evenly from its least to twice that, and now and then is far longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    /// In nanoseconds.
    least: u64,
    /// Out of 1024.
    spike_chance: u32,
}

impl Delay {
    /// One without spikes.
    pub const fn steady(least: Duration) -> Self {
        Self {
            least: least.as_nanos() as u64,
            spike_chance: 0,
        }
    }

    /// The same, but this `share` of the times it is 2 to 40 times as long.
    #[must_use]
    pub fn with_spikes(self, share: f64) -> Self {
        Self {
            spike_chance: (share * 1024.0).round() as u32,
            ..self
        }
    }

    /// The shortest that it is.
    pub fn least(self) -> Duration {
        Duration::from_nanos(self.least)
    }

    fn most(self) -> Duration {
        2 * self.least()
    }

    #[inline]
    pub(crate) fn draw(self, random: &mut Random) -> u64 {
        let bits = random.next_u32();
        let usual = self.least + ((self.least * u64::from(bits >> 16)) >> 16);
        if bits % 1024 < self.spike_chance {
            usual * random.random_range(2..40)
        } else {
            usual
        }
    }
}
