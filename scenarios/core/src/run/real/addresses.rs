//! A block of loopback addresses for one run, `127.BLOCK.0.0/16`.
//!
//! Host H listens on `127.BLOCK.100.H`. Each place is told its own name for that host,
//! `127.BLOCK.PLACE.H`, where a proxy listens: so the address that was dialled names the caller.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
    path::{Path, PathBuf},
};

use caplab_faults::{Place, Topology};

use crate::Site;

const BLOCKS: Range<u8> = 77..200;
/// With three digits, every name of a host has the same length.
const BOUND: u8 = 100;
/// Whoever listens on this port of a block's last address has the block.
const CLAIM_PORT: u16 = 2_000;

pub(super) struct Addresses {
    pub(super) topology: Topology,
    block: u8,
    directory: PathBuf,
    _claim: TcpListener,
}

impl Addresses {
    pub(super) fn claim(topology: Topology, ports: &[u16], directory: &Path) -> io::Result<Self> {
        let claim = |block| {
            let bind = |c, d, port| TcpListener::bind((Ipv4Addr::new(127, block, c, d), port));
            let claim = bind(255, 254, CLAIM_PORT).ok()?;
            // The servers of a run that was killed outlive its claim by a moment.
            let is_free = |host| ports.iter().all(|port| bind(BOUND, host, *port).is_ok());
            (1..=topology.hosts() as u8)
                .all(is_free)
                .then_some((block, claim))
        };
        let none = || io::Error::other("no block of 127.0.0.0/8 is free; this needs Linux");
        // Runs that follow each other start their search apart, for the same reason.
        let blocks = BLOCKS
            .cycle()
            .skip(std::process::id() as usize % BLOCKS.len());
        let (block, claim) = blocks.take(BLOCKS.len()).find_map(claim).ok_or_else(none)?;
        Ok(Self {
            topology,
            block,
            directory: directory.to_owned(),
            _claim: claim,
        })
    }

    pub(super) fn bound(&self, host: usize) -> Ipv4Addr {
        Ipv4Addr::new(127, self.block, BOUND, host as u8)
    }

    pub(super) fn dialled(&self, caller: Place, host: usize) -> Ipv4Addr {
        Ipv4Addr::new(
            127,
            self.block,
            BOUND + 1 + caller.index() as u8,
            host as u8,
        )
    }

    /// Puts `callee`'s name for the caller's host in place of the address that it listens on.
    /// Apache's ZooKeeper greets a peer with that address, and the peer would call back past the
    /// proxies, through any partition.
    pub(super) fn translate(&self, greeting: &mut [u8], caller: Place, callee: Place) {
        let host = self.topology.host(caller);
        let [bound, dialled] =
            [self.bound(host), self.dialled(callee, host)].map(|it| it.to_string());
        if let Some(start) = greeting
            .windows(bound.len())
            .position(|it| it == bound.as_bytes())
        {
            greeting[start..][..bound.len()].copy_from_slice(dialled.as_bytes());
        }
    }

    pub(super) fn site(&self, place: Place) -> Site {
        let (host, hosts) = (self.topology.host(place), 1..=self.topology.hosts());
        Site {
            host,
            host_names: hosts
                .map(|it| self.dialled(place, it).to_string().into())
                .collect(),
            bind_name: self.bound(host).to_string().into(),
            directory: self.directory.join(self.topology.name(place)).join("data"),
        }
    }
}
