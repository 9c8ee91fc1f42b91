//! Connecting, accepting and disconnecting, with the id's own queue pair or one that the program moves itself.

use std::ffi::c_int;
use std::ptr::null_mut;

use libc::EINVAL;
use rdmalab::verbs::{ConnectionParameters, Transport};

use super::endpoint::rdmalab_rdma_create_qp;
use super::events::*;
use super::id::Id;
use crate::boundary::*;
use crate::environment;
use crate::ibverbs::device::READ_DEPTH;
use crate::ibverbs::pair::{
    BY_NUMBER, DEFAULT_RNR_TIMER, DEFAULT_TIMEOUT, Qp, rdmalab_ibv_modify_qp, refresh,
};
use crate::sys::rdma_core::*;

/// The highest retry count, which librdmacm uses if the program gives no parameters.
const MOST_RETRIES: u8 = 7;

impl Id {
    /// Translates the program's parameters. Also returns the queue pair that the connection is to move, or null.
    unsafe fn propose(
        &self,
        given: *const rdma_conn_param,
    ) -> CResult<(ConnectionParameters, *mut Qp)> {
        let own = self.c.qp.cast::<Qp>();
        require(
            !own.is_null() || !given.is_null() || self.c.ps == RDMA_PS_UDP,
            EINVAL,
        )?;
        let state = lock(&self.state);
        let given = given.as_ref().copied().unwrap_or(rdma_conn_param {
            responder_resources: state
                .theirs
                .as_ref()
                .map_or(READ_DEPTH, |it| it.initiator_depth),
            initiator_depth: READ_DEPTH,
            retry_count: MOST_RETRIES,
            rnr_retry_count: MOST_RETRIES,
            ..Default::default()
        });
        let mut ours = ConnectionParameters::default();
        ours.private_data =
            c_slice(given.private_data.cast(), given.private_data_len.into()).to_vec();
        ours.queue_pair = self.c.qp.as_ref().map_or(given.qp_num, |qp| qp.qp_num);
        ours.queue_key = RDMA_UDP_QKEY;
        ours.receive_psn = state.receive_psn;
        ours.mtu = self.context()?.device.mtu();
        ours.responder_resources = given.responder_resources.min(READ_DEPTH);
        ours.initiator_depth = given.initiator_depth.min(READ_DEPTH);
        ours.retries = given.retry_count.min(MOST_RETRIES);
        ours.not_ready_retries = given.rnr_retry_count.min(MOST_RETRIES);
        ours.flow_control = given.flow_control != 0;
        ours.shared_receives = self
            .c
            .qp
            .as_ref()
            .map_or(given.srq != 0, |qp| !qp.srq.is_null());
        ours.port = self.address(false)?.port();
        let moved = match environment::transport() {
            _ if self.c.ps == RDMA_PS_UDP => null_mut(),
            // An iWARP connection always moves its queue pair, whoever has made it.
            Transport::Iwarp => *lock(&BY_NUMBER)
                .get(&ours.queue_pair)
                .ok_or(Errno(EINVAL))? as *mut Qp,
            _ => own,
        };
        environment::note_traffic();
        Ok((ours, moved))
    }

    /// Notes the peer's parameters, and gives the id's own queue pair the retry counts that follow from them.
    pub unsafe fn learn(id: *mut Self, theirs: &ConnectionParameters) {
        let mut state = lock(&(*id).state);
        state.theirs = Some(theirs.clone());
        let qp = (*id).c.qp.cast::<Qp>();
        if !qp.is_null() && (*id).c.ps == RDMA_PS_TCP && environment::transport() == Transport::Roce
        {
            let attributes = ibv_qp_attr {
                timeout: state.timeout.unwrap_or(DEFAULT_TIMEOUT),
                retry_cnt: theirs.retries,
                rnr_retry: theirs.not_ready_retries,
                ..Default::default()
            };
            // This fails only if the connection has ended already.
            rdmalab_ibv_modify_qp(
                qp,
                &attributes,
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
            );
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_connect(id: *mut Id, given: *const rdma_conn_param) -> c_int {
    or_minus_one(|| {
        let (ours, qp) = non_null(id)?.propose(given)?;
        let listener = ((*id).port_space(), (*id).address(true)?);
        let report = (*id).reporter();
        let mut state = lock(&(*id).state);
        require(state.connection.is_none() && state.theirs.is_none(), EINVAL)?;
        let pair = qp.as_ref().map(|qp| &qp.pair);
        let handler = move |event| report(Cause::Connection(event));
        state.connection = Some(
            (*id)
                .context()?
                .device
                .connect(listener, pair, &ours, handler)?,
        );
        let waits = (*id).is_synchronous;
        drop(state);
        if waits { Id::await_event(id) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_accept(id: *mut Id, given: *const rdma_conn_param) -> c_int {
    or_minus_one(|| {
        let (ours, qp) = non_null(id)?.propose(given)?;
        let theirs = lock(&(*id).state).theirs.clone().ok_or(Errno(EINVAL))?;
        Id::learn(id, &theirs);
        let report = (*id).reporter();
        let mut state = lock(&(*id).state);
        let request = state.request.as_mut().ok_or(Errno(EINVAL))?;
        let pair = qp.as_ref().map(|qp| &qp.pair);
        state.connection =
            Some(request.accept_with(pair, &ours, move |event| report(Cause::Connection(event)))?);
        state.request = None;
        if !qp.is_null() {
            refresh(qp);
        }
        // Another thread may take the event and destroy the id as soon as the lock is free.
        let waits = (*id).is_synchronous && (*id).c.ps == RDMA_PS_TCP;
        drop(state);
        if waits { Id::await_event(id) } else { Ok(()) }
    })
}

/// Rejects a request, or a reply that has come as `RDMA_CM_EVENT_CONNECT_RESPONSE`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_reject(id: *mut Id, data: *const u8, length: u8) -> c_int {
    or_minus_one(|| {
        let mut state = lock(&non_null(id)?.state);
        if let Some(request) = state.request.take() {
            return Ok(request.reject(c_slice(data, length.into()))?);
        }
        require(state.theirs.is_some() && !state.is_connected, EINVAL)?;
        state.connection.take().map(drop).ok_or(Errno(EINVAL))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_establish(id: *mut Id) -> c_int {
    or_minus_one(|| {
        require(non_null(id)?.c.qp.is_null(), EINVAL)?;
        let mut state = lock(&(*id).state);
        require(state.theirs.is_some(), EINVAL)?;
        state.connection.as_ref().ok_or(Errno(EINVAL))?.establish();
        state.is_connected = true;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_notify(id: *mut Id, event: ibv_event_type) -> c_int {
    or_minus_one(|| {
        require(event == IBV_EVENT_COMM_EST, EINVAL)?;
        lock(&non_null(id)?.state)
            .connection
            .as_ref()
            .ok_or(Errno(EINVAL))?
            .establish();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_disconnect(id: *mut Id) -> c_int {
    or_minus_one(|| {
        let state = lock(&non_null(id)?.state);
        state.connection.as_ref().ok_or(Errno(EINVAL))?.disconnect();
        let waits = (*id).is_synchronous && state.is_connected;
        drop(state);
        if waits { Id::await_event(id) } else { Ok(()) }
    })
}

/// Gives the attributes with which a program takes its own queue pair to the state in `attributes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_init_qp_attr(
    id: *mut Id,
    attributes: *mut ibv_qp_attr,
    mask: *mut u32,
) -> c_int {
    or_minus_one(|| {
        let is_iwarp = non_null(id)?.context()?.device.transport() == Transport::Iwarp;
        let is_datagram = (*id).c.ps == RDMA_PS_UDP;
        let state = lock(&(*id).state);
        let theirs = state.theirs.clone().unwrap_or_default();
        let ours = ibv_qp_attr {
            qp_state: (*attributes).qp_state,
            port_num: 1,
            qkey: RDMA_UDP_QKEY,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE
                | IBV_ACCESS_REMOTE_READ
                | IBV_ACCESS_REMOTE_ATOMIC,
            ah_attr: (*id).path(),
            path_mtu: theirs.mtu.checked_ilog2().map_or(0, |bits| bits - 7),
            dest_qp_num: theirs.queue_pair,
            rq_psn: state.receive_psn,
            sq_psn: theirs.receive_psn,
            max_dest_rd_atomic: theirs.initiator_depth.min(READ_DEPTH),
            max_rd_atomic: theirs.responder_resources.min(READ_DEPTH),
            min_rnr_timer: DEFAULT_RNR_TIMER,
            timeout: state.timeout.unwrap_or(DEFAULT_TIMEOUT),
            retry_cnt: theirs.retries,
            rnr_retry: theirs.not_ready_retries,
            ..Default::default()
        };
        let port = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        *mask = match ours.qp_state {
            // An iWARP queue pair starts in its init state, and gets ready by connecting.
            IBV_QPS_INIT | IBV_QPS_RTR | IBV_QPS_RTS if is_iwarp => IBV_QP_ACCESS_FLAGS,
            IBV_QPS_INIT if is_datagram => port | IBV_QP_QKEY,
            IBV_QPS_INIT => port | IBV_QP_ACCESS_FLAGS,
            IBV_QPS_RTR if is_datagram => IBV_QP_STATE,
            IBV_QPS_RTS if is_datagram => IBV_QP_STATE | IBV_QP_SQ_PSN,
            IBV_QPS_RTR if state.theirs.is_some() => {
                IBV_QP_STATE
                    | IBV_QP_AV
                    | IBV_QP_PATH_MTU
                    | IBV_QP_DEST_QPN
                    | IBV_QP_RQ_PSN
                    | IBV_QP_MAX_DEST_RD_ATOMIC
                    | IBV_QP_MIN_RNR_TIMER
            }
            IBV_QPS_RTS if state.theirs.is_some() => {
                IBV_QP_STATE
                    | IBV_QP_SQ_PSN
                    | IBV_QP_TIMEOUT
                    | IBV_QP_RETRY_CNT
                    | IBV_QP_RNR_RETRY
                    | IBV_QP_MAX_QP_RD_ATOMIC
            }
            _ => return Err(Errno(EINVAL)),
        };
        attributes.write(ours);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdmalab_rdma_get_request(
    listening: *mut Id,
    found: *mut *mut Id,
) -> c_int {
    let mut event = null_mut();
    if or_minus_one(|| require(non_null(listening)?.is_synchronous, EINVAL)) != 0
        || rdmalab_rdma_get_cm_event((*listening).c.channel.cast(), &mut event) != 0
    {
        return -1;
    }
    let id = (*event).id.cast::<Id>();
    *found = id;
    (*id).c.event = event;
    hand_over(event, id);
    (*listening).template.map_or(0, |mut requested| {
        rdmalab_rdma_create_qp(id, (*listening).c.pd.cast(), &mut requested)
    })
}
