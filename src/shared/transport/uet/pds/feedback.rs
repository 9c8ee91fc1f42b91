//! What the initiator makes of the target's answers.

use super::outstanding::Fate;
use super::sender::{Phase, Sender};
use super::widen;
use crate::shared::congestion::interface::{
    self, CongestionController, Loss, LossSignal, SenderState,
};
use crate::shared::transport::entropy::PathFeedback;
use crate::shared::transport::uet::header::{Ack, Echo, Nack, NackCode};
use crate::shared::transport::uet::ses::Semantics;
use crate::shared::transport::uet::{Config, Failure, Mode, Opcode, Operation};
use crate::shared::units::{Span, Time};

/// A NACK shows that the path works, so it uses up no retry. This ends a context that gets nothing else.
const MOST_NACKS_WITHOUT_PROGRESS: u32 = 100_000;

/// What one acknowledgement tells congestion control and the choice of paths.
#[derive(Clone, Copy)]
struct Feedback {
    new_bytes: u32,
    marked: bool,
    round_trip: Option<Span>,
}

fn path_feedback(marked: bool) -> PathFeedback {
    if marked {
        PathFeedback::Marked
    } else {
        PathFeedback::Clear
    }
}

impl Sender {
    /// The full form of a PSN in an answer, unless that was meant for an earlier context.
    pub fn recognise(&self, psn: u32) -> Option<u64> {
        let psn = widen(psn, self.next_psn());
        (self.is_open() && (self.first..=self.next_psn()).contains(&psn)).then_some(psn)
    }

    pub fn on_ack(
        &mut self,
        config: &Config,
        semantics: &mut Semantics,
        now: Time,
        ack: &Ack,
        entropy: u16,
    ) {
        let Some(expected) = self.recognise(ack.expected) else {
            return;
        };
        self.remote.get_or_insert(ack.source);
        let new_bytes = (ack.received_bytes.wrapping_sub(self.received_bytes) as i32).max(0) as u32;
        self.received_bytes = self.received_bytes.wrapping_add(new_bytes);
        self.outstanding.in_flight -= i64::from(new_bytes);
        let answered = expected.wrapping_add_signed(ack.answered_offset.into());
        let round_trip = self.round_trip(now, answered, ack.echo);
        let feedback = Feedback {
            new_bytes,
            marked: ack.marked,
            round_trip,
        };

        for psn in self.outstanding.range().start..expected {
            self.retire(semantics, psn);
        }
        let base = expected.wrapping_add_signed(ack.sack_offset.into());
        let mut sack = self.unseen(base, u64::from_le_bytes(ack.sack));
        while sack != 0 {
            self.retire(semantics, base + u64::from(sack.trailing_zeros()));
            sack &= sack - 1;
        }
        self.outstanding.advance();
        if self.trial.take_if(|trial| *trial < expected).is_some() {
            // What has been wasted once is not risked again.
            self.is_wary = self.outstanding.lost_bytes > 0;
        }
        self.learn(now, entropy, feedback);
        if config.fast_loss_detection {
            self.detect_losses(config, now, ack, answered);
        }
    }

    /// Works out the count of received bytes that a plain acknowledgement lacks.
    pub fn count_received(&mut self, ack: &mut Ack) {
        ack.received_bytes = self.received_bytes;
        let Some(expected) = self.recognise(ack.expected) else {
            return;
        };
        let ahead = u64::try_from(ack.answered_offset)
            .ok()
            .filter(|_| ack.sack[0] == 1);
        for psn in (self.outstanding.range().start..expected).chain(ahead.map(|it| expected + it)) {
            let sent = self
                .outstanding
                .get(psn)
                .filter(|sent| sent.fate != Fate::Acknowledged);
            ack.received_bytes = ack
                .received_bytes
                .wrapping_add(sent.map_or(0, |sent| sent.bytes.into()));
        }
    }

    /// The bits of a SACK that the one before did not have: successive bitmaps mostly overlap.
    fn unseen(&mut self, base: u64, sack: u64) -> u64 {
        let (old_base, old) = std::mem::replace(&mut self.last_sack, (base, sack));
        let seen = match base.wrapping_sub(old_base) as i64 {
            shift @ 0..64 => old >> shift,
            shift @ -63..0 => old << -shift,
            _ => 0,
        };
        sack & !seen
    }

    /// The target has RUDI packet `psn`, or UUD has sent it and expects no answer.
    pub fn on_single(&mut self, semantics: &mut Semantics, psn: u32) -> u32 {
        let psn = self
            .recognise(psn)
            .filter(|_| !self.route.mode.has_context());
        let bytes = psn.and_then(|psn| self.retire(semantics, psn)).unwrap_or(0);
        self.outstanding.in_flight -= i64::from(bytes);
        self.outstanding.advance();
        bytes.into()
    }

    pub fn on_rudi_response(
        &mut self,
        semantics: &mut Semantics,
        now: Time,
        (psn, marked, echo): (u32, bool, Echo),
        entropy: u16,
    ) {
        let Some(answered) = self.recognise(psn) else {
            return;
        };
        let round_trip = self.round_trip(now, answered, echo);
        let new_bytes = self.on_single(semantics, psn);
        self.learn(
            now,
            entropy,
            Feedback {
                new_bytes,
                marked,
                round_trip,
            },
        );
    }

    /// The round trip of the packet that is answered. The header's one bit tells only the first two transmissions
    /// apart.
    fn round_trip(&mut self, now: Time, psn: u64, echo: Echo) -> Option<Span> {
        let sent = self.outstanding.flying(psn)?;
        matches!(
            (sent.transmissions, echo),
            (1, Echo::First) | (2, Echo::Retransmission)
        )
        .then(|| now.since(sent.at))
    }

    #[inline(always)]
    fn retire(&mut self, semantics: &mut Semantics, psn: u64) -> Option<u16> {
        let bytes = self.outstanding.acknowledge(psn)?;
        self.nacks_since_progress = 0;
        self.timeouts_since_progress = 0;
        self.stalled = false;
        self.queue
            .acknowledge(psn, |message| semantics.on_acknowledged(message));
        Some(bytes)
    }

    fn learn(&mut self, now: Time, entropy: u16, feedback: Feedback) {
        let Feedback {
            new_bytes,
            marked,
            round_trip,
        } = feedback;
        self.entropy.learn(now, entropy, path_feedback(marked));
        let state = SenderState {
            round_trip,
            bytes_in_flight: self.outstanding.in_flight,
            is_marked: marked,
            ..SenderState::default()
        };
        let ack = interface::Ack::plain(now, new_bytes, if marked { new_bytes } else { 0 }, state);
        let pause = self.tell_controller(now, |controller| controller.on_ack(&ack));
        if new_bytes > 0 {
            self.start_pause(now, pause);
        }
        if let Some(credit) = &mut self.credit {
            credit.stop_speculating();
        }
    }

    pub fn on_nack(
        &mut self,
        config: &Config,
        semantics: &mut Semantics,
        now: Time,
        nack: &Nack,
        entropy: u16,
    ) {
        let Some(psn) = self.recognise(nack.psn) else {
            return;
        };
        // No later packet would draw another NACK if this one were taken for stale.
        let ends_trial = nack.code == NackCode::Deferred && self.trial == Some(psn);
        if let Some(sent) = self
            .outstanding
            .get(psn)
            .filter(|sent| sent.stale_nacks > 0 && !ends_trial)
        {
            sent.stale_nacks -= 1;
            return;
        }
        let Some(&mut sent) = self.outstanding.flying(psn) else {
            return;
        };
        self.nacks_since_progress += 1;
        if self.nacks_since_progress > MOST_NACKS_WITHOUT_PROGRESS {
            return self.abort(semantics, Failure::RetriesExhausted, None);
        }
        match nack.code {
            NackCode::Trimmed { last_hop } => {
                let mut loss = Loss::new(now, LossSignal::Trimmed);
                loss.bytes = sent.bytes.into();
                loss.is_credited = last_hop && self.credit.is_some();
                loss.sender.round_trip = (sent.transmissions == 1).then(|| now.since(sent.at));
                loss.sender.bytes_in_flight = self.outstanding.in_flight;
                let pause = self.tell_controller(now, |controller| controller.on_loss(&loss));
                self.start_pause(now, pause);
                // Every path ends in the same last hop, so a trim there says nothing against this one.
                self.entropy.learn(
                    now,
                    entropy,
                    if last_hop {
                        path_feedback(nack.marked)
                    } else {
                        PathFeedback::Trimmed
                    },
                );
                self.resend(psn, psn);
            }
            NackCode::OutOfOrder { gap } => {
                self.report_loss(now, LossSignal::Gap, sent.bytes);
                self.resend(psn.saturating_sub(gap.into()), psn);
            }
            NackCode::Deferred => {
                if self.queue.entry(psn).message.opcode
                    == Opcode::Request(Operation::DeferrableSend)
                {
                    self.queue.defer(&config.path, psn);
                    self.is_wary = self.route.mode == Mode::Rod;
                    self.trial.take_if(|trial| *trial == psn);
                }
                self.resend(psn, psn);
            }
            // The timeout will send it again, ever more slowly.
            NackCode::NoResources => self.stalled = true,
            NackCode::UnknownContext => return self.abort(semantics, Failure::ContextLost, None),
            NackCode::Unsupported => return self.abort(semantics, Failure::Unsupported, Some(psn)),
            NackCode::BadAddress => return self.abort(semantics, Failure::BadAddress, Some(psn)),
        }
        if let Some(credit) = &mut self.credit {
            credit.stop_speculating();
        }
    }

    /// Queues packet `from` again after a NACK for `nacked`, and in ROD all that follow it.
    fn resend(&mut self, from: u64, nacked: u64) {
        if self.route.mode != Mode::Rod {
            return self.outstanding.lose(from);
        }
        if self.stalled {
            return;
        }
        for psn in from..self.next_psn() {
            if let Some(sent) = self.outstanding.flying(psn) {
                sent.stale_nacks = sent.stale_nacks.saturating_add((psn > nacked).into());
                self.outstanding.lose(psn);
            }
        }
    }

    pub(super) fn report_loss(&mut self, now: Time, signal: LossSignal, bytes: u16) {
        let loss = Loss {
            bytes: bytes.into(),
            ..Loss::new(now, signal)
        };
        self.tell_controller(now, |controller| controller.on_loss(&loss));
    }

    pub fn on_credit(&mut self, expected: u32, granted: u32) {
        if self.recognise(expected).is_some()
            && let Some(credit) = &mut self.credit
        {
            self.timers.on_credit(credit.on_grant(granted));
        }
    }

    pub fn on_close_request(&mut self, expected: u32) {
        if self.recognise(expected).is_some() && self.queue.is_empty() {
            self.close(false);
        }
    }

    pub fn on_closed(&mut self, psn: u32) {
        if !self.is_open() && psn == self.next_psn() as u32 {
            self.phase = Phase::Closed;
        }
    }
}
