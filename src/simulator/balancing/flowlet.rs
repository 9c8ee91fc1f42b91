//! LetFlow (Vanini and others, NSDI 2017): after a gap, a flow takes a port at random.
//!
//! Slow paths open more gaps, and so lose their flows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flow_table::FlowTable;
use super::{Arrival, BalanceScheme, Balancers, LoadBalancer, Properties, Selection, Switch};
use crate::shared::topology::PortId;
use crate::shared::units::Span;

/// The settings of `load_balancing = "flowlet"`, which `conga` and `hula` read too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The idle time after which a flow may take another path.
    pub gap: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            gap: Span::micros(100),
        }
    }
}

impl BalanceScheme for Settings {
    fn properties(&self) -> Properties {
        Properties::IN_ORDER
    }

    fn selection(&self, _: &Balancers, _: &str) -> Selection {
        Selection::Balancer(Box::new(LetFlow {
            flowlets: FlowTable::new(self.gap),
        }))
    }
}

struct LetFlow {
    flowlets: FlowTable<Option<PortId>>,
}

impl LoadBalancer for LetFlow {
    fn on_packet(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) {
        let choices = packet.choices;
        if choices.len() < 2 || !packet.is_data {
            return;
        }
        let port = self.flowlets.touch(switch.now, packet.connection);
        if port.is_none_or(|port| !choices.contains(&port)) {
            *port = Some(choices[switch.random_below(choices.len())]);
        }
        switch.forward(*port);
    }
}
