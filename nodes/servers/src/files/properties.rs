//! The lines of a properties file, such as `zoo.cfg`, as numbers, flags and warnings.

use std::{
    collections::BTreeMap,
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::{
    Property, Source,
    dialect::{Dialect, Verdict},
    expand_home, utf8,
};
use crate::{Error, Remark};

/// The implemented settings that are still to be read, and the warnings so far.
pub(crate) struct Settings<'a> {
    pub(crate) source: &'a Source,
    dialect: &'a Dialect,
    unread: BTreeMap<String, Property>,
    warnings: Vec<Remark>,
}

impl<'a> Settings<'a> {
    pub(crate) fn new(source: &'a Source, dialect: &'a Dialect) -> Result<Self, Remark> {
        let mut settings = Self {
            source,
            dialect,
            unread: BTreeMap::new(),
            warnings: Vec::new(),
        };
        for mut setting in source.properties()? {
            setting.key = setting
                .key
                .trim()
                .trim_start_matches(dialect.optional_prefix)
                .into();
            setting.value = setting.value.trim().into();
            if let Some(slip) = dialect.slip(&setting) {
                return Err(settings.mistake(&setting, slip));
            }
            if !setting.key.is_empty() {
                settings.insert(setting)?;
            }
        }
        let foreign = settings
            .unread
            .extract_if(.., |key, _| !dialect.is_implemented(key));
        let mut foreign: Vec<_> = foreign.map(|(_, setting)| setting).collect();
        foreign.sort_by_key(|setting| setting.line);
        for setting in foreign {
            match dialect.judge(&setting.key, &setting.value) {
                Verdict::Satisfied => {}
                Verdict::Ignored(message) => settings.warn(&setting, message),
                Verdict::Refused(message) => return Err(settings.mistake(&setting, message)),
            }
        }
        Ok(settings)
    }

    /// The last of two lines with one key counts, as in the originals. For a server, though, that
    /// would shrink the ensemble, and its quorum with it.
    fn insert(&mut self, setting: Property) -> Result<(), Remark> {
        let key = &setting.key;
        if let Some(earlier) = self.unread.get(key).filter(|it| it.value != setting.value) {
            let repeated = format!("{key} is also on line {}", earlier.line);
            if self.dialect.lists_a_server(key) {
                let message = format!("{repeated}: give each server its own id");
                return Err(self.mistake(&setting, message));
            } else if self.dialect.is_implemented(key) {
                self.warn(&setting, format!("{repeated}, which is ignored"));
            }
        }
        self.unread.insert(setting.key.clone(), setting);
        Ok(())
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<Property> {
        debug_assert!(self.dialect.is_implemented(key), "{key} is not listed");
        self.unread.remove(key)
    }

    /// The `server.N` lines, in the file's order.
    pub(crate) fn take_servers(&mut self) -> Vec<Property> {
        let servers = self
            .unread
            .extract_if(.., |key, _| self.dialect.lists_a_server(key));
        let mut servers: Vec<_> = servers.map(|(_, setting)| setting).collect();
        servers.sort_by_key(|setting| setting.line);
        servers
    }

    pub(crate) fn parse<T: FromStr + PartialOrd + Display>(
        &self,
        setting: &Property,
        range: RangeInclusive<T>,
    ) -> Result<T, Remark> {
        let Property { key, value, .. } = setting;
        let number = value.parse().ok().filter(|it| range.contains(it));
        number.ok_or_else(|| {
            let (least, most) = range.into_inner();
            let message = format!(
                "{key} must be a whole number from {least} to {most}, with no unit, not `{value}`"
            );
            self.mistake(setting, message)
        })
    }

    pub(crate) fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Remark> {
        self.take(key).map(|it| self.parse(&it, range)).transpose()
    }

    /// Sets `field` if the file has `key`.
    pub(crate) fn assign<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &str,
        range: RangeInclusive<T>,
        field: &mut T,
    ) -> Result<(), Remark> {
        if let Some(number) = self.number(key, range)? {
            *field = number;
        }
        Ok(())
    }

    /// `usual` if the file lacks `key`.
    pub(crate) fn flag(&mut self, key: &str, usual: bool) -> Result<bool, Remark> {
        self.take(key).map_or(Ok(usual), |setting| {
            let flag = setting.value.to_ascii_lowercase().parse();
            flag.map_err(|_| self.mistake(&setting, format!("{key} must be true or false")))
        })
    }

    /// The directory that `path`, from the value of `setting`, names.
    pub(crate) fn directory(&mut self, setting: &Property, path: &str) -> Result<PathBuf, Remark> {
        let directory = expand_home(path).map_err(|it| self.mistake(setting, it))?;
        if directory.is_relative() {
            let shown = directory.display();
            let message =
                format!("{shown} is relative, so it depends on where the server is started");
            self.warn(setting, message);
        }
        Ok(directory)
    }

    pub(crate) fn mistake(&self, setting: &Property, message: impl Into<String>) -> Remark {
        self.source.remark(Some(setting.line), message)
    }

    pub(crate) fn warn(&mut self, setting: &Property, message: impl Into<String>) {
        self.warnings.push(self.mistake(setting, message));
    }

    /// The warnings, in the file's order.
    pub(crate) fn finish(mut self) -> Vec<Remark> {
        debug_assert!(self.unread.is_empty(), "unread: {:?}", self.unread);
        self.warnings.sort_by_key(|warning| warning.line);
        self.warnings
    }
}

/// `path` as a value in a properties file.
pub(crate) fn escaped(path: &Path) -> Result<String, Error> {
    let path = utf8(path)?.replace('\\', "\\\\");
    Ok(path.replace('\n', "\\n").replace('\r', "\\r"))
}
