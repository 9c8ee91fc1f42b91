//! The topology file: three counts or four, perhaps two rates, the switches' ids, then the links.

use super::{fields, is_row};
use crate::shared::error::Result;
use crate::shared::files::{Line, Text, uncommented};
use crate::shared::topology::generate::{MAX_HOSTS, MAX_LINKS, check_size};
use crate::shared::topology::{Cable, NodeKind, Topology};

const HEADER: &str = "the first line holds the numbers of nodes, switches and links, such as `18 1 17`, perhaps with the top-of-rack switches before the links";
const LINK: &str =
    "write a link like `0 128 100Gbps 1000ns 0`: two nodes, rate, delay and error rate";

/// One link of the topology file, between two node ids.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub ends: [u32; 2],
    pub cable: Cable,
    pub error_rate: f64,
}

/// The content of a topology file.
#[derive(Debug)]
pub(crate) struct Network {
    /// For each node id, whether it is a switch.
    pub is_switch: Vec<bool>,
    pub has_link: Vec<bool>,
    pub links: Vec<Link>,
    /// Whether the header also counts the top-of-rack switches, as inet-tub/ns3-datacenter's does.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub counts_racks: bool,
    pub warnings: Vec<String>,
}

impl Network {
    /// Hosts are called `h` and switches `s`, with their ids.
    pub fn name(&self, id: u32) -> String {
        format!(
            "{}{id}",
            if self.is_switch[id as usize] {
                's'
            } else {
                'h'
            }
        )
    }

    /// The graph, without hosts that have no link. `text` is the file that it was read from.
    pub fn to_topology(&self, text: &Text) -> Result<Topology> {
        let (mut topology, mut nodes) = (Topology::default(), vec![0; self.is_switch.len()]);
        for (kind, is_switch) in [(NodeKind::Host, false), (NodeKind::Switch, true)] {
            for id in
                (0..nodes.len()).filter(|&id| self.is_switch[id] == is_switch && self.has_link[id])
            {
                nodes[id] = topology.add_node(self.name(id as u32), kind);
            }
        }
        if topology.hosts().next().is_none() {
            return Err(text.error("the topology has no hosts", HEADER));
        }
        for link in &self.links {
            if link.error_rate != 0.0 {
                let remedy =
                    "write 0 and add a [[fault]] of kind `loss`, or use `rdmalab import ns3`";
                return Err(text.error("an error rate is not taken from a topology", remedy));
            }
            let ends = link.ends.map(|id| nodes[id as usize]);
            let [a, b] = ends.map(|node| topology.node(node).ports.len() as u64 + 1);
            check_size(0, 0, a.max(b)).map_err(|error| error.in_file(text.path()))?;
            topology.connect(ends[0], ends[1], link.cable);
        }
        Ok(topology)
    }

    /// The network of a graph whose nodes are named as [`Self::name`] names them.
    #[cfg(feature = "cli")]
    pub fn of_topology(topology: &Topology) -> Self {
        let ids: Vec<u32> = topology
            .nodes
            .iter()
            .map(|node| node.name[1..].parse().expect("a name ends with its id"))
            .collect();
        let count = ids.iter().max().map_or(0, |&id| id as usize + 1);
        let (mut is_switch, mut has_link) = (vec![false; count], vec![false; count]);
        for (node, &id) in topology.nodes.iter().zip(&ids) {
            is_switch[id as usize] = !node.is_host();
            has_link[id as usize] = !node.ports.is_empty();
        }
        let links = topology.links.iter().map(|link| Link {
            ends: link.ends.map(|end| ids[end.node as usize]),
            cable: link.cable,
            error_rate: 0.0,
        });
        Self {
            is_switch,
            has_link,
            links: links.collect(),
            counts_racks: false,
            warnings: Vec::new(),
        }
    }
}

/// Whether a line holds the three, four or six numbers of a header and nothing else.
pub(crate) fn is_header(line: &str) -> bool {
    let counts = uncommented(line).split_whitespace();
    [3, 4, 6].contains(&counts.clone().count())
        && counts.into_iter().all(|count| count.parse::<u64>().is_ok())
}

pub(crate) fn read_topology(text: &Text) -> Result<Network> {
    let mut rows = text.lines().filter(is_row);
    let header = rows
        .next()
        .ok_or_else(|| text.error("the file has no numbers", HEADER))?;
    // Reverie's header ends with two rates, which the links give anyway.
    let counts = fields(&header);
    let ([nodes, switches, links]
    | [nodes, switches, _, links]
    | [nodes, switches, _, links, _, _]) = counts[..]
    else {
        return Err(header.error("expected three or four counts", HEADER));
    };
    let count = |field| header.parse::<usize>(field, "a count", HEADER);
    let (nodes, switches, links) = (count(nodes)?, count(switches)?, count(links)?);
    let counts_racks = counts.len() > 3;
    if counts_racks && count(counts[2])? > switches {
        return Err(header.error(
            "the third of four counts exceeds the switches, so this header is of an unknown fork",
            HEADER,
        ));
    }
    if links == 0 {
        return Err(header.error("the header announces no links", HEADER));
    }
    if nodes as u64 > MAX_HOSTS || links as u64 > MAX_LINKS || switches > nodes {
        return Err(header.error(
            format!("the limits are {MAX_HOSTS} nodes, of which some are switches, and {MAX_LINKS} links"),
            HEADER,
        ));
    }
    let mut network = Network {
        is_switch: vec![false; nodes],
        has_link: vec![false; nodes],
        links: Vec::new(),
        counts_racks,
        warnings: Vec::new(),
    };
    let mut listed = 0;
    while listed < switches {
        let miscount = format!("the header announces {switches} switches, and the list differs");
        let line = rows.next().ok_or_else(|| header.error(&miscount, HEADER))?;
        for field in fields(&line) {
            listed += 1;
            if listed > switches || field.parse::<u32>().is_err() {
                return Err(line.error(
                    miscount,
                    "correct the second number of the header, or the list of switch ids",
                ));
            }
            if std::mem::replace(
                &mut network.is_switch[node(&line, field, nodes)? as usize],
                true,
            ) {
                return Err(line.error(
                    format!("switch {field} is listed twice"),
                    "list each switch once",
                ));
            }
        }
    }
    for line in rows.by_ref().take(links) {
        let link = link(&line, nodes)?;
        link.ends
            .iter()
            .for_each(|&end| network.has_link[end as usize] = true);
        network.links.push(link);
    }
    // Published files keep rows for nodes beyond their count. A further row between real nodes is a miscount.
    let rest: Vec<_> = rows.collect();
    let found = network.links.len() + rest.iter().filter(|line| link(line, nodes).is_ok()).count();
    if found != links {
        let cause = format!("the header announces {links} links, and the file has {found}");
        return Err(header.error(
            cause,
            format!("change the count of links to {found}, or add or remove links"),
        ));
    }
    if let Some(first) = rest.first() {
        let file = text.path().display();
        network.warnings.push(format!("{file}:{}: {} rows after the {links} announced links are no links between its {nodes} nodes, and are left out", first.number, rest.len()));
    }
    Ok(network)
}

fn node(line: &Line<'_>, field: &str, nodes: usize) -> Result<u32> {
    match line.parse::<u32>(field, "a node's id", LINK)? {
        id if id as usize >= nodes => Err(line.error(
            format!("there is no node {id}: the header announces {nodes}"),
            "ids count from 0; correct the id or the header",
        )),
        id => Ok(id),
    }
}

fn link(line: &Line<'_>, nodes: usize) -> Result<Link> {
    let [a, b, rate, delay, error_rate] = fields(line)[..] else {
        return Err(line.error("expected five fields", LINK));
    };
    let cable = Cable {
        rate: rate.parse().map_err(|error| line.locate(error))?,
        delay: delay.parse().map_err(|error| line.locate(error))?,
    };
    let link = Link {
        ends: [node(line, a, nodes)?, node(line, b, nodes)?],
        cable,
        error_rate: line.parse(error_rate, "an error rate", LINK)?,
    };
    if link.ends[0] == link.ends[1] || !(0.0..=1.0).contains(&link.error_rate) {
        return Err(line.error(
            "a link joins two different nodes, and has an error rate from 0 to 1",
            LINK,
        ));
    }
    Ok(link)
}
