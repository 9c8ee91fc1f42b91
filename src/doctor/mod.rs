//! Rules that judge links and fabrics.

pub(crate) mod fabric;
pub(crate) mod link;
pub(crate) mod switch;
