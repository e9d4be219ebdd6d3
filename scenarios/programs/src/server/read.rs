//! Reads the `[server.NAME]` tables.

use std::sync::Arc;

use caplab_core::{ScenarioError, Service, Table};
use caplab_settings::{canonical, find_name};

use super::{CONFIG, Patterns, Server};
use crate::{
    command,
    names::{LONGEST_NAME, intern},
};

const MOST_SERVERS: usize = 16;
/// Targets and logs give these another meaning.
const RESERVED: [&str; 5] = ["all", "client", "clients", "host", "trigger"];

type Services = Vec<Arc<dyn Service>>;

/// The servers of a workload that has none of its own.
pub(crate) fn read_all(top: &Table) -> Result<Services, ScenarioError> {
    let tables = top.table("server")?;
    let mut servers: Vec<Server> = Vec::new();
    for name in names(top)? {
        let table = tables.table(&name)?;
        let name = intern(&name).ok_or_else(|| tables.error(&name, "there are too many names"))?;
        let server = Server::read(&table, name, None)?;
        if server.ports.is_none() {
            return Err(table.missing("ports", "ports = [2379]"));
        }
        if server.reads_our_files() {
            let message =
                format!("only a program in the place of a bundled service has a {CONFIG}");
            return Err(table.error("command", message));
        }
        for other in &servers {
            if let Some(port) = server.ports().iter().find(|it| other.ports().contains(it)) {
                let message = format!("`{}` listens on port {port} too", other.name);
                return Err(table.error("ports", message));
            }
        }
        servers.push(server);
    }
    // Failovers are measured in the last service.
    servers.sort_by_key(|it| (it.patterns.is_some(), it.name));
    Ok(servers.into_iter().map(|it| Arc::new(it) as _).collect())
}

/// `services`, with a program in the place of each that has a table.
pub(crate) fn replace(top: &Table, mut services: Services) -> Result<Services, ScenarioError> {
    let tables = top.table("server")?;
    let mut needless = None;
    for name in names(top)? {
        let known = services.iter().map(|it| it.name()).zip(0..);
        let position: usize = find_name("service", &name, known).map_err(|unknown| {
            let advice =
                "A server of your own needs one of Maelstrom's workloads, such as `lin-kv`";
            tables.error(&name, format!("{unknown}\n{advice}"))
        })?;
        let own = services[position].clone();
        let server = Server::read(&tables.table(&name)?, own.name(), Some(own.clone()))?;
        // Without our files it cannot know of the helper, and there is nobody else who might.
        if !server.reads_our_files() && services.len() == 2 {
            needless = needless.or(own.helper());
        }
        services[position] = Arc::new(server);
    }
    if top.keys().any(|it| it == "client") {
        let message =
            "this workload has its own clients; `[client]` is for Maelstrom's, such as `lin-kv`";
        return Err(top.error("client", message));
    }
    services.retain(|it| it.is_program() || Some(it.name()) != needless);
    Ok(services)
}

/// The names of the tables, of which there is at least one.
fn names(top: &Table) -> Result<Vec<String>, ScenarioError> {
    let example = "a [server.NAME] table with a `command`";
    let tables = top.table("server")?;
    let names = Vec::from_iter(tables.keys().map(str::to_owned));
    if !top.has("server") {
        return Err(top.missing("server", example));
    } else if names.is_empty() || tables.text("command").is_ok_and(|it| it.is_some()) {
        return Err(top.error("server", format!("a server needs a name; write {example}")));
    } else if names.len() > MOST_SERVERS {
        let message = format!("a scenario may have {MOST_SERVERS} servers at most");
        return Err(top.error("server", message));
    }
    for (position, name) in names.iter().enumerate() {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_');
        let flaw = if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
            format!("a server's name has up to {LONGEST_NAME} letters, digits, `-` and `_`")
        } else if RESERVED.contains(&&*canonical(name)) {
            format!("`{name}` has another meaning in targets; give the server another name")
        } else if (names[..position].iter()).any(|it| canonical(it) == canonical(name)) {
            format!("there are two servers called `{name}`")
        } else {
            continue;
        };
        return Err(tables.error(name, flaw));
    }
    Ok(names)
}

impl Server {
    fn read(
        table: &Table,
        name: &'static str,
        replaced: Option<Arc<dyn Service>>,
    ) -> Result<Self, ScenarioError> {
        let advice = "`ports` must be a list of numbers from 1 to 65535, such as [2379]";
        let command = command::read(table)?;
        let ports = table.get::<Vec<u16>>("ports").ok();
        let ports = ports.filter(|it| !it.iter().flatten().any(|port| *port == 0));
        Ok(Self {
            name,
            command,
            ports: ports.ok_or_else(|| table.error("ports", advice))?,
            patterns: Patterns::read(table)?.map(Arc::new),
            replaced,
        })
    }
}
