//! Judges the lossless settings of an Ethernet switch and its adapters, and works out headroom.

pub(crate) mod headroom;
mod rules;

pub(crate) use rules::{Subject, check};
