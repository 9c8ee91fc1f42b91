//! The C types and constants of libibverbs, librdmacm and libfabric. `generate.sh` writes them.

// A C enumeration is generated whole, also where only some of its values are used.
#![allow(
    dead_code,
    non_camel_case_types,
    non_snake_case,
    clippy::type_complexity
)]

use std::ffi::{c_char, c_int, c_long, c_uchar, c_uint, c_ulong, c_ulonglong, c_ushort, c_void};

use libc::{iovec, pthread_cond_t, pthread_mutex_t};

#[rustfmt::skip]
pub mod libfabric;
#[rustfmt::skip]
pub mod rdma_core;
