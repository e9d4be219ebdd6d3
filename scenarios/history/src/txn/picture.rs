//! A cycle as a witness keeps it, and as a terminal shows it.

use std::fmt;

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
    /// Its [cycle](Self::cycle), ready to be drawn.
    pub fn arrows(&self) -> impl Iterator<Item = Arrow<'_>> {
        self.cycle.iter().enumerate().filter_map(|(place, link)| {
            let span = self
                .operations
                .binary_search_by_key(&link.index, |it| it.index);
            let [this, next] =
                [place, (place + 1) % self.cycle.len()].map(|it| format!("T{}", it + 1));
            let on_key = |relation| format!("{relation} on key {}", link.key);
            let (label, meaning) = match link.relation {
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
    let is_outside = |span: &&Span| witness.cycle.iter().all(|it| it.index != span.index);
    let mut others = witness.operations.iter().filter(is_outside);
    others.try_for_each(|span| write!(out, "\n  {span}"))
}
