//! Ultra Ethernet and `import htsim`.
