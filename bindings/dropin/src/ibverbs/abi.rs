//! What we use of `<infiniband/verbs.h>`.

use std::ffi::c_int;

use libc::{pthread_cond_t, pthread_mutex_t};

use super::queues::{Channel, Cq};
use super::resources::{Pd, Srq};
use crate::boundary::{Opaque, Slot};

/// A union of bytes and two 64-bit words.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Gid(pub [u8; 16], pub [u64; 0]);

structures! {
    ibv_device { _ops: [Slot; 2], node_type transport_type: c_int, name dev_name: [u8; 64], dev_path ibdev_path: [u8; 256] }
    ibv_context_ops {
        _a: [Slot; 11], poll_cq req_notify_cq: Slot, _b: [Slot; 7], post_srq_recv: Slot, _c: [Slot; 4],
        post_send post_recv: Slot, _d: [Slot; 5],
    }
    ibv_context {
        device: *mut ibv_device, ops: ibv_context_ops, cmd_fd async_fd num_comp_vectors: c_int,
        mutex: pthread_mutex_t, abi_compat: Opaque,
    }
    ibv_device_attr {
        fw_ver: [u8; 64], node_guid sys_image_guid max_mr_size page_size_cap: u64, vendor_id vendor_part_id hw_ver: u32,
        max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom: u32,
        max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap: u32, _a: [u32; 8],
        max_ah max_fmr max_map_per_fmr max_srq max_srq_wr max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay phys_port_cnt: u8,
    }
    ibv_port_attr {
        state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr: u32,
        pkey_tbl_len lid sm_lid: u16, lmc max_vl_num sm_sl subnet_timeout init_type_reply: u8,
        active_width active_speed phys_state link_layer flags: u8, port_cap_flags2: u16,
    }
    ibv_gid_entry { gid: Gid, gid_index port_num gid_type ndev_ifindex: u32 }
    ibv_pd { context: *mut ibv_context, handle: u32 }
    ibv_mr { context: *mut ibv_context, pd: *mut Pd, addr: Opaque, length: usize, handle lkey rkey: u32 }
    ibv_comp_channel { context: *mut ibv_context, fd refcnt: c_int }
    ibv_cq {
        context: *mut ibv_context, channel: *mut Channel, cq_context: Opaque, handle: u32, cqe: c_int,
        mutex: pthread_mutex_t, cond: pthread_cond_t, comp_events_completed async_events_completed: u32,
    }
    ibv_srq {
        context: *mut ibv_context, srq_context: Opaque, pd: *mut Pd, handle: u32,
        mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }
    ibv_srq_attr { max_wr max_sge srq_limit: u32 }
    ibv_srq_init_attr { srq_context: Opaque, attr: ibv_srq_attr }
    ibv_qp {
        context: *mut ibv_context, qp_context: Opaque, pd: *mut Pd, send_cq recv_cq: *mut Cq, srq: *mut Srq,
        handle qp_num state qp_type: u32, mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }
    ibv_qp_cap { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data: u32 }
    ibv_qp_init_attr {
        qp_context: Opaque, send_cq recv_cq: *mut Cq, srq: *mut Srq, cap: ibv_qp_cap, qp_type sq_sig_all: u32,
    }
    ibv_qp_init_attr_ex {
        qp_context: Opaque, send_cq recv_cq: *mut Cq, srq: *mut Srq, cap: ibv_qp_cap, qp_type sq_sig_all comp_mask: u32,
        pd: *mut Pd, _a: [u64; 8],
    }
    ibv_global_route { dgid: Gid, flow_label: u32, sgid_index hop_limit traffic_class: u8 }
    ibv_ah_attr { grh: ibv_global_route, dlid: u16, sl src_path_bits static_rate is_global port_num: u8 }
    ibv_ah { context: *mut ibv_context, pd: *mut Pd, handle: u32 }
    ibv_qp_attr {
        qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags: u32,
        cap: ibv_qp_cap, ah_attr alt_ah_attr: ibv_ah_attr, pkey_index alt_pkey_index: u16,
        en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout: u8,
        retry_cnt rnr_retry alt_port_num alt_timeout: u8, rate_limit: u32,
    }
    ibv_sge { addr: u64, length lkey: u32 }
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge opcode send_flags imm_data: u32,
        wr: [u64; 4], _a: [u64; 7],
    }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: u32 }
    ibv_wc {
        wr_id: u64, status opcode vendor_err byte_len imm_data qp_num src_qp wc_flags: u32,
        pkey_index slid: u16, sl dlid_path_bits: u8,
    }
}

constants! {
    c_int {
        IBV_NODE_CA = 1, IBV_NODE_RNIC = 4, IBV_TRANSPORT_IB = 0, IBV_TRANSPORT_IWARP = 1, IBV_FORK_UNNEEDED = 2,
        IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
        IBV_QP_QKEY = 1 << 6, IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9,
        IBV_QP_RETRY_CNT = 1 << 10, IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12,
        IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13, IBV_QP_ALT_PATH = 1 << 14, IBV_QP_MIN_RNR_TIMER = 1 << 15,
        IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17, IBV_QP_CAP = 1 << 19,
        IBV_QP_DEST_QPN = 1 << 20, IBV_QP_RATE_LIMIT = 1 << 25,
    }
    u8 { IBV_LINK_LAYER_ETHERNET = 2 }
    u32 {
        IBV_PORT_ACTIVE = 4, IBV_ATOMIC_GLOB = 2, IBV_GID_TYPE_IB = 0, IBV_GID_TYPE_ROCE_V2 = 2,
        IBV_DEVICE_RC_RNR_NAK_GEN = 1 << 12, IBV_QP_INIT_ATTR_PD = 1,
        IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
        IBV_ACCESS_REMOTE_ATOMIC = 8, IBV_ACCESS_ZERO_BASED = 1 << 5,
        IBV_QPT_RC = 2, IBV_QPT_UC = 3, IBV_QPT_UD = 4,
        IBV_QPS_RESET = 0, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
        IBV_WR_RDMA_WRITE = 0, IBV_WR_RDMA_WRITE_WITH_IMM = 1, IBV_WR_SEND = 2, IBV_WR_SEND_WITH_IMM = 3,
        IBV_WR_RDMA_READ = 4, IBV_WR_ATOMIC_CMP_AND_SWP = 5, IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_SEND_FENCE = 1, IBV_SEND_SIGNALED = 2, IBV_SEND_SOLICITED = 4, IBV_SEND_INLINE = 8,
        IBV_WC_SEND = 0, IBV_WC_RDMA_WRITE = 1, IBV_WC_RDMA_READ = 2, IBV_WC_COMP_SWAP = 3, IBV_WC_FETCH_ADD = 4,
        IBV_WC_RECV = 128, IBV_WC_RECV_RDMA_WITH_IMM = 129, IBV_WC_GRH = 1, IBV_WC_WITH_IMM = 2,
        IBV_WC_SUCCESS = 0, IBV_WC_LOC_LEN_ERR = 1, IBV_WC_LOC_PROT_ERR = 4, IBV_WC_WR_FLUSH_ERR = 5,
        IBV_WC_REM_INV_REQ_ERR = 9, IBV_WC_REM_ACCESS_ERR = 10, IBV_WC_RETRY_EXC_ERR = 12,
        IBV_WC_RNR_RETRY_EXC_ERR = 13, IBV_WC_GENERAL_ERR = 21,
    }
}
