//! What we use of `<rdma/rdma_cma.h>`.

use std::ffi::c_int;

use super::events::Channel;
use super::id::Id;
use crate::boundary::Opaque;
use crate::ibverbs::abi::{Gid, ibv_context};
use crate::ibverbs::pair::Qp;
use crate::ibverbs::queues::{self, Cq};
use crate::ibverbs::resources::{Pd, Srq};

structures! {
    rdma_event_channel { fd: c_int }
    rdma_ib_addr { sgid dgid: Gid, pkey: u16 }
    rdma_addr { src_storage dst_storage: [u64; 16], addr: rdma_ib_addr }
    rdma_route { addr: rdma_addr, path_rec: Opaque, num_paths: c_int }
    rdma_cm_id {
        verbs: *mut ibv_context, channel: *mut Channel, context: Opaque, qp: *mut Qp, route: rdma_route, ps: c_int,
        port_num: u8, event: *mut rdma_cm_event, send_cq_channel: *mut queues::Channel, send_cq: *mut Cq,
        recv_cq_channel: *mut queues::Channel, recv_cq: *mut Cq, srq: *mut Srq, pd: *mut Pd, qp_type: u32,
    }
    rdma_conn_param {
        private_data: *const u8,
        private_data_len responder_resources initiator_depth flow_control retry_count rnr_retry_count srq: u8,
        qp_num: u32,
    }
    rdma_cm_event { id listen_id: *mut Id, event status: c_int, param: rdma_conn_param, _a: [u64; 4] }
    rdma_addrinfo {
        ai_flags ai_family: c_int, ai_qp_type: u32, ai_port_space: c_int, ai_src_len ai_dst_len: u32,
        ai_src_addr ai_dst_addr: Opaque, _a: [usize; 6], ai_next: *mut rdma_addrinfo,
    }
}

constants! {
    c_int {
        RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ADDR_ERROR = 1, RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
        RDMA_CM_EVENT_CONNECT_REQUEST = 4, RDMA_CM_EVENT_UNREACHABLE = 7, RDMA_CM_EVENT_REJECTED = 8,
        RDMA_CM_EVENT_ESTABLISHED = 9, RDMA_CM_EVENT_DISCONNECTED = 10, RDMA_PS_TCP = 0x106, RAI_PASSIVE = 1,
        RDMA_OPTION_ID = 0, RDMA_OPTION_ID_REUSEADDR = 1, RDMA_OPTION_ID_AFONLY = 2,
    }
}
