//! Reading and writing the configuration files that are TOML.

use std::time::Duration;

use caplab_env::Address;
use caplab_settings::find_name;
use serde::de::DeserializeOwned;
use toml::{Spanned, Value};

use super::Source;
use crate::Remark;

/// An optional string, with its place for a remark about it.
pub(crate) type Text = Option<Spanned<String>>;

pub(crate) struct Reader<'a>(pub(crate) &'a Source);

impl Reader<'_> {
    pub(crate) fn file<T: DeserializeOwned>(&self) -> Result<T, Remark> {
        toml::from_str(self.0.text()).map_err(|error| {
            let span = error.span().filter(|span| span.end > 0);
            self.remark(span.map(|span| span.start), error.message().trim())
        })
    }

    pub(crate) fn remark(&self, offset: Option<usize>, message: impl Into<String>) -> Remark {
        let bytes = self.0.text().bytes();
        let line = offset.map(|it| bytes.take(it).filter(|&byte| byte == b'\n').count() + 1);
        self.0.remark(line, message)
    }

    pub(crate) fn parse<T>(
        &self,
        text: &Text,
        default: T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Remark> {
        text.as_ref().map_or(Ok(default), |text| {
            parse(text.get_ref()).map_err(|cause| self.remark(Some(text.span().start), cause))
        })
    }

    pub(crate) fn choice<T>(
        &self,
        text: &Text,
        key: &str,
        default: T,
        choices: impl IntoIterator<Item = (&'static str, T)>,
    ) -> Result<T, Remark> {
        self.parse(text, default, |name| {
            find_name(&format!("`{key}` value"), name, choices).map_err(|it| it.to_string())
        })
    }

    pub(crate) fn duration(&self, text: &Text, default: Duration) -> Result<Duration, Remark> {
        self.parse(text, default, |text| {
            // Lowered, since humantime would read `1M` as a month.
            humantime::parse_duration(&text.trim().to_lowercase())
                .map_err(|cause| format!("this must be a duration such as \"1.5s\": {cause}"))
        })
    }
}

pub(crate) fn table<const N: usize>(entries: [(&str, Value); N]) -> toml::Table {
    entries
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

pub(crate) fn text(value: impl ToString) -> Value {
    value.to_string().into()
}

pub(crate) fn number(value: usize) -> Value {
    i64::try_from(value).unwrap_or(i64::MAX).into()
}

pub(crate) fn duration(value: Duration) -> Value {
    text(humantime::format_duration(value))
}

pub(crate) fn list(addresses: &[Address]) -> Value {
    Vec::from_iter(addresses.iter().map(text)).into()
}
