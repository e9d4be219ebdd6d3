//! Summaries of messages, which are made only if a world asks for them.

use std::{cell::Cell, fmt};

/// Calls `summary` when it is first formatted, and so never in most runs.
#[inline]
pub(crate) fn lazy<S: fmt::Display>(summary: impl FnOnce() -> S) -> impl fmt::Display {
    let summary = Cell::new(Some(summary));
    fmt::from_fn(move |out| summary.take().map_or(Ok(()), |it| it().fmt(out)))
}
