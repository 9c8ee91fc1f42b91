//! One set of routes: what every switch does while a given set of links is up.

use super::fabric::Switching;
use super::fabric::{Fabric, SwitchChoice};
use crate::shared::error::{Error, Result};
use crate::shared::random::mix;
use crate::shared::routing::tables::{Tables, route};
use crate::shared::routing::{NextHops, ShortestPaths, SpanningTree, Weights};
use crate::shared::topology::{End, LinkId, NodeId, PortId, Topology};
use crate::simulator::workload::Flow;

#[derive(Clone, Debug)]
pub(crate) struct Routes {
    shortest: Option<ShortestPaths>,
    /// Under weighted ECMP, the groups that switches hash over.
    weighted: Option<ShortestPaths>,
    /// Where there are tables, switches follow them, and only hosts with several cables use `shortest`.
    tables: Option<Tables>,
    /// The spanning tree of a bridged fabric. `shortest` then keeps to it.
    tree: Option<SpanningTree>,
}

/// The routes of one switch.
#[derive(Clone, Copy)]
pub(crate) enum Router<'a> {
    Tables(&'a Tables, NodeId),
    Shortest(NextHops<'a>),
}

impl Router<'_> {
    #[inline(always)]
    pub fn port(&self, destination: NodeId, hash: u64) -> Option<PortId> {
        match self {
            Self::Tables(tables, switch) => tables.port(*switch, destination),
            Self::Shortest(hops) => hops.pick(destination, hash),
        }
    }
}

/// The hash by which `node` spreads packets over equal paths.
#[inline]
pub(crate) fn path_hash(salt: u64, flow: u32, entropy: u16) -> u64 {
    mix(salt ^ (u64::from(flow) << 16 | u64::from(entropy)))
}

pub(crate) fn hash_salt(seed: u64, node: NodeId) -> u64 {
    mix(mix(seed) ^ u64::from(node))
}

impl Routes {
    pub(super) fn new(
        fabric: &Fabric,
        topology: &Topology,
        given: Option<Tables>,
        is_up: &dyn Fn(LinkId) -> bool,
    ) -> Result<Self> {
        let root = topology
            .switches()
            .find(|&switch| Some(&topology.node(switch).name) == fabric.bridge.root.0.as_ref());
        let tree = (fabric.switching == Switching::Bridged)
            .then(|| SpanningTree::new(topology, root, is_up));
        // Nothing tells other switches that a bridged host has gone.
        let has_host = |link: LinkId| {
            topology.links[link as usize]
                .ends
                .iter()
                .any(|end| topology.node(end.node).is_host())
        };
        let is_up = &|link: LinkId| match &tree {
            Some(tree) => tree.forwards[link as usize],
            None => is_up(link) || (fabric.switching == Switching::BridgedRacks && has_host(link)),
        };
        let tables = match (fabric.switch_choice, given) {
            (SwitchChoice::Static, None) => Some(route(topology, fabric.routing, is_up)?),
            (SwitchChoice::Static, given) => given,
            _ => None,
        };
        let hosts_choose = topology
            .hosts()
            .any(|host| topology.node(host).ports.len() != 1);
        let paths = |is_needed: bool, weights| {
            is_needed
                .then(|| ShortestPaths::new(topology, is_up, weights))
                .transpose()
        };
        Ok(Self {
            shortest: paths(tables.is_none() || hosts_choose, Weights::Equal)?,
            weighted: paths(fabric.weighs_ecmp(), Weights::ByCapacity)?,
            tables,
            tree,
        })
    }

    /// Leaves the switches only those of their routes that need no port beyond `earlier`'s.
    pub(super) fn within(mut self, earlier: &Self, topology: &Topology) -> Self {
        let tables = [&mut self.shortest, &mut self.weighted];
        for paths in tables.into_iter().flatten() {
            paths.keep_within(
                earlier.shortest.as_ref().expect("one fabric has both"),
                topology,
            );
        }
        self
    }

    /// The work that the shortest paths took.
    pub fn search_steps(&self) -> u64 {
        self.shortest
            .iter()
            .chain(&self.weighted)
            .map(|paths| paths.steps)
            .sum()
    }

    /// The shortest paths that switches hash over.
    #[inline(always)]
    fn hashed(&self) -> Option<&ShortestPaths> {
        self.weighted.as_ref().or(self.shortest.as_ref())
    }

    /// Whether [`Self::port`] picks evenly among [`Self::choices`].
    #[inline(always)]
    pub fn hashes_over_choices(&self) -> bool {
        self.tables.is_none() && self.weighted.is_none()
    }

    pub fn tree(&self) -> Option<&SpanningTree> {
        self.tree.as_ref()
    }

    /// The memory that a switch reads to find shortest paths.
    #[inline]
    pub fn row(&self, switch: NodeId) -> Option<(&[u32], &[PortId])> {
        Some(self.hashed()?.row(switch))
    }

    pub fn tables(&self) -> Option<&Tables> {
        self.tables.as_ref()
    }

    /// The port by which a switch sends a packet with this hash.
    #[inline(always)]
    pub fn port(&self, switch: NodeId, destination: NodeId, hash: u64) -> Option<PortId> {
        self.at(switch).port(destination, hash)
    }

    #[inline(always)]
    pub fn at(&self, switch: NodeId) -> Router<'_> {
        match (&self.tables, self.hashed()) {
            (Some(tables), _) => Router::Tables(tables, switch),
            (None, Some(shortest)) => Router::Shortest(shortest.at(switch)),
            (None, None) => unreachable!("routes without tables have shortest paths"),
        }
    }

    /// The ports that start a shortest path. Adaptive switches choose among them.
    #[inline(always)]
    pub fn choices(&self, node: NodeId, destination: NodeId) -> &[PortId] {
        match &self.shortest {
            Some(shortest) => shortest.choices(node, destination),
            None => &[0],
        }
    }

    /// The ports of a switch that lead equally well to a host. With tables, those to nodes as far from it.
    pub fn alternatives(
        &self,
        topology: &Topology,
        switch: NodeId,
        destination: NodeId,
    ) -> Vec<End> {
        let end = |port: &PortId| End {
            node: switch,
            port: *port,
        };
        let Some(tables) = &self.tables else {
            return self.choices(switch, destination).iter().map(end).collect();
        };
        let hops_from = |end: End| {
            let step = |&node: &NodeId| {
                Some(
                    topology
                        .port(End {
                            node,
                            port: tables.port(node, destination)?,
                        })
                        .peer
                        .node,
                )
            };
            std::iter::successors(Some(topology.port(end).peer.node), step)
                .take(64)
                .position(|node| node == destination)
        };
        let chosen = tables
            .port(switch, destination)
            .and_then(|port| hops_from(end(&port)));
        topology
            .ends(switch)
            .filter(|&end| chosen.is_some() && hops_from(end) == chosen)
            .collect()
    }

    /// The sending ends from one host's `first` port to another host, or the node at which the way is lost.
    pub fn trace(
        &self,
        topology: &Topology,
        (from, to): (NodeId, NodeId),
        first: Option<PortId>,
        hash_at: impl Fn(NodeId) -> u64,
    ) -> std::result::Result<Vec<End>, NodeId> {
        let mut node = from;
        let mut path = Vec::new();
        while node != to {
            let port = match topology.node(node).is_host() {
                true if path.is_empty() => first,
                false if path.len() <= topology.nodes.len() => self.port(node, to, hash_at(node)),
                _ => None,
            };
            let end = End {
                node,
                port: port.ok_or(node)?,
            };
            path.push(end);
            node = topology.port(end).peer.node;
        }
        Ok(path)
    }

    pub(super) fn check_reaches(&self, topology: &Topology, flow: &Flow) -> Result<()> {
        let name = |node| &topology.node(node).name;
        for (from, to) in [
            (flow.source, flow.destination),
            (flow.destination, flow.source),
        ] {
            let first = self.choices(from, to).first().copied();
            self.trace(topology, (from, to), first, |_| 0).map_err(|lost| {
                let cause = format!("no route leads from `{}` to `{}`: it ends at `{}`", name(from), name(to), name(lost));
                Error::input(cause, "hosts do not forward, so join the two by switches or by a cable; if tables are given, check them")
            })?;
        }
        Ok(())
    }
}
