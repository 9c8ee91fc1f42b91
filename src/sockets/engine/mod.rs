//! The state of a device, which is behind one lock, and what the drivers of its transports share.

#[cfg(feature = "cli")]
pub(super) mod after_exit;
mod event_queue;
mod handle;
mod qp_context;
mod regions;
mod secure_random;
pub(super) mod system;
mod tap;
pub(super) mod udp;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slab::Slab;

pub(super) use self::event_queue::EventQueue;
pub(super) use self::handle::Handle;
pub(super) use self::qp_context::{
    MAX_RETRIES, QpContext, READ_DEPTH, RECEIVING, RNR_RETRY_FOREVER, ReceiveQueue, ReceiveWqe,
    SendWqe,
};
pub(super) use self::regions::{IoVec, Region, Regions, SgList};
use self::secure_random::SecureRandom;
use self::system::PollFd;
pub(super) use self::tap::{Tap, TcpFlow};
use super::{
    CmEvent, Completion, ConnectionEvent, ConnectionParameters, Counters, Destination,
    DeviceConfig, Faults, Keys, PortSpace, Service, State, Status,
};
use crate::shared::units::Time;

/// The most connection requests that may be pending at one listener.
pub(super) const BACKLOG: usize = 4096;
/// The smallest and the largest RDMA MTU, in bytes of payload.
pub(super) const MIN_MTU: u16 = 256;
const MAX_MTU: u16 = 4096;
/// The bytes around a full RoCEv2 payload: IPv6, UDP, the longest transport headers and the ICRC.
const ROCE_OVERHEAD: usize = 84;
/// The bytes around a full Ultra Ethernet payload: IPv6, UDP, the longest headers and encryption.
const UET_OVERHEAD: usize = 136;
/// QPNs below this are left to management queue pairs.
const FIRST_QPN: u32 = 0x100;
/// The QPN of multicast, which is also the mask of a QPN's 24 bits.
const MULTICAST_QPN: u32 = 0xff_ffff;

pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.into())
}

pub(super) fn unsupported(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, cause.into())
}

pub(super) fn full(queue: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::QuotaExceeded,
        format!("the {queue} queue is full"),
    )
}

pub(super) fn check_private_data(data: &[u8], most: usize) -> io::Result<()> {
    if data.len() <= most {
        Ok(())
    } else {
        Err(invalid(format!("the private data may have {most} bytes")))
    }
}

fn no_connections<T>() -> io::Result<T> {
    Err(unsupported("Ultra Ethernet has no connections"))
}

/// Joins a transport's state machines to sockets and memory. Queue pairs are named by their
/// numbers.
pub(super) trait Driver: Send {
    /// Allocates the address of a new queue pair.
    fn create(
        &mut self,
        nic: &mut Nic,
        service: Service,
        shares_receives: bool,
    ) -> io::Result<Destination>;
    /// Follows a change of the queue pair's attributes or state. An error makes the caller undo the
    /// change.
    fn on_modified(&mut self, nic: &mut Nic, number: u32, before: State) -> io::Result<()>;
    fn destroy(&mut self, nic: &mut Nic, number: u32);
    fn post_send(&mut self, nic: &mut Nic, number: u32, send: SendWqe) -> io::Result<()>;
    fn post_receive(&mut self, nic: &mut Nic, number: u32, receive: ReceiveWqe) -> io::Result<()> {
        nic.pair(number).0.receives.push(receive)
    }

    /// Does a bounded amount of the work that is due. If `is_polled`, it may stop at the first
    /// completion and delay the ACK, which then leaves with the application's answer.
    fn progress(&mut self, nic: &mut Nic, is_polled: bool);
    /// Returns when [`Self::progress`] must be called even if no descriptor is ready.
    fn deadline(&self) -> Time;
    /// Appends the descriptors that the progress thread must wait for.
    fn poll_fds(&self, poll_fds: &mut Vec<PollFd>);
    /// Returns how many segments the kernel's TCP has retransmitted for this device.
    fn kernel_retransmissions(&self) -> u64 {
        0
    }
    fn rotate_keys(&mut self, _: Keys) -> io::Result<()> {
        Err(unsupported("only Ultra Ethernet has encryption"))
    }

    fn peek(
        &mut self,
        _: &mut Nic,
        _number: u32,
        _: &ReceiveWqe,
        _claims: bool,
    ) -> io::Result<Option<Completion>> {
        Err(unsupported(
            "only Ultra Ethernet keeps messages that have no receive",
        ))
    }
    fn cancel_receive(&mut self, _: &mut Nic, _number: u32, _id: u64) -> io::Result<bool> {
        Err(unsupported("only Ultra Ethernet can cancel a receive"))
    }

    fn listen(&mut self, _: &mut Nic, _port: (PortSpace, u16)) -> io::Result<u16> {
        no_connections()
    }
    fn stop_listening(&mut self, _: &mut Nic, _port: u16) {}
    /// Starts to connect, and returns the connection's id.
    fn connect(&mut self, _: &mut Nic, _: (PortSpace, SocketAddr), _: Proposal) -> io::Result<u32> {
        no_connections()
    }
    fn accept(&mut self, _: &mut Nic, _id: u32, _: Proposal) -> io::Result<()> {
        no_connections()
    }
    fn reject(&mut self, _: &mut Nic, _id: u32, _data: &[u8]) -> io::Result<()> {
        no_connections()
    }
    fn establish(&mut self, _: &mut Nic, _id: u32) {}
    /// Disconnects a connection.
    fn end(&mut self, _: &mut Nic, _id: u32) {}
    /// Disconnects a connection whose owner is going away.
    fn release(&mut self, nic: &mut Nic, id: u32) {
        self.end(nic, id);
    }
    /// Disconnects a queue pair.
    fn disconnect(&mut self, _: &mut Nic, _number: u32) {}
}

/// Our side of a connection that is being set up.
pub(super) struct Proposal {
    pub parameters: ConnectionParameters,
    /// The queue pair that the connection moves through its states.
    pub queue_pair: Option<u32>,
}

/// A connection request that waits at a listener to be accepted or rejected.
#[derive(Debug)]
pub(super) struct PendingRequest {
    pub id: u32,
    pub peer: SocketAddr,
    pub parameters: ConnectionParameters,
}

/// The requests at a bound port.
#[derive(Default)]
pub(super) struct Backlog {
    /// Whether the port listens. Until then it rejects requests.
    pub is_open: bool,
    pub requests: EventQueue<PendingRequest>,
}

/// The software NIC as a driver sees it: queue pairs by number, listeners by port, and all else.
pub(super) struct Nic {
    pub pairs: FxHashMap<u32, QpContext>,
    pub listeners: FxHashMap<(PortSpace, u16), Backlog>,
    /// The handler of each connection that has a `CmId`, by the connection's id.
    pub handlers: FxHashMap<u32, Box<dyn FnMut(CmEvent) + Send>>,
    pub shared: Shared,
}

impl Nic {
    pub fn pair(&mut self, number: u32) -> (&mut QpContext, &mut Shared) {
        (
            self.pairs
                .get_mut(&number)
                .expect("a queue pair outlives its uses"),
            &mut self.shared,
        )
    }

    /// Picks a random free QPN of 24 bits, clear of the management and multicast numbers.
    pub fn unused_number(&mut self) -> u32 {
        loop {
            let number = self.shared.secure_random.next() & MULTICAST_QPN;
            if (FIRST_QPN..MULTICAST_QPN).contains(&number) && !self.pairs.contains_key(&number) {
                return number;
            }
        }
    }

    /// Queues a request at a listener. Returns false if nobody listens on `port`, or its backlog is
    /// full.
    pub fn queue_request(&mut self, port: (PortSpace, u16), pending: PendingRequest) -> bool {
        let listener = self
            .listeners
            .get_mut(&port)
            .filter(|it| it.is_open && it.requests.len() < BACKLOG);
        self.shared.has_events |= listener.is_some();
        listener.map(|it| it.requests.push(pending)).is_some()
    }

    /// Gives a connection's event to its handler or, without one, to its queue pair.
    pub fn report(&mut self, id: u32, queue_pair: Option<u32>, event: CmEvent) {
        if let Some(handler) = self.handlers.get_mut(&id) {
            return handler(event);
        }
        let event = match event {
            CmEvent::Established(theirs) => ConnectionEvent::Established {
                private_data: theirs.unwrap_or_default().private_data,
            },
            CmEvent::Rejected { private_data, .. } => ConnectionEvent::Rejected { private_data },
            CmEvent::Unreachable => ConnectionEvent::Unreachable,
            CmEvent::Disconnected => ConnectionEvent::Disconnected,
            CmEvent::Replied(_) | CmEvent::TimewaitExit => return,
        };
        if let Some(number) = queue_pair {
            self.pair(number).0.events.push(event);
            self.shared.has_events = true;
        }
    }
}

/// The state of one completion queue.
#[derive(Default)]
pub(super) struct CqContext {
    pub entries: VecDeque<Completion>,
    /// `Some` while the queue is armed, with whether only solicited completions and errors notify.
    pub armed: Option<bool>,
    pub notifications: EventQueue<()>,
}

/// The part of a device that all its queue pairs share.
pub(super) struct Shared {
    pub address: SocketAddr,
    /// The largest RDMA MTU that fits the interface, in bytes.
    pub mtu: u16,
    pub faults: Faults,
    pub regions: Regions,
    pub completions: Slab<CqContext>,
    pub shared_receives: Slab<ReceiveQueue>,
    pub counters: Counters,
    pub secure_random: SecureRandom,
    pub tap: Option<Tap>,
    pub on_first_packet: Option<Box<dyn FnOnce() + Send>>,
    /// Set when a completion or a connection event has been queued, so that sleeping callers must
    /// be woken.
    pub has_events: bool,
    /// Set when [`Driver::poll_fds`] would now give other descriptors or events.
    pub poll_fds_changed: bool,
    opened: Instant,
    serial: u32,
}

impl Shared {
    pub fn new(config: &DeviceConfig, address: SocketAddr) -> io::Result<Self> {
        let overhead = if config.transport == super::Transport::Roce {
            ROCE_OVERHEAD
        } else {
            UET_OVERHEAD
        };
        let room = system::interface_mtu(address.ip())
            .saturating_sub(overhead)
            .clamp(MIN_MTU.into(), MAX_MTU.into());
        Ok(Self {
            address,
            mtu: 1 << room.ilog2(),
            faults: config.faults,
            regions: Regions::default(),
            completions: Slab::new(),
            shared_receives: Slab::new(),
            counters: Counters::default(),
            secure_random: SecureRandom::default(),
            tap: config.capture.as_deref().map(Tap::create).transpose()?,
            on_first_packet: None,
            has_events: false,
            poll_fds_changed: false,
            opened: Instant::now(),
            serial: 0,
        })
    }

    pub fn now(&self) -> Time {
        Time((self.opened.elapsed().as_nanos() as u64).saturating_mul(1000))
    }

    /// Moves the device's clock forward, so that fuzzing can fire timers without waiting.
    #[cfg(all(any(fuzzing, debug_assertions), feature = "cli"))]
    pub fn skip(&mut self, time: std::time::Duration) {
        self.opened -= time;
    }

    pub fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// Returns whether packets are dropped, duplicated or reordered on purpose.
    pub fn has_faults(&self) -> bool {
        self.faults.loss + self.faults.duplication + self.faults.reordering > 0.0
    }

    pub fn check_family(&self, peer: SocketAddr) -> io::Result<()> {
        if peer.is_ipv4() == self.address.is_ipv4()
            && !peer.ip().is_unspecified()
            && peer.port() != 0
        {
            Ok(())
        } else {
            Err(invalid(format!(
                "{peer} cannot be reached from {}",
                self.address.ip()
            )))
        }
    }

    /// Adds a completion to a queue, and notifies if the queue is armed for it.
    pub fn complete(&mut self, queue: usize, completion: Completion, solicited: bool) {
        let queue = &mut self.completions[queue];
        queue.entries.push_back(completion);
        if queue
            .armed
            .take_if(|solicited_only| {
                !*solicited_only || solicited || completion.status != Status::Success
            })
            .is_some()
        {
            queue.notifications.push(());
        }
        self.has_events = true;
    }
}
