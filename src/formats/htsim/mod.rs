//! htsim's inputs.
