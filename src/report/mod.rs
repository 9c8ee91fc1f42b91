//! Results as people and programs read them: terminal, JSON and CSV.

pub(crate) mod comparison;
mod folder;
mod tables;
#[cfg(feature = "cli")]
pub(crate) mod terminal;

pub(crate) use folder::{ComparisonFolder, RunFolder};
