//! What each port is set to, once defaults, overrides and the two ends' features have met.

use std::collections::VecDeque;
use std::sync::Arc;

use super::fabric::{Fabric, FlowControl, Forwarding, Placement, port_override};
use super::faults::Faults;
use super::lanes::Lanes;
use crate::shared::error::Error;
use crate::shared::headroom::{self, headroom};
use crate::shared::keys::Keyed;
use crate::shared::topology::{End, NodeId, Selector, Topology};
use crate::shared::units::{Bytes, Length, Rate, Span};

/// Today's switch chips share about this much buffer for each port.
const SHARED_TIME: Span = Span::micros(32);
/// A switch with few cables still has a whole chip's worth for this many ports.
const MIN_PORTS: u64 = 16;
const MAX_CREDIT_BLOCKS: u64 = 1 << 30;
/// A node's ports are compared with this many recent lists. Generated fabrics number alike nodes in runs.
const RECENT_LISTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Marking {
    pub kmin: u64,
    pub kmax: u64,
    pub pmax: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PortSetup {
    /// The time from this port to the far node's forwarding decision: cable, PHY and pipeline.
    pub delay: Span,
    /// Whether the far node acts on a packet as soon as its header is in.
    pub cuts_through: bool,
    pub marking: Option<Marking>,
    pub queue_limit: u64,
    pub control_limit: u64,
    /// Whether this end has trimming, and whether both ends do.
    pub knows_trimming: bool,
    pub trims: bool,
    pub retries: bool,
    /// Bytes of each lane's receive buffer at this port, on a link that uses credits.
    pub credit_buffer: Option<u64>,
    /// The PFC headroom, in bytes, of each lossless class that arrives at this port.
    pub headroom: u64,
    pub needed_headroom: u64,
}

/// Links on which only one end has a feature.
#[derive(Clone, Debug)]
pub(crate) struct Mismatch {
    pub feature: &'static str,
    pub key: &'static str,
    /// The ends that have it.
    pub ends: Vec<End>,
}

#[derive(Clone, Debug)]
pub(crate) struct Ports {
    /// Nodes whose ports are all set alike share one list.
    by_node: Vec<Arc<[PortSetup]>>,
    /// The bytes of each node's buffer that its ports share.
    pub pools: Vec<u64>,
    pub mismatches: Vec<Mismatch>,
}

impl std::ops::Index<End> for Ports {
    type Output = PortSetup;

    fn index(&self, end: End) -> &PortSetup {
        &self.by_node[end.node as usize][usize::from(end.port)]
    }
}

impl Ports {
    pub(super) fn new(
        fabric: &Fabric,
        topology: &Topology,
        selector: &Selector<'_>,
        lanes: &Lanes,
        faults: &Faults,
    ) -> Keyed<Self> {
        let mut mismatches = Vec::new();
        let mut place = |feature, key, placement| {
            Placed::new(
                topology,
                selector,
                (feature, key),
                placement,
                &mut mismatches,
            )
        };
        let trimming = place("packet trimming", "trimming", &fabric.trimming)?;
        let retry = place("link-level retry", "link_retry", &fabric.link_retry)?;
        let credits = place("credit-based flow control", "credits", &fabric.credits)?;
        let overridden = overridden_ends(fabric, topology, selector)?;
        let mut ports = Self {
            by_node: Vec::with_capacity(topology.nodes.len()),
            pools: Vec::with_capacity(topology.nodes.len()),
            mismatches,
        };
        let (mut list, mut recent) = (Vec::new(), VecDeque::<Arc<[PortSetup]>>::new());
        let mut last_default = None;
        for node in 0..topology.nodes.len() as NodeId {
            list.clear();
            for end in topology.ends(node) {
                let peer = topology.port(end).peer;
                let is_faulty = faults.slowest_rate(end).is_some() || !faults.fec_delays.is_empty();
                let kinds = [end.node, peer.node].map(|node| topology.node(node).kind);
                let key = (!is_faulty).then(|| (topology.cable(end), kinds));
                last_default.take_if(|(other, _)| key.is_none() || *other != key);
                let (_, default) = last_default
                    .get_or_insert_with(|| (key, default_setup(fabric, topology, faults, end)));
                let mut setup: PortSetup = default.clone();
                setup.knows_trimming = trimming.has(end);
                setup.trims = trimming.has(end) && trimming.has(peer);
                setup.retries = retry.has(end) && retry.has(peer);
                // Twice the round trip, so that credits on their way back never idle the link.
                let buffer = fabric
                    .credit
                    .buffer
                    .0
                    .map_or(2 * setup.needed_headroom, |bytes| bytes.0);
                setup.credit_buffer = (credits.has(end) && credits.has(peer)).then_some(buffer);
                for (rule, _) in fabric
                    .port
                    .iter()
                    .zip(&overridden)
                    .filter(|(_, ends)| ends.binary_search(&end).is_ok())
                {
                    setup.apply(rule, topology.cable(end).rate);
                }
                list.push(setup);
            }
            let known = recent.iter().find(|known| known[..] == list[..]).cloned();
            ports
                .by_node
                .push(known.clone().unwrap_or_else(|| list[..].into()));
            if known.is_none() {
                topology
                    .ends(node)
                    .try_for_each(|end| ports.check(fabric, topology, end))?;
                recent.truncate(RECENT_LISTS - 1);
                recent.push_front(Arc::clone(&ports.by_node[node as usize]));
            }
            let pool = ports.pool(fabric, topology, lanes, node)?;
            ports.pools.push(pool);
        }
        Ok(ports)
    }

    pub fn of_node(&self, node: NodeId) -> &[PortSetup] {
        &self.by_node[node as usize]
    }

    fn check(&self, fabric: &Fabric, topology: &Topology, end: End) -> Keyed<()> {
        let fault = |key: &str, cause: String, remedy: String| {
            Err((
                key.to_owned(),
                Error::input(format!("at {}, {cause}", topology.port_name(end)), remedy),
            ))
        };
        if let Some(Marking { kmin, kmax, .. }) = self[end]
            .marking
            .filter(|marking| marking.kmin > marking.kmax)
        {
            let cause = format!("kmin ({}) is above kmax ({})", Bytes(kmin), Bytes(kmax));
            return fault("ecn", cause, "set both, with kmin at most kmax".to_owned());
        }
        let block = fabric.credit.block.0;
        let range =
            u64::from(fabric.largest_frame()).next_multiple_of(block)..=MAX_CREDIT_BLOCKS * block;
        if let Some(bytes) = self[end]
            .credit_buffer
            .filter(|bytes| !range.contains(bytes))
        {
            let remedy = format!(
                "give from {} bytes, which hold one packet, to {}",
                range.start(),
                Bytes(*range.end())
            );
            return fault(
                "credit.buffer",
                format!("a buffer of {} cannot work", Bytes(bytes)),
                remedy,
            );
        }
        Ok(())
    }

    fn pool(
        &self,
        fabric: &Fabric,
        topology: &Topology,
        lanes: &Lanes,
        node: NodeId,
    ) -> Keyed<u64> {
        if topology.node(node).is_host() {
            return Ok(0);
        }
        let Some(Bytes(size)) = fabric.buffer.size.0 else {
            return Ok(shared_bytes(fabric, topology, node));
        };
        let set_aside = {
            let cabled = topology
                .node(node)
                .ports
                .iter()
                .filter(|port| !topology.is_aggregator(port.peer.node));
            set_aside(fabric, lanes, &self.of_node(node)[..cabled.count()])
        };
        size.checked_sub(set_aside)
            .filter(|&pool| pool >= fabric.largest_frame().into())
            .ok_or_else(|| {
                let name = &topology.node(node).name;
                let cause = format!(
                    "{name} sets {} aside for PFC, and has no room for a packet in {}",
                    Bytes(set_aside),
                    Bytes(size)
                );
                (
                    "buffer.size".to_owned(),
                    Error::input(
                        cause,
                        "raise the size, use \"auto\", shorten the cables, or lower fabric.pfc.headroom",
                    ),
                )
            })
    }
}

impl PortSetup {
    fn apply(&mut self, rule: &port_override::Entry, rate: Rate) {
        if let Some(marking) = &mut self.marking {
            marking.kmin = rule.kmin.map_or(marking.kmin, |depth| depth.at(rate));
            marking.kmax = rule.kmax.map_or(marking.kmax, |depth| depth.at(rate));
            marking.pmax = rule.pmax.unwrap_or(marking.pmax);
        }
        self.queue_limit = rule
            .queue_limit
            .map_or(self.queue_limit, |depth| depth.at(rate));
        self.headroom = rule.headroom.map_or(self.headroom, |bytes| bytes.0);
        self.credit_buffer = self
            .credit_buffer
            .map(|own| rule.credit_buffer.map_or(own, |bytes| bytes.0));
    }
}

/// The ports that have a feature.
enum Placed {
    Everywhere(bool),
    /// These ends, in order.
    At(Vec<End>),
}

impl Placed {
    /// Notes the links on which only one end has the feature.
    fn new(
        topology: &Topology,
        selector: &Selector<'_>,
        (feature, key): (&'static str, &'static str),
        placement: &Placement,
        mismatches: &mut Vec<Mismatch>,
    ) -> Keyed<Self> {
        if let Placement::Everywhere(is_on) = placement {
            return Ok(Self::Everywhere(*is_on));
        }
        let ends = placement
            .ends(topology, selector)
            .map_err(|error| (key.to_owned(), error))?;
        let is_alone = |end: &End| ends.binary_search(&topology.port(*end).peer).is_err();
        let alone: Vec<_> = ends.iter().copied().filter(is_alone).collect();
        if !alone.is_empty() {
            mismatches.push(Mismatch {
                feature,
                key,
                ends: alone,
            });
        }
        Ok(Self::At(ends))
    }

    fn has(&self, end: End) -> bool {
        match self {
            Self::Everywhere(is_on) => *is_on,
            Self::At(ends) => ends.binary_search(&end).is_ok(),
        }
    }
}

/// The ends that each `[[fabric.port]]` applies to, in order.
fn overridden_ends(
    fabric: &Fabric,
    topology: &Topology,
    selector: &Selector<'_>,
) -> Keyed<Vec<Vec<End>>> {
    let ends_of = |(index, rule): (usize, &port_override::Entry)| {
        let ends = selector.ends(rule.at.as_deref().unwrap_or("*"));
        let mut ends = ends.map_err(|error| (format!("port.{index}.at"), error))?;
        ends.retain(|&end| {
            rule.rate
                .is_none_or(|rate| rate == topology.cable(end).rate)
        });
        if ends.is_empty() {
            let error = Error::input(
                "no port runs at this rate",
                "correct the rate, or remove the entry",
            );
            return Err((format!("port.{index}.rate"), error));
        }
        ends.sort_unstable();
        Ok(ends)
    };
    fabric.port.iter().enumerate().map(ends_of).collect()
}

/// The bytes of a switch's buffer that PFC keeps for these inputs.
pub(crate) fn set_aside(fabric: &Fabric, lanes: &Lanes, ports: &[PortSetup]) -> u64 {
    let paused = ports.iter().filter(|port| port.credit_buffer.is_none());
    let each_class: u64 = paused
        .map(|port| port.headroom + fabric.pfc.reserve.0)
        .sum();
    each_class * u64::from(lanes.lossless.count_ones())
}

fn default_setup(fabric: &Fabric, topology: &Topology, faults: &Faults, end: End) -> PortSetup {
    let peer = topology.port(end).peer;
    let rate = topology.cable(end).rate;
    let faces_host = topology.node(peer.node).is_host();
    let ecn = fabric.ecn;
    let frame = u64::from(fabric.largest_frame());
    let marks = ecn.enabled && (ecn.last_hop || !faces_host) && !topology.node(end.node).is_host();
    // After the packet that crosses the threshold: the pause frame waits for one packet and crosses the link,
    // the peer ends one packet, and all of it comes back.
    let wait = faults
        .slowest_rate(end)
        .unwrap_or(rate)
        .time_for(frame + 2 * 84);
    let delay = |end| {
        link_delay(fabric, topology, end) - fabric.phy_latency
            + faults
                .fec_delays
                .get(&end)
                .copied()
                .unwrap_or(fabric.phy_latency)
    };
    let round_trip = delay(end) + delay(peer);
    // A replay can hold up the pause frame for a round trip, and itself ignores the pause.
    let replays = if fabric.link_retry.is_anywhere() {
        3
    } else {
        1
    };
    let needed_headroom = rate.bytes_in(round_trip * replays + wait) + 2 * frame;
    let cable = Length::from_delay(topology.cable(end).delay);
    let on_chip = |chip| headroom(&headroom::Link::usual(rate, cable), chip).total;
    PortSetup {
        delay: delay(end),
        cuts_through: fabric.forwarding == Forwarding::CutThrough && !faces_host,
        marking: marks.then(|| Marking {
            kmin: ecn.kmin.at(rate),
            kmax: ecn.kmax.at(rate),
            pmax: ecn.pmax,
        }),
        queue_limit: fabric
            .buffer
            .queue_limit
            .0
            .map_or(u64::MAX, |depth| depth.at(rate)),
        control_limit: fabric
            .buffer
            .control_limit
            .0
            .map_or(u64::MAX, |depth| depth.at(rate)),
        knows_trimming: false,
        trims: false,
        retries: false,
        credit_buffer: None,
        headroom: (fabric.pfc.headroom.0.map(|bytes| bytes.0))
            .or(fabric.chip.0.map(on_chip))
            .unwrap_or(needed_headroom),
        needed_headroom,
    }
}

/// Fixed latencies count as part of the link, which is what lets the engine look ahead.
fn link_delay(fabric: &Fabric, topology: &Topology, end: End) -> Span {
    let nic = fabric.nic_latency / 2;
    let leaving = if topology.node(end.node).is_host() {
        nic
    } else {
        Span::ZERO
    };
    let entering = if topology.node(topology.port(end).peer.node).is_host() {
        nic
    } else {
        fabric.switch_latency
    };
    leaving + topology.cable(end).delay + fabric.phy_latency + entering
}

/// A switch's shared buffer when the scenario gives no size.
pub(super) fn shared_bytes(fabric: &Fabric, topology: &Topology, switch: NodeId) -> u64 {
    let each = |rate: Rate| {
        let is_lossy = fabric.flow_control == FlowControl::None && !fabric.credits.is_everywhere();
        let limit = fabric
            .buffer
            .queue_limit
            .0
            .filter(|_| is_lossy)
            .map_or(0, |depth| depth.at(rate));
        rate.bytes_in(SHARED_TIME)
            .max(limit)
            .max(32 * u64::from(fabric.largest_frame()))
    };
    let shares = || {
        topology
            .ends(switch)
            .filter(|&end| !topology.is_aggregator(topology.port(end).peer.node))
            .map(|end| each(topology.cable(end).rate))
    };
    shares()
        .sum::<u64>()
        .max(shares().max().unwrap_or(0) * MIN_PORTS)
}

/// The idle round trip of a full packet and a short reply between two hosts far apart.
///
/// It is exact on trees, and elsewhere at least half of the true figure.
pub(super) fn longest_round_trip(fabric: &Fabric, topology: &Topology) -> Span {
    let bytes = u64::from(fabric.largest_frame() + fabric.framing.ack);
    let mut reach: Vec<Option<Span>> = vec![None; topology.nodes.len()];
    let mut longest = Span::ZERO;
    for start in topology.hosts() {
        if reach[start as usize].is_some() {
            continue;
        }
        reach[start as usize] = Some(Span::ZERO);
        let mut frontier = VecDeque::from([(start, Span::ZERO)]);
        while let Some((node, so_far)) = frontier.pop_front() {
            for end in topology.ends(node) {
                let peer = topology.port(end).peer;
                let there_and_back =
                    link_delay(fabric, topology, end) + link_delay(fabric, topology, peer);
                let total =
                    Span(so_far.0.saturating_add(
                        (there_and_back + topology.cable(end).rate.time_for(bytes)).0,
                    ));
                let is_host = topology.node(peer.node).is_host();
                if is_host && peer.node != start {
                    longest = longest.max(total);
                }
                if reach[peer.node as usize].is_none() {
                    reach[peer.node as usize] = Some(total);
                    // Hosts do not forward, but one with several cables leads to further pairs.
                    frontier.push_back((peer.node, if is_host { Span::ZERO } else { total }));
                }
            }
        }
    }
    longest
}
