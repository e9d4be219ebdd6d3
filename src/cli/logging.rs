//! Log lines on standard error, with virtual time and the simulated process. `RUST_LOG` picks them.

use std::{env, fmt, io};

use tracing::{Event, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

/// Sends what servers and the testbed log through `tracing` to standard error, each line with the
/// simulated time and the process. `RUST_LOG` picks the lines, and without it there are none.
///
/// [`main`](super::main) does this itself. It does nothing if the program already has a subscriber.
pub fn start_logging() {
    start_with(&[]);
}

/// The same, with the lines of the targets `also`.
pub(super) fn start_with(also: &[&str]) {
    let wanted = env::var("RUST_LOG").unwrap_or_default();
    let targets = match wanted.parse::<Targets>() {
        Ok(targets) if !wanted.is_empty() => targets.with_target("madsim", LevelFilter::OFF),
        Ok(_) => Targets::new(),
        Err(error) => {
            eprintln!("warning: RUST_LOG is ignored: {error}");
            Targets::new()
        }
    };
    let targets = targets.with_targets(also.iter().map(|it| (*it, LevelFilter::DEBUG)));
    if targets == Targets::new() {
        return;
    }
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(false);
    let subscriber = tracing_subscriber::registry().with(lines.event_format(VirtualTime));
    drop(subscriber.with(targets).try_init());
}

struct VirtualTime;

impl<S, N> FormatEvent<S, N> for VirtualTime
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if let Some((time, process)) = caplab_sim::log_context() {
            write!(out, "{:11.6}s {process:<14} ", time.as_secs_f64())?;
        }
        write!(out, "{:<5} ", event.metadata().level())?;
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
