//! What a client sends.

use bytes::{Bytes, BytesMut};

use super::jute::{Jute, WireError, put, record, take};
use super::{Acl, CreateMode, WatchKind, Zxid, operation as op};

/// One request of a session. A `version` must match the node's, or be [`ANY_VERSION`](super::ANY_VERSION).
/// A `watch` asks for one notification of the next change to what was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "the fields repeat from variant to variant, and are explained above"
)]
pub enum Request {
    /// Creates a node. Data of `None` is Java's null, which differs from empty.
    Create {
        path: String,
        data: Option<Bytes>,
        acl: Vec<Acl>,
        mode: CreateMode,
        with_stat: bool,
    },
    /// Deletes a node without children.
    Delete { path: String, version: i32 },
    /// Replaces a node's data.
    SetData {
        path: String,
        data: Option<Bytes>,
        version: i32,
    },
    /// Replaces a node's access list; `version` is that of the list.
    SetAcl {
        path: String,
        acl: Vec<Acl>,
        version: i32,
    },
    /// Fails unless the node has this version; for use in a multi.
    Check { path: String, version: i32 },
    /// Creates, deletes, sets and checks that take effect together or not at all.
    Multi(Vec<Request>),
    /// Reads a node's stat. Its watch is set even if the node does not exist.
    Exists { path: String, watch: bool },
    /// Reads a node's data and stat.
    GetData { path: String, watch: bool },
    /// Lists a node's children.
    GetChildren {
        path: String,
        watch: bool,
        with_stat: bool,
    },
    /// Reads a node's access list and stat.
    GetAcl { path: String },
    /// Reads of data and children, all from one state.
    MultiRead(Vec<Request>),
    /// Lists the session's ephemeral nodes whose paths start with `prefix`.
    GetEphemerals { prefix: String },
    /// Counts the nodes below a node.
    CountDescendants { path: String },
    /// Waits until the server has every write that finished before this request.
    Sync { path: String },
    /// Sets a watch that stays after it fires; a recursive one covers the subtree.
    AddWatch { path: String, recursive: bool },
    /// Fails unless such a watch is set.
    CheckWatches { path: String, kind: WatchKind },
    /// Removes watches.
    RemoveWatches { path: String, kind: WatchKind },
    /// Restores watches on a new connection.
    SetWatches(Box<WatchList>),
    /// Adds an identity to the connection.
    Auth { scheme: String, credentials: Bytes },
    /// Lists the connection's identities.
    WhoAmI,
    /// Keeps the session alive.
    Ping,
    /// Ends the session and deletes its ephemeral nodes.
    Close,
}

/// The watches that a client held when it lost its connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchList {
    /// The last transaction that the client saw; later changes fire at once.
    pub since: Zxid,
    /// Watches on the data of nodes that existed.
    pub data: Vec<String>,
    /// Watches on nodes that did not exist.
    pub absent: Vec<String>,
    /// Watches on the children of nodes.
    pub children: Vec<String>,
    /// Watches that stay after they fire.
    pub persistent: Vec<String>,
    /// Those that also cover a subtree.
    pub recursive: Vec<String>,
}

/// Stands before each part of a multi, and once more, with `done`, after the last.
pub(super) struct PartHeader {
    pub(super) operation: i32,
    pub(super) done: bool,
    pub(super) error: i32,
}

record!(PartHeader {
    operation,
    done,
    error
});

impl PartHeader {
    pub(super) const END: Self = Self {
        operation: op::ERROR,
        done: true,
        error: -1,
    };
}

impl Request {
    /// Creates a node that anyone may use.
    pub fn create(path: impl Into<String>, data: impl Into<Bytes>, mode: CreateMode) -> Self {
        let (path, data) = (path.into(), Some(data.into()));
        Self::Create {
            path,
            data,
            acl: Acl::open(),
            mode,
            with_stat: false,
        }
    }

    /// Replaces a node's data.
    pub fn set_data(path: impl Into<String>, data: impl Into<Bytes>, version: i32) -> Self {
        Self::SetData {
            path: path.into(),
            data: Some(data.into()),
            version,
        }
    }

    /// Whether it goes through the log. The others are answered by the server that gets them.
    pub(crate) fn is_ordered(&self) -> bool {
        matches!(
            self,
            Self::Create { .. }
                | Self::Delete { .. }
                | Self::SetData { .. }
                | Self::SetAcl { .. }
                | Self::Check { .. }
                | Self::Multi(_)
                | Self::Sync { .. }
                | Self::Close
        )
    }

    pub(crate) fn operation(&self) -> i32 {
        match self {
            Self::Create {
                mode: CreateMode::Container,
                ..
            } => op::CREATE_CONTAINER,
            Self::Create {
                with_stat: true, ..
            } => op::CREATE_WITH_STAT,
            Self::Create { .. } => op::CREATE,
            Self::Delete { .. } => op::DELETE,
            Self::SetData { .. } => op::SET_DATA,
            Self::SetAcl { .. } => op::SET_ACL,
            Self::Check { .. } => op::CHECK,
            Self::Multi(_) => op::MULTI,
            Self::Exists { .. } => op::EXISTS,
            Self::GetData { .. } => op::GET_DATA,
            Self::GetChildren {
                with_stat: true, ..
            } => op::GET_CHILDREN_WITH_STAT,
            Self::GetChildren { .. } => op::GET_CHILDREN,
            Self::GetAcl { .. } => op::GET_ACL,
            Self::MultiRead(_) => op::MULTI_READ,
            Self::GetEphemerals { .. } => op::GET_EPHEMERALS,
            Self::CountDescendants { .. } => op::COUNT_DESCENDANTS,
            Self::Sync { .. } => op::SYNC,
            Self::AddWatch { .. } => op::ADD_WATCH,
            Self::CheckWatches { .. } => op::CHECK_WATCHES,
            Self::RemoveWatches { .. } => op::REMOVE_WATCHES,
            // Servers before 3.6 know only the short form.
            Self::SetWatches(list) if list.persistent.is_empty() && list.recursive.is_empty() => {
                op::SET_WATCHES
            }
            Self::SetWatches(_) => op::SET_ALL_WATCHES,
            Self::Auth { .. } => op::AUTH,
            Self::WhoAmI => op::WHO_AM_I,
            Self::Ping => op::PING,
            Self::Close => op::CLOSE,
        }
    }

    fn put_body(&self, output: &mut BytesMut) {
        match self {
            Self::Create {
                path,
                data,
                acl,
                mode,
                ..
            } => put!(output; path, data, acl, mode),
            Self::Delete { path, version } | Self::Check { path, version } => {
                put!(output; path, version)
            }
            Self::SetData {
                path,
                data,
                version,
            } => put!(output; path, data, version),
            Self::SetAcl { path, acl, version } => put!(output; path, acl, version),
            Self::Multi(parts) | Self::MultiRead(parts) => {
                for part in parts {
                    PartHeader {
                        operation: part.operation(),
                        done: false,
                        error: -1,
                    }
                    .put(output);
                    part.put_body(output);
                }
                PartHeader::END.put(output);
            }
            Self::Exists { path, watch }
            | Self::GetData { path, watch }
            | Self::GetChildren { path, watch, .. } => {
                put!(output; path, watch);
            }
            Self::GetAcl { path }
            | Self::GetEphemerals { prefix: path }
            | Self::CountDescendants { path }
            | Self::Sync { path } => path.put(output),
            Self::AddWatch { path, recursive } => put!(output; path, i32::from(*recursive)),
            Self::CheckWatches { path, kind } | Self::RemoveWatches { path, kind } => {
                put!(output; path, kind)
            }
            Self::SetWatches(list) => {
                put!(output; list.since, list.data, list.absent, list.children);
                if self.operation() == op::SET_ALL_WATCHES {
                    put!(output; list.persistent, list.recursive);
                }
            }
            Self::Auth {
                scheme,
                credentials,
            } => put!(output; 0i32, scheme, credentials),
            Self::WhoAmI | Self::Ping | Self::Close => {}
        }
    }

    fn take_body(operation: i32, input: &mut Bytes) -> Result<Self, WireError> {
        Ok(match operation {
            op::CREATE | op::CREATE_WITH_STAT | op::CREATE_CONTAINER => Self::Create {
                path: take(input)?,
                data: take(input)?,
                acl: take(input)?,
                mode: take(input)?,
                with_stat: operation != op::CREATE,
            },
            op::DELETE => Self::Delete {
                path: take(input)?,
                version: take(input)?,
            },
            op::SET_DATA => Self::SetData {
                path: take(input)?,
                data: take(input)?,
                version: take(input)?,
            },
            op::SET_ACL => Self::SetAcl {
                path: take(input)?,
                acl: take(input)?,
                version: take(input)?,
            },
            op::CHECK => Self::Check {
                path: take(input)?,
                version: take(input)?,
            },
            op::MULTI => Self::Multi(take_parts(input, &op::MULTI_PARTS)?),
            op::EXISTS => Self::Exists {
                path: take(input)?,
                watch: take(input)?,
            },
            op::GET_DATA => Self::GetData {
                path: take(input)?,
                watch: take(input)?,
            },
            op::GET_CHILDREN | op::GET_CHILDREN_WITH_STAT => Self::GetChildren {
                path: take(input)?,
                watch: take(input)?,
                with_stat: operation == op::GET_CHILDREN_WITH_STAT,
            },
            op::GET_ACL => Self::GetAcl { path: take(input)? },
            op::MULTI_READ => Self::MultiRead(take_parts(input, &op::MULTI_READ_PARTS)?),
            op::GET_EPHEMERALS => Self::GetEphemerals {
                prefix: take(input)?,
            },
            op::COUNT_DESCENDANTS => Self::CountDescendants { path: take(input)? },
            op::SYNC => Self::Sync { path: take(input)? },
            op::ADD_WATCH => Self::AddWatch {
                path: take(input)?,
                recursive: match i32::take(input)? {
                    0 => false,
                    1 => true,
                    mode => return Err(WireError::Code(mode)),
                },
            },
            op::CHECK_WATCHES => Self::CheckWatches {
                path: take(input)?,
                kind: take(input)?,
            },
            op::REMOVE_WATCHES => Self::RemoveWatches {
                path: take(input)?,
                kind: take(input)?,
            },
            op::SET_WATCHES | op::SET_ALL_WATCHES => {
                let mut list = WatchList {
                    since: take(input)?,
                    data: take(input)?,
                    absent: take(input)?,
                    children: take(input)?,
                    ..WatchList::default()
                };
                if operation == op::SET_ALL_WATCHES {
                    list.persistent = take(input)?;
                    list.recursive = take(input)?;
                }
                Self::SetWatches(Box::new(list))
            }
            op::AUTH => {
                let _unused_type = i32::take(input)?;
                Self::Auth {
                    scheme: take(input)?,
                    credentials: take(input)?,
                }
            }
            op::WHO_AM_I => Self::WhoAmI,
            op::PING => Self::Ping,
            op::CLOSE => Self::Close,
            _ => return Err(WireError::Code(operation)),
        })
    }
}

/// A multi is never among the `allowed` parts, which bounds the recursion.
fn take_parts(input: &mut Bytes, allowed: &[i32]) -> Result<Vec<Request>, WireError> {
    let mut parts = Vec::new();
    loop {
        let header = PartHeader::take(input)?;
        if header.done {
            return Ok(parts);
        }
        if !allowed.contains(&header.operation) {
            return Err(WireError::Code(header.operation));
        }
        parts.push(Request::take_body(header.operation, input)?);
    }
}

/// The operation code and the body: all of a frame but the request's number.
impl Jute for Request {
    fn put(&self, output: &mut BytesMut) {
        self.operation().put(output);
        self.put_body(output);
    }

    fn take(input: &mut Bytes) -> Result<Self, WireError> {
        let operation = take(input)?;
        Self::take_body(operation, input)
    }
}
