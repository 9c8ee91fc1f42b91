//! Runs the simulator's congestion controllers on RoCE queue pairs.

use std::collections::VecDeque;
use std::io;

use crate::shared::congestion::interface::{Ack, Connection, Header, SenderState};
use crate::shared::congestion::{
    CongestionControl, ControlScheme, Controller, Controllers, Telemetry, Transport,
};
use crate::shared::keys::{Given, Scale};
use crate::shared::transport::ib::{Opcode, Packet, QueuePair, Syndrome};
use crate::shared::units::{Bytes, Rate, Span, Time};
use crate::sockets::engine::invalid;

/// A socket has no line rate. This one is a little above what a core can send.
pub(super) const LINE_RATE: Rate = Rate::gbps(25);
/// The round trip of a batch of packets between two processes, by which the controllers scale.
const ROUND_TRIP: Span = Span::micros(100);
/// The least time between two CNPs of a queue pair, as in the DCQCN paper.
const CNP_INTERVAL: Span = Span::micros(50);
/// PSNs have 24 bits, and wrap.
const PSN_SHIFT: u32 = 8;

/// A device's choice of controller, with the settings that the simulator would give it.
pub(super) struct Scheme {
    all: Controllers,
    choice: CongestionControl,
}

fn connection(mtu: u16) -> Connection {
    Connection {
        line_gbps: LINE_RATE.as_gbps(),
        base_rtt_us: ROUND_TRIP.as_micros(),
        mtu: mtu.into(),
        tcp_windows: None,
    }
}

impl Scheme {
    pub fn named(name: Option<&str>) -> io::Result<Self> {
        const MTU: u16 = 4096;
        let mut all = Controllers::default();
        let scale = Scale {
            slowest_link: LINE_RATE,
            fastest_link: LINE_RATE,
            round_trip: ROUND_TRIP,
            kernel_latency: Span::ZERO,
            mtu: Bytes(MTU.into()),
        };
        all.set_defaults(&scale, Given::new(&toml::Table::new()));
        // RoCE's packets have no room for telemetry, or for what a receiving side would write.
        let usable = CongestionControl::ALL.iter().copied().filter(|&choice| {
            let scheme = all.scheme(choice);
            let needs = scheme.capabilities();
            choice != CongestionControl::Custom
                && needs.runs_on.contains(&Transport::Roce)
                && needs.telemetry != Telemetry::Needed
                && scheme.receiver(&|| connection(MTU)).is_none()
        });
        let name = name.unwrap_or("dcqcn");
        let Some(choice) = usable.clone().find(|choice| choice.to_string() == name) else {
            let names: Vec<_> = usable.map(|choice| choice.to_string()).collect();
            return Err(invalid(format!(
                "the congestion control on sockets is one of {}",
                names.join(", ")
            )));
        };
        Ok(Self { all, choice })
    }

    fn settings(&self) -> &dyn ControlScheme {
        self.all.scheme(self.choice)
    }

    pub fn controller(&self, mtu: u16) -> Controller {
        self.settings().sender(LINE_RATE, &|| connection(mtu))
    }

    /// The least time between CNPs, or `None` if the scheme sends none.
    pub fn cnp_interval(&self) -> Option<Span> {
        self.settings()
            .capabilities()
            .takes_cnps
            .then_some(CNP_INTERVAL)
    }

    pub fn feedback(&self) -> Option<Feedback> {
        self.settings()
            .capabilities()
            .reads_acks
            .then(Feedback::default)
    }
}

/// A request packet that has not been acknowledged.
struct Sent {
    psn: u32,
    at: Time,
    bytes: u32,
    header: Header,
}

/// What a controller that reads ACKs needs and RoCE does not carry. The sender remembers send times
/// and headers itself, and the receiver echoes marks in the ACK's BECN bit.
#[derive(Default)]
pub(super) struct Feedback {
    sent: VecDeque<Sent>,
    /// Whether a marked packet has come since our last ACK.
    pub owes_echo: bool,
}

fn is_before(psn: u32, other: u32) -> bool {
    ((psn.wrapping_sub(other) << PSN_SHIFT) as i32) < 0
}

impl Feedback {
    pub fn on_sent(&mut self, transport: &mut QueuePair, now: Time, packet: &Packet) {
        if matches!(packet.opcode, Opcode::Send(_) | Opcode::Write(_)) {
            // Go-back-N sends all later packets again too.
            while self
                .sent
                .pop_back_if(|it| !is_before(it.psn, packet.psn))
                .is_some()
            {}
            self.sent.push_back(Sent {
                psn: packet.psn,
                at: now,
                bytes: packet.length.into(),
                header: transport.congestion_header(now),
            });
        }
    }

    pub fn on_received(
        &mut self,
        transport: &mut QueuePair,
        now: Time,
        packet: &Packet,
        echoes_mark: bool,
    ) {
        let is_nak = match packet.opcode {
            Opcode::Acknowledge(Syndrome::SequenceError) => true,
            Opcode::Acknowledge(Syndrome::Ack)
            | Opcode::ReadResponse(_)
            | Opcode::AtomicAcknowledge => false,
            _ => return,
        };
        // A NAK names the first packet that is missing, and an ACK the last that has come.
        let missing = packet.psn.wrapping_add((!is_nak).into());
        let mut bytes = 0u32;
        let mut last = None;
        while let Some(sent) = self.sent.pop_front_if(|it| is_before(it.psn, missing)) {
            bytes = bytes.saturating_add(sent.bytes);
            last = Some(sent);
        }
        if let Some(last) = last {
            let marked_bytes = if echoes_mark { bytes } else { 0 };
            let ack = Ack {
                sent_us: last.at.as_micros(),
                is_nak,
                header: last.header,
                ..Ack::plain(now, bytes, marked_bytes, SenderState::default())
            };
            transport.on_feedback(now, &ack);
        }
    }
}
