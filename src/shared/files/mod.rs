//! Reads input files in the forms that people save them in, and writes output atomically.

mod bytes;
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
mod folder;
mod from_toml;
mod manifest;
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
mod output;
mod paste;
mod text;
mod typed;

pub(crate) use bytes::read_bytes;
#[cfg(feature = "cli")]
pub(crate) use bytes::read_file;
pub(crate) use folder::{EARLIER, INTERRUPTED};
#[cfg(feature = "cli")]
pub(crate) use folder::{Extent, OutputFolder, Written, move_to_earlier, prepare_folder};
pub(crate) use from_toml::{convert, from_toml};
pub(crate) use manifest::Invocation;
#[cfg(feature = "cli")]
pub(crate) use output::{check_replaceable, head, write_file};
#[cfg(feature = "cli")]
pub(crate) use text::has_comma_in_number;
pub(crate) use text::{Line, Text, decode, is_grouped_by, uncommented};
pub(crate) use typed::{Place, Places};
