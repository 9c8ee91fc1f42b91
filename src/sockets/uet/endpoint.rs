//! One Ultra Ethernet endpoint and its socket. `outbound` holds its initiator side, and `inbound`
//! its target side.

use std::net::SocketAddr;
use std::sync::Arc;

use super::codec;
use super::inbound::Inbound;
use super::outbound::Outbound;
use super::peers::Peers;
use super::security::{self, Refusal, Security};
use crate::shared::congestion::uet::{Path, nscc};
use crate::shared::random::Random;
use crate::shared::transport::entropy::Spraying;
use crate::shared::transport::uet::on_wire::{close_request, control_to_wire, initiator_number};
use crate::shared::transport::uet::{
    Arrival, Config, Control, Endpoint, Event, Mode, Peer, Profile,
};
use crate::shared::units::{Rate, Span, Time};
use crate::shared::wire::ip::Ip;
use crate::shared::wire::uet::{Pds, Ses};
use crate::shared::wire::{Header, socket};
use crate::sockets::State;
use crate::sockets::engine::udp::{Datagram, UdpReceiver, UdpSender};
use crate::sockets::engine::{QpContext, Regions, Shared};

/// The transport addresses send WQEs, receive WQEs and fetched values as three regions with these
/// keys, which no registered memory has. Their items lie 4 GiB apart.
pub(super) const SENDS: u32 = 1 << 31;
pub(super) const RECEIVES: u32 = SENDS + 1;
pub(super) const FETCHED: u32 = SENDS + 2;
/// A peer that has been silent for this long in the middle of a message is taken to be dead.
pub(super) const DEAD_PEER_TIMEOUT: Span = Span::millis(10_000);

/// The most GRO batches to read before the endpoint may transmit.
const READS_PER_TURN: usize = 4;
/// The extra copies of each last ACK that a closing endpoint sends on a lossy path.
const FINAL_REPEATS: usize = 3;
/// The window of ROD on a lossy path, in packets.
const LOSSY_ROD_WINDOW: u32 = 32;
/// The data packets to send between checks for ACKs that are due.
const BATCH: usize = 15;
const BATCHES_PER_TURN: usize = 8;

/// The sending half of the socket, and the peers that it knows.
pub(super) struct PacketSender {
    tx: UdpSender,
    pub security: Option<Security>,
    pub peers: Peers,
}

impl PacketSender {
    /// Queues a packet for a peer. `payload` appends `length` bytes, or returns false if its memory
    /// is gone.
    pub fn send(
        &mut self,
        shared: &mut Shared,
        (peer, pds, ses): (Peer, &Pds, Option<&Ses>),
        length: usize,
        payload: impl FnOnce(&Regions, &mut Vec<u8>) -> bool,
    ) -> bool {
        let (from, Some(to)) = (self.tx.local, self.peers.address(peer)) else {
            return true;
        };
        let guard = if self.security.is_some() {
            security::OVERHEAD
        } else {
            socket::TRAILER_BYTES
        };
        self.tx.push(
            shared,
            (to, pds.size() + ses.map_or(0, Ses::size) + length + guard),
            |shared, bytes, _| {
                let start = bytes.len();
                let mut is_whole = false;
                let write = |bytes: &mut Vec<u8>| {
                    pds.write(bytes);
                    ses.iter().for_each(|ses| ses.write(bytes));
                    is_whole = payload(&shared.regions, bytes);
                };
                match &mut self.security {
                    Some(security) => {
                        security.seal([from, to], security::unix_seconds(), bytes, write)
                    }
                    None => {
                        write(bytes);
                        bytes.extend(socket::uet_crc(from, to, &bytes[start..]));
                    }
                }
                is_whole
            },
        )
    }

    /// Checks a datagram's CRC or decrypts it, and returns its content. A failure is counted.
    fn verify<'a>(
        &mut self,
        shared: &mut Shared,
        from: SocketAddr,
        bytes: &'a mut [u8],
    ) -> Option<&'a [u8]> {
        let to = self.tx.local;
        let counters = &mut shared.counters;
        let outcome = match &mut self.security {
            Some(security) => security
                .open([from, to], security::unix_seconds(), bytes)
                .map_err(|refusal| match refusal {
                    Refusal::Unauthentic => &mut counters.unauthentic,
                    Refusal::Replayed => &mut counters.replayed,
                }),
            None => match bytes.split_last_chunk() {
                Some((packet, stored)) if socket::uet_crc(from, to, packet) == *stored => {
                    Ok(packet)
                }
                _ => Err(&mut counters.malformed),
            },
        };
        outcome.map_err(|counter| *counter += 1).ok()
    }
}

/// The endpoint of one queue pair.
pub(super) struct SocketEndpoint {
    pub rx: UdpReceiver,
    pub sender: PacketSender,
    pub transport: TransportState,
    /// Set while the transport may have something to send.
    may_transmit: bool,
    /// The time of the next check for dead peers.
    next_sweep: Time,
}

/// The part of an endpoint that a reset discards.
pub(super) struct TransportState {
    pub config: Arc<Config>,
    pub mode: Mode,
    pub endpoint: Endpoint,
    pub outbound: Outbound,
    pub inbound: Inbound,
}

pub(super) fn config(profile: Profile, mtu: u16, capacity: u32, is_lossy: bool) -> Config {
    const ACK_EVERY: u32 = 15;
    // The target delay is long, because a peer that waits for a CPU is late by milliseconds without
    // any queue.
    let mtu = mtu.into();
    let overhead = 64;
    let target_delay = Span::millis(20);
    // NSCC's largest window is 1.5 times the path's rate times its round trip, and must fit the
    // peer's socket. The round trip is shorter than any real one, or NSCC would scale the window
    // down.
    let window = f64::from(capacity * (mtu + overhead));
    let round_trip = Span::micros(2);
    let path = Path {
        rate: Rate((window / 1.5 * 8.0 / round_trip.as_seconds()) as u64),
        round_trip,
        mtu,
        overhead,
    };
    let ack_every = ACK_EVERY.min(capacity / 4);
    Config {
        window: Some(nscc::Tuning::new(&path, target_delay, ack_every, None)),
        // Probe timers use a round trip that allows for a peer that is not running at the moment.
        path: Path {
            round_trip: Span::micros(400),
            ..path
        },
        target_delay: Span::micros(400),
        profile,
        credit: false,
        oversubscription: 1.0,
        spraying: Spraying::Single,
        entropies: 1,
        ack_every,
        // With either pair of settings, the retries for a dead peer take about six seconds.
        timeout: Span::millis(if is_lossy { 24 } else { 100 }),
        max_timeout: Span::millis(if is_lossy { 64 * 24 } else { 64 * 100 }),
        retries: if is_lossy { 8 } else { 5 },
        fast_loss_detection: true,
        idle_timeout: Span::millis(1000),
        eager_bytes: 0,
        overflow_bytes: 256 << 20,
    }
}

impl TransportState {
    fn new(config: Arc<Config>, mode: Mode, shared: &mut Shared) -> Self {
        let endpoint = Endpoint::new(
            config.clone(),
            Random::new(shared.secure_random.next_u64(), "endpoint", 0),
        );
        Self {
            config,
            mode,
            endpoint,
            outbound: Outbound::new(shared.secure_random.next()),
            inbound: Inbound::default(),
        }
    }

    pub fn drain_events(&mut self, sender: &PacketSender, pair: &QpContext, shared: &mut Shared) {
        while let Some(event) = self.endpoint.poll_event() {
            match event {
                Event::Completed { token } => self.outbound.finish(pair, shared, token, None),
                Event::Failed { token, failure } => {
                    self.outbound.finish(pair, shared, token, Some(failure))
                }
                Event::Delivered {
                    peer,
                    token,
                    receive,
                    ..
                } => self
                    .inbound
                    .deliver(sender, pair, shared, (peer, token), receive),
                Event::ReplyFailed { peer, token } => self.endpoint.abandon(peer, token),
                Event::TimedOut { .. } => {}
            }
        }
        self.inbound.drop_abandoned(&mut self.endpoint);
        self.inbound.fail_orphans(pair, shared);
    }

    /// Handles one verified packet. Returns `None` if it is malformed.
    fn receive(
        &mut self,
        sender: &PacketSender,
        pair: &mut QpContext,
        shared: &mut Shared,
        (now, peer, marked): (Time, Peer, bool),
        mut packet: &[u8],
    ) -> Option<()> {
        let pds = Pds::default().read(&mut packet)?;
        let arrival = Arrival {
            peer,
            token: 0,
            entropy: 0,
            marked,
            trimmed: false,
            last_hop: false,
        };
        if matches!(pds.kind, Pds::RUD | Pds::ROD) {
            let header = Ses::after(&pds)?.read(&mut packet)?;
            self.receive_data(
                pair,
                shared,
                (now, arrival),
                (&codec::request_from_wire(&pds), &header),
                packet,
            )?;
        } else if (pds.kind, pds.next) == (Pds::CONTROL, Pds::CLOSE_REQUEST) {
            self.endpoint
                .on_close_request(now, peer, initiator_number(pds.destination), pds.psn);
        } else {
            let response = match Ses::after(&pds) {
                Some(blank) => Some(blank.read(&mut packet)?),
                None => None,
            };
            let control = codec::control_from_wire(&pds, response.as_ref(), &mut self.endpoint)?;
            shared.counters.notified +=
                u64::from(matches!(control, Control::Ack(ack) if ack.marked));
            self.endpoint.receive_control(now, arrival, &control);
        }
        self.drain_events(sender, pair, shared);
        self.inbound.forget_refused(&mut self.endpoint);
        Some(())
    }
}

impl SocketEndpoint {
    pub fn new(
        (rx, tx): (UdpReceiver, UdpSender),
        security: Option<Security>,
        (profile, mode): (Profile, Mode),
        shared: &mut Shared,
    ) -> Self {
        // ROD retransmits its whole window after each loss, so the window is kept small on a lossy
        // path.
        let most = if mode == Mode::Rod && shared.has_faults() {
            LOSSY_ROD_WINDOW
        } else {
            u32::MAX
        };
        let config = config(
            profile,
            shared.mtu,
            tx.capacity(shared.mtu).min(most),
            shared.has_faults(),
        );
        let sender = PacketSender {
            tx,
            security,
            peers: Peers::default(),
        };
        Self {
            rx,
            sender,
            transport: TransportState::new(Arc::new(config), mode, shared),
            may_transmit: false,
            next_sweep: Time::NEVER,
        }
    }

    pub fn deadline(&self) -> Time {
        if self.may_transmit {
            Time::ZERO
        } else {
            self.transport
                .endpoint
                .deadline()
                .min(self.rx.deadline())
                .min(self.next_sweep)
        }
    }

    /// Flushes all WQEs, and resets the transport.
    pub fn restart(&mut self, pair: &QpContext, shared: &mut Shared) {
        self.send_final_acks(shared);
        let fresh = TransportState::new(self.transport.config.clone(), self.transport.mode, shared);
        let old = std::mem::replace(&mut self.transport, fresh);
        old.outbound.flush(pair, shared);
        old.inbound.flush(pair, shared);
    }

    pub fn progress(&mut self, pair: &mut QpContext, shared: &mut Shared, is_polled: bool) {
        let now = shared.now();
        let TransportState {
            inbound, outbound, ..
        } = &self.transport;
        self.sender.peers.purge(now, |peers| {
            inbound.peers(peers).chain(outbound.peers()).collect()
        });
        if self.may_transmit {
            self.transmit(pair, shared, now);
        }
        for _ in 0..READS_PER_TURN {
            let is_drained = !self.rx.refill();
            while let Some(Datagram {
                from,
                index,
                ecn,
                bytes,
            }) = self.rx.next(shared, now)
            {
                shared
                    .tap
                    .iter_mut()
                    .for_each(|tap| tap.udp(from, self.sender.tx.local, (index, ecn), bytes));
                let Some(packet) = self.sender.verify(shared, from, bytes) else {
                    continue;
                };
                let Some(peer) = pair
                    .is_ready()
                    .then(|| self.sender.peers.heard(from, now))
                    .flatten()
                else {
                    shared.counters.misdirected += 1;
                    continue;
                };
                self.may_transmit = true;
                if self
                    .transport
                    .receive(
                        &self.sender,
                        pair,
                        shared,
                        (now, peer, ecn == Ip::CONGESTION_EXPERIENCED),
                        packet,
                    )
                    .is_none()
                {
                    shared.counters.malformed += 1;
                }
            }
            if is_polled && shared.has_events {
                return;
            } else if is_drained {
                break;
            }
        }
        if self.next_sweep <= now {
            self.next_sweep = Time::NEVER;
            self.transport.sweep_inbound(&self.sender, now);
            self.transport.sweep_outbound(&self.sender, now);
            self.may_transmit = true;
        }
        if self.transport.endpoint.deadline() <= now {
            self.transport.endpoint.on_timeout(now);
            self.may_transmit = true;
        }
        if self.may_transmit {
            self.transmit(pair, shared, now);
        }
    }

    pub fn transmit(&mut self, pair: &mut QpContext, shared: &mut Shared, now: Time) {
        for _ in 0..BATCHES_PER_TURN {
            for _ in 0..BATCH {
                let Some(sent) = self.transport.endpoint.poll_data(now) else {
                    break;
                };
                if !self.transport.emit(&mut self.sender, pair, shared, &sent) {
                    // The transport cannot withdraw a single message, so the whole queue pair
                    // fails.
                    pair.state = State::Error;
                    return self.restart(pair, shared);
                }
            }
            self.send_controls(shared);
            self.may_transmit = self.transport.endpoint.may_have_data();
            if !self.may_transmit {
                break;
            }
        }
        self.sender.tx.flush();
        self.transport.drain_events(&self.sender, pair, shared);
        if self.transport.endpoint.is_target()
            || !(self.transport.inbound.is_idle() && self.transport.outbound.is_idle())
        {
            self.next_sweep = self.next_sweep.min(now + DEAD_PEER_TIMEOUT / 4);
        }
    }

    fn send_controls(&mut self, shared: &mut Shared) {
        while let Some(signal) = self.transport.endpoint.poll_control() {
            let (pds, mut response) = control_to_wire(&signal.control);
            if let Some(response) = &mut response {
                response.message_id = signal.token as u16;
                response.job = signal.token >> 16;
                if self
                    .transport
                    .inbound
                    .unknown_keys
                    .contains(&(signal.peer, signal.token))
                {
                    response.return_code = Ses::BAD_KEY;
                }
            }
            if pds.kind == Pds::ACK_WITH_STATE
                && let Some(known) = self.sender.peers.known.get_mut(&signal.peer)
            {
                known.last_ack = Some(pds);
            }
            self.sender
                .send(shared, (signal.peer, &pds, response.as_ref()), 0, |_, _| {
                    true
                });
        }
        self.transport.inbound.unknown_keys.clear();
    }

    /// Sends the last ACKs and asks the peers to close, before the endpoint goes away. On a lossy path
    /// both are repeated, since nobody will answer a retry.
    pub fn send_final_acks(&mut self, shared: &mut Shared) {
        self.send_controls(shared);
        let known = self.sender.peers.known.iter_mut();
        let is_lossy = shared.has_faults();
        let acks: Vec<_> = known
            .filter_map(|(&peer, known)| Some((peer, known.last_ack.take()?)))
            .collect();
        for (peer, ack) in acks.into_iter().filter(|_| is_lossy) {
            (0..FINAL_REPEATS)
                .for_each(|_| _ = self.sender.send(shared, (peer, &ack, None), 0, |_, _| true));
        }
        // A new endpoint may get this address, and would know none of these contexts.
        for (peer, source, destination, expected) in self.transport.endpoint.target_contexts() {
            let request = close_request(source, destination, expected);
            for _ in 0..if is_lossy { FINAL_REPEATS } else { 1 } {
                self.sender
                    .send(shared, (peer, &request, None), 0, |_, _| true);
            }
        }
        self.sender.tx.flush();
    }
}
