//! Extended completion queues, which are polled with `ibv_start_poll` and read field by field.

use std::ffi::c_int;
use std::ptr::null_mut;

use libc::{EINVAL, ENOENT, EOPNOTSUPP};

use super::device::Context;
use super::queues::{Cq, entry, rdmalab_ibv_create_cq};
use crate::boundary::*;
use crate::sys::rdma_core::*;

const FIELDS: u32 = IBV_WC_EX_WITH_BYTE_LEN
    | IBV_WC_EX_WITH_IMM
    | IBV_WC_EX_WITH_QP_NUM
    | IBV_WC_EX_WITH_SRC_QP
    | IBV_WC_EX_WITH_SLID
    | IBV_WC_EX_WITH_SL
    | IBV_WC_EX_WITH_DLID_PATH_BITS;
/// Both flags only allow what we do anyway: a queue may be used by one thread, and never overruns.
const FLAGS: u32 = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;

/// Makes a function that reads one field of the current completion.
macro_rules! reader {
    ($($field:ident).+) => {{
        #[allow(clippy::useless_conversion, reason = "some fields have 32 bits already")]
        unsafe extern "C" fn read(cq: *const Cq) -> u32 {
            (*cq).current.$($field).+.into()
        }
        read
    }};
}

pub unsafe extern "C" fn create(
    context: &Context,
    requested: *const ibv_cq_init_attr_ex,
) -> *mut Cq {
    // Older programs pass a shorter structure, so only the fields that the mask names are read.
    let checked = guard(|| {
        let mask = (*requested).comp_mask;
        require(mask & !IBV_CQ_INIT_ATTR_MASK_FLAGS == 0, EOPNOTSUPP)?;
        require(mask == 0 || (*requested).flags & !FLAGS == 0, EOPNOTSUPP)?;
        require((*requested).wc_flags & !u64::from(FIELDS) == 0, EOPNOTSUPP)
    });
    if checked.is_err() {
        return null_mut();
    }
    let cq = rdmalab_ibv_create_cq(
        context,
        (*requested).cqe as c_int,
        (*requested).cq_context,
        (*requested).channel.cast(),
        (*requested).comp_vector as c_int,
    );
    if let Some(Cq { c, .. }) = cq.as_mut() {
        *c = ibv_cq_ex {
            context: c.context,
            channel: c.channel,
            cq_context: c.cq_context,
            cqe: c.cqe,
            ..table!(ibv_cq_ex {
                start_poll: start_poll,
                next_poll: next_poll,
                end_poll: end_poll,
                read_opcode: reader!(opcode),
                read_vendor_err: reader!(vendor_err),
                read_byte_len: reader!(byte_len),
                read_imm_data: reader!(__bindgen_anon_1.imm_data),
                read_qp_num: reader!(qp_num),
                read_src_qp: reader!(src_qp),
                read_wc_flags: reader!(wc_flags),
                read_slid: reader!(slid),
                read_sl: reader!(sl),
                read_dlid_path_bits: reader!(dlid_path_bits),
            })
        };
    }
    cq
}

/// The queue's mutex is held from a successful start to the end, so one thread has `current`.
unsafe extern "C" fn start_poll(cq: *mut Cq, attributes: *const ibv_poll_cq_attr) -> c_int {
    if attributes.as_ref().is_some_and(|it| it.comp_mask != 0) {
        return EINVAL;
    }
    libc::pthread_mutex_lock(&raw mut (*cq).c.mutex);
    let outcome = next_poll(cq);
    if outcome != 0 {
        end_poll(cq);
    }
    outcome
}

unsafe extern "C" fn next_poll(cq: *mut Cq) -> c_int {
    or_errno(|| {
        let current = entry((*cq).queue.poll().ok_or(Errno(ENOENT))?);
        (*cq).c.wr_id = current.wr_id;
        (*cq).c.status = current.status;
        (*cq).current = current;
        Ok(())
    })
}

unsafe extern "C" fn end_poll(cq: *mut Cq) {
    libc::pthread_mutex_unlock(&raw mut (*cq).c.mutex);
}
