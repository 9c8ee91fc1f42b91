//! A NIC with several ports: which port each packet leaves by.
//!
//! A free port takes a packet from its transport, as on any NIC. If the packet should leave by another port, it is
//! steered into a short queue there. A transport is either pinned to one port, or bonded to all of them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Nic;
use super::plane_weights::{PlaneWeights, congestion_news};
use crate::shared::random::{mix, reduce};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::config::{NicConfig, RouteSource};
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::link::Links;
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::scenario::{RouteCursor, Routes};

/// Stands for the port of a transport that sends on all ports.
pub(super) const BONDED: PortId = PortId::MAX;
/// A port with this many steered packets waiting is passed over, if another will do.
const STEERED_ROOM: usize = 2;

/// One queue of one port.
#[derive(Clone, Default)]
struct Lane {
    /// The packets that wait here, each with the port that took it from its transport.
    steered: VecDeque<(PortId, Packet)>,
    /// The number of packets that this port has taken and that wait at others.
    lent: usize,
    /// Steered packets take turns with a pinned transport's own.
    is_own_turn: bool,
}

pub(super) struct Planes<'p> {
    node: NodeId,
    source: &'p dyn RouteSource,
    routes: &'p Routes,
    cursor: RouteCursor,
    /// When paths changed, if the transports have yet to hear of it.
    pub changed_at: Time,
    lanes: Vec<Lane>,
    weights: FxHashMap<NodeId, PlaneWeights>,
    /// The working ports that lead to the destination of the packet in hand.
    usable: Vec<PortId>,
}

impl<'p> Planes<'p> {
    pub fn new(node: NodeId, source: &'p dyn RouteSource, links: &Links<'_>) -> Self {
        let (routes, cursor) = source.first_routes();
        Self {
            node,
            source,
            routes,
            cursor,
            changed_at: Time::NEVER,
            lanes: vec![Lane::default(); links.ports.len() * links.lanes.queue_count()],
            weights: FxHashMap::default(),
            usable: Vec::new(),
        }
    }

    /// An idle NIC does not wake for new routes, so that none are computed for it.
    pub fn due(&self, is_busy: bool) -> Time {
        let routes = if is_busy {
            self.cursor.valid_until
        } else {
            Time::NEVER
        };
        routes.min(self.changed_at)
    }

    pub fn packets_held(&self) -> u64 {
        self.lanes
            .iter()
            .map(|lane| lane.steered.len() as u64)
            .sum()
    }

    /// Takes up the routes that have come by `now`. True if [`Self::due`] may have moved.
    pub fn follow_routes(&mut self, now: Time) -> bool {
        let is_stale = now >= self.cursor.valid_until;
        while is_stale
            && let Some(routes) = self.source.next_routes(self.node, &mut self.cursor, now)
        {
            self.routes = routes;
            self.changed_at = now;
        }
        is_stale
    }

    /// Replies come back through the plane that their request took, so they tell how loaded it is.
    pub fn learn(&mut self, config: &NicConfig<'_>, now: Time, packet: &Packet) {
        let Some(is_congested) = congestion_news(packet) else {
            return;
        };
        let Some(weights) = self
            .weights
            .get_mut(&config.flow(packet.flow).peer_of(self.node))
        else {
            return;
        };
        if matches!(packet.body, Body::Ib(header) if header.was_late) {
            weights.on_late(packet.port, now, || config.paths.round_trip(packet.flow));
        } else {
            weights.learn(packet.port, is_congested);
        }
    }

    fn find_usable(&mut self, links: &Links<'_>, destination: NodeId) {
        let choices = self.routes.choices(self.node, destination).iter();
        self.usable.clear();
        self.usable
            .extend(choices.filter(|&&port| links.port(port).is_up));
    }

    /// The port for a packet that keeps to `home` while that works. A flow's further queue pairs take the next ports.
    fn pinned_port(
        &mut self,
        links: &Links<'_>,
        home: PortId,
        packet: &Packet,
        pair: u8,
    ) -> PortId {
        self.find_usable(links, packet.destination);
        let count = self.usable.len();
        let index = self.usable.binary_search(&home);
        let index =
            index.unwrap_or_else(|_| reduce(mix(packet.path_key().into()), count as u64) as usize);
        let port = self.usable.get((index + usize::from(pair)) % count.max(1));
        port.copied().unwrap_or(home)
    }

    fn sprayed_port(&mut self, links: &Links<'_>, free_port: PortId, packet: &Packet) -> PortId {
        self.find_usable(links, packet.destination);
        let waiting = |port: PortId| {
            let is_blocked = links.port(port).blocked >> packet.queue & 1 == 1;
            self.lanes[links.index(port, packet.queue)].steered.len()
                + STEERED_ROOM * usize::from(is_blocked)
        };
        let first = mix(u64::from(self.node) << 32 | u64::from(packet.destination));
        let weights = self.weights.entry(packet.destination);
        weights
            .or_insert_with(|| PlaneWeights::new(links.ports.len(), first))
            .pick(&self.usable, |port| {
                waiting(port).saturating_sub(STEERED_ROOM - 1)
            })
            .unwrap_or(free_port)
    }
}

impl<'p> Nic<'p> {
    /// The transport that a port takes packets from.
    fn served_by(&self, port: PortId, queue: u8) -> Option<usize> {
        self.find_transport(BONDED, queue)
            .or_else(|| self.find_transport(port, queue))
    }

    fn planes(&mut self) -> (&mut Planes<'p>, &mut Links<'p>) {
        let planes = self
            .planes
            .as_mut()
            .expect("only a NIC with several ports steers");
        (planes, &mut self.links)
    }

    /// The time for which a bonded transport's ports have been held back, on average.
    pub(super) fn mean_blocked_time(&self, now: Time, queue: u8) -> Span {
        let ports = 0..self.ports.len() as PortId;
        let times = ports.map(|port| self.links.queue(port, queue).blocked_time(now));
        times.sum::<Span>() / self.ports.len() as u64
    }

    /// Tells every port whether there is data for it in this queue.
    pub(super) fn offer_on_planes(&mut self, now: Time, queue: u8) {
        let most_lent = STEERED_ROOM * self.ports.len();
        for port in 0..self.ports.len() as PortId {
            let has_data = self
                .served_by(port, queue)
                .is_some_and(|slot| self.transports[slot].has_data);
            let (planes, links) = self.planes();
            let lane = &planes.lanes[links.index(port, queue)];
            links.offer(
                port,
                queue,
                !lane.steered.is_empty() || (has_data && lane.lent < most_lent),
            );
            links.rearm(now, port);
        }
    }

    /// The next packet that leaves by this port. With `None` the port should ask again, if it is still offered any.
    #[inline(never)]
    pub(super) fn pull_on_planes(
        &mut self,
        now: Time,
        port: PortId,
        queue: u8,
        out: &mut Outbox,
    ) -> Option<Packet> {
        let slot = self
            .served_by(port, queue)
            .filter(|&slot| self.transports[slot].has_data);
        let is_bonded = self.find_transport(BONDED, queue).is_some();
        let (planes, links) = self.planes();
        let most_lent = STEERED_ROOM * links.ports.len();
        let lane = &mut planes.lanes[links.index(port, queue)];
        let is_own_turn = lane.steered.is_empty() || (lane.is_own_turn && !is_bonded);
        let slot = slot.filter(|_| is_own_turn && lane.lent < most_lent);
        lane.is_own_turn = slot.is_none();
        let taken = match slot {
            Some(slot) => self.poll(now, slot, port, out).map(|packet| (port, packet)),
            None => lane.steered.pop_front(),
        };
        let (planes, links) = self.planes();
        let leaving = taken.and_then(|(taker, packet)| {
            let target = match (slot, packet.body) {
                (Some(_), _) if is_bonded => planes.sprayed_port(links, port, &packet),
                (Some(_), Body::Ib(header)) => {
                    planes.pinned_port(links, port, &packet, header.pair)
                }
                _ => planes.pinned_port(links, port, &packet, 0),
            };
            let lent = &mut planes.lanes[links.index(taker, queue)].lent;
            *lent = *lent + usize::from(target != port) - usize::from(slot.is_none());
            if target == port {
                return Some(packet);
            }
            planes.lanes[links.index(target, queue)]
                .steered
                .push_back((taker, packet));
            None
        });
        if slot.is_some() && taken.is_none() {
            self.transports[slot?].has_data = false;
        }
        self.offer_on_planes(now, queue);
        leaving
    }

    /// Sends or queues the control packets, by `port` if that leads to their destination.
    #[inline(never)]
    pub(super) fn send_control_on_planes(
        &mut self,
        now: Time,
        port: PortId,
        may_send: bool,
        out: &mut Outbox,
    ) {
        let mut control = std::mem::take(&mut self.host.control);
        for packet in control.drain(..) {
            let (planes, links) = self.planes();
            let home = match port {
                BONDED => packet.entropy % links.ports.len() as PortId,
                port => port,
            };
            let port = planes.pinned_port(links, home, &packet, 0);
            self.injected += 1;
            Self::send_or_queue(&mut self.links, now, port, &packet, may_send, out);
            self.links.rearm(now, port);
        }
        self.host.control = control;
    }

    /// Tells the transports that paths have changed, so that they soon resend what went by the old ones.
    pub(super) fn fail_over(&mut self, now: Time, out: &mut Outbox) {
        let Some(planes) = &mut self.planes else {
            return;
        };
        planes.follow_routes(now);
        if std::mem::replace(&mut planes.changed_at, Time::NEVER) <= now {
            for slot in 0..self.transports.len() {
                self.call(now, slot, out, |transport, host| {
                    transport.on_path_change(host)
                });
            }
        }
    }
}
