//! The answers of `rdmalab link`, each for people and for programs.

mod budget;
mod eye;
mod figures;

pub(crate) use budget::{budget, revisions};
pub(crate) use eye::eye;
pub(crate) use figures::{FecCase, fec, rate, rate_table, training};

use crate::error::printable;

pub(crate) struct Answer {
    pub text: String,
    pub json: serde_json::Value,
    pub is_bad_news: bool,
}

/// Rows of words, in columns that start under each other.
fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table
        .load_preset(comfy_table::presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

/// To three decimals, without the zeros at the end.
fn decimal(value: f64) -> String {
    ((value * 1e3).round() / 1e3 + 0.0).to_string()
}
