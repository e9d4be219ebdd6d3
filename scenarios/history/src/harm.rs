//! How much was lost or duplicated, as numbers and as the clause of [`Witness::harm`].
//!
//! [`Witness::harm`]: crate::Witness::harm

use serde::Serialize;

use crate::Operation;
use crate::finding::Assurance;

/// What `no-loss` and `no-duplicates` counted in one history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Harm {
    /// How many items were lost, or `None` if `no-loss` cannot tell.
    pub lost: Option<usize>,
    /// How many duplicates there were.
    pub duplicated: usize,
}

impl Harm {
    /// For a checker of your own.
    pub fn new(lost: Option<usize>, duplicated: usize) -> Self {
        Self { lost, duplicated }
    }

    /// Such as "48 acknowledged messages were lost". Each operation is the one that vouched for
    /// a lost item, and the clause calls the items acknowledged only if all of them were.
    pub fn describe_loss<'a>(
        noun: &str,
        vouchers: impl IntoIterator<Item = Operation<'a>>,
    ) -> String {
        format!("{} lost", vouched_for(noun, vouchers, ["was", "were"]))
    }

    /// Such as "3 duplicate messages were delivered".
    pub fn describe(number: usize, noun: &str, participle: &str) -> String {
        let verb = if number == 1 { "was" } else { "were" };
        format!("{} {verb} {participle}", counted(number as u64, noun))
    }
}

/// Such as "2 acknowledged messages were", with the singular or the plural of `verb`.
pub(crate) fn vouched_for<'a>(
    noun: &str,
    vouchers: impl IntoIterator<Item = Operation<'a>>,
    verb: [&str; 2],
) -> String {
    let (mut number, mut assurances) = (0, Vec::new());
    for voucher in vouchers {
        number += 1;
        assurances.push(Assurance::of(voucher));
    }
    let mut all = vec![Assurance::Acknowledged, Assurance::Sent, Assurance::Polled];
    all.retain(|it| assurances.contains(it));
    let verb = verb[usize::from(number != 1)];
    if all.iter().all(|it| *it == Assurance::Acknowledged) {
        let items = counted(number, &format!("acknowledged {noun}"));
        return format!("{items} {verb}");
    }
    let ways = Vec::from_iter(all.into_iter().map(Assurance::participle)).join(" or ");
    format!("{} that had been {ways} {verb}", counted(number, noun))
}

/// Such as `12,345`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Such as `1 host` or `3 hosts`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", count(number))
}
