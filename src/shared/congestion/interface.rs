//! The two sides of congestion control, as the built-in controllers and a program's own implement them.

use std::fmt;

use crate::shared::units::{Rate, Span, Time};

/// A slower pace counts as this, so that every flow ends.
const LEAST_BITS_PER_SECOND: f64 = 100e3;

/// The sending side of congestion control on one connection. A program's own runs on RoCE queue pairs.
///
/// It owns no timers: every call brings the simulated time, and the controller catches up with it.
/// A controller that draws on nothing but these calls gives the same result on any number of threads.
pub trait CongestionController: Send {
    /// The rate and window from now on. It is asked before each packet and after each acknowledgement.
    fn limit(&mut self, now_us: f64) -> Limit;

    /// An ACK or NAK has come.
    fn on_ack(&mut self, ack: &Ack<'_>) {
        let _ = ack;
    }

    /// A congestion notification packet (CNP) has come.
    fn on_notification(&mut self, now_us: f64) {
        let _ = now_us;
    }

    /// The transport takes a packet to be lost.
    fn on_loss(&mut self, loss: &Loss) {
        let _ = loss;
    }

    /// A packet with this much payload has left.
    fn on_sent(&mut self, now_us: f64, bytes: u32) {
        let _ = (now_us, bytes);
    }

    /// The header of the data packet that is leaving. It comes back in [`Ack::header`], as the receiver left it.
    fn data_header(&mut self, now_us: f64) -> Header {
        let _ = now_us;
        Header::default()
    }

    /// The estimate of congestion that a `[[monitor]]` shows, as DCQCN and DCTCP keep one. It is asked after `limit`.
    fn alpha(&self, now_us: f64) -> Option<f64> {
        let _ = now_us;
        None
    }

    /// The bytes that the header takes on the wire, in each data packet and each ACK.
    fn header_bytes() -> u16
    where
        Self: Sized,
    {
        0
    }

    /// The receiving side of a connection. Without one, headers are echoed and ECN marks draw CNPs.
    fn receiver(connection: &Connection) -> Option<Box<dyn CongestionReceiver>>
    where
        Self: Sized,
    {
        let _ = connection;
        None
    }
}

/// The receiving side of congestion control on one connection.
pub trait CongestionReceiver: Send {
    /// A data packet has come, in order or not.
    fn on_data(&mut self, data: &Data) -> Reply;
}

/// The fields of a controller's own header. [`CongestionController::header_bytes`] gives their size on the wire.
pub type Header = [u64; 2];

/// What the receiving side sees of a data packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Data {
    /// When the packet arrived.
    pub now_us: f64,
    /// The packet's payload.
    pub bytes: u32,
    /// Whether a switch has marked the packet with ECN.
    pub is_marked: bool,
    /// What the sender wrote into the packet.
    pub header: Header,
}

impl Data {
    /// The reply that takes the header back unchanged, and sends no CNP.
    pub fn echo(&self) -> Reply {
        Reply {
            header: self.header,
            sends_cnp: false,
        }
    }
}

/// The receiving side's answer to a data packet. Start from [`Data::echo`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The header of the ACK or NAK, if this packet draws one.
    pub header: Header,
    /// Whether a CNP goes to the sender now.
    pub sends_cnp: bool,
}

/// A loss that the transport has found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loss {
    /// When the sender learnt of the loss.
    pub now_us: f64,
    /// How the sender learnt of it.
    pub signal: LossSignal,
    /// The lost packet's size, which only Ultra Ethernet knows.
    pub(crate) bytes: u32,
    /// Whether the receiver's credit already deals with the cause, as it does for a trim at the last hop.
    pub(crate) is_credited: bool,
    pub(crate) sender: SenderState,
}

impl Loss {
    pub(crate) fn new(now: Time, signal: LossSignal) -> Self {
        Self {
            now_us: now.as_micros(),
            signal,
            bytes: 0,
            is_credited: false,
            sender: SenderState::default(),
        }
    }
}

/// How a sender learns of a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossSignal {
    /// The receiver has reported a gap in the sequence.
    Gap,
    /// No acknowledgement came in time.
    Timeout,
    /// A switch cut the packet down to its header.
    Trimmed,
}

/// What the senders of TCP and Ultra Ethernet know beyond an acknowledgement's own fields. Queue pairs leave it blank.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SenderState {
    /// Ultra Ethernet's sample, unless it is unclear which transmission was answered; TCP's smoothed round trip.
    pub round_trip: Option<Span>,
    pub bytes_in_flight: i64,
    /// Whether the answered packet was marked, even if it brought no new bytes.
    pub is_marked: bool,
    /// Whether the acknowledgement is the first for data sent in the present round trip.
    pub ends_round: bool,
    /// Whether the answered data left after the last cut of the window.
    pub may_cut: bool,
    /// Whether the window is what holds the sender back, outside loss recovery.
    pub may_grow: bool,
}

impl fmt::Debug for dyn CongestionController {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CongestionController")
    }
}

/// A pace, a window, both or neither.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Limit {
    /// The pace, in bytes on the wire. Anything under 100 kb/s counts as that, so that every flow ends.
    pub rate_gbps: Option<f64>,
    /// The most unacknowledged payload, rounded up to whole packets and to at least one.
    pub window_bytes: Option<f64>,
    /// The mean wait after each answer, by which NSCC sends less than one packet in a round trip.
    pub(crate) pause: Option<Span>,
}

impl Limit {
    /// As fast as the port goes.
    pub const NONE: Self = Self {
        rate_gbps: None,
        window_bytes: None,
        pause: None,
    };

    /// Paces at a whole number of bits per second. Half a bit more makes [`Self::pace`] give that number back.
    #[inline]
    pub(crate) fn at(rate: Rate) -> Self {
        Self::NONE.rate((rate.0 as f64 + 0.5) / 1e9)
    }

    /// The window that this rate sends in a round trip, paced unless the rate is the line's.
    pub(crate) fn paced_window(gbps: f64, line_gbps: f64, rtt_us: f64) -> Self {
        Self {
            rate_gbps: (gbps < line_gbps).then_some(gbps),
            ..Self::NONE.window(gbps * 125.0 * rtt_us)
        }
    }

    #[inline]
    pub(crate) fn pace(&self) -> Option<Rate> {
        self.rate_gbps
            .map(|gbps| Rate((gbps * 1e9).max(LEAST_BITS_PER_SECOND) as u64))
    }

    /// Paces packets at this rate.
    pub fn rate(self, gbps: f64) -> Self {
        Self {
            rate_gbps: Some(gbps),
            ..self
        }
    }

    /// Leaves at most this much unacknowledged.
    pub fn window(self, bytes: f64) -> Self {
        Self {
            window_bytes: Some(bytes),
            ..self
        }
    }
}

/// What a controller knows of its connection when it is made.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Connection {
    /// The rate of the sender's port.
    pub line_gbps: f64,
    /// The round trip of a full packet and its ACK on the idle fabric.
    pub base_rtt_us: f64,
    /// The payload of a full packet.
    pub mtu: u32,
    /// On TCP, the first and the largest congestion window, in segments.
    pub(crate) tcp_windows: Option<(u32, u32)>,
}

impl Connection {
    /// The bytes that the port sends in one idle round trip.
    pub fn bandwidth_delay_bytes(&self) -> f64 {
        self.line_gbps * self.base_rtt_us * 125.0
    }
}

/// What an acknowledgement tells the sender.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ack<'a> {
    /// When the acknowledgement arrived.
    pub now_us: f64,
    /// When the packet that drew it began to leave.
    pub sent_us: f64,
    /// The payload that reached the receiver since its last acknowledgement.
    pub bytes: u32,
    /// The part of that payload which switches had marked with ECN.
    pub marked_bytes: u32,
    /// Whether it reports a gap: a loss, or packets out of order.
    pub is_nak: bool,
    /// What each switch wrote into that packet, in order. Empty unless `fabric.telemetry.hops` is above 0.
    pub hops: &'a [Hop],
    /// The header of that packet, or what the receiving side has put in its place.
    pub header: Header,
    pub(crate) sender: SenderState,
}

impl Ack<'_> {
    /// An acknowledgement of TCP or Ultra Ethernet, which carries neither telemetry nor a header.
    #[inline]
    pub(crate) fn plain(now: Time, bytes: u32, marked_bytes: u32, sender: SenderState) -> Self {
        let now_us = now.as_micros();
        let sent_us = now_us - sender.round_trip.unwrap_or_default().as_micros();
        Self {
            now_us,
            sent_us,
            bytes,
            marked_bytes,
            is_nak: false,
            hops: &[],
            header: Header::default(),
            sender,
        }
    }

    /// The round trip of the packet that drew it.
    pub fn rtt_us(&self) -> f64 {
        self.now_us - self.sent_us
    }
}

/// One switch's in-band telemetry about the port by which a packet left.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Hop {
    /// Tells this port from all others in the fabric.
    pub port: u64,
    /// When the packet left.
    pub time_us: f64,
    /// The port's rate.
    pub rate_gbps: f64,
    /// The bytes that the port had sent until then.
    pub sent_bytes: u64,
    /// The bytes that waited behind the packet.
    pub queued_bytes: u64,
}
