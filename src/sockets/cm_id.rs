//! Connections as librdmacm has them: they outlive their queue pair, need none, and report to a handler.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::connection::check_unconnected;
use super::engine::{
    Handle, MAX_RETRIES, Nic, Proposal, QpContext, READ_DEPTH, RNR_RETRY_FOREVER, invalid,
};
use super::{ConnectRequest, Device, PortSpace, QueuePair};

/// What one end tells the other when they connect (`rdma_conn_param`). iWARP carries only the
/// private data and the two read depths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionParameters {
    /// Bytes for the other end's application. RoCE pads them with zeros.
    pub private_data: Vec<u8>,
    /// The number of this end's queue pair.
    pub queue_pair: u32,
    /// The Q_Key of that queue pair, in [`PortSpace::Udp`].
    pub queue_key: u32,
    /// The first PSN that this end expects. It has 24 bits.
    pub receive_psn: u32,
    /// The path MTU in bytes. The end that connects chooses it.
    pub mtu: u16,
    /// The reads and atomics that this end serves at once.
    pub responder_resources: u8,
    /// The reads and atomics that this end has outstanding at once.
    pub initiator_depth: u8,
    /// The ACK timeouts in a row that both ends should survive. The end that connects chooses it.
    pub retries: u8,
    /// The retries that the other end should make after RNR NAKs.
    pub not_ready_retries: u8,
    /// Whether this end says that it has end-to-end flow control.
    pub flow_control: bool,
    /// Whether this end receives into a shared queue.
    pub shared_receives: bool,
    /// The CM port of the end that connects.
    pub port: u16,
}

impl ConnectionParameters {
    /// Returns the parameters that follow from a queue pair's attributes.
    pub(super) fn of(pair: &QpContext, private_data: &[u8], random: u32) -> Self {
        Self {
            private_data: private_data.to_vec(),
            queue_pair: pair.address.queue_pair,
            receive_psn: random >> 8,
            mtu: pair.attributes.mtu,
            responder_resources: READ_DEPTH,
            initiator_depth: pair.attributes.read_depth,
            retries: pair.attributes.retries.min(MAX_RETRIES),
            not_ready_retries: pair.attributes.not_ready_retries.min(RNR_RETRY_FOREVER),
            shared_receives: pair.shared_receives.is_some(),
            ..Self::default()
        }
    }
}

/// An event of a [`CmId`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CmEvent {
    /// The listener has accepted a request without a queue pair. Make your own ready, and call
    /// [`CmId::establish`].
    Replied(ConnectionParameters),
    /// The connection is established. The end that connected gets the other's parameters.
    Established(Option<ConnectionParameters>),
    /// Nobody listens there, or the listener refused.
    #[non_exhaustive]
    Rejected {
        /// On RoCE, the reason of the REJ or the status of the SIDR_REP.
        reason: u16,
        /// The private data that came with the refusal.
        private_data: Vec<u8>,
    },
    /// The peer did not answer in time.
    Unreachable,
    /// One of the two ends has disconnected.
    Disconnected,
    /// On RoCE, late packets of the connection have had time to die out.
    TimewaitExit,
}

/// One end of a connection, or of a look-up in [`PortSpace::Udp`]. Dropping it disconnects.
///
/// Its handler runs under the device's lock, so it must not call the device or drop what was made
/// from it.
#[derive(Debug)]
pub struct CmId {
    handle: Arc<Handle>,
    id: u32,
}

/// Checks the parameters, and joins them with the queue pair that the connection is to move.
fn proposal(
    (handle, nic): (&Arc<Handle>, &mut Nic),
    pair: Option<&QueuePair>,
    ours: &ConnectionParameters,
) -> io::Result<Proposal> {
    let mut parameters = ours.clone();
    if let Some(pair) = pair {
        if !Arc::ptr_eq(handle, &pair.handle) {
            return Err(invalid("the queue pair belongs to another device"));
        }
        check_unconnected(nic, pair.number())?;
        parameters.queue_pair = pair.number();
    }
    if ours.responder_resources.max(ours.initiator_depth) > READ_DEPTH {
        return Err(invalid("a read depth may be at most 16"));
    }
    if (ours.queue_pair | ours.receive_psn) >> 24 != 0
        || ours.retries.max(ours.not_ready_retries) > MAX_RETRIES
    {
        return Err(invalid(
            "a QPN and a PSN have 24 bits, and a retry count has 3",
        ));
    }
    Ok(Proposal {
        parameters,
        queue_pair: pair.map(QueuePair::number),
    })
}

impl Device {
    /// Starts to connect to a listener. The connection makes `pair` ready to send. Without one, which
    /// only RoCE allows, the caller moves the queue pair that `ours` names through its states.
    pub fn connect(
        &self,
        (space, listener): (PortSpace, SocketAddr),
        pair: Option<&QueuePair>,
        ours: &ConnectionParameters,
        handler: impl FnMut(CmEvent) + Send + 'static,
    ) -> io::Result<CmId> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        nic.shared.check_family(listener)?;
        let proposal = proposal((&self.handle, nic), pair, ours)?;
        let id = driver.connect(nic, (space, listener), proposal)?;
        nic.handlers.insert(id, Box::new(handler));
        Ok(CmId {
            handle: self.handle.clone(),
            id,
        })
    }

    /// Disconnects every [`CmId`] and ends its events, as a kernel does for a process that exits.
    pub fn disconnect_all(&self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        for id in std::mem::take(&mut nic.handlers).into_keys() {
            driver.release(nic, id);
        }
    }
}

impl ConnectRequest {
    /// Accepts the request. The arguments are those of [`Device::connect`]. After an error the request
    /// is still open.
    pub fn accept_with(
        &mut self,
        pair: Option<&QueuePair>,
        ours: &ConnectionParameters,
        handler: impl FnMut(CmEvent) + Send + 'static,
    ) -> io::Result<CmId> {
        if self.is_answered {
            return Err(invalid("the request has been accepted already"));
        }
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let proposal = proposal((&self.handle, nic), pair, ours)?;
        let id = self.pending.id;
        nic.handlers.insert(id, Box::new(handler));
        driver
            .accept(nic, id, proposal)
            .inspect_err(|_| _ = nic.handlers.remove(&id))?;
        self.is_answered = true;
        Ok(CmId {
            handle: self.handle.clone(),
            id,
        })
    }
}

impl CmId {
    /// Completes the connection: after [`CmEvent::Replied`], or at the end that accepted if data has
    /// come before the peer's last word.
    pub fn establish(&self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        driver.establish(nic, self.id);
    }

    /// Ends the connection. Both ends get [`CmEvent::Disconnected`].
    pub fn disconnect(&self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        driver.end(nic, self.id);
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        nic.handlers.remove(&self.id);
        driver.release(nic, self.id);
    }
}
