//! The library refuses what an adapter would refuse, and converts rates as libibverbs does.

use std::ffi::c_int;
use std::ptr::null_mut;

use libc::{EBUSY, EINVAL};

use super::pair::*;
use super::post::{post_send, post_srq_recv};
use super::queues::rdmalab_ibv_create_cq;
use super::rates::*;
use super::resources::*;
use crate::boundary::Opaque;
use crate::sys::rdma_core::*;

fn domain() -> *mut Pd {
    let [.., high, low] = std::process::id().to_be_bytes();
    rdmalab_ibv_alloc_pd(super::device::open_context(&[[127, 45, high, low].into()]).unwrap())
}

#[test]
fn memory_is_registered_only_for_what_its_mapping_allows() {
    let pd = domain();
    for (protection, flags, is_allowed) in [
        (libc::PROT_READ, IBV_ACCESS_LOCAL_WRITE, false),
        (libc::PROT_READ, IBV_ACCESS_REMOTE_READ, true),
        (libc::PROT_NONE, IBV_ACCESS_REMOTE_READ, false),
        (
            libc::PROT_READ | libc::PROT_WRITE,
            IBV_ACCESS_LOCAL_WRITE,
            true,
        ),
    ] {
        // SAFETY: the page is never unmapped.
        unsafe {
            let page = libc::mmap(
                null_mut(),
                4096,
                protection,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
                -1,
                0,
            );
            let mr = rdmalab_ibv_reg_mr(pd, page.byte_add(1), 100, flags);
            if is_allowed {
                assert_eq!(
                    (rdmalab_ibv_dealloc_pd(pd), rdmalab_ibv_dereg_mr(mr)),
                    (EBUSY, 0)
                );
            } else {
                assert_eq!((mr, *libc::__errno_location()), (null_mut(), libc::EFAULT));
            }
        }
    }
}

#[test]
fn a_queue_pair_keeps_to_its_caps_and_masks_and_holds_what_it_uses() {
    // SAFETY: each object is used only until it is destroyed.
    unsafe {
        let pd = domain();
        let cq = rdmalab_ibv_create_cq((*pd).context(), 4, null_mut(), null_mut(), 0);
        let attr = ibv_srq_attr {
            max_wr: 4,
            max_sge: 1,
            srq_limit: 0,
        };
        let srq = rdmalab_ibv_create_srq(
            &*pd,
            &ibv_srq_init_attr {
                attr,
                ..Default::default()
            },
        );
        let cap = ibv_qp_cap {
            max_send_wr: 4,
            max_send_sge: 2,
            max_inline_data: 8,
            ..Default::default()
        };
        let requested = ibv_qp_init_attr {
            send_cq: cq.cast(),
            recv_cq: cq.cast(),
            srq: srq.cast(),
            cap,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        let qp = rdmalab_ibv_create_qp(pd, &requested);
        let modify = |qp_state, mask| {
            rdmalab_ibv_modify_qp(
                qp,
                &ibv_qp_attr {
                    qp_state,
                    port_num: 1,
                    ..Default::default()
                },
                IBV_QP_STATE | mask,
            )
        };
        assert_eq!(
            modify(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT),
            EINVAL
        );
        assert_eq!(
            modify(
                IBV_QPS_INIT,
                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS
            ),
            0
        );

        // In this state a good request is taken and flushed, with no peer.
        assert_eq!(modify(IBV_QPS_ERR, 0), 0);
        let mut bytes = [0u8; 8];
        let mr = rdmalab_ibv_reg_mr(pd, bytes.as_mut_ptr().cast(), 8, IBV_ACCESS_LOCAL_WRITE);
        let pieces = |length| {
            [ibv_sge {
                addr: bytes.as_ptr() as u64,
                length,
                lkey: (*mr.cast::<ibv_mr>()).lkey,
            }; 3]
        };
        for (num_sge, length, outcome) in [(2, 4, 0), (2, 5, EINVAL), (3, 1, EINVAL)] {
            let mut list = pieces(length);
            let (sg_list, opcode, send_flags) = (list.as_mut_ptr(), IBV_WR_SEND, IBV_SEND_INLINE);
            let mut work = ibv_send_wr {
                sg_list,
                num_sge,
                opcode,
                send_flags,
                ..Default::default()
            };
            assert_eq!(post_send(&*qp, &mut work, null_mut()), outcome);
        }
        for (num_sge, outcome) in [(1, 0), (2, EINVAL)] {
            let mut list = pieces(4);
            let mut work = ibv_recv_wr {
                sg_list: list.as_mut_ptr(),
                num_sge,
                ..Default::default()
            };
            assert_eq!(post_srq_recv(&*srq, &mut work, null_mut()), outcome);
        }

        assert_eq!(rdmalab_ibv_dereg_mr(mr), 0);
        assert_eq!(
            [rdmalab_ibv_destroy_srq(srq), rdmalab_ibv_dealloc_pd(pd)],
            [EBUSY; 2]
        );
        assert_eq!(
            [
                rdmalab_ibv_destroy_qp(qp),
                rdmalab_ibv_destroy_srq(srq),
                rdmalab_ibv_dealloc_pd(pd)
            ],
            [0; 3]
        );
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn rates_are_those_of_the_real_library() {
    type Conversion = extern "C" fn(c_int) -> c_int;
    let conversions: [(_, Conversion); 4] = [
        (c"ibv_rate_to_mbps", rdmalab_ibv_rate_to_mbps),
        (c"mbps_to_ibv_rate", rdmalab_mbps_to_ibv_rate),
        (c"ibv_rate_to_mult", rdmalab_ibv_rate_to_mult),
        (c"mult_to_ibv_rate", rdmalab_mult_to_ibv_rate),
    ];
    for (name, ours) in conversions {
        // SAFETY: the header gives all four this signature.
        let real = unsafe {
            let symbol = libc::dlsym(
                libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW),
                name.as_ptr(),
            );
            std::mem::transmute::<Opaque, Option<Conversion>>(symbol).unwrap()
        };
        for value in (-1..500).chain((0..30).map(|code| rdmalab_ibv_rate_to_mbps(code))) {
            assert_eq!(ours(value), real(value), "{name:?} of {value}");
        }
    }
}
