//! Keeps count of the comparisons, and a list of those that differed.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::Value;

use crate::figure::Figure;

#[derive(Default)]
pub(crate) struct Audit {
    /// How many values of each kind were compared, other than zeros and nulls.
    pub(crate) compared: BTreeMap<String, usize>,
    pub(crate) mismatches: Vec<String>,
}

impl Audit {
    pub(crate) fn text(&mut self, kind: &str, shown: &str, expected: &Figure) {
        self.figure(kind, expected.is_text(shown), &shown, expected);
    }

    pub(crate) fn json(&mut self, kind: &str, shown: &Value, expected: &Figure) {
        self.figure(kind, expected.is_json(shown), shown, expected);
    }

    pub(crate) fn count(&mut self, kind: &str, shown: &str, expected: usize) {
        self.text(kind, shown, &Figure::Count(expected));
    }

    /// For what is true or false, and no single value.
    pub(crate) fn claim(&mut self, kind: &str, holds: bool, claim: impl Display) {
        *self.compared.entry(kind.to_owned()).or_default() += 1;
        if !holds {
            self.mismatch(format!("{kind}: the history does not bear out: {claim}"));
        }
    }

    pub(crate) fn mismatch(&mut self, text: String) {
        self.mismatches.push(text);
    }

    /// Takes in the audit of the run that `name` tells how to repeat.
    pub(crate) fn absorb(&mut self, name: &str, other: Self) {
        for (kind, number) in other.compared {
            *self.compared.entry(kind).or_default() += number;
        }
        let named = other.mismatches.iter().map(|it| format!("{name}: {it}"));
        self.mismatches.extend(named);
    }

    fn figure(&mut self, kind: &str, agree: bool, shown: &dyn Display, expected: &Figure) {
        if !expected.is_trivial() {
            *self.compared.entry(kind.to_owned()).or_default() += 1;
        }
        if !agree {
            self.mismatch(format!("{kind}: shown as {shown}, but is {expected:?}"));
        }
    }
}
