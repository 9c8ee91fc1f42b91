//! Other tools' files, one format a file.

pub(crate) mod cdf;
pub(crate) mod chakra;
pub(crate) mod diagnostics;
pub(crate) mod goal;
pub(crate) mod htsim;
pub(crate) mod infiniband;
pub(crate) mod mlnx_qos;
pub(crate) mod ns3;
pub(crate) mod simai;
pub(crate) mod sonic;
