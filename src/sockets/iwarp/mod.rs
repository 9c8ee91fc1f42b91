//! iWARP over one TCP socket for each connection.

mod channel;
mod connection;
mod session;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use self::channel::Channel;
use self::connection::{Connection, Phase, rejection, reply};
use super::engine::system::{self, PollFd};
use super::engine::{
    BACKLOG, Driver, Nic, Proposal, SendWqe, Shared, check_private_data, invalid, unsupported,
};
use super::{CmEvent, Destination, DeviceConfig, PortSpace, Service, State, Status, Work};
use crate::shared::units::{Span, Time};
use crate::shared::wire::iwarp::mpa::{MAX_PRIVATE_DATA, Setup};

/// The time that a peer may take to answer a SYN, an RDMA read or a TCP segment.
const PEER_TIMEOUT: Span = Span::millis(10_000);
/// The most bytes of private data that are left beside the IRD and ORD of MPA revision 2.
const PRIVATE_ROOM: usize = MAX_PRIVATE_DATA - 4;
/// While a caller polls, listeners are checked at this interval. The progress thread checks them at
/// once.
const ACCEPT_INTERVAL: Span = Span::micros(500);
/// The wait before the next `accept`, when the process has no descriptor to spare.
const ACCEPT_PAUSE: Span = Span::millis(50);
const ACCEPTS_PER_TURN: usize = 64;

pub(super) fn open(config: &DeviceConfig) -> io::Result<(Box<dyn Driver>, SocketAddr)> {
    if config.faults.duplication + config.faults.reordering + config.faults.marking > 0.0 {
        return Err(unsupported(
            "TCP's segments can be dropped, but not duplicated, reordered or marked",
        ));
    }
    if !matches!(config.mpa_revision, 1 | 2) || config.port.is_some() {
        return Err(invalid("iWARP takes MPA revision 1 or 2, and no UDP port"));
    }
    let address = SocketAddr::new(config.address.unwrap_or(Ipv4Addr::LOCALHOST.into()), 0);
    // Some kernels let only a privileged process attach a filter to a TCP socket.
    let probe = bound(address, 0.0)?;
    let has_filter =
        config.faults.loss > 0.0 && system::drop_at_random(&probe, config.faults.loss).is_ok();
    let (kernel_loss, emulated_loss) = if has_filter {
        (config.faults.loss, 0.0)
    } else {
        (0.0, config.faults.loss)
    };
    let driver = Iwarp {
        revision: config.mpa_revision,
        wants_crc: config.mpa_crc,
        kernel_loss,
        emulated_loss,
        listeners: FxHashMap::default(),
        connections: FxHashMap::default(),
        ids: FxHashMap::default(),
        next_accept: Time::ZERO,
        accepts_paused: false,
        resent: 0,
    };
    Ok((Box::new(driver), address))
}

/// Opens a bound TCP socket. A listener's connections inherit its options and its filter.
fn bound(address: SocketAddr, loss: f64) -> io::Result<Socket> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    let timeout = Duration::from_secs_f64(PEER_TIMEOUT.as_seconds());
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(timeout / 2)
            .with_interval(timeout / 10),
    )?;
    socket.set_tcp_user_timeout(Some(timeout))?;
    if loss > 0.0 {
        system::drop_at_random(&socket, loss)?;
    }
    socket
        .bind(&address.into())
        .map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))?;
    Ok(socket)
}

struct Iwarp {
    revision: u8,
    wants_crc: bool,
    /// The probability that the kernel's filter drops a segment.
    kernel_loss: f64,
    /// The probability of an emulated loss, which is used if the filter cannot be attached.
    emulated_loss: f64,
    listeners: FxHashMap<u16, Socket>,
    connections: FxHashMap<u32, Connection>,
    /// The key in `connections` of each queue pair.
    ids: FxHashMap<u32, u32>,
    next_accept: Time,
    /// Set while the process has no descriptor to spare.
    accepts_paused: bool,
    /// The TCP retransmissions of connections that have been closed.
    resent: u64,
}

fn check_space(space: PortSpace) -> io::Result<()> {
    match space {
        PortSpace::Tcp => Ok(()),
        PortSpace::Udp => Err(unsupported("iWARP has only reliable connections")),
    }
}

impl Iwarp {
    fn add(
        &mut self,
        shared: &mut Shared,
        channel: Channel,
        phase: Phase,
        queue_pair: Option<u32>,
    ) -> u32 {
        let id = shared.next_serial();
        self.connections.insert(
            id,
            Connection {
                id,
                channel,
                phase,
                queue_pair,
                deadline: shared.now() + PEER_TIMEOUT,
            },
        );
        self.ids.extend(queue_pair.map(|number| (number, id)));
        shared.poll_fds_changed = true;
        id
    }

    /// Returns the queue pair of a proposal, and gives it the read depth.
    fn take_pair(&mut self, nic: &mut Nic, ours: &Proposal) -> io::Result<u32> {
        check_private_data(&ours.parameters.private_data, PRIVATE_ROOM)?;
        let number = ours
            .queue_pair
            .ok_or_else(|| invalid("an iWARP connection needs its queue pair"))?;
        if self.connection_of(number).is_some() {
            return Err(invalid("the queue pair is connecting already"));
        }
        nic.pair(number).0.attributes.read_depth = ours.parameters.initiator_depth.max(1);
        Ok(number)
    }

    fn connection_of(&mut self, number: u32) -> Option<&mut Connection> {
        self.connections
            .get_mut(self.ids.get(&number)?)
            .filter(|connection| connection.queue_pair.is_some())
    }

    fn accept_connections(&mut self, shared: &mut Shared, now: Time) {
        let mut arrivals = Vec::new();
        let mut is_exhausted = false;
        for (&port, listener) in &self.listeners {
            for _ in 0..ACCEPTS_PER_TURN {
                match listener.accept() {
                    Ok((socket, peer)) => {
                        arrivals.extend(peer.as_socket().map(|peer| (port, socket, peer)))
                    }
                    Err(error) => {
                        is_exhausted |=
                            matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
                        break;
                    }
                }
            }
        }
        self.accepts_paused = is_exhausted;
        self.next_accept = now
            + if is_exhausted {
                ACCEPT_PAUSE
            } else {
                ACCEPT_INTERVAL
            };
        for (port, socket, peer) in arrivals {
            self.add(
                shared,
                Channel::new(socket, peer, self.emulated_loss),
                Phase::AwaitingRequest(port),
                None,
            );
        }
    }
}

impl Driver for Iwarp {
    fn create(&mut self, nic: &mut Nic, service: Service, _: bool) -> io::Result<Destination> {
        match service {
            Service::ReliableConnection => {
                Ok(Destination::new(nic.shared.address, nic.unused_number()))
            }
            _ => Err(unsupported("iWARP has only reliable connections")),
        }
    }

    fn on_modified(&mut self, nic: &mut Nic, number: u32, before: State) -> io::Result<()> {
        match nic.pair(number).0.state {
            state if state == before => {}
            State::Init => {}
            State::Error => self.disconnect(nic, number),
            State::Reset => self.destroy(nic, number),
            _ => return Err(unsupported("an iWARP queue pair gets ready by connecting")),
        }
        Ok(())
    }

    fn destroy(&mut self, nic: &mut Nic, number: u32) {
        self.disconnect(nic, number);
        self.ids.remove(&number);
    }

    fn post_send(&mut self, nic: &mut Nic, number: u32, send: SendWqe) -> io::Result<()> {
        let is_plain = send.immediate.is_none() && send.tag.is_none();
        if !is_plain || !matches!(send.operation.work(), Work::Send | Work::Write | Work::Read) {
            return Err(unsupported("iWARP has no atomics, immediates or tags"));
        }
        let (pair, shared) = nic.pair(number);
        pair.sends.push_back(send);
        if let Some(connection) = self.connection_of(number)
            && let Phase::Open(session) = &mut connection.phase
            && let Err(status) = session.transmit(&mut connection.channel, pair, shared)
        {
            connection.close(nic, status, CmEvent::Disconnected);
        }
        Ok(())
    }

    fn progress(&mut self, nic: &mut Nic, is_polled: bool) {
        let now = nic.shared.now();
        if !is_polled || now >= self.next_accept {
            self.accept_connections(&mut nic.shared, now);
        }
        // One `ppoll` for all sockets is cheaper than a read on each, unless there is only one.
        let mut poll_fds = Vec::new();
        if self.connections.len() > 1 {
            poll_fds.extend(self.connections.values().map(Connection::poll_fd));
            system::wait(&mut poll_fds, Duration::ZERO);
        }
        let mut poll_fds = poll_fds.iter();
        self.connections.retain(|_, connection| {
            let is_quiet =
                poll_fds.next().is_some_and(|it| !it.is_ready()) && now < connection.deadline();
            let lives = is_quiet || connection.advance(nic, now, is_polled);
            if !lives {
                self.resent += system::tcp_retransmissions(&connection.channel.socket);
                nic.shared.poll_fds_changed = true;
            }
            lives
        });
    }

    fn deadline(&self) -> Time {
        let resumption = if self.accepts_paused {
            self.next_accept
        } else {
            Time::NEVER
        };
        self.connections
            .values()
            .map(Connection::deadline)
            .fold(resumption, Time::min)
    }

    fn poll_fds(&self, poll_fds: &mut Vec<PollFd>) {
        poll_fds.extend(
            self.listeners
                .values()
                .map(|listener| PollFd::new(listener, !self.accepts_paused, false)),
        );
        poll_fds.extend(self.connections.values().map(Connection::poll_fd));
    }

    fn kernel_retransmissions(&self) -> u64 {
        self.resent
            + self
                .connections
                .values()
                .map(|it| system::tcp_retransmissions(&it.channel.socket))
                .sum::<u64>()
    }

    fn listen(&mut self, nic: &mut Nic, (space, port): (PortSpace, u16)) -> io::Result<u16> {
        check_space(space)?;
        let socket = bound(
            SocketAddr::new(nic.shared.address.ip(), port),
            self.kernel_loss,
        )?;
        socket.listen(BACKLOG as i32)?;
        let port = socket
            .local_addr()?
            .as_socket()
            .map_or(port, |address| address.port());
        self.listeners.insert(port, socket);
        nic.shared.poll_fds_changed = true;
        Ok(port)
    }

    fn stop_listening(&mut self, nic: &mut Nic, port: u16) {
        // The thread's `ppoll` keeps a closed socket alive until it returns. A shutdown frees the
        // port at once.
        let _ = self
            .listeners
            .remove(&port)
            .map(|socket| socket.shutdown(std::net::Shutdown::Both));
        nic.shared.poll_fds_changed = true;
    }

    fn connect(
        &mut self,
        nic: &mut Nic,
        (space, listener): (PortSpace, SocketAddr),
        ours: Proposal,
    ) -> io::Result<u32> {
        check_space(space)?;
        let number = self.take_pair(nic, &ours)?;
        let ours = ours.parameters;
        let shared = &mut nic.shared;
        let socket = bound(shared.address, self.kernel_loss)?;
        let error = socket
            .connect(&listener.into())
            .err()
            .filter(|error| error.raw_os_error() != Some(libc::EINPROGRESS));
        let request = Setup {
            crc: self.wants_crc,
            revision: self.revision,
            read_depths: (self.revision == 2)
                .then_some([ours.responder_resources.into(), ours.initiator_depth.into()]),
            private_data: ours.private_data,
            ..Setup::default()
        };
        let mut channel = Channel::new(socket, listener, self.emulated_loss);
        channel.error = error.map(|error| error.kind());
        channel.queue_setup(shared, &request);
        Ok(self.add(shared, channel, Phase::Requesting(request), Some(number)))
    }

    fn accept(&mut self, nic: &mut Nic, id: u32, ours: Proposal) -> io::Result<()> {
        let number = self.take_pair(nic, &ours)?;
        let connection = self
            .connections
            .get_mut(&id)
            .ok_or(io::ErrorKind::ConnectionAborted)?;
        if let Phase::AwaitingAccept(request) =
            std::mem::replace(&mut connection.phase, Phase::Closing)
        {
            let mut reply = reply(
                &request,
                ours.parameters.initiator_depth,
                &ours.parameters.private_data,
            );
            reply.crc |= self.wants_crc;
            connection.channel.send_setup(&mut nic.shared, &reply);
            connection.queue_pair = Some(number);
            connection.open(nic, number, [&reply, &request]);
            self.ids.insert(number, id);
            nic.shared.poll_fds_changed = true;
        }
        Ok(())
    }

    fn reject(&mut self, nic: &mut Nic, id: u32, data: &[u8]) -> io::Result<()> {
        check_private_data(data, PRIVATE_ROOM)?;
        if let Some(connection) = self.connections.get_mut(&id)
            && let Phase::AwaitingAccept(request) = &connection.phase
        {
            connection
                .channel
                .send_setup(&mut nic.shared, &rejection(request, data));
            connection.close(nic, Status::Flushed, CmEvent::Disconnected);
        }
        Ok(())
    }

    fn end(&mut self, nic: &mut Nic, id: u32) {
        if let Some(connection) = self
            .connections
            .get_mut(&id)
            .filter(|it| it.queue_pair.is_some())
        {
            connection.close(nic, Status::Flushed, CmEvent::Disconnected);
        }
    }

    fn disconnect(&mut self, nic: &mut Nic, number: u32) {
        match self.connection_of(number) {
            Some(connection) => connection.close(nic, Status::Flushed, CmEvent::Disconnected),
            None => {
                let (pair, shared) = nic.pair(number);
                pair.flush(shared);
            }
        }
    }
}
