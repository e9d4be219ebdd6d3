//! What a server answers. A response does not name its operation: the client remembers it.

use bytes::{Bytes, BytesMut};

use super::jute::{Jute, WireError, put, take};
use super::request::PartHeader;
use super::{Acl, ErrorCode, Identity, Stat, operation as op};

/// The answer to a request that was not refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Response {
    /// Success, with nothing to tell.
    Done,
    /// The node is deleted.
    Deleted,
    /// The node has the version.
    Checked,
    /// The new node's path, and its stat if asked for.
    Created(String, Option<Stat>),
    /// The node's stat, after any change.
    Stat(Stat),
    /// The node's data and stat.
    Data(Option<Bytes>, Stat),
    /// The names of the node's children, and its stat if asked for.
    Children(Vec<String>, Option<Stat>),
    /// The node's access list and stat.
    Acl(Vec<Acl>, Stat),
    /// One outcome for each part. In a multi that writes, all succeed or all fail.
    Multi(Vec<Result<Response, ErrorCode>>),
    /// The paths of the session's ephemeral nodes.
    Ephemerals(Vec<String>),
    /// The number of nodes below the node.
    Descendants(i32),
    /// The server has caught up; the path is the request's.
    Synced(String),
    /// The watch is set.
    Watching,
    /// The connection's identities.
    Identities(Vec<Identity>),
}

impl Response {
    pub(crate) fn put(&self, output: &mut BytesMut) {
        match self {
            Self::Done | Self::Deleted | Self::Checked => {}
            Self::Created(path, stat) => {
                path.put(output);
                stat.iter().for_each(|stat| stat.put(output));
            }
            Self::Stat(stat) => stat.put(output),
            Self::Data(data, stat) => put!(output; data, stat),
            Self::Children(names, stat) => {
                names.put(output);
                stat.iter().for_each(|stat| stat.put(output));
            }
            Self::Acl(acl, stat) => put!(output; acl, stat),
            Self::Multi(parts) => {
                parts.iter().for_each(|part| put_part(part, output));
                PartHeader::END.put(output);
            }
            Self::Ephemerals(paths) => paths.put(output),
            Self::Descendants(count) => count.put(output),
            Self::Synced(path) => path.put(output),
            Self::Watching => 0i32.put(output),
            Self::Identities(identities) => identities.put(output),
        }
    }

    pub(crate) fn take(operation: i32, input: &mut Bytes) -> Result<Self, WireError> {
        Ok(match operation {
            op::CREATE => Self::Created(take(input)?, None),
            op::CREATE_WITH_STAT | op::CREATE_CONTAINER => {
                Self::Created(take(input)?, Some(take(input)?))
            }
            op::DELETE => Self::Deleted,
            op::CHECK => Self::Checked,
            op::EXISTS | op::SET_DATA | op::SET_ACL => Self::Stat(take(input)?),
            op::GET_DATA => Self::Data(take(input)?, take(input)?),
            op::GET_CHILDREN => Self::Children(take(input)?, None),
            op::GET_CHILDREN_WITH_STAT => Self::Children(take(input)?, Some(take(input)?)),
            op::GET_ACL => Self::Acl(take(input)?, take(input)?),
            op::MULTI | op::MULTI_READ => Self::Multi(take_parts(input)?),
            op::GET_EPHEMERALS => Self::Ephemerals(take(input)?),
            op::COUNT_DESCENDANTS => Self::Descendants(take(input)?),
            op::SYNC => Self::Synced(take(input)?),
            op::ADD_WATCH => Self::Watching,
            op::WHO_AM_I => Self::Identities(take(input)?),
            _ => Self::Done,
        })
    }
}

fn put_part(part: &Result<Response, ErrorCode>, output: &mut BytesMut) {
    let operation = match part {
        Ok(Response::Created(_, None)) => op::CREATE,
        Ok(Response::Created(_, Some(_))) => op::CREATE_WITH_STAT,
        Ok(Response::Deleted) => op::DELETE,
        Ok(Response::Stat(_)) => op::SET_DATA,
        Ok(Response::Data(..)) => op::GET_DATA,
        Ok(Response::Children(..)) => op::GET_CHILDREN,
        Ok(_) => op::CHECK,
        Err(_) => op::ERROR,
    };
    let error = part.as_ref().err().map_or(0, |code| *code as i32);
    PartHeader {
        operation,
        done: false,
        error,
    }
    .put(output);
    match part {
        Ok(response) => response.put(output),
        Err(code) => code.put(output),
    }
}

fn take_parts(input: &mut Bytes) -> Result<Vec<Result<Response, ErrorCode>>, WireError> {
    let mut parts = Vec::new();
    loop {
        let header = PartHeader::take(input)?;
        parts.push(match header.operation {
            _ if header.done => return Ok(parts),
            op::ERROR => Err(ErrorCode::lenient(take(input)?)),
            op::MULTI | op::MULTI_READ => return Err(WireError::Code(header.operation)),
            operation => Ok(Response::take(operation, input)?),
        });
    }
}
