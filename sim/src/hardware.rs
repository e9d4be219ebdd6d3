//! How fast the network and the disks are when nothing is wrong.

use std::time::Duration;

use caplab_faults::{Random, stream};
use rand::{Rng, RngCore, seq::IndexedRandom};

const MICROSECOND: u64 = 1_000;

/// What swarm testing draws from, in rising order: microseconds, and bytes.
const NETWORKS: [u64; 5] = [40, 150, 150, 600, 3_000];
const CACHES: [u64; 3] = [20, 20, 300];
const SYNCS: [u64; 5] = [100, 700, 700, 3_000, 10_000];
const SOCKET_BUFFERS: [usize; 4] = [1 << 10, 8 << 10, 256 << 10, 256 << 10];

/// How long the network and the disks take at most, apart from rare spikes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Speed {
    /// A round trip between two hosts, a write and a sync.
    pub step: Duration,
    round_trip: Duration,
    socket_buffer: usize,
}

impl Speed {
    /// The worst of all that swarm testing draws.
    pub const SLOWEST: Self = Self::new(&Hardware {
        network: Delay::steady(*NETWORKS.last().unwrap()),
        cached: Delay::steady(*CACHES.last().unwrap()),
        sync: Delay::steady(*SYNCS.last().unwrap()),
        socket_buffer: SOCKET_BUFFERS[0],
        ..Hardware::USUAL
    });

    /// That of a world with this [`Options::swarm`](crate::Options::swarm).
    pub fn of(swarm: Option<u64>) -> Self {
        Self::new(&Hardware::of(swarm))
    }

    const fn new(hardware: &Hardware) -> Self {
        let round_trip = 2 * hardware.network.most();
        Self {
            step: Duration::from_nanos(round_trip + hardware.cached.most() + hardware.sync.most()),
            round_trip: Duration::from_nanos(round_trip),
            socket_buffer: hardware.socket_buffer,
        }
    }

    /// How long one connection takes to carry `bytes`.
    pub fn transfer(&self, bytes: usize) -> Duration {
        (self.round_trip).mul_f64(bytes as f64 / self.socket_buffer as f64)
    }
}

/// A time that varies evenly from `least` to twice that, and now and then is far longer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delay {
    least: u64,
    /// Out of 1024.
    spike_chance: u32,
}

impl Delay {
    const fn steady(micros: u64) -> Self {
        Self {
            least: micros * MICROSECOND,
            spike_chance: 0,
        }
    }

    const fn most(self) -> u64 {
        2 * self.least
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    /// One way, between hosts.
    pub(crate) network: Delay,
    /// One way, within a host.
    pub(crate) loopback: Delay,
    /// The unread bytes that one direction of a connection holds.
    pub(crate) socket_buffer: usize,
    /// The chance, out of 256, that a write arrives in two parts.
    pub(crate) split_chance: u32,
    /// Whether TCP waits ever longer to retransmit, so that a long partition outlasts its heal.
    pub(crate) backs_off: bool,
    /// A disk operation that the page cache serves.
    pub(crate) cached: Delay,
    pub(crate) sync: Delay,
}

impl Hardware {
    /// One rack, with solid-state disks.
    pub(crate) const USUAL: Self = Self {
        network: Delay::steady(150),
        loopback: Delay::steady(20),
        socket_buffer: 256 << 10,
        split_chance: 4,
        backs_off: false,
        cached: Delay::steady(20),
        sync: Delay::steady(700),
    };

    pub(crate) fn of(swarm: Option<u64>) -> Self {
        swarm.map_or(Self::USUAL, Self::draw)
    }

    fn draw(seed: u64) -> Self {
        let random = &mut stream(seed, "hardware");
        let mut delay = |micros: &[u64]| Delay {
            least: pick(random, micros) * MICROSECOND,
            spike_chance: pick(random, &[0, 0, 2, 20]),
        };
        Self {
            network: delay(&NETWORKS),
            loopback: delay(&[20]),
            cached: delay(&CACHES),
            sync: delay(&SYNCS),
            socket_buffer: pick(random, &SOCKET_BUFFERS),
            split_chance: pick(random, &[0, 4, 4, 48]),
            backs_off: random.random(),
        }
    }
}

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    *choices.choose(random).expect("a choice")
}
