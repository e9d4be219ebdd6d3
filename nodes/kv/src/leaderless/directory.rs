//! A node's data directory: its journal, and the empty files whose names say whose it is.

use std::path::Path;

use caplab_env::Env;
use caplab_journal::{
    Journal, Options, Record, claim_directory, files,
    identity::{self, ClusterId},
    salvage,
};

use super::{
    Config,
    membership::Mark,
    table::{Change, Header, Table},
};
use crate::Error;

const ROLE: &str = "kv-leaderless";
const FORMAT: u32 = 2;
/// Followed by the identity that this node holds until every member does.
const PROPOSAL: &str = "proposed-cluster-";
/// Followed by the digest of the `members` under which the directory was last opened.
const MEMBERS: &str = "members-";
/// An operator creates this to start a node whose lost records no other node has.
const ACCEPT_LOSS: &str = "accept-loss";
/// Followed by the last segment that has been salvaged. None is salvaged twice, since the values
/// in it may have been deleted since, and their tombstones forgotten.
const SALVAGED: &str = "salvaged-";
/// There from a refill that was not sure of every write, until an operator removes it.
pub(super) const LOSS_NOTICE: &str = "writes-may-be-missing";

fn numbers(names: &[String], prefix: &str) -> Vec<u64> {
    let number = |name: &String| u64::from_str_radix(name.strip_prefix(prefix)?, 16).ok();
    names.iter().filter_map(number).collect()
}

/// Leaves one file with `prefix`, or none. The new one is durable before the others go.
async fn set_number(
    env: &Env,
    directory: &Path,
    prefix: &str,
    number: Option<u64>,
) -> Result<(), Error> {
    let (disk, failed) = (env.disk(), caplab_journal::Error::at(directory));
    let path = |number: u64| directory.join(format!("{prefix}{number:016x}"));
    let present = numbers(&files::list(env, directory).await?, prefix);
    if let Some(number) = number.filter(|it| !present.contains(it)) {
        disk.create(path(number)).await.map_err(&failed)?;
        disk.sync_directory(directory).await.map_err(&failed)?;
    }
    for old in present.into_iter().filter(|&it| Some(it) != number) {
        disk.remove(path(old)).await.map_err(&failed)?;
    }
    Ok(())
}

/// The directory's mark, and whether it last served under other `members`. It changes nothing.
pub(super) async fn inspect(env: &Env, config: &Config) -> Result<(Mark, bool), Error> {
    let agreed = identity::read(env, &config.directory).await?;
    let names = files::list(env, &config.directory).await?;
    let is_ours = |name: &String| (1..=FORMAT).any(|it| *name == format!("{ROLE}.format-{it}"));
    let mut formats = names.iter().filter(|name| name.contains(".format-"));
    if !formats.all(is_ours) {
        // Another role's or a later release's directory is refused without waiting for peers.
        claim_directory(env, &config.directory, ROLE, FORMAT).await?;
    }
    let mark = match (agreed, numbers(&names, PROPOSAL).into_iter().min()) {
        (Some(id), _) => Mark::Agreed(id),
        (None, Some(number)) => Mark::Proposed(ClusterId(number)),
        (None, None) if names.contains(&format!("{ROLE}.format-1")) => Mark::Unnamed,
        (None, None) => Mark::Blank,
    };
    let homes = numbers(&names, MEMBERS);
    let has_moved = !homes.is_empty() && !homes.contains(&config.members_digest());
    Ok((mark, has_moved))
}

/// Durably gives an open directory a proposed or an agreed identity.
pub(super) async fn write_mark(env: &Env, directory: &Path, mark: Mark) -> Result<(), Error> {
    match mark {
        Mark::Proposed(id) => set_number(env, directory, PROPOSAL, Some(id.0)).await,
        Mark::Agreed(id) => {
            identity::write(env, directory, id).await?;
            set_number(env, directory, PROPOSAL, None).await
        }
        Mark::AmongUnnamed => Ok(()),
        Mark::Blank | Mark::Unnamed => unreachable!("a directory never loses its identity"),
    }
}

/// A directory that is ready to serve.
pub(super) struct Opened {
    pub(super) journal: Journal,
    pub(super) table: Table,
    /// It has served before.
    pub(super) had_data: bool,
    /// The journal keeps what it could not read until it is told that the refill is over.
    pub(super) is_damaged: bool,
    pub(super) has_loss_notice: bool,
}

pub(super) async fn open(env: &Env, config: &Config) -> Result<Opened, Error> {
    let directory = &config.directory;
    claim_directory(env, directory, ROLE, FORMAT).await?;
    let mut options = Options::default();
    (options.segment_bytes, options.cache_bytes) = (config.segment_bytes, 0);
    let (mut table, mut replayed) = (Table::new(), Ok(()));
    let (mut journal, recovery) = Journal::open(env, directory, options, |index, record| {
        if replayed.is_ok() {
            replayed = table.replay(index, &record.body);
        }
    })
    .await?;
    replayed.map_err(|_| Error::Unreadable(directory.clone()))?;

    let names = files::list(env, directory).await?;
    let salvaged = numbers(&names, SALVAGED).into_iter().max().unwrap_or(0);
    let mut segments = Vec::new();
    if let Some(damage) = &recovery.damage {
        let is_aside = |it: &u64| names.contains(&format!("{it:010}.segment.aside"));
        segments.extend(salvage::segments(env, directory).await?);
        segments.retain(|it| *it > salvaged || !is_aside(it));
        // Damage that an earlier run found needs salvaging only if that run did not finish.
        if damage.path == *directory && !segments.iter().any(is_aside) {
            segments.clear();
        }
    } else if recovery.fresh {
        set_number(env, directory, SALVAGED, None).await?;
    }
    if !segments.is_empty() {
        table = read_legible(env, directory, &segments).await?;
    }
    table.last_index = journal.last_index();
    claim_table(&mut table, config)?;

    // If that write was synced after all, other nodes have its stamps, and none may be used again.
    if recovery.has_cut_tail && recovery.damage.is_none() {
        table.change(Change::RetireActors);
        save(&mut table, &mut journal);
        journal.flush().await?;
    }

    let accepts_loss = names.contains(&ACCEPT_LOSS.into());
    let consent = directory.join(ACCEPT_LOSS);
    let has_other_owners = config.n > 1;
    if let Some(damage) = &recovery.damage {
        table.change(Change::Damage);
        if has_other_owners {
            tracing::warn!("{damage}; keeping what is legible, and refilling from the other nodes");
        } else if accepts_loss {
            tracing::warn!("{damage}; going on with what is legible, since {ACCEPT_LOSS} says so");
        } else {
            return Err(Error::Config(format!(
                "{damage}, and with n = 1 no other node has them. Restore {} from a backup. To \
                 start with the records that are legible, create the empty file {}",
                directory.display(),
                consent.display(),
            )));
        }
        if let Some(&last) = segments.last() {
            start_over(&mut table, &mut journal, config).await?;
            set_number(env, directory, SALVAGED, Some(last)).await?;
        }
        if !has_other_owners {
            save(&mut table, &mut journal);
            journal.mark_unrepairable();
            journal.flush().await?;
        }
    }
    // It speaks for one start only, so that it cannot excuse later damage.
    if accepts_loss {
        let (disk, failed) = (env.disk(), caplab_journal::Error::at(directory));
        disk.remove(consent).await.map_err(&failed)?;
        disk.sync_directory(directory).await.map_err(&failed)?;
    }
    set_number(env, directory, MEMBERS, Some(config.members_digest())).await?;
    Ok(Opened {
        journal,
        table,
        had_data: !recovery.fresh,
        is_damaged: recovery.damage.is_some() && has_other_owners,
        has_loss_notice: names.contains(&LOSS_NOTICE.into()),
    })
}

/// Replays every legible record of `segments`, also those behind damage. The order is the one in
/// which they were written, so a delete still undoes the values before it.
async fn read_legible(env: &Env, directory: &Path, segments: &[u64]) -> Result<Table, Error> {
    let mut table = Table::new();
    for &segment in segments {
        for record in salvage::records(env, directory, segment).await? {
            let replayed = table.replay(0, &record.body);
            replayed.map_err(|_| Error::Unreadable(directory.to_owned()))?;
        }
    }
    Ok(table)
}

/// Durably makes `table` all that a damaged journal holds. That sets its old segments aside.
async fn start_over(
    table: &mut Table,
    journal: &mut Journal,
    config: &Config,
) -> Result<(), Error> {
    let last = journal.last_index();
    journal.reset(last);
    table.force_rewrite();
    loop {
        let is_done = table
            .continue_rewrite(config.segment_bytes as usize)
            .is_some();
        save(table, journal);
        journal.flush().await?;
        if is_done {
            return Ok(());
        }
    }
}

/// Gives a new table its header, and refuses one that was written under other settings.
fn claim_table(table: &mut Table, config: &Config) -> Result<(), Error> {
    let (node, layout) = (config.me(), config.layout());
    match table.header {
        Some(header) if (header.node, header.layout) != (node, layout) => {
            return Err(Error::Config(format!(
                "{} belongs to node {} of a cluster with {}, but this is node {} with {layout}; \
                 these cannot change once there is data",
                config.directory.display(),
                header.node + 1,
                header.layout,
                config.id,
            )));
        }
        Some(_) => {}
        None => table.change(Change::Header(Header {
            node,
            layout,
            is_whole: false,
        })),
    }
    Ok(())
}

/// Hands the table's new records to the journal.
pub(super) fn save(table: &mut Table, journal: &mut Journal) {
    for record in table.unsaved.drain(..) {
        journal.append(Record::new(0, record));
    }
}
