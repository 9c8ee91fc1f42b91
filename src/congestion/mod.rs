//! Congestion controllers, one a file.

pub(crate) mod uet;
