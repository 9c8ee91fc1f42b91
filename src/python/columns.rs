//! A table as one block of memory for each column.

use std::io;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use rustc_hash::FxHashMap;

use crate::simulator::report::rows::{Cell, Field, Rows};

/// One column of a table.
#[derive(Default)]
struct Column {
    name: String,
    /// NumPy's name for the type of the eight-byte values. Text is held as indices into `words`.
    dtype: &'static str,
    values: Vec<u8>,
    words: Vec<String>,
    indices: FxHashMap<String, u64>,
}

/// A table that is filled row by row and stored column by column.
#[derive(Default)]
pub(super) struct Columns {
    columns: Vec<Column>,
    /// The column that the next field of the current row belongs to.
    next: usize,
}

/// Each column's name, type, values and words.
pub(super) type Exported<'p> = Vec<(String, &'static str, Bound<'p, PyByteArray>, Vec<String>)>;

impl Columns {
    pub fn export(self, python: Python<'_>) -> Exported<'_> {
        let export =
            |Column {
                 name,
                 dtype,
                 values,
                 words,
                 ..
             }| { (name, dtype, PyByteArray::new(python, &values), words) };
        self.columns.into_iter().map(export).collect()
    }
}

impl Rows for Columns {
    fn header(&mut self, names: Vec<String>) -> io::Result<()> {
        self.columns = names
            .into_iter()
            .map(|name| Column {
                name,
                dtype: "float64",
                ..Column::default()
            })
            .collect();
        Ok(())
    }

    fn fields(&mut self, values: &[&dyn Field]) -> io::Result<()> {
        for (value, column) in values.iter().zip(&mut self.columns[self.next..]) {
            let (dtype, bits) = match value.cell() {
                Cell::Integer(count) => ("int64", count),
                Cell::Number(number) => ("float64", number.unwrap_or(f64::NAN).to_bits()),
                Cell::Text => {
                    let index =
                        column
                            .indices
                            .entry(value.to_string())
                            .or_insert_with_key(|word| {
                                column.words.push(word.clone());
                                column.words.len() as u64 - 1
                            });
                    ("int64", *index)
                }
            };
            column.dtype = dtype;
            column.values.extend(bits.to_ne_bytes());
        }
        self.next += values.len();
        Ok(())
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.next = 0;
        Ok(())
    }

    fn end_row_as_before(&mut self) -> io::Result<()> {
        for Column { values, .. } in &mut self.columns[self.next..] {
            values.extend_from_within(values.len() - size_of::<u64>()..);
        }
        self.end_row()
    }

    fn name(&self, text: &str) -> String {
        text.to_owned()
    }
}
