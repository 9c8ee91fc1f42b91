//! The half of a queue pair that carries out the peer's requests, in order and once.

use std::collections::VecDeque;

use super::packet::{expand_psn, first_sequence, wire_psn};
use super::reorder::Reorder;
use super::requester::READ_DEPTH;
use super::scoreboard::SelectiveNak;
use super::{
    Atomic, Completion, Config, Failure, Memory, Opcode, Packet, Place, Position, Recovery,
    Service, Syndrome,
};
use crate::shared::short_queue::ShortQueue;
use crate::shared::units::Time;

/// Answers that may be owed at once: more than any adapter's read depth, with room for repeats.
const MAX_ANSWERS: usize = 256;

/// A send or write of which some packets have come.
#[derive(Clone, Copy, Debug)]
struct Incoming {
    is_send: bool,
    place: Place,
    capacity: u32,
    filled: u32,
}

#[derive(Clone, Copy, Debug)]
enum Answer {
    Read {
        place: Place,
        remaining: u32,
        started: bool,
    },
    Atomic(u64),
}

#[derive(Clone, Debug)]
pub(super) struct Responder {
    expected: u64,
    messages: u32,
    incoming: Option<Incoming>,
    receives: VecDeque<(Place, u32)>,
    /// Answers still to send, each with the sequence number of its next packet.
    answers: VecDeque<(u64, Answer)>,
    /// One past the highest answer ever sent.
    answered: u64,
    /// Recent results, so that a repeated atomic takes no second effect.
    atomics: VecDeque<(u64, u64)>,
    /// A newer acknowledgement replaces one that has not left yet.
    reply: Option<(Syndrome, u64)>,
    /// What a NAK adds under selective repeat.
    report: Option<SelectiveNak>,
    /// Packets beyond a gap draw no further NAK until then.
    silent_until: Time,
    early: Reorder,
}

impl Responder {
    pub fn new(first_psn: u32) -> Self {
        Self {
            expected: first_sequence(first_psn),
            messages: 0,
            incoming: None,
            receives: VecDeque::new(),
            answers: VecDeque::new(),
            answered: 0,
            atomics: VecDeque::new(),
            reply: None,
            report: None,
            silent_until: Time::ZERO,
            early: Reorder::default(),
        }
    }

    pub fn post(&mut self, place: Place, length: u32) {
        self.receives.push_back((place, length));
    }

    /// Forgets all work, and says how many receives that was.
    pub fn flush(&mut self) -> usize {
        self.answers.clear();
        self.receives.drain(..).count()
    }

    #[inline]
    pub fn has_answer(&self) -> bool {
        !self.answers.is_empty()
    }

    /// An acknowledgement waits for earlier answers: overtaking them would report them lost.
    #[inline]
    pub fn poll_reply(&mut self) -> Option<Packet> {
        let (syndrome, sequence) = self.reply.take_if(|_| self.answers.is_empty())?;
        Some(Packet {
            count: self.messages,
            value: self
                .report
                .take()
                .filter(|_| syndrome == Syndrome::SequenceError)
                .map_or(0, SelectiveNak::pack),
            ..Packet::new(Opcode::Acknowledge(syndrome), wire_psn(sequence))
        })
    }

    /// An acknowledgement of all that has been carried out.
    pub fn acknowledgement(&self) -> Packet {
        Packet {
            count: self.messages,
            ..Packet::new(
                Opcode::Acknowledge(Syndrome::Ack),
                wire_psn(self.expected - 1),
            )
        }
    }

    /// The next answer, the place of its payload, and whether it has been sent before.
    pub fn transmit(&mut self, config: &Config) -> (Packet, Place, bool) {
        let (sequence, answer) = self
            .answers
            .pop_front()
            .expect("asked only when there is an answer");
        let repeated = sequence < self.answered;
        self.answered = self.answered.max(sequence + 1);
        let header = |opcode| Packet {
            count: self.messages,
            ..Packet::new(opcode, wire_psn(sequence))
        };
        match answer {
            Answer::Atomic(value) => (
                Packet {
                    value,
                    ..header(Opcode::AtomicAcknowledge)
                },
                Place::default(),
                repeated,
            ),
            Answer::Read {
                place,
                remaining,
                started,
            } => {
                let length = remaining.min(config.mtu.into());
                let packet = header(Opcode::ReadResponse(Position::new(
                    !started,
                    length == remaining,
                )));
                if length < remaining {
                    let place = place.offset(length.into());
                    let remaining = remaining - length;
                    self.answers.push_front((
                        sequence + 1,
                        Answer::Read {
                            place,
                            remaining,
                            started: true,
                        },
                    ));
                }
                (
                    Packet {
                        length: length as u16,
                        ..packet
                    },
                    place,
                    repeated,
                )
            }
        }
    }

    #[inline]
    pub fn on_request(
        &mut self,
        config: &Config,
        now: Time,
        (mut packet, mut payload): (Packet, u64),
        memory: &mut impl Memory,
        done: &mut ShortQueue<Completion>,
    ) -> Result<(), Failure> {
        let sequence = expand_psn(packet.psn, self.expected);
        if sequence != self.expected
            && !self.on_unexpected(config, now, sequence, (packet, payload), memory)
        {
            return Ok(());
        }
        loop {
            match self.execute(config, &packet, payload, memory, done) {
                Ok(()) => self.silent_until = Time::ZERO,
                // An unreliable service drops the rest of the message and tells nobody.
                Err(_) if config.service != Service::Rc => {
                    (self.incoming, self.expected) = (None, self.expected + 1)
                }
                Err(syndrome) => return self.refuse(syndrome),
            }
            let Some(early) = self.early.take(self.expected) else {
                return Ok(());
            };
            (packet, payload) = early;
        }
    }

    /// Deals with a packet out of sequence, and says whether to execute it all the same.
    fn on_unexpected(
        &mut self,
        config: &Config,
        now: Time,
        sequence: u64,
        (packet, payload): (Packet, u64),
        memory: &impl Memory,
    ) -> bool {
        if config.service == Service::Ud
            || (config.service == Service::Uc && sequence > self.expected)
        {
            self.expected = first_sequence(packet.psn);
            self.incoming = None;
            return true;
        }
        if config.service == Service::Uc {
            return false;
        }
        if sequence < self.expected {
            let restarts = self.restart_point(config) == Some(sequence);
            if restarts {
                self.restart(sequence)
            } else {
                self.on_duplicate(config, sequence, &packet, memory)
            }
            return restarts;
        }
        let distance = sequence - self.expected;
        let is_held = distance <= u64::from(config.reorder_window);
        if is_held {
            self.early.hold(self.expected, sequence, (packet, payload));
        }
        let is_selective = matches!(config.recovery, Recovery::Selective { .. });
        if (is_selective || config.is_loss(distance)) && now >= self.silent_until {
            if let Some(first) = self.restart_point(config) {
                self.restart(first);
            }
            self.reply = Some((Syndrome::SequenceError, self.expected));
            match config.recovery {
                Recovery::Selective { .. } => {
                    self.report = Some(SelectiveNak {
                        psn: packet.psn,
                        is_held,
                        is_overdue: false,
                        is_trimmed: false,
                    })
                }
                _ => {
                    self.silent_until = config
                        .nak_interval
                        .map_or(Time::NEVER, |interval| now + interval)
                }
            }
        }
        false
    }

    /// Asks again for a send or write of which only the header has come.
    pub fn on_trimmed(&mut self, packet: &Packet) {
        if expand_psn(packet.psn, self.expected) < self.expected {
            self.reply.get_or_insert((Syndrome::Ack, self.expected - 1));
        } else if self.silent_until != Time::NEVER {
            self.reply = Some((Syndrome::SequenceError, self.expected));
            self.report = Some(SelectiveNak {
                psn: packet.psn,
                is_held: false,
                is_overdue: false,
                is_trimmed: true,
            });
        }
    }

    /// The first missing sequence number, if later packets are held and no NAK has asked for it.
    pub fn gap(&self) -> Option<u64> {
        (self.early.holds_beyond(self.expected) && self.silent_until != Time::NEVER)
            .then_some(self.expected)
    }

    /// Sends a NAK for a gap that has outlasted any reordering.
    pub fn report_gap(&mut self, config: &Config) {
        if let Some(first) = self.restart_point(config) {
            self.restart(first);
            self.silent_until = Time::NEVER;
        } else {
            self.report = Some(SelectiveNak {
                psn: wire_psn(self.expected),
                is_held: false,
                is_overdue: true,
                is_trimmed: false,
            });
        }
        self.reply = Some((Syndrome::SequenceError, self.expected));
    }

    pub fn incoming_bytes(&self) -> u32 {
        self.incoming.map_or(0, |incoming| incoming.filled)
    }

    /// Under go-back-0, the first packet of the message that is coming in.
    fn restart_point(&self, config: &Config) -> Option<u64> {
        let incoming = self
            .incoming
            .filter(|_| config.recovery == Recovery::GoBack0)?;
        Some(self.expected - u64::from(incoming.filled / u32::from(config.mtu)))
    }

    fn restart(&mut self, first: u64) {
        self.expected = first;
        self.incoming = None;
        self.early = Reorder::default();
    }

    fn on_duplicate(
        &mut self,
        config: &Config,
        sequence: u64,
        packet: &Packet,
        memory: &impl Memory,
    ) {
        let answer = match packet.opcode {
            Opcode::ReadRequest if memory.allows(packet.remote, packet.count, true) => {
                // The first of several repeated reads may reach past what was ever asked for.
                self.expected = self.expected.max(sequence + config.packets(packet.count));
                Some(Answer::Read {
                    place: packet.remote,
                    remaining: packet.count,
                    started: false,
                })
            }
            Opcode::CompareSwap | Opcode::FetchAdd => self
                .atomics
                .iter()
                .find(|(done, _)| *done == sequence)
                .map(|(_, value)| Answer::Atomic(*value)),
            _ => None,
        };
        if let Some(answer) = answer {
            // The requester went back to here, and will ask again for all that follows.
            self.answers.retain(|(next, _)| *next < sequence);
            self.answers
                .extend((self.answers.len() < MAX_ANSWERS).then_some((sequence, answer)));
        } else if packet.ack_request && self.reply.is_none() {
            self.reply = Some((Syndrome::Ack, self.expected - 1));
        }
    }

    fn refuse(&mut self, syndrome: Syndrome) -> Result<(), Failure> {
        self.reply = Some((syndrome, self.expected));
        self.silent_until = Time::NEVER;
        match syndrome {
            Syndrome::ReceiverNotReady => Ok(()),
            Syndrome::AccessError => Err(Failure::RemoteAccess),
            _ => Err(Failure::InvalidRequest),
        }
    }

    #[inline]
    fn execute(
        &mut self,
        config: &Config,
        packet: &Packet,
        payload: u64,
        memory: &mut impl Memory,
        done: &mut ShortQueue<Completion>,
    ) -> Result<(), Syndrome> {
        let (is_send, position) = match (packet.opcode, config.service) {
            (Opcode::Datagram, Service::Ud) => (true, Position::Only),
            (Opcode::Send(position), Service::Rc | Service::Uc) => (true, position),
            (Opcode::Write(position), Service::Rc | Service::Uc) => (false, position),
            (_, Service::Rc) if self.incoming.is_none() => {
                return self.answer(config, packet, memory);
            }
            _ => return Err(Syndrome::InvalidRequest),
        };
        let mut incoming = match self.incoming {
            Some(incoming) if !position.starts() && incoming.is_send == is_send => incoming,
            None if position.starts() => self.open(is_send, packet, memory)?,
            _ => return Err(Syndrome::InvalidRequest),
        };
        let length = u32::from(packet.length);
        let room = incoming.capacity - incoming.filled;
        let fits = if position.ends() {
            packet.length <= config.mtu && (length == room || (is_send && length < room))
        } else {
            packet.length == config.mtu && length <= room
        };
        if !fits {
            return Err(Syndrome::InvalidRequest);
        }
        let uses_receive = is_send || (position.ends() && memory.has_immediate(payload));
        if uses_receive && !is_send {
            self.next_receive(memory)?;
        }
        memory.store(
            incoming.place.offset(incoming.filled.into()),
            packet.length,
            payload,
        );
        incoming.filled += length;
        self.incoming = (!position.ends()).then_some(incoming);
        if position.ends() {
            self.count_message();
            if uses_receive {
                self.receives.pop_front();
                done.push_back(Completion::Received(incoming.filled));
            }
        }
        if packet.ack_request && config.service == Service::Rc {
            self.reply = Some((Syndrome::Ack, self.expected));
        }
        self.expected += 1;
        Ok(())
    }

    fn next_receive(&mut self, memory: &mut impl Memory) -> Result<(Place, u32), Syndrome> {
        if self.receives.is_empty() {
            self.receives.extend(memory.draw_receive());
        }
        self.receives
            .front()
            .copied()
            .ok_or(Syndrome::ReceiverNotReady)
    }

    fn open(
        &mut self,
        is_send: bool,
        packet: &Packet,
        memory: &mut impl Memory,
    ) -> Result<Incoming, Syndrome> {
        let (place, capacity) = match is_send {
            true => self.next_receive(memory)?,
            false if memory.allows(packet.remote, packet.count, false) => {
                (packet.remote, packet.count)
            }
            false => return Err(Syndrome::AccessError),
        };
        Ok(Incoming {
            is_send,
            place,
            capacity,
            filled: 0,
        })
    }

    fn answer(
        &mut self,
        config: &Config,
        packet: &Packet,
        memory: &mut impl Memory,
    ) -> Result<(), Syndrome> {
        let atomic = match packet.opcode {
            _ if self.answers.len() >= MAX_ANSWERS => return Err(Syndrome::InvalidRequest),
            Opcode::ReadRequest => None,
            _ if !packet.remote.address.is_multiple_of(8) => return Err(Syndrome::InvalidRequest),
            Opcode::FetchAdd => Some(Atomic::FetchAdd(packet.value)),
            Opcode::CompareSwap => Some(Atomic::CompareSwap {
                compare: packet.compare,
                swap: packet.value,
            }),
            _ => return Err(Syndrome::InvalidRequest),
        };
        let length = if atomic.is_some() { 8 } else { packet.count };
        if !memory.allows(packet.remote, length, atomic.is_none()) {
            return Err(Syndrome::AccessError);
        }
        let answer = match atomic {
            None => Answer::Read {
                place: packet.remote,
                remaining: length,
                started: false,
            },
            Some(atomic) => {
                let before = memory.apply(packet.remote, atomic);
                if self.atomics.len() == READ_DEPTH {
                    self.atomics.pop_front();
                }
                self.atomics.push_back((self.expected, before));
                Answer::Atomic(before)
            }
        };
        self.answers.push_back((self.expected, answer));
        self.expected += config.packets(length);
        self.count_message();
        Ok(())
    }

    fn count_message(&mut self) {
        self.messages = wire_psn(u64::from(self.messages) + 1);
    }
}
