//! `fabric check`, `fabric route` and the subnet manager.
