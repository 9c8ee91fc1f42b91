//! Devices and protection domains.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::engine::{Driver, Handle, Shared, invalid, unsupported};
use super::{Counters, DeviceConfig, Keys, Transport, iwarp, roce, uet};

/// An RDMA device in software, on ordinary sockets. It stays open until it and all that was made
/// from it are dropped.
#[derive(Clone, Debug)]
pub struct Device {
    pub(super) handle: Arc<Handle>,
    transport: Transport,
    address: SocketAddr,
    mtu: u16,
}

/// A protection domain, which groups the memory regions and queue pairs that may be used together.
#[derive(Clone, Debug)]
pub struct ProtectionDomain {
    pub(super) handle: Arc<Handle>,
    pub(super) number: u32,
}

impl Device {
    /// Binds the device's socket, and starts its thread.
    pub fn open(config: DeviceConfig) -> io::Result<Self> {
        Self::open_with(config, Handle::start)
    }

    pub(super) fn open_with(
        config: DeviceConfig,
        start: fn(Shared, Box<dyn Driver>) -> io::Result<Handle>,
    ) -> io::Result<Self> {
        let faults = config.faults;
        let transport = config.transport;
        if ![
            faults.loss,
            faults.duplication,
            faults.reordering,
            faults.marking,
        ]
        .iter()
        .all(|chance| (0.0..=1.0).contains(chance))
        {
            return Err(invalid("the chance of a fault must be from 0 to 1"));
        }
        if config
            .address
            .is_some_and(|address| address.is_unspecified() || address.is_multicast())
        {
            return Err(invalid(
                "a device needs one address of this machine, not a wildcard or a group",
            ));
        }
        if config.keys.is_some() && transport != Transport::UltraEthernet {
            return Err(unsupported("only Ultra Ethernet has encryption"));
        }
        if config.congestion_control.is_some() && transport != Transport::Roce {
            return Err(unsupported("only RoCE has a choice of congestion control"));
        }
        let (driver, address): (Box<dyn Driver>, _) = match transport {
            Transport::Roce => roce::open(&config)?,
            Transport::Iwarp => iwarp::open(&config)?,
            Transport::UltraEthernet => uet::open(&config)?,
        };
        let shared = Shared::new(&config, address)?;
        Ok(Self {
            transport,
            address,
            mtu: shared.mtu,
            handle: Arc::new(start(shared, driver)?),
        })
    }

    /// The protocol that the device speaks.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// The device's IP address and UDP port. For iWARP the port is 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The largest RDMA MTU that fits the network interface, in bytes, up to 4,096.
    pub fn mtu(&self) -> u16 {
        self.mtu
    }

    /// Allocates a protection domain.
    pub fn protection_domain(&self) -> ProtectionDomain {
        ProtectionDomain {
            handle: self.handle.clone(),
            number: self.handle.lock().nic.shared.next_serial(),
        }
    }

    /// Returns the device's packet counts so far.
    pub fn counters(&self) -> Counters {
        let engine = self.handle.lock();
        let counters = engine.nic.shared.counters;
        Counters {
            retransmitted: counters.retransmitted + engine.driver.kernel_retransmissions(),
            ..counters
        }
    }

    /// Calls `handler` once, when the device has sent its first packet. It must not call the device.
    pub fn on_first_packet(&self, handler: impl FnOnce() + Send + 'static) {
        self.handle.lock().nic.shared.on_first_packet = Some(Box::new(handler));
    }

    /// Replaces the keys of an Ultra Ethernet device that was opened with some, without disturbing its work.
    pub fn rotate_keys(&self, keys: Keys) -> io::Result<()> {
        self.handle.lock().driver.rotate_keys(keys)
    }

    /// Writes out the capture file, and returns any error in writing it. Without a capture it does
    /// nothing.
    pub fn flush_capture(&self) -> io::Result<()> {
        self.handle
            .lock()
            .nic
            .shared
            .tap
            .as_mut()
            .map_or(Ok(()), |tap| tap.flush())
    }
}
