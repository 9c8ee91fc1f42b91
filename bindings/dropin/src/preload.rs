//! The device's node in `/dev`. UCX uses a device only if that is a character device which it may open.
//!
//! `rdmalab exec` preloads the library, so these functions come before the C library's. They change
//! that one path to `/dev/null`, and pass every other on.

use std::ffi::{CStr, c_char, c_int};

unsafe fn redirected(path: *const c_char) -> *const c_char {
    if !path.is_null() && CStr::from_ptr(path) == c"/dev/infiniband/rdmalab0" {
        c"/dev/null".as_ptr()
    } else {
        path
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat(path: *const c_char, status: *mut libc::stat) -> c_int {
    libc::fstatat(libc::AT_FDCWD, redirected(path), status, 0)
}

/// Programs built for a glibc before 2.33 call this in place of `stat`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __xstat(
    _version: c_int,
    path: *const c_char,
    status: *mut libc::stat,
) -> c_int {
    stat(path, status)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    // glibc's `faccessat` tries a newer system call, which the filters of old containers refuse.
    libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, redirected(path), mode) as c_int
}
