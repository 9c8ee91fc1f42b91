//! The first stage: a packet comes off its link, and passes the ingress features.

use super::Switch;
use crate::shared::topology::End;
use crate::shared::units::Time;
use crate::simulator::drop_cause::DropCause;
use crate::simulator::ingress::Incoming;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::{Body, Packet};

impl Switch<'_> {
    #[inline(always)]
    pub(super) fn ingress(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        if !packet.is_forwarded() {
            return self.links.on_link_frame(now, packet);
        }
        if self.links.ports_down > 0 && !self.links.port(packet.port).is_up {
            return self
                .links
                .count_drop(packet.port, DropCause::LinkDown, packet);
        }
        if self.has_credits
            && let Some(credits) = &mut self.links.ports[usize::from(packet.port)].credits
        {
            credits.on_received(packet.queue, packet.bytes);
        }
        if now >= self.route_cursor.valid_until {
            self.update_routes(now);
        }
        if self.features.is_empty() && self.bridge.is_none() {
            self.route(now, packet, out);
        } else {
            self.inspect(now, *packet, out);
        }
    }

    #[inline(never)]
    fn inspect(&mut self, now: Time, mut packet: Packet, out: &mut Outbox) {
        let is_of_flow = !matches!(packet.body, Body::Arp(_) | Body::Balancer(_));
        if is_of_flow
            && !self.features.is_empty()
            && let Err(cause) = self.run_features(now, &mut packet)
        {
            return self.discard(now, &packet, packet.port, cause);
        }
        if self.bridge.is_some() {
            self.bridge(now, packet, out);
        } else {
            self.route(now, &packet, out);
        }
    }

    fn run_features(&mut self, now: Time, packet: &mut Packet) -> Result<(), DropCause> {
        let flow = &self.flows[packet.flow as usize];
        let routers_passed = self
            .links
            .extensions
            .of(packet)
            .map_or(0, |extension| extension.routers_passed());
        let is_bridged =
            self.routes.tree().is_some() || self.domains.are_shared(flow.source, flow.destination);
        let mut incoming = Incoming {
            now,
            input: End {
                node: self.node,
                port: packet.port,
            },
            source: flow.peer_of(packet.destination),
            destination: packet.destination,
            class: flow.class,
            bytes: packet.bytes,
            routers_passed,
            is_trimmed: packet.is(Packet::TRIMMED),
            is_first_hop: self.faces_host(packet.port),
            is_last_hop: self
                .hashed(packet)
                .is_some_and(|port| self.faces_host(port)),
            is_routed: !is_bridged,
        };
        self.features
            .iter_mut()
            .try_for_each(|stage| stage.process(&mut incoming))?;
        packet.bytes = incoming.bytes;
        if incoming.routers_passed != routers_passed {
            self.links
                .extensions
                .attach(packet)
                .set_routers_passed(incoming.routers_passed);
        }
        Ok(())
    }
}
