//! The settings of one node's ports, whether it is a switch or a host.

use crate::shared::random::Random;
use crate::shared::topology::{End, NodeId};
use crate::shared::units::{Rate, Span, Time};
use crate::simulator::packet_engine::link::{Tap, Watch};
use crate::simulator::scenario::fabric::Kind;
use crate::simulator::scenario::fabric::pfc::{Quanta, Refresh};
use crate::simulator::scenario::{Change, Lanes, LossRule, Plan};
use crate::simulator::token_bucket::TokenBucket;

pub(in crate::simulator::packet_engine) struct LinksConfig<'p> {
    pub node: NodeId,
    pub ports: Vec<PortConfig>,
    pub lanes: &'p Lanes,
    /// The queues whose pauses this node does not recognise as its own, as a bit mask.
    pub ignored_pauses: u16,
    /// The head-of-queue lifetime.
    pub lifetime: Option<Span>,
    pub watchdog: Option<WatchdogConfig>,
    pub pause: PauseConfig,
    /// The most telemetry records that a packet has room for, or 0 if this node writes none.
    pub telemetry_hops: usize,
    pub taps: Vec<Tap>,
    pub watches: Vec<Watch>,
    /// What faults do to these ports, in order of time.
    pub changes: &'p [(Time, Change)],
    /// The ports of the whole fabric, which share one budget of timeline samples.
    pub ports_in_fabric: usize,
    /// A time that the run will at least last, by which the timeline's first bins are sized.
    pub least_duration: Span,
}

pub(in crate::simulator::packet_engine) struct PortConfig {
    pub rate: Rate,
    /// The time from this port to the far node's forwarding decision: cable, PHY and pipeline.
    pub delay: Span,
    pub peer: End,
    /// Whether the far node acts on a packet as soon as its header is in.
    pub cuts_through: bool,
    pub credits: Option<CreditConfig>,
    pub loss: Option<LossConfig>,
    /// Each shaper, with the queues that it shapes as a bit mask.
    pub shapers: Vec<(u16, TokenBucket)>,
}

/// Sizes are in bytes.
pub(in crate::simulator::packet_engine) struct CreditConfig {
    pub own_buffer: u64,
    pub peer_buffer: u64,
    pub block: u64,
    pub largest_frame: u64,
    pub refresh: Span,
}

pub(in crate::simulator::packet_engine) struct LossConfig {
    pub rules: Vec<LossRule>,
    pub random: Random,
    /// With link-level retry, the time from a frame's end until the peer's NACK is back.
    pub nack_delay: Option<Span>,
}

#[derive(Clone, Copy)]
pub(in crate::simulator::packet_engine) struct PauseConfig {
    pub quanta: Quanta,
    /// The fraction of the quanta after which XOFF is repeated, if a timer does that.
    pub refresh_after: Option<f64>,
}

#[derive(Clone, Copy)]
pub(in crate::simulator::packet_engine) struct WatchdogConfig {
    pub detection: Span,
    pub restoration: Span,
}

impl<'p> LinksConfig<'p> {
    pub fn new(plan: &'p Plan, node: NodeId) -> Self {
        let fabric = &plan.fabric;
        let is_switch = !plan.topology.node(node).is_host();
        let watchdog = fabric
            .pfc
            .watchdog
            .0
            .filter(|_| is_switch && fabric.pauses());
        Self {
            node,
            ports: plan
                .topology
                .ends(node)
                .map(|end| PortConfig::new(plan, end))
                .collect(),
            lanes: &plan.lanes,
            ignored_pauses: if is_switch {
                0
            } else {
                plan.lanes.misclassified
            },
            lifetime: fabric.buffer.lifetime.0.filter(|_| is_switch),
            watchdog: watchdog.map(|detection| WatchdogConfig {
                detection,
                restoration: fabric.pfc.watchdog_restore,
            }),
            pause: PauseConfig {
                quanta: fabric.pfc.quanta,
                refresh_after: (!is_switch || fabric.pfc.refresh == Refresh::Timer)
                    .then_some(fabric.pfc.refresh_after),
            },
            telemetry_hops: if is_switch {
                fabric.telemetry.hops.into()
            } else {
                0
            },
            taps: Tap::all_at(&plan.captures, node, fabric.kind == Kind::Infiniband),
            watches: Watch::all_at(&plan.monitors, node),
            changes: plan.faults.changes.get(&node).map_or(&[], Vec::as_slice),
            ports_in_fabric: 2 * plan.topology.links.len(),
            least_duration: plan.least_duration,
        }
    }
}

impl PortConfig {
    fn new(plan: &Plan, end: End) -> Self {
        let peer = plan.topology.port(end).peer;
        let own = &plan.ports[end];
        let other = &plan.ports[peer];
        let credits =
            own.credit_buffer
                .zip(other.credit_buffer)
                .map(|(own_buffer, peer_buffer)| CreditConfig {
                    own_buffer,
                    peer_buffer,
                    block: plan.fabric.credit.block.0,
                    largest_frame: plan.fabric.largest_frame().into(),
                    refresh: plan.fabric.credit.refresh,
                });
        let loss = plan.faults.losses.get(&end).map(|rules| LossConfig {
            rules: rules.clone(),
            random: Random::new(
                plan.seed,
                "loss",
                u64::from(end.node) << 16 | u64::from(end.port),
            ),
            nack_delay: own.retries.then_some(own.delay + other.delay),
        });
        let shapers = plan
            .shapers
            .iter()
            .filter(|shaper| shaper.ports.binary_search(&end).is_ok());
        Self {
            rate: plan.topology.cable(end).rate,
            delay: own.delay,
            peer,
            cuts_through: own.cuts_through,
            credits,
            loss,
            shapers: shapers
                .map(|shaper| (shaper.queues, shaper.bucket))
                .collect(),
        }
    }
}
