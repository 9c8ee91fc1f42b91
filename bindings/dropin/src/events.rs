//! Queues of events behind a descriptor, as the kernel gives them to libibverbs and librdmacm.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::sync::{Condvar, Mutex};

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::boundary::{CResult, Opaque, guard, lock};

// A thread that is cancelled in these calls unwinds, which libc's and nix's declarations do not allow.
unsafe extern "C-unwind" {
    fn poll(descriptors: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
    fn read(descriptor: c_int, place: Opaque, length: usize) -> isize;
}

/// A queue whose descriptor counts its events. The device's lock may be held when the queue's is
/// taken, but never the other way round.
pub struct Events<T> {
    semaphore: EventFd,
    queue: Mutex<VecDeque<T>>,
}

impl<T> Events<T> {
    pub fn new() -> CResult<Self> {
        Ok(Self {
            semaphore: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_SEMAPHORE)?,
            queue: Mutex::default(),
        })
    }

    pub fn descriptor(&self) -> c_int {
        self.semaphore.as_raw_fd()
    }

    pub fn push(&self, event: T) {
        let mut queue = lock(&self.queue);
        queue.push_back(event);
        // The write fails only if the program has closed the descriptor.
        let _ = self.semaphore.write(1);
    }

    /// Takes the oldest event. Until `hold` returns, `remove` cannot run, so the event's object is alive.
    pub fn pop(&self, hold: impl FnOnce(&T)) -> Option<T> {
        let mut queue = lock(&self.queue);
        queue.pop_front().inspect(hold)
    }

    /// Takes out the events of an object that is being destroyed or moved.
    pub fn remove(&self, belongs: impl Fn(&T) -> bool) -> VecDeque<T> {
        let mut queue = lock(&self.queue);
        let (removed, kept) = queue.drain(..).partition::<VecDeque<_>, _>(belongs);
        *queue = kept;
        let mut count = 0u64;
        let place = libc::iovec {
            iov_base: (&raw mut count).cast(),
            iov_len: size_of::<u64>(),
        };
        for _ in &removed {
            // SAFETY: the vector covers `count`. The read must not block, because a waiting thread
            // may have taken the count already.
            unsafe { libc::preadv2(self.descriptor(), &place, 1, -1, libc::RWF_NOWAIT) };
        }
        removed
    }
}

/// Waits for an event on a queue's descriptor, and calls `take`, which says whether it found one.
///
/// The wait is a plain `read`, so signals, `O_NONBLOCK` and cancellation act as on the kernel's
/// descriptor. The frame owns nothing, so a cancelled thread may unwind through it.
pub fn wait_for(descriptor: c_int, take: impl Fn() -> CResult<bool> + Copy) -> c_int {
    let mut count = 0u64;
    // SAFETY: `count` has the size that is read.
    while unsafe { read(descriptor, (&raw mut count).cast(), size_of::<u64>()) } >= 0 {
        match guard(take) {
            Ok(true) => return 0,
            Ok(false) => {}
            Err(_) => break,
        }
    }
    -1
}

/// Counts an object's events that the program has taken and not acknowledged. They point to the
/// object, so destroying it waits for them.
#[derive(Default)]
pub struct Unacknowledged {
    count: Mutex<u32>,
    lowered: Condvar,
}

impl Unacknowledged {
    pub fn add(&self) {
        let mut count = lock(&self.count);
        *count = count.saturating_add(1);
    }

    pub fn acknowledge(&self, events: u32) {
        let mut count = lock(&self.count);
        *count = count.saturating_sub(events);
        self.lowered.notify_all();
    }

    pub fn wait(&self) {
        drop(
            self.lowered
                .wait_while(lock(&self.count), |count| *count > 0),
        );
    }
}

/// We have no rsockets, so every descriptor is an ordinary one.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdmalab_rpoll(
    descriptors: *mut libc::pollfd,
    count: libc::nfds_t,
    timeout: c_int,
) -> c_int {
    poll(descriptors, count, timeout)
}
