//! Other tools' files, one format a file.

pub(crate) mod htsim;
pub(crate) mod infiniband;
