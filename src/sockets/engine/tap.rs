//! A capture of a device's own traffic. The IP, UDP and TCP headers are made up from the sockets' addresses.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::time::SystemTime;

use crate::shared::wire::capture::{Medium, Writer, is_ours};
use crate::shared::wire::socket;

/// The most bytes of a TCP stream that go into one captured frame.
const SEGMENT_BYTES: usize = 32 << 10;

/// A pcap file to which a device writes its packets.
pub(in crate::sockets) struct Tap {
    /// The writer, or its first error, after which nothing more is written.
    writer: io::Result<Writer<BufWriter<File>>>,
    file: File,
    /// The length of the file in bytes at the last successful flush, when it ended with a whole
    /// record.
    whole: u64,
    frame: Vec<u8>,
}

/// The two ends of a TCP connection, the local one first, each with its next sequence number.
pub(in crate::sockets) struct TcpFlow(pub [(SocketAddr, u32); 2]);

impl Tap {
    pub fn create(path: &Path) -> io::Result<Self> {
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        let mut head = Vec::new();
        if path.is_file() {
            File::open(path)
                .and_then(|file| file.take(64).read_to_end(&mut head))
                .map_err(named)?;
        }
        if !head.is_empty() && !is_ours(&String::from_utf8_lossy(&head)) {
            return Err(named(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "it is no capture of rdmalab's",
            )));
        }
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map_err(named)?;
        if path.is_file() {
            if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
                return Err(named(io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    "another device is writing to it",
                )));
            }
            file.set_len(0).map_err(named)?;
        }
        let writer = Writer::new(BufWriter::new(file.try_clone()?), Medium::Ip, u16::MAX)?;
        Ok(Self {
            writer: Ok(writer),
            file,
            whole: 0,
            frame: Vec::new(),
        })
    }

    pub fn udp(&mut self, from: SocketAddr, to: SocketAddr, id_and_ecn: (u16, u8), bytes: &[u8]) {
        socket::write_udp(from, to, id_and_ecn, bytes, &mut self.frame);
        self.record();
    }

    pub fn tcp(&mut self, TcpFlow(ends): &mut TcpFlow, is_inbound: bool, bytes: &[u8]) {
        let from = usize::from(is_inbound);
        let to = 1 - from;
        for part in bytes.chunks(SEGMENT_BYTES) {
            socket::write_tcp(ends[from], ends[to], part, &mut self.frame);
            ends[from].1 = ends[from].1.wrapping_add(part.len() as u32);
            self.record();
        }
    }

    fn record(&mut self) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if let Ok(Err(error)) = self
            .writer
            .as_mut()
            .map(|writer| writer.write_bytes(time, &self.frame))
        {
            self.fail(error);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match self
            .writer
            .as_mut()
            .map(|writer| writer.flush().map(|()| writer.length()))
        {
            Ok(Ok(length)) => self.whole = length,
            Ok(Err(error)) => self.fail(error),
            Err(_) => {}
        }
        self.writer
            .as_ref()
            .map(drop)
            .map_err(|error| io::Error::new(error.kind(), error.to_string()))
    }

    /// Stops the capture, and cuts the file back to its last whole record.
    fn fail(&mut self, error: io::Error) {
        self.writer = Err(error);
        let _ = self.file.set_len(self.whole);
    }
}
