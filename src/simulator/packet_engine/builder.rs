//! Makes a run's switches and hosts. Where traffic is sparse, most are made only when a packet first comes to them.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::FlowCounters;
use super::config::{LinksConfig, NicConfig, SwitchConfig};
use super::extension::Extensions;
use super::link::Links;
use super::nic::{HostSetup, Nic};
use super::node::Node;
use super::switch::Switch;
use crate::shared::topology::NodeId;
use crate::shared::units::Time;
use crate::simulator::ranks::Gpu;
use crate::simulator::scenario::Plan;
use crate::simulator::workload::FlowId;
use crate::simulator::workload::collective::Rank;

/// With a flow for this many nodes or fewer, most nodes are used. They then lie better in memory if all are made in order.
const NODES_FOR_A_FLOW: usize = 8;

/// The counters of all flows, to which each end adds its own when it is done.
pub(super) type FlowTable = Arc<Mutex<Vec<FlowCounters>>>;

pub(super) struct Builder<'p> {
    plan: &'p Plan,
    nics: &'p NicConfig<'p>,
    extensions: Extensions,
    pub flows: FlowTable,
}

impl<'p> Builder<'p> {
    pub fn new(plan: &'p Plan, nics: &'p NicConfig<'p>) -> Self {
        let blank = |flow| FlowCounters {
            flow,
            ..FlowCounters::default()
        };
        Self {
            plan,
            nics,
            extensions: Extensions::new(plan.fabric.telemetry.hops.into()),
            flows: Arc::new(Mutex::new(
                (0..plan.workload.flows.len() as FlowId)
                    .map(blank)
                    .collect(),
            )),
        }
    }

    pub fn is_sparse(&self) -> bool {
        self.plan.workload.flows.len() * NODES_FOR_A_FLOW < self.plan.topology.nodes.len()
    }

    /// The nodes at the start of the run. With `is_lazy`, those that only ever react to packets are left out.
    pub fn first_nodes(&self, is_lazy: bool) -> Vec<Option<Node<'p>>> {
        let plan = self.plan;
        let mut starts = FxHashMap::<_, Vec<_>>::default();
        let plain = plan.workload.plain_flows().iter().zip(0..);
        for (flow, id) in plain.filter(|(flow, _)| !flow.is_triggered) {
            starts
                .entry(flow.initiator())
                .or_default()
                .push((flow.start, id));
        }
        let mut ranks = FxHashMap::<_, Vec<_>>::default();
        for (job, id) in plan.workload.jobs.iter().zip(0..) {
            for (&host, rank) in job.hosts.iter().chain(&job.sharp.nodes).zip(0..) {
                ranks.entry(host).or_default().push((id, rank));
            }
        }
        // Balancers may have timers, and captures and monitors report on idle ports too.
        let is_lazy = is_lazy
            && !plan.fabric.switch_choice.is_balancer()
            && plan.captures.is_empty()
            && plan.monitors.is_empty();
        let node = |node: NodeId| {
            let (starts, ranks) = (
                starts.remove(&node).unwrap_or_default(),
                ranks.remove(&node).unwrap_or_default(),
            );
            let acts_first =
                !starts.is_empty() || !ranks.is_empty() || plan.faults.changes.contains_key(&node);
            // One node is always made, so that even a run with no traffic has bins of time.
            (acts_first || node == 0 || !is_lazy).then(|| self.build(node, starts, &ranks))
        };
        (0..plan.topology.nodes.len() as NodeId).map(node).collect()
    }

    /// A node that was left out at the start, and has done nothing since.
    #[cold]
    pub fn idle_node(&self, node: NodeId) -> Node<'p> {
        let node = self.build(node, Vec::new(), &[]);
        debug_assert_eq!(node.next_timer(), Time::NEVER);
        node
    }

    fn build(&self, node: NodeId, starts: Vec<(Time, FlowId)>, ranks: &[(u16, Rank)]) -> Node<'p> {
        let (plan, topology) = (self.plan, &self.plan.topology);
        if !topology.node(node).is_host() {
            let config = SwitchConfig::new(plan, node);
            return Node::Switch(Box::new(Switch::new(config, self.extensions.share())));
        }
        let port = |end| (topology.cable(end).rate, plan.ports[end].knows_trimming);
        let setup = HostSetup {
            node,
            ports: topology.ends(node).map(port).collect(),
            starts,
            gpu: (!ranks.is_empty()).then(|| Gpu::new(self.nics.ranks, ranks)),
            flows: Arc::clone(&self.flows),
        };
        let links = Links::new(LinksConfig::new(plan, node), self.extensions.share());
        Node::Nic(Box::new(Nic::new(self.nics, links, setup)))
    }
}
