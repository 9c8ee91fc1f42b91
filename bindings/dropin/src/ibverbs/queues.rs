//! Completion queues and their channels.

use std::ffi::c_int;
use std::sync::Arc;

use libc::{EBUSY, EINVAL};
use rdmalab::verbs::{Completion, CompletionQueue, Status, Work};

use super::device::{Context, MAX_CQE, destroy_object, lid};
use crate::boundary::*;
use crate::events::{Events, Unacknowledged, wait_for};
use crate::sys::rdma_core::*;

/// On RoCE, an adapter puts the IP version of a datagram in the completion's service level.
const SL_IPV4: u8 = 2;
const SL_IPV6: u8 = 1;

/// A completion channel, which holds the address of a completion queue for each of its events.
#[repr(C)]
pub struct Channel {
    c: ibv_comp_channel,
    events: Arc<Events<usize>>,
    /// Each queue that uses the channel holds a clone, so that destroying it fails with `EBUSY`.
    users: Arc<()>,
    _context: Arc<()>,
}

#[repr(C)]
pub struct Cq {
    /// An `ibv_cq_ex` starts with the fields of an `ibv_cq`.
    pub c: ibv_cq_ex,
    /// The completion that the extended calls read, between `ibv_start_poll` and `ibv_end_poll`.
    pub current: ibv_wc,
    pub queue: CompletionQueue,
    /// Each queue pair that uses the queue holds a clone, so that destroying the queue fails with
    /// `EBUSY`.
    pub users: Arc<()>,
    unacknowledged: Unacknowledged,
    _channel: Option<Arc<()>>,
    _context: Arc<()>,
}

#[unsafe(no_mangle)]
pub extern "C" fn rdmalab_ibv_create_comp_channel(context: &Context) -> *mut Channel {
    or_null(|| {
        let events = Events::new()?;
        let c = ibv_comp_channel {
            context: context.raw(),
            fd: events.descriptor(),
            refcnt: 0,
        };
        Ok(into_raw(Channel {
            c,
            events: Arc::new(events),
            users: Arc::default(),
            _context: context.users.clone(),
        }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_destroy_comp_channel(channel: *mut Channel) -> c_int {
    destroy_object(channel, |channel| {
        require(Arc::strong_count(&channel.users) == 1, EBUSY)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_create_cq(
    context: &Context,
    cqe: c_int,
    cq_context: Opaque,
    channel: *mut Channel,
    vector: c_int,
) -> *mut Cq {
    or_null(|| {
        require((1..=MAX_CQE).contains(&cqe) && vector == 0, EINVAL)?;
        let cq = into_raw(Cq {
            c: ibv_cq_ex {
                context: context.raw(),
                channel: channel.cast(),
                cq_context,
                cqe,
                ..Default::default()
            },
            current: ibv_wc::default(),
            queue: context.device.completion_queue(),
            users: Arc::default(),
            unacknowledged: Unacknowledged::default(),
            _context: context.users.clone(),
            _channel: channel.as_ref().map(|channel| channel.users.clone()),
        });
        if let Some(Channel { events, .. }) = channel.as_ref() {
            let events = events.clone();
            let address = cq as usize;
            (*cq).queue.on_notification(move || events.push(address));
        }
        Ok(cq)
    })
}

/// Only checks and records the new size, because a completion queue grows as needed.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_resize_cq(cq: *mut Cq, cqe: c_int) -> c_int {
    or_errno(|| {
        require(
            (1..=MAX_CQE).contains(&cqe) && cqe as usize >= (*cq).queue.waiting(),
            EINVAL,
        )?;
        (*cq).c.cqe = cqe;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_ibv_destroy_cq(cq: *mut Cq) -> c_int {
    destroy_object(cq, |ours| {
        // Without queue pairs, it gets no more completions and so no more events.
        require(Arc::strong_count(&ours.users) == 1, EBUSY)?;
        if let Some(channel) = ours.c.channel.cast::<Channel>().as_ref() {
            channel.events.remove(|&address| address == cq as usize);
        }
        ours.unacknowledged.wait();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdmalab_ibv_get_cq_event(
    channel: *const Channel,
    found: *mut *mut Cq,
    context: *mut Opaque,
) -> c_int {
    wait_for((*channel).c.fd, || {
        let hold = |&address: &usize| (*(address as *const Cq)).unacknowledged.add();
        let Some(address) = (*channel).events.pop(hold) else {
            return Ok(false);
        };
        let cq = address as *mut Cq;
        (*cq).queue.take_notification();
        *found = cq;
        *context = (*cq).c.cq_context;
        Ok(true)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_ack_cq_events(cq: &Cq, events: u32) {
    cq.unacknowledged.acknowledge(events);
}

pub(super) extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    or_errno(|| {
        cq.queue.arm(solicited_only != 0);
        Ok(())
    })
}

pub(super) unsafe extern "C" fn poll_cq(cq: &Cq, room: c_int, entries: *mut ibv_wc) -> c_int {
    let take = |index| {
        cq.queue
            .poll()
            .map(|completion| entries.offset(index as isize).write(entry(completion)))
    };
    guard(|| Ok((0..room).map_while(take).count() as c_int)).unwrap_or(-1)
}

pub(super) fn entry(completion: Completion) -> ibv_wc {
    let Completion {
        immediate, source, ..
    } = completion;
    ibv_wc {
        wr_id: completion.id,
        status: match completion.status {
            Status::Success => IBV_WC_SUCCESS,
            Status::Flushed => IBV_WC_WR_FLUSH_ERR,
            Status::TooLong => IBV_WC_LOC_LEN_ERR,
            Status::LocalProtection => IBV_WC_LOC_PROT_ERR,
            Status::RemoteAccess => IBV_WC_REM_ACCESS_ERR,
            Status::InvalidRequest => IBV_WC_REM_INV_REQ_ERR,
            Status::ReceiverNotReady => IBV_WC_RNR_RETRY_EXC_ERR,
            Status::RetriesExceeded => IBV_WC_RETRY_EXC_ERR,
            _ => IBV_WC_GENERAL_ERR,
        },
        opcode: match completion.work {
            Work::Write => IBV_WC_RDMA_WRITE,
            Work::Read => IBV_WC_RDMA_READ,
            Work::CompareSwap => IBV_WC_COMP_SWAP,
            Work::FetchAdd => IBV_WC_FETCH_ADD,
            Work::Receive => IBV_WC_RECV,
            Work::RemoteWrite => IBV_WC_RECV_RDMA_WITH_IMM,
            _ => IBV_WC_SEND,
        },
        byte_len: completion.length,
        __bindgen_anon_1: ibv_wc__bindgen_ty_1 {
            imm_data: immediate.map_or(0, |value| (value as u32).to_be()),
        },
        qp_num: completion.queue_pair,
        src_qp: source.map_or(0, |source| source.queue_pair),
        slid: source.map_or(0, |source| lid(source.address.ip())),
        sl: source.map_or(0, |source| {
            if source.address.is_ipv4() {
                SL_IPV4
            } else {
                SL_IPV6
            }
        }),
        wc_flags: source.map_or(0, |_| IBV_WC_GRH) | immediate.map_or(0, |_| IBV_WC_WITH_IMM),
        ..Default::default()
    }
}
