//! The state of each direction between two places.

use caplab_faults::{Place, Random, Strike, Topology, stream};
use rand::Rng;

use crate::hardware::{Delay, Hardware};

/// TCP's least wait before it retransmits. It doubles at each further loss.
pub(super) const RETRANSMISSION_TIMEOUT: u64 = 200_000_000;
const MOST_RETRANSMISSIONS: u32 = 6;
const LONGEST_RETRANSMISSION_TIMEOUT: u64 = 120_000_000_000;

/// When TCP next repeats a packet that it first sent at `sent`, and that is unanswered at `now`.
pub(super) fn next_retransmission(sent: u64, now: u64) -> u64 {
    let (mut time, mut wait) = (sent, RETRANSMISSION_TIMEOUT);
    while time <= now {
        time += wait;
        wait = LONGEST_RETRANSMISSION_TIMEOUT.min(2 * wait);
    }
    time
}

#[derive(Default)]
struct Link {
    cuts: u32,
    added_delay: u64,
    /// The share of packets that each fault in force loses.
    losses: Vec<f64>,
    /// Made at first use, since most links of a large cluster carry nothing.
    traffic: Option<Box<(Delay, Random)>>,
}

pub(super) struct Links {
    seed: u64,
    topology: Topology,
    hardware: Hardware,
    places: usize,
    links: Vec<Link>,
}

impl Links {
    pub(super) fn new(seed: u64, topology: Topology, hardware: Hardware) -> Self {
        let places = topology.places().len();
        Self {
            seed,
            topology,
            hardware,
            places,
            links: (0..places * places).map(|_| Link::default()).collect(),
        }
    }

    #[inline]
    fn position(&self, from: Place, to: Place) -> usize {
        from.index() * self.places + to.index()
    }

    #[inline]
    pub(super) fn is_cut(&self, from: Place, to: Place) -> bool {
        self.links[self.position(from, to)].cuts > 0
    }

    #[inline]
    fn traffic(&mut self, from: Place, to: Place) -> &mut (Delay, Random) {
        let position = self.position(from, to);
        self.links[position].traffic.get_or_insert_with(|| {
            let topology = &self.topology;
            let name = format!("{} to {}", topology.name(from), topology.name(to));
            let delay = match topology.host(from) == topology.host(to) {
                true => self.hardware.loopback,
                false => self.hardware.network,
            };
            Box::new((delay, stream(self.seed, &name)))
        })
    }

    #[inline]
    pub(super) fn random(&mut self, from: Place, to: Place) -> &mut Random {
        &mut self.traffic(from, to).1
    }

    /// How long the next packet takes, with its retransmissions.
    pub(super) fn delay(&mut self, from: Place, to: Place) -> u64 {
        let link = &self.links[self.position(from, to)];
        let added = link.added_delay;
        let passing: f64 = link.losses.iter().map(|share| 1.0 - share).product();
        let (usual, random) = self.traffic(from, to);
        let mut delay = usual.draw(random) + added;
        if passing < 1.0 {
            let losses = (0..MOST_RETRANSMISSIONS).take_while(|_| !random.random_bool(passing));
            delay += losses.map(|it| RETRANSMISSION_TIMEOUT << it).sum::<u64>();
        }
        delay
    }

    pub(super) fn cut(&mut self, strike: &Strike, on: bool) {
        self.change(strike, |link| {
            link.cuts = if on { link.cuts + 1 } else { link.cuts - 1 }
        });
    }

    pub(super) fn slow_down(&mut self, strike: &Strike, delay: u64, on: bool) {
        self.change(strike, |link| match on {
            true => link.added_delay += delay,
            false => link.added_delay -= delay,
        });
    }

    pub(super) fn lose_packets(&mut self, strike: &Strike, share: f64, on: bool) {
        self.change(strike, |link| match on {
            true => link.losses.push(share),
            false => {
                let position = link.losses.iter().position(|it| *it == share);
                link.losses
                    .remove(position.expect("a heal follows its fault"));
            }
        });
    }

    fn change(&mut self, strike: &Strike, change: impl Fn(&mut Link)) {
        for &(from, to) in &strike.links {
            let position = self.position(from, to);
            let link = &mut self.links[position];
            change(link);
        }
    }
}
