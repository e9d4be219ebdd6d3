//! The agent's configuration file, in TOML.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use caplab_agent::{Allow, Config, Control, Flow, SinkKind, SourceKind, check_name};
use caplab_env::Address;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use toml::Spanned;

use crate::{
    Error, Remark,
    files::{
        Loaded, Source, expand_home,
        toml::{Reader, Text},
    },
    serve::serve_until_stopped,
};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, bound(deserialize = "F: Deserialize<'de>"))]
struct File<F> {
    name: Spanned<String>,
    directory: Spanned<PathBuf>,
    #[serde(default)]
    coordinators: Vec<Address>,
    path: Text,
    session_timeout: Text,
    report_every: Text,
    allow: Option<Spanned<Allow>>,
    #[serde(default)]
    flows: BTreeMap<Spanned<String>, F>,
}

/// The keys that a flow's table gives.
type Keys = BTreeMap<Spanned<String>, IgnoredAny>;

/// An agent's settings.
#[derive(Debug)]
pub struct AgentToml {
    /// What the file says.
    config: Config,
}

impl AgentToml {
    /// Reads the file at `path`. Relative paths in it are taken from the file's folder.
    pub(crate) fn read(path: &Path) -> Result<Loaded<Self>, Remark> {
        let source = Source::read(path)?;
        let reader = Reader(&source);
        let file: File<Flow> = reader.file()?;
        let at = |span: std::ops::Range<usize>| {
            let reader = &reader;
            move |cause: String| reader.remark(Some(span.start), cause)
        };
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new(".")).canonicalize();
        let folder = folder.map_err(|error| reader.remark(None, error.to_string()))?;

        check_name(file.name.get_ref()).map_err(at(file.name.span()))?;
        let mut config = Config::new(file.name.get_ref(), file.directory.get_ref());
        resolve(&folder, &mut config.directory).map_err(at(file.directory.span()))?;
        let mut control = Control::new(file.coordinators);
        control.session_timeout =
            reader.duration(&file.session_timeout, control.session_timeout)?;
        control.report_every = reader.duration(&file.report_every, control.report_every)?;
        control.path = file.path.map_or(control.path, Spanned::into_inner);
        if !control.coordinators.is_empty() {
            control
                .check()
                .map_err(|cause| reader.remark(None, cause))?;
            config.control = Some(control);
        }
        if let Some(allow) = file.allow {
            let span = allow.span();
            config.allow = resolve_allowed(&folder, allow.into_inner()).map_err(at(span))?;
        }
        for (name, flow) in file.flows {
            let flow = check_name(name.get_ref()).and_then(|()| resolve_flow(&folder, flow));
            config
                .flows
                .insert(name.get_ref().clone(), flow.map_err(at(name.span()))?);
        }
        let mut warnings = Vec::new();
        for (name, keys) in reader.file::<File<Keys>>()?.flows {
            for key in keys.into_keys() {
                let verdict = config.flows[name.get_ref()].check_given(key.get_ref());
                warnings.extend(verdict.map_err(at(key.span()))?.map(at(key.span())));
            }
        }
        if config.control.is_none() && config.flows.is_empty() {
            let cause = "the agent has nothing to do: add a [flows.NAME] table, or `coordinators`";
            return Err(reader.remark(None, cause));
        }
        Ok(Loaded {
            config: Self { config },
            warnings,
        })
    }

    /// The text of a file that reads back as `config`, less the keys that do not apply.
    pub fn write(config: &Config) -> Result<String, Error> {
        fn nowhere<T>(value: T) -> Spanned<T> {
            Spanned::new(0..0, value)
        }
        let control = config.control.as_ref();
        let duration = |duration| nowhere(humantime::format_duration(duration).to_string());
        let usage = |error: toml::ser::Error| Error::Usage(error.to_string());
        let mut flows = BTreeMap::new();
        for (name, flow) in &config.flows {
            let mut table = toml::Table::try_from(flow).map_err(usage)?;
            table.retain(|key, _| flow.uses(key));
            flows.insert(nowhere(name.clone()), table);
        }
        let file = File {
            name: nowhere(config.name.clone()),
            directory: nowhere(config.directory.clone()),
            coordinators: control.map_or(Vec::new(), |it| it.coordinators.clone()),
            path: control.map(|it| nowhere(it.path.clone())),
            session_timeout: control.map(|it| duration(it.session_timeout)),
            report_every: control.map(|it| duration(it.report_every)),
            allow: Some(nowhere(config.allow.clone())),
            flows,
        };
        toml::to_string(&file).map_err(usage)
    }

    /// Runs the agent as this process.
    pub(crate) fn serve(self) -> Result<(), Error> {
        serve_until_stopped(&self.config.directory.clone(), async |env, stop| {
            let outcome = caplab_agent::run_until(env, self.config, stop).await;
            outcome.map_err(|error| Error::Stopped(error.to_string()))
        })
    }
}

fn resolve(folder: &Path, path: &mut PathBuf) -> Result<(), String> {
    if path.as_os_str().is_empty() {
        return Err("a path is empty; write \".\" for this file's folder".to_owned());
    }
    *path = folder.join(expand_home(&path.to_string_lossy())?);
    Ok(())
}

fn resolve_allowed(folder: &Path, mut allow: Allow) -> Result<Allow, String> {
    for root in allow.read.iter_mut().chain(&mut allow.write) {
        if root.components().any(|it| it == Component::ParentDir) {
            return Err(format!("write {} without `..`", root.display()));
        }
        resolve(folder, root)?;
    }
    Ok(allow)
}

fn resolve_flow(folder: &Path, mut flow: Flow) -> Result<Flow, String> {
    if let SourceKind::File(path) = &mut flow.source {
        resolve(folder, path)?;
    }
    if let SinkKind::Files(path) = &mut flow.sink {
        resolve(folder, path)?;
    }
    flow.check().map(|()| flow)
}
