//! Routing by destination, as InfiniBand does it.
