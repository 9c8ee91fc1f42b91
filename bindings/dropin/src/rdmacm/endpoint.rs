//! The queue pair of an `rdma_cm_id`, and the calls that make both from an address.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use libc::{EINVAL, EOPNOTSUPP};

use super::address::*;
use super::connect::rdmalab_rdma_init_qp_attr;
use super::id::*;
use crate::boundary::*;
use crate::ibverbs::extended_qp;
use crate::ibverbs::pair::{Qp, rdmalab_ibv_destroy_qp, rdmalab_ibv_modify_qp};
use crate::ibverbs::queues::*;
use crate::ibverbs::resources::{Pd, rdmalab_ibv_create_srq, rdmalab_ibv_destroy_srq};
use crate::sys::rdma_core::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_create_srq(
    id: *mut Id,
    pd: *mut Pd,
    requested: &ibv_srq_init_attr,
) -> c_int {
    or_minus_one(|| {
        require(non_null(id)?.c.srq.is_null(), EINVAL)?;
        let c = &mut (*id).c;
        let pd = if pd.is_null() { c.pd.cast() } else { pd };
        c.srq = rdmalab_ibv_create_srq(non_null(pd)?, requested).cast();
        check_errno(!c.srq.is_null()).map(|()| c.pd = pd.cast())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_destroy_srq(id: *mut Id) {
    rdmalab_ibv_destroy_srq(std::mem::take(&mut (*id).c.srq).cast());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_create_qp(
    id: *mut Id,
    pd: *mut Pd,
    requested: &mut ibv_qp_init_attr,
) -> c_int {
    let mut extended = ibv_qp_init_attr_ex::default();
    // The extended attributes start with the plain ones, and the mask takes the place of their padding.
    (&raw mut extended)
        .cast::<ibv_qp_init_attr>()
        .write(*requested);
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = pd.cast();
    rdmalab_rdma_create_qp_ex(id, &mut extended)
}

/// Takes a new queue pair as far as it can go without a peer.
unsafe fn prepare(id: *mut Id, qp: *mut Qp) -> CResult {
    let states = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS];
    for qp_state in states
        .into_iter()
        .take(if (*id).c.qp_type == IBV_QPT_UD { 3 } else { 1 })
    {
        let mut attributes = ibv_qp_attr {
            qp_state,
            ..Default::default()
        };
        let mut mask = 0;
        check_errno(rdmalab_rdma_init_qp_attr(id, &mut attributes, &mut mask) == 0)?;
        check_errno(rdmalab_ibv_modify_qp(qp, &attributes, mask) == 0)?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_create_qp_ex(
    id: *mut Id,
    requested: *mut ibv_qp_init_attr_ex,
) -> c_int {
    or_minus_one(|| {
        let context = non_null(id)?.context()?;
        require(
            (*id).c.qp.is_null() && (*requested).qp_type == (*id).c.qp_type,
            EINVAL,
        )?;
        let c = &mut (*id).c;
        if (*requested).comp_mask & IBV_QP_INIT_ATTR_PD == 0 || (*requested).pd.is_null() {
            (*requested).comp_mask |= IBV_QP_INIT_ATTR_PD;
            (*requested).pd = c.pd;
        }
        if (*requested).srq.is_null() {
            (*requested).srq = c.srq;
        }
        let depth = (*requested)
            .cap
            .max_send_wr
            .max((*requested).cap.max_recv_wr)
            .max(1);
        let sides = [
            (
                &mut (*requested).send_cq,
                &mut c.send_cq,
                &mut c.send_cq_channel,
            ),
            (
                &mut (*requested).recv_cq,
                &mut c.recv_cq,
                &mut c.recv_cq_channel,
            ),
        ];
        for (wanted, own, channel) in sides.into_iter().filter(|(wanted, ..)| wanted.is_null()) {
            *channel = rdmalab_ibv_create_comp_channel(context).cast();
            if !channel.is_null() {
                *own = rdmalab_ibv_create_cq(context, depth as c_int, id.cast(), channel.cast(), 0)
                    .cast();
            }
            *wanted = *own;
        }
        let qp = extended_qp::create(context, requested);
        c.qp = qp.cast();
        let outcome = check_errno(!qp.is_null()).and_then(|()| prepare(id, qp));
        if outcome.is_ok() {
            (*id).c.pd = (*requested).pd;
        } else {
            rdmalab_rdma_destroy_qp(id);
        }
        outcome
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_destroy_qp(id: *mut Id) {
    use std::mem::take;
    let c = &mut (*id).c;
    // Each call refuses a null pointer.
    rdmalab_ibv_destroy_qp(take(&mut c.qp).cast());
    for (cq, channel) in [
        (&mut c.send_cq, &mut c.send_cq_channel),
        (&mut c.recv_cq, &mut c.recv_cq_channel),
    ] {
        rdmalab_ibv_destroy_cq(take(cq).cast());
        rdmalab_ibv_destroy_comp_channel(take(channel).cast());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const rdma_addrinfo,
    found: *mut *mut rdma_addrinfo,
) -> c_int {
    or_minus_one(|| {
        let hints = hints.as_ref().copied().unwrap_or_default();
        let (port_space, qp_type) = match (hints.ai_port_space as u32, hints.ai_qp_type as u32) {
            (0 | RDMA_PS_TCP, 0 | IBV_QPT_RC) => (RDMA_PS_TCP, IBV_QPT_RC),
            (0 | RDMA_PS_UDP, 0 | IBV_QPT_UD) => (RDMA_PS_UDP, IBV_QPT_UD),
            _ => return Err(Errno(EOPNOTSUPP)),
        };
        let is_passive = hints.ai_flags & RAI_PASSIVE != 0;
        let mut ends = [hints.ai_src_addr, hints.ai_dst_addr].map(|end| read_address(end).ok());
        if !node.is_null() || !service.is_null() {
            ends[usize::from(!is_passive)] = Some(resolve(node, service, is_passive)?);
        }
        let is_v4 = ends.iter().flatten().next().ok_or(Errno(EINVAL))?.is_ipv4();
        let [(ai_src_addr, ai_src_len), (ai_dst_addr, ai_dst_len)] = ends.map(|end| {
            end.map(address_bytes).map_or((null_mut(), 0), |bytes| {
                (malloc_copy(&bytes).cast(), bytes.len() as u32)
            })
        });
        *found = into_raw(rdma_addrinfo {
            ai_flags: hints.ai_flags,
            ai_family: if is_v4 { libc::AF_INET } else { libc::AF_INET6 },
            ai_qp_type: qp_type as c_int,
            ai_port_space: port_space as c_int,
            ai_src_len,
            ai_dst_len,
            ai_src_addr,
            ai_dst_addr,
            ..Default::default()
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_freeaddrinfo(info: *mut rdma_addrinfo) {
    if !info.is_null() {
        let info = Box::from_raw(info);
        [info.ai_src_addr, info.ai_dst_addr]
            .into_iter()
            .for_each(|end| libc::free(end.cast()));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_create_ep(
    found: *mut *mut Id,
    info: &rdma_addrinfo,
    pd: *mut Pd,
    requested: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    or_minus_one(|| {
        let id = Id::create(null_mut(), null_mut(), info.ai_port_space as u32)?;
        let mut template = requested.map(|requested| ibv_qp_init_attr {
            qp_type: info.ai_qp_type as u32,
            ..*requested
        });
        let has_succeeded = if info.ai_flags & RAI_PASSIVE != 0 {
            (*id).template = template;
            (*id).c.pd = pd.cast();
            rdmalab_rdma_bind_addr(id, info.ai_src_addr) == 0
        } else {
            rdmalab_rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr) == 0
                && rdmalab_rdma_resolve_route(id) == 0
                && template
                    .as_mut()
                    .is_none_or(|requested| rdmalab_rdma_create_qp(id, pd, requested) == 0)
        };
        check_errno(has_succeeded)
            .map(|()| *found = id)
            .inspect_err(|_| rdmalab_rdma_destroy_ep(id))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_destroy_ep(id: *mut Id) {
    rdmalab_rdma_destroy_qp(id);
    rdmalab_rdma_destroy_srq(id);
    rdmalab_rdma_destroy_id(id);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_get_devices(count: *mut c_int) -> *mut *mut ibv_context {
    let list = or_null(|| Ok(malloc_copy(&[context(Vec::new)?.raw(), null_mut()])));
    count
        .as_mut()
        .into_iter()
        .for_each(|count| *count = (!list.is_null()).into());
    list
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_free_devices(list: Opaque) {
    libc::free(list);
}
