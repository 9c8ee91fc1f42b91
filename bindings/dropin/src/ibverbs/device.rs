//! The library's single device, with one port, and its contexts.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use libc::{EINVAL, ENODEV};
use rdmalab::verbs::Transport;

use super::asynchronous::Raised;
use super::{device_memory, extended_cq, extended_qp, post, queues};
use crate::boundary::*;
use crate::environment::{self, OpenDevice};
use crate::events::Events;
use crate::sys::rdma_core::*;

pub const MAX_DEPTH: u32 = 1 << 20;
pub const MAX_CQE: c_int = 1 << 24;
pub const MAX_SGE: u32 = 32;
pub const READ_DEPTH: u8 = 16;
/// The size of the GID table. Scripts written for hardware use indices up to 3, so there are four
/// entries with the same address.
const GIDS: u32 = 4;
const DEFAULT_PKEY: u16 = 0xffff;

#[repr(C)]
pub struct Context {
    pub c: ibv_context,
    pub device: Arc<OpenDevice>,
    pub events: Arc<Events<Raised>>,
    /// Each protection domain, completion queue, channel and block of device memory holds a clone.
    pub users: Arc<()>,
}

/// The extended verbs lie before the context, where the inline functions of verbs.h look for them.
#[repr(C)]
struct ExtendedContext(
    [usize; offset_of!(verbs_context, context) / size_of::<usize>()],
    Context,
);

/// A vendor's library, if a program brings its own, reads past the structure to see whether the device is its own.
#[repr(C)]
struct PaddedDevice(ibv_device, [usize; 16]);

struct Current {
    /// The device, while any context is open.
    device: Weak<OpenDevice>,
    /// The process that last opened it, and the address that it got.
    last_opening: Option<(u32, IpAddr)>,
}

static CURRENT: Mutex<Current> = Mutex::new(Current {
    device: Weak::new(),
    last_opening: None,
});
/// The device's description lives as long as the process. It is kept as an address, because C may write to it.
static DEVICE: LazyLock<usize> = LazyLock::new(|| {
    let (node_type, transport_type) = match environment::transport() {
        Transport::Iwarp => (IBV_NODE_RNIC, IBV_TRANSPORT_IWARP),
        _ => (IBV_NODE_CA, IBV_TRANSPORT_IB),
    };
    into_raw(PaddedDevice(
        ibv_device {
            node_type,
            transport_type,
            name: text("rdmalab0"),
            dev_name: text("rdmalab0"),
            ..Default::default()
        },
        [0; 16],
    )) as usize
});

/// Makes a fixed-size C string.
fn text<const N: usize>(words: &str) -> [c_char; N] {
    std::array::from_fn(|index| {
        words
            .as_bytes()
            .get(index)
            .map_or(0, |&byte| byte as c_char)
    })
}

/// Returns the device, and opens it if no context has it. It then takes one of `choices` if there are any.
fn shared_device(choices: &[IpAddr]) -> CResult<Arc<OpenDevice>> {
    require(environment::transport() != Transport::UltraEthernet, ENODEV)?;
    let mut current = lock(&CURRENT);
    if let Some(device) = current.device.upgrade().filter(|it| !it.is_inherited()) {
        return Ok(device);
    }
    // A process that opens the device again keeps its address if that is still free, so that a
    // program which probes every interface stays on loopback.
    let process = std::process::id();
    let choices = match current
        .last_opening
        .filter(|(opener, _)| *opener == process)
    {
        Some((_, IpAddr::V4(address))) if address.is_loopback() => std::iter::once(address.into())
            .chain(loopback_addresses())
            .collect(),
        Some((_, address)) => vec![address],
        None => choices.to_vec(),
    };
    let device = environment::open(environment::transport(), &choices, None)?;
    current.device = Arc::downgrade(&device);
    current.last_opening = Some((process, device.address().ip()));
    Ok(device)
}

/// Lists the loopback addresses that a device may take in place of 127.0.0.1.
pub fn loopback_addresses() -> impl Iterator<Item = IpAddr> {
    (2..4096).map(|host| Ipv4Addr::from_bits(127 << 24 | host).into())
}

/// Makes a context, which lives until `ibv_close_device`.
pub fn open_context(choices: &[IpAddr]) -> CResult<&'static Context> {
    let device = shared_device(choices)?;
    let events = Arc::new(Events::new()?);
    let c = ibv_context {
        device: *DEVICE as _,
        ops: table!(ibv_context_ops {
            poll_cq: queues::poll_cq,
            req_notify_cq: queues::req_notify_cq,
            post_srq_recv: post::post_srq_recv,
            post_send: post::post_send,
            post_recv: post::post_recv,
        }),
        // Programs duplicate this descriptor to share a context, so it must be a real one.
        cmd_fd: events.descriptor(),
        async_fd: events.descriptor(),
        num_comp_vectors: 1,
        // All ones mark a context that has extended verbs.
        abi_compat: usize::MAX as Opaque,
        ..Default::default()
    };
    let extended = verbs_context {
        sz: size_of::<verbs_context>(),
        ..table!(verbs_context {
            query_device_ex: query_device_ex,
            create_cq_ex: extended_cq::create,
            create_qp_ex: extended_qp::create,
            alloc_dm: device_memory::allocate,
            free_dm: device_memory::free,
            reg_dm_mr: device_memory::register,
        })
    };
    // SAFETY: the fields before the context are all as wide as a `usize`, and none is padding. The
    // box is freed only by `ibv_close_device`, after which C does not use the context.
    unsafe {
        let before = std::mem::transmute_copy(&extended);
        Ok(&(*into_raw(ExtendedContext(
            before,
            Context {
                c,
                device,
                events,
                users: Arc::default(),
            },
        )))
        .1)
    }
}

/// Says whether the object was made before a fork, by the parent. Destroying it must then do nothing.
/// Every object of libibverbs starts with a pointer to its context.
pub unsafe fn is_inherited<T>(object: *const T) -> bool {
    object
        .cast::<&Context>()
        .as_ref()
        .is_some_and(|context| context.device.is_inherited())
}

/// Destroys an object of libibverbs if `release` agrees.
pub unsafe fn destroy_object<T>(object: *mut T, release: impl FnOnce(&T) -> CResult) -> c_int {
    or_errno(|| {
        if is_inherited(object) {
            return Ok(());
        }
        release(non_null(object)?)?;
        destroy(object)
    })
}

pub fn gid(address: IpAddr) -> ibv_gid {
    let address = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    ibv_gid {
        raw: address.octets(),
    }
}

/// Returns a made-up LID, for programs that were not told to use a GID. RoCE has no LIDs, so the
/// address 127.0.x.y gets the LID with the bytes x and y.
pub fn lid(address: IpAddr) -> u16 {
    match address {
        IpAddr::V4(address) if address.to_bits() >> 16 == 0x7f00 => address.to_bits() as u16,
        _ => 0,
    }
}

impl Context {
    pub fn raw(&self) -> *mut ibv_context {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// Returns the socket address that an address vector names by GID or by LID.
    pub fn peer(&self, path: &ibv_ah_attr) -> CResult<SocketAddr> {
        require(path.is_global != 0 || path.dlid != 0, EINVAL)?;
        let address = match path.is_global {
            0 => Ipv4Addr::from_bits(127 << 24 | u32::from(path.dlid)).into(),
            // SAFETY: the members of the union are plain numbers that cover the same bytes.
            _ => Ipv6Addr::from(unsafe { path.grh.dgid.raw }).to_canonical(),
        };
        Ok(SocketAddr::new(address, self.device.address().port()))
    }

    fn gid_entry(&self, port_num: u32, gid_index: u32) -> CResult<ibv_gid_entry> {
        require(port_num == 1 && gid_index < GIDS, EINVAL)?;
        let gid_type = if self.device.transport() == Transport::Roce {
            IBV_GID_TYPE_ROCE_V2
        } else {
            IBV_GID_TYPE_IB
        };
        Ok(ibv_gid_entry {
            gid: gid(self.device.address().ip()),
            gid_index,
            port_num,
            gid_type,
            ndev_ifindex: 0,
        })
    }
}

/// Ultra Ethernet has no verbs device: it belongs to libfabric.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_get_device_list(count: *mut c_int) -> *mut usize {
    or_null(|| {
        let exists = environment::transport() != Transport::UltraEthernet;
        count
            .as_mut()
            .into_iter()
            .for_each(|count| *count = exists.into());
        Ok(malloc_copy(&[if exists { *DEVICE } else { 0 }, 0]))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_free_device_list(list: Opaque) {
    libc::free(list);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_get_device_name(device: *const ibv_device) -> *const c_char {
    device
        .as_ref()
        .map_or(std::ptr::null(), |device| device.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_get_device_guid() -> u64 {
    // The first byte marks the GUID as locally administered.
    u64::from_ne_bytes(*b"\x02rdmalab")
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_is_fork_initialized() -> c_int {
    IBV_FORK_UNNEEDED as c_int
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_open_device() -> *mut ibv_context {
    or_null(|| Ok(open_context(&[])?.raw()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_close_device(context: *mut Context) -> c_int {
    or_minus_one(|| {
        // Objects that the program has left still use the context and the device, so both stay. The
        // next context then shares that device.
        if non_null(context)?.device.is_inherited() || Arc::strong_count(&(*context).users) > 1 {
            return Ok(());
        }
        destroy(
            context
                .byte_sub(offset_of!(ExtendedContext, 1))
                .cast::<ExtendedContext>(),
        )
    })
}

/// `size` is that of the structure in the program's headers, which may be older or newer than ours.
unsafe extern "C" fn query_device_ex(
    context: &Context,
    _: Opaque,
    attributes: *mut u8,
    size: usize,
) -> c_int {
    let mut ours = ibv_device_attr_ex {
        phys_port_cnt_ex: 1,
        max_dm_size: device_memory::MAX_BYTES as u64,
        ..Default::default()
    };
    rdmalab_ibv_query_device(context, &mut ours.orig_attr);
    ours.device_cap_flags_ex = ours.orig_attr.device_cap_flags.into();
    attributes.write_bytes(0, size);
    attributes.copy_from((&raw const ours).cast(), size.min(size_of_val(&ours)));
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_device(
    context: &Context,
    attributes: *mut ibv_device_attr,
) -> c_int {
    let is_roce = context.device.transport() == Transport::Roce;
    let guid = rdmalab_ibv_get_device_guid();
    attributes.write(ibv_device_attr {
        fw_ver: text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        // The vendor is the GUID's first three bytes, which no real vendor has.
        vendor_id: (u64::from_be(guid) >> 40) as u32,
        vendor_part_id: 1,
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        max_qp: 1 << 16,
        max_qp_wr: MAX_DEPTH as c_int,
        device_cap_flags: if is_roce {
            IBV_DEVICE_RC_RNR_NAK_GEN
        } else {
            0
        },
        max_sge: MAX_SGE as c_int,
        max_sge_rd: MAX_SGE as c_int,
        max_cq: 1 << 16,
        max_cqe: MAX_CQE,
        max_mr: 1 << 24,
        max_pd: 1 << 24,
        max_qp_rd_atom: READ_DEPTH.into(),
        max_res_rd_atom: c_int::from(READ_DEPTH) << 16,
        max_qp_init_rd_atom: READ_DEPTH.into(),
        atomic_cap: if is_roce {
            IBV_ATOMIC_GLOB
        } else {
            IBV_ATOMIC_NONE
        },
        max_ah: 1 << 24,
        max_srq: 1 << 16,
        max_srq_wr: MAX_DEPTH as c_int,
        max_srq_sge: MAX_SGE as c_int,
        max_pkeys: 1,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..Default::default()
    });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_port(
    context: &Context,
    port: u8,
    attributes: *mut u8,
) -> c_int {
    const LINK_UP: u8 = 5;
    or_errno(|| {
        require(port == 1, EINVAL)?;
        let ours = ibv_port_attr {
            state: IBV_PORT_ACTIVE,
            max_mtu: IBV_MTU_4096,
            active_mtu: context.device.mtu().ilog2() - 7,
            gid_tbl_len: GIDS as c_int,
            max_msg_sz: 1 << 30,
            pkey_tbl_len: 1,
            lid: lid(context.device.address().ip()),
            max_vl_num: 1,
            active_width: 1,
            active_speed: 1,
            phys_state: LINK_UP,
            link_layer: IBV_LINK_LAYER_ETHERNET as u8,
            ..Default::default()
        };
        // Programs built with older headers pass a structure that ends before `port_cap_flags2`.
        attributes.copy_from(
            (&raw const ours).cast(),
            offset_of!(ibv_port_attr, port_cap_flags2),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_gid(
    context: &Context,
    port: u8,
    index: u32,
    gid: *mut ibv_gid,
) -> c_int {
    or_minus_one(|| {
        context
            .gid_entry(port.into(), index)
            .map(|entry| gid.write(entry.gid))
    })
}

#[unsafe(export_name = "rdmalab__ibv_query_gid_ex")]
unsafe extern "C" fn query_gid_ex(
    context: &Context,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
) -> c_int {
    or_errno(|| context.gid_entry(port, index).map(|ours| entry.write(ours)))
}

#[unsafe(export_name = "rdmalab__ibv_query_gid_table")]
unsafe extern "C" fn query_gid_table(
    context: &Context,
    entries: *mut ibv_gid_entry,
    room: usize,
    _: u32,
    size: usize,
) -> isize {
    let fill = |index| {
        context
            .gid_entry(1, index)
            .map(|ours| entries.byte_add(size * index as usize).write(ours))
    };
    match or_negative(|| {
        require(room >= GIDS as usize, EINVAL).and_then(|()| (0..GIDS).try_for_each(fill))
    }) {
        0 => GIDS as isize,
        error => error,
    }
}

/// Returns the GID type in the numbering of sysfs, where RoCEv2 is 1.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_gid_type(
    context: &Context,
    port: u8,
    index: u32,
    kind: *mut u32,
) -> c_int {
    or_minus_one(|| {
        context
            .gid_entry(port.into(), index)
            .map(|entry| kind.write(entry.gid_type / 2))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalab_ibv_query_pkey(
    _: Opaque,
    port: u8,
    index: c_int,
    key: *mut u16,
) -> c_int {
    or_minus_one(|| require((port, index) == (1, 0), EINVAL).map(|()| key.write(DEFAULT_PKEY)))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalab_ibv_get_pkey_index(_: Opaque, port: u8, key: u16) -> c_int {
    or_minus_one(|| require((port, key) == (1, DEFAULT_PKEY), libc::ENOENT))
}
