//! RoCEv2 over one UDP socket.

mod cm;
mod codec;
mod congestion;
mod payload;
mod qp;
mod window;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use rustc_hash::FxHashMap;

use self::cm::ConnectionManager;
use self::congestion::Scheme;
use self::qp::{Arrival, QpTransport};
use super::engine::system::PollFd;
use super::engine::udp::{self, Datagram, UdpReceiver, UdpSender};
use super::engine::{Driver, Nic, Proposal, SendWqe, invalid, unsupported};
use super::{Destination, DeviceConfig, Operation, PortSpace, Service, State, Work};
use crate::shared::transport::ib::{Opcode, Packet, on_wire};
use crate::shared::units::{Span, Time};
use crate::shared::wire::cm::{Message, QUEUE_KEY, QUEUE_PAIR};
use crate::shared::wire::ip::Ip;
use crate::shared::wire::rdma::ROCE_PORT;
use crate::shared::wire::socket;

/// The most GRO batches to read before the queue pairs may transmit.
const READS_PER_TURN: usize = 4;
/// The number of queue pairs from which the share of busy ones is estimated.
const BUSY_SAMPLE: usize = 64;
/// The longest that a timeout waits for the socket to be drained.
const TIMEOUT_DEFERRAL: Span = Span::millis(20);
/// The CM picks its ports from here up.
const FIRST_DYNAMIC_PORT: u16 = 0xc000;

/// Opens the driver. Peers answer only to port 4791, so each device needs an IP address of its own.
pub(super) fn open(config: &DeviceConfig) -> io::Result<(Box<dyn Driver>, SocketAddr)> {
    let scheme = Scheme::named(config.congestion_control.as_deref())?;
    let port = config.port.unwrap_or(ROCE_PORT);
    let (rx, tx) = match config.address {
        Some(address) => udp::bind((address, port).into())?,
        None => (1..u32::from(u16::MAX))
            .map(|host| udp::bind((Ipv4Addr::from_bits(127 << 24 | host), port).into()))
            .find(|bound| !matches!(bound, Err(error) if error.kind() == io::ErrorKind::AddrInUse))
            .ok_or_else(|| {
                io::Error::new(
                    io::ErrorKind::AddrInUse,
                    format!("UDP port {port} is taken everywhere"),
                )
            })??,
    };
    let address = tx.local;
    let qps = ActiveQps {
        tx,
        scheme,
        by_number: FxHashMap::default(),
        scheduled: Vec::new(),
        deadline: Time::NEVER,
    };
    Ok((
        Box::new(Roce {
            rx,
            qps,
            manager: ConnectionManager::default(),
        }),
        address,
    ))
}

struct Roce {
    rx: UdpReceiver,
    qps: ActiveQps,
    manager: ConnectionManager,
}

/// The queue pairs that are ready to receive or to send, and the socket that they send on.
struct ActiveQps {
    tx: UdpSender,
    scheme: Scheme,
    by_number: FxHashMap<u32, QpTransport>,
    /// The numbers of the queue pairs that may have something to send.
    scheduled: Vec<u32>,
    /// A time no later than the earliest timeout of any queue pair.
    deadline: Time,
}

impl ActiveQps {
    fn schedule(&mut self, number: u32) {
        if self
            .by_number
            .get_mut(&number)
            .is_some_and(|qp| !std::mem::replace(&mut qp.is_scheduled, true))
        {
            self.scheduled.push(number);
        }
    }

    /// Creates, starts or removes a queue pair's transport, to match its new state.
    fn update(&mut self, nic: &mut Nic, number: u32, before: State) {
        let (pair, shared) = nic.pair(number);
        if !pair.is_ready() {
            return self.remove(nic, number);
        }
        let qp = self
            .by_number
            .entry(number)
            .or_insert_with(|| QpTransport::new(pair, shared, &self.tx, &self.scheme));
        if pair.state == State::ReadyToSend && before != State::ReadyToSend {
            qp.start_sending(pair.attributes.send_psn);
        }
    }

    fn remove(&mut self, nic: &mut Nic, number: u32) {
        if let Some(mut qp) = self.by_number.remove(&number) {
            let (pair, shared) = nic.pair(number);
            qp.send_final_acks(pair, shared, &mut self.tx);
            self.tx.flush();
        }
    }

    fn expire(&mut self, nic: &mut Nic, now: Time) {
        self.deadline = Time::NEVER;
        for (&number, qp) in &mut self.by_number {
            if qp.deadline() <= now {
                let (pair, shared) = nic.pair(number);
                qp.on_timeout(pair, shared, now);
                if !std::mem::replace(&mut qp.is_scheduled, true) {
                    self.scheduled.push(number);
                }
            }
            self.deadline = self.deadline.min(qp.deadline());
        }
    }

    fn transmit(&mut self, nic: &mut Nic, now: Time) {
        let Self {
            tx,
            by_number: qps,
            scheduled,
            deadline,
            ..
        } = self;
        // A sample is enough to estimate the busy queue pairs, since a window that is too large
        // shrinks at the first loss.
        let busy = qps
            .values()
            .take(BUSY_SAMPLE)
            .filter(|qp| qp.is_busy())
            .count()
            * qps.len().div_ceil(BUSY_SAMPLE);
        scheduled.retain(|&number| {
            let Some(qp) = qps.get_mut(&number) else {
                return false;
            };
            let (pair, shared) = nic.pair(number);
            qp.transmit(pair, shared, tx, now, busy as u32);
            *deadline = qp.deadline().min(*deadline);
            qp.is_scheduled = qp.has_data(now);
            qp.is_scheduled
        });
        tx.flush();
    }
}

/// Returns the address to answer to. Other stacks send from any UDP port, and listen on the
/// standard one.
fn reply_address(local: SocketAddr, mut from: SocketAddr) -> SocketAddr {
    if local.port() == ROCE_PORT {
        from.set_port(ROCE_PORT);
    }
    from
}

fn receive(
    qps: &mut ActiveQps,
    manager: &mut ConnectionManager,
    nic: &mut Nic,
    now: Time,
    datagram: Datagram<'_>,
) {
    let Datagram {
        from,
        index,
        ecn,
        bytes,
    } = datagram;
    let local = nic.shared.address;
    let id = socket::solve_icrc(from, local, index, bytes);
    if let Some(tap) = &mut nic.shared.tap {
        tap.udp(from, local, (id.unwrap_or(index), ecn), bytes);
    }
    let Some((headers, payload)) = id.and_then(|_| codec::parse(bytes)) else {
        return nic.shared.counters.malformed += 1;
    };
    let from = reply_address(local, from);
    let number = headers.bth.queue_pair;
    let queue_key = headers.deth.map(|deth| deth.queue_key);
    if (number, queue_key) == (QUEUE_PAIR, Some(QUEUE_KEY)) {
        return match Message::parse(payload) {
            Some(message) => manager.receive(qps, nic, from, message),
            None => nic.shared.counters.malformed += 1,
        };
    }
    let is_cnp = headers.bth.opcode.is_cnp();
    let cnp = is_cnp.then(|| Packet::new(Opcode::Notification, 0));
    let Some(packet) = cnp.or_else(|| on_wire::packet(&headers, payload.len() as u16)) else {
        return nic.shared.counters.malformed += 1;
    };
    let pair = nic.pairs.get(&number).filter(|pair| {
        let is_expected = if pair.is_connected() {
            pair.attributes
                .peer
                .is_some_and(|peer| peer.address.ip() == from.ip())
        } else {
            queue_key == Some(pair.attributes.queue_key)
        };
        is_expected
            && pair.is_ready()
            && (is_cnp || codec::service_bits(pair.service) == headers.bth.opcode.service())
    });
    let Some(qp) = pair.and(qps.by_number.get_mut(&number)) else {
        return nic.shared.counters.misdirected += 1;
    };
    manager.on_traffic(nic, number);
    let (pair, shared) = nic.pair(number);
    qp.receive(
        pair,
        shared,
        now,
        &Arrival {
            headers: &headers,
            packet,
            payload,
            from,
            size: bytes.len(),
            is_marked: ecn == Ip::CONGESTION_EXPERIENCED,
        },
    );
    qps.schedule(number);
}

impl Driver for Roce {
    fn create(&mut self, nic: &mut Nic, service: Service, _: bool) -> io::Result<Destination> {
        match service {
            Service::ReliableDatagram | Service::OrderedDatagram => {
                Err(unsupported("RoCE has no reliable datagrams"))
            }
            _ => Ok(Destination::new(nic.shared.address, nic.unused_number())),
        }
    }

    fn on_modified(&mut self, nic: &mut Nic, number: u32, before: State) -> io::Result<()> {
        if nic.pair(number).0.state == State::Reset {
            self.destroy(nic, number);
        }
        self.qps.update(nic, number, before);
        Ok(())
    }

    fn destroy(&mut self, nic: &mut Nic, number: u32) {
        self.manager.detach(&mut self.qps, nic, number);
        self.qps.remove(nic, number);
    }

    fn post_send(&mut self, nic: &mut Nic, number: u32, send: SendWqe) -> io::Result<()> {
        let (pair, shared) = nic.pair(number);
        match (send.operation.work(), pair.service) {
            (Work::Atomic, _) => {
                return Err(unsupported(
                    "RoCE's atomics are fetch-and-add and compare-and-swap",
                ));
            }
            _ if send.tag.is_some() => return Err(unsupported("RoCE has no tags")),
            _ if send.immediate > Some(u32::MAX.into()) => {
                return Err(invalid("RoCE's immediates have 32 bits"));
            }
            (_, Service::ReliableConnection)
            | (Work::Send | Work::Write, Service::UnreliableConnection) => {}
            _ if send.operation != Operation::Send => {
                return Err(invalid("the service lacks this operation"));
            }
            _ if send.buffer.length > pair.attributes.mtu.into() => {
                return Err(invalid("a datagram must fit in one packet"));
            }
            _ => send
                .to
                .map_or(Ok(()), |to| shared.check_family(to.address))?,
        }
        pair.sends.push_back(send);
        self.qps.schedule(number);
        self.qps.transmit(nic, nic.shared.now());
        Ok(())
    }

    fn progress(&mut self, nic: &mut Nic, is_polled: bool) {
        let Self { rx, qps, manager } = self;
        let now = nic.shared.now();
        if !qps.scheduled.is_empty() {
            qps.transmit(nic, now);
        }
        let mut is_drained = false;
        for _ in 0..READS_PER_TURN {
            is_drained = !rx.refill();
            while let Some(datagram) = rx.next(&mut nic.shared, now) {
                receive(qps, manager, nic, now, datagram);
            }
            if is_polled && nic.shared.has_events {
                return;
            } else if is_drained {
                break;
            }
        }
        // Timeouts wait until the socket is drained, because the ACK may be in it.
        if qps.deadline <= now && (is_drained || qps.deadline + TIMEOUT_DEFERRAL <= now) {
            qps.expire(nic, now);
        }
        manager.expire(qps, nic, now);
        if !qps.scheduled.is_empty() {
            qps.transmit(nic, now);
        }
    }

    fn deadline(&self) -> Time {
        if self.qps.scheduled.is_empty() {
            self.qps
                .deadline
                .min(self.manager.deadline)
                .min(self.rx.deadline())
        } else {
            Time::ZERO
        }
    }

    fn poll_fds(&self, poll_fds: &mut Vec<PollFd>) {
        poll_fds.push(self.rx.poll_fd());
    }

    fn listen(&mut self, nic: &mut Nic, (space, port): (PortSpace, u16)) -> io::Result<u16> {
        let mut choices = if port == 0 {
            FIRST_DYNAMIC_PORT..=u16::MAX
        } else {
            port..=port
        };
        choices
            .find(|&port| !nic.listeners.contains_key(&(space, port)))
            .ok_or(io::ErrorKind::AddrInUse.into())
    }

    fn connect(
        &mut self,
        nic: &mut Nic,
        to: (PortSpace, SocketAddr),
        ours: Proposal,
    ) -> io::Result<u32> {
        self.manager.connect(&mut self.qps, nic, to, ours)
    }

    fn accept(&mut self, nic: &mut Nic, id: u32, ours: Proposal) -> io::Result<()> {
        self.manager.accept(&mut self.qps, nic, id, ours)
    }

    fn establish(&mut self, nic: &mut Nic, id: u32) {
        self.manager.establish(&mut self.qps, nic, id);
    }

    fn end(&mut self, nic: &mut Nic, id: u32) {
        self.manager.disconnect(&mut self.qps, nic, id);
    }

    fn release(&mut self, nic: &mut Nic, id: u32) {
        self.manager.release(&mut self.qps, nic, id);
    }

    fn reject(&mut self, nic: &mut Nic, pending: u32, data: &[u8]) -> io::Result<()> {
        self.manager.reject(&mut self.qps, nic, pending, data)
    }

    fn disconnect(&mut self, nic: &mut Nic, number: u32) {
        self.manager.disconnect_pair(&mut self.qps, nic, number);
    }
}
