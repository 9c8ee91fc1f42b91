//! An epoll set behind an event channel: one descriptor that is readable while any of several is.

use std::collections::HashSet;
use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::boundary::{CResult, guard, lock, require};

unsafe extern "C-unwind" {
    /// Declared here because a thread that is cancelled in `poll` unwinds, which libc's and nix's
    /// declarations do not allow.
    fn poll(descriptors: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
}

pub struct Poller {
    epoll: Epoll,
    /// The tokens of the watched descriptors. The lock is held while a token is in use, so that its
    /// object cannot be destroyed meanwhile.
    tokens: Mutex<HashSet<usize>>,
}

/// A descriptor's registration in a poller, which ends when this is dropped.
pub struct Watch {
    poller: Arc<Poller>,
    source: OwnedFd,
    token: usize,
}

impl Poller {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            tokens: Mutex::default(),
        }))
    }

    pub fn descriptor(&self) -> c_int {
        self.epoll.0.as_raw_fd()
    }

    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.epoll.0.try_clone()
    }

    pub fn watch(self: &Arc<Self>, source: OwnedFd, token: usize) -> io::Result<Watch> {
        lock(&self.tokens).insert(token);
        let watch = Watch {
            poller: self.clone(),
            source,
            token,
        };
        self.epoll.add(
            &watch.source,
            EpollEvent::new(EpollFlags::EPOLLIN, token as u64),
        )?;
        Ok(watch)
    }

    /// Calls `take` with the token of a readable descriptor, if there is one. `take` must not drop
    /// a `Watch`, because the lock is held.
    pub fn ready<T>(&self, take: impl FnOnce(usize) -> Option<T>) -> Option<T> {
        let tokens = lock(&self.tokens);
        let mut events = [EpollEvent::empty()];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO);
        Some(events[0].data() as usize)
            .filter(|token| count == Ok(1) && tokens.contains(token))
            .and_then(take)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut tokens = lock(&self.poller.tokens);
        tokens.remove(&self.token);
        // Closing the source would not remove it from the epoll set, because it has duplicates.
        let _ = self.poller.epoll.delete(&self.source);
    }
}

/// Tries `take` whenever `descriptor` is readable, or once if the program has made that non-blocking. The frame
/// owns nothing while it waits, so the thread may be cancelled then.
pub fn wait_for(descriptor: c_int, take: impl Fn() -> CResult<bool> + Copy) -> c_int {
    let would_block = || {
        // SAFETY: F_GETFL takes no pointer.
        let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
        require(flags & libc::O_NONBLOCK == 0, libc::EAGAIN).map(|()| false)
    };
    let mut readable = libc::pollfd {
        fd: descriptor,
        events: libc::POLLIN,
        revents: 0,
    };
    loop {
        match guard(|| if take()? { Ok(true) } else { would_block() }) {
            Ok(true) => return 0,
            // SAFETY: the pointer is to one `pollfd`.
            Ok(false) => _ = unsafe { poll(&mut readable, 1, -1) },
            Err(_) => return -1,
        }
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
