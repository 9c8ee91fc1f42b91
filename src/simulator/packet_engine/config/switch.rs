//! The settings of one switch.

use std::ops::Range;

use super::LinksConfig;
use crate::shared::random::Random;
use crate::shared::topology::{End, LinkId, NodeId};
use crate::shared::transport::uet::Mode;
use crate::shared::units::{ByteTime, Rate, Span, Time};
use crate::simulator::balancing::{Paths, Properties, Selection};
use crate::simulator::ingress::Stage;
use crate::simulator::packet_engine::racks;
use crate::simulator::scenario::fabric::layer2::Start;
use crate::simulator::scenario::fabric::pfc::Refresh;
use crate::simulator::scenario::fabric::{BufferMode, FlowControl, Switching, Trim};
use crate::simulator::scenario::{Domains, Plan, PortSetup, RouteCursor, Routes, hash_salt};
use crate::simulator::workload::Flow;

pub(in crate::simulator::packet_engine) struct SwitchConfig<'p> {
    pub links: LinksConfig<'p>,
    /// Each port's queue limits, marking thresholds and headroom.
    pub thresholds: &'p [PortSetup],
    /// The host at the far end of each port, if there is one.
    pub hosts: Vec<Option<NodeId>>,
    /// Each port's label on the switch.
    pub port_numbers: Vec<u16>,
    pub buffer: BufferConfig,
    pub trim: Trim,
    /// Whether a packet is marked even if it has waited only for the next switch.
    pub marks_victims: bool,
    /// Whether a packet's path key may be other than its flow.
    pub has_ordered_contexts: bool,
    pub routes: &'p dyn RouteSource,
    /// Makes this switch hash flows differently from all others.
    pub hash_salt: u64,
    pub selection: Selection,
    pub balancer_properties: Properties,
    /// The size of a balancer's message on the wire.
    pub message_bytes: u16,
    pub largest_frame: u16,
    pub features: Vec<Box<dyn Stage>>,
    pub bridge: Option<BridgeConfig>,
    /// The rates at which packets come in, if one that cuts through may be bound for a faster port.
    pub input_rates: Option<Vec<InputRate>>,
    pub flows: &'p [Flow],
    pub domains: &'p Domains,
    pub random: Random,
}

/// Sizes are in bytes.
pub(in crate::simulator::packet_engine) struct BufferConfig {
    pub mode: BufferMode,
    /// The memory beside the reserves and the headroom.
    pub pool: u64,
    pub lossy_alpha: f64,
    pub lossless_alpha: f64,
    pub reserve: u64,
    pub resume_offset: u64,
    /// Whether a pause stops the whole port, so that all classes of an input share one account.
    pub pauses_whole_port: bool,
    /// Whether each arrival beyond the threshold sends XOFF, and takes the pool before the headroom.
    pub pauses_on_arrival: bool,
}

pub(in crate::simulator::packet_engine) struct BridgeConfig {
    /// Whether all switches bridge along a spanning tree, or only those of racks do.
    pub has_tree: bool,
    /// Whether the switch begins with every host's address.
    pub is_warm: bool,
    pub ageing: Span,
    pub floods_lossless: bool,
    /// The link of each port.
    pub links: Vec<LinkId>,
}

/// The rate of the link into one port.
pub(in crate::simulator::packet_engine) struct InputRate {
    pub delay: Span,
    pub full: ByteTime,
    /// The periods in which a fault lowers the rate, each with that rate.
    pub degraded: Vec<(Range<Time>, Rate)>,
}

/// The routes of a run over time.
pub(in crate::simulator::packet_engine) trait RouteSource:
    Sync
{
    /// The routes at time zero, and a node's place among those that follow.
    fn first_routes(&self) -> (&Routes, RouteCursor);
    /// Moves a node on to the next routes that it has received by `now`, if there are any.
    fn next_routes(&self, node: NodeId, cursor: &mut RouteCursor, now: Time) -> Option<&Routes>;
    fn paths(&self, switch: NodeId, host: NodeId) -> Paths;
}

impl RouteSource for Plan {
    fn first_routes(&self) -> (&Routes, RouteCursor) {
        let mut cursor = RouteCursor::default();
        cursor.valid_until = self.routing.change_times().next().unwrap_or(Time::NEVER);
        (&self.routing.initial, cursor)
    }

    fn next_routes(&self, node: NodeId, cursor: &mut RouteCursor, now: Time) -> Option<&Routes> {
        Plan::next_routes(self, node, cursor, now)
    }

    fn paths(&self, switch: NodeId, host: NodeId) -> Paths {
        racks::paths(self, switch, host)
    }
}

impl<'p> SwitchConfig<'p> {
    pub fn new(plan: &'p Plan, node: NodeId) -> Self {
        let fabric = &plan.fabric;
        let topology = &plan.topology;
        let ports = &topology.node(node).ports;
        let bridge = (fabric.switching != Switching::Routed).then(|| BridgeConfig {
            has_tree: fabric.switching == Switching::Bridged,
            is_warm: fabric.bridge.start == Start::Warm,
            ageing: fabric.bridge.ageing,
            floods_lossless: fabric.bridge.flood_lossless,
            links: ports.iter().map(|port| port.link).collect(),
        });
        let peers = ports.iter().map(|port| port.peer.node);
        Self {
            links: LinksConfig::new(plan, node),
            thresholds: plan.ports.of_node(node),
            hosts: peers
                .map(|peer| topology.node(peer).is_host().then_some(peer))
                .collect(),
            port_numbers: ports.iter().map(|port| port.number).collect(),
            buffer: BufferConfig {
                mode: fabric.buffer.mode,
                pool: plan.ports.pools[node as usize],
                lossy_alpha: fabric.buffer.alpha,
                lossless_alpha: fabric.pfc.alpha,
                reserve: fabric.pfc.reserve.0,
                resume_offset: fabric.pfc.resume_offset.0,
                pauses_whole_port: fabric.flow_control == FlowControl::Pause,
                pauses_on_arrival: fabric.pauses() && fabric.pfc.refresh == Refresh::Arrival,
            },
            trim: fabric.trim,
            marks_victims: fabric.ecn.victims,
            has_ordered_contexts: fabric.uet.delivery == Mode::Rod,
            routes: plan,
            hash_salt: hash_salt(plan.seed, node),
            selection: fabric
                .balancer()
                .selection(&fabric.balancers, &topology.node(node).name),
            balancer_properties: fabric.balancer().properties(),
            message_bytes: fabric.framing.cnp,
            largest_frame: fabric.largest_frame(),
            features: plan.ingress.iter().map(|stage| stage.duplicate()).collect(),
            bridge,
            input_rates: input_rates(plan, node),
            flows: &plan.workload.flows,
            domains: &plan.domains,
            random: Random::new(plan.seed, "switch", node.into()),
        }
    }
}

fn input_rates(plan: &Plan, switch: NodeId) -> Option<Vec<InputRate>> {
    let topology = &plan.topology;
    let senders = || topology.node(switch).ports.iter().map(|port| port.peer);
    let first_rate = topology.cable(senders().next()?).rate;
    let differs = |sender: End| {
        plan.faults.slowest_rate(sender).is_some() || topology.cable(sender).rate != first_rate
    };
    let input = |sender: End| InputRate {
        delay: plan.ports[sender].delay,
        full: ByteTime::new(topology.cable(sender).rate),
        degraded: plan.faults.degraded_periods(sender).collect(),
    };
    let cuts_through = senders().any(|sender| plan.ports[sender].cuts_through);
    (cuts_through && senders().any(differs)).then(|| senders().map(input).collect())
}
