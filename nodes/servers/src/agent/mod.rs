//! The agent's configuration file, in TOML.

mod flow;
#[cfg(test)]
mod tests;
mod write;

use std::path::{Component, Path, PathBuf};

use caplab_agent::{Allow, Config, Control, check_name};
use caplab_settings::Table;

use crate::{
    Error, Remark,
    files::{
        Loaded, expand_home,
        toml::{self, read_addresses, read_durations},
    },
    serve::serve_until_stopped,
};

/// An agent's settings.
#[derive(Debug)]
pub struct AgentToml {
    config: Config,
}

impl AgentToml {
    /// Reads the file at `path`. Relative paths in it are taken from the file's folder.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let top = toml::read(path)?;
        let of_file = |cause: String| caplab_settings::Error::new(path.display(), cause);
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new(".")).canonicalize();
        let folder = folder.map_err(|error| of_file(error.to_string()))?;

        let (name, directory) = (top.text("name")?, top.text("directory")?);
        let control = read_control(&top)?;
        let allow = read_allow(&top.table("allow")?, &folder)?;
        let flows = flow::read_all(&top.table("flows")?)?;
        // First, since a key that is misspelt or in the wrong table explains one that is missing.
        top.refuse_unknown_keys()?;

        let name = name.ok_or_else(|| top.missing("name", "name = \"web-1\""))?;
        let directory =
            directory.ok_or_else(|| top.missing("directory", "directory = \"data\""))?;
        check_name(name).map_err(|cause| top.error("name", cause))?;
        let mut config = Config::new(name, directory);
        resolve(&folder, &mut config.directory).map_err(|cause| top.error("directory", cause))?;
        config.allow = allow;
        if !control.coordinators.is_empty() {
            control.check().map_err(of_file)?;
            config.control = Some(control);
        }
        let mut warnings = Vec::new();
        for (name, mut flow) in flows {
            warnings.extend(flow::settle(
                &top.table("flows")?,
                &name,
                &mut flow,
                &folder,
            )?);
            config.flows.insert(name, flow);
        }
        if config.control.is_none() && config.flows.is_empty() {
            let cause = "the agent has nothing to do: add a [flows.NAME] table, or `coordinators`";
            return Err(of_file(cause.to_owned()).into());
        }
        Ok(Loaded {
            config: Self { config },
            warnings,
        })
    }

    /// Runs the agent as this process.
    pub(crate) fn serve(self) -> Result<(), Error> {
        serve_until_stopped(&self.config.directory.clone(), async |env, stop| {
            let outcome = caplab_agent::run_until(env, self.config, stop).await;
            outcome.map_err(|error| Error::Stopped(error.to_string()))
        })
    }
}

fn read_control(top: &Table) -> Result<Control, Remark> {
    let mut control = Control::new(read_addresses(top, "coordinators")?.unwrap_or_default());
    control.path = top.text("path")?.map_or(control.path, str::to_owned);
    read_durations(
        top,
        [
            ("session_timeout", &mut control.session_timeout),
            ("report_every", &mut control.report_every),
        ],
    )?;
    Ok(control)
}

/// Not read with `Table::list`, which would take one command with a comma in it for two.
fn read_allow(table: &Table, folder: &Path) -> Result<Allow, Remark> {
    let mut allow = Allow::default();
    for (key, roots) in [("read", &mut allow.read), ("write", &mut allow.write)] {
        *roots = table.get(key)?.unwrap_or_default();
        for root in roots {
            if root.components().any(|it| it == Component::ParentDir) {
                let cause = format!("write {} without `..`", root.display());
                return Err(table.error(key, cause).into());
            }
            resolve(folder, root).map_err(|cause| table.error(key, cause))?;
        }
    }
    allow.commands = table.get("commands")?.unwrap_or_default();
    allow.listen = table.get("listen")?.unwrap_or_default();
    allow.send = table.get("send")?.unwrap_or_default();
    Ok(allow)
}

fn resolve(folder: &Path, path: &mut PathBuf) -> Result<(), String> {
    if path.as_os_str().is_empty() {
        return Err("a path is empty; write \".\" for this file's folder".to_owned());
    }
    *path = folder.join(expand_home(&path.to_string_lossy())?);
    Ok(())
}
