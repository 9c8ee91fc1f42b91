//! Binding an id to the device, and resolving its peer.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering};

use libc::{EADDRNOTAVAIL, EINVAL};

use super::events::Cause;
use super::id::Id;
use crate::boundary::*;
use crate::ibverbs::device::{Context, gid, loopback_addresses, open_context};
use crate::ibverbs::resources::rdmalab_ibv_alloc_pd;
use crate::sys::rdma_core::*;

const HOP_LIMIT: u8 = 64;

/// The addresses of librdmacm's own context and of its default protection domain. As in the real
/// library, they stay for the life of the process.
static OWN: Mutex<[usize; 2]> = Mutex::new([0; 2]);

/// Returns librdmacm's context. If that opens the device, it takes one of `choices` if there are any.
pub fn context(choices: impl FnOnce() -> Vec<IpAddr>) -> CResult<&'static Context> {
    let mut own = lock(&OWN);
    // SAFETY: the context is never freed.
    match unsafe { (own[0] as *const Context).as_ref() } {
        Some(context) if !context.device.is_inherited() => Ok(context),
        _ => {
            let context = open_context(&choices())?;
            *own = [
                context.raw() as usize,
                rdmalab_ibv_alloc_pd(context) as usize,
            ];
            Ok(context)
        }
    }
}

impl Id {
    /// Writes both addresses into the id's `rdma_route`, and binds it to the device if one is given.
    pub unsafe fn set_addresses(
        id: *mut Self,
        context: Option<&Context>,
        local: SocketAddr,
        peer: Option<SocketAddr>,
    ) {
        let c = &mut (*id).c;
        if let Some(context) = context {
            c.verbs = context.raw();
            c.port_num = 1;
            if c.pd.is_null() {
                c.pd = lock(&OWN)[1] as _;
            }
        }
        let route = &mut c.route.addr;
        for (storage, address) in [
            (&raw mut route.__bindgen_anon_1.src_storage, Some(local)),
            (&raw mut route.__bindgen_anon_2.dst_storage, peer),
        ] {
            let bytes = address.map(address_bytes).unwrap_or_default();
            storage.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
        }
        route.addr.ibaddr = rdma_ib_addr {
            sgid: gid(local.ip()),
            dgid: peer.map(|peer| gid(peer.ip())).unwrap_or_default(),
            pkey: 0xffff,
        };
    }

    /// Fills in the path record, as resolving the route does.
    pub unsafe fn set_path(id: *mut Self, context: &Context) {
        let rdma_ib_addr { sgid, dgid, pkey } = (*id).c.route.addr.addr.ibaddr;
        (*id).path_record = ibv_sa_path_rec {
            sgid,
            dgid,
            pkey,
            hop_limit: HOP_LIMIT,
            reversible: 1,
            numb_path: 1,
            mtu: context.device.mtu().ilog2() as u8 - 7,
            ..Default::default()
        };
        (*id).c.route.path_rec = &raw mut (*id).path_record;
        (*id).c.route.num_paths = 1;
    }

    /// The address vector that leads to the peer.
    pub fn path(&self) -> ibv_ah_attr {
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: self.path_record.dgid,
                hop_limit: HOP_LIMIT,
                ..Default::default()
            },
            is_global: 1,
            port_num: 1,
            ..Default::default()
        }
    }

    pub unsafe fn address(&self, is_peers: bool) -> CResult<SocketAddr> {
        let route = &self.c.route.addr;
        let address = if is_peers {
            &route.__bindgen_anon_2.dst_addr
        } else {
            &route.__bindgen_anon_1.src_addr
        };
        read_address(address).map_err(|_| Errno(EINVAL))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_get_src_port(id: &Id) -> u16 {
    id.address(false)
        .map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_get_dst_port(id: &Id) -> u16 {
    id.address(true).map_or(0, |address| address.port().to_be())
}

/// Returns librdmacm's context, and opens the device at `wanted` if it is not open yet.
fn context_at(wanted: IpAddr) -> CResult<&'static Context> {
    context(|| Vec::from_iter((!wanted.is_unspecified()).then_some(wanted)))
}

/// Tells the user that the device is not at `wanted`.
fn elsewhere(context: &Context, wanted: IpAddr) -> Errno {
    let own = context.device.address().ip();
    crate::environment::print_error(format_args!(
        "the device is at {own}, not {wanted}; see --address"
    ));
    Errno(EADDRNOTAVAIL)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_bind_addr(id: *mut Id, address: *const sockaddr) -> c_int {
    or_minus_one(|| bind(id, read_address(address)?))
}

unsafe fn bind(id: *mut Id, mut local: SocketAddr) -> CResult {
    require(non_null(id)?.address(false).is_err(), EINVAL)?;
    let context = context_at(local.ip())?;
    let own = context.device.address().ip();
    // Libraries bind port 0 of each address to learn which device has it, and read the result back.
    match local.ip() {
        wanted if wanted == own || wanted.is_unspecified() => {}
        wanted if local.port() != 0 => return Err(elsewhere(context, wanted)),
        // A device on loopback answers for the whole machine, which exposes nothing.
        _ if own.is_loopback()
            && own.is_ipv4() == local.is_ipv4()
            && UdpSocket::bind(local).is_ok() =>
        {
            local.set_ip(own)
        }
        // As in Linux, loopback belongs to no device.
        wanted if wanted.is_loopback() => {
            Id::set_addresses(id, None, local, None);
            return Ok(());
        }
        _ => return Err(Errno(EADDRNOTAVAIL)),
    }
    let listener = context.device.bind((*id).port_space(), local.port())?;
    local.set_port(listener.port());
    Id::set_addresses(id, Some(context), local, None);
    lock(&(*id).state).listener = Some(listener);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_rdma_listen(id: *mut Id) -> c_int {
    or_minus_one(|| {
        if non_null(id)?.c.verbs.is_null() {
            let context = context(Vec::new)?;
            if let Ok(local) = (*id).address(false) {
                return Err(elsewhere(context, local.ip()));
            }
            bind(id, SocketAddr::new(context.device.address().ip(), 0))?;
        }
        require((*id).address(true).is_err(), EINVAL)?;
        let report = (*id).reporter();
        let state = lock(&(*id).state);
        state
            .listener
            .as_ref()
            .ok_or(Errno(EINVAL))?
            .start(move || report(Cause::Request));
        Ok(())
    })
}

/// Makes up a source port, so that a program can tell its connections apart. On iWARP the kernel
/// picks another.
fn client_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    0xc000 | NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Lists the local addresses at which a device could reach `peer`. On loopback the list leaves out
/// the peer's own address.
fn sources_for(peer: SocketAddr) -> Vec<IpAddr> {
    if peer.is_ipv4() && peer.ip().is_loopback() {
        return loopback_addresses().filter(|it| *it != peer.ip()).collect();
    }
    // Connecting a UDP socket sends nothing.
    let socket = UdpSocket::bind(if peer.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    });
    let local = socket.and_then(|socket| {
        socket
            .connect((peer.ip(), 4791))
            .and_then(|()| socket.local_addr())
    });
    local.iter().map(SocketAddr::ip).collect()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_resolve_addr(
    id: *mut Id,
    source: *const sockaddr,
    destination: *const sockaddr,
) -> c_int {
    or_minus_one(|| {
        let mut peer = read_address(destination)?;
        if peer.ip().is_unspecified() {
            peer.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let source = read_address(source).ok();
        let context = match source.map(|it| it.ip()).filter(|it| !it.is_unspecified()) {
            Some(wanted) => match context_at(wanted)? {
                context if context.device.address().ip() == wanted => context,
                context => return Err(elsewhere(context, wanted)),
            },
            None => context(|| sources_for(peer))?,
        };
        let own = context.device.address().ip();
        let port = non_null(id)?
            .address(false)
            .ok()
            .or(source)
            .map(|it| it.port())
            .filter(|port| *port != 0);
        Id::set_addresses(
            id,
            Some(context),
            SocketAddr::new(own, port.unwrap_or_else(client_port)),
            Some(peer),
        );
        let is_reachable =
            own.is_ipv4() == peer.is_ipv4() && (peer.ip().is_loopback() || !own.is_loopback());
        if is_reachable {
            Id::raise(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0)
        } else {
            Id::raise(id, RDMA_CM_EVENT_ADDR_ERROR, -libc::ENETUNREACH)
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdmalab_rdma_resolve_route(id: *mut Id) -> c_int {
    or_minus_one(|| {
        non_null(id)?.address(true)?;
        Id::set_path(id, (*id).context()?);
        Id::raise(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0)
    })
}
