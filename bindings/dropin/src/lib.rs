//! libibverbs, librdmacm and a libfabric provider in one shared object, as thin layers over `rdmalab::verbs`.
//!
//! `rdmalab exec` links each library's name to it, so they share one device.
//!
//! # Safety
//!
//! Every exported function has the contract of the C function that it stands for: pointers are valid, and objects
//! are ours and not yet destroyed. Each of our objects starts with its C structure, so one pointer serves for both.
#![cfg(target_os = "linux")]
#![allow(unsafe_op_in_unsafe_fn)]

mod boundary;
mod environment;
mod events;
mod fabric;
mod ibverbs;
mod preload;
mod rdmacm;
mod sys;
#[cfg(test)]
mod tests;
