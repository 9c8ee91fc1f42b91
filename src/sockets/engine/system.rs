//! The system calls that the standard library and socket2 lack.
//!
//! They go through nix. Four that its safe interface cannot express go through libc, and each says why.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::zeroed;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::ptr::null;
use std::time::Duration;

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::sys::eventfd::{self, EfdFlags};
use nix::sys::signal::SigSet;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
};
use nix::sys::time::TimeSpec;
use nix::{setsockopt_impl, sockopt_impl};
use socket2::{Domain, Socket, Type};

use super::IoVec;

/// The MTUs in bytes that are assumed if no interface has the address, as for 127.0.0.2.
const LOOPBACK_MTU: usize = 65_536;
const ETHERNET_MTU: usize = 1500;

sockopt_impl!(
    /// Sets whether IPv4 may fragment a socket's packets; see `IP_MTU_DISCOVER` in ip(7).
    IpMtuDiscover,
    SetOnly,
    libc::IPPROTO_IP,
    libc::IP_MTU_DISCOVER,
    libc::c_int
);

sockopt_impl!(
    /// Makes an IPv6 socket accept UDP packets whose checksum is zero.
    UdpNoCheck6Rx,
    SetOnly,
    libc::SOL_UDP,
    libc::UDP_NO_CHECK6_RX,
    bool
);

/// A non-blocking eventfd, which is readable from `signal` until `clear`.
pub(in crate::sockets) struct EventFd(eventfd::EventFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd::EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?))
    }

    pub fn signal(&self) {
        // A write fails only if the counter is full, and then the descriptor is readable already.
        let _ = self.0.write(1);
    }

    pub fn clear(&self) {
        // A read fails only if the counter is zero already.
        let _ = self.0.read();
    }

    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.0.as_fd().try_clone_to_owned()
    }
}

impl AsRawFd for EventFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// A descriptor and the events to wait for.
///
/// nix's `PollFd` borrows its descriptor. The progress thread polls without the device's lock, while a
/// caller may close a socket; that caller then wakes the thread.
#[repr(transparent)]
pub(in crate::sockets) struct PollFd(libc::pollfd);

impl PollFd {
    pub fn new(source: &impl AsRawFd, read: bool, write: bool) -> Self {
        let events = if read { libc::POLLIN } else { 0 } | if write { libc::POLLOUT } else { 0 };
        // A negative descriptor is skipped. A real one would report a hang-up even with no events.
        Self(libc::pollfd {
            fd: if events == 0 { -1 } else { source.as_raw_fd() },
            events,
            revents: 0,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.0.revents != 0
    }
}

/// Waits until a descriptor is ready, for at most `timeout`.
pub(in crate::sockets) fn wait(poll_fds: &mut [PollFd], timeout: Duration) {
    let timeout = TimeSpec::from_duration(timeout);
    // SAFETY: the array has this length, and a `PollFd` is a `pollfd`. The call does no I/O on the
    // descriptors, so one that has been closed can only end the wait early.
    unsafe {
        libc::ppoll(
            poll_fds.as_mut_ptr().cast(),
            poll_fds.len() as _,
            timeout.as_ref(),
            null(),
        )
    };
}

/// Blocks all signals in this thread, because an application's handlers expect to run on its own threads.
pub(super) fn block_signals() {
    SigSet::all()
        .thread_block()
        .expect("blocking a valid set of signals cannot fail");
}

fn socket_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|&address| address.into());
    v4.or_else(|| address.as_sockaddr_in6().map(|&address| address.into()))
}

/// Returns the MTU in bytes of the interface that has `address`.
pub(super) fn interface_mtu(address: IpAddr) -> usize {
    let has_address =
        |own: &SockaddrStorage| socket_address(own).is_some_and(|own| own.ip() == address);
    let interfaces = getifaddrs().into_iter().flatten();
    let owner = interfaces
        .filter(|interface| interface.address.as_ref().is_some_and(has_address))
        .last();
    let mtu = owner.and_then(|interface| mtu_of(&interface.interface_name).ok());
    mtu.unwrap_or(if address.is_loopback() {
        LOOPBACK_MTU
    } else {
        ETHERNET_MTU
    })
}

/// Asks the kernel for an interface's MTU in bytes. nix has no safe call for it.
fn mtu_of(interface: &str) -> io::Result<usize> {
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    // SAFETY: an `ifreq` holds only numbers and raw pointers, so zeros are valid.
    let mut request: libc::ifreq = unsafe { zeroed() };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(interface.bytes())
    {
        *place = byte as libc::c_char;
    }
    // SAFETY: SIOCGIFMTU takes an `ifreq` whose name ends with a zero, and fills in `ifru_mtu`.
    unsafe {
        Errno::result(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCGIFMTU as _,
            &mut request,
        ))?;
        Ok(request.ifr_ifru.ifru_mtu as usize)
    }
}

/// Sends `bytes` in one GSO call, as datagrams of `segment` bytes each and perhaps a shorter last one.
pub(super) fn send_segments(
    socket: &Socket,
    to: SocketAddr,
    bytes: &[u8],
    segment: usize,
) -> nix::Result<usize> {
    let gso = [ControlMessage::UdpGsoSegments(&(segment as u16))];
    let control: &[_] = if segment < bytes.len() { &gso } else { &[] };
    let to = SockaddrStorage::from(to);
    sendmsg(
        socket.as_raw_fd(),
        &[IoSlice::new(bytes)],
        control,
        MsgFlags::empty(),
        Some(&to),
    )
}

/// Room for the control messages of GRO and of the traffic class, aligned as a `cmsghdr` must be.
#[repr(align(8))]
struct ControlBuffer([u8; 64]);

/// A GRO batch that has been received.
pub(super) struct Batch {
    pub from: SocketAddr,
    pub bytes: usize,
    /// The size in bytes of each datagram but the last.
    pub segment: usize,
    /// The ECN field, which all datagrams of a batch share.
    pub ecn: u8,
}

/// Receives a GRO batch without blocking.
pub(super) fn receive_segments(socket: &Socket, buffer: &mut [u8]) -> Option<Batch> {
    const ECN_MASK: u8 = 3;
    let mut control = ControlBuffer([0; 64]);
    let mut vectors = [IoSliceMut::new(buffer)];
    let message = recvmsg(
        socket.as_raw_fd(),
        &mut vectors,
        Some(&mut control.0),
        MsgFlags::MSG_DONTWAIT,
    )
    .ok()?;
    let mut batch = Batch {
        from: socket_address(&message.address?)?,
        bytes: message.bytes,
        segment: message.bytes,
        ecn: 0,
    };
    for control in message.cmsgs().ok()? {
        match control {
            ControlMessageOwned::UdpGroSegments(size) => batch.segment = size as usize,
            ControlMessageOwned::Ipv4Tos(class) => batch.ecn = class & ECN_MASK,
            ControlMessageOwned::Ipv6TClass(class) => batch.ecn = class as u8 & ECN_MASK,
            _ => {}
        }
    }
    Some(batch)
}

/// Writes the pieces to a stream or, if `is_reading`, fills them from it. They must then be writable.
///
/// nix takes Rust slices, which must not be made of memory that the application may use at the same time.
pub(in crate::sockets) fn transfer(
    socket: &Socket,
    pieces: &[IoVec<'_>],
    is_reading: bool,
) -> io::Result<usize> {
    let descriptor = socket.as_raw_fd();
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: each piece is valid for its length while it is borrowed, and zeros are a valid `msghdr`.
    let result = unsafe {
        if let [piece] = pieces {
            let libc::iovec { iov_base, iov_len } = piece.as_iovec();
            if is_reading {
                libc::recv(descriptor, iov_base, iov_len, flags)
            } else {
                libc::send(descriptor, iov_base, iov_len, flags)
            }
        } else {
            let mut vectors: Vec<_> = pieces.iter().map(|piece| piece.as_iovec()).collect();
            let mut message: libc::msghdr = zeroed();
            message.msg_iov = vectors.as_mut_ptr();
            message.msg_iovlen = vectors.len() as _;
            if is_reading {
                libc::recvmsg(descriptor, &mut message, flags)
            } else {
                libc::sendmsg(descriptor, &message, flags)
            }
        }
    };
    Ok(Errno::result(result)? as usize)
}

/// Returns how many segments TCP has retransmitted on this socket.
///
/// nix's `getsockopt` panics unless the kernel fills the whole structure, and `tcp_info` grows with Linux.
pub(in crate::sockets) fn tcp_retransmissions(socket: &Socket) -> u64 {
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeros are a valid `tcp_info`, and the kernel writes no more than `size` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = zeroed();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut size,
        );
        info.tcpi_total_retrans.into()
    }
}

/// Attaches a BPF filter that drops each incoming packet with probability `chance`, before TCP sees it.
pub(in crate::sockets) fn drop_at_random(socket: &Socket, chance: f64) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, SKF_AD_OFF, SKF_AD_RANDOM};
    let step = |code: u32, skip, value| socket2::SockFilter::new(code as u16, skip, 0, value);
    socket.attach_filter(&[
        step(BPF_LD | BPF_ABS, 0, (SKF_AD_OFF + SKF_AD_RANDOM) as u32),
        step(BPF_JMP | BPF_JGE, 1, (chance * f64::from(u32::MAX)) as u32),
        step(BPF_RET, 0, 0),
        step(BPF_RET, 0, u32::MAX),
    ])
}
