//! The half of a queue pair that sends requests and goes back when they are not acknowledged.

use super::packet::{PSN_WINDOW, expand_psn, first_sequence, wire_psn};
use super::reorder::Reorder;
use super::scoreboard::{Scoreboard, SelectiveNak};
use super::{
    Atomic, Completion, Config, Failure, Memory, Opcode, Operation, Packet, Place, Position,
    Recovery, Service, Syndrome, WorkRequest,
};
use crate::shared::cache::prefetch;
use crate::shared::short_queue::ShortQueue;
use crate::shared::units::{Span, Time};

/// With no more unacknowledged packets than this, selective repeat uses its shorter timeout.
const TAIL_PACKETS: u64 = 3;
/// Reads and atomics that may await their answers at once; the responder remembers as many.
pub(super) const READ_DEPTH: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Posted {
    request: WorkRequest,
    first: u64,
    /// One past its last sequence number.
    end: u64,
}

impl Posted {
    fn awaits_response(&self) -> bool {
        matches!(
            self.request.operation,
            Operation::Read(_) | Operation::Atomic(..)
        )
    }
}

#[derive(Clone, Debug)]
pub(super) struct Requester {
    posted: ShortQueue<Posted>,
    /// The index in `posted` of the request that `next` belongs to.
    cursor: usize,
    /// The oldest sequence number not acknowledged.
    oldest: u64,
    next: u64,
    /// One past the highest sequence number ever sent.
    highest: u64,
    /// One past the last packet that asked for an acknowledgement.
    solicited: u64,
    since_solicited: u32,
    retries: u32,
    not_ready_retries: u32,
    /// Set while a gap in the responses is being repaired, so that it is repaired once.
    repairing: bool,
    /// While set, the deadline ends a wait for the receiver, and nothing is sent.
    backing_off: bool,
    pub deadline: Time,
    early: Reorder,
    /// What the responder holds beyond a gap. It is made at the first loss under selective repeat.
    scoreboard: Option<Box<Scoreboard>>,
    /// The packets below this went by a path that has changed since, and time out after `failover_timeout`.
    suspect_below: u64,
    failover_timeout: Span,
}

type Outcome = Result<(), Failure>;

impl Requester {
    pub fn new(first_psn: u32) -> Self {
        let first = first_sequence(first_psn);
        Self {
            posted: ShortQueue::default(),
            cursor: 0,
            oldest: first,
            next: first,
            highest: first,
            solicited: first,
            since_solicited: 0,
            retries: 0,
            not_ready_retries: 0,
            repairing: false,
            backing_off: false,
            deadline: Time::NEVER,
            early: Reorder::default(),
            scoreboard: None,
            suspect_below: 0,
            failover_timeout: Span::ZERO,
        }
    }

    pub fn post(&mut self, config: &Config, request: WorkRequest) {
        let first = self.posted.back().map_or(self.highest, |last| last.end);
        self.posted.push_back(Posted {
            request,
            first,
            end: first + config.packets(request.length),
        });
    }

    /// Forgets all work, and says how many requests that was.
    pub fn flush(&mut self) -> usize {
        self.cursor = 0;
        self.deadline = Time::NEVER;
        std::mem::take(&mut self.posted).len()
    }

    #[inline]
    pub fn prefetch_request(&self) {
        if self.cursor > 0 {
            self.posted.get(self.cursor).into_iter().for_each(prefetch);
        }
    }

    #[inline]
    pub fn can_send(&self, window: u64) -> bool {
        let Some(posted) = self.posted.get(self.cursor) else {
            return false;
        };
        if posted.awaits_response() {
            let has_room = self.cursor == 0 || posted.end - self.oldest <= PSN_WINDOW;
            return !self.backing_off && has_room && self.cursor < READ_DEPTH;
        }
        // A window that shrinks behind packets that asked for no ACK lets one more through, which asks.
        !self.backing_off && (self.next - self.oldest < window || self.solicited <= self.oldest)
    }

    /// The next request, the place of its payload, and whether it has been sent before.
    #[inline]
    pub fn transmit(
        &mut self,
        config: &Config,
        now: Time,
        window: u64,
        done: &mut ShortQueue<Completion>,
    ) -> (Packet, Place, bool) {
        let Posted {
            request,
            first,
            end,
        } = self.posted[self.cursor];
        let offset = (self.next - first) * u64::from(config.mtu);
        let rest = request.length - offset as u32;
        let position = Position::new(self.next == first, self.next + 1 == end);
        let psn = wire_psn(self.next);
        let length = rest.min(config.mtu.into()) as u16;
        let (mut packet, after) = match request.operation {
            Operation::Send if config.service == Service::Ud => (
                Packet {
                    length,
                    ..Packet::new(Opcode::Datagram, psn)
                },
                end,
            ),
            Operation::Send => (
                Packet {
                    length,
                    ..Packet::new(Opcode::Send(position), psn)
                },
                self.next + 1,
            ),
            Operation::Write(remote) => {
                let count = request.length;
                (
                    Packet {
                        length,
                        remote,
                        count,
                        ..Packet::new(Opcode::Write(position), psn)
                    },
                    self.next + 1,
                )
            }
            Operation::Read(remote) => (
                Packet {
                    remote: remote.offset(offset),
                    count: rest,
                    ..Packet::new(Opcode::ReadRequest, psn)
                },
                end,
            ),
            Operation::Atomic(remote, Atomic::FetchAdd(value)) => (
                Packet {
                    remote,
                    value,
                    ..Packet::new(Opcode::FetchAdd, psn)
                },
                end,
            ),
            Operation::Atomic(remote, Atomic::CompareSwap { compare, swap }) => (
                Packet {
                    remote,
                    value: swap,
                    compare,
                    ..Packet::new(Opcode::CompareSwap, psn)
                },
                end,
            ),
        };
        let sequence = self.next;
        let repeated = sequence < self.highest;
        self.next = after;
        self.highest = self.highest.max(after);
        self.cursor += usize::from(after == end);
        if config.service == Service::Rc {
            self.since_solicited += 1;
            packet.ack_request = after == end
                || self.since_solicited >= config.ack_every
                || after - self.oldest >= window;
            if let Some(scoreboard) = self.scoreboard.as_mut().filter(|_| repeated) {
                scoreboard.on_resent(sequence, after);
                packet.ack_request = true;
                self.seek_loss();
            }
            if packet.ack_request {
                self.solicited = self.solicited.max(after);
                self.since_solicited = 0;
                let due = now + self.timeout(config);
                // The short timeout of a burst's first packets must not outlive them.
                let is_selective = matches!(config.recovery, Recovery::Selective { .. });
                self.deadline = if is_selective {
                    due
                } else {
                    self.deadline.min(due)
                };
            }
        } else {
            self.advance(config, now, after, Completion::Done, done);
        }
        (packet, request.local.offset(offset), repeated)
    }

    #[inline]
    pub fn on_acknowledge(
        &mut self,
        config: &Config,
        now: Time,
        packet: &Packet,
        syndrome: Syndrome,
        done: &mut ShortQueue<Completion>,
    ) -> Outcome {
        let sequence = expand_psn(packet.psn, self.oldest);
        let names_restart =
            syndrome != Syndrome::Ack && self.restart_point(config) == Some(sequence);
        if (sequence < self.oldest && !names_restart) || sequence >= self.highest {
            return Ok(());
        }
        let covered = sequence + u64::from(syndrome == Syndrome::Ack);
        if !self.acknowledge_up_to(config, now, covered, done) {
            return self.repair_responses(config);
        }
        match syndrome {
            Syndrome::Ack => Ok(()),
            Syndrome::SequenceError if self.backing_off => Ok(()),
            Syndrome::SequenceError => match SelectiveNak::unpack(packet.value) {
                // The gap may still be reordering, so going back uses up no retry.
                Some(report) if report.is_overdue => {
                    self.go_back(config);
                    Ok(())
                }
                Some(report) if self.is_selective(config) => {
                    self.on_report(config, report);
                    Ok(())
                }
                // Every packet beyond the gap draws such a NAK.
                Some(report)
                    if config
                        .is_loss(expand_psn(report.psn, sequence).saturating_sub(sequence)) =>
                {
                    self.repair_responses(config)
                }
                Some(_) => Ok(()),
                None => self.retry(config),
            },
            Syndrome::ReceiverNotReady => self.back_off(config, now),
            Syndrome::InvalidRequest => Err(Failure::InvalidRequest),
            Syndrome::AccessError => Err(Failure::RemoteAccess),
        }
    }

    /// Takes a read response or an atomic's answer.
    pub fn on_response(
        &mut self,
        config: &Config,
        now: Time,
        (mut packet, mut payload): (Packet, u64),
        memory: &mut impl Memory,
        done: &mut ShortQueue<Completion>,
    ) -> Outcome {
        let sequence = expand_psn(packet.psn, self.oldest);
        if sequence < self.oldest || sequence >= self.highest {
            return Ok(());
        }
        if !self.acknowledge_up_to(config, now, sequence, done) {
            let distance = sequence - self.oldest;
            if distance <= u64::from(config.reorder_window) {
                self.early.hold(self.oldest, sequence, (packet, payload));
            }
            return if config.is_loss(distance) {
                self.repair_responses(config)
            } else {
                Ok(())
            };
        }
        loop {
            let Posted { request, first, .. } = self.posted[0];
            let offset = (self.oldest - first) * u64::from(config.mtu);
            let due = (request.length - offset as u32).min(config.mtu.into());
            let completion = match (request.operation, packet.opcode) {
                (Operation::Read(_), Opcode::ReadResponse(_))
                    if u32::from(packet.length) == due =>
                {
                    memory.store(request.local.offset(offset), packet.length, payload);
                    Completion::Done
                }
                (Operation::Atomic(..), Opcode::AtomicAcknowledge) => {
                    Completion::Fetched(packet.value)
                }
                _ => return Err(Failure::InvalidRequest),
            };
            self.advance(config, now, self.oldest + 1, completion, done);
            let Some(early) = self.early.take(self.oldest) else {
                return Ok(());
            };
            (packet, payload) = early;
        }
    }

    /// The first missing response, if later ones are held.
    pub fn gap(&self) -> Option<u64> {
        (self.early.holds_beyond(self.oldest) && !self.backing_off).then_some(self.oldest)
    }

    /// Shortens the timeout, once, for the packets that are under way.
    pub fn on_path_change(&mut self, now: Time, timeout: Span) {
        self.suspect_below = self.highest;
        self.failover_timeout = timeout;
        if self.deadline != Time::NEVER && !self.backing_off {
            self.deadline = self.deadline.min(now + timeout);
        }
    }

    /// Says whether the deadline that has come was the end of a wait for the receiver.
    pub fn end_backoff(&mut self) -> bool {
        self.deadline = Time::NEVER;
        std::mem::take(&mut self.backing_off)
    }

    /// Retires sends and writes before `limit`. False if an unanswered read or atomic stands in the way.
    #[inline]
    fn acknowledge_up_to(
        &mut self,
        config: &Config,
        now: Time,
        limit: u64,
        done: &mut ShortQueue<Completion>,
    ) -> bool {
        while self.oldest < limit {
            let head = &self.posted[0];
            if head.awaits_response() {
                return false;
            }
            self.advance(config, now, limit.min(head.end), Completion::Done, done);
        }
        true
    }

    /// Moves `oldest` forward within the first request.
    #[inline]
    fn advance(
        &mut self,
        config: &Config,
        now: Time,
        to: u64,
        completion: Completion,
        done: &mut ShortQueue<Completion>,
    ) {
        self.oldest = to;
        self.next = self.next.max(to);
        // Progress that a restart can undo is none, or a livelock would never end.
        if to == self.posted[0].end || self.restart_point(config).is_none() {
            self.retries = 0;
        }
        if to == self.posted[0].end {
            self.posted.pop_front();
            self.cursor = self.cursor.saturating_sub(1);
            done.push_back(completion);
        }
        self.not_ready_retries = 0;
        self.repairing = false;
        self.backing_off = false;
        self.deadline = if self.solicited > to {
            now + self.timeout(config)
        } else {
            Time::NEVER
        };
        self.seek_loss();
    }

    #[inline]
    fn timeout(&self, config: &Config) -> Span {
        if self.oldest < self.suspect_below {
            return self.failover_timeout;
        }
        match config.recovery {
            Recovery::Selective { tail_timeout, .. }
                if self.highest - self.oldest <= TAIL_PACKETS =>
            {
                tail_timeout
            }
            _ => config.ack_timeout,
        }
    }

    /// Under go-back-0, the first packet of the oldest send or write.
    #[inline]
    fn restart_point(&self, config: &Config) -> Option<u64> {
        let head = (config.recovery == Recovery::GoBack0).then(|| self.posted.front())??;
        (!head.awaits_response()).then_some(head.first)
    }

    fn is_selective(&self, config: &Config) -> bool {
        matches!(config.recovery, Recovery::Selective { .. })
            && (self.scoreboard.is_some() || self.next == self.highest)
            && !self.posted.iter().any(Posted::awaits_response)
    }

    fn on_report(&mut self, config: &Config, report: SelectiveNak) {
        let Recovery::Selective { nak_distance, .. } = config.recovery else {
            return;
        };
        let sequence = expand_psn(report.psn, self.oldest);
        if (self.oldest..self.highest).contains(&sequence) {
            let scoreboard = self.scoreboard.get_or_insert_default();
            if report.is_trimmed {
                scoreboard.on_trimmed(sequence);
            } else {
                scoreboard.on_report(self.oldest, sequence, report.is_held, nak_distance);
            }
            self.seek_loss();
        }
    }

    /// Under selective repeat, turns to the next packet that is lost, or else to new ones.
    #[inline]
    fn seek_loss(&mut self) {
        if let Some(scoreboard) = &mut self.scoreboard {
            self.next = scoreboard.next_loss(self.oldest).unwrap_or(self.highest);
            self.cursor = self
                .posted
                .partition_point(|posted| posted.end <= self.next);
        }
    }

    fn repair_responses(&mut self, config: &Config) -> Outcome {
        if std::mem::replace(&mut self.repairing, true) {
            Ok(())
        } else {
            self.retry(config)
        }
    }

    pub fn retry(&mut self, config: &Config) -> Outcome {
        self.retries += 1;
        self.suspect_below = 0;
        self.go_back(config);
        if self.retries > config.retry_limit {
            Err(Failure::RetriesExceeded)
        } else {
            Ok(())
        }
    }

    fn back_off(&mut self, config: &Config, now: Time) -> Outcome {
        self.not_ready_retries += 1;
        self.retries = 0;
        self.go_back(config);
        self.backing_off = true;
        self.deadline = now + config.not_ready_delay;
        if self.not_ready_retries > config.not_ready_retry_limit {
            Err(Failure::ReceiverNotReady)
        } else {
            Ok(())
        }
    }

    pub fn go_back(&mut self, config: &Config) {
        self.oldest = self.restart_point(config).unwrap_or(self.oldest);
        if self.is_selective(config) {
            self.scoreboard
                .get_or_insert_default()
                .start_over(self.oldest, self.highest)
        } else {
            self.scoreboard = None
        }
        self.next = self.oldest;
        self.solicited = self.oldest;
        self.cursor = 0;
        self.since_solicited = 0;
        self.deadline = Time::NEVER;
    }
}
