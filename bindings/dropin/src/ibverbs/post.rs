//! Work requests.

use std::ffi::c_int;

use libc::{EINVAL, EOPNOTSUPP};
use rdmalab::verbs::{Destination, Operation, ReceiveRequest, Remote, SendRequest, Slice};

use super::pair::Qp;
use super::resources::{Ah, Srq};
use crate::boundary::*;
use crate::sys::rdma_core::*;

/// A Q_Key with this bit set in a work request stands for the Q_Key of the sending queue pair.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Converts a scatter-gather list. As on an adapter, one entry is allowed even if `max_sge` is 0.
unsafe fn slices(list: *const ibv_sge, count: c_int, max_sge: u32) -> CResult<Vec<Slice>> {
    require(count as u32 <= max_sge.max(1), EINVAL)?;
    Ok(c_slice(list, count as usize)
        .iter()
        .map(|it| Slice::new(it.lkey, it.addr, it.length))
        .collect())
}

/// Checks a send request's opcode, and its pieces against the queue pair's capabilities.
pub(super) unsafe fn check_sizes(qp: &Qp, work: &ibv_send_wr) -> CResult {
    let cap = qp.init_attr.cap;
    require(work.opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD, EOPNOTSUPP)?;
    require(work.num_sge as u32 <= cap.max_send_sge.max(1), EINVAL)?;
    let lengths = c_slice(work.sg_list, work.num_sge as usize)
        .iter()
        .map(|it| u64::from(it.length));
    require(
        !is_inline(work) || lengths.sum::<u64>() <= cap.max_inline_data.into(),
        EINVAL,
    )
}

fn is_inline(work: &ibv_send_wr) -> bool {
    work.send_flags & IBV_SEND_INLINE != 0 && work.opcode < IBV_WR_RDMA_READ
}

/// Posts a request that has passed [`check_sizes`].
pub(super) unsafe fn send(qp: &Qp, work: &ibv_send_wr) -> CResult {
    let has = |flag| work.send_flags & flag != 0;
    // The opcode says which member of the union the program has filled in.
    let remote = || Remote::new(work.wr.rdma.rkey, work.wr.rdma.remote_addr);
    let target = || Remote::new(work.wr.atomic.rkey, work.wr.atomic.remote_addr);
    let operation = match work.opcode {
        IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => Operation::Send,
        IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => Operation::Write(remote()),
        IBV_WR_RDMA_READ => Operation::Read(remote()),
        IBV_WR_ATOMIC_CMP_AND_SWP => Operation::CompareSwap {
            target: target(),
            compare: work.wr.atomic.compare_add,
            swap: work.wr.atomic.swap,
        },
        IBV_WR_ATOMIC_FETCH_AND_ADD => Operation::FetchAdd(target(), work.wr.atomic.compare_add),
        _ => return Err(Errno(EOPNOTSUPP)),
    };
    let cap = qp.init_attr.cap;
    let mut slices = slices(work.sg_list, work.num_sge, cap.max_send_sge)?;
    let mut inline = Vec::new();
    if is_inline(work) {
        slices.drain(..).for_each(|slice| {
            inline.extend(c_slice(slice.address as *const u8, slice.length as usize))
        });
    }
    let mut request = SendRequest::new(work.wr_id, operation, &slices);
    request.inline = &inline;
    request.fenced = has(IBV_SEND_FENCE);
    request.solicited = has(IBV_SEND_SOLICITED);
    request.signaled = has(IBV_SEND_SIGNALED) || qp.init_attr.sq_sig_all != 0;
    if matches!(
        work.opcode,
        IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM
    ) {
        request.immediate = Some(u32::from_be(work.__bindgen_anon_1.imm_data).into());
    }
    if qp.c.qp_base.qp_type == IBV_QPT_UD {
        require(operation == Operation::Send, EINVAL)?;
        let ud = work.wr.ud;
        let to = request.to.insert(Destination::new(
            non_null(ud.ah.cast::<Ah>())?.peer,
            ud.remote_qpn,
        ));
        to.queue_key = if ud.remote_qkey & CONTROLLED_QKEY != 0 {
            qp.pair.attributes().queue_key
        } else {
            ud.remote_qkey
        };
    }
    Ok(qp.pair.post_send(request)?)
}

/// Posts each request of a list, up to the first that fails.
unsafe fn post_list<T>(
    mut work: *mut T,
    bad: *mut *mut T,
    post: impl Fn(&T) -> CResult<*mut T>,
) -> c_int {
    or_errno(|| {
        while let Some(request) = work.as_ref() {
            work = post(request)
                .inspect_err(|_| bad.as_mut().into_iter().for_each(|bad| *bad = work))?;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn post_send(
    qp: &Qp,
    work: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    post_list(work, bad, |work| {
        check_sizes(qp, work)?;
        send(qp, work).map(|()| work.next)
    })
}

pub unsafe extern "C" fn post_recv(
    qp: &Qp,
    work: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    post_list(work, bad, |work| {
        require(qp.c.qp_base.srq.is_null(), EINVAL)?;
        let slices = slices(work.sg_list, work.num_sge, qp.init_attr.cap.max_recv_sge)?;
        qp.pair
            .post_receive(ReceiveRequest::new(work.wr_id, &slices))?;
        Ok(work.next)
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    work: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    post_list(work, bad, |work| {
        let slices = slices(work.sg_list, work.num_sge, srq.max_sge)?;
        srq.queue
            .post_receive(ReceiveRequest::new(work.wr_id, &slices))?;
        Ok(work.next)
    })
}
