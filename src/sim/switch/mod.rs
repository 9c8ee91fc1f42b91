//! The switch: choose a port, admit to the buffer, mark, and trim or drop what does not fit.

mod buffer;

use std::collections::BTreeMap;

use super::cache::prefetch;
use super::engine::Outbox;
use super::link::{DropCause, HEADER_BYTES, Links};
use super::node::Actor;
use super::packet::Packet;
use crate::random::Random;
use crate::scenario::fabric::{FlowControl, SwitchChoice, TrimVictim};
use crate::scenario::{CONTROL_QUEUE, Change, Marking, Plan, PortSetup, Routes, hash_salt, path_hash};
use crate::topology::{End, NodeId, PortId};
use crate::units::{ByteTime, Span, Time};
use buffer::{Admission, Buffer};

/// Whose room a queued packet takes.
#[derive(Clone, Copy, PartialEq)]
enum Account {
    /// The control queue has a limit of its own.
    Control,
    Credit,
    Lossless,
    Lossy,
}

pub(super) struct Switch<'p> {
    pub links: Links<'p>,
    plan: &'p Plan,
    node: NodeId,
    routes: &'p Routes,
    salt: u64,
    is_adaptive: bool,
    load_step_bits: u32,
    has_credits: bool,
    /// Whether a packet that cuts through may be bound for a faster port than it came in by.
    has_mixed_rates: bool,
    /// Port-wide PAUSE keeps one account for all classes of an input.
    pauses_whole_port: bool,
    lossless: u16,
    /// By port: below this many queued bytes nothing is marked.
    kmin: Vec<u64>,
    buffer: Buffer,
    random: Random,
    changes: &'p [(Time, Change)],
    /// Packets that wait until their tail cannot run out, by that time and their input, with their output.
    held: BTreeMap<(Time, PortId), (PortId, Packet)>,
    queued_bytes: u64,
    pub peak_bytes: u64,
}

impl<'p> Switch<'p> {
    pub fn new(plan: &'p Plan, node: NodeId) -> Self {
        let links = Links::new(plan, node);
        let ends = || plan.topology.ends(node);
        let peer = |end| plan.topology.port(end).peer;
        let is_odd = |end| {
            plan.faults.slowest_rate(peer(end)).is_some()
                || plan.topology.cable(end).rate != plan.topology.cable(End { node, port: 0 }).rate
        };
        let mut switch = Self {
            plan,
            node,
            routes: &plan.routes[0],
            salt: hash_salt(plan.seed, node),
            is_adaptive: plan.fabric.switch_choice == SwitchChoice::Adaptive,
            load_step_bits: links
                .ports
                .iter()
                .map(|port| port.byte_time.of(plan.fabric.largest_frame().into()).0)
                .min()
                .unwrap_or(1)
                .ilog2()
                + 1,
            has_credits: links.ports.iter().any(|port| port.credits.is_some()),
            has_mixed_rates: ends().any(|end| plan.ports[peer(end)].cuts_through) && ends().any(is_odd),
            pauses_whole_port: plan.fabric.flow_control == FlowControl::Pause,
            lossless: plan.lanes.lossless,
            kmin: ends()
                .map(|end| plan.ports[end].marking.map_or(u64::MAX, |marking| marking.kmin))
                .collect(),
            buffer: Buffer::new(plan, node),
            random: Random::new(plan.seed, "switch", node.into()),
            changes: plan.faults.changes.get(&node).map_or(&[], Vec::as_slice),
            held: BTreeMap::new(),
            queued_bytes: 0,
            peak_bytes: 0,
            links,
        };
        switch.rearm();
        switch
    }

    #[inline]
    pub fn prefetch_work(&self) {
        self.links.prefetch_heads();
        self.buffer.prefetch();
        prefetch(&self.kmin[..]);
        // Of a long row, a visit uses little.
        if let Some((racks, sets)) = self.routes.row(self.node).filter(|(racks, _)| racks.len() <= 1024) {
            prefetch(racks);
            prefetch(sets);
        }
    }

    pub fn packets_held(&self) -> u64 {
        self.links.packets_held() + self.held.len() as u64
    }

    #[inline]
    fn setup(&self, port: PortId) -> &'p PortSetup {
        &self.plan.ports[End { node: self.node, port }]
    }

    #[inline(always)]
    fn route(&mut self, now: Time, packet: &Packet) -> Option<PortId> {
        if self.is_adaptive {
            return self.least_loaded(now, packet);
        }
        self.routes.port(self.node, packet.destination, path_hash(self.salt, packet.flow, packet.entropy))
    }

    /// The port with the least to send, in steps of about a packet: finer steps would lock flows onto ports.
    /// Chance settles ties.
    fn least_loaded(&mut self, now: Time, packet: &Packet) -> Option<PortId> {
        let choices = self.routes.choices(self.node, packet.destination);
        if choices.len() < 2 {
            return choices.first().copied();
        }
        let (before, after) = choices.split_at(self.random.below(choices.len() as u64) as usize);
        let mut best = (u64::MAX, after[0]);
        for &id in after.iter().chain(before) {
            let port = self.links.port(id);
            let queued =
                port.queued_bytes + u64::from(port.blocked >> packet.queue & 1) * u64::from(u16::MAX);
            let wait = (port.free_at.since(now).0 + port.byte_time.of(1).0 * queued) >> self.load_step_bits;
            if port.is_up && wait < best.0 {
                best = (wait, id);
                if wait == 0 {
                    break;
                }
            }
        }
        Some(best.1)
    }

    /// How long a packet that cuts through must wait, so that its tail is in before it has to leave.
    fn tail_wait(&self, now: Time, packet: &Packet, output: PortId) -> Span {
        let sender = self.plan.topology.port(End { node: self.node, port: packet.port }).peer;
        let sent = Time(now.0.saturating_sub(self.plan.ports[sender].delay.0));
        let incoming = match self.plan.faults.rate_at(sender, sent) {
            Some(rate) => ByteTime::new(rate),
            None if self.plan.faults.changes.is_empty() => self.links.port(packet.port).byte_time,
            None => ByteTime::new(self.plan.topology.cable(sender).rate),
        };
        let bytes = u32::from(packet.bytes);
        let lead = incoming.of(bytes).saturating_sub(self.links.port(output).byte_time.of(bytes));
        lead.min(incoming.of(bytes.saturating_sub(HEADER_BYTES.into())))
    }

    #[inline(always)]
    fn forward(&mut self, now: Time, packet: &Packet, output: PortId, out: &mut Outbox) {
        if self.links.ports_down > 0 && !self.links.port(output).is_up {
            return self.discard(now, packet, output, DropCause::LinkDown);
        }
        if self.links.is_free_for(now, output, packet.queue) {
            self.links.transmit(now, output, packet, out);
            if self.has_credits {
                self.links.return_credit(now, packet);
            }
        } else if self.admit(now, packet, output, out) {
            self.enqueue(now, output, packet);
        }
    }

    #[inline(always)]
    fn enqueue(&mut self, now: Time, output: PortId, packet: &Packet) {
        self.links.enqueue(now, output, packet);
        self.queued_bytes += u64::from(packet.bytes);
        self.peak_bytes = self.peak_bytes.max(self.queued_bytes);
    }

    #[inline(always)]
    fn account(&self, packet: &Packet) -> Account {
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

    /// A lossless packet's account in the buffer, and the queues that a pause for it stops.
    #[inline(always)]
    fn input_of(&self, packet: &Packet) -> (usize, u16) {
        let (queue, stopped) =
            if self.pauses_whole_port { (1, u16::MAX) } else { (packet.queue, 1 << packet.queue) };
        (self.links.index(packet.port, queue), stopped)
    }

    /// Takes room for a packet, or else disposes of it.
    #[inline(always)]
    fn admit(&mut self, now: Time, packet: &Packet, output: PortId, out: &mut Outbox) -> bool {
        let (bytes, queued) = (u64::from(packet.bytes), self.links.queue(output, packet.queue).bytes);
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
            Account::Control => queued + bytes <= self.setup(output).control_limit,
            Account::Lossy => {
                queued + bytes <= self.setup(output).queue_limit && self.buffer.admit_lossy(queued, bytes)
            }
        };
        if !fits {
            self.overflow(now, packet, output, out);
        }
        fits
    }

    #[inline(always)]
    fn admit_lossless(&mut self, now: Time, packet: &Packet, output: PortId) -> bool {
        let ((input, stopped), plan, end) =
            (self.input_of(packet), self.plan, End { node: self.node, port: packet.port });
        let (starts_pause, needed) =
            match self.buffer.admit_lossless(input, packet.bytes.into(), || plan.ports[end].headroom) {
                Admission::Fits => return true,
                Admission::Headroom { starts_pause } => (starts_pause, None),
                Admission::Overflow { starts_pause, needed } => (starts_pause, Some(needed)),
            };
        let queued = self.links.queue(output, packet.queue).bytes;
        let counters = &mut self.links.counters[usize::from(packet.port)];
        counters.vote(output, queued);
        if let Some(needed) = needed {
            counters.headroom_shortfall =
                counters.headroom_shortfall.max(needed.saturating_sub(plan.ports[end].headroom));
            self.links.count_drop(packet.port, DropCause::Headroom);
        }
        if starts_pause {
            self.links.ask_pause(now, packet.port, stopped, true);
        }
        needed.is_none()
    }

    #[inline(never)]
    fn overflow(&mut self, now: Time, packet: &Packet, output: PortId, out: &mut Outbox) {
        if !self.setup(output).trims || packet.queue == CONTROL_QUEUE || !packet.is(Packet::DATA) {
            return self.links.count_drop(output, DropCause::BufferFull);
        }
        let trim = self.plan.fabric.trim;
        let mut victim = *packet;
        if trim.victim == TrimVictim::Random && !self.has_credits && self.random.chance(0.5) {
            let makes_room = |queued: &Packet| queued.is(Packet::DATA) && queued.bytes >= packet.bytes;
            victim = self.links.swap_newest(now, output, packet, makes_room).unwrap_or(victim);
            self.buffer.release_lossy((victim.bytes - packet.bytes).into());
            self.queued_bytes -= u64::from(victim.bytes - packet.bytes);
        }
        let next = self.plan.topology.port(End { node: self.node, port: output }).peer.node;
        let place = if next == victim.destination { Packet::TRIMMED_AT_LAST_HOP } else { 0 };
        victim.flags = victim.flags & !Packet::DATA | Packet::TRIMMED | place;
        (victim.bytes, victim.queue) = (victim.bytes.min(trim.size), CONTROL_QUEUE);
        self.links.counters[usize::from(output)].trimmed += 1;
        self.forward(now, &victim, output, out);
    }

    /// Drops a packet that has taken no room in the buffer.
    #[cold]
    fn discard(&mut self, now: Time, packet: &Packet, port: PortId, cause: DropCause) {
        self.links.count_drop(port, cause);
        self.links.return_credit(now, packet);
    }

    #[inline(always)]
    fn release(&mut self, now: Time, packet: &Packet) {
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

    #[inline(always)]
    fn serve(&mut self, now: Time, port: PortId, out: &mut Outbox) {
        while self.links.has_lifetime()
            && let Some(expired) = self.links.take_expired(now, port)
        {
            self.links.count_drop(port, DropCause::Lifetime);
            self.release(now, &expired);
        }
        if self.links.make_ready(now, port, out)
            && let Some(queue) = self.links.choose(port)
        {
            let queued = self.links.queue(port, queue).bytes;
            let (head, blocked) = self.links.head(now, port, queue);
            if blocked > 0 {
                head.blocked = head.blocked.saturating_add(blocked);
            }
            let behind = queued - u64::from(head.bytes);
            if behind > self.kmin[usize::from(port)]
                && head.flags & (Packet::DATA | Packet::MARKED) == Packet::DATA
                && self.marks(port, behind, blocked > 0)
            {
                self.links.head(now, port, queue).0.flags |= Packet::MARKED;
            }
            let packet = self.links.dequeue(now, port, queue);
            self.links.transmit(now, port, &packet, out);
            self.release(now, &packet);
        }
        self.links.rearm(now, port);
    }

    /// Decided as a packet leaves, by the bytes still behind it.
    fn marks(&mut self, port: PortId, behind: u64, was_blocked: bool) -> bool {
        let Some(Marking { kmin, kmax, pmax }) = self.setup(port).marking else { return false };
        if was_blocked && !self.plan.fabric.ecn.victims {
            let next = self.plan.topology.port(End { node: self.node, port }).peer.node;
            if !self.plan.topology.node(next).is_host() {
                return false;
            }
        }
        let marks =
            behind > kmax || self.random.unit() * ((kmax - kmin) as f64) < pmax * (behind - kmin) as f64;
        self.links.counters[usize::from(port)].marked += u64::from(marks);
        marks
    }

    #[cold]
    fn on_own_timer(&mut self, now: Time, out: &mut Outbox) {
        while let [(time, change), rest @ ..] = self.changes
            && *time <= now
        {
            self.changes = rest;
            self.apply(now, *change);
        }
        // One at a time, so that a port whose timer this sets for now goes before the next packet.
        if self.links.timers.next().1 == self.links.node_timer()
            && let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0 <= now)
        {
            let (output, packet) = entry.remove();
            self.forward(now, &packet, output, out);
        }
        self.rearm();
    }

    fn apply(&mut self, now: Time, change: Change) {
        self.links.apply(now, change);
        match change {
            Change::Routes(index) => self.routes = &self.plan.routes[index],
            Change::Down(port) => {
                while let Some(packet) = self.links.drop_stranded(now, port) {
                    self.release(now, &packet);
                }
            }
            Change::Up(_) | Change::Rate(..) => {}
        }
    }

    fn rearm(&mut self) {
        let change = self.changes.first().map_or(Time::NEVER, |(time, _)| *time);
        let held = self.held.first_key_value().map_or(Time::NEVER, |((time, _), _)| *time);
        self.links.timers.set(self.links.node_timer(), change.min(held));
    }

    /// Makes a packet wait for its own tail, and behind any earlier one from its input. False if it need not.
    fn hold(&mut self, now: Time, packet: &Packet, output: PortId) -> bool {
        let mut time = now + self.tail_wait(now, packet, output);
        if time == now {
            return false;
        }
        while self.held.contains_key(&(time, packet.port)) {
            time += Span(1);
        }
        self.held.insert((time, packet.port), (output, *packet));
        self.rearm();
        true
    }
}

impl Actor for Switch<'_> {
    #[inline(always)]
    fn next_timer(&self) -> Time {
        self.links.timers.next().0
    }

    #[inline(always)]
    fn on_timer(&mut self, now: Time, out: &mut Outbox) {
        match self.links.timers.next().1 {
            timer if timer == self.links.node_timer() => self.on_own_timer(now, out),
            port => self.serve(now, port as PortId, out),
        }
    }

    #[inline(always)]
    fn on_arrival(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        if packet.is(Packet::LINK_FRAME) {
            return self.links.on_link_frame(now, packet);
        }
        if self.links.ports_down > 0 && !self.links.port(packet.port).is_up {
            return self.links.count_drop(packet.port, DropCause::LinkDown);
        }
        if self.has_credits
            && let Some(credits) = &mut self.links.ports[usize::from(packet.port)].credits
        {
            credits.on_received(packet.queue, packet.bytes);
        }
        match self.route(now, packet) {
            None => self.discard(now, packet, packet.port, DropCause::NoRoute),
            Some(output) if self.has_mixed_rates && self.hold(now, packet, output) => {}
            Some(output) => self.forward(now, packet, output, out),
        }
    }
}
