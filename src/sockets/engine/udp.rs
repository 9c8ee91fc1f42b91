//! A UDP socket that sends and receives in batches (GSO and GRO), and injects faults on request.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::UdpGroSegment;
use socket2::{Domain, Socket, Type};

use super::system::{self, IpMtuDiscover, PollFd, UdpNoCheck6Rx};
use super::{SecureRandom, Shared};
use crate::shared::random::Random;
use crate::shared::units::{Span, Time};
use crate::shared::wire::ip::Ip;

/// The most bytes in a GSO batch, which must fit in one IP packet.
const BATCH_BYTES: usize = 65_000;
const BATCH_PACKETS: u16 = 64;
/// The socket buffer to ask for, in bytes. The kernel grants no more than `net.core.rmem_max`.
const WANTED_BUFFER: usize = 4 << 20;
/// A packet that is held back for reordering is released after this long, even if none has
/// overtaken it.
const LONGEST_HOLD: Span = Span::micros(200);

pub(in crate::sockets) fn bind(address: SocketAddr) -> io::Result<(UdpReceiver, UdpSender)> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket
        .bind(&address.into())
        .map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))?;
    socket.set_recv_buffer_size(WANTED_BUFFER)?;
    socket.set_send_buffer_size(WANTED_BUFFER)?;
    if address.is_ipv4() {
        // On an unconnected socket that never fragments, Linux counts the IPv4 identification of a
        // batch from 0. The sender must know it, because the ICRC covers it.
        setsockopt(&socket, IpMtuDiscover, &libc::IP_PMTUDISC_DO)?;
        socket.set_tos_v4(Ip::ECN_CAPABLE.into())?;
        socket.set_recv_tos_v4(true)?;
    } else {
        // RoCE peers send no UDP checksum.
        setsockopt(&socket, UdpNoCheck6Rx, &true)?;
        socket.set_tclass_v6(Ip::ECN_CAPABLE.into())?;
        socket.set_recv_tclass_v6(true)?;
    }
    let can_batch = setsockopt(&socket, UdpGroSegment, &true).is_ok();
    let local = socket.local_addr()?.as_socket().unwrap_or(address);
    let socket = Arc::new(socket);
    let rx = UdpReceiver {
        socket: socket.clone(),
        buffer: vec![0; 1 << 16],
        from: local,
        unread: 0..0,
        segment: 0,
        index: 0,
        ecn: 0,
        random: Random::new(SecureRandom::default().next_u64(), "faults", 0),
        held: Vec::new(),
        released: Vec::new(),
    };
    Ok((
        rx,
        UdpSender {
            socket,
            local,
            can_batch,
            bytes: Vec::new(),
            to: local,
            segment: 0,
            count: 0,
        },
    ))
}

/// The sending half of the socket, which gathers packets for one peer into a GSO batch.
pub(in crate::sockets) struct UdpSender {
    socket: Arc<Socket>,
    pub local: SocketAddr,
    can_batch: bool,
    bytes: Vec<u8>,
    to: SocketAddr,
    /// The size in bytes of the batch's first packet, which all but the last must share.
    segment: usize,
    count: u16,
}

impl UdpSender {
    /// Adds a packet of `size` bytes to the batch. `write` is given its IPv4 identification and
    /// appends it, or returns false to withdraw it.
    pub fn push(
        &mut self,
        shared: &mut Shared,
        (to, size): (SocketAddr, usize),
        write: impl FnOnce(&Shared, &mut Vec<u8>, u16) -> bool,
    ) -> bool {
        let joins = self.can_batch
            && to == self.to
            && size <= self.segment
            && self.bytes.len() == self.segment * usize::from(self.count)
            && self.bytes.len() + size <= BATCH_BYTES
            && self.count < BATCH_PACKETS;
        if !joins {
            self.flush();
            self.to = to;
            self.segment = size;
        }
        let start = self.bytes.len();
        if !write(shared, &mut self.bytes, self.count) {
            self.bytes.truncate(start);
            return false;
        }
        debug_assert_eq!(self.bytes.len() - start, size);
        if let Some(tap) = &mut shared.tap {
            tap.udp(
                self.local,
                to,
                (self.count, Ip::ECN_CAPABLE),
                &self.bytes[start..],
            );
        }
        self.count += 1;
        shared.counters.sent += 1;
        true
    }

    /// Sends the batch. A batch that the kernel refuses is lost, as on any network.
    pub fn flush(&mut self) {
        if self.count > 0 {
            let sent = system::send_segments(&self.socket, self.to, &self.bytes, self.segment);
            // Older kernels refuse batches on an interface that cannot compute checksums.
            self.can_batch &= sent != Err(Errno::EIO);
        }
        self.bytes.clear();
        self.count = 0;
        self.segment = 0;
    }

    /// Returns how many full packets fit in the receive buffer of a socket like this one.
    pub fn capacity(&self, mtu: u16) -> u32 {
        // The kernel charges for a buffer rounded up to a power of two, and for its own records.
        let charged = 2 * usize::from(mtu) + 1024;
        (self.socket.recv_buffer_size().unwrap_or(0) * 3 / 4 / charged).clamp(8, 512) as u32
    }
}

pub(in crate::sockets) struct Datagram<'a> {
    pub from: SocketAddr,
    /// The packet's index in the sender's batch, which is its likeliest IPv4 identification.
    pub index: u16,
    /// The ECN field of its IP header.
    pub ecn: u8,
    pub bytes: &'a mut [u8],
}

/// A packet that fault injection delays, until `overtakers` later ones have passed or the time is
/// `until`.
struct Held {
    from: SocketAddr,
    index: u16,
    ecn: u8,
    bytes: Vec<u8>,
    overtakers: u64,
    until: Time,
}

/// The receiving half of the socket, which splits GRO batches into packets and injects faults.
pub(in crate::sockets) struct UdpReceiver {
    socket: Arc<Socket>,
    buffer: Vec<u8>,
    from: SocketAddr,
    unread: Range<usize>,
    segment: usize,
    index: u16,
    ecn: u8,
    random: Random,
    held: Vec<Held>,
    released: Vec<u8>,
}

impl UdpReceiver {
    pub fn poll_fd(&self) -> PollFd {
        PollFd::new(&*self.socket, true, false)
    }

    pub fn deadline(&self) -> Time {
        self.held
            .iter()
            .map(|held| held.until)
            .min()
            .unwrap_or(Time::NEVER)
    }

    /// Reads a batch for [`Self::next`]. Returns false if the socket had none.
    pub fn refill(&mut self) -> bool {
        let Some(batch) = system::receive_segments(&self.socket, &mut self.buffer) else {
            return false;
        };
        self.from = batch.from;
        self.unread = 0..batch.bytes;
        self.segment = batch.segment.max(1);
        self.ecn = batch.ecn;
        self.index = 0;
        true
    }

    pub fn next(&mut self, shared: &mut Shared, now: Time) -> Option<Datagram<'_>> {
        let faults = shared.faults;
        loop {
            if let Some(due) = self
                .held
                .iter()
                .position(|held| held.overtakers == 0 || held.until <= now)
            {
                let Held {
                    from,
                    index,
                    ecn,
                    bytes,
                    ..
                } = self.held.swap_remove(due);
                self.released = bytes;
                shared.counters.received += 1;
                shared.counters.marked += u64::from(ecn == Ip::CONGESTION_EXPERIENCED);
                return Some(Datagram {
                    from,
                    index,
                    ecn,
                    bytes: &mut self.released,
                });
            }
            if self.unread.is_empty() {
                return None;
            }
            let from = self.from;
            let index = self.index;
            let range = self.unread.start..self.unread.end.min(self.unread.start + self.segment);
            self.unread.start = range.end;
            self.index = index + 1;
            // Like a switch, fault injection marks only packets that allow it.
            let is_marked =
                faults.marking > 0.0 && self.ecn != 0 && self.random.chance(faults.marking);
            let ecn = if is_marked {
                Ip::CONGESTION_EXPERIENCED
            } else {
                self.ecn
            };
            if shared.has_faults() {
                if self.random.chance(faults.loss) {
                    continue;
                }
                self.held.iter_mut().for_each(|held| held.overtakers -= 1);
                let until = now + LONGEST_HOLD;
                let copy = |overtakers| Held {
                    from,
                    index,
                    ecn,
                    bytes: self.buffer[range.clone()].to_vec(),
                    overtakers,
                    until,
                };
                if self.random.chance(faults.duplication) {
                    self.held.push(copy(0));
                }
                if self.random.chance(faults.reordering) {
                    self.held.push(copy(1 + self.random.below(3)));
                    continue;
                }
            }
            shared.counters.received += 1;
            shared.counters.marked += u64::from(ecn == Ip::CONGESTION_EXPERIENCED);
            return Some(Datagram {
                from,
                index,
                ecn,
                bytes: &mut self.buffer[range],
            });
        }
    }
}
