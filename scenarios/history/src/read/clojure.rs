//! Reads whatever Clojure prints.
//!
//! Jepsen's `.edn` files are not EDN: an exception in one brings vars, regular expressions, objects
//! and maps that not even Clojure reads back. EDN libraries refuse those, so this reader takes any
//! token, and insists only that brackets and strings are closed.

use super::Mistake;
use crate::{Text, Value};

/// How deeply forms may nest. JSON has the same limit.
const MAX_DEPTH: usize = 128;

/// A place in a text. The offsets of its mistakes count from the start of that text.
pub(super) struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

pub(super) fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == ','
}

fn ends_token(character: char) -> bool {
    is_blank(character) || matches!(character, '(' | ')' | '[' | ']' | '{' | '}' | '"' | ';')
}

/// Skips white space, commas and comments.
pub(super) fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(is_blank);
        match text.strip_prefix(';') {
            Some(comment) => text = comment.trim_start_matches(|it| !matches!(it, '\n' | '\r')),
            None => return text,
        }
    }
}

/// Reported at the start, since the reader is by now at the end, far from the mistake.
fn cut_short() -> Mistake {
    Mistake::new(
        0,
        "this entry is cut short: a bracket or a string is never closed",
    )
}

impl<'a> Reader<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            text,
            rest: text,
            depth: 0,
        }
    }

    /// What has not been read yet.
    pub(super) fn rest(&self) -> &'a str {
        self.rest
    }

    fn mistake(&self, cause: String) -> Mistake {
        Mistake(self.text.len() - self.rest.len(), cause)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn token(&mut self) -> &'a str {
        self.take(self.rest.find(ends_token).unwrap_or(self.rest.len()))
    }

    /// Skips blanks, discarded forms and metadata.
    pub(super) fn skip(&mut self) -> Result<(), Mistake> {
        loop {
            self.rest = skip_blanks(self.rest);
            if !self.eat("#_") && !self.eat("^") {
                return Ok(());
            }
            self.form()?;
        }
    }

    /// The next form. A tag is dropped, and what [`Value`] has no kind for becomes text.
    pub(super) fn form(&mut self) -> Result<Value, Mistake> {
        if self.depth == MAX_DEPTH {
            return Err(self.mistake(format!("a value is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        self.skip()?;
        let value = match self.rest.chars().next().ok_or_else(cut_short)? {
            '[' => Value::List(self.items(']')?.into()),
            '(' => Value::List(self.items(')')?.into()),
            '{' => sorted(self.items('}')?.chunks(2).map(|it| Value::List(it.into()))),
            bracket @ (']' | ')' | '}') => {
                return Err(self.mistake(format!("invalid EDN: `{bracket}` has no partner")));
            }
            '"' => unescape(self.string()?).into(),
            '\\' => self.character()?.into(),
            '#' => self.dispatch()?,
            _ => atom(self.token()),
        };
        self.depth -= 1;
        Ok(value)
    }

    /// The forms between the bracket that is next and `closer`.
    pub(super) fn items(&mut self, closer: char) -> Result<Vec<Value>, Mistake> {
        self.take(1);
        let mut items = Vec::new();
        loop {
            self.skip()?;
            if self.rest.starts_with(closer) {
                self.take(1);
                return Ok(items);
            }
            items.push(self.form()?);
        }
    }

    /// Skips the name of a record or the namespace of a map, if one is next.
    pub(super) fn skip_tag(&mut self) {
        if !self.rest.starts_with("#{") && self.eat("#") {
            self.token();
            self.rest = skip_blanks(self.rest);
        }
    }

    /// A form that begins with `#`.
    fn dispatch(&mut self) -> Result<Value, Mistake> {
        self.take(1);
        Ok(match self.rest.chars().next() {
            Some('{') => sorted(self.items('}')?.into_iter()),
            Some('"') => self.string()?.into(),
            Some('\'' | '#') => self.token().into(),
            Some('<') => self.unreadable()?.into(),
            // It stands for what was too deep to print.
            Some(next) if is_blank(next) || matches!(next, ']' | ')' | '}') => "#".into(),
            _ => {
                self.token();
                self.form()?
            }
        })
    }

    /// What is between the quote that is next and its partner.
    fn string(&mut self) -> Result<&'a str, Mistake> {
        let mut bytes = self.rest.bytes().enumerate().skip(1);
        loop {
            match bytes.next().ok_or_else(cut_short)? {
                (end, b'"') => return Ok(&self.take(end + 1)[1..end]),
                (_, b'\\') => _ = bytes.next(),
                _ => {}
            }
        }
    }

    /// Such as `\a`, `\(` or `\newline`.
    fn character(&mut self) -> Result<&'a str, Mistake> {
        let first = self.rest[1..].chars().next().ok_or_else(cut_short)?;
        let after = self.rest[1 + first.len_utf8()..]
            .trim_start_matches(|it: char| first.is_alphabetic() && it.is_alphanumeric());
        Ok(self.take(self.rest.len() - after.len()))
    }

    /// `#<Class text>`, as Clojure printed objects before 1.7. Nothing in the text is escaped.
    fn unreadable(&mut self) -> Result<&'a str, Mistake> {
        let mut open = 0;
        for (at, bracket) in self.rest.match_indices(['<', '>']) {
            let (before, after) = (&self.rest[..at], &self.rest[at + 1..]);
            if bracket == "<" {
                open += usize::from(at == 0 || before.ends_with('#'));
            } else if !before.ends_with(['-', '='])
                && after
                    .chars()
                    .next()
                    .is_none_or(|it| it == '>' || ends_token(it))
            {
                open -= 1;
                if open == 0 {
                    return Ok(self.take(at + 1));
                }
            }
        }
        Err(cut_short())
    }
}

/// Sets and maps are equal whatever order they were printed in.
fn sorted(items: impl Iterator<Item = Value>) -> Value {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    Value::List(items.into())
}

fn atom(token: &str) -> Value {
    match token {
        "nil" => Value::Nil,
        "true" => true.into(),
        "false" => false.into(),
        _ => match token.strip_prefix(':') {
            Some(keyword) => keyword.into(),
            None => integer(token).map_or_else(|| token.into(), Value::Int),
        },
    }
}

/// Such as `-5`, `5N` or `0x1e`.
fn integer(token: &str) -> Option<i64> {
    let digits = token.strip_suffix('N').unwrap_or(token);
    match digits.strip_prefix("0x") {
        Some(hexadecimal) => i64::from_str_radix(hexadecimal, 16).ok(),
        None => digits.parse().ok(),
    }
}

fn unescape(raw: &str) -> Text {
    if !raw.contains('\\') {
        return raw.into();
    }
    // Java's escapes are UTF-16 units, and two may make one character.
    let (mut units, mut rest) = (Vec::new(), raw);
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let hexadecimal = escape
            .get(1..5)
            .and_then(|it| u16::from_str_radix(it, 16).ok());
        let (unit, length) = match (escape.bytes().next(), hexadecimal) {
            (Some(b'u'), Some(unit)) => (unit, 5),
            (Some(b'n'), _) => (0x0a, 1),
            (Some(b'r'), _) => (0x0d, 1),
            (Some(b't'), _) => (0x09, 1),
            (Some(b'f'), _) => (0x0c, 1),
            (Some(b'b'), _) => (0x08, 1),
            (Some(byte @ (b'"' | b'\\')), _) => (byte.into(), 1),
            _ => (b'\\'.into(), 0),
        };
        units.push(unit);
        rest = &escape[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Value {
        let mut reader = Reader::new(text);
        let value = reader
            .form()
            .unwrap_or_else(|it| panic!("{text}: {}", it.1));
        assert_eq!(reader.rest(), "", "{text}");
        value
    }

    #[test]
    fn forms_have_the_values_of_their_json() {
        for (form, json) in [
            ("[5N +5 -5 0x1e]", "[5, 5, -5, 30]"),
            ("(nil true :a/b c)", r#"[null, true, "a/b", "c"]"#),
            ("#{2 1}", "[1, 2]"),
            ("#my.Record{:b 1, :a 2}", r#"{"a": 2, "b": 1}"#),
            ("[1 #_ 2 ^:private 3 ; 4\n #_#_ 5 6]", "[1, 3]"),
            ("18446744073709551615", "18446744073709551615"),
            (
                r#""\t\r\n\f\b \"é\" \\n \u00e9 \ud83d\ude00""#,
                r#""\t\r\n\f\b \"é\" \\n é 😀""#,
            ),
        ] {
            assert_eq!(read(form), serde_json::from_str(json).unwrap(), "{form}");
        }
    }

    #[test]
    fn whatever_clojure_prints_is_one_form() {
        for form in [
            "-1.2E-4",
            "0.003M",
            "1/2",
            "##-Inf",
            "123456789012345678901234567890N",
            "#'jepsen.core/run!",
            r#"#"[\"(]\d+""#,
            r#"#inst "2020-01-01T00:00:00.000-00:00""#,
            r#"#object["[B" 0x7f3a "[B@7f3a"]"#,
            "#object[clojure.lang.Atom 0x1 {:status :ready, :val #}]",
            "#error {\n :cause \"x\"\n :trace [[a.b$c <init> \"a.clj\" -1] ...]}",
            "#:db{:id 1}",
            "#=(java.lang.Long. 1)",
            "#<Socket Socket[addr=n1 -> \"n2>",
            "#<Atom@1f: #<Foo a>>",
            r#"[\a \( \" \; \\ \é \newline \u00e9]"#,
            "{:a keyword with spaces, 1.0 ::x, : 'b, :a @c, odd}",
            "#{##NaN ##NaN}",
        ] {
            let list = read(&format!("[{form} 7]"));
            assert_eq!(list.as_pair().map(|it| it.1), Some(&7.into()), "{form}");
        }
    }
}
