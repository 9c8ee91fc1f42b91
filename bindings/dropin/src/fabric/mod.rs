//! A libfabric provider for Ultra Ethernet, with reliable datagram endpoints.

mod addresses;
mod atomics;
mod calls;
mod counters;
mod domain;
mod endpoint;
mod events;
mod info;
mod matching;
mod queue;
mod requests;

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::Duration;

use crate::boundary::*;
use crate::sys::libfabric::*;

/// The `fi_addr_t` of no peer in particular. bindgen cannot evaluate its macro.
const FI_ADDR_NOTAVAIL: fi_addr_t = fi_addr_t::MAX;

/// The newest version of libfabric's interface that the provider has been checked against. Later versions
/// only append fields to the structures that it uses.
const NEWEST_VERSION: u32 = version(2, 6);

const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The entry point that libfabric looks for in a provider.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    or_null(|| {
        let functions = table!(fi_provider {
            getinfo: info::getinfo,
            fabric: domain::open_fabric
        });
        Ok(into_raw(fi_provider {
            version: 1,
            fi_version: NEWEST_VERSION,
            name: info::NAME.as_ptr(),
            ..functions
        }))
    })
}

/// Fills the empty slots of a table, because libfabric calls them without checking for null.
extern "C" fn unsupported() -> isize {
    -(libc::ENOSYS as isize)
}

/// One of libfabric's tables of functions, which is made on first use and never freed.
struct Table<T> {
    make: fn() -> T,
    address: OnceLock<usize>,
}

impl<T> Table<T> {
    const fn new(make: fn() -> T) -> Self {
        Self {
            make,
            address: OnceLock::new(),
        }
    }

    /// Returns the table with its size filled in, and with `unsupported` in each empty slot.
    fn get(&self) -> *mut T {
        let complete = || {
            let table = into_raw((self.make)());
            // SAFETY: each of libfabric's tables is a `size_t` followed only by function pointers.
            let slots = unsafe {
                std::slice::from_raw_parts_mut(
                    table.cast::<usize>(),
                    size_of::<T>() / size_of::<usize>(),
                )
            };
            slots[0] = size_of::<T>();
            for slot in slots.iter_mut().filter(|slot| **slot == 0) {
                *slot = unsupported as *const () as usize;
            }
            table as usize
        };
        *self.address.get_or_init(complete) as *mut T
    }
}

unsafe extern "C" fn close<T>(object: *mut T) -> isize {
    or_negative(|| destroy(object))
}

/// Makes the head of an object of this class.
fn head(fclass: usize, context: Opaque, base: &Table<fi_ops>) -> fid {
    fid {
        fclass,
        context,
        ops: base.get(),
    }
}

/// Converts one of libfabric's timeouts, where a negative one waits for ever.
fn timeout(milliseconds: c_int) -> Duration {
    milliseconds
        .try_into()
        .map_or(Duration::MAX, Duration::from_millis)
}

/// Checks that a queue or a counter asks for no wait object that the program could wait on itself.
fn check_wait_object(kind: fi_wait_obj) -> CResult {
    require(
        matches!(kind, FI_WAIT_NONE | FI_WAIT_UNSPEC | FI_WAIT_YIELD),
        libc::ENOSYS,
    )
}

/// Makes an object, and stores a pointer to it in `place`.
unsafe fn open_object<T>(place: *mut *mut T, make: impl FnOnce() -> CResult<T>) -> c_int {
    or_negative(|| make().map(|object| *place = into_raw(object))) as c_int
}
