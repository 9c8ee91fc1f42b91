//! Event queues. The provider raises no events, so they hold only what the program writes.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Condvar, Mutex, PoisonError};

use libc::EAGAIN;

use super::{Table, close, head, open_object, queue, timeout};
use crate::boundary::*;
use crate::sys::libfabric::*;

#[repr(C)]
pub struct Eq {
    c: fid_eq,
    /// Each event's type and its bytes.
    events: Mutex<VecDeque<(u32, Vec<u8>)>>,
    written: Condvar,
}

pub unsafe extern "C" fn open(_: Opaque, _: Opaque, eq: *mut *mut Eq, context: Opaque) -> c_int {
    extern "C" fn read_error() -> isize {
        -(EAGAIN as isize)
    }
    static BASE: Table<fi_ops> = Table::new(|| table!(fi_ops { close: close::<Eq> }));
    static OPS: Table<fi_ops_eq> = Table::new(|| {
        table!(fi_ops_eq {
            read: read,
            readerr: read_error,
            write: write,
            sread: wait,
            strerror: queue::describe
        })
    });
    open_object(eq, || {
        Ok(Eq {
            c: fid_eq {
                fid: head(FI_CLASS_EQ, context, &BASE),
                ops: OPS.get(),
            },
            events: Mutex::default(),
            written: Condvar::new(),
        })
    })
}

unsafe extern "C" fn write(eq: &Eq, kind: u32, bytes: *const u8, length: usize) -> isize {
    lock(&eq.events).push_back((kind, c_slice(bytes, length).to_vec()));
    eq.written.notify_all();
    length as isize
}

unsafe extern "C" fn read(
    eq: &Eq,
    kind: *mut u32,
    place: *mut u8,
    room: usize,
    flags: u64,
) -> isize {
    wait(eq, kind, place, room, 0, flags)
}

unsafe extern "C" fn wait(
    eq: &Eq,
    kind: *mut u32,
    place: *mut u8,
    room: usize,
    milliseconds: c_int,
    flags: u64,
) -> isize {
    let waited = eq
        .written
        .wait_timeout_while(lock(&eq.events), timeout(milliseconds), |it| it.is_empty());
    let (mut events, _) = waited.unwrap_or_else(PoisonError::into_inner);
    let length = match events.front() {
        None => return -(EAGAIN as isize),
        Some((_, bytes)) if bytes.len() > room => return -(FI_ETOOSMALL as isize),
        Some((found, bytes)) => {
            *kind = *found;
            place.copy_from(bytes.as_ptr(), bytes.len());
            bytes.len()
        }
    };
    if flags & FI_PEEK == 0 {
        events.pop_front();
    }
    length as isize
}
