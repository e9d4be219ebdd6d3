//! Worlds of different speeds, for the tests that should hold on any.

use std::time::Duration;

use caplab_faults::stream;
use caplab_sim::{Delay, Hardware};
use rand::{Rng, seq::IndexedRandom};

pub(crate) fn varied(seed: u64) -> Hardware {
    let random = &mut stream(seed, "hardware");
    let mut delay = |micros: &[u64]| {
        let least = Duration::from_micros(*micros.choose(random).unwrap());
        Delay::steady(least).with_spikes(*[0.0, 0.02].choose(random).unwrap())
    };
    Hardware {
        network: delay(&[40, 150, 600, 3_000]),
        loopback: delay(&[20]),
        cached: delay(&[20, 300]),
        sync: delay(&[100, 700, 3_000, 10_000]),
        socket_buffer: *[1 << 10, 8 << 10, 256 << 10].choose(random).unwrap(),
        split_chance: *[0, 4, 48].choose(random).unwrap(),
        backs_off: random.random(),
        ..Hardware::USUAL
    }
}
