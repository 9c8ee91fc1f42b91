//! The switch. A packet passes its stages in order, and each stage is one file:
//!
//! 1. [`ingress`] takes it off the link, and runs the ingress features.
//! 2. [`route`] chooses its port, by itself or through [`bridge`], [`adaptive`] or [`balancer`].
//! 3. [`admission`] finds it room in the [`buffer`], and queues it at its output or in [`inputs`].
//! 4. [`egress`] marks it and sends it.
//!
//! A switch without optional stages may take a whole window at once instead: see [`batch`].

mod adaptive;
mod admission;
mod balancer;
mod batch;
mod bridge;
mod buffer;
mod cut_through;
mod egress;
mod ingress;
mod inputs;
mod route;

#[cfg(test)]
pub(super) use batch::BATCHED_ARRIVALS;
pub(super) use batch::Batch;

use super::config::{RouteSource, SwitchConfig};
use super::engine::Outbox;
use super::extension::Extensions;
use super::link::{Links, Store};
use super::node::Actor;
use super::packet::Packet;
use crate::shared::cache::{Depth, prefetch};
use crate::shared::random::Random;
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::Time;
use crate::simulator::balancing::Selection;
use crate::simulator::ingress::Stage;
use crate::simulator::scenario::fabric::{BufferMode, Trim};
use crate::simulator::scenario::{Change, Domains, PortSetup, RouteCursor, Router, Routes};
use crate::simulator::workload::Flow;
use adaptive::AdaptiveRouting;
use balancer::Balancer;
use bridge::Bridge;
use buffer::Buffer;
use cut_through::CutThrough;
use inputs::Inputs;

pub(super) struct Switch<'p> {
    pub links: Links<'p>,
    node: NodeId,
    flows: &'p [Flow],
    domains: &'p Domains,
    /// The host at the far end of each port, if there is one.
    hosts: Box<[Option<NodeId>]>,
    thresholds: &'p [PortSetup],
    random: Random,
    takes_batches: bool,

    route_source: &'p dyn RouteSource,
    routes: &'p Routes,
    route_cursor: RouteCursor,
    hash_salt: u64,
    has_ordered_contexts: bool,

    buffer: Buffer,
    buffer_mode: BufferMode,
    has_credits: bool,
    pauses_whole_port: bool,
    /// The queues that pauses protect, as a bit mask.
    lossless: u16,
    /// Each port's limits on its control queue and its first data queue, side by side for batches.
    limits: Vec<[u64; 2]>,
    trim: Trim,

    /// Each port's queue up to which nothing is marked, side by side for speed.
    kmin: Vec<u64>,
    marks_victims: bool,

    // These are the optional stages.
    pub features: Box<[Box<dyn Stage>]>,
    bridge: Option<Box<Bridge>>,
    adaptive: Option<AdaptiveRouting>,
    balancer: Option<Box<Balancer>>,
    cut_through: Option<Box<CutThrough>>,
    inputs: Option<Box<Inputs>>,

    queued_bytes: u64,
    /// The most bytes held at once. It is exact in the fullest switch of the run, and may be too low in the others.
    pub peak_bytes: u64,
    /// The packets that wait in an optional stage, outside the output queues.
    parked: u64,
    /// The packets that were made here.
    pub injected: u64,
    /// The packets that ended here without being dropped.
    pub absorbed: u64,
}

impl<'p> Switch<'p> {
    pub fn new(config: SwitchConfig<'p>, extensions: Extensions) -> Self {
        let node = config.links.node;
        let links = Links::new(config.links, extensions);
        let ports = links.ports.len();
        let lanes = links.lanes;
        let (routes, route_cursor) = config.routes.first_routes();
        let mut adaptive = None;
        let mut balancer = None;
        match config.selection {
            Selection::Routes => {}
            Selection::Adaptive => {
                adaptive = Some(AdaptiveRouting::new(&links, config.largest_frame))
            }
            Selection::Balancer(mut scheme) => {
                scheme.on_start(&config.hosts);
                balancer = Some(Balancer::new(
                    scheme,
                    config.balancer_properties,
                    config.message_bytes,
                    config.port_numbers,
                ));
            }
        }
        let data_limit = |port: &PortSetup| {
            if batch::data_is_in(lanes.lossless) {
                u64::MAX
            } else {
                port.queue_limit
            }
        };
        let thresholds = config.thresholds.iter();
        let mut switch = Self {
            node,
            flows: config.flows,
            domains: config.domains,
            hosts: config.hosts.into(),
            thresholds: config.thresholds,
            random: config.random,
            takes_batches: false,
            route_source: config.routes,
            routes,
            route_cursor,
            hash_salt: config.hash_salt,
            has_ordered_contexts: config.has_ordered_contexts,
            buffer: Buffer::new(&config.buffer, ports, lanes),
            buffer_mode: config.buffer.mode,
            has_credits: links.ports.iter().any(|port| port.credits.is_some()),
            pauses_whole_port: config.buffer.pauses_whole_port,
            lossless: lanes.lossless,
            limits: thresholds
                .clone()
                .map(|port| [port.control_limit, data_limit(port)])
                .collect(),
            trim: config.trim,
            kmin: thresholds
                .map(|port| port.marking.map_or(u64::MAX, |marking| marking.kmin))
                .collect(),
            marks_victims: config.marks_victims,
            features: config.features.into(),
            bridge: config.bridge.map(Bridge::new),
            adaptive,
            balancer,
            cut_through: config.input_rates.map(CutThrough::new),
            inputs: (config.buffer.mode == BufferMode::InputQueued)
                .then(|| Inputs::new(ports * lanes.queue_count())),
            queued_bytes: 0,
            peak_bytes: 0,
            parked: 0,
            injected: 0,
            absorbed: 0,
            links,
        };
        switch.takes_batches = switch.is_plain();
        switch.rearm();
        switch
    }

    #[inline]
    pub fn prefetch_work(&self, store: &Store) {
        if !self.takes_batches {
            self.links.prefetch_heads(store);
        }
        if self.has_credits {
            self.links.prefetch_credits();
        }
        prefetch(&self.limits[..]);
        self.buffer.prefetch();
        prefetch(&self.kmin[..]);
        // A visit uses little of a long row of next hops, so only a short one is loaded.
        if let Some((racks, sets)) = self
            .routes
            .row(self.node)
            .filter(|(racks, _)| racks.len() <= 1024)
        {
            prefetch(racks);
            prefetch(sets);
        }
    }

    /// Starts to load what one packet will touch, at a switch that has little else to do.
    #[inline]
    pub fn prefetch_way(&self, packet: &Packet, depth: Depth) {
        if !self.takes_batches || !packet.is_forwarded() {
            return;
        }
        match self.routes.at(self.node) {
            Router::Shortest(hops) if depth != Depth::Third => {
                hops.prefetch(packet.destination, depth)
            }
            _ => self
                .hashed(packet)
                .into_iter()
                .for_each(|output| prefetch(self.links.port(output))),
        }
    }

    pub fn packets_held(&self) -> u64 {
        self.links.packets_held() + self.parked
    }

    #[inline]
    fn faces_host(&self, port: PortId) -> bool {
        self.hosts[usize::from(port)].is_some()
    }

    /// Ends a packet here, without counting a drop.
    fn absorb(&mut self, packet: &Packet) {
        self.absorbed += 1;
        self.links.extensions.release(packet);
    }

    /// Sets the switch's own timer to the first time at which a fault or an optional stage needs it.
    fn rearm(&mut self) {
        let stages = [
            self.balancer.as_ref().map(|balancer| balancer.due),
            self.cut_through.as_ref().map(|stage| stage.due()),
            self.inputs.as_ref().map(|inputs| inputs.due()),
        ];
        let due = stages
            .into_iter()
            .flatten()
            .fold(self.links.next_change(), Time::min);
        self.links.timers.set(self.links.node_timer(), due);
    }
}

impl Actor for Switch<'_> {
    #[inline(always)]
    fn links(&self) -> &Links<'_> {
        &self.links
    }

    #[inline(always)]
    fn on_arrival(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        self.ingress(now, packet, out);
    }

    #[inline(always)]
    fn on_port_timer(&mut self, now: Time, port: PortId, out: &mut Outbox) {
        self.egress(now, port, out);
    }

    #[cold]
    fn on_own_timer(&mut self, now: Time, out: &mut Outbox) {
        while let Some(change) = self.links.apply_due_change(now) {
            if let Change::Down(port) = change {
                while let Some(packet) = self.links.drop_stranded(now, port) {
                    self.release(now, &packet, port);
                }
            }
        }
        self.end_crossings(now);
        self.wake_balancer(now, out);
        // Only one packet goes on, so that a port whose timer it sets for now acts before the next packet.
        if self.links.timers.next().1 == self.links.node_timer() {
            self.admit_delayed(now, out);
        }
        self.rearm();
    }
}
