//! The coordinators' addresses in a `server.properties`.

use caplab_env::Address;

use crate::{Remark, files::properties::Settings};

const USUAL_COORDINATOR_PORT: u16 = 2181;

/// The servers of `zookeeper.connect`, and the path at its end.
pub(super) fn coordinators(
    settings: &mut Settings,
) -> Result<(Vec<Address>, Option<String>), Remark> {
    let Some(setting) = settings
        .take("zookeeper.connect")
        .filter(|it| !it.value.is_empty())
    else {
        let message =
            "zookeeper.connect is missing: add a line such as zookeeper.connect=127.0.0.1:2181";
        return Err(settings.source.remark(None, message));
    };
    let (servers, path) = setting
        .value
        .split_at(setting.value.find('/').unwrap_or(setting.value.len()));
    let address = |server: &str| match server.contains(':') {
        true => server.parse::<Address>(),
        false => format!("{server}:{USUAL_COORDINATOR_PORT}").parse(),
    };
    let servers = items(servers).map(address).collect::<Result<Vec<_>, _>>();
    let servers = servers.map_err(|why| settings.mistake(&setting, why.to_string()))?;
    let path = path.trim_end_matches('/');
    let is_bad = |name: &str| matches!(name, "" | "." | "..") || name.contains([',', ':']);
    if servers.is_empty() || path.split('/').skip(1).any(is_bad) {
        let message = "zookeeper.connect must look like HOST:PORT,HOST:PORT, with an optional \
                       /PATH once at the end";
        return Err(settings.mistake(&setting, message));
    }
    Ok((servers, Some(path.to_owned()).filter(|it| !it.is_empty())))
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}
