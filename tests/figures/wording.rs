//! Takes sentences apart, and spells numbers as the outputs do.

use crate::history::{Nanos, PRECISION};

/// What stands for each `{}` of `pattern`, where that first occurs in `text`. A `{}` takes as
/// little as it can, but one at the end of the pattern takes the rest.
pub(crate) fn find<'a, const N: usize>(pattern: &str, text: &'a str) -> Option<[&'a str; N]> {
    let mut literals = pattern.split("{}");
    let (_, mut rest) = text.split_once(literals.next()?)?;
    let mut holes = Vec::new();
    for literal in literals {
        let hole;
        (hole, rest) = match literal {
            "" => (rest, ""),
            _ => rest.split_once(literal)?,
        };
        holes.push(hole);
    }
    Some(holes.try_into().expect("one hole for each {}"))
}

/// The sentences of `text`, without their full stops.
pub(crate) fn sentences(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end_matches('.').split(". ")
}

/// The items of `a, b and c`.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(", ").flat_map(|it| it.split(" and "))
}

/// The words of `text` that are numbers. The 2 of `broker-2` is none.
pub(crate) fn numbers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_whitespace();
    (words.map(|it| it.trim_matches(['(', ')', ',', '.', ':', ';', '%'])))
        .filter(|it| it.replace(',', "").parse::<f64>().is_ok())
}

/// Whether `list` names exactly `names`. It may end by counting the others.
pub(crate) fn lists(list: &str, names: &[String]) -> bool {
    let mut named: Vec<_> = items(list).collect();
    let others = named.pop_if(|it| it.ends_with(" others"));
    let others = others.and_then(|it| numbers(it).next()?.parse().ok());
    named.len() + others.unwrap_or(0) == names.len()
        && named.iter().all(|it| names.iter().any(|name| name == it))
}

/// Such as `1,500`.
pub(crate) fn count(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Rounded down.
pub(crate) fn percent(part: usize, whole: usize) -> String {
    let tenths = part * 1000 / whole;
    format!("{}.{}%", tenths / 10, tenths % 10)
}

/// Whether `text` is `time`, rounded to the digits that it shows. Its unit is `ms`, or else
/// seconds.
pub(crate) fn is_time(text: &str, time: Nanos) -> bool {
    let (number, unit) = match text.strip_suffix(" ms") {
        Some(number) => (number, 1e6),
        None => (text.trim_end_matches(" s"), 1e9),
    };
    let decimals = number.split_once('.').map_or(0, |(_, it)| it.len());
    let rounding = unit / 10f64.powi(decimals as i32) / 2.0;
    (number.parse::<f64>())
        .is_ok_and(|it| (it * unit - time as f64).abs() <= rounding + PRECISION as f64)
}
