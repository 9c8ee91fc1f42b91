//! Creating queue pairs, changing their states, and posting work requests to them.

use std::io;
use std::sync::Arc;

use super::engine::{
    Handle, QpContext, ReceiveQueue, ReceiveWqe, SendWqe, full, invalid, unsupported,
};
use super::{
    Attributes, Completion, CompletionQueue, Destination, ProtectionDomain, ReceiveRequest,
    SendRequest, Service, SharedReceiveQueue, State,
};

/// The default capacity of a send or receive queue, in work requests.
const DEFAULT_DEPTH: u32 = 1024;

/// The settings with which a queue pair is created.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueuePairConfig {
    /// The service type, which the device's transport must support.
    pub service: Service,
    /// The completion queue for send requests.
    pub send_completions: CompletionQueue,
    /// The completion queue for receive requests.
    pub receive_completions: CompletionQueue,
    /// The capacity of the send queue, in work requests. The default is 1,024.
    pub send_depth: u32,
    /// The capacity of the receive queue, in work requests. The default is 1,024.
    pub receive_depth: u32,
    /// A shared receive queue to use in place of the queue pair's own. Ultra Ethernet does not
    /// support it.
    pub shared_receives: Option<SharedReceiveQueue>,
}

impl QueuePairConfig {
    /// Returns the default settings. The two completion queues may be the same.
    pub fn new(service: Service, sends: &CompletionQueue, receives: &CompletionQueue) -> Self {
        Self {
            service,
            send_completions: sends.clone(),
            receive_completions: receives.clone(),
            send_depth: DEFAULT_DEPTH,
            receive_depth: DEFAULT_DEPTH,
            shared_receives: None,
        }
    }
}

/// An asynchronous event of a queue pair: one that no completion reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsyncEvent {
    /// On RoCE, a connection's first packet has come while it is only ready to receive.
    CommunicationEstablished,
    /// On RoCE, a peer's request broke the rights to memory, and the queue pair has failed.
    AccessError,
    /// On RoCE, a peer's request was invalid, and the queue pair has failed.
    RequestError,
    /// The queue pair has failed, and will take no more receives from its shared queue.
    LastWqeReached,
}

/// A send queue and a receive queue. Dropping it disconnects, and discards its work requests and
/// unpolled completions.
#[derive(Debug)]
pub struct QueuePair {
    pub(super) handle: Arc<Handle>,
    number: u32,
    /// The configuration holds the completion queues and the shared receive queue alive.
    _config: QueuePairConfig,
}

impl ProtectionDomain {
    /// Creates a queue pair in [`State::Init`].
    pub fn queue_pair(&self, config: &QueuePairConfig) -> io::Result<QueuePair> {
        let sends = &config.send_completions.0;
        let receives = &config.receive_completions.0;
        let shared_receives = config.shared_receives.as_ref().map(|queue| &queue.0);
        if ![sends, receives]
            .into_iter()
            .chain(shared_receives)
            .all(|it| Arc::ptr_eq(&it.handle, &self.handle))
        {
            return Err(invalid("the queues belong to another device"));
        }
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let address = driver.create(nic, config.service, shared_receives.is_some())?;
        let mut pair = QpContext::new(
            address,
            config.service,
            ReceiveQueue::new(self.number, config.receive_depth),
            nic,
        );
        pair.send_completions = sends.index;
        pair.receive_completions = receives.index;
        pair.send_depth = config.send_depth;
        pair.shared_receives = shared_receives.map(|queue| queue.index);
        nic.pairs.insert(address.queue_pair, pair);
        Ok(QueuePair {
            handle: self.handle.clone(),
            number: address.queue_pair,
            _config: config.clone(),
        })
    }
}

impl QueuePair {
    /// The queue pair number (QPN), which is unique on its device.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The address by which a peer reaches this queue pair.
    pub fn destination(&self) -> Destination {
        self.with(|pair| Destination {
            queue_key: pair.attributes.queue_key,
            ..pair.address
        })
    }

    /// The current state of the queue pair.
    pub fn state(&self) -> State {
        self.with(|pair| pair.state)
    }

    /// The current attributes, which can be changed and passed to [`Self::modify`].
    pub fn attributes(&self) -> Attributes {
        self.with(|pair| pair.attributes)
    }

    /// Calls `handler` for each asynchronous event. It runs under the device's lock, so it must not call
    /// the device.
    pub fn on_async_event(&self, handler: impl FnMut(AsyncEvent) + Send + 'static) {
        self.with(|pair| pair.async_handler = Some(Box::new(handler)));
    }

    /// Returns how many writes and how many reads of its peers an Ultra Ethernet queue pair has carried
    /// out. An atomic is a read if it fetches, and else a write.
    pub fn remote_accesses(&self) -> [u64; 2] {
        self.with(|pair| pair.remote_accesses)
    }

    /// Finds the oldest Ultra Ethernet message that `request` would match, and describes it as a
    /// completion. With `claims`, only a receive whose `claimed` is the completion's `id` can take it.
    pub fn peek(
        &self,
        request: ReceiveRequest<'_>,
        claims: bool,
    ) -> io::Result<Option<Completion>> {
        let mut engine = self.handle.lock();
        engine.progress(true);
        let (nic, driver) = engine.parts();
        let (pair, shared) = nic.pair(self.number);
        let receive = ReceiveWqe::new(&request, &shared.regions, pair.receives.domain)?;
        driver.peek(nic, self.number, &receive, claims)
    }

    /// Withdraws an Ultra Ethernet receive that has matched no message, and returns whether there was
    /// one with this `id`. It completes as flushed.
    pub fn cancel_receive(&self, id: u64) -> io::Result<bool> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        driver.cancel_receive(nic, self.number, id)
    }

    pub(super) fn with<T>(&self, look: impl FnOnce(&mut QpContext) -> T) -> T {
        look(self.handle.lock().nic.pair(self.number).0)
    }

    /// Sets the attributes and the state. `state` may be the current state, the next one, `Error`
    /// or `Reset`. An iWARP queue pair leaves `Init` only by connecting.
    pub fn modify(&self, state: State, attributes: &Attributes) -> io::Result<()> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let (pair, shared) = nic.pair(self.number);
        pair.check_change(state, attributes, shared)?;
        let old_state = pair.state;
        let old_attributes = pair.attributes;
        pair.state = state;
        pair.attributes = *attributes;
        let outcome = driver.on_modified(nic, self.number, old_state);
        let (pair, shared) = nic.pair(self.number);
        match state {
            _ if outcome.is_err() => {
                pair.state = old_state;
                pair.attributes = old_attributes;
            }
            State::Error => pair.flush(shared),
            State::Reset => {
                // The driver may have disconnected, which leaves the queue pair in its error state.
                pair.state = State::Reset;
                pair.discard_work(shared);
            }
            _ => {}
        }
        outcome
    }

    /// Takes a RoCE connection from `Init` to `ReadyToSend`, given what its peer has told out of band.
    pub fn establish(&self, peer: Destination, peer_psn: u32) -> io::Result<()> {
        let attributes = Attributes {
            peer: Some(peer),
            receive_psn: peer_psn,
            ..self.attributes()
        };
        self.modify(State::ReadyToReceive, &attributes)?;
        self.modify(State::ReadyToSend, &attributes)
    }

    /// Takes a datagram queue pair from `Init` to `ReadyToSend`.
    pub fn activate(&self) -> io::Result<()> {
        self.modify(State::ReadyToReceive, &self.attributes())?;
        self.modify(State::ReadyToSend, &self.attributes())
    }

    /// Posts a work request to the send queue. It is refused if a slice is not registered in this
    /// domain with the rights that the operation needs.
    pub fn post_send(&self, request: SendRequest<'_>) -> io::Result<()> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let (pair, shared) = nic.pair(self.number);
        let send = SendWqe::new(&request, &shared.regions, pair.receives.domain)?;
        match pair.state {
            State::Error => {
                pair.sends.push_back(send);
                pair.flush(shared);
                Ok(())
            }
            State::ReadyToSend if pair.sends.len() >= pair.send_depth as usize => Err(full("send")),
            State::ReadyToSend if pair.is_connected() != request.to.is_none() => Err(invalid(
                "a datagram needs a destination, and a connection takes none",
            )),
            State::ReadyToSend => driver.post_send(nic, self.number, send),
            _ => Err(invalid("the queue pair is not ready to send")),
        }
    }

    /// Posts a work request to the receive queue.
    pub fn post_receive(&self, request: ReceiveRequest<'_>) -> io::Result<()> {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        let (pair, shared) = nic.pair(self.number);
        let receive = ReceiveWqe::new(&request, &shared.regions, pair.receives.domain)?;
        let can_match = matches!(
            pair.service,
            Service::ReliableDatagram | Service::OrderedDatagram
        );
        match pair.state {
            _ if pair.shared_receives.is_some() => {
                Err(invalid("its receives come from a shared queue"))
            }
            _ if !can_match
                && (request.tag.is_some()
                    || request.from.is_some()
                    || request.claimed.is_some()) =>
            {
                Err(unsupported("only Ultra Ethernet matches tags and senders"))
            }
            State::Reset => Err(invalid("the queue pair is in its reset state")),
            State::Error => pair.receives.push(receive).map(|()| pair.flush(shared)),
            _ => driver.post_receive(nic, self.number, receive),
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let mut engine = self.handle.lock();
        let (nic, driver) = engine.parts();
        driver.destroy(nic, self.number);
        let (pair, shared) = nic.pair(self.number);
        pair.discard_work(shared);
        nic.pairs.remove(&self.number);
    }
}
