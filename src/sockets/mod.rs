//! The transports on real sockets. The library exports this module as `verbs`.

mod attributes;
mod cm_id;
mod config;
mod connection;
mod device;
mod engine;
#[cfg(all(any(fuzzing, debug_assertions), feature = "cli"))]
pub(crate) mod fuzzing;
mod iwarp;
mod memory;
mod queue_pair;
mod queues;
mod roce;
mod uet;
mod work;

pub use attributes::{Access, Attributes, Destination, Service, State};
pub use cm_id::{CmEvent, CmId, ConnectionParameters};
pub use config::{Counters, DeviceConfig, Faults, Profile, Transport};
pub use connection::{ConnectRequest, ConnectionEvent, Listener, PortSpace};
pub use device::{Device, ProtectionDomain};
#[cfg(feature = "cli")]
pub(crate) use engine::after_exit::warn_after_exit;
pub use memory::MemoryRegion;
pub use queue_pair::{AsyncEvent, QueuePair, QueuePairConfig};
pub use queues::{CompletionQueue, SharedReceiveQueue};
pub use uet::Keys;
pub use work::{
    Arithmetic, Completion, Datatype, Operation, ReceiveRequest, Remote, SendRequest, Slice,
    Status, Work,
};
