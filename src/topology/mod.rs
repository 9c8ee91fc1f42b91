//! The graph of hosts, switches and links, and its generators.

pub(crate) mod generate;
mod graph;
mod select;

pub(crate) use graph::{Cable, End, LinkId, NodeId, NodeKind, PortId, Topology};
pub(crate) use select::Selector;
