//! `rdma_cm_id`: its life, its channel and its options.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use libc::{EINVAL, EOPNOTSUPP};
use rdmalab::verbs::{CmId, ConnectRequest, ConnectionParameters, Listener, PortSpace, Transport};

use super::events::*;
use crate::boundary::*;
use crate::environment;
use crate::events::Unacknowledged;
use crate::ibverbs::device::Context;
use crate::sys::rdma_core::*;

#[repr(C)]
pub struct Id {
    pub c: rdma_cm_id,
    /// The channel that `c` points to. The device's handlers share it, and so follow a migration.
    channel: Arc<Mutex<Arc<Channel>>>,
    pub state: Mutex<State>,
    pub unacknowledged: Unacknowledged,
    /// The path that `c` points to, once the route is resolved.
    pub path_record: ibv_sa_path_rec,
    /// Whether the id was made without a channel. It then has one of its own, and each call waits
    /// for its event.
    pub is_synchronous: bool,
    /// The attributes from `rdma_create_ep`, with which a listening id makes a queue pair for each
    /// request.
    pub template: Option<ibv_qp_init_attr>,
    /// The process that made the id. A forked child must leave it alone.
    process: u32,
}

#[derive(Default)]
pub struct State {
    /// The port that the id is bound to, whether it listens or not.
    pub listener: Option<Listener>,
    pub request: Option<ConnectRequest>,
    pub connection: Option<CmId>,
    /// The first PSN that this end expects.
    pub receive_psn: u32,
    /// The peer's parameters, from its request or its reply.
    pub theirs: Option<ConnectionParameters>,
    /// Whether the program has heard of the connection's start, and not of its end.
    pub is_connected: bool,
    /// The code of the ACK timeout from `rdma_set_option`.
    pub timeout: Option<u8>,
}

unsafe fn given_or_own(channel: *const Channel) -> CResult<Arc<Channel>> {
    if channel.is_null() {
        Channel::new()
    } else {
        Ok(Channel::share(channel))
    }
}

impl Id {
    /// Creates an id, which is synchronous if `channel` is null.
    pub unsafe fn create(
        channel: *const Channel,
        context: Opaque,
        ps: rdma_port_space,
    ) -> CResult<*mut Self> {
        let qp_type = match ps {
            RDMA_PS_TCP => IBV_QPT_RC,
            RDMA_PS_UDP if environment::transport() == Transport::Roce => IBV_QPT_UD,
            _ => return Err(Errno(EOPNOTSUPP)),
        };
        let mut random = 0u32;
        require(
            libc::getrandom((&raw mut random).cast(), size_of::<u32>(), 0) > 0,
            libc::EIO,
        )?;
        let own = given_or_own(channel)?;
        Ok(into_raw(Self {
            c: rdma_cm_id {
                channel: Arc::as_ptr(&own).cast_mut().cast(),
                context,
                ps,
                qp_type,
                ..Default::default()
            },
            channel: Arc::new(Mutex::new(own)),
            state: Mutex::new(State {
                receive_psn: random >> 8,
                ..State::default()
            }),
            unacknowledged: Unacknowledged::default(),
            path_record: ibv_sa_path_rec::default(),
            is_synchronous: channel.is_null(),
            template: None,
            process: std::process::id(),
        }))
    }

    /// Creates the id of an incoming connection request.
    pub unsafe fn for_request(listening: *mut Self, request: ConnectRequest) -> CResult<*mut Self> {
        let channel = if (*listening).is_synchronous {
            null_mut()
        } else {
            (*listening).c.channel.cast::<Channel>()
        };
        let context = (*listening).context()?;
        let local = SocketAddr::new(
            context.device.address().ip(),
            (*listening).address(false)?.port(),
        );
        let id = Self::create(channel, (*listening).c.context, (*listening).c.ps)?;
        Self::set_addresses(id, Some(context), local, Some(request.peer()));
        Self::set_path(id, context);
        let mut state = lock(&(*id).state);
        state.theirs = Some(request.parameters().clone());
        state.request = Some(request);
        state.timeout = lock(&(*listening).state).timeout;
        Ok(id)
    }

    /// The device's context, once the id is bound to it.
    pub unsafe fn context(&self) -> CResult<&'static Context> {
        non_null(self.c.verbs.cast())
    }

    pub fn port_space(&self) -> PortSpace {
        if self.c.ps == RDMA_PS_UDP {
            PortSpace::Udp
        } else {
            PortSpace::Tcp
        }
    }

    /// Returns a function that queues an event of this id in whichever channel it has then.
    pub fn reporter(&self) -> impl Fn(Cause) + Send + use<> {
        let channel = self.channel.clone();
        let address = std::ptr::from_ref(self) as usize;
        move |cause| lock(&channel).events.push((address, cause))
    }

    /// Raises an event of the library's own. Another thread may take it and destroy the id at once.
    pub unsafe fn raise(id: *mut Self, event: rdma_cm_event_type, status: c_int) -> CResult {
        let waits = (*id).is_synchronous;
        (*id).reporter()(Cause::Local(event, status));
        if waits { Self::await_event(id) } else { Ok(()) }
    }

    /// Waits for the event of a synchronous id, which keeps it until its next call.
    pub unsafe fn await_event(id: *mut Self) -> CResult {
        Self::release_event(id);
        check_errno(
            rdmalab_rdma_get_cm_event((*id).c.channel.cast(), &raw mut (*id).c.event) == 0,
        )?;
        match *(*id).c.event {
            rdma_cm_event { status: 1.., .. } => Err(Errno(libc::ECONNREFUSED)),
            rdma_cm_event { status, .. } => require(status == 0, -status),
        }
    }

    pub unsafe fn release_event(id: *mut Self) {
        if !(*id).c.event.is_null() {
            rdmalab_rdma_ack_cm_event(std::mem::take(&mut (*id).c.event));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_create_id(
    channel: *mut Channel,
    id: *mut *mut Id,
    context: Opaque,
    space: rdma_port_space,
) -> c_int {
    or_minus_one(|| Id::create(channel, context, space).map(|new| *id = new))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_destroy_id(id: *mut Id) -> c_int {
    or_minus_one(|| {
        if non_null(id)?.process != std::process::id() {
            return Ok(());
        }
        // Dropping the listener and the connection stops their handlers, so no new event can come.
        drop(std::mem::take(&mut *lock(&(*id).state)));
        lock(&(*id).channel)
            .events
            .remove(|(owner, _)| *owner == id as usize);
        Id::release_event(id);
        (*id).unacknowledged.wait();
        destroy(id)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_migrate_id(id: *mut Id, channel: *mut Channel) -> c_int {
    or_minus_one(|| {
        require(!(non_null(id)?.is_synchronous && channel.is_null()), EINVAL)?;
        let new = given_or_own(channel)?;
        Id::release_event(id);
        (*id).c.channel = Arc::as_ptr(&new).cast_mut().cast();
        (*id).is_synchronous = channel.is_null();
        let mut current = lock(&(*id).channel);
        let old = std::mem::replace(&mut *current, new);
        let moved = old.events.remove(|(owner, _)| *owner == id as usize);
        moved
            .into_iter()
            .for_each(|event| current.events.push(event));
        drop(current);
        (*id).unacknowledged.wait();
        Ok(())
    })
}

/// Two options need no action: ports can always be reused at once, and a device has only one address
/// family.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_set_option(
    id: *mut Id,
    level: c_int,
    name: c_int,
    value: *const u8,
    length: usize,
) -> c_int {
    const TIMEOUT_CODES: u8 = 32;
    or_minus_one(|| match (level, name) {
        (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR | RDMA_OPTION_ID_AFONLY) => Ok(()),
        (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => {
            require(length == 1 && *non_null(value)? < TIMEOUT_CODES, EINVAL)?;
            lock(&non_null(id)?.state).timeout = Some(*value);
            Ok(())
        }
        _ => Err(Errno(libc::ENOSYS)),
    })
}
