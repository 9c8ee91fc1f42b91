//! Fabrics, domains and memory regions.

use std::ffi::c_int;
use std::sync::Arc;

use libc::{EINVAL, iovec};
use rdmalab::verbs::{Access, MemoryRegion, Transport};

use super::info::or_zeroed;
use super::requests::{CountedRegion, DomainState};
use super::{
    Table, addresses, atomics, close, counters, endpoint, events, head, open_object, queue,
};
use crate::boundary::*;
use crate::environment;
use crate::sys::libfabric::*;

#[repr(C)]
pub struct Domain {
    c: fid_domain,
    pub core: Arc<DomainState>,
    /// Whether peers name memory by its virtual address, or else by offset.
    uses_addresses: bool,
    /// The version of the interface that the program has asked for.
    pub version: u32,
}

#[repr(C)]
struct Mr {
    c: fid_mr,
    region: Arc<MemoryRegion>,
    core: Arc<DomainState>,
}

impl Drop for Mr {
    fn drop(&mut self) {
        lock(&self.core.requests)
            .counted_regions
            .retain(|it| !Arc::ptr_eq(&it.region, &self.region));
    }
}

/// Binds a counter of the peers' writes to a region. Every endpoint of the domain serves it already.
unsafe extern "C" fn bind_region(mr: &Mr, object: *const fid, flags: u64) -> isize {
    or_negative(|| {
        if non_null(object)?.fclass != FI_CLASS_CNTR {
            return require((*object).fclass == FI_CLASS_EP, EINVAL);
        }
        require(flags == FI_REMOTE_WRITE, FI_EBADFLAGS)?;
        lock(&mr.core.requests).counted_regions.push(CountedRegion {
            region: mr.region.clone(),
            counts: (*object.cast::<counters::Counter>()).counts.clone(),
            writes: mr.region.remote_writes(),
        });
        Ok(())
    })
}

/// A region is enabled from the start.
extern "C" fn control_region(_: Opaque, command: c_int) -> isize {
    or_negative(|| require(command == FI_ENABLE, libc::ENOSYS))
}

pub unsafe extern "C" fn open_fabric(
    _: Opaque,
    fabric: *mut *mut fid_fabric,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<fid_fabric>
        })
    });
    static OPS: Table<fi_ops_fabric> = Table::new(|| {
        table!(fi_ops_fabric {
            domain: open_domain,
            eq_open: events::open
        })
    });
    open_object(fabric, || {
        Ok(fid_fabric {
            fid: head(FI_CLASS_FABRIC, context, &BASE),
            ops: OPS.get(),
            api_version: 0,
        })
    })
}

unsafe extern "C" fn open_domain(
    fabric: &fid_fabric,
    info: &fi_info,
    domain: *mut *mut Domain,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<Domain>
        })
    });
    static OPS: Table<fi_ops_domain> = Table::new(|| {
        table!(fi_ops_domain {
            av_open: addresses::open,
            cntr_open: counters::open,
            poll_open: counters::open_poll_set,
            stx_ctx: endpoint::open_shared_transmit,
            cq_open: queue::open,
            endpoint: endpoint::open,
            query_atomic: atomics::query
        })
    });
    static MEMORY: Table<fi_ops_mr> = Table::new(|| {
        table!(fi_ops_mr {
            reg: register,
            regv: register_vector,
            regattr: register_with
        })
    });
    open_object(domain, || {
        let source = read_address(info.src_addr).ok();
        let address = source
            .map(|source| source.ip())
            .filter(|address| !address.is_unspecified());
        let port = source.map(|source| source.port()).filter(|port| *port != 0);
        Ok(Domain {
            c: fid_domain {
                fid: head(FI_CLASS_DOMAIN, context, &BASE),
                ops: OPS.get(),
                mr: MEMORY.get(),
            },
            core: Arc::new(DomainState::new(environment::open(
                Transport::UltraEthernet,
                address.as_slice(),
                port,
            )?)),
            version: fabric.api_version,
            uses_addresses: or_zeroed(info.domain_attr).mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR)
                != 0,
        })
    })
}

unsafe extern "C" fn register(
    domain: &Domain,
    start: Opaque,
    length: usize,
    rights: u64,
    offset: u64,
    _: u64,
    flags: u64,
    mr: *mut *mut Mr,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<Mr>,
            bind: bind_region,
            control: control_region
        })
    });
    open_object(mr, || {
        require(offset == 0, EINVAL).and(require(flags & !FI_RMA_EVENT == 0, FI_EBADFLAGS))?;
        let grant = |flag, access| {
            if rights & flag != 0 {
                access
            } else {
                Access::NONE
            }
        };
        // Atomics need only FI_REMOTE_WRITE, because our access rights do not tell fetching atomics
        // from others.
        let access = grant(FI_REMOTE_READ, Access::REMOTE_READ)
            | grant(
                FI_REMOTE_WRITE,
                Access::REMOTE_WRITE | Access::REMOTE_ATOMIC,
            );
        let region = domain.core.domain.register_foreign(
            start.cast(),
            length,
            if domain.uses_addresses {
                start as u64
            } else {
                0
            },
            access,
        )?;
        let c = fid_mr {
            fid: head(FI_CLASS_MR, context, &BASE),
            key: region.remote(0).key.into(),
            ..Default::default()
        };
        Ok(Mr {
            c,
            region: Arc::new(region),
            core: domain.core.clone(),
        })
    })
}

unsafe extern "C" fn register_vector(
    domain: &Domain,
    pieces: *const iovec,
    count: usize,
    rights: u64,
    offset: u64,
    key: u64,
    flags: u64,
    mr: *mut *mut Mr,
    context: Opaque,
) -> c_int {
    let [piece] = c_slice(pieces, count) else {
        return -EINVAL;
    };
    register(
        domain,
        piece.iov_base,
        piece.iov_len,
        rights,
        offset,
        key,
        flags,
        mr,
        context,
    )
}

unsafe extern "C" fn register_with(
    domain: &Domain,
    requested: &fi_mr_attr,
    flags: u64,
    mr: *mut *mut Mr,
) -> c_int {
    register_vector(
        domain,
        requested.mr_iov,
        requested.iov_count,
        requested.access,
        requested.offset,
        0,
        flags,
        mr,
        requested.context,
    )
}
