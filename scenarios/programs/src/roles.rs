//! The key `roles`: patterns that tell a server's role from its output.

use caplab_core::{ScenarioError, Table};
use caplab_env::Role;
use caplab_faults::Happening;
use regex_lite::Regex;

/// Of two patterns that match one line, the first here counts.
const ROLES: [(&str, Role, Happening); 3] = [
    ("leader", Role::Leader, Happening::Leading),
    ("follower", Role::Follower, Happening::Following),
    ("electing", Role::Electing, Happening::Electing),
];

pub(crate) struct Patterns(Vec<(Regex, Role, Happening)>);

impl Patterns {
    pub(crate) fn read(server: &Table) -> Result<Option<Self>, ScenarioError> {
        if !server.has("roles") {
            return Ok(None);
        }
        let (table, mut patterns) = (server.table("roles")?, Vec::new());
        if !table.has("leader") {
            return Err(table.missing("leader", "roles = { leader = \"became leader\" }"));
        }
        for (key, role, happening) in ROLES {
            let Some(text) = table.text(key)? else {
                continue;
            };
            let pattern = Regex::new(text).map_err(|cause| {
                table.error(
                    key,
                    format!("`{key}` must be a regular expression: {cause}"),
                )
            })?;
            if pattern.is_match("") {
                return Err(table.error(key, format!("`{key}` matches even an empty line")));
            }
            patterns.push((pattern, role, happening));
        }
        Ok(Some(Self(patterns)))
    }

    pub(crate) fn role_in(&self, line: &str) -> Option<Role> {
        self.0.iter().find(|it| it.0.is_match(line)).map(|it| it.1)
    }

    pub(crate) fn happenings(&self) -> impl Iterator<Item = Happening> {
        self.0.iter().map(|it| it.2)
    }
}
