//! The state of each direction between two places.

use caplab_faults::{Place, Random, Strike, Topology, stream};
use rand::Rng;

use crate::{
    clock::nanos,
    hardware::{Delay, Hardware},
};

/// TCP's least wait before it retransmits. It doubles at each further loss.
pub(super) const RETRANSMISSION_TIMEOUT: u64 = 200_000_000;
const MOST_RETRANSMISSIONS: u32 = 6;
const LONGEST_RETRANSMISSION_TIMEOUT: u64 = 120_000_000_000;

/// With no fault, this share of datagrams is lost, as many are repeated, and as many straggle.
const MISHAP_CHANCE: f64 = 0.01;
/// How far a straggler or a second copy falls behind, at most.
const LONGEST_STRAGGLE: u64 = 20_000_000;
/// A lossy link repeats this much of the share that it loses.
const REPEATS_PER_LOSS: f64 = 0.25;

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
    /// What the distance between two regions adds. Unlike a fault's delay, it never varies.
    distance: u64,
    added_delay: u64,
    /// The share of packets that each fault in force loses.
    losses: Vec<f64>,
    /// When the last datagram would arrive if nothing held it up.
    last_datagram: u64,
    /// Made at first use, since most links of a large cluster carry nothing.
    traffic: Option<Box<(Delay, Random)>>,
}

impl Link {
    /// The share of packets that no fault loses.
    fn passing(&self) -> f64 {
        self.losses.iter().map(|share| 1.0 - share).product()
    }
}

pub(crate) struct Links {
    seed: u64,
    topology: Topology,
    hardware: Hardware,
    places: usize,
    links: Vec<Link>,
}

impl Links {
    pub(crate) fn new(seed: u64, topology: Topology, hardware: Hardware) -> Self {
        let places = topology.places().len();
        let link = |(from, to)| Link {
            distance: nanos(topology.latency(from, to)),
            ..Link::default()
        };
        let pairs =
            (topology.places()).flat_map(|from| topology.places().map(move |to| (from, to)));
        Self {
            links: pairs.map(link).collect(),
            seed,
            topology,
            hardware,
            places,
        }
    }

    #[inline]
    fn position(&self, from: Place, to: Place) -> usize {
        from.index() * self.places + to.index()
    }

    #[inline]
    pub(crate) fn is_cut(&self, from: Place, to: Place) -> bool {
        self.links[self.position(from, to)].cuts > 0
    }

    /// The unread bytes that a connection holds in this direction.
    #[inline]
    pub(super) fn window(&self, from: Place, to: Place) -> usize {
        self.hardware
            .window(self.links[self.position(from, to)].distance > 0)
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
        let (added, passing) = (link.distance + link.added_delay, link.passing());
        let (usual, random) = self.traffic(from, to);
        let mut delay = usual.draw(random) + added;
        if passing < 1.0 {
            let losses = (0..MOST_RETRANSMISSIONS).take_while(|_| !random.random_bool(passing));
            delay += losses.map(|it| RETRANSMISSION_TIMEOUT << it).sum::<u64>();
        }
        delay
    }

    /// When each copy of a datagram that is sent at `now` arrives. There are none, one or two.
    pub(super) fn datagram_arrivals(
        &mut self,
        from: Place,
        to: Place,
        now: u64,
    ) -> [Option<u64>; 2] {
        let position = self.position(from, to);
        let link = &self.links[position];
        let (added, passing, last) = (link.added_delay, link.passing(), link.last_datagram);
        if link.cuts > 0 {
            return [None; 2];
        }
        let earliest = now + link.distance;
        let (usual, random) = self.traffic(from, to);
        if !random.random_bool(passing * (1.0 - MISHAP_CHANCE)) {
            return [None; 2];
        }
        // A healthy link keeps its order, or jitter alone would shuffle every burst.
        let in_order = last.max(earliest + usual.draw(random));
        let straggles = random.random_bool(MISHAP_CHANCE);
        let repeats = random.random_bool(MISHAP_CHANCE + REPEATS_PER_LOSS * (1.0 - passing));
        let mut arrival = |straggles: bool| {
            let behind = random.random_range(0..=u64::from(straggles) * LONGEST_STRAGGLE);
            let latency = (added / 2).saturating_add(random.random_range(0..=added));
            (in_order + behind).saturating_add(latency)
        };
        let arrivals = [Some(arrival(straggles)), repeats.then(|| arrival(true))];
        self.links[position].last_datagram = in_order;
        arrivals
    }

    /// How long the next message of the [post](crate::Post) takes, unless it is lost. No fault
    /// reaches one that is not exposed.
    pub(crate) fn letter_delay(&mut self, from: Place, to: Place, is_exposed: bool) -> Option<u64> {
        let link = &self.links[self.position(from, to)];
        let (added, passing) = match (is_exposed, link.cuts) {
            (false, _) => (0, 1.0),
            (true, 0) => (link.added_delay, link.passing()),
            (true, _) => return None,
        };
        let distance = link.distance;
        // Also within a host: a service that answered at once would hide most races.
        let (usual, random) = (self.hardware.network, self.random(from, to));
        let delay = usual.draw(random) + distance + added / 2 + random.random_range(0..=added);
        random.random_bool(passing).then_some(delay)
    }

    pub(crate) fn cut(&mut self, strike: &Strike, on: bool) {
        self.change(strike, |link| {
            link.cuts = if on { link.cuts + 1 } else { link.cuts - 1 }
        });
    }

    pub(crate) fn slow_down(&mut self, strike: &Strike, delay: u64, on: bool) {
        self.change(strike, |link| match on {
            true => link.added_delay += delay,
            false => link.added_delay -= delay,
        });
    }

    pub(crate) fn lose_packets(&mut self, strike: &Strike, share: f64, on: bool) {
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
