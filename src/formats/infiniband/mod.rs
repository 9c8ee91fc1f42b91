//! Dumps of InfiniBand fabrics.
