//! The lock around a device, and its progress thread. A caller that polls drives the device itself,
//! and the thread takes over when none has polled lately.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustc_hash::FxHashMap;

use super::system::{self, EventFd, PollFd};
use super::{Driver, Nic, Shared};
use crate::shared::units::Time;

/// The shortest and the longest interval at which the thread checks whether a caller still polls.
const CHECK_INTERVALS: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(4)];
/// A waiting caller polls for this long after the last packet, and then sleeps.
const SPIN: Duration = Duration::from_millis(1);
/// A caller yields the CPU after this many empty polls in a row, or after each if the peer seems to
/// share the CPU.
const POLLS_PER_YIELD: u32 = 128;
/// A yield that takes this long probably ran the peer. It is quicker if nobody else runs, and
/// slower if an unrelated process does.
const YIELD_TO_PEER: std::ops::Range<Duration> =
    Duration::from_micros(4)..Duration::from_micros(400);

/// All that the device's lock protects.
pub(in crate::sockets) struct Engine {
    pub nic: Nic,
    pub driver: Box<dyn Driver>,
    /// While the thread waits in `ppoll`, this is the time at which it will wake by itself.
    blocked_until: Option<Time>,
    /// The number of callers that sleep on `Core::events_ready`.
    sleepers: usize,
    /// The number of polls in a row that received no packet.
    idle_polls: u32,
}

/// What the callers and the progress thread share.
struct Core {
    engine: Mutex<Engine>,
    events_ready: Condvar,
    /// Wakes the progress thread from `ppoll`.
    eventfd: EventFd,
    /// Set when a caller has polled since the thread last checked.
    was_polled: AtomicBool,
    is_closing: AtomicBool,
    shares_processor: AtomicBool,
}

/// A reference to a device, held by everything that was made from it. Dropping the last one stops
/// the thread.
pub(in crate::sockets) struct Handle {
    core: Arc<Core>,
    thread: Option<JoinHandle<()>>,
}

/// The held lock of a device. Releasing it wakes the sleepers and the thread, if what was done
/// concerns them.
pub(in crate::sockets) struct Guard<'a> {
    core: &'a Core,
    /// This is `None` only while `Handle::sleep` waits on the condition variable.
    engine: Option<MutexGuard<'a, Engine>>,
}

impl Engine {
    pub fn parts(&mut self) -> (&mut Nic, &mut dyn Driver) {
        (&mut self.nic, &mut *self.driver)
    }

    pub fn progress(&mut self, is_polled: bool) {
        let received = self.nic.shared.counters.received;
        self.driver.progress(&mut self.nic, is_polled);
        let is_idle = self.nic.shared.counters.received == received;
        self.idle_polls = if is_idle {
            self.idle_polls.wrapping_add(1)
        } else {
            0
        };
    }
}

impl Core {
    fn lock(&self) -> Guard<'_> {
        Guard {
            core: self,
            engine: Some(self.engine.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }

    fn run(&self) {
        system::block_signals();
        let mut interval = CHECK_INTERVALS[0];
        let mut poll_fds = Vec::new();
        while !self.is_closing.load(Relaxed) {
            if self.was_polled.swap(false, Relaxed) {
                thread::park_timeout(interval);
                interval = CHECK_INTERVALS[1].min(interval * 2);
                continue;
            }
            interval = CHECK_INTERVALS[0];
            let mut engine = self.lock();
            engine.blocked_until = None;
            engine.progress(false);
            poll_fds.clear();
            poll_fds.push(PollFd::new(&self.eventfd, true, false));
            engine.driver.poll_fds(&mut poll_fds);
            let deadline = engine.driver.deadline();
            let now = engine.nic.shared.now();
            engine.blocked_until = Some(deadline);
            engine.nic.shared.poll_fds_changed = false;
            drop(engine);
            system::wait(
                &mut poll_fds,
                Duration::from_nanos(deadline.0.saturating_sub(now.0) / 1000),
            );
            if poll_fds[0].is_ready() {
                self.eventfd.clear();
            }
        }
    }
}

impl Handle {
    /// A device that only its callers drive.
    pub fn without_thread(shared: Shared, driver: Box<dyn Driver>) -> io::Result<Self> {
        let nic = Nic {
            pairs: FxHashMap::default(),
            listeners: FxHashMap::default(),
            handlers: FxHashMap::default(),
            shared,
        };
        let core = Arc::new(Core {
            engine: Mutex::new(Engine {
                nic,
                driver,
                blocked_until: None,
                sleepers: 0,
                idle_polls: 0,
            }),
            events_ready: Condvar::new(),
            eventfd: EventFd::new()?,
            was_polled: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            shares_processor: AtomicBool::new(false),
        });
        Ok(Self { core, thread: None })
    }

    pub fn start(shared: Shared, driver: Box<dyn Driver>) -> io::Result<Self> {
        let mut handle = Self::without_thread(shared, driver)?;
        let theirs = handle.core.clone();
        let thread = thread::Builder::new()
            .name("rdmalab-verbs".into())
            .spawn(move || theirs.run())?;
        handle.thread = Some(thread);
        Ok(handle)
    }

    pub fn lock(&self) -> Guard<'_> {
        self.core.lock()
    }

    /// Tells the thread that a caller polls, so that it need not compete for the lock.
    pub fn mark_polled(&self) {
        self.core.was_polled.store(true, Relaxed);
    }

    /// Makes the thread take over at once, because the caller is about to sleep.
    pub fn wake_thread(&self) {
        self.core.was_polled.store(false, Relaxed);
        self.thread
            .iter()
            .for_each(|thread| thread.thread().unpark());
    }

    /// Drives the device until `take` finds something. After `SPIN` without a packet, it sleeps
    /// instead.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut take: impl FnMut(&mut Nic) -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        let mut last_packet = start;
        loop {
            self.mark_polled();
            let mut engine = self.lock();
            let found = take(&mut engine.nic).or_else(|| {
                engine.progress(true);
                take(&mut engine.nic)
            });
            if found.is_some() {
                return found;
            }
            let now = Instant::now();
            if engine.idle_polls == 0 {
                last_packet = now;
            }
            engine.end_empty_poll();
            let left = timeout.checked_sub(now - start)?;
            if now - last_packet > SPIN {
                return self.sleep(left, take);
            }
        }
    }

    /// Sleeps until `take` finds something, while the thread or other callers drive the device.
    pub fn sleep<T>(
        &self,
        timeout: Duration,
        mut take: impl FnMut(&mut Nic) -> Option<T>,
    ) -> Option<T> {
        let start = Instant::now();
        let mut guard = self.lock();
        loop {
            if let found @ Some(_) = take(&mut guard.nic) {
                return found;
            }
            let left = timeout
                .checked_sub(start.elapsed())
                .filter(|left| !left.is_zero())?;
            self.wake_thread();
            guard.sleepers += 1;
            let woken = self
                .core
                .events_ready
                .wait_timeout(guard.engine.take()?, left.min(Duration::from_secs(3600)));
            guard.engine = Some(woken.unwrap_or_else(PoisonError::into_inner).0);
            guard.sleepers -= 1;
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.core.is_closing.store(true, Relaxed);
        self.core.eventfd.signal();
        self.wake_thread();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Guard<'_> {
    /// Releases the lock after a poll that found nothing, and now and then yields the CPU.
    pub fn end_empty_poll(self) {
        let shares_processor = &self.core.shares_processor;
        let polls = self.idle_polls;
        drop(self);
        if polls > 0 && (polls.is_multiple_of(POLLS_PER_YIELD) || shares_processor.load(Relaxed)) {
            let start = Instant::now();
            thread::yield_now();
            shares_processor.store(YIELD_TO_PEER.contains(&start.elapsed()), Relaxed);
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        self.engine.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Guard<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        self.engine.as_mut().expect("the lock is held")
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let Some(mut engine) = self.engine.take() else {
            return;
        };
        let Engine {
            nic: Nic { shared, .. },
            driver,
            blocked_until,
            sleepers,
            ..
        } = &mut *engine;
        if let Some(tap) = &mut shared.tap {
            // The tap keeps its error, and `Device::flush_capture` reports it.
            let _ = tap.flush();
        }
        if let Some(handler) = shared.on_first_packet.take_if(|_| shared.counters.sent > 0) {
            handler();
        }
        let has_events = std::mem::take(&mut shared.has_events) && *sleepers > 0;
        let is_stale =
            blocked_until.take_if(|until| shared.poll_fds_changed || driver.deadline() < *until);
        drop(engine);
        if has_events {
            self.core.events_ready.notify_all();
        }
        if is_stale.is_some() {
            self.core.eventfd.signal();
        }
    }
}
