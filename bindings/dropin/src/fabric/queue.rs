//! Completion queues.

use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::{EAGAIN, ENOSYS};

use super::domain::Domain;
use super::requests::{DomainState, Entries};
use super::{Table, check_wait_object, close, head, open_object, timeout, version};
use crate::boundary::*;
use crate::sys::libfabric::*;

#[repr(C)]
pub struct Cq {
    c: fid_cq,
    core: Arc<DomainState>,
    pub entries: Entries,
    /// The size of an entry in the queue's format. Every format is a prefix of `fi_cq_err_entry`.
    entry_bytes: usize,
    /// Whether an error entry ends with its source, as it does from version 1.20 on.
    has_error_source: bool,
    is_signalled: AtomicBool,
}

pub unsafe extern "C" fn open(
    domain: &Domain,
    requested: &mut fi_cq_attr,
    cq: *mut *mut Cq,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| table!(fi_ops { close: close::<Cq> }));
    static OPS: Table<fi_ops_cq> = Table::new(|| {
        table!(fi_ops_cq {
            read: read,
            readfrom: read_from,
            readerr: read_error,
            sread: wait,
            sreadfrom: wait_from,
            signal: signal,
            strerror: describe
        })
    });
    open_object(cq, || {
        check_wait_object(requested.wait_obj)?;
        requested.format = requested.format.max(FI_CQ_FORMAT_CONTEXT);
        let entry_bytes = match requested.format {
            FI_CQ_FORMAT_CONTEXT => std::mem::offset_of!(fi_cq_err_entry, flags),
            FI_CQ_FORMAT_MSG => std::mem::offset_of!(fi_cq_err_entry, buf),
            FI_CQ_FORMAT_DATA => std::mem::offset_of!(fi_cq_err_entry, tag),
            FI_CQ_FORMAT_TAGGED => std::mem::offset_of!(fi_cq_err_entry, olen),
            _ => return Err(Errno(ENOSYS)),
        };
        let c = fid_cq {
            fid: head(FI_CLASS_CQ, context, &BASE),
            ops: OPS.get(),
        };
        Ok(Cq {
            c,
            core: domain.core.clone(),
            entries: Entries::default(),
            entry_bytes,
            has_error_source: domain.version >= version(1, 20),
            is_signalled: AtomicBool::new(false),
        })
    })
}

unsafe extern "C" fn read_from(cq: &Cq, place: *mut u8, room: usize, sources: *mut u64) -> isize {
    let outcome = guard(|| {
        if lock(&cq.entries).is_empty() {
            cq.core.poll();
        }
        let (mut entries, mut count) = (lock(&cq.entries), 0);
        require(entries.front().ok_or(Errno(EAGAIN))?.0.err == 0, FI_EAVAIL)?;
        while let Some((entry, source)) =
            entries.pop_front_if(|(entry, _)| count < room && entry.err == 0)
        {
            place
                .add(count * cq.entry_bytes)
                .copy_from((&raw const entry).cast(), cq.entry_bytes);
            sources
                .as_mut()
                .into_iter()
                .for_each(|_| sources.add(count).write(source));
            count += 1;
        }
        Ok(count as isize)
    });
    outcome.unwrap_or_else(|error| -error.0 as isize)
}

unsafe extern "C" fn read(cq: &Cq, place: *mut u8, room: usize) -> isize {
    read_from(cq, place, room, std::ptr::null_mut())
}

unsafe extern "C" fn read_error(cq: &Cq, place: *mut fi_cq_err_entry) -> isize {
    let Some((entry, source)) = lock(&cq.entries).pop_front_if(|(entry, _)| entry.err != 0) else {
        return -EAGAIN as isize;
    };
    place.write(fi_cq_err_entry {
        err_data: (*place).err_data,
        ..entry
    });
    if cq.has_error_source {
        place.add(1).cast::<u64>().write(source);
    }
    1
}

unsafe extern "C" fn wait_from(
    cq: &Cq,
    place: *mut u8,
    room: usize,
    sources: *mut u64,
    _: Opaque,
    milliseconds: c_int,
) -> isize {
    let mut outcome = -EAGAIN as isize;
    cq.core.wait_until(timeout(milliseconds), || {
        outcome = read_from(cq, place, room, sources);
        outcome != -EAGAIN as isize || cq.is_signalled.swap(false, Ordering::Relaxed)
    });
    outcome
}

unsafe extern "C" fn wait(
    cq: &Cq,
    place: *mut u8,
    room: usize,
    condition: Opaque,
    milliseconds: c_int,
) -> isize {
    wait_from(
        cq,
        place,
        room,
        std::ptr::null_mut(),
        condition,
        milliseconds,
    )
}

extern "C" fn signal(cq: &Cq) -> c_int {
    cq.is_signalled.store(true, Ordering::Relaxed);
    0
}

pub unsafe extern "C" fn describe(
    _: Opaque,
    error: c_int,
    _: Opaque,
    place: *mut c_char,
    room: usize,
) -> *const c_char {
    let text = if error == FI_ETRUNC {
        c"Message truncated".as_ptr()
    } else {
        libc::strerror(error)
    };
    if !place.is_null() {
        libc::snprintf(place, room, c"%s".as_ptr(), text);
    }
    text
}
