//! Routing engines, forwarding tables and dependency cycles.

mod shortest;
pub(crate) mod tables;

pub(crate) use shortest::ShortestPaths;
