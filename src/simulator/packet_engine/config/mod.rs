//! The settings that nodes get. Only this module reads them from the plan, so no node knows the scenario's keys.

mod link;
mod nic;
mod switch;

pub(super) use link::{CreditConfig, LinksConfig, LossConfig, PauseConfig, PortConfig};
pub(crate) use nic::rank_config;
pub(super) use nic::{GapTimeout, IdlePaths, NicConfig, TransportKind, WireFormat};
pub(super) use switch::{BridgeConfig, BufferConfig, InputRate, RouteSource, SwitchConfig};
