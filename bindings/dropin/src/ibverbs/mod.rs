//! libibverbs.

mod asynchronous;
pub mod device;
mod device_memory;
mod extended_cq;
pub mod extended_qp;
mod names;
pub mod pair;
mod post;
pub mod queues;
mod rates;
pub mod resources;
#[cfg(test)]
mod tests;
