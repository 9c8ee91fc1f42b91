//! The state and the posted work queue elements (WQEs) of a queue pair, for any transport.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use super::{EventQueue, IoVec, MIN_MTU, Nic, Regions, SgList, Shared, full, invalid};
use crate::shared::transport::ib::Place;
use crate::sockets::{
    Access, AsyncEvent, Attributes, Completion, ConnectionEvent, Destination, Operation,
    ReceiveRequest, Remote, SendRequest, Service, State, Status, Work,
};

/// The most reads and atomics outstanding, which is as many as the InfiniBand responder remembers.
pub(in crate::sockets) const READ_DEPTH: u8 = 16;
/// The highest retry count, which has three bits in verbs and in the CM.
pub(in crate::sockets) const MAX_RETRIES: u8 = 7;
/// The RNR retry count that stands for no limit.
pub(in crate::sockets) const RNR_RETRY_FOREVER: u8 = 7;
/// The key by which a transport names the bytes of a send WQE. No region has it. The address has
/// the WQE's serial number in its upper half, and the offset in its lower.
const SENDING: u32 = 1 << 31;
/// The name by which a transport addresses the receive WQE that it is filling.
pub(in crate::sockets) const RECEIVING: Place = Place {
    key: SENDING + 1,
    address: 0,
};

/// A posted `SendRequest`, whose memory has been checked.
pub(in crate::sockets) struct SendWqe {
    pub id: u64,
    pub operation: Operation,
    pub buffer: SgList,
    pub immediate: Option<u64>,
    pub signaled: bool,
    pub solicited: bool,
    pub fenced: bool,
    pub to: Option<Destination>,
    pub tag: Option<u64>,
}

impl SendWqe {
    pub fn new(request: &SendRequest<'_>, regions: &Regions, domain: u32) -> io::Result<Self> {
        let SendRequest {
            id,
            operation,
            slices,
            inline,
            immediate,
            signaled,
            solicited,
            fenced,
            to,
            tag,
        } = *request;
        let needs = if operation.fetches() {
            Access::LOCAL_WRITE
        } else {
            Access::NONE
        };
        let buffer = match inline {
            [] => SgList::new(slices, regions, domain, needs)?,
            _ if slices.is_empty() && !operation.fetches() => SgList::inline(inline)?,
            _ => {
                return Err(invalid(
                    "inline bytes are for a send or write without slices",
                ));
            }
        };
        if matches!(operation.work(), Work::FetchAdd | Work::CompareSwap) && buffer.length != 8 {
            return Err(invalid("the result of this atomic takes 8 bytes"));
        }
        if (immediate.is_some() && operation.fetches())
            || (tag.is_some() && operation != Operation::Send)
        {
            return Err(invalid(
                "an immediate goes with a send or write, and a tag with a send",
            ));
        }
        Ok(Self {
            id,
            operation,
            buffer,
            immediate,
            signaled,
            solicited,
            fenced,
            to,
            tag,
        })
    }
}

/// A posted `ReceiveRequest`, whose memory has been checked.
pub(in crate::sockets) struct ReceiveWqe {
    pub id: u64,
    pub buffer: SgList,
    /// The tag to match, and the mask of its bits that are ignored.
    pub tag: Option<(u64, u64)>,
    pub from: Option<Destination>,
    pub claimed: Option<u64>,
}

impl ReceiveWqe {
    pub fn new(request: &ReceiveRequest<'_>, regions: &Regions, domain: u32) -> io::Result<Self> {
        let buffer = SgList::new(request.slices, regions, domain, Access::LOCAL_WRITE)?;
        Ok(Self {
            id: request.id,
            buffer,
            tag: request.tag.map(|tag| (tag, request.ignored)),
            from: request.from,
            claimed: request.claimed,
        })
    }
}

/// The receive queue of a queue pair, or an SRQ.
pub(in crate::sockets) struct ReceiveQueue {
    pub domain: u32,
    pub depth: u32,
    waiting: VecDeque<ReceiveWqe>,
    /// The armed limit of an SRQ, and the handler to call when fewer receives are left.
    pub limit: Option<(u32, Box<dyn FnOnce() + Send>)>,
}

impl ReceiveQueue {
    pub fn new(domain: u32, depth: u32) -> Self {
        Self {
            domain,
            depth,
            waiting: VecDeque::new(),
            limit: None,
        }
    }

    pub fn push(&mut self, receive: ReceiveWqe) -> io::Result<()> {
        if self.waiting.len() >= self.depth as usize {
            return Err(full("receive"));
        }
        self.waiting.push_back(receive);
        Ok(())
    }
}

/// The queue pair context: its attributes, its queues and its connection events.
pub(in crate::sockets) struct QpContext {
    pub address: Destination,
    pub service: Service,
    pub state: State,
    pub attributes: Attributes,
    /// The index of the send CQ in `Shared::completions`.
    pub send_completions: usize,
    pub receive_completions: usize,
    pub send_depth: u32,
    pub sends: VecDeque<SendWqe>,
    /// The serial number of the oldest WQE in `sends`.
    first_send: u32,
    pub receives: ReceiveQueue,
    pub shared_receives: Option<usize>,
    /// The receive WQE that the transport is filling.
    pub receiving: Option<ReceiveWqe>,
    pub events: EventQueue<ConnectionEvent>,
    pub async_handler: Option<Box<dyn FnMut(AsyncEvent) + Send>>,
    /// The asynchronous events since the last reset, as each is raised only once.
    raised: Vec<AsyncEvent>,
    /// The peers' writes and reads that have been carried out.
    pub remote_accesses: [u64; 2],
}

impl QpContext {
    pub fn new(
        address: Destination,
        service: Service,
        receives: ReceiveQueue,
        nic: &mut Nic,
    ) -> Self {
        let attributes = Attributes {
            access: Access::ALL,
            peer: None,
            receive_psn: 0,
            mtu: nic.shared.mtu,
            send_psn: nic.shared.secure_random.next() >> 8,
            timeout: Duration::from_millis(268),
            retries: MAX_RETRIES,
            not_ready_retries: RNR_RETRY_FOREVER,
            not_ready_delay: Duration::from_micros(640),
            read_depth: READ_DEPTH,
            queue_key: 0,
        };
        Self {
            address,
            service,
            state: State::Init,
            attributes,
            send_completions: 0,
            receive_completions: 0,
            send_depth: 0,
            sends: VecDeque::new(),
            first_send: 0,
            receives,
            shared_receives: None,
            receiving: None,
            events: EventQueue::default(),
            async_handler: None,
            raised: Vec::new(),
            remote_accesses: [0; 2],
        }
    }

    pub fn is_connected(&self) -> bool {
        matches!(
            self.service,
            Service::ReliableConnection | Service::UnreliableConnection
        )
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.state, State::ReadyToReceive | State::ReadyToSend)
    }

    /// Checks that the queue pair may go to the state `to` with the attributes `new`.
    pub fn check_change(&self, to: State, new: &Attributes, shared: &Shared) -> io::Result<()> {
        use State::{Error, Init, ReadyToReceive, ReadyToSend, Reset};
        let from = self.state;
        let old = &self.attributes;
        let keeps_path =
            (new.peer, new.receive_psn, new.mtu) == (old.peer, old.receive_psn, old.mtu);
        let cause = match (from, to) {
            (_, Error | Reset) => return Ok(()),
            _ if !new.mtu.is_power_of_two() || !(MIN_MTU..=shared.mtu).contains(&new.mtu) => {
                format!("the MTU must be a power of two from 256 to {}", shared.mtu)
            }
            _ if (new.send_psn | new.receive_psn) >> 24 != 0 => "a PSN has 24 bits".into(),
            _ if !(1..=READ_DEPTH).contains(&new.read_depth) => {
                "the read depth must be from 1 to 16".into()
            }
            (Reset | Init, Init) => return Ok(()),
            (Init, ReadyToReceive) if !self.is_connected() => return Ok(()),
            (Init, ReadyToReceive) => match new.peer {
                Some(peer) => return shared.check_family(peer.address),
                None => "a connection needs its peer".into(),
            },
            (ReadyToReceive, ReadyToSend) if keeps_path => return Ok(()),
            (ReadyToSend, ReadyToSend) if keeps_path && new.send_psn == old.send_psn => {
                return Ok(());
            }
            (ReadyToReceive | ReadyToSend, ReadyToSend) => {
                "the peer, the MTU and the PSNs are fixed by now".into()
            }
            _ => format!("a queue pair cannot go from {from:?} to {to:?}"),
        };
        Err(invalid(cause))
    }

    /// Returns the transport's name for the bytes of `sends[index]`.
    pub fn place_of_send(&self, index: usize) -> Place {
        Place {
            key: SENDING,
            address: u64::from(self.first_send.wrapping_add(index as u32)) << 32,
        }
    }

    pub fn send_at(&self, place: Place) -> Option<&SendWqe> {
        let index = ((place.address >> 32) as u32).wrapping_sub(self.first_send);
        self.sends
            .get(index as usize)
            .filter(|_| place.key == SENDING)
    }

    /// Moves the next receive WQE to `receiving`, and returns its length in bytes.
    pub fn take_receive(&mut self, shared: &mut Shared) -> Option<u32> {
        let queue = self.shared_receives.map_or(&mut self.receives, |index| {
            &mut shared.shared_receives[index]
        });
        let receive = queue.waiting.pop_front()?;
        if let Some((_, handler)) = queue
            .limit
            .take_if(|(limit, _)| queue.waiting.len() < *limit as usize)
        {
            handler();
        }
        Some(self.receiving.insert(receive).buffer.length)
    }

    /// Returns the memory that a peer names, if both the region and the queue pair grant `needs`.
    pub fn remote_memory<'a>(
        &self,
        regions: &'a Regions,
        place: Place,
        length: usize,
        needs: Access,
    ) -> Option<IoVec<'a>> {
        let at = Remote {
            key: place.key,
            address: place.address,
        };
        regions
            .find(self.receives.domain, at, length, needs)
            .filter(|_| self.attributes.access.contains(needs))
    }

    /// Calls `each` for every part of the memory that the transport names. Returns false if the
    /// memory has been deregistered.
    pub fn visit<'a>(
        &'a self,
        regions: &'a Regions,
        (place, length): (Place, usize),
        is_writing: bool,
        each: impl FnMut(IoVec<'a>),
    ) -> bool {
        let buffer = match place.key {
            _ if length == 0 => return true,
            SENDING => self.send_at(place).map(|send| &send.buffer),
            key if key == RECEIVING.key => self.receiving.as_ref().map(|receive| &receive.buffer),
            _ => {
                let needs = if is_writing {
                    Access::REMOTE_WRITE
                } else {
                    Access::REMOTE_READ
                };
                return self
                    .remote_memory(regions, place, length, needs)
                    .map(each)
                    .is_some();
            }
        };
        let buffer = buffer.filter(|buffer| buffer.is_writable() == is_writing);
        buffer.is_some_and(|buffer| {
            buffer.visit(regions, place.address as u32 as usize, length, each)
        })
    }

    pub fn store(&self, regions: &Regions, place: Place, mut bytes: &[u8]) -> bool {
        self.visit(regions, (place, bytes.len()), true, |piece| {
            piece.fill(&mut bytes)
        })
    }

    pub fn report_send(&self, shared: &mut Shared, send: &SendWqe, status: Status) {
        if send.signaled || status != Status::Success {
            let work = send.operation.work();
            let number = self.address.queue_pair;
            let completion = Completion::new(send.id, work, status, send.buffer.length, number);
            shared.complete(self.send_completions, completion, false);
        }
    }

    /// Completes the oldest send WQE.
    pub fn finish_send(&mut self, shared: &mut Shared, status: Status) {
        if let Some(send) = self.sends.pop_front() {
            self.first_send = self.first_send.wrapping_add(1);
            self.report_send(shared, &send, status);
        }
    }

    /// Builds the completion of a receive, to which the caller may add.
    pub fn received(&self, receive: &ReceiveWqe, status: Status, length: u32) -> Completion {
        Completion::new(
            receive.id,
            Work::Receive,
            status,
            length,
            self.address.queue_pair,
        )
    }

    /// Enters the error state. The oldest send and the receive being filled complete with the given
    /// statuses, and the other WQEs are flushed.
    pub fn fail(&mut self, shared: &mut Shared, send: Status, receive: Status) {
        self.state = State::Error;
        self.finish_send(shared, send);
        if let Some(receiving) = self.receiving.take() {
            shared.complete(
                self.receive_completions,
                self.received(&receiving, receive, 0),
                false,
            );
        }
        while !self.sends.is_empty() {
            self.finish_send(shared, Status::Flushed);
        }
        while let Some(waiting) = self.receives.waiting.pop_front() {
            shared.complete(
                self.receive_completions,
                self.received(&waiting, Status::Flushed, 0),
                false,
            );
        }
        if self.shared_receives.is_some() {
            self.raise(AsyncEvent::LastWqeReached);
        }
    }

    pub fn raise(&mut self, event: AsyncEvent) {
        if !self.raised.contains(&event) {
            self.raised.push(event);
            self.async_handler
                .iter_mut()
                .for_each(|handler| handler(event));
        }
    }

    pub fn flush(&mut self, shared: &mut Shared) {
        self.fail(shared, Status::Flushed, Status::Flushed);
    }

    /// Discards the WQEs, the pending events and the unpolled completions.
    pub fn discard_work(&mut self, shared: &mut Shared) {
        self.sends.clear();
        self.receives.waiting.clear();
        self.receiving = None;
        self.raised.clear();
        while self.events.pop().is_some() {}
        for queue in [self.send_completions, self.receive_completions] {
            shared.completions[queue]
                .entries
                .retain(|entry| entry.queue_pair != self.address.queue_pair);
        }
    }
}
