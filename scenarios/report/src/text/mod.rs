//! Results in plain words, for a terminal.

mod cause;
mod compare;
mod figures;
mod junit;
mod run;
mod story;
mod sweep;
mod timeline;
mod verdict;

pub use caplab_history::{count, counted};

pub(crate) use self::cause::Cause;

/// Rounded down, so that only all is 100%.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0 + 1e-9).floor() / 10.0)
}

/// A time in milliseconds, in a unit that suits it.
pub fn time(milliseconds: f64) -> String {
    match milliseconds {
        ..100.0 => format!("{milliseconds:.1} ms"),
        ..1000.0 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.2} s", milliseconds / 1000.0),
    }
}

/// `text` without the control characters that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(crate) fn capitalised(text: &str) -> String {
    let (initial, rest) = text.split_at(text.ceil_char_boundary(1));
    initial.to_uppercase() + rest
}

/// Such as `a, b and c`. The end of a long list is only counted.
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.into_iter().map(|it| it.to_string()).collect();
    if items.len() > 6 {
        let rest = items.split_off(5);
        items.push(format!("{} others", rest.len()));
    }
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// The first of 1, 2, 5, 10, 20, 50 and so on that is `least` or more.
pub(crate) fn round_step(least: u64) -> u64 {
    let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|it| it * 10_u64.pow(power)));
    steps.find(|it| *it >= least).unwrap_or(least)
}
