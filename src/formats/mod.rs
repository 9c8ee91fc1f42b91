//! Other tools' files, one format a file.

pub(crate) mod cdf;
pub(crate) mod chakra;
#[cfg(feature = "cli")]
pub(crate) mod diagnostics;
pub(crate) mod goal;
#[cfg(feature = "cli")]
pub(crate) mod htsim;
pub(crate) mod infiniband;
#[cfg(feature = "cli")]
pub(crate) mod mlnx_qos;
#[cfg(feature = "cli")]
pub(crate) mod ns3;
pub(crate) mod simai;
pub(crate) mod sonic;
