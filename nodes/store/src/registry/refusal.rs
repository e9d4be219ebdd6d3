//! Why a directory is turned away, in words for its operator.

use caplab_journal::identity::{ClusterId, Stranger};

use crate::{config::Config, error::Error};

const SETTINGS: &str = "its coordinators and its path there (zkAddress and zkPath)";

pub(crate) struct Refusal {
    /// The cluster that has the path.
    pub(crate) cluster: ClusterId,
    pub(crate) cause: Cause,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The directory is this one's.
    OtherCluster(ClusterId),
    /// It has no mark, and nothing else ties it to the cluster.
    Unproven,
    /// It is the cluster's, but not as any member last left it.
    NotLatest,
    /// The cluster's application is of this kind.
    OtherKind(String),
    /// The cluster has this many replicas.
    OtherSize(usize),
    /// The cluster's members share this name.
    OtherGroup(String),
    /// The cluster's only replica is at another address.
    Taken,
    /// What the master said.
    Master(String),
}

impl Refusal {
    /// The directory's cluster, if it has one.
    pub(crate) fn own(&self) -> Option<ClusterId> {
        match self.cause {
            Cause::OtherCluster(own) => Some(own),
            _ => None,
        }
    }

    pub(crate) fn error(self, config: &Config) -> Error {
        let (path, met, directory) = (&config.path, self.cluster, config.directory.clone());
        let cause = match self.cause {
            Cause::OtherCluster(own) => {
                return Error::Stranger(Stranger {
                    directory,
                    own,
                    met,
                    witness: format!("the coordinator's path {path} belongs"),
                    settings: SETTINGS,
                });
            }
            Cause::Unproven => {
                return Error::Unwelcome(format!(
                    "{} holds data but names no cluster, and nothing shows that it belongs to \
                     cluster {met}, which has the coordinator's path {path}. Nothing was changed. \
                     Give this server its own directory back, or correct {SETTINGS}; to join \
                     cluster {met}, move this directory away and start with an empty one",
                    directory.display()
                ));
            }
            Cause::NotLatest => {
                return Error::Unwelcome(format!(
                    "{} is not the latest directory of any member of cluster {met}, which has the \
                     coordinator's path {path}: it is a backup or a copy, or its replica was \
                     replaced. Nothing was changed. Give this server its own directory back, or \
                     correct {SETTINGS}; to join cluster {met}, move this directory away and start \
                     with an empty one. Only if the coordinator or every replica was restored from \
                     a backup, stop all replicas and start them on a new zkPath",
                    directory.display()
                ));
            }
            Cause::OtherKind(kind) => format!("it is a cluster of {kind} servers"),
            Cause::OtherSize(replicas) => {
                format!("it has {replicas} replicas, not {}", config.replicas)
            }
            Cause::OtherGroup(name) => format!("its servers all have another name, {name:?}"),
            Cause::Taken => "its only replica has another address or directory".into(),
            Cause::Master(cause) => format!("its master refuses this server: {cause}"),
        };
        Error::Unwelcome(format!(
            "{} cannot join cluster {met}, which has the coordinator's path {path}: {cause}. \
             Nothing was changed. A cluster of its own needs a path of its own (zkPath)",
            directory.display()
        ))
    }
}
