//! The scenario that Maelstrom's options stand for.

use std::{fs, time::Duration};

use caplab_core::{Catalog, Scenario};
use humantime::format_duration;
use toml::{Table, Value};

use super::Options;
use crate::cli::{Error, output::about, program::Program};

const USUAL_NODES: usize = 5;
/// A scenario has at least one operation, so this stands for a rate of 0.
const LEAST_RATE: f64 = 0.001;

/// An option that was given, with its value as it is typed, and the key that it sets.
struct Given {
    option: &'static str,
    typed: String,
    key: &'static str,
    value: Value,
}

impl Options {
    pub(in crate::cli::test) fn scenario(&self, catalog: &Catalog) -> Result<Scenario, Error> {
        let (name, hosts) = (self.workload.to_lowercase(), self.hosts()?);
        let program = Program::new(&self.bin, &self.arguments)?;
        // A register that waits long for a dead leader tests little.
        let timeout = match name.as_str() {
            "lin-kv" => Duration::from_secs(1).max(10 * self.latency.unwrap_or_default()),
            _ => Duration::from_secs(5),
        };
        let mut document = Table::new();
        let description = format!("{} under the workload {name}", self.bin.display());
        for (key, value) in [
            ("description", description.into()),
            ("files", program.folder.to_string_lossy()[..].into()),
            ("hosts", Value::Integer(hosts as i64)),
            ("duration", "60s".into()),
            ("swarm", false.into()),
            ("workload.kind", name[..].into()),
            ("workload.clients", Value::Integer(hosts as i64)),
            ("workload.rate", 5.into()),
            ("workload.timeout", written(timeout)),
            ("node.command", program.command.into()),
        ] {
            insert(&mut document, key, value);
        }
        let read = |it: &Table| Scenario::parse_with(&name, &it.to_string(), catalog.clone());
        let cause = |error: caplab_core::ScenarioError| error.into_parts().2;
        let mut scenario = read(&document).map_err(cause)?;
        let program = catalog.program().unwrap_or("caplab");
        let mut words = Vec::from([program, "test", "-w", &name, "--bin"].map(str::to_owned));
        words.push(self.bin.to_string_lossy().into());
        for Given {
            option,
            typed,
            key,
            value,
        } in self.given(hosts)
        {
            // As on Maelstrom, an option of another workload has no effect.
            let is_idle = match key.split_once('.') {
                Some(("workload", key)) => !scenario.workload_keys().iter().any(|it| it == key),
                _ => key == "chaos.interval" && self.nemesis.is_empty(),
            };
            if !is_idle {
                insert(&mut document, key, value);
                scenario =
                    read(&document).map_err(|it| format!("{option} {typed}: {}", cause(it)))?;
                words.extend([option.to_owned(), typed]);
            }
        }
        if !self.nemesis.is_empty() && self.nemesis_interval.is_none() {
            let interval = Duration::from_secs(10).max(self.time_limit.unwrap_or_default() / 500);
            insert(&mut document, "chaos.interval", written(interval));
            scenario = read(&document).map_err(cause)?;
        }
        for (key, value) in &self.set {
            words.extend(["--set".to_owned(), format!("{key}={value}")]);
        }
        words.extend(self.arguments.first().map(|_| "--".to_owned()));
        words.extend(self.arguments.iter().cloned());
        Ok(scenario.set_all(self.set.iter().cloned())?.made_by(words))
    }

    fn hosts(&self) -> Result<usize, Error> {
        let listed = match &self.nodes_file {
            Some(path) => fs::read_to_string(path).map_err(|it| about(path, it))?,
            None => String::new(),
        };
        let named = self.nodes.len() + listed.split_whitespace().count();
        let named = Some(named).filter(|it| *it > 0);
        Ok(self
            .node_count
            .map(usize::from)
            .or(named)
            .unwrap_or(USUAL_NODES))
    }

    fn given(&self, hosts: usize) -> Vec<Given> {
        let count = |it: usize| (it.to_string(), Value::Integer(it as i64));
        let number = |it: Option<u32>| it.map(|it| count(it as usize));
        let text = |it: &Option<String>| it.clone().map(|it| (it.clone(), it.into()));
        let time = |it: Option<Duration>, unit: f64| {
            it.map(|it| ((it.as_nanos() as f64 / unit).to_string(), written(it)))
        };
        let clients = self.concurrency.map(|it| match it.is_per_node {
            true => (
                format!("{}n", it.count),
                count(usize::from(it.count) * hosts).1,
            ),
            false => count(it.count.into()),
        });
        let rate = self
            .rate
            .map(|it| (it.to_string(), it.max(LEAST_RATE).into()));
        let share = |it: &String| {
            (
                it.clone(),
                it.parse::<f64>().map_or(it[..].into(), Value::from),
            )
        };
        let kinds = Vec::from_iter(self.nemesis.iter().map(|it| it.name()));
        let nemesis = (!kinds.is_empty()).then(|| (kinds.join(","), kinds.into()));
        let options = [
            (
                "--node-count",
                "hosts",
                (hosts != USUAL_NODES).then(|| count(hosts)),
            ),
            ("--concurrency", "workload.clients", clients),
            ("--time-limit", "duration", time(self.time_limit, 1e9)),
            ("--rate", "workload.rate", rate),
            ("--latency", "node.latency", time(self.latency, 1e6)),
            (
                "--latency-dist",
                "node.latency_dist",
                text(&self.latency_dist),
            ),
            ("--nemesis", "chaos.kinds", nemesis),
            (
                "--nemesis-interval",
                "chaos.interval",
                time(self.nemesis_interval, 1e9),
            ),
            (
                "--availability",
                "workload.availability",
                self.availability.as_ref().map(share),
            ),
            ("--topology", "workload.topology", text(&self.topology)),
            (
                "--consistency-models",
                "workload.consistency_models",
                text(&self.consistency_models),
            ),
            ("--key-count", "workload.keys", number(self.key_count)),
            (
                "--max-txn-length",
                "workload.max_txn_length",
                number(self.max_txn_length),
            ),
            (
                "--max-writes-per-key",
                "workload.max_writes_per_key",
                number(self.max_writes_per_key),
            ),
        ];
        let given = |(option, key, value): (_, _, Option<_>)| {
            value.map(|(typed, value)| Given {
                option,
                typed,
                key,
                value,
            })
        };
        options.into_iter().filter_map(given).collect()
    }
}

fn written(duration: Duration) -> Value {
    format_duration(duration).to_string().into()
}

fn insert(document: &mut Table, key: &str, value: Value) {
    let Some((table, key)) = key.split_once('.') else {
        return drop(document.insert(key.to_owned(), value));
    };
    let table = document.entry(table).or_insert(Table::new().into());
    insert(
        table.as_table_mut().expect("it was made a table"),
        key,
        value,
    );
}
