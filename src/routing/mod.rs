//! Routing engines, forwarding tables and dependency cycles.

pub(crate) mod tables;
