//! The third stage: a packet takes room in the buffer and joins a queue, or is dropped or trimmed.

use super::Switch;
use super::bridge::FLOOD;
use super::buffer::Admission;
use crate::shared::topology::PortId;
use crate::shared::units::Time;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::link::DropCause;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::CONTROL_QUEUE;
use crate::simulator::scenario::fabric::{BufferMode, TrimVictim};

/// The limit against which a queued packet counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Account {
    /// The control queue has a limit of its own.
    Control,
    Credit,
    Lossless,
    Lossy,
}

impl Switch<'_> {
    /// Sends a packet at once if its output is free, and otherwise queues it if there is room.
    #[inline(always)]
    pub(super) fn admit(&mut self, now: Time, packet: &Packet, output: PortId, out: &mut Outbox) {
        if output == FLOOD {
            return self.flood(now, packet, out);
        }
        if self.links.ports_down > 0 && !self.links.port(output).is_up {
            return self.discard(now, packet, output, DropCause::LinkDown);
        }
        if self.inputs.is_some() && packet.queue != CONTROL_QUEUE {
            return self.join_input(now, packet, output, out);
        }
        if self.links.is_free_for(now, output, packet.queue) {
            self.links.transmit(now, output, packet, out);
            if self.has_credits {
                self.links.return_credit(now, packet);
            }
            if self.buffer.pauses_on_arrival {
                self.repeat_xoff(now, packet);
            }
        } else if self.take_room(now, packet, output, out) {
            self.links.enqueue(now, output, packet);
            self.count_queued(packet);
        }
    }

    #[inline(always)]
    pub(super) fn count_queued(&mut self, packet: &Packet) {
        self.queued_bytes += u64::from(packet.bytes);
        self.peak_bytes = self.peak_bytes.max(self.queued_bytes);
    }

    #[inline(always)]
    pub(super) fn account(&self, packet: &Packet) -> Account {
        if packet.queue == CONTROL_QUEUE {
            Account::Control
        } else if self.has_credits && self.links.port(packet.port).credits.is_some() {
            Account::Credit
        } else if self.lossless >> packet.queue & 1 == 1 {
            Account::Lossless
        } else {
            Account::Lossy
        }
    }

    /// The index of a lossless packet's input in the buffer, and the queues that XOFF for it stops.
    #[inline(always)]
    fn input_of(&self, packet: &Packet) -> (usize, u16) {
        let (queue, stopped) = if self.pauses_whole_port {
            (1, u16::MAX)
        } else {
            (packet.queue, 1 << packet.queue)
        };
        (self.links.index(packet.port, queue), stopped)
    }

    /// A packet that needs no room refreshes its input's pause too.
    #[inline(never)]
    fn repeat_xoff(&mut self, now: Time, packet: &Packet) {
        let (input, stopped) = self.input_of(packet);
        if self.account(packet) == Account::Lossless && self.buffer.is_paused(input) {
            self.links.ask_pause(now, packet.port, stopped, true);
        }
    }

    /// Moves a lossless packet that a balancer has released into the buffer, so that its input is paused as for any
    /// other. False if the packet stays in the balancer's memory until it leaves.
    pub(super) fn take_over(&mut self, now: Time, packet: &Packet, output: PortId) -> bool {
        if self.account(packet) != Account::Lossless {
            return false;
        }
        let (input, stopped) = self.input_of(packet);
        let sends_xoff = self.buffer.take_over_lossless(input, packet.bytes.into());
        if sends_xoff == Some(true) {
            let queued = self.links.queue(output, packet.queue).bytes;
            self.links.counters[usize::from(packet.port)].vote(output, queued);
            self.links.ask_pause(now, packet.port, stopped, true);
        }
        sends_xoff.is_some()
    }

    /// Takes room for a packet. If there is none, it drops or trims the packet and gives false.
    #[inline(always)]
    pub(super) fn take_room(
        &mut self,
        now: Time,
        packet: &Packet,
        output: PortId,
        out: &mut Outbox,
    ) -> bool {
        let bytes = u64::from(packet.bytes);
        let queued = self.links.queue(output, packet.queue).bytes;
        let fits = match self.account(packet) {
            Account::Lossless => return self.admit_lossless(now, packet, output),
            Account::Credit => {
                if self
                    .links
                    .port(packet.port)
                    .credits
                    .as_ref()
                    .is_some_and(|credits| credits.is_filling(packet.queue))
                {
                    self.links.counters[usize::from(packet.port)].vote(output, queued);
                }
                return true;
            }
            Account::Control => {
                queued + bytes <= self.thresholds[usize::from(output)].control_limit
            }
            Account::Lossy => {
                let (own, charged) = match self.buffer_mode {
                    BufferMode::Shared => (queued, queued),
                    BufferMode::OutputQueued => (queued, self.links.port(output).queued_bytes),
                    BufferMode::InputQueued => {
                        (self.input_backlog(packet), self.input_backlog(packet))
                    }
                };
                own + bytes <= self.thresholds[usize::from(output)].queue_limit
                    && self.buffer.admit_lossy(charged, bytes)
            }
        };
        if !fits {
            self.overflow(now, packet, output, out);
        }
        fits
    }

    #[inline(always)]
    fn admit_lossless(&mut self, now: Time, packet: &Packet, output: PortId) -> bool {
        let (input, stopped) = self.input_of(packet);
        let thresholds = &self.thresholds[usize::from(packet.port)];
        let (sends_xoff, needed) =
            match self
                .buffer
                .admit_lossless(input, packet.bytes.into(), || thresholds.headroom)
            {
                Admission::Fits => return true,
                Admission::BeyondThreshold { sends_xoff } => (sends_xoff, None),
                Admission::Overflow { sends_xoff, needed } => (sends_xoff, Some(needed)),
            };
        let queued = self.links.queue(output, packet.queue).bytes;
        let counters = &mut self.links.counters[usize::from(packet.port)];
        counters.vote(output, queued);
        if let Some(needed) = needed {
            counters.headroom_shortfall = counters
                .headroom_shortfall
                .max(needed.saturating_sub(thresholds.headroom));
            self.links
                .count_drop(packet.port, DropCause::Headroom, packet);
        }
        if sends_xoff {
            self.links.ask_pause(now, packet.port, stopped, true);
        }
        needed.is_none()
    }

    #[inline(never)]
    fn overflow(&mut self, now: Time, packet: &Packet, output: PortId, out: &mut Outbox) {
        if !self.thresholds[usize::from(output)].trims
            || packet.queue == CONTROL_QUEUE
            || !packet.is(Packet::DATA)
        {
            return self.links.count_drop(output, DropCause::BufferFull, packet);
        }
        let trim = self.trim;
        let mut victim = *packet;
        if trim.victim == TrimVictim::Random && !self.has_credits && self.random.chance(0.5) {
            let makes_room =
                |queued: &Packet| queued.is(Packet::DATA) && queued.bytes >= packet.bytes;
            victim = self
                .links
                .swap_newest(now, output, packet, makes_room)
                .unwrap_or(victim);
            self.buffer
                .release_lossy((victim.bytes - packet.bytes).into());
            self.queued_bytes -= u64::from(victim.bytes - packet.bytes);
        }
        let next = self.links.port(output).peer.node;
        let place = if next == victim.destination {
            Packet::TRIMMED_AT_LAST_HOP
        } else {
            0
        };
        victim.flags = victim.flags & !Packet::DATA | Packet::TRIMMED | place;
        victim.bytes = victim.bytes.min(trim.size);
        victim.queue = CONTROL_QUEUE;
        self.links.counters[usize::from(output)].trimmed += 1;
        self.admit(now, &victim, output, out);
    }

    /// Drops a packet that has taken no room in the buffer.
    #[cold]
    pub(super) fn discard(&mut self, now: Time, packet: &Packet, port: PortId, cause: DropCause) {
        self.links.count_drop(port, cause, packet);
        self.links.return_credit(now, packet);
    }

    /// Gives back the room of a packet that has left its output queue, and resumes its input if it can.
    #[inline(always)]
    pub(super) fn release(&mut self, now: Time, packet: &Packet, output: PortId) {
        if packet.is(Packet::HELD_BY_BALANCER)
            && let Some(balancer) = &mut self.balancer
        {
            balancer.held_bytes -= u64::from(packet.bytes);
            self.queued_bytes -= u64::from(packet.bytes);
            return self.links.return_credit(now, packet);
        }
        if packet.is(Packet::FLOODED_COPY) && !self.was_last_copy(packet, output) {
            return;
        }
        if self.inputs.is_some() && packet.queue != CONTROL_QUEUE {
            self.on_crossing(now, packet);
        }
        self.queued_bytes -= u64::from(packet.bytes);
        match self.account(packet) {
            Account::Control => {}
            Account::Credit => self.links.return_credit(now, packet),
            Account::Lossy => self.buffer.release_lossy(packet.bytes.into()),
            Account::Lossless => {
                let (input, stopped) = self.input_of(packet);
                if self.buffer.release_lossless(input, packet.bytes.into()) {
                    self.links.ask_pause(now, packet.port, stopped, false);
                }
            }
        }
    }

    /// Takes room for a packet that will wait outside the output queues. False if the packet was dropped.
    pub(super) fn park(
        &mut self,
        now: Time,
        packet: &Packet,
        output: PortId,
        out: &mut Outbox,
    ) -> bool {
        let fits = self.take_room(now, packet, output, out);
        if fits {
            self.parked += 1;
            self.count_queued(packet);
        }
        fits
    }

    /// Moves a packet that already has its room into its output queue.
    pub(super) fn unpark(&mut self, now: Time, packet: &Packet, output: PortId) {
        self.parked -= 1;
        if self.links.port(output).is_up {
            return self.links.enqueue(now, output, packet);
        }
        self.links.count_drop(output, DropCause::LinkDown, packet);
        self.release(now, packet, output);
    }
}
