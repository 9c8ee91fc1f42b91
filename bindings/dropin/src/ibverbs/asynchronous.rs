//! Asynchronous events, which each context queues for its own queue pairs and shared receive queues.

use std::ffi::c_int;

use rdmalab::verbs::AsyncEvent;

use super::device::Context;
use super::pair::Qp;
use super::resources::Srq;
use crate::events::{Unacknowledged, wait_for};
use crate::sys::rdma_core::*;

/// An event, with the address of the object that it concerns.
pub struct Raised {
    pub object: usize,
    pub kind: ibv_event_type,
}

pub fn kind_of(event: AsyncEvent) -> ibv_event_type {
    match event {
        AsyncEvent::CommunicationEstablished => IBV_EVENT_COMM_EST,
        AsyncEvent::AccessError => IBV_EVENT_QP_ACCESS_ERR,
        AsyncEvent::RequestError => IBV_EVENT_QP_REQ_ERR,
        AsyncEvent::LastWqeReached => IBV_EVENT_QP_LAST_WQE_REACHED,
        _ => IBV_EVENT_QP_FATAL,
    }
}

impl Raised {
    unsafe fn unacknowledged(&self) -> &Unacknowledged {
        match self.kind {
            IBV_EVENT_SRQ_LIMIT_REACHED => &(*(self.object as *const Srq)).unacknowledged,
            _ => &(*(self.object as *const Qp)).unacknowledged,
        }
    }
}

impl Context {
    /// Drops the events of an object that can raise no more, and waits for those that the program has taken.
    pub fn forget<T>(&self, object: &T, unacknowledged: &Unacknowledged) {
        self.events
            .remove(|it| it.object == std::ptr::from_ref(object) as usize);
        unacknowledged.wait();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdmalab_ibv_get_async_event(
    context: *const Context,
    found: *mut ibv_async_event,
) -> c_int {
    wait_for((*context).c.async_fd, || {
        let Some(raised) = (*context).events.pop(|it| it.unacknowledged().add()) else {
            return Ok(false);
        };
        found.write(ibv_async_event {
            // Both kinds of object are named by a pointer in the same place.
            element: ibv_async_event__bindgen_ty_1 {
                qp: raised.object as _,
            },
            event_type: raised.kind,
        });
        Ok(true)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_ack_async_event(event: &ibv_async_event) {
    let raised = Raised {
        object: event.element.qp as usize,
        kind: event.event_type,
    };
    raised.unacknowledged().acknowledge(1);
}
