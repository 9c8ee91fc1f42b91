//! RDMA over ordinary sockets, with no hardware, privilege or kernel module. Linux only.
//!
//! A [`Device`] speaks RoCEv2, iWARP or Ultra Ethernet with the transports that the simulator runs. Memory and
//! queue pairs belong to a [`ProtectionDomain`], and work ends in a [`CompletionQueue`]. A thread that polls or
//! waits drives the device; when none does, a thread of the device's own takes over.
//!
//! ```
//! use std::time::Duration;
//! use rdmalab::verbs::*;
//!
//! let device = Device::open(DeviceConfig::new(Transport::Roce))?;
//! let (domain, queue) = (device.protection_domain(), device.completion_queue());
//! let config = QueuePairConfig::new(Service::ReliableConnection, &queue, &queue);
//! let (near, far) = (domain.queue_pair(&config)?, domain.queue_pair(&config)?);
//! near.establish(far.destination(), far.attributes().send_psn)?;
//! far.establish(near.destination(), near.attributes().send_psn)?;
//!
//! let (source, target) = (domain.register(5, Access::NONE)?, domain.register(5, Access::ALL)?);
//! source.write(0, b"hello");
//! near.post_send(SendRequest::new(1, Operation::Write(target.remote(0)), &[source.slice(0..5)]))?;
//! assert_eq!(queue.wait(Duration::from_secs(10)).unwrap().status, Status::Success);
//! let mut text = [0; 5];
//! target.read(0, &mut text);
//! assert_eq!(&text, b"hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Errors are [`std::io::Error`]s: `InvalidInput` for a wrong argument or state, `Unsupported` for what the
//! transport lacks, `QuotaExceeded` for a full queue, and whatever the sockets report. A key file's errors name
//! their line, and are `rdmalab::Error`s.
//!
//! RoCEv2 and iWARP carry no authentication or encryption. Ultra Ethernet does, given [`Keys`].
#![cfg(target_os = "linux")]

mod attributes;
mod config;
mod connection;
mod device;
mod engine;
#[cfg(all(any(fuzzing, test), feature = "cli"))]
pub(crate) mod fuzzing;
mod iwarp;
mod memory;
mod queue_pair;
mod queues;
mod roce;
mod uet;
mod work;

pub use attributes::{Access, Attributes, Destination, Service, State};
pub use config::{Counters, DeviceConfig, Faults, Profile, Transport};
pub use connection::{ConnectRequest, ConnectionEvent, Listener};
pub use device::{Device, ProtectionDomain};
pub use memory::MemoryRegion;
pub use queue_pair::{QueuePair, QueuePairConfig};
pub use queues::{CompletionQueue, SharedReceiveQueue};
pub use uet::Keys;
pub use work::{
    Arithmetic, Completion, Datatype, Operation, ReceiveRequest, Remote, SendRequest, Slice, Status, Work,
};
