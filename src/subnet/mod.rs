//! The InfiniBand subnet manager.
