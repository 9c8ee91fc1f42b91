//! Results as people and programs read them: terminal, JSON and CSV.

pub(crate) mod captures;
pub(crate) mod comparison;
mod folder;
pub(crate) mod html;
mod jobs;
pub(crate) mod materials;
pub(crate) mod monitor;
mod recognise;
pub(crate) mod rows;
pub(crate) mod study;
pub(crate) mod sweep;
pub(crate) mod tables;
pub(crate) mod terminal;
mod trace;
mod zoom;

pub(crate) use folder::{ComparisonFolder, RunFolder, SweepFolder};
pub(crate) use recognise::result_files;
