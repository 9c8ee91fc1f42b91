//! librdmacm, for reliable connections.

pub mod abi;
mod endpoint;
mod events;
mod id;
