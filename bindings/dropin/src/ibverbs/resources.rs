//! Protection domains, memory regions, shared receive queues and address handles.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{EBUSY, EINVAL};
use rdmalab::verbs::{Access, MemoryRegion, ProtectionDomain, SharedReceiveQueue};

use super::asynchronous::Raised;
use super::device::{Context, MAX_DEPTH, MAX_SGE, destroy_object, gid};
use crate::boundary::*;
use crate::events::Unacknowledged;
use crate::sys::rdma_core::*;

#[repr(C)]
pub struct Pd {
    pub c: ibv_pd,
    pub domain: ProtectionDomain,
    /// Each object in the domain holds a clone, so that freeing the domain fails with `EBUSY`.
    pub users: Arc<()>,
    _context: Arc<()>,
}

#[repr(C)]
pub struct Mr {
    pub c: ibv_mr,
    _region: MemoryRegion,
    /// References to its protection domain and its device memory, which must not be freed before it.
    pub used: Vec<Arc<()>>,
}

#[repr(C)]
pub struct Srq {
    c: ibv_srq,
    pub queue: SharedReceiveQueue,
    max_wr: u32,
    pub max_sge: u32,
    /// The armed limit, or 0.
    limit: Arc<AtomicU32>,
    pub unacknowledged: Unacknowledged,
    pub users: Arc<()>,
    _domain: Arc<()>,
}

#[repr(C)]
pub struct Ah {
    c: ibv_ah,
    pub peer: SocketAddr,
    _domain: Arc<()>,
}

pub const ACCESS_FLAGS: [(u32, Access); 4] = [
    (IBV_ACCESS_LOCAL_WRITE, Access::LOCAL_WRITE),
    (IBV_ACCESS_REMOTE_WRITE, Access::REMOTE_WRITE),
    (IBV_ACCESS_REMOTE_READ, Access::REMOTE_READ),
    (IBV_ACCESS_REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
];

pub fn access(flags: u32) -> Access {
    ACCESS_FLAGS
        .iter()
        .filter(|(flag, _)| flags & flag != 0)
        .fold(Access::NONE, |all, (_, right)| all | *right)
}

impl Pd {
    pub unsafe fn context(&self) -> &'static Context {
        &*self.c.context.cast()
    }

    fn raw(&self) -> *mut ibv_pd {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rdmalab_ibv_alloc_pd(context: &Context) -> *mut Pd {
    or_null(|| {
        Ok(into_raw(Pd {
            c: ibv_pd {
                context: context.raw(),
                handle: 0,
            },
            domain: context.device.protection_domain(),
            _context: context.users.clone(),
            users: Arc::default(),
        }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    destroy_object(pd, |pd| require(Arc::strong_count(&pd.users) == 1, EBUSY))
}

/// Faults the pages in, as an adapter's driver does when it pins them. Memory that fails here would
/// crash the process on its first use.
unsafe fn is_usable(start: Opaque, length: usize, is_written: bool) -> bool {
    let before = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
    let (start, length) = (
        start.wrapping_byte_sub(before),
        length.saturating_add(before),
    );
    let advice = if is_written {
        libc::MADV_POPULATE_WRITE
    } else {
        libc::MADV_POPULATE_READ
    };
    // Linux before 5.14 lacks this advice, and can only say whether the pages are mapped.
    let is_known = libc::madvise(start, 0, advice) == 0;
    0 == if is_known {
        libc::madvise(start, length, advice)
    } else {
        libc::msync(start, length, libc::MS_ASYNC)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_reg_mr_iova2(
    pd: *mut Pd,
    addr: Opaque,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut Mr {
    or_null(|| {
        let writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
        require(
            flags & writes == 0 || flags & IBV_ACCESS_LOCAL_WRITE != 0,
            EINVAL,
        )?;
        require(
            length == 0 || is_usable(addr, length, flags & IBV_ACCESS_LOCAL_WRITE != 0),
            libc::EFAULT,
        )?;
        let iova = if flags & IBV_ACCESS_ZERO_BASED != 0 {
            0
        } else {
            iova
        };
        let region =
            non_null(pd)?
                .domain
                .register_foreign(addr.cast(), length, iova, access(flags))?;
        let (lkey, rkey) = (region.slice(0..0).key, region.remote(0).key);
        let c = ibv_mr {
            context: (*pd).c.context,
            pd: pd.cast(),
            addr,
            length,
            handle: 0,
            lkey,
            rkey,
        };
        Ok(into_raw(Mr {
            c,
            _region: region,
            used: vec![(*pd).users.clone()],
        }))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_reg_mr_iova(
    pd: *mut Pd,
    addr: Opaque,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut Mr {
    rdmalab_ibv_reg_mr_iova2(pd, addr, length, iova, flags)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_reg_mr(
    pd: *mut Pd,
    addr: Opaque,
    length: usize,
    flags: u32,
) -> *mut Mr {
    rdmalab_ibv_reg_mr_iova2(pd, addr, length, addr as u64, flags)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_dereg_mr(mr: *mut Mr) -> c_int {
    destroy_object(mr, |_| Ok(()))
}

#[unsafe(no_mangle)]
pub extern "C" fn rdmalab_ibv_create_srq(pd: &Pd, requested: &ibv_srq_init_attr) -> *mut Srq {
    or_null(|| {
        let attributes = requested.attr;
        require(
            (1..=MAX_DEPTH).contains(&attributes.max_wr) && attributes.max_sge <= MAX_SGE,
            EINVAL,
        )?;
        let c = ibv_srq {
            context: pd.c.context,
            srq_context: requested.srq_context,
            pd: pd.raw(),
            ..Default::default()
        };
        let queue = pd.domain.shared_receive_queue(attributes.max_wr);
        Ok(into_raw(Srq {
            c,
            queue,
            max_wr: attributes.max_wr,
            max_sge: attributes.max_sge,
            limit: Arc::default(),
            unacknowledged: Unacknowledged::default(),
            users: Arc::default(),
            _domain: pd.users.clone(),
        }))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_srq(srq: &Srq, attributes: *mut ibv_srq_attr) -> c_int {
    attributes.write(ibv_srq_attr {
        max_wr: srq.max_wr,
        max_sge: srq.max_sge,
        srq_limit: srq.limit.load(Ordering::Relaxed),
    });
    0
}

/// Sets the limit. The device does not claim `IBV_DEVICE_SRQ_RESIZE`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_modify_srq(srq: &Srq, new: &ibv_srq_attr, mask: u32) -> c_int {
    or_errno(|| {
        require(mask & !IBV_SRQ_LIMIT == 0, libc::EOPNOTSUPP)?;
        if mask != 0 {
            require(new.srq_limit <= srq.max_wr, EINVAL)?;
            let limit = srq.limit.clone();
            let events = (*srq.c.context.cast::<Context>()).events.clone();
            let object = std::ptr::from_ref(srq) as usize;
            limit.store(new.srq_limit, Ordering::Relaxed);
            srq.queue.arm(new.srq_limit, move || {
                limit.store(0, Ordering::Relaxed);
                events.push(Raised {
                    object,
                    kind: IBV_EVENT_SRQ_LIMIT_REACHED,
                });
            });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_destroy_srq(srq: *mut Srq) -> c_int {
    destroy_object(srq, |srq| {
        require(Arc::strong_count(&srq.users) == 1, EBUSY)?;
        (*srq.c.context.cast::<Context>()).forget(srq, &srq.unacknowledged);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_create_ah(pd: &Pd, path: &ibv_ah_attr) -> *mut Ah {
    or_null(|| {
        let c = ibv_ah {
            context: pd.c.context,
            pd: pd.raw(),
            handle: 0,
        };
        Ok(into_raw(Ah {
            c,
            peer: pd.context().peer(path)?,
            _domain: pd.users.clone(),
        }))
    })
}

/// `header` is the GRH of a received datagram: an IPv6 header, or 20 zeros and an IPv4 header.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_init_ah_from_wc(
    _: Opaque,
    port_num: u8,
    wc: &ibv_wc,
    header: *const [u8; 40],
    path: *mut ibv_ah_attr,
) -> c_int {
    or_minus_one(|| {
        require(wc.wc_flags & IBV_WC_GRH != 0, EINVAL)?;
        let header = non_null(header)?;
        let source = match header[0] >> 4 {
            6 => IpAddr::from(std::array::from_fn::<_, 16, _>(|index| header[8 + index])),
            _ => IpAddr::from([header[32], header[33], header[34], header[35]]),
        };
        let grh = ibv_global_route {
            dgid: gid(source),
            hop_limit: 64,
            ..Default::default()
        };
        path.write(ibv_ah_attr {
            grh,
            is_global: 1,
            port_num,
            ..Default::default()
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_create_ah_from_wc(
    pd: &Pd,
    wc: &ibv_wc,
    header: *const [u8; 40],
    port: u8,
) -> *mut Ah {
    let mut path = ibv_ah_attr::default();
    match rdmalab_ibv_init_ah_from_wc(pd.c.context.cast(), port, wc, header, &mut path) {
        0 => rdmalab_ibv_create_ah(pd, &path),
        _ => std::ptr::null_mut(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_destroy_ah(ah: *mut Ah) -> c_int {
    destroy_object(ah, |_| Ok(()))
}
