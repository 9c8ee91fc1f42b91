//! One queue pair's share of a flow: the work that it posts, and the check on what it receives.

use std::ops::Range;

use smallvec::SmallVec;

use super::header::{IbHeader, at};
use crate::shared::congestion::interface::{Ack, CongestionReceiver, Data, Hop, SenderState};
use crate::shared::transport::ib::{
    self, Atomic, Memory, Opcode, Place, QueuePair, Recovery, Service, Syndrome, WorkRequest,
};
use crate::shared::units::Time;
use crate::simulator::packet_engine::extension::Extensions;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::workload::Operation;

/// Messages posted ahead, so that one ends without a gap before the next.
const POSTED_AHEAD: u32 = 2;
/// Telemetry from up to this many switches is read without an allocation.
const USUAL_HOPS: usize = 8;

/// Memory that holds nothing, and checks that each byte comes in order, once, to the offset it left from.
struct PlacementCheck {
    next: u64,
    /// Under go-back-0 a message may start over from here.
    restart: Option<u64>,
    stores: u32,
    misplaced: u32,
}

impl Memory for PlacementCheck {
    fn allows(&self, _: Place, _: u32, _: bool) -> bool {
        true
    }

    #[inline]
    fn store(&mut self, place: Place, length: u16, payload: u64) {
        if self.restart == Some(payload) {
            self.next = payload;
        }
        self.misplaced += u32::from(place.address != payload || payload != self.next);
        self.next += u64::from(length);
        self.stores += 1;
    }

    fn apply(&mut self, place: Place, _: Atomic) -> u64 {
        self.store(place, 8, place.address);
        0
    }
}

/// The payload that a packet left in memory for good, and how many of its stores were misplaced.
pub(super) struct Placed {
    pub bytes: u64,
    pub misplaced: u32,
}

pub(super) struct Share {
    pub pair: QueuePair,
    /// The receiving side of congestion control, if the scheme has one of its own.
    receiver: Option<Box<dyn CongestionReceiver>>,
    /// The messages not yet posted.
    pub unposted: u64,
    /// The messages posted and not yet complete.
    pub outstanding: u32,
    /// The offset in the flow of the next message to post.
    offset: u64,
    end: u64,
    /// The offset up to which payload has been stored.
    stored: u64,
    /// The offset below which no restart under go-back-0 can undo that.
    kept: u64,
    /// The payload since the last acknowledgement, and its marked part.
    covered: [u32; 2],
    /// Whether it is in `ready` or `paced`.
    pub is_scheduled: bool,
    /// The time from which congestion control allowed it to send.
    pub released: Time,
    /// The time of its entry in `timeouts`.
    pub timer: Time,
}

impl Share {
    /// `bytes` are offsets in the flow.
    pub fn new(
        pair: QueuePair,
        receiver: Option<Box<dyn CongestionReceiver>>,
        bytes: Range<u64>,
        posts: bool,
        now: Time,
    ) -> Self {
        let messages = (bytes.end - bytes.start)
            .div_ceil(pair.config().max_message().into())
            .max(1);
        Self {
            pair,
            receiver,
            unposted: if posts { messages } else { 0 },
            outstanding: 0,
            offset: bytes.start,
            end: bytes.end,
            stored: bytes.start,
            kept: bytes.start,
            covered: [0; 2],
            is_scheduled: false,
            released: now,
            timer: Time::NEVER,
        }
    }

    /// Posts the initiator's operation, or else receives.
    pub fn post(&mut self, operation: Option<Operation>) {
        while self.unposted > 0 && self.outstanding < POSTED_AHEAD {
            let length =
                (self.end - self.offset).min(self.pair.config().max_message().into()) as u32;
            let place = at(self.offset);
            let operation = operation.map(|operation| match operation {
                Operation::Write => ib::Operation::Write(place),
                Operation::Read => ib::Operation::Read(place),
                Operation::FetchAdd => ib::Operation::Atomic(place, Atomic::FetchAdd(1)),
                Operation::CompareSwap => ib::Operation::Atomic(
                    place,
                    Atomic::CompareSwap {
                        compare: 0,
                        swap: 1,
                    },
                ),
                _ => ib::Operation::Send,
            });
            match operation {
                Some(operation) => self.pair.post_send(WorkRequest {
                    operation,
                    local: place,
                    length,
                }),
                None => self.pair.post_receive(place, length),
            }
            self.offset += u64::from(length);
            self.unposted -= 1;
            self.outstanding += 1;
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, now: Time, packet: &Packet, header: &IbHeader) -> Option<Placed> {
        if packet.is(Packet::TRIMMED) {
            self.pair.receive_trimmed(now, &header.expand());
            return None;
        }
        let restart = (self.pair.config().recovery == Recovery::GoBack0).then_some(self.kept);
        let mut memory = PlacementCheck {
            next: self.stored,
            restart,
            stores: 0,
            misplaced: 0,
        };
        self.pair.receive(
            now,
            header.expand(),
            header.value,
            packet.is(Packet::MARKED),
            &mut memory,
        );
        self.stored = memory.next;
        if memory.stores == 0 {
            return None;
        }
        if restart.is_some() && self.end == 0 {
            // A job's connection has no end, and only the responder knows where its messages do.
            memory.next -= u64::from(self.pair.incoming_bytes());
        } else if restart.is_some() && self.stored < self.end {
            let longest = u64::from(self.pair.config().max_message());
            memory.next -= (self.stored - self.kept) % longest;
        }
        let misplaced = if self.pair.config().service == Service::Rc {
            memory.misplaced
        } else {
            0
        };
        Some(Placed {
            bytes: memory.next - std::mem::replace(&mut self.kept, memory.next),
            misplaced,
        })
    }

    /// The next ACK, NAK or CNP, and whether it stands in for a CNP too.
    #[inline(always)]
    pub fn poll_reply(&mut self, cnp_in_ack: bool) -> Option<(ib::Packet, bool)> {
        let reply = self.pair.poll_control()?;
        if cnp_in_ack
            && reply.opcode == Opcode::Notification
            && let Some(ack) = self.pair.poll_control()
        {
            return Some((ack, true));
        }
        Some((reply, false))
    }

    /// Hands the controller the notification that an acknowledgement stands in for.
    pub fn on_becn(&mut self, now: Time, header: &IbHeader) {
        if header.opcode != Opcode::Notification {
            self.pair.on_notification(now);
        }
    }

    /// Hands the controller an acknowledgement, or counts data towards the next. Unless `reads_acks`, only a monitor looks.
    pub fn observe(
        &mut self,
        now: Time,
        packet: &Packet,
        header: &IbHeader,
        extensions: &Extensions,
        reads_acks: bool,
    ) {
        let Opcode::Acknowledge(syndrome) = header.opcode else {
            let payload = u32::from(header.expand().length);
            let marked = if packet.is(Packet::MARKED | Packet::TRIMMED) {
                payload
            } else {
                0
            };
            self.covered = [
                self.covered[0].saturating_add(payload),
                self.covered[1].saturating_add(marked),
            ];
            if let Some(receiver) = &mut self.receiver
                && let Some(extension) = extensions.of(packet).filter(|_| packet.is(Packet::DATA))
            {
                let reply = receiver.on_data(&Data {
                    now_us: now.as_micros(),
                    bytes: payload,
                    is_marked: packet.is(Packet::MARKED),
                    header: extension.controller(),
                });
                extension.set_controller(reply.header);
                if reply.sends_cnp {
                    self.pair.notify_sender();
                }
            }
            return;
        };
        let Some(echo) = extensions.of(packet) else {
            return;
        };
        // A NAK that a timer drew answers no packet, and so measures nothing.
        let Some(sent) = echo.sent() else {
            return;
        };
        let [bytes, marked_bytes] = echo.covered();
        let hops: SmallVec<[Hop; USUAL_HOPS]> = echo.hops().collect();
        let is_nak = syndrome == Syndrome::SequenceError;
        let now_us = now.as_micros();
        let sent_us = sent.as_micros();
        let ack = Ack {
            now_us,
            sent_us,
            bytes,
            marked_bytes,
            is_nak,
            hops: &hops,
            header: echo.controller(),
            sender: SenderState::default(),
        };
        if reads_acks {
            self.pair.on_feedback(now, &ack);
        } else {
            self.pair.show_feedback(&ack);
        }
    }

    /// Makes an acknowledgement take back what the packet that drew it has met.
    pub fn echo(&mut self, packet: &Packet, reply: &mut Packet, extensions: &mut Extensions) {
        reply.extension = packet.extension;
        extensions
            .attach(reply)
            .turn_round(std::mem::take(&mut self.covered));
    }
}
