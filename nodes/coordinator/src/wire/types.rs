//! The values that requests and responses are made of.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

use super::jute::{Jute, WireError, record};

/// A transaction's place in the ensemble's history: its leader's epoch above a 32-bit counter.
pub type Zxid = u64;

/// A session's identifier.
pub type SessionId = u64;

/// In place of a version: whichever the node has.
pub const ANY_VERSION: i32 = -1;

/// What the ensemble keeps about a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stat {
    /// The transaction that created the node (`czxid`).
    pub created_zxid: Zxid,
    /// The transaction that last set its data (`mzxid`).
    pub modified_zxid: Zxid,
    /// A server's wall clock at creation, in Unix milliseconds.
    pub created_ms: i64,
    /// A server's wall clock when the data was last set.
    pub modified_ms: i64,
    /// How often the data was set.
    pub version: i32,
    /// How often a child was created or deleted.
    pub children_version: i32,
    /// How often the access list was set.
    pub acl_version: i32,
    /// The session that an ephemeral node ends with; otherwise 0.
    pub ephemeral_owner: SessionId,
    /// The length of the data.
    pub data_length: i32,
    /// The number of children.
    pub children: i32,
    /// The transaction that last created or deleted a child (`pzxid`).
    pub children_zxid: Zxid,
}

record!(Stat {
    created_zxid,
    modified_zxid,
    created_ms,
    modified_ms,
    version,
    children_version,
    acl_version,
    ephemeral_owner,
    data_length,
    children,
    children_zxid,
});

/// Someone, as an access scheme names them: `world:anyone`, `ip:10.0.0.0/8`, `digest:user:hash`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// `world`, `auth`, `digest` or `ip`.
    pub scheme: Cow<'static, str>,
    /// The name within the scheme.
    pub id: Cow<'static, str>,
}

record!(Identity { scheme, id });

impl Identity {
    /// `world:anyone`.
    pub const ANYONE: Self = Self {
        scheme: Cow::Borrowed("world"),
        id: Cow::Borrowed("anyone"),
    };

    /// The identity `scheme:id`.
    pub fn new(scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self {
            scheme: Cow::Owned(scheme.into()),
            id: Cow::Owned(id.into()),
        }
    }
}

/// One entry of a node's access list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Acl {
    /// The permission bits granted.
    pub permissions: i32,
    /// To whom.
    pub identity: Identity,
}

record!(Acl {
    permissions,
    identity
});

impl Acl {
    /// Read the data and list the children.
    pub const READ: i32 = 1;
    /// Set the data.
    pub const WRITE: i32 = 2;
    /// Create a child.
    pub const CREATE: i32 = 4;
    /// Delete a child.
    pub const DELETE: i32 = 8;
    /// Set the access list.
    pub const ADMIN: i32 = 16;
    /// Every permission.
    pub const ALL: i32 = 31;

    /// Grants `permissions` to `identity`.
    pub fn new(permissions: i32, identity: Identity) -> Self {
        Self {
            permissions,
            identity,
        }
    }

    /// The list that lets anyone do anything.
    pub fn open() -> Vec<Self> {
        vec![Self::new(Self::ALL, Identity::ANYONE)]
    }
}

/// Declares an enum that travels as a 32-bit code. Each description is its doc and its `Display`.
macro_rules! coded {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $code:literal: $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $(#[doc = $text] $variant = $code,)*
        }

        impl $name {
            /// What it means, as it is displayed.
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub(crate) fn from_code(code: i32) -> Result<Self, WireError> {
                match code {
                    $($code => Ok(Self::$variant),)*
                    _ => Err(WireError::Code(code)),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str(self.description())
            }
        }

        impl Jute for $name {
            fn put(&self, output: &mut BytesMut) {
                (*self as i32).put(output);
            }

            fn take(input: &mut Bytes) -> Result<Self, WireError> {
                Self::from_code(i32::take(input)?)
            }
        }
    };
}

coded! {
    /// How long a node lives, and whether a counter is added to its name.
    CreateMode {
        Persistent = 0: "lasts until deleted",
        Ephemeral = 1: "ends with its session",
        PersistentSequential = 2: "numbered, and lasts until deleted",
        EphemeralSequential = 3: "numbered, and ends with its session",
        Container = 4: "ends some time after its last child",
    }
}

impl CreateMode {
    pub(crate) fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }

    pub(crate) fn is_sequential(self) -> bool {
        matches!(self, Self::PersistentSequential | Self::EphemeralSequential)
    }
}

coded! {
    /// What happened to a watched node.
    Change {
        Created = 1: "the node was created",
        Deleted = 2: "the node was deleted",
        Data = 3: "its data was set",
        Children = 4: "a child was created or deleted",
    }
}

coded! {
    /// Which watches on a path a request means.
    WatchKind {
        Children = 1: "the one-shot watch on its children",
        Data = 2: "the one-shot watch on its data or existence",
        Any = 3: "all of them",
        Persistent = 4: "the persistent watch",
        Recursive = 5: "the persistent watch on its subtree",
    }
}

coded! {
    /// A server's reason for refusing a request.
    ErrorCode {
        RolledBack = 0: "undone, because a later operation of the multi failed",
        System = -1: "the server failed",
        Skipped = -2: "not tried, because an earlier operation of the multi failed",
        ConnectionLoss = -4: "the server lost its leader",
        Marshalling = -5: "the request could not be decoded",
        Unimplemented = -6: "the server does not implement this",
        Timeout = -7: "the server timed out",
        BadArguments = -8: "an argument is invalid",
        NoNode = -101: "the node does not exist",
        NoAuth = -102: "the access list forbids this",
        BadVersion = -103: "the node has another version",
        NoChildrenForEphemerals = -108: "an ephemeral node cannot have children",
        NodeExists = -110: "the node already exists",
        NotEmpty = -111: "the node has children",
        SessionExpired = -112: "the session has expired",
        InvalidAcl = -114: "the access list is invalid",
        AuthFailed = -115: "authentication failed",
        SessionMoved = -118: "the session has moved to another connection",
        NotReadOnly = -119: "the server is read-only",
        NoWatcher = -121: "there is no such watch",
        QuotaExceeded = -125: "a quota is exceeded",
        Throttled = -127: "the server is overloaded",
    }
}

impl std::error::Error for ErrorCode {}

impl ErrorCode {
    /// Later servers add codes; one that we do not know is no reason to drop a session.
    pub(crate) fn lenient(code: i32) -> Self {
        Self::from_code(code).unwrap_or(Self::System)
    }
}
