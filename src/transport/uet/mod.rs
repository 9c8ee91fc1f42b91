//! The Ultra Ethernet transport.
