//! Every shortest path to every host, in memory that grows with switches and racks, not with pairs of hosts.

use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::topology::{LinkId, NodeId, PortId, Topology};

const MAX_ENTRIES: usize = 1 << 28;
const UNREACHED: u32 = u32::MAX;
/// In a row, the mark of the rack whose hosts hang off this very switch.
const LOCAL: u32 = u32::MAX;

/// Where a host is found. Hosts with one cable to the same switch share a rack; any other is a rack alone.
#[derive(Clone, Copy, Debug, Default)]
struct Home {
    rack: u32,
    /// The switch's port to this host.
    port: PortId,
}

/// One node's next hops.
#[derive(Clone, Debug, Default)]
struct Row {
    /// By rack, an offset into `sets`.
    set_of: Vec<u32>,
    /// The distinct sets of ports, each led by its length.
    sets: Vec<PortId>,
}

#[derive(Clone, Debug)]
pub(crate) struct ShortestPaths {
    homes: Vec<Home>,
    /// Empty for a host in a shared rack, which has one way to go.
    rows: Vec<Row>,
}

impl ShortestPaths {
    pub fn new(topology: &Topology, is_link_up: &dyn Fn(LinkId) -> bool) -> Result<Self> {
        let (homes, roots, routers) = find_racks(topology, is_link_up);
        if roots.len().saturating_mul(routers.len()) > MAX_ENTRIES {
            let cause =
                format!("routes from {} nodes to {} racks are beyond the limit", routers.len(), roots.len());
            return Err(Error::input(cause, "keep their product under 268 million"));
        }
        let mut index_of = vec![UNREACHED; topology.nodes.len()];
        routers.iter().enumerate().for_each(|(index, &node)| index_of[node as usize] = index as u32);
        let neighbours: Vec<Vec<(u32, PortId)>> = (routers.iter())
            .map(|&node| {
                let ports =
                    topology.node(node).ports.iter().zip(0..).filter(|(port, _)| is_link_up(port.link));
                let peers = ports.map(|(port, id)| (index_of[port.peer.node as usize], id));
                peers.filter(|(peer, _)| *peer != UNREACHED).collect()
            })
            .collect();
        let forwards: Vec<bool> = routers.iter().map(|&node| !topology.node(node).is_host()).collect();

        let mut rows = vec![Row::default(); topology.nodes.len()];
        let mut known = vec![FxHashMap::<Vec<PortId>, u32>::default(); routers.len()];
        let (mut distance, mut set) = (Vec::new(), Vec::new());
        for &root in &roots {
            let root = index_of[root as usize];
            measure(&neighbours, &forwards, root, &mut distance);
            for (index, &node) in routers.iter().enumerate() {
                let row = &mut rows[node as usize];
                if index as u32 == root {
                    row.set_of.push(LOCAL);
                    continue;
                }
                let peers = neighbours[index].iter().map(|&(peer, port)| (distance[peer as usize], port));
                let nearest =
                    peers.clone().map(|(distance, _)| distance).min().filter(|&least| least != UNREACHED);
                set.clear();
                set.extend(peers.filter(|&(distance, _)| Some(distance) == nearest).map(|(_, port)| port));
                let offset = known[index].get(&set).copied().unwrap_or_else(|| {
                    let offset = row.sets.len() as u32;
                    row.sets.push(set.len() as PortId);
                    row.sets.extend(&set);
                    known[index].insert(set.clone(), offset);
                    offset
                });
                row.set_of.push(offset);
            }
        }
        Ok(Self { homes, rows })
    }

    #[inline]
    pub fn row(&self, node: NodeId) -> (&[u32], &[PortId]) {
        let row = &self.rows[node as usize];
        (&row.set_of, &row.sets)
    }

    /// The ports of `node` that start a shortest path to the host `destination`.
    #[inline(always)]
    pub fn choices(&self, node: NodeId, destination: NodeId) -> &[PortId] {
        let (home, row) = (&self.homes[destination as usize], &self.rows[node as usize]);
        match row.set_of.get(home.rack as usize) {
            Some(&LOCAL) => std::slice::from_ref(&home.port),
            Some(&offset) => &row.sets[offset as usize + 1..][..usize::from(row.sets[offset as usize])],
            None => &[0],
        }
    }
}

/// Each host's home, the node at the root of each rack, and the nodes that need a row.
fn find_racks(
    topology: &Topology,
    is_link_up: &dyn Fn(LinkId) -> bool,
) -> (Vec<Home>, Vec<NodeId>, Vec<NodeId>) {
    let mut homes = vec![Home::default(); topology.nodes.len()];
    let (mut roots, mut routers) = (Vec::new(), topology.switches().collect::<Vec<_>>());
    let mut rack_of = FxHashMap::default();
    for host in topology.hosts() {
        let (root, port) = match topology.node(host).ports[..] {
            [port] if is_link_up(port.link) && !topology.node(port.peer.node).is_host() => {
                (port.peer.node, port.peer.port)
            }
            _ => {
                routers.push(host);
                (host, 0)
            }
        };
        let rack = *rack_of.entry(root).or_insert_with(|| {
            roots.push(root);
            roots.len() as u32 - 1
        });
        homes[host as usize] = Home { rack, port };
    }
    (homes, roots, routers)
}

/// Hops to `root` from every node that forwards.
fn measure(neighbours: &[Vec<(u32, PortId)>], forwards: &[bool], root: u32, distance: &mut Vec<u32>) {
    distance.clear();
    distance.resize(neighbours.len(), UNREACHED);
    distance[root as usize] = 0;
    let mut frontier = std::collections::VecDeque::from([root]);
    while let Some(node) = frontier.pop_front() {
        for &(peer, _) in &neighbours[node as usize] {
            if distance[peer as usize] == UNREACHED && forwards[peer as usize] {
                distance[peer as usize] = distance[node as usize] + 1;
                frontier.push_back(peer);
            }
        }
    }
}
