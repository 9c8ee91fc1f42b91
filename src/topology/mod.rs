//! The graph of hosts, switches and links, and its generators.

pub(crate) mod generate;
mod graph;
mod select;

pub(crate) use graph::{Cable, End, Link, LinkId, Node, NodeId, NodeKind, Port, PortId, Topology};
pub(crate) use select::Selector;
