//! Holds the packets between two devices until the script says what becomes of them.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use super::{End, Listener, Transport};
use crate::shared::wire::iwarp::mpa::{Head, Parsed, Setup};
use crate::shared::wire::socket::{self, TRAILER_BYTES};

enum Sockets {
    Udp(UdpSocket),
    /// The listener, and the stream to each end once that has connected.
    Tcp(TcpListener, [Option<TcpStream>; 2]),
}

pub(super) struct Relay {
    transport: Transport,
    sockets: Sockets,
    pub address: SocketAddr,
    ends: [SocketAddr; 2],
    /// The packets that each end has sent and that are not yet relayed. UDP packets are kept
    /// without their CRC.
    waiting: [VecDeque<Vec<u8>>; 2],
    passed: [Vec<Vec<u8>>; 2],
    /// The bytes of each TCP stream's next, incomplete frame.
    partial: [Vec<u8>; 2],
    /// Whether each end has been sent a packet that it has yet to read.
    has_news: [bool; 2],
}

/// Makes closing the stream send a reset, so that thousands of runs a minute leave no ports in
/// TIME_WAIT.
fn reset_on_close(stream: TcpStream) -> io::Result<TcpStream> {
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true).map(|()| stream)
}

impl Relay {
    pub fn new(ends: &[End; 2], listener: Option<&Listener>) -> io::Result<Self> {
        let transport = ends[0].device.transport();
        let mut ends = ends.each_ref().map(|end| end.pair.destination().address);
        let sockets = match listener.filter(|_| transport == Transport::Iwarp) {
            Some(listener) => {
                ends[1].set_port(listener.port());
                let own = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                own.set_nonblocking(true)?;
                Sockets::Tcp(
                    own,
                    [None, Some(reset_on_close(TcpStream::connect(ends[1])?)?)],
                )
            }
            None => {
                // A RoCE device expects its peer to use the same UDP port as itself.
                let own = UdpSocket::bind((Ipv4Addr::new(127, 0, 0, 2), ends[0].port()))?;
                own.set_nonblocking(true)?;
                Sockets::Udp(own)
            }
        };
        let address = match &sockets {
            Sockets::Udp(socket) => socket.local_addr()?,
            Sockets::Tcp(listener, _) => listener.local_addr()?,
        };
        let (waiting, passed, partial) = Default::default();
        Ok(Self {
            transport,
            sockets,
            address,
            ends,
            waiting,
            passed,
            partial,
            has_news: [false; 2],
        })
    }

    pub fn take_news(&mut self, side: usize) -> bool {
        std::mem::take(&mut self.has_news[side])
    }

    pub fn collect(&mut self) {
        match &mut self.sockets {
            Sockets::Udp(socket) => {
                let mut buffer = [0; 5000];
                while let Ok((length, from)) = socket.recv_from(&mut buffer) {
                    if let Some(side) = self.ends.iter().position(|end| *end == from) {
                        self.waiting[side].push_back(buffer[..length - TRAILER_BYTES].to_vec());
                    }
                }
            }
            Sockets::Tcp(listener, streams) => {
                if streams[0].is_none() {
                    streams[0] = listener
                        .accept()
                        .and_then(|(stream, _)| reset_on_close(stream))
                        .ok();
                }
                for (side, stream) in streams.iter_mut().enumerate() {
                    let bytes = &mut self.partial[side];
                    let _ = stream.as_mut().map(|stream| stream.read_to_end(bytes));
                    while let Some(size) = frame_size(bytes).filter(|&size| size <= bytes.len()) {
                        self.waiting[side].push_back(bytes.drain(..size).collect());
                    }
                }
            }
        }
    }

    pub fn pass(&mut self, side: usize, change: impl FnOnce(&mut Vec<u8>)) {
        if let Some(bytes) = self.waiting[side].pop_front() {
            self.passed[side].push(bytes);
            self.repeat(side, self.passed[side].len() - 1, change);
        }
    }

    pub fn pass_all(&mut self, side: usize) {
        (0..self.waiting[side].len()).for_each(|_| self.pass(side, |_| {}));
    }

    pub fn drop_next(&mut self, side: usize) {
        self.waiting[side].pop_front();
    }

    pub fn hold_back(&mut self, side: usize) {
        let next = self.waiting[side].pop_front();
        self.waiting[side].extend(next);
    }

    pub fn repeat(&mut self, side: usize, index: usize, change: impl FnOnce(&mut Vec<u8>)) {
        let Some(index) = index.checked_rem(self.passed[side].len()) else {
            return;
        };
        let mut bytes = self.passed[side][index].clone();
        let from = self.address;
        let to = self.ends[1 - side];
        self.has_news[1 - side] = true;
        change(&mut bytes);
        match self.transport {
            Transport::Roce if bytes.len() > 4 => {
                bytes.extend(socket::icrc(from, to, 0, &bytes).to_le_bytes())
            }
            Transport::UltraEthernet => bytes.extend(socket::uet_crc(from, to, &bytes)),
            Transport::Iwarp if !bytes.starts_with(b"MPA") => {
                if let Some((covered, crc)) = bytes.split_last_chunk_mut() {
                    *crc = crc32c::crc32c(covered).to_le_bytes();
                }
            }
            _ => {}
        }
        let _ = match &mut self.sockets {
            Sockets::Udp(socket) => socket.send_to(&bytes, to),
            Sockets::Tcp(_, streams) => streams[1 - side]
                .as_mut()
                .map_or(Ok(0), |stream| stream.write(&bytes)),
        };
    }
}

fn frame_size(bytes: &[u8]) -> Option<usize> {
    match (Setup::parse(bytes), Head::parse(bytes)) {
        (Parsed::Whole((_, size)), _) | (Parsed::Malformed, Parsed::Whole(Head { size, .. })) => {
            Some(size)
        }
        _ => None,
    }
}
