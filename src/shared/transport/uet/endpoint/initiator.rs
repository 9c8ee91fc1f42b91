//! The contexts that an endpoint has opened, their turns at the port and their timers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{Endpoint, Signal};
use crate::shared::cache::{Depth, prefetch};
use crate::shared::short_queue::ShortQueue;
use crate::shared::transport::uet::pds::{FIRST_EPOCH, Sender, Transmit};
use crate::shared::transport::uet::ses::Semantics;
use crate::shared::transport::uet::{Ack, Config, Control, Failure, Mode, Peer, Route};
use crate::shared::units::Time;

/// Context numbers have 16 bits. With half in use, new messages share a context for each peer.
const CROWDED: usize = 1 << 15;

#[derive(Debug, Default)]
pub(super) struct Senders {
    contexts: Vec<Option<Sender>>,
    /// The contexts that may send, in round-robin order.
    round: ShortQueue<u16>,
    /// An entry counts only while its time is its context's `wake_at`.
    timers: BinaryHeap<Reverse<(Time, u16)>>,
    /// The earliest of `timers`, where it costs no cache miss.
    earliest: Option<Time>,
    /// The free context numbers, each with a PSN above all that it has used, so that late packets can be told.
    free: Vec<(u16, u64)>,
    shared: FxHashMap<Route, u16>,
}

impl Senders {
    pub fn len(&self) -> usize {
        self.contexts.len() - self.free.len()
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        self.earliest.unwrap_or(Time::NEVER)
    }

    #[inline]
    pub fn prefetch(&self, depth: Depth) {
        match &self.contexts[..] {
            [only] if depth == Depth::Second => prefetch(only),
            [Some(only)] => only.prefetch(),
            _ => {}
        }
    }

    #[inline]
    fn get(&mut self, number: u16) -> Option<&mut Sender> {
        self.contexts.get_mut(usize::from(number))?.as_mut()
    }

    /// Brings the round and the timers up to date with a context that has changed.
    #[inline]
    fn settle(&mut self, config: &Config, now: Time, number: u16) {
        let Some(sender) = self.contexts[usize::from(number)].as_mut() else {
            return;
        };
        let due = sender.arm(config, now).max(now);
        if sender.is_closed() {
            return self.release(number);
        }
        if due < sender.wake_at {
            sender.wake_at = due;
            self.timers.push(Reverse((due, number)));
            self.earliest = Some(self.earliest.map_or(due, |earliest| earliest.min(due)));
        }
        if sender.released.is_none() && sender.sendable(config).is_some() {
            sender.released = Some(now);
            self.round.push_back(number);
        }
    }

    fn release(&mut self, number: u16) {
        let Some(sender) = self.contexts[usize::from(number)].take() else {
            return;
        };
        if sender.released.is_some() {
            self.round.retain(|&other| other != number);
        }
        if self.shared.get(&sender.route) == Some(&number) {
            self.shared.remove(&sender.route);
        }
        self.free.push((number, sender.next_psn() + 1));
        if self.len() == 0 {
            self.timers.clear();
            self.earliest = None;
        }
    }
}

impl Endpoint {
    /// Whether [`Self::poll_data`] may have a packet. A wrong `true` is harmless.
    #[inline]
    pub fn may_have_data(&self) -> bool {
        self.senders.round.front().is_some()
    }

    /// The whole of an acknowledgement's count of bytes, of which the wire carries only 24 bits.
    pub fn widen_received(&mut self, context: u16, low_bits: u32) -> u32 {
        let known = self
            .senders
            .get(context)
            .map_or(0, |sender| sender.received_bytes);
        known.wrapping_add_signed((low_bits.wrapping_sub(known) << 8) as i32 >> 8)
    }

    /// Reads an acknowledgement without congestion state, which is also the answer to a close.
    pub fn complete_plain_ack(&mut self, mut ack: Ack) -> Control {
        let answered = ack.expected.wrapping_add_signed(ack.answered_offset.into());
        match self.senders.get(ack.destination) {
            // A late answer to the close of an earlier context would name the wrong context at the target.
            Some(sender) if sender.recognise(answered).is_some() => {
                sender.count_received(&mut ack);
                Control::Ack(ack)
            }
            _ => Control::Closed {
                source: Some(ack.source),
                destination: ack.destination,
                psn: answered,
            },
        }
    }

    /// Closes a context at its target's request, so that the next message opens a new one.
    pub fn on_close_request(&mut self, now: Time, peer: Peer, context: u16, expected: u32) {
        self.with_sender(now, peer, context, |sender, _, _| {
            sender.on_close_request(expected)
        });
    }

    /// The next data packet, for a port that is free.
    #[inline(always)]
    pub fn poll_data(&mut self, now: Time) -> Option<Transmit> {
        let config = &*self.config;
        let senders = &mut self.senders;
        loop {
            let sharers = senders.round.len();
            let number = senders.round.pop_front()?;
            let Some(sender) = senders.get(number) else {
                continue;
            };
            let Some(bytes) = sender.sendable(config) else {
                sender.released = None;
                continue;
            };
            let transmit = sender.transmit(config, now, bytes, sharers, &mut self.random);
            if sender.route.mode == Mode::Uud {
                sender.on_single(&mut self.semantics, transmit.request.psn);
            }
            if sender.sendable(config).is_some() {
                let is_armed = sender.is_armed();
                senders.round.push_back(number);
                if is_armed {
                    return Some(transmit);
                }
            } else {
                sender.released = None;
            }
            senders.settle(config, now, number);
            return Some(transmit);
        }
    }

    /// Hands the semantic layer's new messages to contexts.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, now: Time) {
        if !self.semantics.outbox.is_empty() {
            self.empty_outbox(now);
        }
    }

    #[cold]
    fn empty_outbox(&mut self, now: Time) {
        while let Some((route, message)) = self.semantics.outbox.pop_front() {
            let number = self.context_for(route);
            match number.and_then(|number| Some((number, self.senders.get(number)?))) {
                Some((number, sender)) => {
                    sender.push(&self.config, message);
                    self.senders.settle(&self.config, now, number);
                }
                None => self
                    .semantics
                    .on_failed(route.peer, &message, Failure::NoContextFree),
            }
        }
    }

    fn context_for(&mut self, mut route: Route) -> Option<u16> {
        let senders = &mut self.senders;
        route.shared |= senders.len() >= CROWDED;
        if let Some(&number) = senders.shared.get(&route)
            && senders.get(number).is_some_and(|sender| sender.is_open())
        {
            return Some(number);
        }
        let (number, first) = match senders.free.pop() {
            Some(free) => free,
            None => {
                let number = u16::try_from(senders.contexts.len() + 1).ok()? - 1;
                senders
                    .contexts
                    .reserve_exact(senders.contexts.is_empty().into());
                senders.contexts.push(None);
                (number, FIRST_EPOCH + (self.random.bits() >> 32))
            }
        };
        let sender = Sender::new(&self.config, route, number, first, &mut self.random);
        senders.contexts[usize::from(number)] = Some(sender);
        if route.shared {
            senders.shared.insert(route, number);
        }
        Some(number)
    }

    /// Gives an answer from `peer` to context `number`, if that exists.
    #[inline]
    pub(super) fn with_sender(
        &mut self,
        now: Time,
        peer: Peer,
        number: u16,
        handle: impl FnOnce(&mut Sender, &Config, &mut Semantics),
    ) {
        if let Some(sender) = self
            .senders
            .get(number)
            .filter(|sender| sender.route.peer == peer)
        {
            handle(sender, &self.config, &mut self.semantics);
            self.senders.settle(&self.config, now, number);
            self.dispatch(now);
        }
    }

    pub(super) fn wake_senders(&mut self, now: Time) {
        while self.senders.deadline() <= now
            && let Some(Reverse((time, number))) = self.senders.timers.pop()
        {
            self.senders.earliest = self.senders.timers.peek().map(|Reverse((time, _))| *time);
            let Some(sender) = self
                .senders
                .get(number)
                .filter(|sender| sender.wake_at == time)
            else {
                continue;
            };
            sender.wake_at = Time::NEVER;
            let alarm = sender.on_timeout(&self.config, &mut self.semantics, now, &mut self.random);
            if let Some((control, entropy)) = alarm {
                self.signals.push_back(Signal {
                    peer: sender.route.peer,
                    entropy,
                    token: sender.token,
                    control,
                });
            }
            self.senders.settle(&self.config, now, number);
        }
    }
}
