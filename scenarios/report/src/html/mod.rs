//! Reports: one HTML file each, which works offline.
//!
//! A report is data and the scripts of `web/` that draw it. Users' text reaches the page only as
//! JSON, and the scripts put it only into text nodes. Every list is cut to an [`Allowance`], and
//! the report says what was cut.

mod allowance;
mod check;
mod compare;
mod distribution;
mod messages;
mod output;
mod page;
mod payloads;
mod run;
mod sweep;
mod witness;

use serde_json::Value;

use self::allowance::Allowance;
pub use self::allowance::clip;
pub(crate) use self::{allowance::keep_least, distribution::Distributions};

/// A page that explains a result.
#[derive(Clone, Debug)]
pub struct Report {
    title: String,
    /// What a reader without JavaScript gets.
    plain: String,
    data: Value,
    /// The modules that follow the shared ones, in order. The last one draws the page.
    scripts: &'static [&'static str],
    style: &'static str,
}

impl Report {
    /// No report of a run, a sweep, a comparison or a check is as large as this, in bytes.
    pub const LARGEST: usize = 3_000_000;

    /// The report with the most detail that fits. `describe` gives an object.
    fn fitted(title: &str, plain: &str, describe: impl Fn(&mut Allowance) -> Value) -> Self {
        let attempt = |mut allowance: Allowance| {
            let mut data = describe(&mut allowance);
            data["omitted"] = allowance.into_omissions().into();
            let scripts = &[include_str!("../../web/report.js")];
            Self::custom(title, plain, data, scripts, "")
        };
        let mut reports = Allowance::shrinking().map(attempt);
        let fitting = reports.find(|it| it.html().len() < Self::LARGEST);
        fitting.expect("the least allowance keeps one item of each list")
    }

    /// For the playground and the course: a page of their own on the reports' scripts and style.
    #[doc(hidden)]
    pub fn custom(
        title: &str,
        plain: &str,
        data: Value,
        scripts: &'static [&'static str],
        style: &'static str,
    ) -> Self {
        Self {
            title: allowance::clip(title, 200),
            plain: allowance::clip(plain, 20_000),
            data,
            scripts,
            style,
        }
    }

    /// For the course: a link at the top of the page, back to the `page` called `title`.
    #[doc(hidden)]
    #[must_use]
    pub fn under(mut self, title: &str, page: &str) -> Self {
        self.data["parent"] = serde_json::json!({"title": title, "page": page});
        self
    }

    /// What the scripts draw. `web/types.d.ts` has its shape, which may change in any version.
    #[doc(hidden)]
    pub fn into_data(self) -> Value {
        self.data
    }
}
