//! The assignment that an agent was last given. It is kept twice, so that one damaged file does
//! not stop its flows while the coordinator is away.

use std::path::Path;

use bytes::Bytes;
use caplab_env::Env;
use caplab_journal::{
    Error,
    files::{self, Stored},
};

const NAMES: [&str; 2] = ["flows", "flows.copy"];

/// The newest intact assignment, and whether both files hold it.
pub(super) async fn read(env: &Env, directory: &Path) -> Result<Option<(Bytes, bool)>, Error> {
    let (mut intact, mut damaged) = (Vec::new(), Vec::new());
    for path in NAMES.map(|name| directory.join(name)) {
        match files::read(env, &path).await? {
            Stored::Intact(data) => intact.push(data),
            Stored::Damaged => damaged.push(path),
            Stored::Missing => {}
        }
    }
    for path in damaged {
        let remedy = match intact.is_empty() {
            true => "no central flow runs until the coordinator has given them again",
            false => "its copy is used",
        };
        tracing::error!("{} is damaged; {remedy}", path.display());
    }
    let newest = intact.first().cloned();
    Ok(newest.map(|data| (data, matches!(&intact[..], [one, other] if one == other))))
}

pub(super) async fn write(env: &Env, directory: &Path, data: Bytes) -> Result<(), Error> {
    for name in NAMES {
        files::write(env, directory.join(name), data.clone()).await?;
    }
    Ok(())
}
