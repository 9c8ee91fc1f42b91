//! Routing engines, forwarding tables and dependency cycles.

pub(crate) mod plugin;
mod shortest;
pub(crate) mod tables;

pub(crate) use shortest::ShortestPaths;
