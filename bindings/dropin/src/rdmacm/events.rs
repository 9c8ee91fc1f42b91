//! Event channels.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdmalab::verbs::{CmEvent, ConnectionParameters, Transport};

use super::id::Id;
use crate::boundary::*;
use crate::environment;
use crate::events::{Events, wait_for};
use crate::sys::rdma_core::*;

#[repr(C)]
pub struct Channel {
    c: rdma_event_channel,
    /// Each event with the address of its id.
    pub events: Events<(usize, Cause)>,
}

/// What has happened to an id.
pub enum Cause {
    /// An event that the library raises itself, such as ADDR_RESOLVED, with its status.
    Local(rdma_cm_event_type, c_int),
    /// A request waits at the id's listener.
    Request,
    Connection(CmEvent),
}

/// A CM event, with the private data that it points to.
#[repr(C)]
struct Event {
    c: rdma_cm_event,
    private_data: Vec<u8>,
    /// The id that cannot be destroyed until the event is acknowledged. For a request it is the listener.
    owner: *mut Id,
}

impl Channel {
    pub fn new() -> CResult<Arc<Self>> {
        let events = Events::new()?;
        Ok(Arc::new(Self {
            c: rdma_event_channel {
                fd: events.descriptor(),
            },
            events,
        }))
    }

    /// Takes another reference to a channel that the program has made.
    pub unsafe fn share(channel: *const Self) -> Arc<Self> {
        Arc::increment_strong_count(channel);
        Arc::from_raw(channel)
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_rdma_create_event_channel() -> *mut Channel {
    or_null(|| Ok(Arc::into_raw(Channel::new()?).cast_mut()))
}

/// Destroys a channel, but frees it later. Programs such as rping call this while another of their
/// threads still uses the channel. A waiting thread holds a reference, and the last eight channels
/// are kept for a thread that is about to wait.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_destroy_event_channel(channel: *mut Channel) {
    static DESTROYED: Mutex<VecDeque<usize>> = Mutex::new(VecDeque::new());
    let _ = guard(|| {
        let mut destroyed = lock(&DESTROYED);
        destroyed.extend((!channel.is_null()).then_some(channel as usize));
        if destroyed.len() > 8
            && let Some(oldest) = destroyed.pop_front()
        {
            Arc::decrement_strong_count(oldest as *const Channel);
        }
        Ok(())
    });
}

impl Event {
    unsafe fn new(
        id: *mut Id,
        (event, status): (rdma_cm_event_type, c_int),
        theirs: ConnectionParameters,
    ) -> Self {
        let mut c = rdma_cm_event {
            id: id.cast(),
            event,
            status,
            ..Default::default()
        };
        let private_data = if theirs.private_data.is_empty() {
            std::ptr::null()
        } else {
            theirs.private_data.as_ptr().cast()
        };
        let private_data_len = theirs.private_data.len().min(u8::MAX.into()) as u8;
        if (*id).c.ps == RDMA_PS_UDP {
            c.param.ud = rdma_ud_param {
                private_data,
                private_data_len,
                ah_attr: (*id).path(),
                qp_num: theirs.queue_pair,
                qkey: theirs.queue_key,
            };
        } else {
            c.param.conn = rdma_conn_param {
                private_data,
                private_data_len,
                // The depths are given as this end should set them, so the peer's change places.
                responder_resources: theirs.initiator_depth,
                initiator_depth: theirs.responder_resources,
                flow_control: theirs.flow_control.into(),
                retry_count: theirs.retries,
                rnr_retry_count: theirs.not_ready_retries,
                srq: theirs.shared_receives.into(),
                qp_num: theirs.queue_pair,
            };
        }
        Self {
            c,
            private_data: theirs.private_data,
            owner: id,
        }
    }

    /// Makes the id of a listener's next request. If that fails, the request is rejected.
    unsafe fn of_request(listening: *mut Id) -> Option<Self> {
        let request = lock(&(*listening).state)
            .listener
            .as_ref()?
            .next_request(Duration::ZERO)?;
        let theirs = request.parameters().clone();
        let id = Id::for_request(listening, request).ok()?;
        let mut event = Self::new(id, (RDMA_CM_EVENT_CONNECT_REQUEST, 0), theirs);
        event.c.listen_id = listening.cast();
        event.owner = listening;
        Some(event)
    }

    unsafe fn of_connection(id: *mut Id, event: CmEvent) -> Option<Self> {
        let mut theirs = ConnectionParameters::default();
        let outcome = match event {
            CmEvent::Replied(parameters) => {
                Id::learn(id, &parameters);
                theirs = parameters;
                (RDMA_CM_EVENT_CONNECT_RESPONSE, 0)
            }
            CmEvent::Established(parameters) => {
                parameters
                    .iter()
                    .for_each(|parameters| Id::learn(id, parameters));
                theirs = parameters.unwrap_or_default();
                (RDMA_CM_EVENT_ESTABLISHED, 0)
            }
            CmEvent::Rejected {
                reason,
                private_data,
                ..
            } => {
                theirs.private_data = private_data;
                match environment::transport() {
                    Transport::Roce if (*id).c.ps == RDMA_PS_UDP => {
                        (RDMA_CM_EVENT_UNREACHABLE, reason.into())
                    }
                    Transport::Roce => (RDMA_CM_EVENT_REJECTED, reason.into()),
                    _ => (RDMA_CM_EVENT_REJECTED, -libc::ECONNREFUSED),
                }
            }
            CmEvent::Unreachable => (RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
            CmEvent::Disconnected => (RDMA_CM_EVENT_DISCONNECTED, 0),
            CmEvent::TimewaitExit => (RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
            _ => return None,
        };
        lock(&(*id).state).is_connected =
            outcome.0 == RDMA_CM_EVENT_ESTABLISHED && (*id).c.ps == RDMA_PS_TCP;
        Some(Self::new(id, outcome, theirs))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdmalab_rdma_get_cm_event(
    channel: *const Channel,
    found: *mut *mut rdma_cm_event,
) -> c_int {
    // The reference is counted by hand, because a thread that is cancelled here must have nothing
    // to drop.
    Arc::increment_strong_count(channel);
    let outcome = wait_for((*channel).c.fd, || {
        let hold = |(id, _): &(usize, _)| (*(*id as *const Id)).unacknowledged.add();
        let Some((id, cause)) = (*channel).events.pop(hold) else {
            return Ok(false);
        };
        let id = id as *mut Id;
        let event = match cause {
            Cause::Local(kind, status) => Some(Event::new(
                id,
                (kind, status),
                ConnectionParameters::default(),
            )),
            Cause::Request => Event::of_request(id),
            Cause::Connection(event) => Event::of_connection(id, event),
        };
        let Some(event) = event else {
            (*id).unacknowledged.acknowledge(1);
            return Ok(false);
        };
        *found = into_raw(event).cast();
        Ok(true)
    });
    Arc::decrement_strong_count(channel);
    outcome
}

/// Makes a request's event that of its own id, which keeps it. The listener may then be destroyed.
pub unsafe fn hand_over(event: *mut rdma_cm_event, id: *mut Id) {
    (*id).unacknowledged.add();
    let listening = std::mem::replace(&mut (*event.cast::<Event>()).owner, id);
    (*listening).unacknowledged.acknowledge(1);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    or_minus_one(|| {
        let event = event.cast::<Event>();
        (*non_null(event)?.owner).unacknowledged.acknowledge(1);
        destroy(event)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_rdma_event_str(event: rdma_cm_event_type) -> *const c_char {
    match event {
        RDMA_CM_EVENT_ADDR_RESOLVED => c"RDMA_CM_EVENT_ADDR_RESOLVED",
        RDMA_CM_EVENT_ADDR_ERROR => c"RDMA_CM_EVENT_ADDR_ERROR",
        RDMA_CM_EVENT_ROUTE_RESOLVED => c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        RDMA_CM_EVENT_CONNECT_REQUEST => c"RDMA_CM_EVENT_CONNECT_REQUEST",
        RDMA_CM_EVENT_UNREACHABLE => c"RDMA_CM_EVENT_UNREACHABLE",
        RDMA_CM_EVENT_REJECTED => c"RDMA_CM_EVENT_REJECTED",
        RDMA_CM_EVENT_ESTABLISHED => c"RDMA_CM_EVENT_ESTABLISHED",
        RDMA_CM_EVENT_DISCONNECTED => c"RDMA_CM_EVENT_DISCONNECTED",
        RDMA_CM_EVENT_CONNECT_RESPONSE => c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        RDMA_CM_EVENT_TIMEWAIT_EXIT => c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
        _ => c"UNKNOWN EVENT",
    }
    .as_ptr()
}
