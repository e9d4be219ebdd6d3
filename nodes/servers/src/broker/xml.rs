//! Parses an XML file, and explains the mistakes that come of copying one from a web page.

use roxmltree::{Document, Error, ParsingOptions, TextPos};

use crate::{Remark, files::Source};

pub(super) const CURLY_QUOTES: [char; 6] = ['“', '”', '„', '‘', '’', '″'];
pub(super) const CURLY_QUOTE: &str =
    "a curly quote, as word processors and web pages make, stands where XML needs a straight \"";

/// What is parsed. XML allows nothing before its declaration, but pasting often leaves a blank line.
fn content(source: &Source) -> &str {
    source.text().trim_start()
}

pub(super) fn parse(source: &Source) -> Result<Document<'_>, Remark> {
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    Document::parse_with_options(content(source), options).map_err(|it| explain(source, &it))
}

/// `offset` is one that the parser gave.
pub(super) fn remark_at(source: &Source, offset: usize, message: impl Into<String>) -> Remark {
    let skipped = source.text().len() - content(source).len();
    let before = source.text().bytes().take(skipped + offset);
    source.remark(Some(before.filter(|it| *it == b'\n').count() + 1), message)
}

fn explain(source: &Source, error: &Error) -> Remark {
    let text = content(source);
    let offset = match error {
        Error::NoRootNode => return source.remark(None, "there is no XML element in the file"),
        Error::UnclosedRootNode | Error::UnexpectedEndOfStream => text.trim_end().len(),
        _ => offset_of(text, error.pos()),
    };
    // A curly quote leaves a value open, so the parser stumbles only later in the tag, or at the next.
    let start = text[..offset].rfind('<').map_or(0, |it| it + 1);
    let tag = text[start..].split('<').next().unwrap_or_default();
    let is_odd_space = |it: char| it.is_whitespace() && !it.is_ascii();
    let cause = match (error, tag.find(CURLY_QUOTES)) {
        (Error::MalformedEntityReference(_) | Error::UnknownEntityReference(..), _) => {
            "write & as &amp; in XML".to_owned()
        }
        (Error::UnclosedRootNode, _) => "the file ends before every element is closed".to_owned(),
        (_, Some(at)) => return remark_at(source, start + at, CURLY_QUOTE),
        _ if text[offset..].starts_with(is_odd_space) => {
            "a no-break space stands where XML needs a plain one; retype it".to_owned()
        }
        _ => {
            let cause = error
                .to_string()
                .replace(&format!(" at {}", error.pos()), "");
            format!("this is not well-formed XML: {cause}")
        }
    };
    remark_at(source, offset, cause)
}

fn offset_of(text: &str, TextPos { row, col }: TextPos) -> usize {
    let lines = text.split_inclusive('\n').take(row as usize - 1);
    let start: usize = lines.map(str::len).sum();
    let column = text[start..].char_indices().nth(col as usize - 1);
    column.map_or(text.len(), |(at, _)| start + at)
}
