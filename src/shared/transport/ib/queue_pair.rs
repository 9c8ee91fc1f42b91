//! One end of a connection: requester, responder, pacing and the error state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gap::GapTimer;
use super::packet::PSN_WINDOW;
use super::requester::Requester;
use super::responder::Responder;
use super::{Completion, Failure, Framing, Memory, Opcode, Packet, Place, Syndrome, WorkRequest};
use crate::shared::congestion::Controller;
use crate::shared::congestion::dcqcn::NotificationPoint;
use crate::shared::congestion::interface::{
    Ack, CongestionController, CongestionReceiver, Data, Header, Loss, LossSignal,
};
use crate::shared::short_queue::ShortQueue;
use crate::shared::units::{Rate, Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection: a message that loses a packet is dropped.
    Uc,
    /// Unreliable datagrams of one packet each.
    Ud,
}

/// How a reliable connection repairs a gap in its sends and writes. Reads and atomics always go back to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// The standard's way: everything from the gap on is sent again.
    GoBackN,
    /// The whole message is sent again.
    GoBack0,
    /// Only what is missing is sent again, as in IRN (Mittal and others, SIGCOMM 2018).
    Selective {
        /// A gap counts as a loss once a packet has come this many ahead of it.
        nak_distance: u16,
        /// The timeout while at most three packets are unacknowledged, which may draw no NAK.
        tail_timeout: Span,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub service: Service,
    pub mtu: u16,
    pub framing: Framing,
    pub line_rate: Rate,
    pub recovery: Recovery,
    pub ack_every: u32,
    pub ack_timeout: Span,
    /// Retries in a row without progress.
    pub retry_limit: u32,
    /// How soon a gap may draw another NAK. The standard sends just one.
    pub nak_interval: Option<Span>,
    pub not_ready_delay: Span,
    pub not_ready_retry_limit: u32,
    /// The most packets that may be unacknowledged.
    pub window: Option<u64>,
    pub window_follows_rate: bool,
    /// How many packets ahead of a gap are kept.
    pub reorder_window: u32,
    /// The least time after which a gap within the reorder window is a loss. `None` leaves it to the ACK timeout.
    pub gap_timeout: Option<Span>,
    /// The least time between congestion notifications; `None` sends none.
    pub notification_interval: Option<Span>,
}

impl Config {
    /// Whether a packet this far ahead of a gap shows the gap to be a loss.
    pub(super) fn is_loss(&self, distance: u64) -> bool {
        distance > self.reorder_window.into()
            || matches!(self.recovery, Recovery::Selective { nak_distance, .. } if distance >= nak_distance.into())
    }

    #[inline]
    fn widest_window(&self) -> u64 {
        self.window.unwrap_or(PSN_WINDOW).clamp(1, PSN_WINDOW)
    }

    pub fn packets(&self, length: u32) -> u64 {
        u64::from(length).div_ceil(self.mtu.into()).max(1)
    }

    /// The longest message: 1 GiB in whole packets, and well inside the sequence window.
    pub fn max_message(&self) -> u32 {
        let mtu = u64::from(self.mtu);
        (if self.service == Service::Ud {
            mtu
        } else {
            ((1 << 30) / mtu).min(PSN_WINDOW / 2) * mtu
        }) as u32
    }
}

/// A request or an answer to put on the wire.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transmit {
    pub packet: Packet,
    pub payload: Place,
    pub wire_bytes: u16,
    pub is_retransmission: bool,
}

#[derive(Debug)]
pub(crate) struct QueuePair {
    config: Config,
    requester: Requester,
    responder: Responder,
    controller: Controller,
    completions: ShortQueue<Completion>,
    window: u64,
    paced_until: Time,
    notification_point: Option<NotificationPoint>,
    owes_notification: bool,
    failure: Option<Failure>,
    gap_timer: Option<Box<GapTimer>>,
}

impl QueuePair {
    pub fn new(
        config: Config,
        controller: Controller,
        first_psn: u32,
        peer_first_psn: u32,
    ) -> Self {
        Self {
            config,
            requester: Requester::new(first_psn),
            responder: Responder::new(peer_first_psn),
            controller,
            completions: ShortQueue::default(),
            window: config.widest_window(),
            paced_until: Time::ZERO,
            notification_point: config.notification_interval.map(NotificationPoint::new),
            owes_notification: false,
            failure: None,
            gap_timer: config.gap_timeout.map(|wait| Box::new(GapTimer::new(wait))),
        }
    }

    /// Starts to load the request that the next packet will come from.
    #[inline]
    pub fn prefetch_request(&self) {
        self.requester.prefetch_request();
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Changes timers, limits and the window. The service and the MTU must stay.
    pub fn retune(&mut self, change: impl FnOnce(&mut Config)) {
        change(&mut self.config);
        self.window = self.config.widest_window();
    }

    /// Sets the first PSN anew, before any send is posted.
    pub fn start_sending(&mut self, first_psn: u32) {
        self.requester = Requester::new(first_psn);
    }

    /// Why it is in the error state.
    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Enters the error state for a reason of the driver's.
    pub fn abort(&mut self) {
        self.fail(Failure::Flushed);
    }

    /// The ACK of all that has been carried out, for a driver that wants to repeat it unasked.
    pub fn latest_acknowledgement(&self) -> Option<Packet> {
        let is_due = self.config.service == Service::Rc && !self.responder.has_answer();
        is_due.then(|| self.responder.acknowledgement())
    }

    /// The request must suit the service and be no longer than [`Config::max_message`].
    pub fn post_send(&mut self, request: WorkRequest) {
        if self.failure.is_some() {
            self.completions
                .push_back(Completion::Failed(Failure::Flushed))
        } else {
            self.requester.post(&self.config, request)
        }
    }

    pub fn post_receive(&mut self, place: Place, length: u32) {
        if self.failure.is_some() {
            self.completions
                .push_back(Completion::Failed(Failure::Flushed))
        } else {
            self.responder.post(place, length)
        }
    }

    /// Takes a packet. `payload` is the driver's name for its bytes, and comes back in [`Memory::store`].
    #[inline(always)]
    pub fn receive(
        &mut self,
        now: Time,
        packet: Packet,
        payload: u64,
        is_marked: bool,
        memory: &mut impl Memory,
    ) {
        if self.failure.is_some() {
            return;
        }
        if is_marked {
            self.on_mark(now, &packet);
        }
        let Self {
            config,
            requester,
            responder,
            completions,
            ..
        } = self;
        let outcome = match packet.opcode {
            Opcode::Notification => return self.controller.on_notification(now.as_micros()),
            Opcode::Acknowledge(syndrome) => {
                if syndrome == Syndrome::SequenceError {
                    self.controller.on_loss(&Loss::new(now, LossSignal::Gap));
                }
                requester.on_acknowledge(config, now, &packet, syndrome, completions)
            }
            Opcode::ReadResponse(_) | Opcode::AtomicAcknowledge => {
                requester.on_response(config, now, (packet, payload), memory, completions)
            }
            _ => responder.on_request(config, now, (packet, payload), memory, completions),
        };
        if let Err(failure) = outcome {
            self.fail(failure);
        }
        if let Some(timer) = &mut self.gap_timer {
            timer.observe(now, self.responder.gap().or(self.requester.gap()));
        }
    }

    /// Takes a packet that a switch has cut down to its header, which is a sign of congestion too.
    pub fn receive_trimmed(&mut self, now: Time, packet: &Packet) {
        if self.failure.is_none() {
            self.on_mark(now, packet);
            if matches!(packet.opcode, Opcode::Send(_) | Opcode::Write(_)) {
                self.responder.on_trimmed(packet);
            }
        }
    }

    fn on_mark(&mut self, now: Time, packet: &Packet) {
        if let Some(point) = &mut self.notification_point {
            let data = Data {
                now_us: now.as_micros(),
                bytes: packet.length.into(),
                is_marked: true,
                header: Header::default(),
            };
            self.owes_notification |= point.on_data(&data).sends_cnp;
        }
    }

    /// What is under way may be lost with its path, and is sent again unless it is acknowledged within `timeout`.
    pub fn on_path_change(&mut self, now: Time, timeout: Span) {
        self.requester
            .on_path_change(now, timeout.min(self.config.ack_timeout));
    }

    /// Hands the controller what the driver learnt from an acknowledgement.
    pub fn on_feedback(&mut self, now: Time, ack: &Ack<'_>) {
        self.controller.on_ack(ack);
        self.follow_controller(now);
    }

    /// Shows an acknowledgement to a controller that does not act on it, for a monitor's sake.
    pub fn show_feedback(&mut self, ack: &Ack<'_>) {
        self.controller.on_ack(ack);
    }

    /// Hands the controller a notification that came without a CNP of its own.
    pub fn on_notification(&mut self, now: Time) {
        self.controller.on_notification(now.as_micros());
    }

    /// The controller's header for the data packet that is leaving.
    pub fn congestion_header(&mut self, now: Time) -> Header {
        self.controller.data_header(now.as_micros())
    }

    /// Sends a CNP, for a receiving side of congestion control that the driver holds.
    pub fn notify_sender(&mut self) {
        self.owes_notification = true;
    }

    /// Takes up the controller's window, and gives its rate.
    #[inline]
    fn follow_controller(&mut self, now: Time) -> Option<Rate> {
        let config = &self.config;
        if self.controller.is_surely_unlimited(now) {
            self.window = config.widest_window();
            return None;
        }
        let limit = self.controller.limit(now.as_micros());
        let rate = limit.pace();
        let bytes = limit.window_bytes.map(|bytes| bytes as u64);
        if (config.window_follows_rate && rate.is_some()) || bytes.is_some() {
            let share = rate.filter(|_| config.window_follows_rate);
            let share = share.map_or(1.0, |rate| {
                (rate.0 as f64 / config.line_rate.0 as f64).min(1.0)
            });
            let own = config
                .window
                .map_or(PSN_WINDOW, |window| (window as f64 * share).ceil() as u64);
            self.window = own
                .min(bytes.map_or(own, |bytes| bytes.div_ceil(config.mtu.into())))
                .clamp(1, PSN_WINDOW);
        } else {
            self.window = config.widest_window();
        }
        rate
    }

    /// An acknowledgement or congestion notification. These are never paced.
    #[inline]
    pub fn poll_control(&mut self) -> Option<Packet> {
        if std::mem::take(&mut self.owes_notification) {
            Some(Packet::new(Opcode::Notification, 0))
        } else {
            self.responder.poll_reply()
        }
    }

    /// From when [`Self::poll_transmit`] has something; `NEVER` while it waits for the peer or for work.
    #[inline]
    pub fn ready_at(&self) -> Time {
        let has_work = self.responder.has_answer() || self.requester.can_send(self.window);
        if has_work {
            self.paced_until
        } else {
            Time::NEVER
        }
    }

    #[inline(always)]
    pub fn poll_transmit(&mut self, now: Time) -> Option<Transmit> {
        if self.ready_at() > now {
            return None;
        }
        let limit = self.follow_controller(now);
        let config = &self.config;
        let (packet, payload, is_retransmission) = if self.responder.has_answer() {
            self.responder.transmit(config)
        } else {
            self.requester
                .transmit(config, now, self.window, &mut self.completions)
        };
        let wire_bytes = config.framing.size(packet.opcode, packet.length);
        self.controller
            .on_sent(now.as_micros(), packet.length.into());
        if let Some(rate) = limit {
            self.paced_until =
                now + Span::from_seconds(f64::from(wire_bytes) * 8.0 / rate.0 as f64);
        }
        Some(Transmit {
            packet,
            payload,
            wire_bytes,
            is_retransmission,
        })
    }

    #[inline]
    pub fn deadline(&self) -> Time {
        self.gap_timer
            .as_ref()
            .map_or(self.requester.deadline, |timer| {
                timer.deadline.min(self.requester.deadline)
            })
    }

    /// Says whether an acknowledgement was overdue. A NAK may then wait in [`Self::poll_control`].
    pub fn on_timeout(&mut self, now: Time) -> bool {
        if let Some(timer) = self
            .gap_timer
            .as_mut()
            .filter(|timer| timer.deadline <= now)
        {
            timer.on_reported(now, self.config.ack_timeout);
            if self.responder.gap().is_some() {
                self.responder.report_gap(&self.config);
            } else if self.requester.gap().is_some() {
                self.requester.go_back(&self.config);
            }
        }
        if now < self.requester.deadline || self.requester.end_backoff() {
            return false;
        }
        self.controller
            .on_loss(&Loss::new(now, LossSignal::Timeout));
        if let Err(failure) = self.requester.retry(&self.config) {
            self.fail(failure);
        }
        true
    }

    /// Whether a read or an atomic of the peer's is still to be answered.
    pub fn has_answer(&self) -> bool {
        self.responder.has_answer()
    }

    /// What has been stored of a message that is not yet whole.
    pub fn incoming_bytes(&self) -> u32 {
        self.responder.incoming_bytes()
    }

    #[inline]
    pub fn poll_completion(&mut self) -> Option<Completion> {
        self.completions.pop_front()
    }

    /// Enters the error state: the oldest work gets the reason, and the rest is flushed.
    #[cold]
    fn fail(&mut self, failure: Failure) {
        self.failure = Some(failure);
        self.gap_timer = None;
        let pending = self.requester.flush() + self.responder.flush();
        let reasons = std::iter::once(failure).chain(std::iter::repeat(Failure::Flushed));
        for reason in reasons.take(pending) {
            self.completions.push_back(Completion::Failed(reason));
        }
    }
}
