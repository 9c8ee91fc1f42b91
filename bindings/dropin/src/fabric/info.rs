//! `fi_getinfo`: what the provider offers for a program's hints.

use std::ffi::{CStr, c_char};
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::null_mut;

use libc::ENODATA;
use rdmalab::verbs::Profile;

use crate::boundary::*;
use crate::environment;
use crate::sys::libfabric::*;

pub const NAME: &CStr = c"rdmalab";
const FABRIC: &CStr = c"ultra-ethernet";
pub const DEPTH: usize = 1 << 16;
pub const INJECT_BYTES: usize = 4096;
/// `FI_SHARED_CONTEXT`, whose macro bindgen cannot evaluate.
const SHARED_CONTEXT: usize = usize::MAX;
const IOV_LIMIT: usize = 32;
const MAX_MESSAGE_BYTES: usize = 1 << 30;
const PRIMARY_CAPS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
const TX_CAPS: u64 = FI_SEND | FI_READ | FI_WRITE;
const RX_CAPS: u64 = FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE;
const COMM_CAPS: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
/// The capabilities of a receiver that a program gets only if it asks for them.
const EXTRA_CAPS: u64 = FI_SOURCE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_RMA_EVENT;
/// The orderings that reliable ordered delivery (ROD) gives. RMA write after read is missing: a
/// read takes its data when the response is sent, so a later write may overtake it.
const ORDERS: u64 = FI_ORDER_SAS
    | FI_ORDER_RAW
    | FI_ORDER_WAW
    | FI_ORDER_RMA_RAW
    | FI_ORDER_RMA_WAW
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;

/// Reads optional hints. A null pointer gives zeros, which ask for nothing.
pub unsafe fn or_zeroed<T: Copy + Default>(attributes: *const T) -> T {
    attributes.as_ref().copied().unwrap_or_default()
}

/// Copies attributes into a block from `malloc`, with zeros for the fields that a newer libfabric has added.
fn with_room<T: Copy>(attributes: T) -> *mut T {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Padded<T>(T, [u64; 16]);
    malloc_copy(&[Padded(attributes, [0; 16])]).cast()
}

fn capabilities(requested: u64) -> CResult<u64> {
    let lacking = if environment::profile() == Profile::AiBase {
        FI_TAGGED | FI_READ | FI_REMOTE_READ
    } else {
        0
    };
    let all = (PRIMARY_CAPS | TX_CAPS | RX_CAPS | COMM_CAPS | EXTRA_CAPS) & !lacking;
    require(requested & !all == 0, ENODATA)?;
    let or_all = |group: u64| {
        group
            & if requested & group == 0 {
                all
            } else {
                requested
            }
    };
    Ok(or_all(PRIMARY_CAPS)
        | or_all(TX_CAPS | RX_CAPS)
        | COMM_CAPS
        | (EXTRA_CAPS & if requested == 0 { all } else { requested }))
}

pub unsafe extern "C" fn getinfo(
    _: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    found: *mut *mut fi_info,
) -> isize {
    or_negative(|| {
        let requested = or_zeroed(hints);
        let mut ends = [requested.src_addr, requested.dest_addr].map(|end| read_address(end).ok());
        if !node.is_null() || !service.is_null() {
            ends[usize::from(flags & FI_SOURCE == 0)] =
                Some(resolve(node, service, flags & FI_SOURCE != 0)?);
        }
        let mut source = ends[0].unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        let named = Some(source.ip()).filter(|named| !named.is_unspecified());
        source.set_ip(
            environment::address()?
                .or(named)
                .unwrap_or(Ipv4Addr::LOCALHOST.into()),
        );
        let format = if source.is_ipv4() {
            FI_SOCKADDR_IN
        } else {
            FI_SOCKADDR_IN6
        };
        require(
            [0, FI_SOCKADDR, format].contains(&requested.addr_format),
            ENODATA,
        )?;
        require(
            ends[1].is_none_or(|peer| peer.is_ipv4() == source.is_ipv4()),
            ENODATA,
        )?;
        *found = with_room(fi_info {
            addr_format: format,
            ..offer(&requested, hints.is_null(), source, ends[1])?
        });
        Ok(())
    })
}

unsafe fn offer(
    requested: &fi_info,
    takes_anything: bool,
    source: SocketAddr,
    peer: Option<SocketAddr>,
) -> CResult<fi_info> {
    let (tx, rx, ep, domain) = (
        or_zeroed(requested.tx_attr),
        or_zeroed(requested.rx_attr),
        or_zeroed(requested.ep_attr),
        or_zeroed(requested.domain_attr),
    );
    let (mut caps, order) = (capabilities(requested.caps)?, tx.msg_order | rx.msg_order);
    let is_named = |name: *mut c_char, ours| name.is_null() || CStr::from_ptr(name) == ours;
    let mr_mode = match domain.mr_mode {
        FI_MR_BASIC => FI_MR_BASIC,
        mode => {
            (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
                & if takes_anything { !0 } else { mode }
        }
    };
    // Memory keys must be unpredictable, so RMA and atomics need a program that lets the provider
    // choose them.
    if mr_mode & (FI_MR_BASIC | FI_MR_PROV_KEY) == 0 {
        require(requested.caps & (FI_RMA | FI_ATOMIC) == 0, ENODATA)?;
        caps &= !(FI_RMA | FI_ATOMIC);
    }
    let holds = [
        is_named(domain.name, NAME) && is_named(or_zeroed(requested.fabric_attr).name, FABRIC),
        matches!(ep.type_, 0 | FI_EP_RDM)
            && matches!(ep.protocol, 0 | FI_PROV_SPECIFIC)
            && ep.auth_key_size == 0,
        ep.max_msg_size <= MAX_MESSAGE_BYTES
            && matches!(ep.tx_ctx_cnt, 0 | 1 | SHARED_CONTEXT)
            && ep.rx_ctx_cnt <= 1,
        domain.caps & !COMM_CAPS == 0,
        order & !ORDERS == 0 && tx.comp_order | rx.comp_order == 0,
        tx.inject_size <= INJECT_BYTES
            && tx.size.max(rx.size) <= DEPTH
            && tx.iov_limit.max(rx.iov_limit) <= IOV_LIMIT,
        tx.rma_iov_limit.max(domain.mr_iov_limit) <= 1 && domain.cq_data_size <= 8,
    ];
    require(!holds.contains(&false), ENODATA)?;
    let (msg_order, ordered) = if order == 0 {
        (0, 0)
    } else {
        (ORDERS, MAX_MESSAGE_BYTES)
    };
    let or_default = |asked, default| if asked == 0 { default } else { asked };
    let (source, peer) = (address_bytes(source), peer.map(address_bytes));
    Ok(fi_info {
        caps,
        src_addrlen: source.len(),
        src_addr: malloc_copy(&source).cast(),
        dest_addrlen: peer.as_ref().map_or(0, Vec::len),
        dest_addr: peer.map_or(null_mut(), |peer| malloc_copy(&peer).cast()),
        tx_attr: with_room(fi_tx_attr {
            caps: caps & (PRIMARY_CAPS | TX_CAPS),
            op_flags: tx.op_flags,
            msg_order,
            inject_size: INJECT_BYTES,
            size: DEPTH,
            iov_limit: IOV_LIMIT,
            rma_iov_limit: 1,
            ..Default::default()
        }),
        rx_attr: with_room(fi_rx_attr {
            caps: caps & (PRIMARY_CAPS | RX_CAPS | EXTRA_CAPS),
            op_flags: rx.op_flags,
            msg_order,
            size: DEPTH,
            iov_limit: IOV_LIMIT,
            ..Default::default()
        }),
        ep_attr: with_room(fi_ep_attr {
            type_: FI_EP_RDM,
            protocol: FI_PROV_SPECIFIC,
            protocol_version: 1,
            max_msg_size: MAX_MESSAGE_BYTES,
            max_order_raw_size: ordered,
            max_order_waw_size: ordered,
            mem_tag_format: if ep.mem_tag_format == 0 {
                0xaaaa_aaaa_aaaa_aaaa
            } else {
                ep.mem_tag_format
            },
            tx_ctx_cnt: ep.tx_ctx_cnt.max(1),
            rx_ctx_cnt: 1,
            ..Default::default()
        }),
        domain_attr: with_room(fi_domain_attr {
            name: libc::strdup(NAME.as_ptr()),
            // The provider is thread-safe and makes progress by itself, which meets any model that is asked for.
            threading: or_default(domain.threading, FI_THREAD_SAFE),
            control_progress: or_default(domain.control_progress, FI_PROGRESS_AUTO),
            data_progress: or_default(domain.data_progress, FI_PROGRESS_AUTO),
            resource_mgmt: FI_RM_ENABLED,
            av_type: or_default(domain.av_type, FI_AV_TABLE),
            mr_mode,
            mr_key_size: 4,
            cq_data_size: 8,
            cq_cnt: 1024,
            cntr_cnt: 1024,
            max_ep_stx_ctx: 1024,
            ep_cnt: 1024,
            tx_ctx_cnt: 1024,
            rx_ctx_cnt: 1024,
            max_ep_tx_ctx: 1,
            max_ep_rx_ctx: 1,
            mr_iov_limit: 1,
            caps: COMM_CAPS,
            mr_cnt: 1 << 24,
            ..Default::default()
        }),
        fabric_attr: with_room(fi_fabric_attr {
            name: libc::strdup(FABRIC.as_ptr()),
            ..Default::default()
        }),
        ..Default::default()
    })
}
