//! The graph of hosts, switches and links, and its generators.

mod graph;

pub(crate) use graph::{Cable, End, Link, LinkId, Node, NodeId, NodeKind, Port, PortId, Topology};
