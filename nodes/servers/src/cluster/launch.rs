//! One process of a local cluster.

use std::{collections::BTreeMap, path::PathBuf};

use caplab_env::Address;
use caplab_process::Process;
use serde::Serialize;

use crate::{Error, Role};

/// How to start one process of a cluster.
#[derive(Clone, Debug, Serialize)]
pub struct Launch {
    /// Such as `broker-1`.
    pub name: String,
    /// What it runs.
    pub role: Role,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Its ports for clients, by protocol.
    pub listen: BTreeMap<&'static str, Address>,
    /// The file that its output is appended to.
    pub log: PathBuf,
}

impl Launch {
    /// Starts it. A `caplabd` child on Linux also ends when the calling thread does, even by SIGKILL.
    pub fn start(&self) -> Result<Process, Error> {
        let started = Process::start(&self.command, &self.log);
        started.map_err(|error| Error::Stopped(error.to_string()))
    }
}
