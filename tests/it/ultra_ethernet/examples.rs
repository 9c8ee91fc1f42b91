//! The examples show what docs/ultra-ethernet.md says they do.
