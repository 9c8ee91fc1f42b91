//! Other tools' files, one format a file.

pub(crate) mod cdf;
pub(crate) mod diagnostics;
pub(crate) mod htsim;
pub(crate) mod infiniband;
pub(crate) mod ns3;
