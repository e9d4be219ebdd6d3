//! Where the results are in the key-value service.

use crate::time;

/// The keys of the analysis with this name. All but the catalog and the positions are tallies.
#[derive(Clone, Debug)]
pub struct Keys(String);

impl Keys {
    /// The keys that begin with `name`.
    pub fn new(name: &str) -> Self {
        Self(name.to_owned())
    }

    /// The numbers of `events`, `late`, `dead`, `duplicates`, `expired` and `missed`.
    pub fn totals(&self) -> String {
        [&self.0, ":totals"].concat()
    }

    /// Dead letters by reason.
    pub fn dead(&self) -> String {
        [&self.0, ":dead"].concat()
    }

    /// Events by the start of their window.
    pub fn windows(&self) -> String {
        [&self.0, ":windows"].concat()
    }

    /// Late events by the start of their window.
    pub fn late(&self) -> String {
        [&self.0, ":late"].concat()
    }

    /// Events by their value of `field`, over all time or in the window that starts at a second.
    pub fn top(&self, field: &str, window: Option<i64>) -> String {
        match window {
            None => [&self.0, ":top:", field].concat(),
            Some(start) => self.top_in(field, &time::label(start)),
        }
    }

    /// The same for the window with this label.
    pub(crate) fn top_in(&self, field: &str, label: &str) -> String {
        [&self.0, ":top:", field, ":", label].concat()
    }

    /// JSON whose `offset` is that of the first record of `partition` that is not counted yet.
    pub fn position(&self, partition: i32) -> String {
        format!("{}:partition:{partition}", self.0)
    }

    /// The identities of the events that `partition` has had.
    pub fn seen(&self, partition: i32) -> String {
        format!("{}:partition:{partition}:seen", self.0)
    }

    /// JSON with the settings that the results were counted with, such as `window_s`.
    pub fn catalog(&self) -> String {
        [&self.0, ":catalog"].concat()
    }
}
