//! The names of the status codes that this library can return.

use std::ffi::{c_char, c_int};

use crate::sys::rdma_core::*;

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_wc_status_str(status: u32) -> *const c_char {
    match status {
        IBV_WC_SUCCESS => c"success",
        IBV_WC_LOC_LEN_ERR => c"local length error",
        IBV_WC_LOC_PROT_ERR => c"local protection error",
        IBV_WC_WR_FLUSH_ERR => c"work request flushed",
        IBV_WC_REM_INV_REQ_ERR => c"remote invalid request error",
        IBV_WC_REM_ACCESS_ERR => c"remote access error",
        IBV_WC_RETRY_EXC_ERR => c"transport retry counter exceeded",
        IBV_WC_RNR_RETRY_EXC_ERR => c"RNR retry counter exceeded",
        _ => c"unknown",
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_port_state_str(state: u32) -> *const c_char {
    if state == IBV_PORT_ACTIVE {
        c"active"
    } else {
        c"unknown"
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_node_type_str(kind: c_int) -> *const c_char {
    match kind {
        IBV_NODE_CA => c"InfiniBand channel adapter",
        IBV_NODE_RNIC => c"iWARP NIC",
        _ => c"unknown",
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_event_type_str(event: ibv_event_type) -> *const c_char {
    match event {
        IBV_EVENT_COMM_EST => c"communication established",
        IBV_EVENT_QP_FATAL => c"local work queue catastrophic error",
        IBV_EVENT_QP_ACCESS_ERR => c"local access violation work queue error",
        IBV_EVENT_QP_REQ_ERR => c"invalid request local work queue error",
        IBV_EVENT_QP_LAST_WQE_REACHED => c"last WQE reached",
        IBV_EVENT_SRQ_LIMIT_REACHED => c"SRQ limit reached",
        _ => c"unknown",
    }
    .as_ptr()
}
