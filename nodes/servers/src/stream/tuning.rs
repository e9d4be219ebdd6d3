//! The settings that are one number or flag, in tables that serve both reading and writing.

use std::{ops::RangeInclusive, time::Duration};

use caplab_stream::{Config, Flush, MAX_PARTITIONS, MAX_REQUEST_BYTES};

use crate::{Remark, files::properties::Settings};

const MOST: usize = i32::MAX as usize;
const MOST_REPLICAS: usize = i16::MAX as usize;
const FLUSH_MESSAGES: &str = "log.flush.interval.messages";
const NEVER: i64 = i64::MAX;
const MILLISECOND: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

enum Field<'a> {
    Flag(&'a mut bool),
    Count(&'a mut usize, RangeInclusive<usize>),
    /// A number of replicas that may be left out.
    Replicas(&'a mut Option<usize>),
    Bytes(&'a mut u64, u64),
    /// A time in this unit, of at least so many.
    Time(&'a mut Duration, Duration, u64),
}

fn fields(config: &mut Config) -> impl Iterator<Item = (&'static str, Field<'_>)> {
    use Field::{Bytes, Count, Flag, Replicas, Time};
    let millis = |field, least| Time(field, MILLISECOND, least);
    let (groups, sizes) = (&mut config.groups, &mut config.sizes);
    let request_bytes = 1 << 10..=MAX_REQUEST_BYTES;
    #[rustfmt::skip]
    let fields = [
        ("num.partitions", Count(&mut config.partitions, 1..=MAX_PARTITIONS)),
        ("default.replication.factor", Replicas(&mut config.replicas)),
        ("min.insync.replicas", Replicas(&mut config.min_insync)),
        ("unclean.leader.election.enable", Flag(&mut config.unclean_election)),
        ("auto.create.topics.enable", Flag(&mut config.auto_create_topics)),
        ("delete.topic.enable", Flag(&mut config.delete_topics)),
        ("zookeeper.session.timeout.ms", millis(&mut config.session_timeout, 10)),
        ("replica.lag.time.max.ms", millis(&mut config.replica_lag, 10)),
        ("replica.fetch.max.bytes", Count(&mut sizes.replica_fetch_bytes, 1..=MAX_REQUEST_BYTES)),
        ("message.max.bytes", Count(&mut config.max_batch_bytes, 1..=MAX_REQUEST_BYTES)),
        ("socket.request.max.bytes", Count(&mut config.max_request_bytes, request_bytes)),
        ("max.connections", Count(&mut config.max_connections, 1..=MOST)),
        ("connections.max.idle.ms", millis(&mut config.idle_timeout, 10)),
        ("log.retention.check.interval.ms", millis(&mut config.retention_check, 10)),
        ("log.segment.bytes", Bytes(&mut sizes.segment_bytes, 1 << 10)),
        ("log.index.interval.bytes", Bytes(&mut sizes.index_bytes, 1)),
        ("offsets.topic.num.partitions", Count(&mut groups.partitions, 1..=MAX_PARTITIONS)),
        ("offsets.topic.replication.factor", Count(&mut groups.replicas, 1..=MOST_REPLICAS)),
        ("offsets.commit.timeout.ms", millis(&mut groups.commit_timeout, 1)),
        ("offsets.retention.minutes", Time(&mut groups.retention, MINUTE, 1)),
        ("offset.metadata.max.bytes", Count(&mut groups.max_metadata_bytes, 0..=MOST)),
        ("group.initial.rebalance.delay.ms", millis(&mut groups.initial_delay, 0)),
        ("group.min.session.timeout.ms", millis(&mut groups.min_session_timeout, 1)),
        ("group.max.session.timeout.ms", millis(&mut groups.max_session_timeout, 1)),
        ("group.max.size", Count(&mut groups.max_members, 1..=MOST)),
    ];
    fields.into_iter()
}

pub(super) fn read(settings: &mut Settings, config: &mut Config) -> Result<(), Remark> {
    for (key, field) in fields(config) {
        match field {
            Field::Flag(flag) => *flag = settings.flag(key, *flag)?,
            Field::Count(count, range) => settings.assign(key, range, count)?,
            Field::Replicas(count) => *count = settings.number(key, 1..=MOST_REPLICAS)?,
            Field::Bytes(bytes, least) => settings.assign(key, least..=MOST as u64, bytes)?,
            Field::Time(time, unit, least) => {
                let count = settings.number(key, least..=MOST as u64)?;
                *time = count.map_or(*time, |count| unit * count as u32);
            }
        }
    }
    let version = settings.number("eligible.leader.replicas.version", 0..=1)?;
    config.eligible_leaders = version.map_or(config.eligible_leaders, |it| it == 1);
    let interval = settings.number("leader.imbalance.check.interval.seconds", 1..=MOST as u64)?;
    let interval = interval
        .map(Duration::from_secs)
        .or(config.leader_rebalance);
    let rebalances = settings.flag("auto.leader.rebalance.enable", true)?;
    config.leader_rebalance = interval.filter(|_| rebalances);
    read_retention(settings, config)?;
    read_flush(settings, config)
}

/// -1 is no limit. As in Kafka, of several times the one in the smallest unit counts.
fn read_retention(settings: &mut Settings, config: &mut Config) -> Result<(), Remark> {
    for (key, unit) in [
        ("log.retention.hours", HOUR),
        ("log.retention.minutes", MINUTE),
        ("log.retention.ms", MILLISECOND),
    ] {
        let unit = unit.as_millis() as u64;
        if let Some(count) = settings.number(key, -1..=i64::MAX)? {
            let millis = u64::try_from(count).ok().map(|it| it.saturating_mul(unit));
            config.retention_time = millis.map(Duration::from_millis);
        }
    }
    if let Some(bytes) = settings.number("log.retention.bytes", -1..=i64::MAX)? {
        config.retention_bytes = bytes.try_into().ok();
    }
    Ok(())
}

/// The broker syncs every batch or none, so any interval is kept by syncing more often. Only Kafka's
/// own default, written out, leaves syncing to the operating system.
fn read_flush(settings: &mut Settings, config: &mut Config) -> Result<(), Remark> {
    for (key, least) in [(FLUSH_MESSAGES, 1), ("log.flush.interval.ms", 0)] {
        let Some(setting) = settings.take(key) else {
            continue;
        };
        let interval = settings.parse(&setting, least..=NEVER)?;
        if interval < NEVER {
            config.flush = Flush::EveryBatch;
        } else if key == FLUSH_MESSAGES {
            config.flush = Flush::Os;
        }
        if least < interval && interval < NEVER {
            let message = format!(
                "{key}={interval} is kept by syncing every batch; with {FLUSH_MESSAGES}={NEVER} \
                 alone, syncing is left to the operating system"
            );
            settings.warn(&setting, message);
        }
    }
    Ok(())
}

/// The key and the value of every setting that has one.
pub(super) fn values(config: &Config) -> Vec<(&'static str, String)> {
    let text = |field: Field| match field {
        Field::Flag(flag) => Some(flag.to_string()),
        Field::Count(count, _) => Some(count.to_string()),
        Field::Replicas(count) => count.map(|it| it.to_string()),
        Field::Bytes(bytes, _) => Some(bytes.to_string()),
        Field::Time(time, unit, _) => Some(time.as_millis().div_ceil(unit.as_millis()).to_string()),
    };
    let mut values: Vec<_> = fields(&mut config.clone())
        .filter_map(|(key, field)| Some((key, text(field)?)))
        .collect();
    let limit = |limit: Option<u128>| limit.map_or("-1".to_owned(), |it| it.to_string());
    let flush = if config.flush == Flush::Os { NEVER } else { 1 };
    let rebalance = config.leader_rebalance;
    values.extend([
        (
            "eligible.leader.replicas.version",
            u8::from(config.eligible_leaders).to_string(),
        ),
        (
            "log.retention.ms",
            limit(config.retention_time.map(|it| it.as_millis())),
        ),
        (
            "log.retention.bytes",
            limit(config.retention_bytes.map(u128::from)),
        ),
        (FLUSH_MESSAGES, flush.to_string()),
        (
            "auto.leader.rebalance.enable",
            rebalance.is_some().to_string(),
        ),
    ]);
    let seconds = rebalance.map(|it| it.as_secs().max(1).to_string());
    values.extend(seconds.map(|it| ("leader.imbalance.check.interval.seconds", it)));
    values
}
