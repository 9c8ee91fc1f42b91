//! Reading text as people save it, and writing output atomically.

mod output;
mod text;
mod typed;

pub(crate) use output::{OutputFolder, write_file};
pub(crate) use text::{Line, Text};
pub(crate) use typed::{explain, quoted_words};
