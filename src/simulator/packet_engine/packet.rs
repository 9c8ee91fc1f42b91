//! A simulated packet: a small value with no payload.

use super::nic::{Arp, IbHeader, TcpAck, TcpSegment, UetHeader};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::transport::uet;
use crate::shared::units::{Span, Time};
use crate::simulator::balancing;
use crate::simulator::ranks::Envelope;
use crate::simulator::workload::{FlowId, TriggerId};

/// A packet's headers. The last four kinds never cross a switch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    Ib(IbHeader),
    Uet(UetHeader),
    UetControl(uet::Control),
    Tcp(TcpSegment),
    TcpAck(TcpAck),
    Arp(Arp),
    /// A message from one switch's load balancer to another's.
    Balancer(balancing::Message),
    /// A PFC or PAUSE frame: XOFF for the queues in this bit mask, and XON for all others.
    Pause {
        queues: u16,
        /// The time after which the pause expires, unless its refreshes are sure to come.
        lasts: Option<Span>,
    },
    /// A flow control frame for the packet's queue: the blocks sent so far, and the blocks allowed so far.
    Credit {
        sent: u32,
        limit: u32,
    },
    /// A trigger's signal, which goes from host to host beside the fabric.
    Signal(TriggerId),
    /// What a job's message says of itself, which goes from host to host beside the fabric.
    Envelope(Envelope),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet {
    pub body: Body,
    pub destination: NodeId,
    pub flow: FlowId,
    /// The time spent in queues that were paused or out of credits, in units of [`BLOCKED_UNIT`] picoseconds.
    pub blocked: u32,
    /// A handle for [`super::extension::Extensions`], or 0 for none.
    pub extension: u32,
    /// What switches hash beside [`Self::path_key`], as they do the UDP source port.
    pub entropy: u16,
    /// The packet's size on the wire.
    pub bytes: u16,
    /// The port by which the packet came into the node that has it.
    pub port: PortId,
    pub queue: u8,
    pub flags: u8,
}

pub(crate) const BLOCKED_UNIT: u64 = 1024;

impl Packet {
    /// The packet carries payload, so it may be marked or trimmed.
    pub const DATA: u8 = 1 << 0;
    /// A switch has marked the packet with ECN or FECN.
    pub const MARKED: u8 = 1 << 1;
    /// The packet is not ECN-capable.
    pub const IGNORES_ECN: u8 = 1 << 2;
    pub const TRIMMED: u8 = 1 << 3;
    pub const TRIMMED_AT_LAST_HOP: u8 = 1 << 4;
    /// The packet's entropy is the rest of a path that its first switch chose.
    pub const SOURCE_ROUTED: u8 = 1 << 5;
    /// Inside one switch: the packet is a copy of a flooded lossless packet, and all copies share its buffer room.
    pub const FLOODED_COPY: u8 = 1 << 6;
    /// Inside one switch: the packet takes room in the balancer's own memory, not in the buffer.
    pub const HELD_BY_BALANCER: u8 = 1 << 7;
    /// The flags that a packet loses when it leaves a switch.
    pub const SWITCH_LOCAL: u8 = Self::FLOODED_COPY | Self::HELD_BY_BALANCER;

    /// What fills memory that holds no packet yet.
    pub const BLANK: Self = Self::new(
        Body::Pause {
            queues: 0,
            lasts: None,
        },
        0,
        0,
        0,
        0,
        0,
    );

    #[inline]
    pub const fn new(
        body: Body,
        destination: NodeId,
        flow: FlowId,
        bytes: u16,
        queue: u8,
        flags: u8,
    ) -> Self {
        Self {
            body,
            destination,
            flow,
            blocked: 0,
            extension: 0,
            entropy: 0,
            bytes,
            port: 0,
            queue,
            flags,
        }
    }

    #[inline]
    pub fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// What tells its connection from others, beside the entropy, where a path is chosen.
    #[inline(always)]
    pub fn path_key(&self) -> u32 {
        match &self.body {
            Body::Uet(header) if header.shares_order => header.context_key(self.destination),
            _ => self.flow,
        }
    }

    /// Whether switches forward it. All else is a link's own frame, or travels beside the fabric.
    #[inline(always)]
    pub fn is_forwarded(&self) -> bool {
        !matches!(
            self.body,
            Body::Pause { .. } | Body::Credit { .. } | Body::Signal(_) | Body::Envelope(_)
        )
    }

    #[inline]
    pub fn can_be_marked(&self) -> bool {
        self.flags & (Self::DATA | Self::MARKED | Self::IGNORES_ECN) == Self::DATA
    }
}

/// A packet on its way to a node, in one cache line.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub(crate) struct Arrival {
    pub packet: Packet,
    pub time: Time,
}

const _: () = assert!(size_of::<Arrival>() == 64);
