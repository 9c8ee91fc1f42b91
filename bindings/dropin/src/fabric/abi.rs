//! What we use of libfabric 1.17's headers.

use std::ffi::{c_char, c_int};

use libc::iovec;

use crate::boundary::{Opaque, Slot};

pub const API_VERSION: u32 = 1 << 16 | 17;

structures! {
    fi_provider { version fi_version: u32, context: [usize; 4], name: *const c_char, getinfo fabric cleanup: Slot }
    fi_info {
        next: *mut fi_info, caps mode: u64, addr_format: u32, src_addrlen dest_addrlen: usize,
        src_addr dest_addr handle: Opaque, tx_attr: *mut fi_tx_attr, rx_attr: *mut fi_rx_attr, ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr, fabric_attr: *mut fi_fabric_attr, nic: Opaque,
    }
    fi_tx_attr { caps mode op_flags msg_order comp_order: u64, inject_size size iov_limit rma_iov_limit: usize, tclass: u32 }
    fi_rx_attr { caps mode op_flags msg_order comp_order: u64, total_buffered_recv size iov_limit: usize }
    fi_ep_attr {
        r#type protocol protocol_version: u32,
        max_msg_size msg_prefix_size max_order_raw_size max_order_war_size max_order_waw_size: usize,
        mem_tag_format: u64, tx_ctx_cnt rx_ctx_cnt auth_key_size: usize, auth_key: Opaque,
    }
    fi_domain_attr {
        domain: Opaque, name: *mut c_char, threading control_progress data_progress resource_mgmt av_type mr_mode: u32,
        mr_key_size cq_data_size cq_cnt ep_cnt tx_ctx_cnt rx_ctx_cnt max_ep_tx_ctx max_ep_rx_ctx: usize,
        max_ep_stx_ctx max_ep_srx_ctx cntr_cnt mr_iov_limit: usize, caps mode: u64, auth_key: Opaque,
        auth_key_size max_err_data mr_cnt: usize, tclass: u32,
    }
    fi_fabric_attr { fabric: Opaque, name prov_name: *mut c_char, prov_version api_version: u32 }

    fid { fclass: usize, context: Opaque, ops: Slot }
    fid_fabric { fid: fid, ops: Slot, api_version: u32 }
    fid_domain { fid: fid, ops mr: Slot }
    fid_mr { fid: fid, mem_desc: Opaque, key: u64 }
    fid_av { fid: fid, ops: Slot }
    fid_cq { fid: fid, ops: Slot }
    fid_eq { fid: fid, ops: Slot }
    fid_ep { fid: fid, ops cm msg rma tagged atomic collective: Slot }

    fi_ops { size close bind control ops_open tostr ops_set: Slot }
    fi_ops_fabric { size domain passive_ep eq_open wait_open trywait domain2: Slot }
    fi_ops_domain { size av_open cq_open endpoint: Slot, _a: [Slot; 5], query_atomic query_collective endpoint2: Slot }
    fi_ops_mr { size reg regv regattr: Slot }
    fi_ops_av { size insert insertsvc insertsym remove lookup straddr av_set: Slot }
    fi_ops_cq { size read readfrom readerr sread sreadfrom signal strerror: Slot }
    fi_ops_eq { size read readerr write sread strerror: Slot }
    fi_ops_ep { size cancel getopt setopt tx_ctx rx_ctx rx_size_left tx_size_left: Slot }
    fi_ops_cm { size setname getname: Slot, _a: [Slot; 7] }
    fi_ops_msg { size recv recvv recvmsg send sendv sendmsg inject senddata injectdata: Slot }
    fi_ops_tagged { size recv recvv recvmsg send sendv sendmsg inject senddata injectdata: Slot }
    fi_ops_rma { size read readv readmsg write writev writemsg inject writedata injectdata: Slot }
    fi_ops_atomic {
        size write writev writemsg inject readwrite readwritev readwritemsg compwrite compwritev compwritemsg: Slot,
        writevalid readwritevalid compwritevalid: Slot,
    }
    fi_ops_collective { size: Slot, _a: [Slot; 11] }

    fi_av_attr { r#type rx_ctx_bits: u32, count ep_per_node: usize, name map_addr: Opaque, flags: u64 }
    fi_mr_attr { mr_iov: *const iovec, iov_count: usize, access offset requested_key: u64, context: Opaque, _a: [u64; 4] }
    fi_cq_attr { size: usize, flags: u64, format wait_obj signaling_vector wait_cond: u32, wait_set: Opaque }
    fi_cq_err_entry {
        op_context: usize, flags: u64, len buf: usize, data tag: u64, olen: usize, err prov_errno: c_int,
        err_data err_data_size: usize,
    }
    fi_msg { msg_iov: *const iovec, desc: Opaque, iov_count: usize, addr: u64, context: usize, data: u64 }
    fi_msg_tagged { msg_iov: *const iovec, desc: Opaque, iov_count: usize, addr tag ignore: u64, context: usize, data: u64 }
    fi_rma_iov { addr: u64, len: usize, key: u64 }
    fi_msg_rma {
        msg_iov: *const iovec, desc: Opaque, iov_count: usize, addr: u64, rma_iov: *const fi_rma_iov,
        rma_iov_count context: usize, data: u64,
    }
    fi_ioc { addr: Opaque, count: usize }
    fi_rma_ioc { addr: u64, count: usize, key: u64 }
    fi_msg_atomic {
        msg_iov: *const fi_ioc, desc: Opaque, iov_count: usize, addr: u64, rma_iov: *const fi_rma_ioc,
        rma_iov_count: usize, datatype op: u32, context: usize, data: u64,
    }
    fi_atomic_attr { count size: usize }
}

constants! {
    u64 {
        FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_TAGGED = 1 << 3, FI_ATOMIC = 1 << 4, FI_READ = 1 << 8, FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10, FI_SEND = 1 << 11, FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13,
        FI_REMOTE_CQ_DATA = 1 << 17, FI_MORE = 1 << 18, FI_COMPLETION = 1 << 24, FI_INJECT = 1 << 25,
        FI_INJECT_COMPLETE = 1 << 26, FI_TRANSMIT_COMPLETE = 1 << 27, FI_DELIVERY_COMPLETE = 1 << 28,
        FI_LOCAL_COMM = 1 << 51, FI_REMOTE_COMM = 1 << 52, FI_SOURCE = 1 << 57, FI_DIRECTED_RECV = 1 << 59,
        FI_SELECTIVE_COMPLETION = 1 << 59, FI_FETCH_ATOMIC = 1 << 58, FI_COMPARE_ATOMIC = 1 << 59,
        FI_ADDR_NOTAVAIL = u64::MAX, FI_ORDER_RAW = 1 << 1, FI_ORDER_WAW = 1 << 4, FI_ORDER_SAS = 1 << 8,
        FI_ORDER_RMA_RAW = 1 << 33, FI_ORDER_RMA_WAW = 1 << 35, FI_ORDER_ATOMIC_RAR = 1 << 36,
        FI_ORDER_ATOMIC_RAW = 1 << 37, FI_ORDER_ATOMIC_WAR = 1 << 38, FI_ORDER_ATOMIC_WAW = 1 << 39,
    }
    usize { FI_CLASS_FABRIC = 1, FI_CLASS_DOMAIN = 2, FI_CLASS_EP = 3, FI_CLASS_AV = 11, FI_CLASS_MR = 12, FI_CLASS_EQ = 13, FI_CLASS_CQ = 14 }
    u32 {
        FI_SOCKADDR = 1, FI_SOCKADDR_IN = 2, FI_SOCKADDR_IN6 = 3, FI_EP_RDM = 3, FI_PROV_SPECIFIC = 1 << 31,
        FI_THREAD_SAFE = 1, FI_PROGRESS_AUTO = 1, FI_RM_ENABLED = 2, FI_AV_TABLE = 2,
        FI_MR_BASIC = 1, FI_MR_VIRT_ADDR = 1 << 4, FI_MR_ALLOCATED = 1 << 5, FI_MR_PROV_KEY = 1 << 6,
        FI_CQ_FORMAT_CONTEXT = 1, FI_CQ_FORMAT_MSG = 2, FI_CQ_FORMAT_DATA = 3, FI_CQ_FORMAT_TAGGED = 4,
        FI_WAIT_NONE = 0, FI_WAIT_UNSPEC = 1, FI_WAIT_YIELD = 5,
        FI_INT8 = 0, FI_UINT64 = 7, FI_FLOAT = 8, FI_DOUBLE = 9,
        FI_MIN = 0, FI_MAX = 1, FI_SUM = 2, FI_PROD = 3, FI_LOR = 4, FI_LAND = 5, FI_BOR = 6, FI_BAND = 7, FI_LXOR = 8,
        FI_BXOR = 9, FI_ATOMIC_READ = 10, FI_ATOMIC_WRITE = 11, FI_CSWAP = 12,
    }
    c_int {
        FI_ENABLE = 6, FI_ETOOSMALL = 257, FI_EOPBADSTATE = 258, FI_EAVAIL = 259, FI_EBADFLAGS = 260, FI_ENOCQ = 263,
        FI_ETRUNC = 265, FI_ENOAV = 267,
    }
}
