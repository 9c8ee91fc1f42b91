//! Device memory. Our device is the process itself, so this is memory that the library owns.

use std::ffi::c_int;
use std::sync::Arc;

use libc::{EBUSY, EFAULT, EINVAL, ENOMEM};

use super::device::{Context, destroy_object};
use super::resources::{Mr, Pd, rdmalab_ibv_reg_mr};
use crate::boundary::*;
use crate::sys::rdma_core::*;

/// The most bytes in one allocation, which is of the order that adapters have.
pub const MAX_BYTES: usize = 256 << 10;
/// Every allocation starts at a multiple of this many bytes.
const ALIGNMENT: usize = 4096;
/// Adapters copy whole words of this many bytes, so a program that is tested here must too.
const WORD: u64 = 4;

#[repr(C)]
pub struct Dm {
    c: ibv_dm,
    /// The block from `posix_memalign`. Peers may write to it at any time, so it is never a slice.
    start: *mut u8,
    length: usize,
    /// Each memory region in it holds a clone, so that freeing it fails with `EBUSY`.
    users: Arc<()>,
    _context: Arc<()>,
}

impl Dm {
    fn words(&self, offset: u64, length: usize) -> CResult<*mut u8> {
        require((offset | length as u64).is_multiple_of(WORD), EINVAL)?;
        self.part(offset, length, EFAULT)
    }

    /// Returns the address of a range, or fails with `error` if that is not inside.
    fn part(&self, offset: u64, length: usize, error: c_int) -> CResult<*mut u8> {
        require(
            offset.saturating_add(length as u64) <= self.length as u64,
            error,
        )?;
        Ok(self.start.wrapping_add(offset as usize))
    }
}

pub unsafe extern "C" fn allocate(context: &Context, requested: &ibv_alloc_dm_attr) -> *mut Dm {
    or_null(|| {
        let length = requested.length;
        require(
            requested.comp_mask == 0 && requested.log_align_req <= ALIGNMENT.ilog2(),
            EINVAL,
        )?;
        require((1..=MAX_BYTES).contains(&length), EINVAL)?;
        let mut start = std::ptr::null_mut();
        require(
            libc::posix_memalign(&mut start, ALIGNMENT, length) == 0,
            ENOMEM,
        )?;
        start.cast::<u8>().write_bytes(0, length);
        let c = ibv_dm {
            context: context.raw(),
            ..table!(ibv_dm {
                memcpy_to_dm: copy_in,
                memcpy_from_dm: copy_out
            })
        };
        Ok(into_raw(Dm {
            c,
            start: start.cast(),
            length,
            users: Arc::default(),
            _context: context.users.clone(),
        }))
    })
}

pub unsafe extern "C" fn free(dm: *mut Dm) -> c_int {
    destroy_object(dm, |dm| {
        require(Arc::strong_count(&dm.users) == 1, EBUSY)?;
        libc::free(dm.start.cast());
        Ok(())
    })
}

unsafe extern "C" fn copy_in(dm: &Dm, offset: u64, from: *const u8, length: usize) -> c_int {
    or_errno(|| {
        dm.words(offset, length)
            .map(|part| part.copy_from(from, length))
    })
}

unsafe extern "C" fn copy_out(to: *mut u8, dm: &Dm, offset: u64, length: usize) -> c_int {
    or_errno(|| {
        dm.words(offset, length)
            .map(|part| part.copy_to(to, length))
    })
}

/// Registers a part of the memory. It has no address that the program knows, so its addresses count from 0.
pub unsafe extern "C" fn register(
    pd: *mut Pd,
    dm: &Dm,
    offset: u64,
    length: usize,
    flags: u32,
) -> *mut Mr {
    or_null(|| {
        require(flags & IBV_ACCESS_ZERO_BASED != 0, EINVAL)?;
        let mr = rdmalab_ibv_reg_mr(pd, dm.part(offset, length, EINVAL)?.cast(), length, flags);
        check_errno(!mr.is_null())?;
        (*mr).c.addr = std::ptr::null_mut();
        (*mr).used.push(dm.users.clone());
        Ok(mr)
    })
}
