//! Rules that judge links and fabrics.

mod columns;
pub(crate) mod fabric;
pub(crate) mod link;
pub(crate) mod switch;

pub(crate) use columns::columns;
