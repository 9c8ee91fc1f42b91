//! A domain's outstanding requests. All of them complete in one `rdmalab::verbs` queue, from which
//! they move to the program's queues and counters.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdmalab::verbs::{
    Completion, CompletionQueue, MemoryRegion, ProtectionDomain, QueuePair, Status, Work,
};

use super::FI_ADDR_NOTAVAIL;
use super::addresses::Addresses;
use super::counters::Counts;
use super::matching::MultiReceive;
use crate::boundary::*;
use crate::environment::OpenDevice;
use crate::sys::libfabric::*;

/// How long a waiting thread sleeps before it looks for what raises no completion, or for one that
/// another thread has moved.
const WAIT_STEP: Duration = Duration::from_millis(2);

/// A queue's completion entries, each with the `fi_addr_t` of its source.
pub type Entries = Arc<Mutex<VecDeque<(fi_cq_err_entry, u64)>>>;

// SAFETY: the pointers in an entry are the program's, and are handed back without being followed.
unsafe impl Send for fi_cq_err_entry {}

/// What a domain shares with its endpoints, completion queues and counters.
pub struct DomainState {
    pub domain: ProtectionDomain,
    pub queue: CompletionQueue,
    pub requests: Mutex<Requests>,
    pub device: Arc<OpenDevice>,
}

/// A domain's outstanding requests, and where their completions go.
#[derive(Default)]
pub struct Requests {
    pub last_id: u64,
    pub pending: BTreeMap<u64, Pending>,
    /// The state of each endpoint, by queue pair number.
    pub endpoints: BTreeMap<u32, EndpointState>,
    pub counted_regions: Vec<CountedRegion>,
}

/// A memory region that is bound to a counter.
pub struct CountedRegion {
    pub region: Arc<MemoryRegion>,
    pub counts: Arc<Counts>,
    /// The peers' writes that the counter has been given.
    pub writes: u64,
}

/// What an endpoint is bound to, and what it keeps between calls.
pub struct EndpointState {
    pub pair: Arc<QueuePair>,
    /// The transmit queue and the receive queue, each with whether it was bound with
    /// `FI_SELECTIVE_COMPLETION`.
    pub queues: [Option<(Entries, bool)>; 2],
    /// Each counter, with the flags of the operations that it counts.
    pub counters: Vec<(Arc<Counts>, u64)>,
    pub addresses: Option<Arc<Mutex<Addresses>>>,
    /// The peers' writes and reads that the counters have been given.
    pub remote_accesses: [u64; 2],
    /// The messages that `FI_CLAIM` has reserved, by the address of the call's context.
    pub claims: BTreeMap<usize, u64>,
    pub multi_receives: VecDeque<MultiReceive>,
    /// A buffer of `FI_MULTI_RECV` is released when it has fewer bytes left than this.
    pub least_room: usize,
}

/// A request that has been posted and has not completed.
#[derive(Default)]
pub struct Pending {
    pub queue_pair: u32,
    /// The completion entry so far. For a receive, its length is the size of the buffer.
    pub entry: fi_cq_err_entry,
    pub is_reported: bool,
    /// Whether it is a receive that throws its message away, and so is not too short for it.
    pub discards: bool,
    /// The registrations of its buffers. Messages in one buffer of `FI_MULTI_RECV` share one.
    pub regions: Vec<Arc<MemoryRegion>>,
}

impl DomainState {
    pub fn new(device: Arc<OpenDevice>) -> Self {
        Self {
            domain: device.protection_domain(),
            queue: device.completion_queue(),
            requests: Mutex::default(),
            device,
        }
    }

    /// Lets the device make progress, and moves its completions to their queues and counters.
    pub fn poll(&self) {
        // The lock keeps two threads from recording completions out of order.
        let mut requests = lock(&self.requests);
        let mut completion = self.queue.poll();
        while let Some(next) = completion {
            requests.record(next);
            // Polling an empty queue would send the ACK now, where it could leave with the program's answer.
            completion = (self.queue.waiting() > 0)
                .then(|| self.queue.poll())
                .flatten();
        }
        requests.fill_multi_receives();
        requests
            .endpoints
            .values_mut()
            .for_each(EndpointState::count_remote_accesses);
        for CountedRegion {
            region,
            counts,
            writes,
        } in &mut requests.counted_regions
        {
            let total = region.remote_writes();
            counts.add(false, total - std::mem::replace(writes, total));
        }
    }

    /// Drives the device until `is_done`, which must call [`Self::poll`] if it needs progress. Returns
    /// false after `timeout`.
    pub fn wait_until(&self, timeout: Duration, mut is_done: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        while !is_done() {
            let left = timeout.saturating_sub(start.elapsed());
            if left.is_zero() {
                return false;
            }
            let _ = guard(|| Ok(self.queue.wait_for_any(left.min(WAIT_STEP))));
        }
        true
    }
}

impl EndpointState {
    pub fn new(pair: Arc<QueuePair>) -> Self {
        const DEFAULT_LEAST_ROOM: usize = 64;
        Self {
            pair,
            queues: [None, None],
            counters: Vec::new(),
            addresses: None,
            remote_accesses: [0; 2],
            claims: BTreeMap::new(),
            multi_receives: VecDeque::new(),
            least_room: DEFAULT_LEAST_ROOM,
        }
    }

    fn count_remote_accesses(&mut self) {
        const KINDS: [u64; 2] = [FI_REMOTE_WRITE, FI_REMOTE_READ];
        if self
            .counters
            .iter()
            .all(|(_, flags)| flags & (FI_REMOTE_WRITE | FI_REMOTE_READ) == 0)
        {
            return;
        }
        let totals = self.pair.remote_accesses();
        let before = std::mem::replace(&mut self.remote_accesses, totals);
        for (index, kind) in KINDS.into_iter().enumerate() {
            for (counts, _) in self.counters.iter().filter(|(_, flags)| flags & kind != 0) {
                counts.add(false, totals[index] - before[index]);
            }
        }
    }

    /// Adds an entry to the receive queue or the transmit queue, whichever its flags name.
    pub fn report(&self, entry: fi_cq_err_entry, completion: Option<&Completion>) {
        let source = completion
            .and_then(|it| it.source)
            .zip(self.addresses.as_ref())
            .and_then(|(from, all)| lock(all).indices.get(&from.address).copied());
        let is_inbound = entry.flags & (FI_RECV | FI_REMOTE_WRITE | FI_MULTI_RECV) != 0;
        if let Some((entries, _)) = &self.queues[usize::from(is_inbound)] {
            lock(entries).push_back((entry, source.unwrap_or(FI_ADDR_NOTAVAIL)));
        }
    }
}

/// Completes an entry with what a completion tells.
pub fn fill(mut entry: fi_cq_err_entry, completion: &Completion) -> fi_cq_err_entry {
    let length = completion.length as usize;
    entry.olen = length.saturating_sub(entry.len);
    entry.len = entry.len.min(length);
    entry.tag = completion.tag.unwrap_or(0);
    entry.data = completion.immediate.unwrap_or(0);
    entry.flags |= completion.immediate.map_or(0, |_| FI_REMOTE_CQ_DATA);
    entry.err = match completion.status {
        Status::Success => 0,
        Status::Flushed => libc::ECANCELED,
        Status::TooLong => FI_ETRUNC,
        Status::RemoteAccess => libc::EACCES,
        Status::InvalidRequest => libc::EOPNOTSUPP,
        Status::ReceiverNotReady => libc::ENOSPC,
        Status::RetriesExceeded => libc::ETIMEDOUT,
        _ => libc::EIO,
    };
    entry.prov_errno = entry.err;
    entry
}

impl Requests {
    /// Notes a request that has been posted with the id after `last_id`.
    pub fn add(&mut self, pending: Pending) {
        self.last_id += 1;
        self.pending.insert(self.last_id, pending);
    }

    fn record(&mut self, mut completion: Completion) -> Option<()> {
        let endpoint = self.endpoints.get(&completion.queue_pair)?;
        if completion.work == Work::RemoteWrite {
            let entry = fi_cq_err_entry {
                flags: FI_RMA | FI_REMOTE_WRITE,
                len: usize::MAX,
                ..Default::default()
            };
            endpoint.report(fill(entry, &completion), Some(&completion));
            return Some(());
        }
        let pending = self.pending.remove(&completion.id)?;
        if pending.discards && completion.status == Status::TooLong {
            completion.status = Status::Success;
        }
        let mut entry = fill(pending.entry, &completion);
        for (counts, _) in endpoint
            .counters
            .iter()
            .filter(|(_, flags)| flags & entry.flags != 0)
        {
            counts.add(entry.err != 0, 1);
        }
        // The last message to complete in a full buffer of `FI_MULTI_RECV` gives it back.
        if pending
            .regions
            .iter()
            .any(|region| Arc::strong_count(region) > 1)
        {
            entry.flags &= !FI_MULTI_RECV;
        }
        if pending.is_reported || entry.err != 0 || entry.flags & FI_MULTI_RECV != 0 {
            endpoint.report(entry, Some(&completion));
        }
        Some(())
    }
}
