//! Layer 2: learn where hosts are, forget it in time, and flood what is bound for anywhere else.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::Switch;
use super::admission::Account;
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::Time;
use crate::simulator::drop_cause::DropCause;
use crate::simulator::packet_engine::config::BridgeConfig;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::{Body, Packet};

/// Stands for all the ports to which a packet is flooded.
pub(super) const FLOOD: PortId = PortId::MAX;
const HAS_BRIDGE: &str = "only a bridge floods or learns";

pub(super) struct Bridge {
    config: BridgeConfig,
    /// The MAC table: each host's port, and when the host was last heard.
    table: FxHashMap<NodeId, (PortId, Time)>,
    /// Until this time, every host counts as heard.
    warm_until: Time,
    /// For each flooded lossless packet, the number of its copies that still wait. They share one packet's room.
    copies_left: Slab<usize>,
    /// For each output and queue, the entries of `copies_left` that its waiting copies belong to, in order.
    waiting_copies: FxHashMap<(PortId, u8), VecDeque<usize>>,
}

impl Bridge {
    pub fn new(config: BridgeConfig) -> Box<Self> {
        let warm_until = if config.is_warm {
            Time::ZERO + config.ageing
        } else {
            Time::ZERO
        };
        Box::new(Self {
            config,
            table: FxHashMap::default(),
            warm_until,
            copies_left: Slab::new(),
            waiting_copies: FxHashMap::default(),
        })
    }

    /// Flushes the MAC table, as a change of the spanning tree does.
    pub fn forget_addresses(&mut self) {
        self.table.clear();
        self.warm_until = Time::ZERO;
    }
}

impl Switch<'_> {
    fn bridge_state(&self) -> &Bridge {
        self.bridge.as_ref().expect(HAS_BRIDGE)
    }

    fn bridge_mut(&mut self) -> &mut Bridge {
        self.bridge.as_mut().expect(HAS_BRIDGE)
    }

    pub(super) fn bridge(&mut self, now: Time, mut packet: Packet, out: &mut Outbox) {
        let destination = packet.destination;
        let (source, is_broadcast) = match packet.body {
            Body::Arp(arp) => (arp.sender, !arp.is_reply),
            _ => (self.flows[packet.flow as usize].peer_of(destination), false),
        };
        let BridgeConfig {
            has_tree,
            ageing,
            floods_lossless,
            ..
        } = self.bridge_state().config;
        let routed = self.hashed(&packet);
        if !self.forwards(packet.port) {
            return self.discard(now, &packet, packet.port, DropCause::NoRoute);
        }
        let is_past_gateway = self.is_past_gateway(&packet);
        if !is_past_gateway && (has_tree || self.faces_host(packet.port)) {
            self.bridge_mut().table.insert(source, (packet.port, now));
        }
        if !has_tree && !routed.is_some_and(|port| self.faces_host(port)) {
            self.dispatch(now, &packet, routed, out);
            return;
        }
        // The root of the spanning tree is the gateway between VLANs.
        if has_tree && !is_past_gateway && !self.domains.are_shared(source, destination) {
            if let Some(port) = self
                .routes
                .tree()
                .and_then(|tree| tree.root_port[self.node as usize])
            {
                self.dispatch(now, &packet, Some(port), out);
                return;
            }
            self.links.extensions.attach(&mut packet).pass_gateway();
        }
        let bridge = self.bridge_state();
        let heard = bridge
            .table
            .get(&destination)
            .filter(|(_, time)| now - *time <= ageing);
        let known = heard
            .map(|(port, _)| *port)
            .or(routed.filter(|_| now < bridge.warm_until));
        let is_gone = |port: PortId| self.faces_host(port) && !self.links.port(port).is_up;
        match known.filter(|&port| !is_broadcast && !is_gone(port)) {
            // A bridge never sends a packet back to where it came from.
            Some(port) if port == packet.port && !self.is_gateway_for(&packet) => {
                self.absorb(&packet)
            }
            None if !floods_lossless && self.account(&packet) == Account::Lossless => {
                self.discard(now, &packet, packet.port, DropCause::UnknownAddress);
            }
            port => {
                self.dispatch(now, &packet, port.or(Some(FLOOD)), out);
            }
        }
    }

    /// Whether the spanning tree has left a port in the forwarding state.
    fn forwards(&self, port: PortId) -> bool {
        let link = self.bridge_state().config.links[usize::from(port)];
        self.routes
            .tree()
            .is_none_or(|tree| tree.forwards[link as usize])
    }

    fn is_past_gateway(&self, packet: &Packet) -> bool {
        self.links
            .extensions
            .of(packet)
            .is_some_and(|extension| extension.is_past_gateway())
    }

    fn is_gateway_for(&self, packet: &Packet) -> bool {
        let is_root = self
            .routes
            .tree()
            .is_some_and(|tree| tree.root_port[self.node as usize].is_none());
        is_root && self.is_past_gateway(packet)
    }

    pub(super) fn flood_ports(&self, packet: &Packet) -> Vec<PortId> {
        let is_gateway = self.is_gateway_for(packet);
        // A routed uplink discards a copy once it is due to leave, so only one that can be paused ever matters.
        let takes_trunks =
            self.routes.tree().is_some() || self.account(packet) == Account::Lossless;
        let is_member = |&port: &PortId| match self.hosts[usize::from(port)] {
            Some(host) => self.domains.are_shared(host, packet.destination),
            None => takes_trunks && self.forwards(port),
        };
        let is_open =
            |&port: &PortId| (port != packet.port || is_gateway) && self.links.port(port).is_up;
        (0..)
            .take(self.hosts.len())
            .filter(is_member)
            .filter(is_open)
            .collect()
    }

    #[cold]
    pub(super) fn flood(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        let ports = self.flood_ports(packet);
        let mut original = None;
        if let (Account::Lossless, Some(&first)) = (self.account(packet), ports.first()) {
            if !self.take_room(now, packet, first, out) {
                return;
            }
            self.count_queued(packet);
            original = Some(self.bridge_mut().copies_left.insert(ports.len()));
        }
        for port in ports {
            let mut copy = self.links.extensions.duplicate(packet);
            self.injected += 1;
            self.links.counters[usize::from(port)].flooded += 1;
            let Some(original) = original else {
                self.admit(now, &copy, port, out);
                continue;
            };
            self.bridge_mut()
                .waiting_copies
                .entry((port, copy.queue))
                .or_default()
                .push_back(original);
            copy.flags |= Packet::FLOODED_COPY;
            self.links.enqueue(now, port, &copy);
        }
        // If the one port that leads to the destination is down, no copy can arrive.
        let is_unicast = !matches!(packet.body, Body::Arp(_));
        match self
            .hashed(packet)
            .filter(|&port| is_unicast && !self.links.port(port).is_up)
        {
            Some(port) => self.links.count_drop(port, DropCause::LinkDown, packet),
            None => self.absorb(packet),
        }
    }

    /// Notes that a copy has left its queue, and says whether it was the last of its packet.
    #[cold]
    pub(super) fn was_last_copy(&mut self, copy: &Packet, output: PortId) -> bool {
        let bridge = self.bridge_mut();
        let waiting = bridge.waiting_copies.get_mut(&(output, copy.queue));
        let original = waiting
            .and_then(VecDeque::pop_front)
            .expect("copies leave a queue in the order that they joined it");
        bridge.copies_left[original] -= 1;
        let is_last = bridge.copies_left[original] == 0;
        if is_last {
            bridge.copies_left.remove(original);
        }
        is_last
    }

    /// Whether a port is a routed uplink, which takes no part in its rack's flooding.
    pub(super) fn is_routed_uplink(&self, port: PortId) -> bool {
        self.routes.tree().is_none() && !self.faces_host(port)
    }
}
