//! Completion queues and shared receive queues.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::engine::{CqContext, Handle, Nic, ReceiveQueue, ReceiveWqe, invalid};
use super::{Completion, Device, ProtectionDomain, ReceiveRequest};

/// A queue of work completions. It grows as needed, so it never overruns. A clone is the same
/// queue.
#[derive(Clone, Debug)]
pub struct CompletionQueue(pub(super) Arc<QueueSlot>);

/// A receive queue that several queue pairs share (SRQ). A clone is the same queue.
#[derive(Clone, Debug)]
pub struct SharedReceiveQueue(pub(super) Arc<QueueSlot>);

/// The index of a completion queue or an SRQ in the device's tables. Dropping it destroys the
/// queue.
#[derive(Debug)]
pub(super) struct QueueSlot {
    pub handle: Arc<Handle>,
    pub index: usize,
    is_for_completions: bool,
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        let shared = &mut self.handle.lock().nic.shared;
        if self.is_for_completions {
            drop(shared.completions.remove(self.index))
        } else {
            drop(shared.shared_receives.remove(self.index))
        }
    }
}

impl Device {
    /// Creates a completion queue.
    pub fn completion_queue(&self) -> CompletionQueue {
        let index = self
            .handle
            .lock()
            .nic
            .shared
            .completions
            .insert(CqContext::default());
        CompletionQueue(Arc::new(QueueSlot {
            handle: self.handle.clone(),
            index,
            is_for_completions: true,
        }))
    }
}

impl CompletionQueue {
    /// Returns the oldest completion, and never blocks. If the queue is empty, it first lets the
    /// device make progress.
    pub fn poll(&self) -> Option<Completion> {
        let QueueSlot { handle, index, .. } = &*self.0;
        let mut engine = handle.lock();
        // A caller that has armed the queue is about to sleep, so the progress thread must go on
        // driving the device.
        if engine.nic.shared.completions[*index].armed.is_none() {
            handle.mark_polled();
        }
        if engine.nic.shared.completions[*index].entries.is_empty() {
            engine.progress(true);
        }
        let completion = engine.nic.shared.completions[*index].entries.pop_front();
        if completion.is_none() {
            engine.end_empty_poll();
        }
        completion
    }

    /// Returns the oldest completion, or `None` after `timeout`. It polls while packets arrive, and
    /// sleeps otherwise.
    pub fn wait(&self, timeout: Duration) -> Option<Completion> {
        self.0.handle.wait(timeout, |nic| {
            nic.shared.completions[self.0.index].entries.pop_front()
        })
    }

    /// Waits like [`Self::wait`], but leaves the completion in the queue. Returns whether there is one.
    pub fn wait_for_any(&self, timeout: Duration) -> bool {
        let has_entries = |nic: &mut Nic| {
            nic.shared.completions[self.0.index]
                .entries
                .front()
                .map(drop)
        };
        self.0.handle.wait(timeout, has_entries).is_some()
    }

    /// Asks for one notification at the next completion or, with `solicited_only`, at the next
    /// completion error or solicited receive. Completions that are already in the queue cause none.
    pub fn arm(&self, solicited_only: bool) {
        let mut engine = self.0.handle.lock();
        let armed = &mut engine.nic.shared.completions[self.0.index].armed;
        *armed = Some(armed.unwrap_or(true) && solicited_only);
        self.0.handle.wake_thread();
    }

    /// The number of completions that wait to be polled.
    pub fn waiting(&self) -> usize {
        self.0.handle.lock().nic.shared.completions[self.0.index]
            .entries
            .len()
    }

    /// Calls `handler` whenever a notification is added. It runs under the device's lock, so it must
    /// not call the device.
    pub fn on_notification(&self, handler: impl FnMut() + Send + 'static) {
        self.0.handle.lock().nic.shared.completions[self.0.index]
            .notifications
            .set_handler(Box::new(handler));
    }

    /// Takes a pending notification, and returns whether there was one.
    pub fn take_notification(&self) -> bool {
        self.0.handle.lock().nic.shared.completions[self.0.index]
            .notifications
            .pop()
            .is_some()
    }

    /// Returns a descriptor that is readable while a notification is pending. Poll it, and do not
    /// read it.
    pub fn notification_fd(&self) -> io::Result<OwnedFd> {
        self.0.handle.lock().nic.shared.completions[self.0.index]
            .notifications
            .descriptor()
    }
}

impl ProtectionDomain {
    /// Creates a shared receive queue for up to `depth` work requests.
    pub fn shared_receive_queue(&self, depth: u32) -> SharedReceiveQueue {
        let index = self
            .handle
            .lock()
            .nic
            .shared
            .shared_receives
            .insert(ReceiveQueue::new(self.number, depth));
        SharedReceiveQueue(Arc::new(QueueSlot {
            handle: self.handle.clone(),
            index,
            is_for_completions: false,
        }))
    }
}

impl SharedReceiveQueue {
    /// Calls `handler` once, when a message leaves fewer than `limit` receives posted. It replaces an
    /// earlier one, and must not call the device.
    pub fn arm(&self, limit: u32, handler: impl FnOnce() + Send + 'static) {
        self.0.handle.lock().nic.shared.shared_receives[self.0.index].limit =
            Some((limit, Box::new(handler)));
    }

    /// Posts a receive. Its completion goes to the completion queue of the queue pair that consumes
    /// it.
    pub fn post_receive(&self, request: ReceiveRequest<'_>) -> io::Result<()> {
        if request.tag.is_some() || request.from.is_some() || request.claimed.is_some() {
            return Err(invalid("a shared receive matches no tag or sender"));
        }
        let shared = &mut self.0.handle.lock().nic.shared;
        let receives = &mut shared.shared_receives[self.0.index];
        receives.push(ReceiveWqe::new(&request, &shared.regions, receives.domain)?)
    }
}
