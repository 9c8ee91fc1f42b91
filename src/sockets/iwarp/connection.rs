//! One TCP connection, from MPA's request and reply to its close.

use std::io;

use super::PEER_TIMEOUT;
use super::channel::Channel;
use super::session::Session;
use crate::shared::units::{Span, Time};
use crate::shared::wire::iwarp::mpa::{Parsed, Setup};
use crate::sockets::engine::system::PollFd;
use crate::sockets::engine::{Nic, PendingRequest, READ_DEPTH};
use crate::sockets::{CmEvent, ConnectionParameters, Destination, PortSpace, State, Status};

/// One read of this size takes a whole MPA request or reply.
const SETUP_READ_BYTES: usize = 1024;
/// The time that a listener may take to answer an MPA request.
const MPA_REPLY_TIMEOUT: Span = Span::millis(60_000);

/// The state of a connection.
pub(super) enum Phase {
    /// Our MPA request has been sent, or waits for the TCP handshake.
    Requesting(Setup),
    /// The listener on this port has accepted the TCP connection, and waits for the MPA request.
    AwaitingRequest(u16),
    /// The application has yet to accept or reject this MPA request.
    AwaitingAccept(Setup),
    Open(Box<Session>),
    /// The backlog is sent, and then we wait for the peer to close. Closing with unread bytes would
    /// send a TCP reset.
    Closing,
}

pub(super) struct Connection {
    pub id: u32,
    pub channel: Channel,
    pub phase: Phase,
    pub queue_pair: Option<u32>,
    /// The time at which the current phase times out. An open session has its own deadline.
    pub deadline: Time,
}

impl Connection {
    pub fn deadline(&self) -> Time {
        if let Phase::Open(session) = &self.phase {
            session.deadline()
        } else {
            self.deadline
        }
    }

    pub fn poll_fd(&self) -> PollFd {
        let (reads, has_more) = match &self.phase {
            Phase::Open(session) => (!session.is_stalled(), session.can_transmit()),
            Phase::AwaitingAccept(_) => (false, false),
            _ => (true, false),
        };
        PollFd::new(
            &self.channel.socket,
            reads,
            has_more || !self.channel.is_flushed(),
        )
    }

    pub fn open(&mut self, nic: &mut Nic, number: u32, [ours, theirs]: [&Setup; 2]) {
        let pair = nic.pair(number).0;
        let depth = &mut pair.attributes.read_depth;
        *depth = theirs.read_depths.map_or(*depth, |[inbound, _]| {
            inbound.clamp(1, (*depth).into()) as u8
        });
        self.phase = Phase::Open(Box::new(Session::new(*depth, ours.crc || theirs.crc)));
        pair.state = State::ReadyToSend;
        pair.attributes.peer = Some(Destination::new(self.channel.peer, 0));
        nic.report(
            self.id,
            Some(number),
            CmEvent::Established(theirs.is_reply.then(|| parameters_of(theirs))),
        );
    }

    /// Detaches the queue pair and starts to close. The oldest send completes with `status`.
    pub fn close(&mut self, nic: &mut Nic, status: Status, event: CmEvent) {
        if let Some(number) = self.queue_pair.take() {
            let (pair, shared) = nic.pair(number);
            pair.fail(shared, status, Status::Flushed);
            nic.report(self.id, Some(number), event);
        }
        self.phase = Phase::Closing;
        self.deadline = nic.shared.now() + PEER_TIMEOUT;
        nic.shared.poll_fds_changed = true;
        self.channel.finish();
    }

    /// Does the work that is due. Returns false when the connection can be dropped.
    pub fn advance(&mut self, nic: &mut Nic, now: Time, is_polled: bool) -> bool {
        match (&mut self.phase, self.queue_pair) {
            (Phase::Open(session), Some(number)) => {
                let (pair, shared) = nic.pair(number);
                if let Err(status) =
                    session.advance(&mut self.channel, pair, shared, now, is_polled)
                {
                    self.close(nic, status, CmEvent::Disconnected);
                }
                true
            }
            (Phase::AwaitingAccept(_), _) => true,
            (Phase::Requesting(_) | Phase::AwaitingRequest(_), _) => {
                if let Err(event) = self.exchange_mpa_frames(nic, now) {
                    self.close(nic, Status::Flushed, event);
                    return self.channel.error.is_none();
                }
                true
            }
            _ => self.channel.drain(&mut nic.shared) && now < self.deadline,
        }
    }

    fn exchange_mpa_frames(&mut self, nic: &mut Nic, now: Time) -> Result<(), CmEvent> {
        let refused = CmEvent::Rejected {
            reason: 0,
            private_data: Vec::new(),
        };
        if !self.channel.is_flushed() && self.channel.flush() {
            self.deadline = now + MPA_REPLY_TIMEOUT;
        }
        self.channel.fill(&mut nic.shared, SETUP_READ_BYTES);
        let (theirs, size) = match (Setup::parse(self.channel.unread()), self.channel.error) {
            (Parsed::Whole(parsed), _) => parsed,
            (Parsed::Incomplete, None) if now < self.deadline => return Ok(()),
            (
                Parsed::Incomplete,
                Some(io::ErrorKind::ConnectionRefused | io::ErrorKind::UnexpectedEof),
            ) => {
                return Err(refused);
            }
            (Parsed::Incomplete, _) => return Err(CmEvent::Unreachable),
            (Parsed::Malformed, _) => {
                nic.shared.counters.malformed += 1;
                return Err(refused);
            }
        };
        self.channel.consume(size);
        nic.shared.poll_fds_changed = true;
        let is_usable = !theirs.markers && matches!(theirs.revision, 1 | 2);
        match (
            std::mem::replace(&mut self.phase, Phase::Closing),
            self.queue_pair,
        ) {
            (Phase::Requesting(ours), Some(number))
                if theirs.is_reply && is_usable && !theirs.rejected =>
            {
                self.open(nic, number, [&ours, &theirs]);
                // FPDUs may have arrived in the same read as the reply.
                self.advance(nic, now, false);
            }
            (Phase::AwaitingRequest(port), _) if !theirs.is_reply => {
                let pending = PendingRequest {
                    id: self.id,
                    peer: self.channel.peer,
                    parameters: parameters_of(&theirs),
                };
                if !(is_usable && nic.queue_request((PortSpace::Tcp, port), pending)) {
                    self.channel
                        .send_setup(&mut nic.shared, &rejection(&theirs, &[]));
                    return Err(refused);
                }
                self.phase = Phase::AwaitingAccept(theirs);
                self.deadline = Time::NEVER;
            }
            _ => {
                return Err(CmEvent::Rejected {
                    reason: 0,
                    private_data: theirs.private_data,
                });
            }
        }
        Ok(())
    }
}

pub(super) fn reply(request: &Setup, read_depth: u8, data: &[u8]) -> Setup {
    Setup {
        is_reply: true,
        crc: request.crc,
        revision: request.revision.clamp(1, 2),
        read_depths: request
            .read_depths
            .map(|[inbound, outbound]| [outbound, inbound.min(read_depth.into())]),
        private_data: data.to_vec(),
        ..Setup::default()
    }
}

pub(super) fn rejection(request: &Setup, data: &[u8]) -> Setup {
    Setup {
        rejected: true,
        ..reply(request, 0, data)
    }
}

/// Reads the peer's parameters. MPA revision 1 tells no read depths, so they are taken to be ours.
fn parameters_of(theirs: &Setup) -> ConnectionParameters {
    let [responder_resources, initiator_depth] =
        theirs.read_depths.map_or([READ_DEPTH; 2], |depths| {
            depths.map(|depth| depth.try_into().unwrap_or(u8::MAX))
        });
    ConnectionParameters {
        private_data: theirs.private_data.clone(),
        responder_resources,
        initiator_depth,
        ..ConnectionParameters::default()
    }
}
