//! How ActiveMQ spells its values. Each error completes "NAME is VALUE: ".

use std::{fmt::Display, ops::RangeInclusive, str::FromStr, time::Duration};

use caplab_env::Address;
use caplab_store::SyncMode;

pub(super) fn text(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Err("it may not be empty".into())
    } else {
        Ok(text.into())
    }
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| "write true or false".into())
}

pub(super) fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!(
                "write a whole number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

/// Such as `100 gb`, in powers of 1024.
pub(super) fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) = text.split_at(
        text.find(|it: char| !it.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let unit = unit.trim().to_ascii_lowercase();
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|it| *it == unit.strip_suffix('b').unwrap_or(&unit));
    let bytes = power.and_then(|power| digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)));
    bytes.ok_or_else(|| "write a size such as 512 mb or 100 gb".into())
}

/// Such as `2s`. A bare number is milliseconds.
pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    let duration = text
        .parse()
        .map(Duration::from_millis)
        .ok()
        .or_else(|| humantime::parse_duration(text).ok());
    let usable =
        |it: &Duration| (Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(it);
    duration
        .filter(usable)
        .ok_or_else(|| "write a time from 10ms to 24h, such as 2s".into())
}

/// A list of modes means the weakest mode that gives all that each of them does.
pub(super) fn sync(text: &str) -> Result<SyncMode, String> {
    let modes = text
        .split(',')
        .map(str::parse)
        .collect::<Result<Vec<SyncMode>, _>>()
        .map_err(|it| it.to_string())?;
    let gives = |mode: &SyncMode| {
        [
            mode.master_syncs(),
            mode.slaves_needed(3) > 0,
            mode.slaves_sync(),
        ]
    };
    let covers = |mode: &&SyncMode| {
        modes.iter().all(|asked| {
            gives(asked)
                .iter()
                .zip(gives(mode))
                .all(|(asked, given)| given || !asked)
        })
    };
    Ok(*modes
        .iter()
        .chain(SyncMode::ALL)
        .find(covers)
        .expect("quorum_disk gives everything"))
}

pub(super) fn coordinators(text: &str) -> Result<Vec<Address>, String> {
    let address = |text: &str| match text.trim() {
        text if text.contains('/') => Err("give HOST:PORT only; a path belongs in zkPath".into()),
        host if !host.contains(':') => format!("{host}:2181")
            .parse::<Address>()
            .map_err(|it| it.to_string()),
        text => text.parse::<Address>().map_err(|it| it.to_string()),
    };
    text.trim_end_matches(',').split(',').map(address).collect()
}

/// `scheme://host:port?name=value&…`
pub(super) struct Uri {
    pub(super) scheme: String,
    pub(super) address: Address,
    pub(super) options: Vec<(String, String)>,
}

pub(super) fn uri(text: &str) -> Result<Uri, String> {
    let (scheme, rest) = text
        .split_once("://")
        .ok_or("write SCHEME://HOST:PORT, such as tcp://127.0.0.1:61616")?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let options = query
        .split('&')
        .filter(|it| !it.is_empty())
        .map(|it| it.split_once('=').unwrap_or((it, "")));
    Ok(Uri {
        scheme: scheme.to_ascii_lowercase(),
        address: address
            .trim_end_matches('/')
            .parse::<Address>()
            .map_err(|it| it.to_string())?,
        options: options
            .map(|(name, value)| (name.trim().into(), value.trim().into()))
            .collect(),
    })
}
