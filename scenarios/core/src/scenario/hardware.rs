//! The `[hardware]` table: how fast the simulated network and disks are when nothing is wrong.

use std::time::Duration;

use caplab_sim::{Delay, Hardware};

use super::{Table, table::Read};

/// What swarm testing draws from: microseconds, bytes and shares.
const NETWORKS: [u64; 4] = [40, 150, 600, 3_000];
const DISKS: [u64; 2] = [20, 300];
const SYNCS: [u64; 4] = [100, 700, 3_000, 10_000];
const SOCKET_BUFFERS: [usize; 3] = [1 << 10, 8 << 10, 256 << 10];
const SPIKES: [f64; 3] = [0.0, 0.002, 0.02];
const SPLITS: [f64; 3] = [0.0, USUAL_SPLITS, 0.2];
const USUAL_SPLITS: f64 = 0.015;

pub(super) fn read(top: &Table) -> Read<Hardware> {
    let (table, usual) = (top.table("hardware")?, Hardware::USUAL);
    let delay = |key, usual: Delay, micros: &[u64]| {
        let times = Vec::from_iter(micros.iter().copied().map(Duration::from_micros));
        table.vary(key, usual.least(), &times).map(Delay::steady)
    };
    let network_spikes = table.vary("network_spikes", 0.0, &SPIKES)?;
    let disk_spikes = table.vary("disk_spikes", 0.0, &SPIKES)?;
    Ok(Hardware {
        network: delay("network_delay", usual.network, &NETWORKS)?.with_spikes(network_spikes),
        loopback: usual.loopback.with_spikes(network_spikes),
        cached: delay("disk_delay", usual.cached, &DISKS)?.with_spikes(disk_spikes),
        sync: delay("sync_delay", usual.sync, &SYNCS)?.with_spikes(disk_spikes),
        socket_buffer: table.vary("socket_buffer_bytes", usual.socket_buffer, &SOCKET_BUFFERS)?,
        split_chance: (table.vary("split_writes", USUAL_SPLITS, &SPLITS)? * 256.0).round() as u32,
        backs_off: table.vary("tcp_backoff", usual.backs_off, &[false, true, true])?,
        atomic_sectors: table.flag("atomic_sectors", usual.atomic_sectors)?,
        journals_names: table.flag("journals_names", usual.journals_names)?,
        lasting_cache: table.flag("lasting_cache", usual.lasting_cache)?,
    })
}

/// `hardware` with the longest delays that swarm testing can draw for the keys that `top` lacks.
pub(super) fn slowest(top: &Table, mut hardware: Hardware) -> Read<Hardware> {
    let table = top.table("hardware")?;
    for (key, delay, micros) in [
        ("network_delay", &mut hardware.network, NETWORKS.last()),
        ("disk_delay", &mut hardware.cached, DISKS.last()),
        ("sync_delay", &mut hardware.sync, SYNCS.last()),
    ] {
        if let Some(micros) = micros.filter(|_| !table.has(key)) {
            *delay = Delay::steady(Duration::from_micros(*micros));
        }
    }
    Ok(hardware)
}
