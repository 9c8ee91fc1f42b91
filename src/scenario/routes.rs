//! The routes of a run: those at the start, and those that take over after links fail or come back.

use super::fabric::{Fabric, SwitchChoice};
use super::faults::{Change, Faults};
use crate::error::{Error, Result};
use crate::random::{mix, reduce};
use crate::routing::ShortestPaths;
use crate::routing::tables::{Tables, route};
use crate::topology::{End, LinkId, NodeId, PortId, Topology};
use crate::units::Span;
use crate::workload::Flow;

/// Every set of routes is worked out before the run and kept through it.
const MAX_REROUTINGS: usize = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Routes {
    shortest: Option<ShortestPaths>,
    /// Where there are tables, switches follow them, and only hosts with several cables use `shortest`.
    tables: Option<Tables>,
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
    fn new(
        fabric: &Fabric,
        topology: &Topology,
        given: Option<Tables>,
        is_up: &dyn Fn(LinkId) -> bool,
    ) -> Result<Self> {
        let tables = match (fabric.switch_choice, given) {
            (SwitchChoice::Static, None) => Some(route(topology, fabric.routing, is_up)?),
            (SwitchChoice::Static, given) => given,
            _ => None,
        };
        let hosts_choose = topology.hosts().any(|host| topology.node(host).ports.len() != 1);
        let shortest =
            (tables.is_none() || hosts_choose).then(|| ShortestPaths::new(topology, is_up)).transpose()?;
        Ok(Self { shortest, tables })
    }

    /// The port by which a switch sends a packet with this hash.
    #[inline]
    pub fn port(&self, switch: NodeId, destination: NodeId, hash: u64) -> Option<PortId> {
        match &self.tables {
            Some(tables) => tables.port(switch, destination),
            None => self.by_hash(switch, destination, hash),
        }
    }

    /// The ports that start a shortest path. Adaptive switches choose among them.
    #[inline]
    pub fn choices(&self, node: NodeId, destination: NodeId) -> &[PortId] {
        self.shortest.as_ref().map_or(&[0], |shortest| shortest.choices(node, destination))
    }

    #[inline]
    pub fn by_hash(&self, node: NodeId, destination: NodeId, hash: u64) -> Option<PortId> {
        let choices = self.choices(node, destination);
        choices.get(reduce(hash, choices.len() as u64) as usize).copied()
    }

    /// The sending ends from one host to another, or the node at which the way is lost.
    pub fn trace(
        &self,
        topology: &Topology,
        (from, to): (NodeId, NodeId),
        hash_at: impl Fn(NodeId) -> u64,
    ) -> std::result::Result<Vec<End>, NodeId> {
        let (mut node, mut path) = (from, Vec::new());
        while node != to {
            let port = match topology.node(node).is_host() {
                true if path.is_empty() => self.by_hash(node, to, hash_at(node)),
                false if path.len() <= topology.nodes.len() => self.port(node, to, hash_at(node)),
                _ => None,
            };
            let end = End { node, port: port.ok_or(node)? };
            path.push(end);
            node = topology.port(end).peer.node;
        }
        Ok(path)
    }

    pub(super) fn check_reaches(&self, topology: &Topology, flow: &Flow) -> Result<()> {
        let name = |node| &topology.node(node).name;
        for (from, to) in [(flow.source, flow.destination), (flow.destination, flow.source)] {
            self.trace(topology, (from, to), |_| 0).map_err(|lost| {
                let cause = format!("no route leads from `{}` to `{}`: it ends at `{}`", name(from), name(to), name(lost));
                Error::input(cause, "hosts do not forward, so join the two by switches or by a cable; if tables are given, check them")
            })?;
        }
        Ok(())
    }
}

/// Works out all routes, and tells each switch when it takes up which.
pub(super) fn plan(
    fabric: &Fabric,
    topology: &Topology,
    given: Option<Tables>,
    faults: &mut Faults,
) -> Result<Vec<Routes>> {
    if faults.link_events.len() > MAX_REROUTINGS {
        let cause = format!("links go down or come back at more than {MAX_REROUTINGS} different times");
        return Err(Error::input(cause, "use fewer `down` faults"));
    }
    let mut routes = vec![Routes::new(fabric, topology, given, &|_| true)?];
    let mut is_up = vec![true; topology.links.len()];
    let mut states = vec![is_up.clone()];
    for (&time, events) in &faults.link_events {
        events.iter().for_each(|&(link, up)| is_up[link as usize] = up);
        let index = states.iter().position(|state| *state == is_up).unwrap_or(states.len());
        if index == states.len() {
            routes.push(Routes::new(fabric, topology, None, &|link| is_up[link as usize])?);
            states.push(is_up.clone());
        }
        for switch in topology.switches() {
            let delay = fabric.reconvergence.0.unwrap_or(Span::ZERO);
            faults.changes.entry(switch).or_default().push((time + delay, Change::Routes(index)));
        }
    }
    faults.sort_changes();
    Ok(routes)
}
