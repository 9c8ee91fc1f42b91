//! A process that outlives this one, to say a last word about the program that replaces it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

/// Once this process has ended, removes the file `marker`, and prints `warning` if it was still there.
///
/// The watcher is a grandchild, so the program finds no child that it did not start. This needs Linux 5.9.
pub(crate) fn warn_after_exit(marker: &CStr, warning: &str) -> nix::Result<()> {
    const STDERR: libc::c_int = 2;
    // SAFETY: `pidfd_open` returns a new descriptor. The children of `fork` make only system calls,
    // on memory that they have inherited, and end with `_exit`.
    unsafe {
        let process = Errno::result(libc::syscall(libc::SYS_pidfd_open, libc::getpid(), 0))?;
        let process = OwnedFd::from_raw_fd(process as libc::c_int);
        let child = Errno::result(libc::fork())?;
        if child > 0 {
            libc::waitpid(child, std::ptr::null_mut(), 0);
            return Ok(());
        }
        // Ctrl-C reaches the whole process group, and the marker must still be removed.
        super::system::block_signals();
        if libc::fork() == 0 {
            // The watcher must not keep the program's pipes and sockets open.
            libc::dup2(process.as_raw_fd(), 0);
            libc::close(1);
            libc::syscall(libc::SYS_close_range, STDERR + 1, libc::c_uint::MAX, 0);
            let mut ended = libc::pollfd {
                fd: 0,
                events: libc::POLLIN,
                revents: 0,
            };
            if libc::poll(&mut ended, 1, -1) == 1 && libc::unlink(marker.as_ptr()) == 0 {
                libc::write(STDERR, warning.as_ptr().cast(), warning.len());
            }
        }
        libc::_exit(0)
    }
}
