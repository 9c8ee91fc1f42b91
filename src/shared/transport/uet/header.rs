//! Parsed headers. Those of packet delivery (PDS) stand apart from those of semantics (SES).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The caller's number for another endpoint.
pub(crate) type Peer = u64;
/// The initiator's name for an operation. It travels as the message id, so it is unique until the end.
pub(crate) type Token = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    /// Reliable unordered delivery: exactly once, in any order.
    Rud,
    /// Reliable ordered delivery: exactly once, in order, on one path.
    Rod,
    /// Reliable unordered delivery of idempotent operations: at least once, and the target keeps no state.
    Rudi,
    /// Unreliable unordered delivery: one packet, sent once and never acknowledged.
    Uud,
}

impl Mode {
    /// Whether the target keeps a delivery context.
    #[inline]
    pub fn has_context(self) -> bool {
        matches!(self, Self::Rud | Self::Rod)
    }
}

/// The PDS header of whatever an initiator sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub mode: Mode,
    pub psn: u32,
    /// The initiator's context.
    pub source: u16,
    /// The target's context; with `syn`, the distance of `psn` from the context's first.
    pub destination: u16,
    /// The initiator has not heard from the target yet, so this packet may have to open the context.
    pub syn: bool,
    pub retransmitted: bool,
    pub ack_requested: bool,
    pub credit_target: u32,
}

impl Request {
    /// The first PSN of the context, for a packet with `syn`.
    #[inline]
    pub fn first_psn(&self) -> u32 {
        self.psn.wrapping_sub(self.destination.into())
    }
}

/// Which transmission an acknowledgement answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Echo {
    First,
    Retransmission,
    Probe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ack {
    /// The target's context.
    pub source: u16,
    pub destination: u16,
    /// The lowest PSN that is missing.
    pub expected: u32,
    /// The distance in PSNs from `expected` to the packet that is answered.
    pub answered_offset: i16,
    /// The distance in PSNs from `expected` to bit 0 of `sack`.
    pub sack_offset: i16,
    /// The bitmap of packets received, little-endian. Keeping it as bytes keeps the header small.
    pub sack: [u8; 8],
    /// The bytes of all distinct packets received so far, wrapping.
    pub received_bytes: u32,
    /// How many packets are held beyond `expected`.
    pub out_of_order: u16,
    pub marked: bool,
    pub echo: Echo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nack {
    /// The target's context, if it has one for the packet.
    pub source: Option<u16>,
    /// The lowest PSN that this context misses.
    pub expected: u32,
    pub destination: u16,
    pub psn: u32,
    pub code: NackCode,
    pub marked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NackCode {
    Trimmed {
        last_hop: bool,
    },
    /// ROD is still waiting for the packet this far before.
    OutOfOrder {
        gap: u16,
    },
    /// No context or overflow buffer is free; try later.
    NoResources,
    /// No receive is posted for a deferrable send; wait to be asked.
    Deferred,
    UnknownContext,
    /// The target's profile or the delivery mode does not allow the operation.
    Unsupported,
    /// The bytes lie outside the message, or outside memory that the initiator may use.
    BadAddress,
}

/// A packet without a SES header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    Ack(Ack),
    Nack(Nack),
    RudiResponse {
        destination: u16,
        psn: u32,
        marked: bool,
        echo: Echo,
    },
    /// Asks for an acknowledgement, to learn whether missing packets are queued or lost.
    Probe(Request),
    CreditRequest(Request),
    Credit {
        source: u16,
        destination: u16,
        expected: u32,
        granted: u32,
    },
    /// Closes a context. With `aborted`, its unfinished messages will never be finished.
    Close {
        request: Request,
        aborted: bool,
    },
    Closed {
        /// The target's context, unless an earlier request has closed it.
        source: Option<u16>,
        destination: u16,
        psn: u32,
    },
}

/// Bytes of a registered memory region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub region: u32,
    pub offset: u64,
    pub length: u64,
}

impl Extent {
    /// As much of `length` bytes from `offset` as lies inside.
    #[inline]
    pub fn part(self, offset: u64, length: u64) -> Self {
        let offset = offset.min(self.length);
        let length = length.min(self.length - offset);
        Self {
            region: self.region,
            offset: self.offset.saturating_add(offset),
            length,
        }
    }
}

/// What a caller can ask for. Each kind of send may carry a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Write,
    Read,
    Send,
    /// Sends an eager part; the target reads the rest once it has a receive for it.
    RendezvousSend,
    /// Sends as if a receive were posted. If none is, the target stops it and restarts it later.
    DeferrableSend,
    Atomic,
    FetchingAtomic,
    CompareAndSwap,
}

impl Operation {
    /// Whether the target matches it with a receive.
    pub fn is_send(self) -> bool {
        matches!(
            self,
            Self::Send | Self::RendezvousSend | Self::DeferrableSend
        )
    }

    /// Whether the target answers with data.
    pub fn fetches(self) -> bool {
        matches!(
            self,
            Self::Read | Self::FetchingAtomic | Self::CompareAndSwap
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcode {
    Request(Operation),
    /// The target's answer with the data of a read or a fetching atomic.
    Response,
    /// The target's word that a rendezvous or deferred send has its receive now.
    Ready,
    /// What a rendezvous or deferred send still owed.
    Remainder,
    /// Fills a PSN that a deferred send gave up.
    NoOp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ses {
    pub opcode: Opcode,
    pub token: Token,
    pub tag: Option<u64>,
    /// The whole message in the target's memory. Of a send, only the length counts.
    pub remote: Extent,
    /// Where in the message this packet's payload belongs.
    pub offset: u64,
    pub payload: u16,
}
