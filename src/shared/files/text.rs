//! The text of an input file, its numbered lines, and errors that point into it.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::bytes::{read_bytes, read_stream, unpacked};
use crate::shared::error::{Error, Result, shortened};

const FENCE: &str = "```";
const MAX_TITLE_LINES: usize = 5;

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
    /// The line's number, counted from 1.
    pub number: usize,
    /// The line without surrounding white space.
    pub text: &'a str,
}

/// Turns bytes into text for every reader. They are UTF-8, unless a byte-order mark says UTF-16.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

impl Text {
    /// Reads a text file, which may be gzipped.
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_bytes(path, read_bytes(path)?)
    }

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn from_reader(path: &Path, reader: impl Read) -> Result<Self> {
        Self::from_bytes(path, unpacked(path, read_stream(path, reader)?)?)
    }

    fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let content = decode(&bytes);
        if content.contains('\0') {
            let remedy = "give a text file, saved as UTF-8 or as UTF-16 with a byte-order mark";
            return Err(Error::input("this is not text: it holds NUL bytes", remedy).in_file(path));
        }
        Ok(Self::new(
            path,
            without_fence(&content).unwrap_or_else(|| content.into_owned()),
        ))
    }

    /// Text that is already in memory; `path` names it in errors.
    pub fn new(path: impl Into<PathBuf>, content: impl Into<String>) -> Self {
        let mut content = content.into();
        if content.contains('\r') {
            content = content.replace("\r\n", "\n").replace('\r', "\n");
        }
        Self {
            path: path.into(),
            content,
        }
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
            .map(|(index, text)| Line {
                path: &self.path,
                number: index + 1,
                text: text.trim(),
            })
            .filter(|line| !line.text.is_empty())
    }

    /// The lines that are not blank, from the first that `is_data` on. A few above it are taken for a title.
    pub fn lines_after_title(
        &self,
        is_data: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = Line<'_>> {
        let uncommented = self
            .lines()
            .filter(|line| !line.text.starts_with('#') || is_data(line.text));
        let first = uncommented
            .take(MAX_TITLE_LINES + 1)
            .find(|line| is_data(line.text));
        self.lines()
            .skip_while(move |line| first.is_some_and(|first| line.number < first.number))
    }

    /// The byte at which one of this text's lines has its first character.
    pub fn offset_of(&self, line: &Line<'_>) -> usize {
        line.text.as_ptr().addr() - self.content.as_ptr().addr()
    }

    /// The line that holds byte `offset`.
    pub fn line_at(&self, offset: usize) -> Line<'_> {
        let before = &self.content.as_bytes()[..offset.min(self.content.len())];
        let index = before.iter().filter(|&&byte| byte == b'\n').count();
        let text = self.content.lines().nth(index).unwrap_or_default().trim();
        Line {
            path: &self.path,
            number: index + 1,
            text,
        }
    }

    /// Places an error at these bytes of the text, and marks as much of them as is on their first line.
    pub fn locate(&self, span: Range<usize>, error: Error) -> Error {
        let line = self.line_at(span.start);
        if line.text.is_empty() {
            return line.locate(error);
        }
        let in_line = |offset: usize| offset.saturating_sub(self.offset_of(&line));
        error
            .at_span(
                line.number,
                line.text,
                in_line(span.start)..in_line(span.end),
            )
            .in_file(&self.path)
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

    /// Reads one of the line's fields, which should be `what`.
    pub fn parse<T: FromStr>(&self, field: &str, what: &str, remedy: &str) -> Result<T> {
        field.parse().map_err(|_| {
            let doubt = if has_comma_in_number(field) {
                ": a comma could mark decimals or thousands"
            } else {
                ""
            };
            let cause = format!("`{}` is not {what}{doubt}", shortened(field));
            let mut error = Error::input(cause, remedy);
            // A field that the caller has copied or changed has no place in the line.
            if self
                .text
                .as_bytes()
                .as_ptr_range()
                .contains(&field.as_ptr())
            {
                let start = field.as_ptr().addr() - self.text.as_ptr().addr();
                error = error.at_span(self.number, self.text, start..start + field.len());
            }
            self.locate(error)
        })
    }

    /// Places an error from elsewhere, such as a quantity's parser, on this line.
    pub fn locate(&self, error: Error) -> Error {
        error.at_line(self.number, self.text).in_file(self.path)
    }
}

/// The part of a line before any `#`.
pub(crate) fn uncommented(line: &str) -> &str {
    line.split_once('#').map_or(line, |(content, _)| content)
}

pub(crate) fn has_comma_in_number(text: &str) -> bool {
    text.as_bytes()
        .windows(3)
        .any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9']))
}

/// Whether this is a whole number with `mark` between its thousands, as in `20.000`.
pub(crate) fn is_grouped_by(mark: char, number: &str) -> bool {
    let are_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    number.split_once(mark).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && are_digits(first)
            && !first.starts_with('0')
            && rest
                .split(mark)
                .all(|group| group.len() == 3 && are_digits(group))
    })
}

/// Text copied from a chat or a web page may keep its code fence. The lines stay, for the sake of their numbers.
fn without_fence(text: &str) -> Option<String> {
    let (above, rest) = text
        .split_once(FENCE)
        .filter(|(above, _)| above.trim().is_empty())?;
    let inside = rest
        .trim_end()
        .strip_suffix(FENCE)?
        .trim_start_matches(char::is_alphanumeric);
    Some(format!("{above}{inside}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn lines_of(bytes: &[u8]) -> Vec<(usize, String)> {
        let text = Text::from_reader(Path::new("t"), bytes).unwrap();
        text.lines()
            .map(|line| (line.number, line.text.to_owned()))
            .collect()
    }

    #[test]
    fn saved_forms_read_like_the_clean_one() {
        let clean = lines_of(b"a 1\n\nb 2\n");
        assert_eq!(clean, [(1, "a 1".to_owned()), (3, "b 2".to_owned())]);
        assert_eq!(lines_of(b"\xef\xbb\xbfa 1\r\n\r\nb 2"), clean);
        assert_eq!(lines_of(b"a 1\r\rb 2\r"), clean);
        let utf16: Vec<u8> = "\u{feff}a 1\n\nb 2"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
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
