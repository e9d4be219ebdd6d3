//! A `[server.NAME]` table: a program on every host, as a service.

mod life;
mod read;

use std::sync::Arc;

use caplab_core::{Console, Damage, Service, Site, Timeout};
use caplab_env::Env;
use caplab_faults::Happening;
use caplab_guest::Command;
use caplab_history::Check;
use futures::future::{LocalBoxFuture, ready};

pub(crate) use self::read::{read_all, replace};
use crate::{roles::Patterns, supervision};

/// Stands for the path of the configuration file in the command of a replacement.
const CONFIG: &str = "{config}";

#[derive(Clone)]
struct Server {
    name: &'static str,
    command: Command,
    /// It has started once all of these listen. A replacement need not name any.
    ports: Option<Vec<u16>>,
    patterns: Option<Arc<Patterns>>,
    /// The service whose place it takes.
    replaced: Option<Arc<dyn Service>>,
}

impl Server {
    fn reads_our_files(&self) -> bool {
        self.command.text.contains(CONFIG)
    }
}

impl Service for Server {
    fn name(&self) -> &'static str {
        self.name
    }

    fn ports(&self) -> Vec<u16> {
        let replaced = || Some(self.replaced.as_ref()?.ports());
        self.ports.clone().or_else(replaced).unwrap_or_default()
    }

    fn client_ports(&self) -> Vec<u16> {
        let replaced = || Some(self.replaced.as_ref()?.client_ports());
        self.ports.clone().or_else(replaced).unwrap_or_default()
    }

    fn listens_only_as_leader(&self) -> bool {
        self.ports.is_none() && self.replaced.iter().any(|it| it.listens_only_as_leader())
    }

    fn is_program(&self) -> bool {
        true
    }

    fn start(&self, _: Env, _: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        Box::pin(ready(Err("a program runs only in a scenario".to_owned())))
    }

    fn start_with(
        &self,
        env: Env,
        site: &Site,
        console: &Console,
    ) -> LocalBoxFuture<'static, Result<(), String>> {
        Box::pin(life::live(self.clone(), env, site.clone(), console.clone()))
    }

    /// The runner leaves out those that the program turns out not to tell enough for.
    fn checks(&self) -> Vec<Check> {
        self.replaced.iter().flat_map(|it| it.checks()).collect()
    }

    fn has_leader(&self) -> bool {
        self.patterns.is_some() || self.replaced.iter().any(|it| it.has_leader())
    }

    /// A survey would cost every command three more runs of a slow program. A fault that waits in
    /// vain costs nothing, so these are the events that most servers have.
    fn happenings(&self) -> Option<Vec<Happening>> {
        let mut all = vec![Happening::Sync, Happening::Create, Happening::Rename];
        match (&self.patterns, &self.replaced) {
            (Some(patterns), _) => all.extend(patterns.happenings()),
            (None, Some(replaced)) if self.reads_our_files() => {
                all = replaced.happenings().unwrap_or(all);
            }
            (None, _) => {}
        }
        Some(all)
    }

    fn timeouts(&self) -> Vec<Timeout> {
        self.replaced.iter().flat_map(|it| it.timeouts()).collect()
    }

    fn recovers_from(&self, damage: &Damage) -> bool {
        match &self.replaced {
            Some(replaced) => replaced.recovers_from(damage),
            None => supervision::recovers_from(damage),
        }
    }
}
