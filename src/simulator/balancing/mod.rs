//! Load balancing: how a switch chooses among equal paths. Each balancer is one module, and has one line in the list below.

mod custom;
mod flow_table;
mod interface;
mod meter;
mod paths;
mod scheme;
mod switch;

pub(crate) use custom::Custom;
pub use interface::{Arrival, Header, LoadBalancer, Message, Packet, Port, Properties};
pub use paths::{Path, Paths, extend_path};
pub(crate) use paths::{first_port, rest_of_path};
pub(crate) use scheme::{BalanceScheme, HostEntropy, Selection};
pub(crate) use switch::Datapath;
pub use switch::Switch;

scheme::balancers! {
    flowlet => Flowlet,
    drill => Drill,
    conga => Conga,
    hula => Hula,
    conweave => Conweave,
    caver => Caver,
}
