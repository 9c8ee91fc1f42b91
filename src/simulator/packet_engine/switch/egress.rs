//! The last stage: a free port takes its next packet, marks it if the queue is long, and sends it.

use super::Switch;
use crate::shared::topology::PortId;
use crate::shared::units::Time;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::Marking;

impl Switch<'_> {
    #[inline(always)]
    pub(super) fn egress(&mut self, now: Time, port: PortId, out: &mut Outbox) {
        while self.links.can_expire(self.links.port(port))
            && let Some(expired) = self.links.drop_expired(now, port)
        {
            self.release(now, &expired, port);
        }
        if self.links.make_ready(now, port, out)
            && let Some(queue) = self.links.choose(port)
        {
            self.mark_head(now, port, queue);
            let packet = self.links.dequeue(now, port, queue);
            if packet.is(Packet::SWITCH_LOCAL) {
                self.send_from_optional_stage(now, port, &packet, out);
            } else {
                self.links.transmit(now, port, &packet, out);
            }
            self.release(now, &packet, port);
        }
        self.links.rearm(now, port);
    }

    #[cold]
    fn send_from_optional_stage(
        &mut self,
        now: Time,
        port: PortId,
        packet: &Packet,
        out: &mut Outbox,
    ) {
        if packet.is(Packet::FLOODED_COPY) && self.is_routed_uplink(port) {
            return self.absorb(packet);
        }
        let packet = Packet {
            flags: packet.flags & !Packet::SWITCH_LOCAL,
            ..*packet
        };
        self.links.transmit(now, port, &packet, out);
    }

    /// Books the time for which the queue's first packet was blocked, and gives it its ECN mark if one is due.
    #[inline(always)]
    fn mark_head(&mut self, now: Time, port: PortId, queue: u8) {
        let queued = self.links.queue(port, queue).bytes;
        let (head, blocked) = self.links.head(now, port, queue);
        if blocked > 0 {
            head.blocked = head.blocked.saturating_add(blocked);
        }
        let mut behind = queued - u64::from(head.bytes);
        let can_be_marked = head.can_be_marked();
        if self.inputs.is_some() {
            let head = *head;
            behind += self.input_backlog(&head);
        }
        if behind > self.kmin[usize::from(port)]
            && can_be_marked
            && self.marks(port, behind, blocked > 0)
        {
            self.links.head(now, port, queue).0.flags |= Packet::MARKED;
        }
    }

    /// Draws whether a packet with more than `kmin` bytes behind it is marked, as RED does.
    pub(super) fn marks(&mut self, port: PortId, behind: u64, was_blocked: bool) -> bool {
        let Some(Marking { kmin, kmax, pmax }) = self.thresholds[usize::from(port)].marking else {
            return false;
        };
        if was_blocked && !self.marks_victims && !self.faces_host(port) {
            return false;
        }
        let marks = behind > kmax
            || self.random.unit() * ((kmax - kmin) as f64) < pmax * (behind - kmin) as f64;
        self.links.counters[usize::from(port)].marked += u64::from(marks);
        marks
    }
}
