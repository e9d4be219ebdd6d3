//! Empty files whose names say what a directory holds, and which start of its replica was the last
//! to use it. A name has no content to tear or rot.

use std::path::Path;

use caplab_env::Env;
use caplab_journal::{self as journal, files};

use crate::error::Error;

const KIND: &str = "store.kind-";
const START: &str = "store.start-";

pub(crate) struct Marks<'a> {
    env: &'a Env,
    directory: &'a Path,
    /// Every name in the directory, when it was read.
    pub(crate) names: Vec<String>,
}

impl<'a> Marks<'a> {
    /// It changes nothing, and the directory need not exist.
    pub(crate) async fn read(env: &'a Env, directory: &'a Path) -> Result<Self, Error> {
        let names = files::list(env, directory).await?;
        Ok(Self {
            env,
            directory,
            names,
        })
    }

    fn values(&self, prefix: &'static str) -> impl Iterator<Item = &str> {
        (self.names.iter()).filter_map(move |name| name.strip_prefix(prefix))
    }

    /// Refuses the data of another [kind](crate::Application::kind) of application.
    pub(crate) fn check_kind(&self, kind: &str) -> Result<(), Error> {
        match self.values(KIND).find(|it| *it != kind) {
            Some(other) => Err(Error::Unwelcome(format!(
                "{} holds the data of a {other} server, and this is a {kind} server. Nothing was \
                 changed. Give this server a directory of its own",
                self.directory.display()
            ))),
            None => Ok(()),
        }
    }

    pub(crate) async fn set_kind(&self, kind: &str) -> Result<(), Error> {
        self.set(KIND, Some(kind)).await
    }

    /// The last start's token. A backup that was unpacked over a later state has two, so none.
    pub(crate) fn start(&self) -> Option<u64> {
        match self.values(START).collect::<Vec<_>>()[..] {
            [only] => u64::from_str_radix(only, 16).ok(),
            _ => None,
        }
    }

    pub(crate) async fn set_start(&self, token: Option<u64>) -> Result<(), Error> {
        let token = token.map(|it| format!("{it:016x}"));
        self.set(START, token.as_deref()).await
    }

    /// Durably leaves `value` as the only one under `prefix`. One replaces another atomically.
    async fn set(&self, prefix: &'static str, value: Option<&str>) -> Result<(), Error> {
        if self.values(prefix).eq(value) {
            return Ok(());
        }
        let disk = self.env.disk();
        let path = |value: &str| self.directory.join(format!("{prefix}{value}"));
        let change = async {
            let mut old = self.values(prefix);
            if let Some(value) = value {
                match old.next() {
                    Some(first) => disk.rename(path(first), path(value)).await?,
                    None => drop(disk.create(path(value)).await?),
                }
            }
            for other in old {
                disk.remove(path(other)).await?;
            }
            disk.sync_directory(self.directory).await
        };
        Ok(change.await.map_err(journal::Error::at(self.directory))?)
    }
}
