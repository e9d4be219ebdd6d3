//! A configuration file as text, and as Java properties.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use java_properties::{LineContent, PropertiesIter};

use crate::Remark;

/// The largest configuration file.
const SIZE_LIMIT: u64 = 1 << 20;

/// A configuration file's text, without a byte-order mark.
#[derive(Debug)]
pub(crate) struct Source {
    path: PathBuf,
    text: String,
}

/// One `key=value` of a properties file.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Property {
    /// The line that it starts on.
    pub(crate) line: usize,
    /// The key.
    pub(crate) key: String,
    /// The value, with any spaces at its end.
    pub(crate) value: String,
}

impl Source {
    /// Reads a UTF-8 file of at most 1 MiB.
    pub(crate) fn read(path: &Path) -> Result<Self, Remark> {
        let mut source = Self {
            path: path.to_owned(),
            text: String::new(),
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
            .map_err(|error| source.remark(None, format!("cannot read it: {error}")))?;
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err(source.remark(None, "a configuration file may be at most 1 MiB"));
        }
        match str::from_utf8(&bytes) {
            Ok(text) if !text.contains('\0') => {
                source.text = text.trim_start_matches('\u{feff}').to_owned();
                Ok(source)
            }
            other => {
                let valid = &bytes[..other.map_or_else(|error| error.valid_up_to(), |_| 0)];
                let line = valid.split(|byte| *byte == b'\n').count();
                Err(source.remark(Some(line), "this is not UTF-8 text; save the file as UTF-8"))
            }
        }
    }

    /// Where it was read from.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The text.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// A mistake or warning about `line` of this file.
    pub(crate) fn remark(&self, line: Option<usize>, message: impl Into<String>) -> Remark {
        Remark {
            path: self.path.clone(),
            line,
            message: message.into(),
        }
    }

    /// The file as Java's `Properties` reads it, in order and with repeated keys.
    pub(crate) fn properties(&self) -> Result<Vec<Property>, Remark> {
        let mut properties = Vec::new();
        for line in PropertiesIter::new_with_encoding(self.text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| self.remark(error.line_number(), error.to_string()))?;
            let number = line.line_number();
            if let LineContent::KVPair(key, value) = line.consume_content() {
                properties.push(Property {
                    line: number,
                    key,
                    value,
                });
            }
        }
        Ok(properties)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Source, Remark> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        Source::read(file.path())
    }

    #[test]
    fn a_mark_and_carriage_returns_change_nothing() {
        let clean = read("# note\na=1\n\nb = é\n".as_bytes())
            .unwrap()
            .properties()
            .unwrap();
        assert_eq!(
            (clean[1].line, &*clean[1].key, &*clean[1].value),
            (4, "b", "é")
        );
        let saved = read("\u{feff}# note\r\na=1\r\n\r\nb = é".as_bytes()).unwrap();
        assert_eq!(saved.properties().unwrap(), clean);
    }

    #[test]
    fn other_encodings_and_huge_files_are_refused() {
        assert_eq!(read(b"a=1\nb=\xe9\n").unwrap_err().line, Some(2));
        assert!(read(b"a\0=\x001\0").unwrap_err().message.contains("UTF-8"));
        assert!(
            read(&vec![b'#'; 2 << 20])
                .unwrap_err()
                .message
                .contains("1 MiB")
        );
    }
}
