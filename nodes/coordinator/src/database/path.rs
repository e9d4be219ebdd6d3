//! Paths of nodes.

use std::rc::Rc;

use crate::wire::ErrorCode;

/// A node's full path, shared between the tree's indexes.
pub(crate) type Path = Rc<str>;

/// Holds the ensemble's configuration.
pub(super) const CONFIG: &str = "/zookeeper/config";

/// The nodes that every tree starts with, parents first. They cannot be deleted.
pub(super) const BUILT_IN: [&str; 4] = ["/", "/zookeeper", CONFIG, "/zookeeper/quota"];

/// A node below this would set a quota, which nothing here would count or enforce.
pub(super) const QUOTAS: &str = "/zookeeper/quota/";

/// Accepts what ZooKeeper does: absolute, with no empty, `.` or `..` part and no unprintable character.
pub(crate) fn validate(path: &str) -> Result<(), ErrorCode> {
    let forbidden = |character: char| {
        character.is_control() || matches!(character, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
    };
    let valid = match path.strip_prefix('/') {
        Some("") => true,
        Some(rest) => {
            !rest.contains(forbidden)
                && (rest.as_bytes().split(|it| *it == b'/'))
                    .all(|name| !matches!(name, b"" | b"." | b".."))
        }
        None => false,
    };
    valid.then_some(()).ok_or(ErrorCode::BadArguments)
}

/// The path above, which the root lacks.
pub(crate) fn parent(path: &str) -> Option<&str> {
    match path.bytes().rposition(|it| it == b'/')? {
        0 if path.len() == 1 => None,
        0 => Some("/"),
        slash => Some(&path[..slash]),
    }
}

/// The last part of a path.
pub(super) fn name(path: &str) -> &str {
    let slash = path.bytes().rposition(|it| it == b'/');
    slash.map_or(path, |it| &path[it + 1..])
}
