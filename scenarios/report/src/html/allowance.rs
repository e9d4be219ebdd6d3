//! How much a report may hold, and what it had to leave out.

use crate::text::count;

/// The longest text that is shown whole, in characters.
const LONGEST_TEXT: usize = 2_000;

pub(super) struct Allowance {
    /// How many times every limit is halved.
    halvings: u32,
    omissions: Vec<String>,
}

impl Allowance {
    /// The full allowance, and then ever smaller ones.
    pub(super) fn shrinking() -> impl Iterator<Item = Self> {
        (0..20).map(|halvings| Self {
            halvings,
            omissions: Vec::new(),
        })
    }

    /// What a limit of `usual` items comes to.
    pub(super) fn of(&self, usual: usize) -> usize {
        (usual >> self.halvings).max(1)
    }

    pub(super) fn omit(&mut self, sentence: impl Into<String>) {
        let sentence = sentence.into();
        if !self.omissions.contains(&sentence) {
            self.omissions.push(sentence);
        }
    }

    /// The first of `items`, which are `what`.
    pub(super) fn first<'a, T>(&mut self, items: &'a [T], usual: usize, what: &str) -> &'a [T] {
        let kept = items.len().min(self.of(usual));
        if kept < items.len() {
            let [kept, all] = [kept, items.len()].map(|it| count(it as u64));
            self.omit(format!("Of {all} {what}, the first {kept} are shown."));
        }
        &items[..kept]
    }

    /// Those of `items` that are at the least `distance`, in their order.
    pub(super) fn nearest<T>(
        &mut self,
        candidates: impl IntoIterator<Item = T>,
        usual: usize,
        what: &str,
        distance: impl Fn(&T) -> u64,
    ) -> Vec<T> {
        let (mut items, mut all, most) = (Vec::new(), 0, self.of(usual));
        for item in candidates {
            // There may be millions.
            if items.len() / 2 > most {
                keep_least(&mut items, most, &distance);
            }
            items.push(item);
            all += 1;
        }
        keep_least(&mut items, most, distance);
        if items.len() < all {
            let [kept, all] = [items.len(), all].map(|it| count(it as u64));
            self.omit(format!(
                "Of {all} {what}, the {kept} nearest to the opening moment are shown."
            ));
        }
        items
    }

    /// A text that came from a user.
    pub(super) fn text(&mut self, text: &str) -> String {
        let longest = self.of(LONGEST_TEXT).max(80);
        if text.chars().nth(longest).is_some() {
            let longest = count(longest as u64);
            self.omit(format!("Long texts end in “…” after {longest} characters."));
        }
        clip(text, longest)
    }

    pub(super) fn into_omissions(self) -> Vec<String> {
        self.omissions
    }
}

/// The first `longest` characters of `text`, and "…" if it has more.
pub fn clip(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Keeps the `most` items with the least `key`, in their order.
pub(crate) fn keep_least<T, K: Ord + Copy>(items: &mut Vec<T>, most: usize, key: impl Fn(&T) -> K) {
    if items.len() > most {
        let mut ranks: Vec<_> = items.iter().map(&key).zip(0..).collect();
        let first_dropped: (K, usize) = *ranks.select_nth_unstable(most).1;
        let mut positions = 0..;
        items.retain(|it| {
            positions
                .next()
                .is_some_and(|at| (key(it), at) < first_dropped)
        });
    }
}
