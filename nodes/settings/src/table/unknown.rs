//! A key is valid if someone has asked for it. Any other is refused, with the nearest that is.

use toml::Value;

use super::{Read, Table};
use crate::UnknownName;

impl Table {
    /// Refuses any key, here or below, that nobody has asked for.
    pub fn refuse_unknown_keys(&self) -> Read<()> {
        let asked = self.shared.asked.borrow();
        let valid = asked.get(&self.path).cloned().unwrap_or_default();
        for (key, value) in self.entries().into_iter().flatten() {
            if !valid.contains(key) {
                let homes = asked
                    .iter()
                    .filter(|(path, keys)| path.len() < 2 && keys.contains(key));
                // Of several tables with such a key, the user more likely means one that the file has.
                let document = &self.shared.source.document;
                let home = homes.min_by_key(|(path, _)| {
                    path.first().is_some_and(|it| !document.contains_key(it))
                });
                return Err(match home.map(|(path, _)| path.first()) {
                    Some(Some(table)) => self.error(
                        key,
                        format!("unknown key `{key}` here; did you mean `{table}.{key}`?"),
                    ),
                    Some(None) => self.error(
                        key,
                        format!(
                            "unknown key `{key}` here; it belongs at the top, before any table"
                        ),
                    ),
                    None => self.error(key, UnknownName::new("key", key, valid)),
                });
            }
            let child = self.child(key);
            match value {
                Value::Table(_) => child.refuse_unknown_keys()?,
                Value::Array(items) => (0..items.len())
                    .try_for_each(|it| child.child(&it.to_string()).refuse_unknown_keys())?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A reader of the same file whose questions do not count, for trying something out.
    pub fn apart(&self) -> Self {
        Self::top(self.shared.source.clone())
    }

    /// The keys of this table that have been asked for.
    pub fn asked_keys(&self) -> Vec<String> {
        let asked = self.shared.asked.borrow();
        Vec::from_iter(asked.get(&self.path).into_iter().flatten().cloned())
    }

    /// The names of the top-level tables that have been asked for.
    pub fn asked_tables(&self) -> Vec<String> {
        let asked = self.shared.asked.borrow();
        asked
            .keys()
            .filter(|path| path.len() == 1)
            .flatten()
            .cloned()
            .collect()
    }

    /// Takes as valid what `other` was asked about the top-level table `name`.
    pub fn adopt(&self, other: &Self, name: &str) {
        self.has(name);
        let path = vec![name.to_owned()];
        let keys = other
            .shared
            .asked
            .borrow()
            .get(&path)
            .cloned()
            .unwrap_or_default();
        self.shared
            .asked
            .borrow_mut()
            .entry(path)
            .or_default()
            .extend(keys);
    }
}
