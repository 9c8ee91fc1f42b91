//! Real bytes over sockets.
