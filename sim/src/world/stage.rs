//! What each fault does to the simulated world.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    time::Duration,
};

use caplab_faults::{Effect, Fault, Place, Strike};

use super::{World, count};
use crate::{Stage, clock::nanos, network::Crowd};

/// How soon an idle client that was sent away comes back.
const CROWD_PATIENCE: Duration = Duration::from_millis(500);

impl Stage for World {
    fn strike(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault.effect, strike, true);
    }

    fn heal(&self, fault: &Fault, strike: &Strike) {
        self.switch(fault.effect, strike, false);
    }
}

impl World {
    /// Starts a fault, or with `on` false ends it.
    fn switch(&self, effect: Effect, strike: &Strike, on: bool) {
        let (network, places) = (&self.0.network, strike.places.iter().copied());
        let mut numbers: Vec<_> = places.clone().map(|it| self.topology().host(it)).collect();
        numbers.dedup();
        let numbers = numbers.into_iter();
        let hosts = numbers.clone().map(|it| self.host(it));
        match effect {
            Effect::Partition { .. } => network.partition(strike, on),
            Effect::Latency { delay } => network.slow_down(strike, nanos(delay), on),
            Effect::PacketLoss { share } => network.lose_packets(strike, share, on),
            Effect::ConnectionReset => network.reset_connections(strike),
            Effect::Crash => places.for_each(|it| self.hold(it, on)),
            Effect::Stop => places.for_each(|it| self.shut_down(it, on)),
            Effect::Pause => places.for_each(|it| self.pause(it, on)),
            Effect::DescriptorLimit { spare } => {
                places.for_each(|it| self.limit_descriptors(it, spare, on))
            }
            Effect::PowerLoss => numbers.for_each(|it| self.cut_power(it, on)),
            Effect::SlowDisk { delay } => hosts.for_each(|it| it.drive.slow_down(nanos(delay), on)),
            Effect::DiskFull => hosts.for_each(|it| _ = count(&it.drive.full, on)),
            Effect::DiskError => hosts.for_each(|it| _ = count(&it.drive.failing, on)),
            Effect::ClockSkew { offset, drift } => hosts.for_each(|it| match on {
                true => it.clock.skew(offset.as_nanos(), drift),
                false => it.clock.skew(-offset.as_nanos(), -drift),
            }),
            Effect::DiskWipe => numbers.for_each(|it| self.wipe(it, on)),
            Effect::BitRot => hosts.for_each(|it| it.drive.rot()),
            Effect::FileTruncate => hosts.for_each(|it| it.drive.cut_tails()),
            Effect::ForeignDisk => numbers.for_each(|it| self.swap_disk(it, on)),
        }
    }

    fn cut_power(&self, number: usize, on: bool) {
        let host = self.host(number);
        self.0
            .network
            .set_dark(number, count(&host.outages, on) > 0);
        for service in 0..self.topology().services().len() {
            self.hold(self.topology().process(service, number), on);
        }
        if on {
            host.drive.lose_power();
        }
    }

    fn wipe(&self, number: usize, on: bool) {
        self.cut_power(number, on);
        if on {
            self.host(number).drive.wipe();
        }
    }

    fn swap_disk(&self, number: usize, on: bool) {
        let host = self.host(number);
        if count(&host.swaps, on) != u32::from(on) {
            return;
        }
        self.cut_power(number, true);
        if on {
            let image = self.0.foreign_disks.get(number - 1);
            host.drive
                .swap_in(image.expect("the options have foreign disks"));
        } else {
            host.drive.swap_back();
        }
        self.cut_power(number, false);
    }

    fn limit_descriptors(&self, place: Place, spare: u32, on: bool) {
        let slot = self.slot(place);
        let held = (slot.running.borrow().as_ref()).map_or(0, |it| it.descriptors.used());
        match on {
            true => slot.descriptor_limit.impose(spare, held),
            false => slot.descriptor_limit.lift(),
        }
        let mut crowd = slot.crowd.borrow_mut();
        match slot.descriptor_limit.get() {
            None => *crowd = None,
            Some(limit) if crowd.is_none() => {
                let new = Rc::new(RefCell::new(Crowd::new(self.0.network.clone(), place)));
                self.keep_crowding(Rc::downgrade(crowd.insert(new)), limit as usize);
            }
            Some(_) => {}
        }
    }

    fn keep_crowding(&self, crowd: Weak<RefCell<Crowd>>, size: usize) {
        if let Some(present) = crowd.upgrade() {
            present.borrow_mut().grow_to(size);
            self.later(CROWD_PATIENCE, move |world| {
                world.keep_crowding(crowd, size)
            });
        }
    }
}
