//! The analytics workers as a service, and the `[analytics]` table.

use std::time::Duration;

use caplab_analytics::Config;
use caplab_core::{Invariant, ScenarioError, Service, Site, Table, Timeout};
use caplab_env::{Bug, Env, Probe};
use caplab_faults::{Happening, Kind};
use caplab_servers::AnalyticsToml;
use futures::{TryFutureExt, future::LocalBoxFuture};

use super::fencing;
use crate::{kv::service as kv, stream::service as stream, vary};

const SECOND: Duration = Duration::from_secs(1);

/// The settings that all workers share, without addresses.
#[derive(Clone, Debug)]
pub(crate) struct Analytics(pub(crate) Config);

impl Analytics {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let (table, mut config) = (top.table("analytics")?, Config::new(Vec::new(), Vec::new()));
        config.window = table.duration("window", 60 * SECOND, Config::WINDOWS)?;
        if config.window.subsec_nanos() > 0 {
            return Err(table.error("window", "`window` must be whole seconds"));
        }
        config.lateness = table.duration(
            "lateness",
            config.lateness,
            Duration::ZERO..=*Config::WINDOWS.end(),
        )?;
        config.keep_windows =
            table.integer("keep_windows", config.keep_windows, Config::KEPT_WINDOWS)?;
        config.most_values =
            table.integer("most_values", config.most_values, Config::NAMED_VALUES)?;
        let (sessions, range) = (
            [2 * SECOND, 3 * SECOND, 4 * SECOND],
            SECOND / 10..=600 * SECOND,
        );
        config.session_timeout =
            table.vary_within("session_timeout", 6 * SECOND, &sessions, range)?;
        vary!(table, config, {
            linger: [Duration::ZERO, SECOND / 2, SECOND],
            batch_bytes: [2_000, 8 << 10],
        });
        Ok(Self(config))
    }

    fn config(&self, site: &Site) -> Config {
        let mut config = self.0.clone();
        config.stream = site.addresses(stream::CLIENT_PORT);
        config.stream.rotate_left(site.host() - 1);
        config.kv = site.addresses(kv::CLIENT_PORT);
        config
    }
}

impl Service for Analytics {
    fn name(&self) -> &'static str {
        "analytics"
    }

    fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        Box::pin(caplab_analytics::run(env, self.config(site)).map_err(|error| error.to_string()))
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        vec![fencing::invariant(&self.0)]
    }

    fn timeouts(&self) -> Vec<Timeout> {
        vec![
            Timeout::new("`analytics.session_timeout`", self.0.session_timeout)
                .waits(3)
                .round_trips(crate::SESSION_ROUND_TRIPS),
        ]
    }

    fn files(&self, site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        Ok(vec![(
            "analytics.toml",
            AnalyticsToml::write(&self.config(site)),
        )])
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        // It has no roles and no files.
        Some(Vec::new())
    }

    fn probes(&self) -> Vec<&'static Probe> {
        caplab_analytics::PROBES.to_vec()
    }

    fn bugs(&self) -> Vec<&'static Bug> {
        caplab_analytics::BUGS.to_vec()
    }
}
