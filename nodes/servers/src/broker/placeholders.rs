//! Spring's `${name}` and `${name:default}`, and the properties files that fill them.

use std::{collections::BTreeMap, path::Path};

use super::document::Document;
use crate::{
    Remark,
    files::{Source, expand_home},
};

/// How often a value may refer to another, and how long it may grow by that.
const DEPTH_LIMIT: usize = 8;
const LENGTH_LIMIT: usize = 64 << 10;
const LOOKUP_LIMIT: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct Placeholders(BTreeMap<String, String>);

impl Placeholders {
    /// What ActiveMQ's start script defines, for a configuration in `directory`.
    pub(super) fn new(directory: &Path) -> Self {
        let base = directory
            .parent()
            .filter(|_| directory.ends_with("conf"))
            .unwrap_or(directory);
        let mut values = BTreeMap::new();
        for (name, usual) in [
            ("activemq.conf", directory.display().to_string()),
            ("activemq.home", base.display().to_string()),
            ("activemq.base", "${activemq.home}".into()),
            ("activemq.data", "${activemq.base}/data".into()),
        ] {
            let variable = name.to_uppercase().replace('.', "_");
            values.insert(name.into(), std::env::var(variable).unwrap_or(usual));
        }
        values.extend(
            std::env::home_dir().map(|home| ("user.home".into(), home.display().to_string())),
        );
        Self(values)
    }

    /// Reads the files that the document's `PropertyPlaceholderConfigurer` beans name.
    pub(super) fn load(document: &Document<'_>, directory: &Path) -> Result<(), Remark> {
        let beans = document.root().all(&["bean"]).into_iter();
        for bean in beans.filter(|it| it.raw("class").contains("PlaceholderConfigurer")) {
            if bean.raw("class").contains("Encryptable") {
                return Err(bean.remark("encrypted properties are not implemented; use a plain file that only the broker can read"));
            }
            bean.dismiss();
            let locations = bean
                .descendants()
                .filter(|it| matches!(it.raw("name"), "location" | "locations"));
            for value in locations.flat_map(|it| it.descendants()) {
                let text = if value.name() == "value" {
                    value.text()
                } else {
                    value.raw("value").to_owned()
                };
                for location in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
                    let location = value.expand(location)?;
                    let path = location
                        .trim_start_matches("file:")
                        .trim_start_matches("classpath:");
                    let path =
                        directory.join(expand_home(path).map_err(|cause| value.remark(cause))?);
                    if !path.exists() {
                        return Err(value.remark(format!(
                            "the properties file {} does not exist",
                            path.display()
                        )));
                    }
                    let properties = Source::read(&path)?.properties()?.into_iter();
                    document
                        .placeholders
                        .borrow_mut()
                        .0
                        .extend(properties.map(|it| (it.key, it.value)));
                }
            }
        }
        Ok(())
    }

    /// The error is a message for the user.
    pub(super) fn expand(&self, text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        self.expand_into(&mut expanded, text, 0, &mut 0)
            .map(|()| expanded)
    }

    fn expand_into(
        &self,
        out: &mut String,
        mut text: &str,
        depth: usize,
        lookups: &mut usize,
    ) -> Result<(), String> {
        while let Some((before, rest)) = text.split_once("${") {
            // As in Spring, a `${` that is never closed is plain text.
            let Some((inside, after)) = rest.split_once('}') else {
                break;
            };
            let (name, default) = inside
                .split_once(':')
                .map_or((inside, None), |(name, default)| (name, Some(default)));
            let value = self
                .0
                .get(name)
                .cloned()
                .or_else(|| std::env::var(name).ok())
                .or(default.map(String::from));
            let value = value.ok_or_else(|| {
                format!("${{{name}}} is in no properties file, and not in the environment")
            })?;
            *lookups += 1;
            if depth == DEPTH_LIMIT || out.len() > LENGTH_LIMIT || *lookups > LOOKUP_LIMIT {
                return Err(format!(
                    "${{{name}}} refers to itself, or to too many others"
                ));
            }
            out.push_str(before);
            self.expand_into(out, &value, depth + 1, lookups)?;
            text = after;
        }
        out.push_str(text);
        Ok(())
    }
}
