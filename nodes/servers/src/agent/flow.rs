//! The `[flows.NAME]` tables.
//!
//! A flow is also JSON in the coordinator, so its keys and their types are those of [`Flow`] itself.

use std::path::Path;

use caplab_agent::{Flow, SinkKind, SourceKind, check_name};
use caplab_settings::{Error, Table};

use super::resolve;
use crate::Remark;

pub(super) fn read_all(flows: &Table) -> Result<Vec<(String, Flow)>, Error> {
    let named = |name: &str| Ok((name.to_owned(), read(&flows.table(name)?)?));
    flows.keys().map(named).collect()
}

fn read(table: &Table) -> Result<Flow, Error> {
    let (source, sink) = (table.get("source")?, table.get("sink")?);
    let mut flow = Flow::new(
        source.ok_or_else(|| table.missing("source", "source = \"file:app.log\""))?,
        sink.ok_or_else(|| table.missing("sink", "sink = \"files:out\""))?,
    );
    let mut settings = toml::Table::try_from(&flow).expect("the defaults fit in TOML");
    // One key at a time, so that a mistake is known to be that key's.
    for key in Vec::from_iter(settings.keys().cloned()) {
        if let Some(value) = table.get(&key)? {
            settings.insert(key.clone(), value);
            let changed = settings.clone().try_into::<Flow>();
            flow = changed.map_err(|it| table.error(&key, format!("`{key}`: {}", it.message())))?;
        }
    }
    Ok(flow)
}

/// Takes the paths of `flow` from `folder`, and checks it. It warns of each key that has no effect.
pub(super) fn settle(
    flows: &Table,
    name: &str,
    flow: &mut Flow,
    folder: &Path,
) -> Result<Vec<Remark>, Error> {
    let table = flows.table(name)?;
    check_name(name).map_err(|cause| flows.error(name, cause))?;
    if let SourceKind::File(path) = &mut flow.source {
        resolve(folder, path).map_err(|cause| table.error("source", cause))?;
    }
    if let SinkKind::Files(path) = &mut flow.sink {
        resolve(folder, path).map_err(|cause| table.error("sink", cause))?;
    }
    flow.check().map_err(|cause| flows.error(name, cause))?;
    let mut warnings = Vec::new();
    for key in table.keys() {
        let at_key = |cause| table.error(key, cause);
        let warning = flow.check_given(key).map_err(at_key)?;
        warnings.extend(warning.map(|it| Remark::from(at_key(it))));
    }
    Ok(warnings)
}
