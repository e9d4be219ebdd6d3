//! Reads just enough of Rust to list the paths that a file's code names.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// A word, a `::` or one other character, with its line.
type Token<'a> = (&'a str, usize);

/// A path in the code. `use a::{b, c}` gives two, and a word such as `await` is a path of its own.
pub(crate) struct Mention {
    pub(crate) line: usize,
    pub(crate) segments: Vec<String>,
    /// The name after `as`.
    pub(crate) alias: Option<String>,
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The Rust files at or under `path`, less the tests. It panics if there is nothing at `path`.
pub(crate) fn files(path: &Path) -> Vec<PathBuf> {
    assert!(path.exists(), "{} is missing", path.display());
    if path.file_stem().is_some_and(|it| it == "tests") {
        return Vec::new();
    }
    if path.is_file() {
        let is_rust = path.extension().is_some_and(|it| it == "rs");
        return Vec::from_iter(is_rust.then(|| path.to_owned()));
    }
    let entries = fs::read_dir(path).unwrap();
    let mut found: Vec<_> = entries.flat_map(|it| files(&it.unwrap().path())).collect();
    found.sort();
    found
}

/// What `source` names, outside comments, literals and `#[cfg(test)]` items. The name that an
/// enum gives to a variant is left out too, since it refers to nothing.
pub(crate) fn mentions(source: &str) -> Vec<Mention> {
    let tokens = without_tests(&tokens(source));
    let (mut rest, mut found) = (&tokens[..], Vec::new());
    // For each open bracket, whether it holds an enum's variants.
    let (mut brackets, mut is_enum, mut previous) = (Vec::new(), false, "");
    while let Some(&(text, _)) = rest.first() {
        let is_variant = brackets.last() == Some(&true) && matches!(previous, "{" | "," | "]");
        previous = text;
        match text {
            "enum" => is_enum = true,
            "{" => brackets.push(std::mem::take(&mut is_enum)),
            "(" | "[" => brackets.push(false),
            "}" | ")" | "]" => _ = brackets.pop(),
            _ if text.starts_with(is_in_word) && !is_variant => {
                read_path(&mut rest, Vec::new(), &mut found);
                continue;
            }
            _ => {}
        }
        rest = &rest[1..];
    }
    found
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Takes a path, or a tree of them, from the front of `rest`.
fn read_path(rest: &mut &[Token<'_>], mut segments: Vec<String>, found: &mut Vec<Mention>) {
    let (text, line) = *rest.split_off_first().unwrap();
    if text == "{" {
        while rest[0].0 != "}" {
            read_path(rest, segments.clone(), found);
            *rest = &rest[usize::from(rest[0].0 == ",")..];
        }
        *rest = &rest[1..];
        return;
    }
    segments.push(text.to_owned());
    let alias = match **rest {
        [("::", _), (next, _), ..] if next != "<" => {
            *rest = &rest[1..];
            return read_path(rest, segments, found);
        }
        // In a cast or in `<T as Trait>`, what follows is a path to be read in its turn.
        [("as", _), (alias, _), ("," | ";" | "}", _), ..] => {
            *rest = &rest[2..];
            Some(alias.to_owned())
        }
        _ => None,
    };
    found.push(Mention {
        line,
        segments,
        alias,
    });
}

fn without_tests<'a>(mut rest: &[Token<'a>]) -> Vec<Token<'a>> {
    const MARK: [&str; 7] = ["#", "[", "cfg", "(", "test", ")", "]"];
    let mut kept = Vec::new();
    while let Some(&token) = rest.first() {
        if rest.iter().map(|it| it.0).take(MARK.len()).eq(MARK) {
            rest = &rest[MARK.len()..];
            rest = &rest[item_length(rest)..];
        } else {
            kept.push(token);
            rest = &rest[1..];
        }
    }
    kept
}

/// How many tokens the first item, statement or field has.
fn item_length(tokens: &[Token<'_>]) -> usize {
    let mut depth = 0;
    for (at, (text, _)) in tokens.iter().enumerate() {
        match (*text, depth) {
            (";" | ",", 0) | ("}", 1) => return at + 1,
            ("}" | ")" | "]", 0) => return at,
            ("{" | "(" | "[", _) => depth += 1,
            ("}" | ")" | "]", _) => depth -= 1,
            _ => {}
        }
    }
    tokens.len()
}

fn tokens(mut rest: &str) -> Vec<Token<'_>> {
    let (mut found, mut line) = (Vec::new(), 1);
    while let Some(first) = rest.chars().next() {
        let prose = prose_length(rest);
        let length = prose.unwrap_or_else(|| match first {
            _ if is_in_word(first) => rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()),
            _ if rest.starts_with("::") => 2,
            _ => first.len_utf8(),
        });
        let text;
        (text, rest) = rest.split_at(length);
        if prose.is_none() && !first.is_whitespace() {
            found.push((text, line));
        }
        line += text.matches('\n').count();
    }
    found
}

/// The length of the comment, string or character that `text` begins with, if it does.
fn prose_length(text: &str) -> Option<usize> {
    let through = |from: usize, end: &str| Some(from + text[from..].find(end)? + end.len());
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    if text.starts_with("/*") {
        return through(2, "*/");
    }
    if let Some(raw) = text.strip_prefix("br").or(text.strip_prefix('r')) {
        let quoted = raw.trim_start_matches('#');
        let end = format!("\"{}", &raw[..raw.len() - quoted.len()]);
        return through(text.len() - quoted.strip_prefix('"')?.len(), &end);
    }
    let mut characters = text.char_indices();
    let quote = characters.next()?.1;
    // A lifetime has no closing quote.
    let is_character = text.starts_with("'\\") || text.chars().nth(2) == Some('\'');
    if quote != '"' && !(quote == '\'' && is_character) {
        return None;
    }
    loop {
        match characters.next()? {
            (_, '\\') => _ = characters.next(),
            (at, character) if character == quote => return Some(at + 1),
            _ => {}
        }
    }
}
