//! A cycle as a witness keeps it, and as a terminal shows it.

use std::fmt;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{Span, Value, Witness, count};

/// How many transactions of a cycle the terminal shows.
const MOST_SHOWN: usize = 20;

/// Why one transaction must come before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// The other wrote a later version of a key.
    Ww,
    /// The other read its write.
    Wr,
    /// It read a key, and missed the other's write.
    Rw,
    /// Its client finished it before beginning the other.
    Process,
    /// It finished before the other began.
    Realtime,
}

/// A transaction of a cycle, and why it must come before the next. The last leads to the first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dependency {
    /// The [`Span::index`] of the transaction.
    pub index: usize,
    /// The kind of dependency.
    #[serde(rename = "type")]
    pub relation: Relation,
    /// The key that the two share, or nil if only time orders them.
    pub key: Value,
    /// If the arrow holds only in one of several cases: the indexes of the transaction that wrote
    /// first in that case, and of the one that wrote later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assumes: Option<[usize; 2]>,
}

/// A transaction of a cycle, with the words for the arrow that leaves it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arrow<'a> {
    /// What the summary calls the transaction, such as `T1`.
    pub name: String,
    /// The transaction.
    pub span: &'a Span,
    /// The kind of dependency.
    pub relation: Relation,
    /// Such as `rw on key 3`.
    pub label: String,
    /// Such as `T1 missed T2's write`.
    pub meaning: String,
}

impl Witness {
    /// What the summary calls the transaction with this [`Span::index`], such as `T1`. Those
    /// outside the cycle have a name only if the summary goes through several cases.
    pub fn name(&self, index: usize) -> Option<String> {
        let place = self
            .cycle
            .iter()
            .position(|it| it.index == index)
            .or_else(|| {
                self.cycle.iter().find(|it| it.assumes.is_some())?;
                Some(self.cycle.len() + self.bystanders().position(|it| it.index == index)?)
            });
        Some(format!("T{}", place? + 1))
    }

    /// The operations that are not on the cycle.
    fn bystanders(&self) -> impl Iterator<Item = &Span> {
        let members = FxHashSet::from_iter(self.cycle.iter().map(|it| it.index));
        (self.operations.iter()).filter(move |it| !members.contains(&it.index))
    }

    /// Its [cycle](Self::cycle), ready to be drawn.
    pub fn arrows(&self) -> impl Iterator<Item = Arrow<'_>> {
        self.cycle.iter().enumerate().filter_map(|(place, link)| {
            let span = self
                .operations
                .binary_search_by_key(&link.index, |it| it.index);
            let [this, next] =
                [place, (place + 1) % self.cycle.len()].map(|it| format!("T{}", it + 1));
            let on_key = |relation| format!("{relation} on key {}", link.key);
            let (label, mut meaning) = match link.relation {
                Relation::Ww => (on_key("ww"), format!("{next} wrote after {this}")),
                Relation::Wr => (on_key("wr"), format!("{next} read {this}'s write")),
                Relation::Rw => (on_key("rw"), format!("{this} missed {next}'s write")),
                Relation::Process => (
                    "process".into(),
                    format!("one client ran {this}, then {next}"),
                ),
                Relation::Realtime => (
                    "realtime".into(),
                    format!("{this} finished before {next} began"),
                ),
            };
            if let Some([first, second]) = link.assumes {
                let (first, second) = (self.name(first)?, self.name(second)?);
                meaning += &match link.relation {
                    Relation::Ww => ", in this case".to_owned(),
                    _ => format!(", if {first} wrote before {second}"),
                };
            }
            Some(Arrow {
                name: this,
                span: &self.operations[span.ok()?],
                relation: link.relation,
                label,
                meaning,
            })
        })
    }
}

/// Writes the cycle as a ring, and then the operations that are not on it. Each line begins with
/// its line break.
pub(crate) fn draw(witness: &Witness, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (place, arrow) in witness.arrows().take(MOST_SHOWN).enumerate() {
        let margin = if place == 0 { "┌─>" } else { "│  " };
        write!(out, "\n  {margin} {}  {}", arrow.name, arrow.span)?;
        let shaft = if place + 1 == witness.cycle.len() {
            "└───┘"
        } else {
            "│   ↓"
        };
        write!(out, "\n  {shaft}   {}: {}", arrow.label, arrow.meaning)?;
    }
    if witness.cycle.len() > MOST_SHOWN {
        let more = count((witness.cycle.len() - MOST_SHOWN) as u64);
        return write!(out, "\n  └── and {more} more");
    }
    (witness.bystanders()).try_for_each(|span| match witness.name(span.index) {
        Some(name) => write!(out, "\n      {name}  {span}"),
        None => write!(out, "\n  {span}"),
    })
}
