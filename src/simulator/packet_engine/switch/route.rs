//! The second stage: the choice of an output port.

use super::Switch;
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::Time;
use crate::simulator::drop_cause::DropCause;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::path_hash;

impl<'p> Switch<'p> {
    #[inline(always)]
    pub(super) fn route(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        if self.balancer.is_some() {
            return self.balance(now, packet, out);
        }
        let output = match self.adaptive {
            Some(adaptive) => adaptive.least_loaded(self, now, packet),
            None => self.hashed(packet),
        };
        self.dispatch(now, packet, output, out);
    }

    /// The ports that start a shortest path.
    #[inline(always)]
    pub(super) fn choices(&self, destination: NodeId) -> &'p [PortId] {
        self.routes.choices(self.node, destination)
    }

    /// The port that ECMP or the forwarding table gives.
    #[inline(always)]
    pub(super) fn hashed(&self, packet: &Packet) -> Option<PortId> {
        self.routes
            .port(self.node, packet.destination, self.hash(packet))
    }

    #[inline(always)]
    pub(super) fn hash(&self, packet: &Packet) -> u64 {
        let key = if self.has_ordered_contexts {
            packet.path_key()
        } else {
            packet.flow
        };
        path_hash(self.hash_salt, key, packet.entropy)
    }

    /// Hands a packet that has just arrived to the admission stage, and says when it gets there.
    #[inline(always)]
    pub(super) fn dispatch(
        &mut self,
        now: Time,
        packet: &Packet,
        output: Option<PortId>,
        out: &mut Outbox,
    ) -> Time {
        match output {
            None => self.discard(now, packet, packet.port, DropCause::NoRoute),
            Some(output)
                if self.cut_through.is_some()
                    && let Some(time) = self.delay_for_tail(now, packet, output) =>
            {
                return time;
            }
            Some(output) => self.admit(now, packet, output, out),
        }
        now
    }

    /// Takes up new routes only when a packet needs them, so that none are computed for an idle fabric.
    #[cold]
    pub(super) fn update_routes(&mut self, now: Time) {
        while let Some(routes) =
            self.route_source
                .next_routes(self.node, &mut self.route_cursor, now)
        {
            let old = std::mem::replace(&mut self.routes, routes);
            let [old, new] = [old, routes].map(|routes| routes.tree().map(|tree| &tree.forwards));
            if old != new
                && let Some(bridge) = &mut self.bridge
            {
                bridge.forget_addresses();
            }
        }
    }
}
