//! Writes an `agent.toml`.

use caplab_agent::Config;
use toml::Table;

use super::AgentToml;
use crate::{
    Error,
    files::{
        toml::{duration, list, table, text},
        utf8,
    },
};

impl AgentToml {
    /// The text of a file that reads back as `config`, less the keys that do not apply.
    pub fn write(config: &Config) -> Result<String, Error> {
        let usage = |error: toml::ser::Error| Error::Usage(error.to_string());
        let mut flows = Table::new();
        for (name, flow) in &config.flows {
            let mut keys = Table::try_from(flow).map_err(usage)?;
            keys.retain(|key, _| flow.uses(key));
            flows.insert(name.clone(), keys.into());
        }
        let mut top = table([
            ("name", text(&config.name)),
            ("directory", text(utf8(&config.directory)?)),
            (
                "allow",
                Table::try_from(&config.allow).map_err(usage)?.into(),
            ),
            ("flows", flows.into()),
        ]);
        if let Some(control) = &config.control {
            top.extend(table([
                ("coordinators", list(&control.coordinators)),
                ("path", text(&control.path)),
                ("session_timeout", duration(control.session_timeout)),
                ("report_every", duration(control.report_every)),
            ]));
        }
        Ok(top.to_string())
    }
}
