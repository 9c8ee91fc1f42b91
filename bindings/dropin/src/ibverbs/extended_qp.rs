//! Extended queue pairs, whose work requests are built with the `ibv_wr_*` calls.

use std::ffi::c_int;
use std::ptr::null_mut;

use libc::{EINVAL, EOPNOTSUPP};
use rdmalab::verbs::Transport;

use super::device::Context;
use super::pair::{Qp, rdmalab_ibv_create_qp};
use super::post::{check_sizes, send};
use crate::boundary::*;
use crate::sys::rdma_core::*;

const SENDS: u32 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
const WRITES: u32 = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
const FETCHES: u32 = IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
const ON_IWARP: u32 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ;

/// A work request that waits for `ibv_wr_complete`.
#[derive(Default)]
pub struct Built {
    work: ibv_send_wr,
    list: Vec<ibv_sge>,
    /// The copy of inline data, to which `list` points.
    inline: Vec<u8>,
}

pub unsafe extern "C" fn create(
    context: &Context,
    requested: *const ibv_qp_init_attr_ex,
) -> *mut Qp {
    // Older programs pass a shorter structure, so only the fields that the mask names are read.
    let has = |flag| (*requested).comp_mask & flag != 0;
    let checked = guard(|| {
        let known = IBV_QP_INIT_ATTR_PD
            | IBV_QP_INIT_ATTR_CREATE_FLAGS
            | IBV_QP_INIT_ATTR_MAX_TSO_HEADER
            | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        require(!has(!known), EOPNOTSUPP)?;
        require(
            !has(IBV_QP_INIT_ATTR_CREATE_FLAGS) || (*requested).create_flags == 0,
            EOPNOTSUPP,
        )?;
        require(
            !has(IBV_QP_INIT_ATTR_MAX_TSO_HEADER) || (*requested).max_tso_header == 0,
            EOPNOTSUPP,
        )?;
        let operations = match (*requested).qp_type {
            _ if context.device.transport() == Transport::Iwarp => ON_IWARP,
            IBV_QPT_UD => SENDS,
            IBV_QPT_UC => SENDS | WRITES,
            _ => SENDS | WRITES | FETCHES,
        };
        require(
            !has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
                || (*requested).send_ops_flags & !u64::from(operations) == 0,
            EOPNOTSUPP,
        )?;
        require(has(IBV_QP_INIT_ATTR_PD), EINVAL)
    });
    if checked.is_err() {
        return null_mut();
    }
    // The extended attributes start with the plain ones.
    let qp = rdmalab_ibv_create_qp((*requested).pd.cast(), &*requested.cast());
    if !qp.is_null() && has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
        (*qp).c = ibv_qp_ex {
            qp_base: std::mem::take(&mut (*qp).c.qp_base),
            ..table!(ibv_qp_ex {
                wr_start: start,
                wr_complete: complete,
                wr_abort: abort,
                wr_send: plain_send,
                wr_send_imm: send_with_immediate,
                wr_rdma_write: write,
                wr_rdma_write_imm: write_with_immediate,
                wr_rdma_read: read,
                wr_atomic_cmp_swp: compare_and_swap,
                wr_atomic_fetch_add: fetch_and_add,
                wr_set_ud_addr: set_destination,
                wr_set_sge: set_piece,
                wr_set_sge_list: set_pieces,
                wr_set_inline_data: set_inline,
                wr_set_inline_data_list: set_inline_list,
                wr_bind_mw: unsupported,
                wr_local_inv: unsupported,
                wr_send_inv: unsupported,
                wr_send_tso: unsupported,
                wr_set_xrc_srqn: unsupported,
                wr_atomic_write: unsupported,
            })
        };
    }
    qp
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_qp_to_qp_ex(qp: *mut Qp) -> *mut Qp {
    or_null(|| require(non_null(qp)?.c.wr_start.is_some(), EOPNOTSUPP).map(|()| qp))
}

/// The queue pair's mutex is held from the start to the completion or abort, so one thread has `batch`.
unsafe extern "C" fn start(qp: *mut Qp) {
    libc::pthread_mutex_lock(&raw mut (*qp).c.qp_base.mutex);
}

unsafe extern "C" fn abort(qp: *mut Qp) {
    (*qp).batch.clear();
    libc::pthread_mutex_unlock(&raw mut (*qp).c.qp_base.mutex);
}

unsafe extern "C" fn complete(qp: *mut Qp) -> c_int {
    let outcome = or_errno(|| {
        for Built { work, list, .. } in &mut (*qp).batch {
            work.sg_list = list.as_mut_ptr();
            work.num_sge = list.len() as c_int;
        }
        let mut requests = (*qp).batch.iter().map(|built| &built.work);
        requests
            .clone()
            .try_for_each(|work| check_sizes(&*qp, work))?;
        requests.try_for_each(|work| send(&*qp, work))
    });
    abort(qp);
    outcome
}

/// Adds a request, with the id and the flags that the program has put in the queue pair.
unsafe fn begin<'a>(qp: *mut Qp, opcode: ibv_wr_opcode) -> &'a mut ibv_send_wr {
    let work = ibv_send_wr {
        wr_id: (*qp).c.wr_id,
        // The call that sets the data says whether it is inline.
        send_flags: (*qp).c.wr_flags & !IBV_SEND_INLINE,
        opcode,
        ..Default::default()
    };
    &mut (*qp)
        .batch
        .push_mut(Built {
            work,
            ..Built::default()
        })
        .work
}

/// Adds a request that makes the batch fail.
unsafe extern "C" fn unsupported(qp: *mut Qp) {
    begin(qp, IBV_WR_DRIVER1);
}

/// Returns the request that is being built. Setting data without one makes the batch fail.
unsafe fn last<'a>(qp: *mut Qp) -> &'a mut Built {
    if (*qp).batch.is_empty() {
        unsupported(qp);
    }
    let batch = &mut (*qp).batch;
    let index = batch.len() - 1;
    &mut batch[index]
}

unsafe extern "C" fn plain_send(qp: *mut Qp) {
    begin(qp, IBV_WR_SEND);
}

unsafe extern "C" fn send_with_immediate(qp: *mut Qp, immediate: u32) {
    begin(qp, IBV_WR_SEND_WITH_IMM).__bindgen_anon_1.imm_data = immediate;
}

unsafe fn begin_rdma<'a>(
    qp: *mut Qp,
    opcode: ibv_wr_opcode,
    key: u32,
    address: u64,
) -> &'a mut ibv_send_wr {
    let work = begin(qp, opcode);
    work.wr.rdma.rkey = key;
    work.wr.rdma.remote_addr = address;
    work
}

unsafe extern "C" fn write(qp: *mut Qp, key: u32, address: u64) {
    begin_rdma(qp, IBV_WR_RDMA_WRITE, key, address);
}

unsafe extern "C" fn write_with_immediate(qp: *mut Qp, key: u32, address: u64, immediate: u32) {
    begin_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, key, address)
        .__bindgen_anon_1
        .imm_data = immediate;
}

unsafe extern "C" fn read(qp: *mut Qp, key: u32, address: u64) {
    begin_rdma(qp, IBV_WR_RDMA_READ, key, address);
}

unsafe extern "C" fn compare_and_swap(
    qp: *mut Qp,
    key: u32,
    address: u64,
    compare: u64,
    swap: u64,
) {
    let atomic = &mut begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic;
    atomic.rkey = key;
    atomic.remote_addr = address;
    atomic.compare_add = compare;
    atomic.swap = swap;
}

unsafe extern "C" fn fetch_and_add(qp: *mut Qp, key: u32, address: u64, addend: u64) {
    compare_and_swap(qp, key, address, addend, 0);
    last(qp).work.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
}

unsafe extern "C" fn set_destination(qp: *mut Qp, ah: *mut ibv_ah, number: u32, queue_key: u32) {
    let ud = &mut last(qp).work.wr.ud;
    ud.ah = ah;
    ud.remote_qpn = number;
    ud.remote_qkey = queue_key;
}

unsafe extern "C" fn set_piece(qp: *mut Qp, lkey: u32, addr: u64, length: u32) {
    set_pieces(qp, 1, &ibv_sge { addr, length, lkey });
}

unsafe extern "C" fn set_pieces(qp: *mut Qp, count: usize, list: *const ibv_sge) {
    last(qp).list = c_slice(list, count).to_vec();
}

unsafe extern "C" fn set_inline(qp: *mut Qp, addr: Opaque, length: usize) {
    set_inline_list(qp, 1, &ibv_data_buf { addr, length });
}

unsafe extern "C" fn set_inline_list(qp: *mut Qp, count: usize, buffers: *const ibv_data_buf) {
    // One byte too many is enough to make the batch fail.
    let most = (*qp).init_attr.cap.max_inline_data as usize + 1;
    let built = last(qp);
    let bytes = c_slice(buffers, count)
        .iter()
        .flat_map(|it| c_slice(it.addr.cast::<u8>(), it.length));
    built.inline = bytes.take(most).copied().collect();
    built.list = vec![ibv_sge {
        addr: built.inline.as_ptr() as u64,
        length: built.inline.len() as u32,
        lkey: 0,
    }];
    built.work.send_flags |= IBV_SEND_INLINE;
}
