//! How the texts of a trace name things: the values of a history, and words in a sentence.

use caplab_env::summary::{carried, names};
use caplab_history::Value;

/// What summaries and steps call a number or a text of the history.
pub(crate) fn name_of(value: &Value) -> Option<String> {
    match value {
        Value::Int(number) => Some(number.to_string()),
        Value::Text(text) => names(&carried(text.as_bytes())).next().map(str::to_owned),
        _ => None,
    }
}

/// Where `text` first has `name` as whole words. A word has letters, digits and `joiner`.
pub(crate) fn find_word(text: &str, name: &str, joiner: char) -> Option<usize> {
    let is_of_a_word = |it: char| it.is_alphanumeric() || it == joiner;
    let mut starts = text.match_indices(name).map(|(start, _)| start);
    starts.find(|start| {
        let (before, after) = (&text[..*start], &text[start + name.len()..]);
        !name.is_empty() && !before.ends_with(is_of_a_word) && !after.starts_with(is_of_a_word)
    })
}
