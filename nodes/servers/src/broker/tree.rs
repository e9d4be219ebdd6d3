//! An XML file as a tree that knows where each part stood.

use quick_xml::{
    Reader,
    escape::unescape,
    events::{BytesStart, Event},
};

use crate::{Remark, files::Source};

/// The tree is walked by recursion, which this bounds.
const DEPTH_LIMIT: usize = 64;
pub(super) const CURLY_QUOTES: [char; 6] = ['“', '”', '„', '‘', '’', '″'];
pub(super) const CURLY_QUOTE: &str =
    "a curly quote, as word processors and web pages make, stands where XML needs a straight \"";

#[derive(Default)]
pub(super) struct Node {
    /// Without its namespace.
    pub(super) name: String,
    /// In bytes from the start of the file.
    pub(super) offset: usize,
    /// Those of a namespace are left out.
    pub(super) attributes: Vec<Attribute>,
    pub(super) text: String,
    pub(super) children: Vec<Node>,
}

pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) value: String,
    pub(super) offset: usize,
}

pub(super) fn remark_at(source: &Source, offset: usize, message: impl Into<String>) -> Remark {
    let line = source
        .text()
        .bytes()
        .take(offset)
        .filter(|byte| *byte == b'\n')
        .count()
        + 1;
    source.remark(Some(line), message)
}

/// The root element.
pub(super) fn parse(source: &Source) -> Result<Node, Remark> {
    let mut reader = Reader::from_str(source.text());
    reader.config_mut().expand_empty_elements = true;
    // The elements that are open, above one that stands for the file.
    let mut open = vec![Node::default()];
    loop {
        let offset = reader.buffer_position() as usize;
        let event = reader
            .read_event()
            .map_err(|error| malformed(source, offset, &error))?;
        let text = match event {
            Event::Start(_) if open.len() > DEPTH_LIMIT => {
                return Err(remark_at(
                    source,
                    offset,
                    format!("elements are nested more than {DEPTH_LIMIT} deep"),
                ));
            }
            Event::Start(tag) => {
                open.push(element(source, &tag, offset)?);
                continue;
            }
            Event::End(_) => {
                let node = open.pop().expect("the reader matches ends to starts");
                open.last_mut()
                    .expect("the file stays open")
                    .children
                    .push(node);
                continue;
            }
            Event::Text(text) => String::from_utf8_lossy(&text).into_owned(),
            Event::CData(text) => String::from_utf8_lossy(&text).into_owned(),
            Event::GeneralRef(name) => unescaped(
                source,
                format!("&{};", String::from_utf8_lossy(&name)).as_bytes(),
                offset,
            )?,
            Event::Eof => break,
            _ => continue,
        };
        open.last_mut().expect("the file stays open").text += &text;
    }
    let mut last = open.pop().expect("the file stays open");
    match (open.is_empty(), &last.children[..]) {
        (false, _) => Err(remark_at(
            source,
            last.offset,
            format!("the file ends before <{}> is closed", last.name),
        )),
        (true, []) => Err(source.remark(None, "there is no XML element in the file")),
        (true, [_]) => Ok(last.children.remove(0)),
        (true, [_, second, ..]) => Err(remark_at(
            source,
            second.offset,
            "this stands after the end of the root element",
        )),
    }
}

fn element(source: &Source, tag: &BytesStart<'_>, offset: usize) -> Result<Node, Remark> {
    let attributes = tag.attributes().collect::<Result<Vec<_>, _>>();
    let mut node = Node {
        name: String::from_utf8_lossy(tag.local_name().as_ref()).into(),
        offset,
        ..Node::default()
    };
    for attribute in attributes.map_err(|error| malformed(source, offset, &error))? {
        let name = attribute.key.into_inner();
        let offset = offset + 1 + (name.as_ptr().addr() - tag.as_ptr().addr());
        if attribute.key.prefix().is_none() && name != b"xmlns" {
            let (name, value) = (
                String::from_utf8_lossy(name).into_owned(),
                unescaped(source, &attribute.value, offset)?,
            );
            // A no-break space would become a part of the name, and hide the setting.
            if !name.is_ascii() {
                return Err(remark_at(
                    source,
                    offset,
                    format!("{name:?} is not a name; retype it and the space before it"),
                ));
            }
            node.attributes.push(Attribute {
                name,
                value,
                offset,
            });
        }
    }
    Ok(node)
}

fn unescaped(source: &Source, text: &[u8], offset: usize) -> Result<String, Remark> {
    let text = String::from_utf8_lossy(text);
    unescape(&text)
        .map(String::from)
        .map_err(|_| remark_at(source, offset, "write & as &amp; in XML"))
}

/// Blames a curly quote if the tag at `offset` has one.
fn malformed(source: &Source, offset: usize, error: &dyn std::error::Error) -> Remark {
    let tag = source
        .text()
        .get(offset + 1..)
        .and_then(|rest| rest.split('<').next());
    match tag.and_then(|tag| tag.find(CURLY_QUOTES)) {
        Some(at) => remark_at(source, offset + 1 + at, CURLY_QUOTE),
        None => remark_at(
            source,
            offset,
            format!("this is not well-formed XML: {error}"),
        ),
    }
}
