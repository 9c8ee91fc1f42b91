//! SimAI's workloads, as AICB writes them, and its topologies.

mod topology;
mod workload;

use std::str::FromStr;

pub(crate) use topology::{is_topology, read_topology};
pub(crate) use workload::Workload;

use crate::error::{Result, shortened};
use crate::files::Line;

fn number<T: FromStr>(line: &Line<'_>, field: &str, what: &str, remedy: &str) -> Result<T> {
    field.parse().map_err(|_| line.error(format!("`{}` is not {what}", shortened(field)), remedy))
}
