//! The boundary with C. No panic unwinds into the caller, and each error is returned in the form
//! that the C function documents.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{EAFNOSUPPORT, EINVAL, EOPNOTSUPP};
use socket2::SockAddr;

pub type Opaque = *mut c_void;

/// Fills in some function pointers of a C structure, and zeroes its other fields.
///
/// Our functions take our own types in place of the C structures that those start with, and leave
/// out trailing arguments that they ignore. The C calling conventions of Linux allow both.
macro_rules! table {
    ($type:ident { $($field:ident: $function:expr),* $(,)? }) => {
        $type {
            $($field: {
                let function = $function as *const ();
                // SAFETY: each function is written for the callback whose field it is given to.
                #[allow(unused_unsafe)]
                unsafe { $crate::boundary::as_callback(function) }
            },)*
            ..Default::default()
        }
    };
}
pub(crate) use table;

/// Gives a function's address the type of a C callback.
///
/// # Safety
///
/// `F` must be a function pointer whose callers pass what the function expects.
pub unsafe fn as_callback<F>(function: *const ()) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<*const ()>()) };
    Some(std::mem::transmute_copy(&function))
}

/// The `errno` value of a failed call.
#[derive(Clone, Copy, Debug)]
pub struct Errno(pub c_int);
pub type CResult<T = ()> = Result<T, Errno>;

impl From<nix::Error> for Errno {
    fn from(error: nix::Error) -> Self {
        Self(error as c_int)
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(match error.kind() {
            ErrorKind::InvalidInput => EINVAL,
            ErrorKind::Unsupported => EOPNOTSUPP,
            ErrorKind::QuotaExceeded | ErrorKind::OutOfMemory => libc::ENOMEM,
            ErrorKind::AddrInUse => libc::EADDRINUSE,
            ErrorKind::AddrNotAvailable => libc::EADDRNOTAVAIL,
            ErrorKind::ConnectionAborted => libc::ECONNABORTED,
            _ => libc::EIO,
        }))
    }
}

/// Fails with `error` unless the condition holds.
pub fn require(holds: bool, error: c_int) -> CResult {
    if holds { Ok(()) } else { Err(Errno(error)) }
}

/// Passes on the `errno` that a failed call has just set.
pub fn check_errno(has_succeeded: bool) -> CResult {
    if has_succeeded {
        Ok(())
    } else {
        Err(io::Error::last_os_error().into())
    }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}

thread_local! {
    /// Whether this thread is in one of our calls, and so may hold a lock.
    pub static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with thread cancellation disabled, because a cancellation would unwind through Rust
/// frames. A panic becomes `EIO`, and any error is also stored in `errno`.
pub fn guard<T>(work: impl FnOnce() -> CResult<T>) -> CResult<T> {
    const DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: these calls touch only the thread's own state.
    unsafe {
        pthread_setcancelstate(DISABLE, &mut state);
        let was_inside = IS_INSIDE.replace(true);
        let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Errno(libc::EIO)));
        IS_INSIDE.set(was_inside);
        pthread_setcancelstate(state, &mut state);
        outcome.inspect_err(|error| *libc::__errno_location() = error.0)
    }
}

/// Runs the body of a C function that returns null on failure.
pub fn or_null<T>(work: impl FnOnce() -> CResult<*mut T>) -> *mut T {
    guard(work).unwrap_or(null_mut())
}

/// Runs the body of a C function that returns 0 or an error number.
pub fn or_errno(work: impl FnOnce() -> CResult) -> c_int {
    guard(work).map_or_else(|error| error.0, |()| 0)
}

/// Runs the body of a C function that returns 0 or -1.
pub fn or_minus_one(work: impl FnOnce() -> CResult) -> c_int {
    guard(work).map_or(-1, |()| 0)
}

/// Runs the body of a C function that returns 0 or a negated error number. The result is as wide as
/// a register, so that it serves for both `int` and `ssize_t`.
pub fn or_negative(work: impl FnOnce() -> CResult) -> isize {
    -(or_errno(work) as isize)
}

/// This function and the next three stand for the calls that `symbols.txt` does not list as `own`.
#[unsafe(no_mangle)]
extern "C" fn rdmalab_null() -> Opaque {
    or_null(|| Err(Errno(EOPNOTSUPP)))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_minus_one() -> isize {
    or_minus_one(|| Err(Errno(EOPNOTSUPP))) as isize
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_error_number() -> c_int {
    or_errno(|| Err(Errno(EOPNOTSUPP)))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_zero() -> c_int {
    0
}

/// Moves an object to the heap and hands it to C, until `destroy` frees it.
pub fn into_raw<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

pub unsafe fn destroy<T>(object: *mut T) -> CResult {
    require(!object.is_null(), EINVAL).map(|()| drop(Box::from_raw(object)))
}

/// Turns a pointer from C into a reference, or fails with `EINVAL` if it is null.
pub unsafe fn non_null<'a, T>(pointer: *const T) -> CResult<&'a T> {
    pointer.as_ref().ok_or(Errno(EINVAL))
}

/// Turns a C array into a slice. C may pass a null pointer for an empty array.
pub unsafe fn c_slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    if count == 0 || start.is_null() {
        &[]
    } else {
        std::slice::from_raw_parts(start, count)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads a `sockaddr_in` or `sockaddr_in6`, which need not be aligned.
pub unsafe fn read_address<T>(address: *const T) -> CResult<SocketAddr> {
    require(!address.is_null(), EINVAL)?;
    match c_int::from(address.cast::<libc::sa_family_t>().read_unaligned()) {
        libc::AF_INET => {
            let address = address.cast::<libc::sockaddr_in>().read_unaligned();
            Ok((
                address.sin_addr.s_addr.to_ne_bytes(),
                u16::from_be(address.sin_port),
            )
                .into())
        }
        libc::AF_INET6 => {
            let address = address.cast::<libc::sockaddr_in6>().read_unaligned();
            Ok((
                std::net::Ipv6Addr::from(address.sin6_addr.s6_addr).to_canonical(),
                u16::from_be(address.sin6_port),
            )
                .into())
        }
        _ => Err(Errno(EAFNOSUPPORT)),
    }
}

/// Returns the bytes of the address as a `sockaddr_in` or `sockaddr_in6`.
pub fn address_bytes(address: SocketAddr) -> Vec<u8> {
    let address = SockAddr::from(address);
    // SAFETY: that many bytes of it are filled in.
    unsafe { c_slice(address.as_ptr().cast(), address.len() as usize) }.to_vec()
}

/// Copies values into a block from `malloc`, so that C can `free` it.
pub fn malloc_copy<T: Copy>(values: &[T]) -> *mut T {
    // SAFETY: the block is as large as the values, and malloc aligns it for anything.
    unsafe {
        let block = libc::malloc(size_of_val(values)).cast::<T>();
        assert!(!block.is_null(), "out of memory");
        block.copy_from_nonoverlapping(values.as_ptr(), values.len());
        block
    }
}

/// Resolves a host and a service, and prefers IPv4. Without a host the address is the wildcard if
/// `is_passive`, and else loopback.
pub unsafe fn resolve(
    node: *const libc::c_char,
    service: *const libc::c_char,
    is_passive: bool,
) -> CResult<SocketAddr> {
    let (mut hints, mut found): (libc::addrinfo, _) = (std::mem::zeroed(), null_mut());
    hints.ai_flags = if is_passive { libc::AI_PASSIVE } else { 0 };
    require(
        libc::getaddrinfo(node, service, &hints, &mut found) == 0,
        libc::ENODATA,
    )?;
    let entries = std::iter::successors(found.as_ref(), |entry| entry.ai_next.as_ref());
    let address = entries
        .filter_map(|entry| read_address(entry.ai_addr).ok())
        .min_by_key(SocketAddr::is_ipv6);
    libc::freeaddrinfo(found);
    address.ok_or(Errno(libc::ENODATA))
}
