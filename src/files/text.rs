//! Every reader's input: gzip, byte-order marks, UTF-16 and line ends are dealt with here.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// The most text that one file may hold, after decompression.
const MAX_BYTES: u64 = 1 << 30;
const COLOUR_START: &str = "\x1b[";
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file's text with `\n` line ends, and the name to use in errors.
#[derive(Clone, Debug)]
pub(crate) struct Text {
    path: PathBuf,
    content: String,
}

/// One line of a [`Text`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line<'a> {
    path: &'a Path,
    /// Counted from 1.
    pub number: usize,
    /// Without surrounding white space.
    pub text: &'a str,
}

impl Text {
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| unreadable(path, &error))?;
        Self::from_reader(path, file)
    }

    pub fn from_reader(path: &Path, reader: impl Read) -> Result<Self> {
        let mut bytes = read_bounded(path, reader)?;
        if bytes.starts_with(&GZIP_MAGIC) {
            bytes = read_bounded(path, flate2::read::MultiGzDecoder::new(bytes.as_slice()))?;
        }
        let (content, _, _) = encoding_rs::UTF_8.decode(&bytes);
        if content.contains('\0') {
            let remedy = "give a text file, saved as UTF-8 or as UTF-16 with a byte-order mark";
            return Err(Error::input("this is not text: it holds NUL bytes", remedy).in_file(path));
        }
        Ok(Self::new(path, content.into_owned()))
    }

    /// Text that is already in memory; `path` names it in errors.
    pub fn new(path: impl Into<PathBuf>, content: impl Into<String>) -> Self {
        let mut content = content.into();
        if content.contains('\r') {
            content = content.replace("\r\n", "\n").replace('\r', "\n");
        }
        if content.contains(['\u{a0}', '\u{feff}']) {
            content = content.replace('\u{a0}', " ").replace('\u{feff}', "");
        }
        if content.contains(COLOUR_START) {
            content = without_colours(&content);
        }
        Self { path: path.into(), content }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn as_str(&self) -> &str {
        &self.content
    }

    /// The lines that are not blank.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.content
            .lines()
            .enumerate()
            .map(|(index, text)| Line { path: &self.path, number: index + 1, text: text.trim() })
            .filter(|line| !line.text.is_empty())
    }

    /// The line that holds byte `offset`.
    pub fn line_at(&self, offset: usize) -> Line<'_> {
        let before = &self.content.as_bytes()[..offset.min(self.content.len())];
        let index = before.iter().filter(|&&byte| byte == b'\n').count();
        let text = self.content.lines().nth(index).unwrap_or_default().trim();
        Line { path: &self.path, number: index + 1, text }
    }

    /// An error about the file as a whole.
    pub fn error(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
        Error::input(cause, remedy).in_file(&self.path)
    }
}

impl Line<'_> {
    pub fn error(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.locate(Error::input(cause, remedy))
    }

    /// Places an error from elsewhere, such as a quantity's parser, on this line.
    pub fn locate(&self, error: Error) -> Error {
        error.at_line(self.number, self.text).in_file(self.path)
    }
}

/// Text copied from a terminal may keep its control sequences.
fn without_colours(text: &str) -> String {
    let mut parts = text.split(COLOUR_START);
    let first = parts.next().unwrap_or_default();
    let after_sequence = |part| {
        let rest = str::trim_start_matches(part, |c: char| c.is_ascii_digit() || ";:?".contains(c));
        rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest)
    };
    std::iter::once(first).chain(parts.map(after_sequence)).collect()
}

fn read_bounded(path: &Path, reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > MAX_BYTES {
        let cause = "the file holds more than 1 GiB of text, which is the limit";
        return Err(Error::input(cause, "check that it is the right file, or split it").in_file(path));
    }
    Ok(bytes)
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::input(format!("cannot read the file: {error}"), "check the path, and that the file is whole")
        .in_file(path)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn lines_of(bytes: &[u8]) -> Vec<(usize, String)> {
        let text = Text::from_reader(Path::new("t"), bytes).unwrap();
        text.lines().map(|line| (line.number, line.text.to_owned())).collect()
    }

    #[test]
    fn saved_forms_read_like_the_clean_one() {
        let clean = lines_of(b"a 1\n\nb 2\n");
        assert_eq!(clean, [(1, "a 1".to_owned()), (3, "b 2".to_owned())]);
        assert_eq!(lines_of(b"\xef\xbb\xbfa 1\r\n\r\nb 2"), clean);
        assert_eq!(lines_of(b"a 1\r\rb 2\r"), clean);
        assert_eq!(lines_of(b"\x1b[1;31ma\x1b[0m 1\n\nb 2"), clean);
        let utf16: Vec<u8> = "\u{feff}a 1\n\nb 2".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(lines_of(&utf16), clean);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(b"a 1\n\nb 2\n").unwrap();
        assert_eq!(lines_of(&gzip.finish().unwrap()), clean);
    }

    #[test]
    fn binary_data_is_refused() {
        let error = Text::from_reader(Path::new("t"), &b"\x7fELF\0\0"[..]).unwrap_err();
        assert!(error.to_string().contains("not text"));
    }
}
