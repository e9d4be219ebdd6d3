//! Events that a fault can wait for. Uniform timing almost never hits a window of a millisecond.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{UnknownName, find_name};

/// Something that a process does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Happening {
    /// It starts to look for a leader.
    Electing,
    /// It starts to catch up.
    CatchingUp,
    /// It starts to follow.
    Following,
    /// It wins an election.
    Elected,
    /// It starts to serve as leader.
    Leading,
    /// It begins to sync a file.
    Sync,
    /// It has created a file.
    Create,
    /// It has renamed a file.
    Rename,
    /// It has shortened a file.
    Truncate,
    /// It has removed a file.
    Remove,
    /// A client beside it starts an operation of the load. Only the service that clients use has this.
    Operation,
}

impl Happening {
    /// Every happening.
    pub const ALL: &[Self] = &[
        Self::Electing,
        Self::CatchingUp,
        Self::Following,
        Self::Elected,
        Self::Leading,
        Self::Sync,
        Self::Create,
        Self::Rename,
        Self::Truncate,
        Self::Remove,
        Self::Operation,
    ];

    /// Whether it is something done to a file.
    pub fn is_of_files(self) -> bool {
        match self {
            Self::Electing | Self::CatchingUp | Self::Following | Self::Elected | Self::Leading => {
                false
            }
            Self::Operation => false,
            Self::Sync | Self::Create | Self::Rename | Self::Truncate | Self::Remove => true,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Electing => "electing",
            Self::CatchingUp => "catching-up",
            Self::Following => "following",
            Self::Elected => "elected",
            Self::Leading => "leading",
            Self::Sync => "sync",
            Self::Create => "create",
            Self::Rename => "rename",
            Self::Truncate => "truncate",
            Self::Remove => "remove",
            Self::Operation => "operation",
        }
    }
}

/// A happening in any process of one service, such as `broker:catching-up`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cue {
    /// The service's name.
    pub service: String,
    /// What one of its processes does.
    pub happening: Happening,
}

impl Cue {
    /// The cue with these fields.
    pub fn new(service: &str, happening: Happening) -> Self {
        let service = service.to_owned();
        Self { service, happening }
    }

    /// Every cue of a cluster that runs `services`, of which clients use the last.
    pub fn all(services: &[&str]) -> Vec<Self> {
        let of = |service| Happening::ALL.iter().map(move |it| Self::new(service, *it));
        let mut all = Vec::from_iter(services.iter().copied().flat_map(of));
        all.retain(|it| {
            it.happening != Happening::Operation || services.last() == Some(&&*it.service)
        });
        all
    }

    /// Reads a cue of a cluster that runs `services`.
    pub fn parse(text: &str, services: &[&str]) -> Result<Self, UnknownName> {
        let valid = Self::all(services).into_iter();
        find_name("event", text, valid.map(|it| (it.to_string(), it)))
    }
}

impl fmt::Display for Cue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.service, self.happening.name())
    }
}

impl Serialize for Cue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
