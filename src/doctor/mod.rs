//! Rules that judge links and fabrics.

pub(crate) mod fabric;
