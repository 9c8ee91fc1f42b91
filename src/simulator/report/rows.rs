//! Where a table's rows go: into CSV, or into typed columns that a data frame can take as they are.

use std::fmt::{self, Display};
use std::io::{self, Write};

use crate::shared::error::printable;
use crate::shared::units::Span;

/// A value as a typed column holds it. Text is whatever the field displays.
#[cfg_attr(
    not(feature = "python"),
    expect(dead_code, reason = "only Python takes columns")
)]
pub(crate) enum Cell {
    Integer(u64),
    Number(Option<f64>),
    Text,
}

/// A value in a table.
pub(crate) trait Field: Display {
    #[cfg_attr(
        not(feature = "python"),
        expect(dead_code, reason = "only Python takes columns")
    )]
    fn cell(&self) -> Cell {
        Cell::Text
    }

    /// Appends the displayed value to `text`. Numbers override this with code that is several times faster.
    fn append(&self, text: &mut Vec<u8>) {
        text.extend(self.to_string().bytes());
    }
}

macro_rules! integer_fields {
    ($($type:ty),+) => {
        $(impl Field for $type {
            fn cell(&self) -> Cell {
                Cell::Integer(*self as u64)
            }

            fn append(&self, text: &mut Vec<u8>) {
                text.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
            }
        })+
    };
}
integer_fields!(u8, u16, u32, u64, usize);

impl Field for String {
    fn append(&self, text: &mut Vec<u8>) {
        self.as_str().append(text);
    }
}

impl Field for &str {
    fn append(&self, text: &mut Vec<u8>) {
        text.extend_from_slice(self.as_bytes());
    }
}

impl Field for f64 {
    fn cell(&self) -> Cell {
        Cell::Number(Some(*self))
    }
}

/// The field of a figure that the run's engine cannot give.
pub(super) const UNKNOWN: Count = Count(None);

/// A destination for a table's rows.
pub(crate) trait Rows {
    fn header(&mut self, names: Vec<String>) -> io::Result<()>;
    fn fields(&mut self, values: &[&dyn Field]) -> io::Result<()>;
    fn end_row(&mut self) -> io::Result<()>;
    /// Ends a row with the remaining fields of the row before.
    fn end_row_as_before(&mut self) -> io::Result<()>;
    /// A user's text, as these rows can safely hold it.
    fn name(&self, text: &str) -> String;
}

/// A row's fields, each followed by a comma, and where each ends.
#[derive(Default)]
struct Line {
    text: Vec<u8>,
    ends: Vec<usize>,
}

/// Writes rows as CSV. Only names can need quotes, so the millions of numbers are not searched for them.
///
/// The `csv` crate takes each field by itself. For the 768,000 mostly idle ports of 128,000 hosts it needs 0.25 s more,
/// which would nearly double a run of a few flows.
pub(super) struct Csv<'a> {
    out: &'a mut dyn Write,
    row: Line,
    before: Line,
}

impl<'a> Csv<'a> {
    pub fn write(
        out: &'a mut dyn Write,
        table: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        table(&mut Self {
            out,
            row: Line::default(),
            before: Line::default(),
        })
    }

    fn write_row(&mut self) -> io::Result<()> {
        self.row.text.pop();
        self.row.text.push(b'\n');
        self.out.write_all(&self.row.text)
    }

    fn clear_row(&mut self) {
        self.row.text.clear();
        self.row.ends.clear();
    }
}

impl Rows for Csv<'_> {
    fn header(&mut self, names: Vec<String>) -> io::Result<()> {
        names.iter().try_for_each(|name| self.fields(&[name]))?;
        self.end_row()
    }

    fn fields(&mut self, values: &[&dyn Field]) -> io::Result<()> {
        for value in values {
            value.append(&mut self.row.text);
            self.row.text.push(b',');
            self.row.ends.push(self.row.text.len());
        }
        Ok(())
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.write_row()?;
        std::mem::swap(&mut self.row, &mut self.before);
        self.clear_row();
        Ok(())
    }

    fn end_row_as_before(&mut self) -> io::Result<()> {
        let rest = self.before.ends[self.row.ends.len() - 1];
        self.row.text.extend_from_slice(&self.before.text[rest..]);
        self.write_row()?;
        self.clear_row();
        Ok(())
    }

    /// Puts a `'` before text that a spreadsheet would take for a formula, and quotes it as RFC 4180 says.
    fn name(&self, text: &str) -> String {
        let mut text = printable(text);
        if text.trim_start().starts_with(['=', '+', '-', '@']) {
            text.insert(0, '\'');
        }
        if text.contains([',', '"', '\n', '\r']) {
            text = format!("\"{}\"", text.replace('"', "\"\""));
        }
        text
    }
}

/// A time that prints as microseconds with six decimals, or as an empty field.
pub(super) struct Micros(pub Option<Span>);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.append(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl Field for Micros {
    fn cell(&self) -> Cell {
        Cell::Number(self.0.map(Span::as_micros))
    }

    fn append(&self, text: &mut Vec<u8>) {
        let Some(Span(picoseconds)) = self.0 else {
            return;
        };
        (picoseconds / 1_000_000).append(text);
        // Adding a million keeps the fraction's leading zeros, and its digit 1 is then overwritten by the point.
        let point = text.len();
        (1_000_000 + picoseconds % 1_000_000).append(text);
        text[point] = b'.';
    }
}

/// A number that prints with six decimals, or as an empty field.
pub(super) struct Decimal(pub Option<f64>);

impl Decimal {
    /// Gives the value in millionths to print it as [`Micros`] does, because integers print several times faster than
    /// floats.
    fn millionths(&self) -> Micros {
        Micros(
            self.0
                .filter(|value| value.is_finite())
                .map(|value| Span((value * 1e6).round() as u64)),
        )
    }
}

impl Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.millionths().fmt(f)
    }
}

impl Field for Decimal {
    fn cell(&self) -> Cell {
        Cell::Number(self.0.filter(|value| value.is_finite()))
    }

    fn append(&self, text: &mut Vec<u8>) {
        self.millionths().append(text);
    }
}

/// A whole number, or an empty field.
pub(super) struct Count(pub Option<u64>);

impl Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |count| count.fmt(f))
    }
}

impl Field for Count {
    fn cell(&self) -> Cell {
        Cell::Number(self.0.map(|count| count as f64))
    }

    fn append(&self, text: &mut Vec<u8>) {
        self.0.iter().for_each(|count| count.append(text));
    }
}
