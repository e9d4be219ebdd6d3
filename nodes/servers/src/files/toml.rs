//! The configuration files that are TOML. They are read as scenarios are, through a [`Table`].

use std::{path::Path, time::Duration};

use caplab_env::Address;
use caplab_settings::{Error, Table};
use toml::Value;

use super::Source;
use crate::Remark;

/// The top table of the file at `path`.
pub(crate) fn read(path: &Path) -> Result<Table, Remark> {
    let (origin, file) = (path.display().to_string(), Source::read(path)?);
    Ok(Table::top(caplab_settings::Source::parse(
        &origin,
        file.text(),
    )?))
}

/// Leaves out the text of the line: it may hold a password, and a server's errors go to its log.
impl From<Error> for Remark {
    fn from(error: Error) -> Self {
        let (origin, line, message) = error.into_parts();
        Self {
            path: origin.into(),
            line,
            message,
        }
    }
}

/// Sets each field whose key `table` has. Their bounds are for the system's own check.
pub(crate) fn read_durations<const N: usize>(
    table: &Table,
    fields: [(&str, &mut Duration); N],
) -> Result<(), Error> {
    for (key, field) in fields {
        *field = table.duration(key, *field, Duration::ZERO..=Duration::MAX)?;
    }
    Ok(())
}

/// A whole number with no upper bound that is worth naming.
pub(crate) fn read_count(
    table: &Table,
    key: &str,
    default: usize,
    least: usize,
) -> Result<usize, Error> {
    let count = table.integer(key, default, least..=usize::MAX);
    count.map_err(|_| {
        table.error(
            key,
            format!("`{key}` must be a whole number, {least} or more, without quotes"),
        )
    })
}

pub(crate) fn read_addresses(table: &Table, key: &str) -> Result<Option<Vec<Address>>, Error> {
    table.list(key, str::parse)
}

pub(crate) fn table<const N: usize>(entries: [(&str, Value); N]) -> toml::Table {
    entries
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

pub(crate) fn text(value: impl ToString) -> Value {
    value.to_string().into()
}

pub(crate) fn number(value: usize) -> Value {
    i64::try_from(value).unwrap_or(i64::MAX).into()
}

pub(crate) fn duration(value: Duration) -> Value {
    text(humantime::format_duration(value))
}

pub(crate) fn list(addresses: &[Address]) -> Value {
    Vec::from_iter(addresses.iter().map(text)).into()
}
