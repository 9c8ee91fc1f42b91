//! The settings and the counters of a device.

use std::net::IpAddr;
use std::path::PathBuf;

use super::Keys;

/// The protocol that a device speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// RoCEv2 runs over UDP, and has the services RC, UC and UD.
    Roce,
    /// iWARP runs over TCP, and has the service RC without atomics or immediate data.
    Iwarp,
    /// Ultra Ethernet runs over UDP, and has the services RUD and ROD.
    UltraEthernet,
}

/// The set of operations that an Ultra Ethernet endpoint allows. Each profile includes those before
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// AI Base has sends, writes, and atomics that fetch nothing.
    AiBase,
    /// AI Full adds reads, fetching atomics and exact tag matching.
    AiFull,
    /// HPC adds compare-and-swap and wildcard tag matching.
    Hpc,
}

/// Faults to inject into the packets that a device receives. Each is a probability from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The probability that a packet is dropped. With iWARP the kernel drops TCP segments. If that
    /// needs a privilege that the process lacks, the data is instead delayed by one retransmission
    /// timeout.
    pub loss: f64,
    /// The probability that a packet arrives twice. iWARP does not support it.
    pub duplication: f64,
    /// The probability that up to three later packets overtake a packet. iWARP does not support it.
    pub reordering: f64,
    /// The probability that a packet gets ECN's congestion mark. iWARP does not support it.
    pub marking: f64,
}

/// The settings of a [`Device`](super::Device).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceConfig {
    /// The protocol that the device speaks.
    pub transport: Transport,
    /// An address of this machine. `None` takes 127.0.0.1 or, if another RoCE device has that, the next free one.
    pub address: Option<IpAddr>,
    /// The UDP port, where 0 takes any free one. `None` takes the protocol's standard port, the
    /// only one that other stacks answer to. Ultra Ethernet gives the port to one queue pair, and
    /// any free port to the others. iWARP takes no port.
    pub port: Option<u16>,
    /// The faults to inject. By default there are none.
    pub faults: Faults,
    /// A pcap file for all that the device sends and receives. An existing file is replaced only if
    /// rdmalab wrote it.
    pub capture: Option<PathBuf>,
    /// The MPA revision that iWARP asks for: 1 or the default, 2. A listener accepts both.
    pub mpa_revision: u8,
    /// Whether iWARP asks for MPA CRCs, which are used if either end asks. It is off by default, as
    /// in Linux.
    pub mpa_crc: bool,
    /// The profile of Ultra Ethernet. The default is [`Profile::Hpc`].
    pub profile: Profile,
    /// The keys with which Ultra Ethernet encrypts and authenticates every packet. Packets that
    /// fail the check are dropped.
    pub keys: Option<Keys>,
    /// RoCE's congestion controller, by its name in a scenario. `None` takes `dcqcn`. Both ends
    /// should have the same.
    pub congestion_control: Option<String>,
}

impl DeviceConfig {
    /// Returns the default settings, which use the loopback interface.
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            address: None,
            port: None,
            faults: Faults::default(),
            capture: None,
            mpa_revision: 2,
            mpa_crc: false,
            profile: Profile::Hpc,
            keys: None,
            congestion_control: None,
        }
    }
}

/// Packet counts since a device was opened. For iWARP, packets are DDP segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets sent.
    pub sent: u64,
    /// Packets received, good or bad.
    pub received: u64,
    /// Packets retransmitted. For iWARP, these are TCP segments.
    pub retransmitted: u64,
    /// Packets with a wrong checksum or invalid headers.
    pub malformed: u64,
    /// Packets for a queue pair that is missing or not ready, or from the wrong peer. On UC and UD,
    /// it also counts packets that fit no receive or follow a gap in the PSNs.
    pub misdirected: u64,
    /// Requests that were refused for a wrong R_Key, address range or access right.
    pub denied: u64,
    /// Ultra Ethernet packets that failed authentication.
    pub unauthentic: u64,
    /// Ultra Ethernet packets that were authentic, but seen before or too old.
    pub replayed: u64,
    /// Packets received with ECN's congestion mark.
    pub marked: u64,
    /// Congestion notifications received: RoCE's CNPs, and ACKs that echo a mark.
    pub notified: u64,
}
