//! Address vectors.

use std::collections::HashMap;
use std::ffi::{c_char, c_int};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use libc::{EINVAL, ENOSYS};

use super::domain::Domain;
use super::{FI_ADDR_NOTAVAIL, Table, close, head, open_object};
use crate::boundary::*;
use crate::sys::libfabric::*;

/// An address vector, which maps each `fi_addr_t` to a socket address. Its last field is the
/// size of the domain's addresses in bytes.
#[repr(C)]
pub struct Av(fid_av, pub Arc<Mutex<Addresses>>, usize);

#[derive(Default)]
pub struct Addresses {
    table: Vec<Option<SocketAddr>>,
    pub indices: HashMap<SocketAddr, u64>,
}

impl Addresses {
    pub fn get(&self, index: u64) -> CResult<SocketAddr> {
        self.table
            .get(index as usize)
            .copied()
            .flatten()
            .ok_or(Errno(EINVAL))
    }

    fn insert(&mut self, address: SocketAddr) -> u64 {
        self.table.push(Some(address));
        self.indices.insert(address, self.table.len() as u64 - 1);
        self.table.len() as u64 - 1
    }
}

pub unsafe extern "C" fn open(
    domain: &Domain,
    requested: *mut fi_av_attr,
    av: *mut *mut Av,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| table!(fi_ops { close: close::<Av> }));
    static OPS: Table<fi_ops_av> = Table::new(|| {
        table!(fi_ops_av {
            insert: insert,
            insertsvc: insert_named,
            remove: remove,
            lookup: look_up,
            straddr: address_to_string
        })
    });
    open_object(av, || {
        let requested = requested.as_mut().ok_or(Errno(EINVAL))?;
        require(requested.name.is_null() && requested.flags == 0, ENOSYS)?;
        requested.type_ = if requested.type_ == 0 {
            FI_AV_TABLE
        } else {
            requested.type_
        };
        Ok(Av(
            fid_av {
                fid: head(FI_CLASS_AV, context, &BASE),
                ops: OPS.get(),
            },
            Arc::default(),
            address_bytes(domain.core.device.address()).len(),
        ))
    })
}

/// Implements `fi_av_insert`, which returns the number of addresses inserted. A bad one gets
/// `FI_ADDR_NOTAVAIL`, and with `FI_SYNC_ERR` its error number goes to `errors`.
unsafe extern "C" fn insert(
    av: &Av,
    addresses: Opaque,
    count: usize,
    indices: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> isize {
    let inserted = guard(|| {
        require(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        let mut inserted = 0;
        for place in 0..count {
            let is_usable =
                |it: &SocketAddr| address_bytes(*it).len() == av.2 && !it.ip().is_unspecified();
            let address = read_address(addresses.byte_add(place * av.2))
                .ok()
                .filter(is_usable);
            if !indices.is_null() {
                indices.add(place).write(FI_ADDR_NOTAVAIL);
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                errors.add(place).write(if address.is_some() {
                    0
                } else {
                    libc::EADDRNOTAVAIL
                });
            }
            if let Some(index) = address.map(|address| lock(&av.1).insert(address)) {
                inserted += 1;
                if !indices.is_null() {
                    indices.add(place).write(index);
                }
            }
        }
        Ok(inserted)
    });
    inserted.unwrap_or_else(|error| -error.0 as isize)
}

unsafe extern "C" fn insert_named(
    av: &Av,
    node: *const c_char,
    service: *const c_char,
    index: *mut u64,
    flags: u64,
    error: *mut c_int,
) -> isize {
    let address = guard(|| resolve(node, service, false));
    let mut bytes = address.map(address_bytes).unwrap_or_default();
    // A name that does not resolve leaves zeros, which are no address.
    bytes.resize(size_of::<libc::sockaddr_in6>(), 0);
    insert(av, bytes.as_mut_ptr().cast(), 1, index, flags, error)
}

unsafe extern "C" fn remove(av: &Av, indices: *const u64, count: usize) -> isize {
    let mut addresses = lock(&av.1);
    or_negative(|| {
        for &index in c_slice(indices, count) {
            let address = addresses.get(index)?;
            addresses.table[index as usize] = None;
            addresses.indices.remove(&address);
        }
        Ok(())
    })
}

/// Copies up to `room` bytes, stores the full size in `room`, and says whether all of them fitted.
pub unsafe fn copy_out(bytes: &[u8], place: *mut u8, room: &mut usize) -> bool {
    if !place.is_null() {
        place.copy_from(bytes.as_ptr(), bytes.len().min(*room));
    }
    std::mem::replace(room, bytes.len()) >= bytes.len()
}

unsafe extern "C" fn look_up(av: &Av, index: u64, place: *mut u8, room: &mut usize) -> isize {
    or_negative(|| {
        lock(&av.1)
            .get(index)
            .map(|address| _ = copy_out(&address_bytes(address), place, room))
    })
}

unsafe extern "C" fn address_to_string(
    _: Opaque,
    address: Opaque,
    place: *mut u8,
    room: &mut usize,
) -> *mut u8 {
    or_null(|| {
        let (address, last) = (read_address(address)?, room.checked_sub(1));
        let text = format!(
            "fi_sockaddr_in{}://{address}\0",
            if address.is_ipv4() { "" } else { "6" }
        );
        if !copy_out(text.as_bytes(), place, room) {
            last.into_iter().for_each(|last| place.add(last).write(0));
        }
        Ok(place)
    })
}
