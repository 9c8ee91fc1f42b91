//! The inputs of the ns-3 RDMA simulators.

#[cfg(feature = "cli")]
mod config;
#[cfg(feature = "cli")]
mod dialect;
#[cfg(feature = "cli")]
mod flows;
mod topology;

pub(crate) use topology::{is_header, read_topology};
#[cfg(feature = "cli")]
pub(crate) use {
    config::Config,
    dialect::Dialect,
    flows::{Flow, RowForm, read_flows},
    topology::Network,
};

use crate::shared::files::{Line, uncommented};

/// A line's fields, without any comment.
fn fields<'a>(line: &Line<'a>) -> Vec<&'a str> {
    uncommented(line.text).split_whitespace().collect()
}

/// Whether a line is a row of data, and not a title or the prose that published files end with.
fn is_row(line: &Line<'_>) -> bool {
    line.text
        .starts_with(|first: char| first.is_ascii_digit() || first == '-')
        && fields(line)[0].parse::<f64>().is_ok()
}
