//! Endpoints, and the function that turns every data transfer call into a work request.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use libc::{EAGAIN, EINVAL, ENOMEM, iovec};
use rdmalab::verbs::{
    Access, Destination, Operation, QueuePair, QueuePairConfig, ReceiveRequest, SendRequest,
    Service,
};

use super::addresses::{Av, copy_out};
use super::counters::Counter;
use super::domain::Domain;
use super::info::{DEPTH, INJECT_BYTES, or_zeroed};
use super::queue::Cq;
use super::requests::{DomainState, EndpointState, Pending};
use super::{FI_ADDR_NOTAVAIL, Table, atomics, calls, close, head, matching, open_object};
use crate::boundary::*;
use crate::sys::libfabric::*;

/// How long closing an endpoint waits for sends that report no completion, and that the program
/// therefore cannot wait for.
const LINGER: Duration = Duration::from_secs(1);
/// A private flag for `fi_inject` and its variants, which write no completion on success.
pub const NO_COMPLETION: u64 = 1 << 60;
const KNOWN_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_REMOTE_CQ_DATA
    | FI_MORE
    | NO_COMPLETION;
const RECEIVE_FLAGS: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD | FI_MULTI_RECV;
const COUNTED: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

#[repr(C)]
pub struct Ep {
    c: fid_ep,
    pub pair: Arc<QueuePair>,
    pub core: Arc<DomainState>,
    /// The flags of calls that take none: first for sends, then for receives.
    pub default_flags: [u64; 2],
    /// Whether a receive may name its source (`FI_DIRECTED_RECV`).
    is_directed: bool,
}

/// The arguments of a data transfer call.
#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub pieces: &'a [iovec],
    pub peer: u64,
    /// The tag, and the tag bits that a receive ignores.
    pub tag: Option<(u64, u64)>,
    pub data: u64,
    pub context: Opaque,
    pub flags: u64,
}

pub unsafe extern "C" fn open(
    domain: &Domain,
    info: &fi_info,
    ep: *mut *mut Ep,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<Ep>,
            bind: bind,
            control: control
        })
    });
    static OPS: Table<fi_ops_ep> = Table::new(|| {
        table!(fi_ops_ep {
            cancel: matching::cancel,
            getopt: get_option,
            setopt: set_option
        })
    });
    static CM: Table<fi_ops_cm> = Table::new(|| table!(fi_ops_cm { getname: name }));
    static COLLECTIVE: Table<fi_ops_collective> = Table::new(Default::default);
    open_object(ep, || {
        let (tx, rx, core) = (
            or_zeroed(info.tx_attr),
            or_zeroed(info.rx_attr),
            domain.core.clone(),
        );
        let service = if tx.msg_order | rx.msg_order == 0 {
            Service::ReliableDatagram
        } else {
            Service::OrderedDatagram
        };
        let mut config = QueuePairConfig::new(service, &core.queue, &core.queue);
        config.send_depth = DEPTH as u32;
        config.receive_depth = DEPTH as u32;
        let pair = Arc::new(core.domain.queue_pair(&config)?);
        lock(&core.requests)
            .endpoints
            .insert(pair.number(), EndpointState::new(pair.clone()));
        let c = fid_ep {
            fid: head(FI_CLASS_EP, context, &BASE),
            ops: OPS.get(),
            cm: CM.get(),
            msg: calls::MESSAGES.get(),
            rma: calls::RMA.get(),
            tagged: calls::TAGGED.get(),
            atomic: atomics::TABLE.get(),
            collective: COLLECTIVE.get(),
        };
        Ok(Ep {
            c,
            core,
            pair,
            default_flags: [tx.op_flags, rx.op_flags],
            is_directed: info.caps & FI_DIRECTED_RECV != 0,
        })
    })
}

/// Makes a shared transmit context. It has no state, because an endpoint's own queue costs nothing while it is empty.
pub unsafe extern "C" fn open_shared_transmit(
    _: Opaque,
    _: Opaque,
    shared: *mut *mut fid_stx,
    context: Opaque,
) -> c_int {
    static BASE: Table<fi_ops> = Table::new(|| {
        table!(fi_ops {
            close: close::<fid_stx>
        })
    });
    static OPS: Table<fi_ops_ep> = Table::new(Default::default);
    open_object(shared, || {
        Ok(fid_stx {
            fid: head(FI_CLASS_STX_CTX, context, &BASE),
            ops: OPS.get(),
        })
    })
}

/// Gives `change` the endpoint's one option, `FI_OPT_MIN_MULTI_RECV`.
fn with_option(ep: &Ep, option: [c_int; 2], size: usize, change: impl FnOnce(&mut usize)) -> isize {
    or_negative(|| {
        require(
            option == [FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV],
            libc::ENOPROTOOPT,
        )?;
        require(size >= size_of::<usize>(), FI_ETOOSMALL)?;
        let mut requests = lock(&ep.core.requests);
        change(
            &mut requests
                .endpoints
                .get_mut(&ep.pair.number())
                .ok_or(Errno(EINVAL))?
                .least_room,
        );
        Ok(())
    })
}

unsafe extern "C" fn get_option(
    ep: &Ep,
    level: c_int,
    name: c_int,
    value: *mut usize,
    size: &mut usize,
) -> isize {
    with_option(ep, [level, name], *size, |option| {
        value.write_unaligned(*option);
        *size = size_of::<usize>();
    })
}

unsafe extern "C" fn set_option(
    ep: &Ep,
    level: c_int,
    name: c_int,
    value: *const usize,
    size: usize,
) -> isize {
    with_option(ep, [level, name], size, |option| {
        *option = value.read_unaligned()
    })
}

unsafe extern "C" fn bind(ep: &Ep, object: *const fid, flags: u64) -> isize {
    or_negative(|| {
        let mut requests = lock(&ep.core.requests);
        let bindings = requests
            .endpoints
            .get_mut(&ep.pair.number())
            .ok_or(Errno(EINVAL))?;
        match non_null(object)?.fclass {
            FI_CLASS_AV => bindings.addresses = Some((*object.cast::<Av>()).1.clone()),
            FI_CLASS_CQ => {
                for (queue, _) in bindings
                    .queues
                    .iter_mut()
                    .zip([FI_SEND, FI_RECV])
                    .filter(|(_, side)| flags & side != 0)
                {
                    *queue = Some((
                        (*object.cast::<Cq>()).entries.clone(),
                        flags & FI_SELECTIVE_COMPLETION != 0,
                    ));
                }
            }
            FI_CLASS_CNTR => {
                require(flags & !COUNTED == 0, FI_EBADFLAGS)?;
                bindings
                    .counters
                    .push(((*object.cast::<Counter>()).counts.clone(), flags));
            }
            class => require(
                matches!(class, FI_CLASS_EQ | FI_CLASS_STX_CTX),
                libc::ENOSYS,
            )?,
        }
        Ok(())
    })
}

extern "C" fn control(ep: &Ep, command: c_int) -> isize {
    or_negative(|| {
        require(command == FI_ENABLE, libc::ENOSYS)?;
        ep.pair.activate().map_err(|_| Errno(FI_EOPBADSTATE))
    })
}

unsafe extern "C" fn name(ep: &Ep, place: *mut u8, room: &mut usize) -> isize {
    or_negative(|| {
        require(
            copy_out(&address_bytes(ep.pair.destination().address), place, room),
            FI_ETOOSMALL,
        )
    })
}

impl Ep {
    /// Posts `operation`, or a receive if it is `None`. `kind` holds the flags of the completion
    /// entry.
    pub unsafe fn post(&self, operation: Option<Operation>, kind: u64, call: Call<'_>) -> isize {
        or_negative(|| {
            let known = KNOWN_FLAGS
                | if operation.is_none() {
                    RECEIVE_FLAGS
                } else {
                    0
                };
            require(call.flags & !known == 0, FI_EBADFLAGS)?;
            let is_source = matches!(operation, Some(Operation::Send | Operation::Write(_)));
            let length = call
                .pieces
                .iter()
                .fold(0, |sum, piece| piece.iov_len.saturating_add(sum));
            require(
                length
                    <= if is_source && call.flags & FI_INJECT != 0 {
                        INJECT_BYTES
                    } else {
                        1 << 30
                    },
                libc::EMSGSIZE,
            )?;
            // Short data is copied. Other buffers are registered until the request completes.
            let (mut inline, mut regions, mut slices) = (Vec::new(), Vec::new(), Vec::new());
            for piece in call.pieces {
                if is_source && length <= INJECT_BYTES {
                    inline.extend(c_slice(piece.iov_base.cast::<u8>(), piece.iov_len));
                } else {
                    let access = if is_source {
                        Access::NONE
                    } else {
                        Access::LOCAL_WRITE
                    };
                    let region = self.core.domain.register_foreign(
                        piece.iov_base.cast(),
                        piece.iov_len,
                        0,
                        access,
                    )?;
                    slices.push(region.slice(0..piece.iov_len));
                    regions.push(Arc::new(region));
                }
            }
            let (mut requests, queue_pair) = (lock(&self.core.requests), self.pair.number());
            let bindings = requests.endpoints.get(&queue_pair).ok_or(Errno(EINVAL))?;
            let is_reported = match &bindings.queues[usize::from(operation.is_none())] {
                Some((_, is_selective)) => {
                    call.flags & NO_COMPLETION == 0
                        && (!is_selective || call.flags & FI_COMPLETION != 0)
                }
                None if bindings.counters.iter().any(|(_, flags)| flags & kind != 0) => false,
                None => return Err(Errno(FI_ENOCQ)),
            };
            let find = || {
                lock(bindings.addresses.as_ref().ok_or(Errno(FI_ENOAV))?)
                    .get(call.peer)
                    .map(|it| Destination::new(it, 0))
            };
            let peer = (operation.is_some() || (self.is_directed && call.peer != FI_ADDR_NOTAVAIL))
                .then(find)
                .transpose()?;
            let (id, tag) = (requests.last_id + 1, call.tag.map(|(tag, _)| tag));
            let is_multi = call.flags & FI_MULTI_RECV != 0 && tag.is_none();
            let entry = fi_cq_err_entry {
                op_context: call.context,
                flags: kind,
                len: if operation.is_some() {
                    usize::MAX
                } else {
                    length
                },
                buf: call
                    .pieces
                    .first()
                    .filter(|_| is_multi)
                    .map_or(std::ptr::null_mut(), |it| it.iov_base),
                ..Default::default()
            };
            let pending = Pending {
                queue_pair,
                entry,
                is_reported,
                discards: false,
                regions,
            };
            let posted = if let Some(operation) = operation {
                let mut request = SendRequest::new(id, operation, &slices);
                request.inline = &inline;
                request.to = peer;
                request.tag = tag;
                request.immediate = (call.flags & FI_REMOTE_CQ_DATA != 0).then_some(call.data);
                self.pair
                    .post_send(request)
                    .map(|()| requests.add(pending))
                    .map_err(Errno::from)
            } else {
                let mut request = ReceiveRequest::new(id, &slices);
                request.from = peer;
                request.tag = tag;
                request.ignored = call.tag.map_or(0, |(_, ignored)| ignored);
                requests.receive(request, pending, call.flags)
            };
            posted.map_err(|error| {
                if error.0 == ENOMEM {
                    Errno(EAGAIN)
                } else {
                    error
                }
            })
        })
    }
}

impl Drop for Ep {
    fn drop(&mut self) {
        let number = self.pair.number();
        let is_unfinished = |it: &Pending| {
            it.queue_pair == number && !it.is_reported && it.entry.flags & (FI_SEND | FI_WRITE) != 0
        };
        self.core.wait_until(LINGER, || {
            self.core.poll();
            !lock(&self.core.requests)
                .pending
                .values()
                .any(is_unfinished)
        });
        let mut requests = lock(&self.core.requests);
        requests.endpoints.remove(&number);
        requests
            .pending
            .retain(|_, pending| pending.queue_pair != number);
    }
}
