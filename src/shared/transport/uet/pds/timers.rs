//! What the initiator does when no answer comes: timeouts, fast loss detection and closing.

use super::outstanding::Sent;
use super::sender::{Phase, Sender};
use crate::shared::congestion::interface::LossSignal;
use crate::shared::random::{Random, mix};
use crate::shared::transport::entropy::PathFeedback;
use crate::shared::transport::uet::header::{Ack, Echo};
use crate::shared::transport::uet::ses::Semantics;
use crate::shared::transport::uet::{Config, Control, Event, Failure, Mode, Request};
use crate::shared::units::{Span, Time};

/// The least reordering, in packets, that is taken for loss.
const LEAST_REORDERING: u64 = 5;
/// Probes leave a packet that keeps vanishing to the timeout, which backs off and in the end gives up.
const MOST_QUICK_TRANSMISSIONS: u8 = 8;
/// The time between probes doubles whenever this many have gone unanswered. So a dead path gets thousands and not
/// millions, and one that comes back is found within a hundredth of its outage.
const PROBES_AT_ONE_PACE: u16 = 256;
const MOST_DOUBLINGS: u16 = 16;

#[derive(Debug)]
pub(super) struct Timers {
    /// The retransmission timer, which is no later than the first timeout of a packet in flight.
    loss: Time,
    probe: Time,
    /// When to ask for credit, to close an idle context, or to repeat the close.
    context_timer: Time,
    /// When to ask for an acknowledgement that would not come by itself.
    ack_request: Time,
    /// When the pause ends by which NSCC sends less than one packet in a round trip.
    pause: Time,
    probed_at: Time,
    /// Reordering has been judged for the PSNs below this.
    judged: u64,
    /// The number of credit requests or closes since the last answer.
    unanswered: u8,
    /// The number of credit requests since the last new credit.
    credit_requests: u8,
    /// The number of ACK requests in the present wait.
    ack_requests: u8,
    /// The number of probes since the last acknowledgement.
    probes: u16,
}

impl Timers {
    pub fn new(first: u64) -> Self {
        let never = Time::NEVER;
        Self {
            loss: never,
            probe: never,
            context_timer: never,
            ack_request: never,
            pause: never,
            probed_at: never,
            judged: first,
            unanswered: 0,
            credit_requests: 0,
            ack_requests: 0,
            probes: 0,
        }
    }

    pub fn closing() -> Self {
        Self {
            context_timer: Time::ZERO,
            ..Self::new(0)
        }
    }

    #[inline]
    pub fn on_sent(&mut self, config: &Config, now: Time, timeouts: u8) {
        self.loss = self.loss.min(now + config.backoff(timeouts));
    }

    #[inline]
    pub fn is_pausing(&self) -> bool {
        self.pause != Time::NEVER
    }

    pub fn on_credit(&mut self, new: bool) {
        self.unanswered = 0;
        if new {
            self.credit_requests = 0;
            self.context_timer = Time::NEVER;
        }
    }
}

impl Sender {
    /// Sets the timers that depend on what the context is waiting for, and gives the earliest of all.
    #[inline]
    pub fn arm(&mut self, config: &Config, now: Time) -> Time {
        if self.is_open() {
            let wait = if self.queue.is_empty() {
                if !self.route.shared {
                    self.close(false);
                }
                Some(config.idle_timeout)
            } else {
                self.starved()
                    .then(|| config.backoff(self.timers.credit_requests))
            };
            self.timers.context_timer = wait.map_or(Time::NEVER, |wait| {
                self.timers.context_timer.min(now + wait)
            });
            if self.waits_unasked(config) {
                // An ACK request can overtake the data, so it is repeated, ever more slowly.
                let wait = config.loaded_round_trip() * (1 << self.timers.ack_requests.min(6));
                self.timers.ack_request = self.timers.ack_request.min(now + wait);
            } else {
                self.timers.ack_request = Time::NEVER;
                self.timers.ack_requests = 0;
            }
        }
        let Timers {
            loss,
            probe,
            context_timer,
            ack_request,
            pause,
            ..
        } = self.timers;
        loss.min(probe)
            .min(context_timer)
            .min(ack_request)
            .min(pause)
    }

    /// Whether the window has closed behind packets that are too few to be acknowledged, and did not ask
    /// to be. Fast loss detection's probes, while they run, fetch that acknowledgement anyway.
    #[inline]
    fn waits_unasked(&mut self, config: &Config) -> bool {
        self.outstanding.in_flight < config.bytes_per_ack().into()
            && self
                .asking
                .is_none_or(|psn| self.outstanding.flying(psn).is_none())
            && self.backlog() > 0
            && self.sendable(config).is_none()
            && self.route.mode.has_context()
            && self.timers.probe == Time::NEVER
            && !(self.starved() || self.stalled || self.timers.is_pausing())
    }

    /// Starts the pause that NSCC asks for after an answer. Its length varies, or senders would stay in step.
    #[inline]
    pub(super) fn start_pause(&mut self, now: Time, mean: Option<Span>) {
        if let Some(mean) = mean {
            let unit = mix(now.0 ^ mix(self.first)) as f64 / u64::MAX as f64;
            self.timers.pause = now + mean.times(0.5 + unit);
        }
    }

    /// Whether the endpoint will wake it in time for its packets in flight.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.wake_at <= self.timers.loss
    }

    /// A lost grant or request would leave it waiting for ever.
    #[inline]
    fn starved(&self) -> bool {
        self.credit.as_ref().is_some_and(|credit| !credit.allows()) && self.backlog() > 0
    }

    /// The control packet to send, if any, and its entropy.
    pub fn on_timeout(
        &mut self,
        config: &Config,
        semantics: &mut Semantics,
        now: Time,
        random: &mut Random,
    ) -> Option<(Control, u16)> {
        if self.timers.pause <= now {
            self.timers.pause = Time::NEVER;
        }
        if self.timers.loss <= now {
            self.expire(config, semantics, now);
        }
        let control = if self.timers.context_timer <= now {
            self.on_context_timer(config, semantics, now)?
        } else if self.timers.probe <= now {
            self.probe(config, now)?
        } else if self.timers.ack_request <= now {
            self.timers.ack_request = Time::NEVER;
            self.timers.ack_requests = self.timers.ack_requests.saturating_add(1);
            Control::Probe(self.request(self.next_psn()))
        } else {
            return None;
        };
        Some((control, self.entropy.next(random)))
    }

    fn expire(&mut self, config: &Config, semantics: &mut Semantics, now: Time) {
        let mut earliest = Time::NEVER;
        let mut expired = false;
        let oldest = self.outstanding.range().start;
        let was_stalled = self.stalled;
        for psn in self.outstanding.range() {
            let Some(sent) = self.outstanding.flying(psn) else {
                continue;
            };
            let due = sent.at + config.backoff(sent.timeouts);
            if due <= now {
                expired = true;
                sent.timeouts = sent.timeouts.saturating_add(1);
                self.entropy
                    .learn(now, sent.entropy, PathFeedback::TimedOut);
                self.timeouts_since_progress += u8::from(psn == oldest);
                self.declare_lost(now, LossSignal::Timeout, psn);
            } else {
                earliest = earliest.min(due);
            }
        }
        semantics
            .events
            .extend(expired.then_some(Event::TimedOut { token: self.token }));
        if self.timeouts_since_progress > config.retries {
            let failure = if was_stalled {
                Failure::NoRoomAtTarget
            } else {
                Failure::RetriesExhausted
            };
            self.abort(semantics, failure, None);
        } else {
            // A coarse clock bounds the number of scans when a whole window is lost.
            self.timers.loss = earliest.max(now + config.timeout / 32);
        }
    }

    /// Packet `psn` has vanished, if it is still in flight.
    fn declare_lost(&mut self, now: Time, signal: LossSignal, psn: u64) {
        let Some(sent) = self.outstanding.flying(psn) else {
            return;
        };
        let bytes = sent.bytes;
        self.report_loss(now, signal, bytes);
        self.stalled = false;
        for psn in psn..if self.route.mode == Mode::Rod {
            self.next_psn()
        } else {
            psn + 1
        } {
            self.outstanding.lose(psn);
            if let Some(sent) = self.outstanding.get(psn) {
                sent.stale_nacks = 0;
            }
        }
    }

    /// Spraying reorders packets by up to a window. A packet overtaken by more than that is lost, and so
    /// is an old one when a probe finds the queues short.
    pub(super) fn detect_losses(&mut self, config: &Config, now: Time, ack: &Ack, answered: u64) {
        let path = &config.path;
        let loaded_round_trip = config.loaded_round_trip();
        let ceiling = config
            .window
            .as_ref()
            .map_or(path.max_window(), |tuning| tuning.ceiling(path.round_trip));
        let window = 1.5 * self.window as f64;
        let reordering = ((window.min(ceiling) / f64::from(path.mtu)) as u64).max(LEAST_REORDERING);
        let range = self.outstanding.range();
        if ack.echo == Echo::Probe {
            let probed_at = std::mem::replace(&mut self.timers.probed_at, Time::NEVER);
            let has_used_quick_retries =
                |sent: &mut Sent| sent.transmissions >= MOST_QUICK_TRANSMISSIONS;
            if self.outstanding.in_flight > 0
                && range.clone().all(|psn| {
                    self.outstanding
                        .flying(psn)
                        .is_none_or(has_used_quick_retries)
                })
            {
                self.timers.probe = Time::NEVER;
                return;
            }
            if probed_at <= now && now - probed_at < loaded_round_trip {
                for psn in range {
                    let is_overdue = |sent: &mut Sent| {
                        sent.at + loaded_round_trip <= probed_at
                            && sent.transmissions < MOST_QUICK_TRANSMISSIONS
                    };
                    if self.outstanding.flying(psn).is_some_and(is_overdue) {
                        self.declare_lost(now, LossSignal::Gap, psn);
                    }
                }
            }
        } else if u64::from(ack.out_of_order) >= reordering {
            let overtaken = answered.saturating_sub(reordering).min(range.end);
            for psn in self.timers.judged.max(range.start)..overtaken {
                if self
                    .outstanding
                    .flying(psn)
                    .is_some_and(|sent| sent.transmissions == 1)
                {
                    self.declare_lost(now, LossSignal::Gap, psn);
                }
            }
            self.timers.judged = self.timers.judged.max(overtaken);
        }
        self.timers.probes = 0;
        self.timers.probe = now
            + if self.backlog() == 0 {
                loaded_round_trip
            } else {
                path.round_trip * 3
            };
    }

    fn probe(&mut self, config: &Config, now: Time) -> Option<Control> {
        // Behind a dead or paused port nothing is resent, so no timeout would ever end the probing.
        let is_unanswerable =
            self.timers.probes + 1 >= PROBES_AT_ONE_PACE && self.outstanding.in_flight == 0;
        let doublings = self.timers.probes / PROBES_AT_ONE_PACE;
        self.timers.probes += u16::from(doublings < MOST_DOUBLINGS);
        if self.outstanding.len() == 0 || self.stalled || is_unanswerable {
            self.timers.probe = Time::NEVER;
            return None;
        }
        self.timers.probe = now + config.path.round_trip * (5 << doublings);
        self.timers.probed_at = now;
        Some(Control::Probe(self.request(self.next_psn())))
    }

    fn on_context_timer(
        &mut self,
        config: &Config,
        semantics: &mut Semantics,
        now: Time,
    ) -> Option<Control> {
        let exhausted = self.timers.unanswered > config.retries;
        let request = self.request(self.next_psn());
        match self.phase {
            Phase::Open if self.queue.is_empty() => self.close(false),
            Phase::Open if exhausted => self.abort(semantics, Failure::RetriesExhausted, None),
            Phase::Open => {
                self.timers.unanswered += 1;
                self.timers.credit_requests = self.timers.credit_requests.saturating_add(1);
                self.timers.context_timer = Time::NEVER;
                let credit_target = self.credit_target(config, 1);
                return Some(Control::CreditRequest(Request {
                    credit_target,
                    ..request
                }));
            }
            Phase::Closing { aborted } if !exhausted => {
                self.timers.context_timer = now + config.backoff(self.timers.unanswered);
                self.timers.unanswered += 1;
                return Some(Control::Close { request, aborted });
            }
            Phase::Closing { .. } | Phase::Closed => self.phase = Phase::Closed,
        }
        None
    }
}
