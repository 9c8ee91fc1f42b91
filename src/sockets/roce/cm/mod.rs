//! InfiniBand's connection manager (CM): REQ, REP and RTU to connect, and DREQ and DREP to
//! disconnect. SIDR_REQ and SIDR_REP look up a UD service. Each message is repeated until it is answered.

mod incoming;

use std::io;
use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use super::qp::QpTransport;
use super::{ActiveQps, FIRST_DYNAMIC_PORT, codec};
use crate::shared::transport::ib::{Opcode, Packet};
use crate::shared::units::{Span, Time};
use crate::shared::wire::cm::{self, Message};
use crate::shared::wire::rdma::Deth;
use crate::sockets::engine::{MIN_MTU, Nic, Proposal, Shared, check_private_data, invalid};
use crate::sockets::{CmEvent, ConnectionParameters, Destination, PortSpace, Service, State};

const RESEND: Span = Span::millis(250);
const TRIES: u8 = 20;
/// A DREQ is tried less often, because the peer may exit before it answers.
const TRIES_TO_DISCONNECT: u8 = 4;
/// The extra copies of a DREQ that a destroyed queue pair sends on a lossy path.
const FINAL_REPEATS: u8 = 3;
/// A connection that has ended stays for this many times `RESEND`.
const TIMEWAIT_TICKS: u8 = 4;

/// The state of a connection in the CM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// We have sent a REQ or a SIDR_REQ, and wait for the reply.
    Requesting,
    /// We have received the REP, and the application has yet to make its own queue pair ready.
    AwaitingEstablish,
    /// We have received a REQ, and the application has yet to accept or reject it.
    AwaitingAccept,
    /// We have sent a REP, and wait for the RTU.
    Replying,
    Established,
    /// We have sent a DREQ, and wait for the DREP.
    Disconnecting,
    /// We have sent a REJ or a SIDR_REP, and keep it for a while in case the request is repeated.
    Answered,
    /// The connection has ended, and its late packets may still be under way.
    Timewait,
}

struct Connection {
    phase: Phase,
    peer: SocketAddr,
    remote_id: u32,
    /// The queue pair that the CM moves through its states.
    queue_pair: Option<u32>,
    /// The number of the peer's queue pair, which a DREQ must name.
    remote_queue_pair: u32,
    /// The message to repeat or, in `Phase::AwaitingAccept`, the peer's REQ.
    message: Message,
    resend_at: Time,
    tries_left: u8,
}

pub(super) struct ConnectionManager {
    /// The connections, by local communication ID.
    connections: FxHashMap<u32, Connection>,
    /// The local communication ID of each queue pair.
    ids: FxHashMap<u32, u32>,
    /// An upper bound on the connections in `Phase::Replying`. It lets `on_traffic` skip its
    /// look-up.
    replying: usize,
    pub deadline: Time,
}

impl Default for ConnectionManager {
    fn default() -> Self {
        Self {
            connections: FxHashMap::default(),
            ids: FxHashMap::default(),
            replying: 0,
            deadline: Time::NEVER,
        }
    }
}

fn send(qps: &mut ActiveQps, shared: &mut Shared, to: SocketAddr, message: &Message) {
    let packet = Packet::new(Opcode::Datagram, shared.next_serial());
    let mut headers = codec::headers(
        &packet,
        Service::UnreliableDatagram,
        cm::QUEUE_PAIR,
        None,
        Span::ZERO,
    );
    headers.deth = Some(Deth {
        queue_key: cm::QUEUE_KEY,
        source_queue_pair: cm::QUEUE_PAIR,
    });
    codec::send(
        (&mut qps.tx, shared),
        to,
        headers,
        cm::MESSAGE_BYTES,
        |_, bytes| {
            bytes.extend(message.to_bytes());
            true
        },
    );
    qps.tx.flush();
}

fn answer(kind: u16, to: &Message) -> Message {
    Message {
        kind,
        transaction: to.transaction,
        local_id: to.remote_id,
        remote_id: to.local_id,
        ..Message::default()
    }
}

/// Makes a request or a reply that carries our parameters.
fn message_of(kind: u16, ours: ConnectionParameters, shared: &Shared) -> io::Result<Message> {
    check_private_data(&ours.private_data, Message::private_room(kind))?;
    Ok(Message {
        kind,
        guid: xxhash_rust::xxh3::xxh3_64(&Message::gid(shared.address.ip())),
        queue_pair: ours.queue_pair,
        queue_key: ours.queue_key,
        psn: ours.receive_psn,
        mtu: ours.mtu.clamp(MIN_MTU, shared.mtu).ilog2() as u8 - 7,
        responder_resources: ours.responder_resources,
        initiator_depth: ours.initiator_depth,
        retries: ours.retries,
        not_ready_retries: ours.not_ready_retries,
        flow_control: ours.flow_control,
        shared_receives: ours.shared_receives,
        source_port: ours.port,
        private_data: ours.private_data,
        ..Message::default()
    })
}

/// Reads the peer's parameters. Those that only a request carries come from `request`.
fn parameters_of(theirs: &Message, request: &Message) -> ConnectionParameters {
    ConnectionParameters {
        private_data: theirs.private_data.clone(),
        queue_pair: theirs.queue_pair,
        queue_key: theirs.queue_key,
        receive_psn: theirs.psn,
        mtu: mtu_of(request),
        responder_resources: theirs.responder_resources,
        initiator_depth: theirs.initiator_depth,
        retries: request.retries,
        not_ready_retries: theirs.not_ready_retries,
        flow_control: theirs.flow_control,
        shared_receives: theirs.shared_receives,
        port: request.source_port,
    }
}

/// Returns the path MTU of a REQ in bytes.
fn mtu_of(request: &Message) -> u16 {
    128 << request.mtu.min(8)
}

/// Makes a queue pair ready to send, with the parameters of our REQ or REP and of the peer's.
fn start(qps: &mut ActiveQps, nic: &mut Nic, peer: SocketAddr, ours: &Message, theirs: &Message) {
    let pair = nic.pair(ours.queue_pair).0;
    let attributes = &mut pair.attributes;
    attributes.peer = Some(Destination::new(peer, theirs.queue_pair));
    attributes.receive_psn = ours.psn;
    attributes.send_psn = theirs.psn;
    attributes.read_depth = ours.initiator_depth.min(theirs.responder_resources).max(1);
    attributes.mtu = mtu_of(if ours.kind == Message::REQ {
        ours
    } else {
        theirs
    });
    pair.state = State::ReadyToSend;
    qps.update(nic, ours.queue_pair, State::Init);
}

fn stop(qps: &mut ActiveQps, nic: &mut Nic, number: u32) {
    qps.remove(nic, number);
    let (pair, shared) = nic.pair(number);
    pair.flush(shared);
}

impl ConnectionManager {
    fn add(
        &mut self,
        shared: &mut Shared,
        phase: Phase,
        peer: SocketAddr,
        message: Message,
    ) -> u32 {
        let mut ids = std::iter::repeat_with(|| shared.secure_random.next());
        let id = ids
            .find(|id| *id != 0 && !self.connections.contains_key(id))
            .expect("the choices never end");
        let remote_id = message.local_id;
        let remote_queue_pair = message.queue_pair;
        let resend_at = Time::NEVER;
        self.connections.insert(
            id,
            Connection {
                phase,
                peer,
                remote_id,
                queue_pair: None,
                remote_queue_pair,
                message,
                resend_at,
                tries_left: 0,
            },
        );
        id
    }

    /// Enters `phase`, and sends `message`, which is repeated until the phase ends.
    fn begin(
        &mut self,
        qps: &mut ActiveQps,
        shared: &mut Shared,
        id: u32,
        phase: Phase,
        message: Message,
    ) {
        let Some(connection) = self.connections.get_mut(&id) else {
            return;
        };
        connection.message = Message {
            local_id: id,
            remote_id: connection.remote_id,
            ..message
        };
        connection.tries_left = if phase == Phase::Disconnecting {
            TRIES_TO_DISCONNECT
        } else {
            TRIES
        };
        connection.phase = phase;
        connection.resend_at = shared.now() + RESEND;
        self.deadline = self.deadline.min(connection.resend_at);
        send(qps, shared, connection.peer, &connection.message);
    }

    fn bind(&mut self, id: u32, queue_pair: Option<u32>) {
        self.ids.extend(queue_pair.map(|number| (number, id)));
        self.connections
            .entry(id)
            .and_modify(|connection| connection.queue_pair = queue_pair);
    }

    /// Ends a connection, and reports why.
    fn end(&mut self, qps: &mut ActiveQps, nic: &mut Nic, id: u32, event: CmEvent) {
        let Some(mut connection) = self.connections.remove(&id) else {
            return;
        };
        let queue_pair = connection.queue_pair.take();
        if let Some(number) = queue_pair {
            self.ids.remove(&number);
            stop(qps, nic, number);
        }
        if event == CmEvent::Disconnected && nic.handlers.contains_key(&id) {
            connection.phase = Phase::Timewait;
            connection.tries_left = TIMEWAIT_TICKS;
            connection.resend_at = nic.shared.now() + RESEND;
            self.deadline = self.deadline.min(connection.resend_at);
            self.connections.insert(id, connection);
        }
        nic.report(id, queue_pair, event);
    }

    fn check_unused(&self, ours: &Proposal, is_datagram: bool) -> io::Result<()> {
        match ours.queue_pair {
            Some(_) if is_datagram => Err(invalid("a UD service moves no queue pair")),
            Some(number) if self.ids.contains_key(&number) => {
                Err(invalid("the queue pair is connecting already"))
            }
            _ => Ok(()),
        }
    }

    pub fn connect(
        &mut self,
        qps: &mut ActiveQps,
        nic: &mut Nic,
        (space, to): (PortSpace, SocketAddr),
        ours: Proposal,
    ) -> io::Result<u32> {
        self.check_unused(&ours, space == PortSpace::Udp)?;
        let shared = &mut nic.shared;
        let (kind, service) = match space {
            PortSpace::Tcp => (Message::REQ, Message::TCP_SERVICE),
            PortSpace::Udp => (Message::SIDR_REQ, Message::UDP_SERVICE),
        };
        let mut request = Message {
            transaction: shared.secure_random.next_u64(),
            service: service | u64::from(to.port()),
            gids: [shared.address.ip(), to.ip()].map(Message::gid),
            ..message_of(kind, ours.parameters, shared)?
        };
        if request.source_port == 0 {
            request.source_port = FIRST_DYNAMIC_PORT | shared.secure_random.next() as u16;
        }
        // The listener's port is a CM service ID. The peer's device is at the same UDP port as
        // ours.
        let mut peer = to;
        peer.set_port(shared.address.port());
        let id = self.add(shared, Phase::Requesting, peer, Message::default());
        self.bind(id, ours.queue_pair);
        self.begin(qps, shared, id, Phase::Requesting, request);
        Ok(id)
    }

    pub fn accept(
        &mut self,
        qps: &mut ActiveQps,
        nic: &mut Nic,
        id: u32,
        ours: Proposal,
    ) -> io::Result<()> {
        let Connection {
            peer,
            message: request,
            ..
        } = self
            .connections
            .get(&id)
            .ok_or(io::ErrorKind::ConnectionAborted)?;
        let is_datagram = request.kind == Message::SIDR_REQ;
        self.check_unused(&ours, is_datagram)?;
        let (kind, phase) = if is_datagram {
            (Message::SIDR_REP, Phase::Answered)
        } else {
            (Message::REP, Phase::Replying)
        };
        let mut reply = Message {
            transaction: request.transaction,
            service: request.service,
            ..message_of(kind, ours.parameters, &nic.shared)?
        };
        reply.initiator_depth = reply.initiator_depth.min(request.responder_resources);
        if ours.queue_pair.is_some() {
            start(qps, nic, *peer, &reply, request);
            self.replying += 1;
        }
        self.bind(id, ours.queue_pair);
        self.begin(qps, &mut nic.shared, id, phase, reply);
        Ok(())
    }

    pub fn reject(
        &mut self,
        qps: &mut ActiveQps,
        nic: &mut Nic,
        id: u32,
        data: &[u8],
    ) -> io::Result<()> {
        let Some(Connection {
            message: theirs, ..
        }) = self.connections.get(&id)
        else {
            return Ok(());
        };
        let (kind, reason) = match theirs.kind {
            Message::SIDR_REQ => (Message::SIDR_REP, Message::SIDR_REJECT),
            _ => (Message::REJ, Message::CONSUMER_REJECT),
        };
        check_private_data(data, Message::private_room(kind))?;
        let rejection = Message {
            reason,
            private_data: data.to_vec(),
            ..answer(kind, theirs)
        };
        self.begin(qps, &mut nic.shared, id, Phase::Answered, rejection);
        Ok(())
    }

    /// Sends the RTU that the application has held back, or takes the peer's as sent.
    pub fn establish(&mut self, qps: &mut ActiveQps, nic: &mut Nic, id: u32) {
        match self.connections.get_mut(&id) {
            Some(connection) if connection.phase == Phase::AwaitingEstablish => {
                connection.phase = Phase::Established;
                send(
                    qps,
                    &mut nic.shared,
                    connection.peer,
                    &answer(Message::RTU, &connection.message),
                );
            }
            _ => self.on_confirmed(nic, id),
        }
    }

    pub fn disconnect(&mut self, qps: &mut ActiveQps, nic: &mut Nic, id: u32) {
        let Some(connection) = self.connections.get(&id) else {
            return;
        };
        match connection.phase {
            Phase::Replying | Phase::Established => {
                if let Some(number) = connection.queue_pair {
                    stop(qps, nic, number);
                }
                let request = Message {
                    kind: Message::DREQ,
                    transaction: nic.shared.secure_random.next_u64(),
                    queue_pair: connection.remote_queue_pair,
                    ..Message::default()
                };
                self.begin(qps, &mut nic.shared, id, Phase::Disconnecting, request);
            }
            Phase::Requesting => self.end(qps, nic, id, CmEvent::Disconnected),
            // A rejection without private data cannot fail.
            Phase::AwaitingEstablish => _ = self.reject(qps, nic, id, &[]),
            _ => {}
        }
    }

    pub fn disconnect_pair(&mut self, qps: &mut ActiveQps, nic: &mut Nic, number: u32) {
        match self.ids.get(&number) {
            Some(&id) => self.disconnect(qps, nic, id),
            None => stop(qps, nic, number),
        }
    }

    /// Disconnects for an owner that is going away. The process may exit before any retry, so on a
    /// lossy path the DREQ is repeated at once.
    pub fn release(&mut self, qps: &mut ActiveQps, nic: &mut Nic, id: u32) {
        let number = self.connections.get(&id).and_then(|it| it.queue_pair);
        let transport = number.and_then(|number| qps.by_number.get(&number));
        let is_lossy = nic.shared.has_faults() || transport.is_some_and(QpTransport::has_seen_loss);
        self.disconnect(qps, nic, id);
        if let Some(connection) = self.connections.get_mut(&id) {
            connection
                .queue_pair
                .take()
                .and_then(|number| self.ids.remove(&number));
            if is_lossy && connection.phase == Phase::Disconnecting {
                for _ in 0..FINAL_REPEATS {
                    send(qps, &mut nic.shared, connection.peer, &connection.message);
                }
            }
        }
    }

    /// Parts a queue pair that is reset or destroyed from its connection. That goes on only if it has
    /// a `CmId`.
    pub fn detach(&mut self, qps: &mut ActiveQps, nic: &mut Nic, number: u32) {
        match self.ids.remove(&number) {
            Some(id) if nic.handlers.contains_key(&id) => self.bind(id, None),
            Some(id) => self.release(qps, nic, id),
            None => {}
        }
    }
}
