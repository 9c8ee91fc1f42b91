//! Queue pairs and their attributes.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libc::{EINVAL, EOPNOTSUPP};
use rdmalab::verbs::{Destination, QueuePair, QueuePairConfig, Service, State, Transport};

use super::asynchronous::{Raised, kind_of};
use super::device::{Context, MAX_DEPTH, MAX_SGE, READ_DEPTH, destroy_object, gid};
use super::extended_qp::Built;
use super::queues::Cq;
use super::resources::{ACCESS_FLAGS, Pd, Srq, access};
use crate::boundary::*;
use crate::events::Unacknowledged;
use crate::sys::rdma_core::*;

/// The codes of the timers of a new queue pair, which stand for 67 ms and 640 µs.
pub const DEFAULT_TIMEOUT: u8 = 14;
pub const DEFAULT_RNR_TIMER: u8 = 12;
const MAX_INLINE: u32 = 4096;
const STATES: [(u32, State); 5] = [
    (IBV_QPS_RESET, State::Reset),
    (IBV_QPS_INIT, State::Init),
    (IBV_QPS_RTR, State::ReadyToReceive),
    (IBV_QPS_RTS, State::ReadyToSend),
    (IBV_QPS_ERR, State::Error),
];

/// The address of each queue pair by its number, for connections that name theirs by number.
pub static BY_NUMBER: Mutex<BTreeMap<u32, usize>> = Mutex::new(BTreeMap::new());

#[repr(C)]
pub struct Qp {
    /// An `ibv_qp_ex` starts with an `ibv_qp`.
    pub c: ibv_qp_ex,
    pub pair: QueuePair,
    /// The requests since `ibv_wr_start`.
    pub batch: Vec<Built>,
    pub unacknowledged: Unacknowledged,
    pub init_attr: ibv_qp_init_attr,
    /// The codes of the ACK timeout and the RNR timer, as the program gave them.
    timers: Mutex<[u8; 2]>,
    /// References to its protection domain and its queues, which must not be destroyed before it.
    _used: Vec<Arc<()>>,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_create_qp(
    pd: *mut Pd,
    requested: &ibv_qp_init_attr,
) -> *mut Qp {
    or_null(|| {
        let ibv_qp_init_attr {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            ..
        } = *requested;
        let service = match qp_type {
            IBV_QPT_RC => Service::ReliableConnection,
            IBV_QPT_UC => Service::UnreliableConnection,
            IBV_QPT_UD => Service::UnreliableDatagram,
            _ => return Err(Errno(EOPNOTSUPP)),
        };
        let (receives, slices) = if srq.is_null() {
            (cap.max_recv_wr, cap.max_recv_sge)
        } else {
            (0, 0)
        };
        require(
            cap.max_send_wr.max(receives) <= MAX_DEPTH && cap.max_send_sge.max(slices) <= MAX_SGE,
            EINVAL,
        )?;
        require(cap.max_inline_data <= MAX_INLINE, EINVAL)?;
        let queues = [
            non_null(send_cq.cast::<Cq>())?,
            non_null(recv_cq.cast::<Cq>())?,
        ];
        let shared = srq.cast::<Srq>().as_ref();
        let mut config = QueuePairConfig::new(service, &queues[0].queue, &queues[1].queue);
        config.send_depth = cap.max_send_wr.max(1);
        config.receive_depth = receives.max(1);
        config.shared_receives = shared.map(|srq| srq.queue.clone());
        let pair = non_null(pd)?.domain.queue_pair(&config)?;
        // As on Linux's siw, an iWARP queue pair starts in its init state.
        if (*pd).context().device.transport() == Transport::Roce {
            pair.modify(State::Reset, &pair.attributes())?;
        }
        let (context, qp_num) = ((*pd).c.context, pair.number());
        let qp_base = ibv_qp {
            context,
            qp_context,
            pd: pd.cast(),
            send_cq,
            recv_cq,
            srq,
            qp_num,
            qp_type,
            ..Default::default()
        };
        let always = [&queues[0].users, &queues[1].users, &(*pd).users];
        let _used = always
            .into_iter()
            .chain(shared.map(|srq| &srq.users))
            .cloned()
            .collect();
        let qp = into_raw(Qp {
            c: ibv_qp_ex {
                qp_base,
                ..Default::default()
            },
            pair,
            batch: Vec::new(),
            unacknowledged: Unacknowledged::default(),
            init_attr: *requested,
            timers: Mutex::new([DEFAULT_TIMEOUT, DEFAULT_RNR_TIMER]),
            _used,
        });
        refresh(qp);
        let object = qp as usize;
        let events = (*pd).context().events.clone();
        (*qp).pair.on_async_event(move |event| {
            events.push(Raised {
                object,
                kind: kind_of(event),
            })
        });
        lock(&BY_NUMBER).insert(qp_num, object);
        Ok(qp)
    })
}

/// Decodes `min_rnr_timer`. Codes from 1 stand for 10, 20, 30, 40, 60, 80 µs and so on, and 0 is
/// the longest delay.
fn rnr_delay(code: u8) -> Duration {
    let code = if code == 0 { 32 } else { code };
    Duration::from_micros(if code % 2 == 1 && code > 1 { 15 } else { 10 } << (code / 2))
}

/// Returns the attributes that `ibv_modify_qp` must set in a state transition, as ibv_modify_qp(3)
/// lists them.
fn required_attributes(kind: u32, from: State, to: State) -> u32 {
    let reliable = |mask| if kind == IBV_QPT_RC { mask } else { 0 };
    match (from, to, kind) {
        (State::Reset, State::Init, IBV_QPT_UD) => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
        (State::Reset, State::Init, _) => IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        (State::Init, State::ReadyToReceive, IBV_QPT_RC | IBV_QPT_UC) => {
            let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
            path | reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
        }
        (State::ReadyToReceive, State::ReadyToSend, _) => {
            IBV_QP_SQ_PSN
                | reliable(
                    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
                )
        }
        _ => 0,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_modify_qp(qp: *mut Qp, new: &ibv_qp_attr, mask: u32) -> c_int {
    or_errno(|| {
        let (has, pair) = (|flag| mask & flag != 0, &non_null(qp)?.pair);
        require(
            !has(IBV_QP_ALT_PATH | IBV_QP_CAP | IBV_QP_RATE_LIMIT),
            EOPNOTSUPP,
        )?;
        let (mut attributes, mut timers) = (pair.attributes(), *lock(&(*qp).timers));
        let context = &*(*qp).c.qp_base.context.cast::<Context>();
        let (mut state, mut peer) = (pair.state(), attributes.peer);
        for flag in (0..u32::BITS).map(|bit| 1 << bit).filter(|flag| has(*flag)) {
            match flag {
                IBV_QP_STATE => {
                    state = STATES
                        .iter()
                        .find(|(code, _)| *code == new.qp_state)
                        .ok_or(Errno(EOPNOTSUPP))?
                        .1
                }
                IBV_QP_ACCESS_FLAGS => attributes.access = access(new.qp_access_flags),
                IBV_QP_PKEY_INDEX => require(new.pkey_index == 0, EINVAL)?,
                IBV_QP_PORT => require(new.port_num == 1, EINVAL)?,
                IBV_QP_QKEY => attributes.queue_key = new.qkey,
                IBV_QP_AV => {
                    peer = Some(Destination::new(
                        context.peer(&new.ah_attr)?,
                        peer.map_or(0, |it| it.queue_pair),
                    ))
                }
                IBV_QP_PATH_MTU => attributes.mtu = 128 << new.path_mtu.min(8),
                IBV_QP_TIMEOUT => {
                    // The timeout is 4.096 µs times a power of two. We wait four times as long,
                    // because a peer that is a process answers more slowly than an adapter.
                    timers[0] = new.timeout & 31;
                    attributes.timeout = Duration::from_nanos(if timers[0] == 0 {
                        0
                    } else {
                        (4 * 4096) << timers[0]
                    });
                }
                IBV_QP_RETRY_CNT => attributes.retries = new.retry_cnt,
                IBV_QP_RNR_RETRY => attributes.not_ready_retries = new.rnr_retry,
                IBV_QP_RQ_PSN => attributes.receive_psn = new.rq_psn & 0xff_ffff,
                IBV_QP_MAX_QP_RD_ATOMIC => attributes.read_depth = new.max_rd_atomic.max(1),
                IBV_QP_MIN_RNR_TIMER => {
                    timers[1] = new.min_rnr_timer & 31;
                    attributes.not_ready_delay = rnr_delay(timers[1]);
                }
                IBV_QP_SQ_PSN => attributes.send_psn = new.sq_psn & 0xff_ffff,
                IBV_QP_MAX_DEST_RD_ATOMIC => require(new.max_dest_rd_atomic <= READ_DEPTH, EINVAL)?,
                IBV_QP_DEST_QPN => {
                    peer.as_mut().ok_or(Errno(EINVAL))?.queue_pair = new.dest_qp_num & 0xff_ffff
                }
                _ => {}
            }
        }
        let is_roce = context.device.transport() == Transport::Roce;
        require(
            !is_roce
                || required_attributes((*qp).c.qp_base.qp_type, pair.state(), state) & !mask == 0,
            EINVAL,
        )?;
        attributes.peer = peer;
        pair.modify(state, &attributes)?;
        *lock(&(*qp).timers) = timers;
        refresh(qp);
        Ok(())
    })
}

/// Brings the state in the C structure up to date.
pub unsafe fn refresh(qp: *mut Qp) {
    let state = (*qp).pair.state();
    (*qp).c.qp_base.state = STATES
        .iter()
        .find(|(_, known)| *known == state)
        .map_or(IBV_QPS_ERR, |(code, _)| *code);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_qp(
    qp: *mut Qp,
    out: *mut ibv_qp_attr,
    _: c_int,
    init_attr: *mut ibv_qp_init_attr,
) -> c_int {
    or_errno(|| {
        let (attributes, [timeout, min_rnr_timer]) =
            (non_null(qp)?.pair.attributes(), *lock(&(*qp).timers));
        let grh = ibv_global_route {
            dgid: attributes
                .peer
                .map(|peer| gid(peer.address.ip()))
                .unwrap_or_default(),
            ..Default::default()
        };
        refresh(qp);
        init_attr.write((*qp).init_attr);
        out.write(ibv_qp_attr {
            qp_state: (*qp).c.qp_base.state,
            cur_qp_state: (*qp).c.qp_base.state,
            path_mtu: attributes.mtu.ilog2() - 7,
            qkey: attributes.queue_key,
            rq_psn: attributes.receive_psn,
            sq_psn: attributes.send_psn,
            dest_qp_num: attributes.peer.map_or(0, |peer| peer.queue_pair),
            qp_access_flags: ACCESS_FLAGS
                .iter()
                .filter(|(_, right)| attributes.access.contains(*right))
                .map(|(flag, _)| flag)
                .sum(),
            cap: (*qp).init_attr.cap,
            ah_attr: ibv_ah_attr {
                grh,
                is_global: 1,
                port_num: 1,
                ..Default::default()
            },
            max_rd_atomic: attributes.read_depth,
            max_dest_rd_atomic: READ_DEPTH,
            min_rnr_timer,
            port_num: 1,
            timeout,
            retry_cnt: attributes.retries,
            rnr_retry: attributes.not_ready_retries,
            ..Default::default()
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_destroy_qp(qp: *mut Qp) -> c_int {
    destroy_object(qp, |qp| {
        lock(&BY_NUMBER).remove(&qp.pair.number());
        qp.pair.on_async_event(|_| {});
        (*qp.c.qp_base.context.cast::<Context>()).forget(qp, &qp.unacknowledged);
        Ok(())
    })
}
