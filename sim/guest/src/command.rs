//! What to run, and what it is given.

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

/// Where every guest sees its own directory. It starts there.
pub const DIRECTORY: &str = "/caplab/disk";

/// The address of `host`, counted from 1.
pub fn address(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(127, 1, 0, host as u8)
}

/// A shell command and its surroundings.
#[derive(Clone, Debug)]
pub struct Command {
    /// What `sh -c` runs.
    pub text: String,
    /// Its variables, besides `CAPLAB_HOST`, `CAPLAB_ADDRESS`, `CAPLAB_ADDRESSES` and
    /// `CAPLAB_FILES`, and those such as `PATH` that say where programs and libraries are.
    pub variables: Vec<(String, String)>,
    /// The absolute path of the folder that `CAPLAB_FILES` names.
    pub files: PathBuf,
    /// The folder of the simulated disk, such as `/etcd`, that it sees at [`DIRECTORY`]. With
    /// `None` it sees an empty one, which no fault touches and nothing keeps.
    pub directory: Option<PathBuf>,
    /// Files that appear in its directory at each start, by their relative paths. They are not on
    /// the simulated disk, so no fault harms them.
    pub provided: Vec<(PathBuf, String)>,
    /// The id of its first process, if the kernel lets that be chosen. It is 2 otherwise.
    pub process_id: u32,
    /// The real CPU time for which a thread may compute without a system call.
    pub patience: Duration,
}

impl Command {
    /// `text`, with no directory on the disk and nothing provided.
    pub fn new(text: impl Into<String>, files: impl Into<PathBuf>) -> Self {
        Self {
            text: text.into(),
            variables: Vec::new(),
            files: files.into(),
            directory: None,
            provided: Vec::new(),
            process_id: 2,
            patience: Duration::from_secs(10),
        }
    }
}
