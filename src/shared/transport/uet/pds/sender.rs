//! The initiator's end of a context: what it may send. `feedback` and `timers` hold the rest of it.

use super::outstanding::Outstanding;
use super::queue::Queue;
use super::timers::Timers;
use super::{PSN_RANGE, SYN_RANGE};
use crate::shared::congestion::interface::CongestionController;
use crate::shared::congestion::uet::nscc::Nscc;
use crate::shared::congestion::uet::rccc::Credit;
use crate::shared::random::Random;
use crate::shared::transport::entropy::{Entropy, Spraying};
use crate::shared::transport::uet::ses::{Message, Semantics};
use crate::shared::transport::uet::{
    Config, Extent, Failure, Mode, Opcode, Operation, Peer, Request, Route, Ses, Token,
};
use crate::shared::units::{Span, Time};

/// A packet with a SES header, to go on the wire now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transmit {
    pub peer: Peer,
    pub entropy: u16,
    pub request: Request,
    pub ses: Ses,
    pub payload: Extent,
    /// Since when window and credit have allowed the context to send.
    pub released: Time,
    /// How many packets before this one the window starts.
    pub behind: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// The initiator has asked to close the context, and waits for the target to confirm.
    Closing {
        aborted: bool,
    },
    Closed,
}

#[derive(Debug)]
pub(in crate::shared::transport::uet) struct Sender {
    pub route: Route,
    /// The token of the latest message, with which control packets are labelled.
    pub token: Token,
    /// When it joined the endpoint's round of contexts that may send, while it is there.
    pub released: Option<Time>,
    /// The time of this context's entry among the endpoint's timers.
    pub wake_at: Time,
    pub(super) own: u16,
    /// The target's number for the context, once it has answered.
    pub(super) remote: Option<u16>,
    pub(super) phase: Phase,
    pub(super) first: u64,
    pub(super) queue: Queue,
    pub(super) outstanding: Outstanding,
    /// The PSN of the latest transmission, if that asked for an acknowledgement.
    pub(super) asking: Option<u64>,
    /// The highest count that the target has reported.
    pub received_bytes: u32,
    /// The base and bitmap of the latest SACK.
    pub(super) last_sack: (u64, u64),
    pub(super) nacks_since_progress: u32,
    /// How often the oldest packet has timed out since any packet was last acknowledged.
    pub(super) timeouts_since_progress: u8,
    /// The target has no room: a packet sent again at once would only be refused again.
    pub(super) stalled: bool,
    /// In ROD a deferral wastes all that was sent behind it. After one, deferrable sends start with a trial packet.
    pub(super) is_wary: bool,
    /// The PSN of that packet. Nothing later is sent until the target has taken or deferred it.
    pub(super) trial: Option<u64>,
    pub(super) controller: Option<Nscc>,
    /// The most bytes in flight, as the controller last gave it.
    pub(super) window: i64,
    pub(super) credit: Option<Credit>,
    pub(super) entropy: Entropy,
    pub(super) timers: Timers,
}

impl Sender {
    pub fn new(config: &Config, route: Route, own: u16, first: u64, random: &mut Random) -> Self {
        let spraying = if route.mode == Mode::Rod {
            Spraying::Single
        } else {
            config.spraying
        };
        let mut sender = Self {
            route,
            token: 0,
            released: None,
            wake_at: Time::NEVER,
            own,
            remote: None,
            phase: Phase::Open,
            first,
            queue: Queue::default(),
            outstanding: Outstanding::new(first),
            asking: None,
            received_bytes: 0,
            last_sack: (first, 0),
            nacks_since_progress: 0,
            timeouts_since_progress: 0,
            stalled: false,
            is_wary: false,
            trial: None,
            window: i64::MAX,
            controller: config
                .window
                .as_ref()
                .filter(|_| route.mode != Mode::Uud)
                .map(Nscc::new),
            credit: (config.credit && route.mode.has_context()).then(|| Credit::new(&config.path)),
            entropy: Entropy::new(spraying, config.entropies, random),
            timers: Timers::new(first),
        };
        sender.tell_controller(Time::ZERO, |_| {});
        sender
    }

    /// Hands the controller an event and takes up its window. Gives the mean pause that it asks for.
    #[inline]
    pub(super) fn tell_controller(
        &mut self,
        now: Time,
        event: impl FnOnce(&mut Nscc),
    ) -> Option<Span> {
        let controller = self.controller.as_mut()?;
        event(controller);
        let limit = controller.limit(now.as_micros());
        self.window = limit.window_bytes.map_or(i64::MAX, |bytes| bytes as i64);
        limit.pause
    }

    #[inline]
    pub fn prefetch(&self) {
        self.queue.prefetch();
        self.outstanding.prefetch();
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn next_psn(&self) -> u64 {
        self.outstanding.range().end
    }

    pub fn push(&mut self, config: &Config, message: Message) {
        self.token = message.token;
        self.outstanding
            .reserve(message.packets(config.path.mtu).min(128) as usize);
        self.queue.push(&config.path, message);
    }

    #[inline]
    fn has_psn_left(&self) -> bool {
        let opening = self.remote.is_none() && self.route.mode.has_context();
        self.outstanding.len() < if opening { SYN_RANGE } else { PSN_RANGE }
    }

    /// The size of the next packet, if window and credit allow it.
    #[inline(always)]
    pub fn sendable(&self, config: &Config) -> Option<u32> {
        let lost = self.outstanding.next_lost();
        if self
            .trial
            .is_some_and(|trial| lost.map_or(self.next_psn(), |(psn, _)| psn) > trial)
        {
            return None;
        }
        let bytes = match lost {
            Some((_, bytes)) => bytes.into(),
            None => self
                .queue
                .next_bytes(&config.path)
                .filter(|_| self.has_psn_left())?,
        };
        let fits = self.outstanding.in_flight + i64::from(bytes) <= self.window
            && !self.timers.is_pausing();
        (fits && self.credit.as_ref().is_none_or(Credit::allows)).then_some(bytes)
    }

    /// Sends the packet of `bytes` that [`Self::sendable`] allowed. `sharers` contexts want the port.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        config: &Config,
        now: Time,
        bytes: u32,
        sharers: usize,
        random: &mut Random,
    ) -> Transmit {
        let lost = self.outstanding.next_lost().map(|(psn, _)| psn);
        let psn = lost.unwrap_or(self.next_psn());
        let entry = if lost.is_some() {
            self.queue.entry(psn)
        } else {
            self.queue.take(psn, bytes)
        };
        let ses = entry.message.header(psn - entry.first, config.path.mtu);
        let payload = entry.message.local.part(ses.offset, ses.payload.into());
        let last = psn + 1 == entry.first + entry.packets;
        let is_trial = self.is_wary
            && psn == entry.first
            && ses.opcode == Opcode::Request(Operation::DeferrableSend);
        if is_trial {
            self.trial = Some(psn);
        }
        // A deferred packet goes again without its payload.
        let bytes = ses.payload + config.path.overhead as u16;
        let entropy = self.entropy.next(random);
        let timeouts = if lost.is_some() {
            self.outstanding.send_again(now, bytes, entropy)
        } else {
            self.outstanding.send_new(now, bytes, entropy);
            0
        };
        self.timers.on_sent(config, now, timeouts);
        let mut request = self.request(psn);
        if let Some(credit) = &mut self.credit {
            credit.spend(bytes.into());
            request.ack_requested = !credit.allows();
            request.credit_target = self.credit_target(config, sharers);
        }
        let fills_window = self.outstanding.in_flight + i64::from(bytes) >= self.window;
        request.retransmitted = lost.is_some();
        request.ack_requested |=
            last || is_trial || lost.is_some() || fills_window || !self.has_psn_left();
        self.asking = request.ack_requested.then_some(psn);
        let released = self.released.unwrap_or(now);
        Transmit {
            peer: self.route.peer,
            entropy,
            request,
            ses,
            payload,
            released,
            behind: (psn - self.outstanding.range().start) as u16,
        }
    }

    #[inline]
    pub(super) fn request(&self, psn: u64) -> Request {
        Request {
            mode: self.route.mode,
            psn: psn as u32,
            source: self.own,
            destination: self.remote.unwrap_or((psn - self.first) as u16),
            syn: self.remote.is_none(),
            retransmitted: false,
            ack_requested: false,
            credit_target: 0,
        }
    }

    pub(super) fn backlog(&self) -> u64 {
        self.queue.unsent_bytes + self.outstanding.lost_bytes
    }

    pub(super) fn credit_target(&self, config: &Config, sharers: usize) -> u32 {
        let usable = self.window as u64 + u64::from(config.path.packet_bytes());
        let backlog = self.backlog().min(usable);
        self.credit
            .as_ref()
            .map_or(0, |credit| credit.target(&config.path, backlog, sharers))
    }

    /// Fails every message. With a `culprit`, only the one that holds that PSN is to blame.
    pub(super) fn abort(
        &mut self,
        semantics: &mut Semantics,
        failure: Failure,
        culprit: Option<u64>,
    ) {
        for entry in std::mem::take(&mut self.queue).into_entries() {
            let is_at_fault =
                culprit.is_none_or(|psn| psn >= entry.first && psn - entry.first < entry.packets);
            semantics.on_failed(
                self.route.peer,
                &entry.message,
                if is_at_fault {
                    failure
                } else {
                    Failure::ContextLost
                },
            );
        }
        self.close(true);
    }

    pub(super) fn close(&mut self, aborted: bool) {
        self.outstanding = Outstanding::new(self.next_psn());
        self.timers = Timers::closing();
        self.phase = if self.route.mode.has_context() {
            Phase::Closing { aborted }
        } else {
            Phase::Closed
        };
    }
}
