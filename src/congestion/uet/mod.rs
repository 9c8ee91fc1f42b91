//! The controllers of Ultra Ethernet.
