//! Listening, connecting and accepting: InfiniBand's CM on RoCE, and MPA on iWARP.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::engine::{Backlog, Handle, Nic, PendingRequest, Proposal, invalid};
use super::{ConnectionParameters, Device, QueuePair, Service, State};

/// A set of ports, as in librdmacm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortSpace {
    /// Ports that take reliable connections.
    Tcp,
    /// Ports that answer with the address of a UD queue pair. Only RoCE has them.
    Udp,
}

/// An event in the life of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionEvent {
    /// The connection is established.
    #[non_exhaustive]
    Established {
        /// The listener's private data, at the end that connected. RoCE pads it with zeros.
        private_data: Vec<u8>,
    },
    /// Nobody listens there, or the listener refused.
    #[non_exhaustive]
    Rejected {
        /// The private data that the listener sent with its refusal.
        private_data: Vec<u8>,
    },
    /// The peer did not answer in time.
    Unreachable,
    /// One of the two ends has disconnected.
    Disconnected,
}

/// A port that accepts connection requests. Dropping it rejects those that are pending.
#[derive(Debug)]
pub struct Listener {
    handle: Arc<Handle>,
    port: (PortSpace, u16),
}

/// A peer's request to connect. Dropping it rejects the request.
#[derive(Debug)]
pub struct ConnectRequest {
    pub(super) handle: Arc<Handle>,
    pub(super) pending: PendingRequest,
    pub(super) is_answered: bool,
}

impl Device {
    /// Listens on `port` at the device's address, where 0 takes any free port. RoCE's ports belong
    /// to its CM, and iWARP's are TCP ports.
    pub fn listen(&self, port: u16) -> io::Result<Listener> {
        self.add_listener((PortSpace::Tcp, port), true)
    }

    /// Takes a port like [`Self::listen`], but rejects requests until [`Listener::start`].
    pub fn bind(&self, space: PortSpace, port: u16) -> io::Result<Listener> {
        self.add_listener((space, port), false)
    }

    fn add_listener(&self, wanted: (PortSpace, u16), is_open: bool) -> io::Result<Listener> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let port = (wanted.0, driver.listen(nic, wanted)?);
        nic.listeners.insert(
            port,
            Backlog {
                is_open,
                ..Backlog::default()
            },
        );
        Ok(Listener {
            handle: self.handle.clone(),
            port,
        })
    }
}

impl Listener {
    /// The port that peers connect to.
    pub fn port(&self) -> u16 {
        self.port.1
    }

    /// Starts to take requests, and calls `handler` whenever one is added. It runs under the device's
    /// lock, so it must not call the device.
    pub fn start(&self, handler: impl FnMut() + Send + 'static) {
        let mut engine = self.handle.lock();
        let backlog = engine.nic.listeners.entry(self.port).or_default();
        backlog.is_open = true;
        backlog.requests.set_handler(Box::new(handler));
    }

    /// Returns the next connection request, or `None` after `timeout`.
    pub fn next_request(&self, timeout: Duration) -> Option<ConnectRequest> {
        let pending = self.handle.sleep(timeout, |nic| {
            nic.listeners.get_mut(&self.port)?.requests.pop()
        })?;
        Some(ConnectRequest {
            handle: self.handle.clone(),
            pending,
            is_answered: false,
        })
    }

    /// Returns a descriptor that is readable while a request is pending. Poll it, and do not read
    /// it.
    pub fn request_fd(&self) -> io::Result<OwnedFd> {
        self.handle
            .lock()
            .nic
            .listeners
            .entry(self.port)
            .or_default()
            .requests
            .descriptor()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let mut waiting = nic
            .listeners
            .remove(&self.port)
            .unwrap_or_default()
            .requests;
        while let Some(pending) = waiting.pop() {
            // A rejection without private data cannot fail.
            let _ = driver.reject(nic, pending.id, &[]);
        }
        driver.stop_listening(nic, self.port.1);
    }
}

impl ConnectRequest {
    /// The address of the peer that asks to connect.
    pub fn peer(&self) -> SocketAddr {
        self.pending.peer
    }

    /// The private data of the request. RoCE pads it with zeros to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.pending.parameters.private_data
    }

    /// What the peer has told of its end.
    pub fn parameters(&self) -> &ConnectionParameters {
        &self.pending.parameters
    }

    /// Accepts the request, and makes `pair` ready to send to the peer. The private data may have
    /// 196 bytes on RoCE, and 508 on iWARP.
    pub fn accept(mut self, pair: &QueuePair, private_data: &[u8]) -> io::Result<()> {
        if !Arc::ptr_eq(&self.handle, &pair.handle) {
            return Err(invalid("the queue pair belongs to another device"));
        }
        let mut engine = pair.handle.lock();
        let (nic, driver) = engine.parts();
        let mut proposal = propose(nic, pair.number(), private_data)?;
        let ours = &mut proposal.parameters;
        ours.responder_resources = ours
            .responder_resources
            .min(self.pending.parameters.initiator_depth);
        driver.accept(nic, self.pending.id, proposal)?;
        self.is_answered = true;
        Ok(())
    }

    /// Rejects the request. The private data may have 148 bytes on RoCE, and 508 on iWARP.
    pub fn reject(mut self, private_data: &[u8]) -> io::Result<()> {
        self.refuse(private_data)
    }

    fn refuse(&mut self, private_data: &[u8]) -> io::Result<()> {
        if self.is_answered {
            return Err(invalid("the request has been accepted already"));
        }
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        driver
            .reject(nic, self.pending.id, private_data)
            .map(|()| self.is_answered = true)
    }
}

impl Drop for ConnectRequest {
    fn drop(&mut self) {
        if !self.is_answered {
            let _ = self.refuse(&[]);
        }
    }
}

fn propose(nic: &mut Nic, number: u32, private_data: &[u8]) -> io::Result<Proposal> {
    check_unconnected(nic, number)?;
    let (pair, shared) = nic.pair(number);
    Ok(Proposal {
        parameters: ConnectionParameters::of(pair, private_data, shared.secure_random.next()),
        queue_pair: Some(number),
    })
}

pub(super) fn check_unconnected(nic: &mut Nic, number: u32) -> io::Result<()> {
    match nic.pair(number).0 {
        pair if pair.service == Service::ReliableConnection && pair.state == State::Init => Ok(()),
        _ => Err(invalid(
            "connecting takes a reliable connection's queue pair in its init state",
        )),
    }
}

impl QueuePair {
    /// Connects to a [`Listener`], and returns its private data. `private_data` may have 56 bytes
    /// on RoCE, and 508 on iWARP.
    pub fn connect(&self, listener: SocketAddr, private_data: &[u8]) -> io::Result<Vec<u8>> {
        self.start_connecting(listener, private_data)?;
        match self.next_event(Duration::MAX) {
            Some(ConnectionEvent::Established { private_data }) => Ok(private_data),
            Some(ConnectionEvent::Rejected { .. }) => Err(io::ErrorKind::ConnectionRefused.into()),
            _ => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    /// Starts to connect like [`Self::connect`], but returns at once. A [`ConnectionEvent`] reports
    /// the outcome.
    pub fn start_connecting(&self, listener: SocketAddr, private_data: &[u8]) -> io::Result<()> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let proposal = propose(nic, self.number(), private_data)?;
        nic.shared.check_family(listener)?;
        driver
            .connect(nic, (PortSpace::Tcp, listener), proposal)
            .map(drop)
    }

    /// Ends a connection. The queue pair goes to its error state, and both ends get an event.
    pub fn disconnect(&self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        driver.disconnect(nic, self.number());
    }

    /// Returns the next event of the connection, or `None` after `timeout`.
    pub fn next_event(&self, timeout: Duration) -> Option<ConnectionEvent> {
        self.handle
            .sleep(timeout, |nic| nic.pair(self.number()).0.events.pop())
    }

    /// Returns a descriptor that is readable while an event is pending. Poll it, and do not read
    /// it.
    pub fn event_fd(&self) -> io::Result<OwnedFd> {
        self.with(|pair| pair.events.descriptor())
    }
}
