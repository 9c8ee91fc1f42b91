//! `engine` and `zoom`, and what only the packet engine can run.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::document::{Document, lookup};
use super::fabric::{CongestionControl, HostEntropy, Kind, SwitchChoice, Switching};
use super::layers::Layers;
use super::plan::top_level;
use super::{Plan, hash_salt, path_hash};
use crate::shared::error::{Error, Result};
use crate::shared::keys::choices;
use crate::shared::routing::tables::find_cycle;
use crate::shared::topology::End;
use crate::shared::units::{Span, Time};
use crate::simulator::workload::Remainder;

choices!(Engine { Packet, Flow });

const REMEDY: &str = "use engine = \"packet\"";
/// The keys of `[fabric]` that set queues, timers and the recovery from loss, which the flow engine lacks.
const PACKET_KEYS: [&str; 21] = [
    "buffer",
    "chip",
    "pfc",
    "ecn",
    "trim",
    "trimming",
    "link_retry",
    "recovery",
    "ack_every",
    "telemetry",
    "port",
    "dcqcn",
    "timely",
    "swift",
    "hpcc",
    "powertcp",
    "dctcp",
    "fecn",
    "drill",
    "uet",
    "nic",
];

/// A stretch of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stretch {
    /// The simulated time at which the stretch begins. Required.
    pub start: Span,
    /// Its length. Required.
    pub duration: Span,
}

impl Stretch {
    /// The arguments for `--set` that zoom in on it.
    pub fn settings(&self) -> [String; 2] {
        [("start", self.start), ("duration", self.duration)]
            .map(|(key, time)| format!("zoom.{key}={}", time.exact()))
    }
}

/// A stretch that runs again packet by packet, with the scenario from which it is planned.
#[derive(Debug)]
pub(crate) struct Zoom {
    pub stretch: Stretch,
    document: Document,
    kind: Kind,
}

pub(super) fn read(document: &Document, kind: Kind) -> Result<(Engine, Option<Zoom>)> {
    let engine = top_level(document, "engine")?.unwrap_or(Engine::Packet);
    let Some(stretch) = top_level::<Stretch>(document, "zoom")? else {
        return Ok((engine, None));
    };
    if engine == Engine::Packet {
        let cause = "a zoom repeats part of a flow-level run, and this run has packets throughout";
        return Err(document.error("zoom", cause, "add engine = \"flow\", or remove the zoom"));
    }
    if stretch.duration == Span::ZERO {
        return Err(document.error(
            "zoom.duration",
            "the stretch is empty",
            "give a time such as \"1ms\"",
        ));
    }
    if top_level::<Span>(document, "time_limit")?
        .is_some_and(|limit| limit < stretch.start + stretch.duration)
    {
        return Err(document.error(
            "zoom",
            "the stretch ends after `time_limit`",
            "shorten it, or raise the limit",
        ));
    }
    let mut document = document.clone();
    document
        .table
        .retain(|key, _| !["engine", "zoom", "warm_up"].contains(&key));
    Ok((
        engine,
        Some(Zoom {
            stretch,
            document,
            kind,
        }),
    ))
}

impl Zoom {
    /// The plan of a packet run that has only the stretch, and counts time from its start.
    pub fn plan(&self, remainders: &[Remainder]) -> Result<Plan> {
        let mut plan = Plan::from_time(&self.document, Some(self.kind), Some(self.stretch.start))?;
        plan.workload.resume(remainders, plan.fabric.mtu.0);
        plan.traffic_entries.clear();
        // The compute in a zoom only stands for waiting, and has had its jitter and its slow GPUs.
        plan.gpu.jitter = 0.0;
        plan.faults.slow_gpus.clear();
        plan.time_limit = Time::ZERO + self.stretch.duration;
        plan.least_duration = self.stretch.duration;
        Ok(plan)
    }
}

impl Plan {
    /// The first thing that only the packet engine can run, with its key.
    pub fn needs_packets(&self) -> Option<(&'static str, String)> {
        let fabric = &self.fabric;
        let choice = fabric.switch_choice;
        let is_plain_choice = matches!(
            choice,
            SwitchChoice::Hash
                | SwitchChoice::Static
                | SwitchChoice::Adaptive
                | SwitchChoice::Drill
        );
        let balancer = match choice {
            SwitchChoice::Custom => "your own load balancer".to_owned(),
            _ => format!("the load balancing `{choice}`"),
        };
        let mut plain = self.workload.plain_flows().iter();
        let limits = &fabric.nic;
        let has_own_window = fabric.kind.has_queue_pairs()
            && fabric
                .queue_pair
                .window
                .0
                .is_some_and(|window| window.0.is_some());
        let cables = self.cabling().links.iter().flat_map(|link| link.ends);
        let lacks_credits = (cables.map(|end| &self.ports[end])).any(|port| {
            port.credit_buffer
                .is_some_and(|bytes| bytes < port.needed_headroom)
        });
        let unmodelled = [
            (fabric.kind.is_tcp(), "fabric.kind", "TCP and iWARP"),
            (fabric.has_tcp(), "fabric.classes.tcp", "TCP"),
            (!self.faults.stuck.is_empty(), "fault", "a pause storm"),
            (
                !self.faults.losses.is_empty(),
                "fault",
                "lost packets or bit errors",
            ),
            (
                !self.captures.is_empty(),
                "capture",
                "the packets of a capture",
            ),
            (
                !self.monitors.is_empty(),
                "monitor",
                "the samples of a monitor",
            ),
            (
                fabric.congestion_control == CongestionControl::Custom,
                "fabric.congestion_control",
                "your own congestion controller",
            ),
            (!is_plain_choice, "fabric.load_balancing", &balancer),
            (
                fabric.switching != Switching::Routed,
                "fabric.switching",
                "bridging",
            ),
            (!fabric.is_reliable(), "fabric", "an unreliable service"),
            (!self.shapers.is_empty(), "fabric.shaper", "shapers"),
            (
                fabric
                    .features
                    .iter()
                    .any(|(_, feature)| feature.can_drop()),
                "fabric",
                "ACLs or a TTL that drop packets",
            ),
            (
                limits.pcie_rate.0.is_some() || limits.message_rate.0.is_some(),
                "fabric.nic",
                "the limits of PCIe or of a NIC's message rate",
            ),
            (
                has_own_window,
                "fabric.queue_pair.window",
                "a window of a fixed size",
            ),
            (
                lacks_credits,
                "fabric.credit.buffer",
                "a link that runs short of credits",
            ),
            (
                self.lanes.lanes.len() > 1,
                "traffic",
                "classes that are scheduled in different lanes",
            ),
            (
                plain.any(|flow| flow.receive_delay > Span::ZERO),
                "traffic",
                "a receiver that is not ready",
            ),
        ];
        let (_, key, what) = unmodelled.into_iter().find(|(is_used, ..)| *is_used)?;
        Some((key, what.to_owned()))
    }

    /// Refuses what the flow engine cannot model, and warns of the keys that it does not read.
    pub(super) fn check_flow_level(
        &mut self,
        document: &Document,
        layers: &Layers<'_>,
    ) -> Result<()> {
        if let Some((key, what)) = self.needs_packets() {
            let remedy = match key {
                "fabric.credit.buffer" => format!(
                    "{REMEDY}, or set fabric.{}.credit.buffer = \"auto\"",
                    self.fabric.kind
                ),
                _ => REMEDY.to_owned(),
            };
            let error = Error::input(format!("the flow engine cannot model {what}"), remedy);
            return Err(match key.strip_prefix("fabric.") {
                Some(inner) => layers.locate(inner, error),
                None => document.locate(key, error),
            });
        }
        if let Some(cycle) = (self.is_lossless() && !self.is_tree)
            .then(|| self.buffer_cycle())
            .flatten()
        {
            let cause = format!(
                "the flow engine cannot model deadlock, and the traffic makes a cycle of buffers through {}",
                self.topology.direction_name(cycle[0])
            );
            let remedy = format!(
                "{REMEDY}, or fabric.load_balancing = \"static\" with fabric.routing = \"auto\""
            );
            return Err(document.error("engine", cause, remedy));
        }
        let given = PACKET_KEYS
            .into_iter()
            .filter(|key| lookup(&layers.keys, key).is_some());
        // A resolved scenario spells out every key, and its reader has not chosen them.
        let given: Vec<_> = given.map(|key| format!("fabric.{key}")).collect();
        if !given.is_empty() && self.zoom.is_none() && !document.is_resolved() {
            let keys = given.join(", ");
            self.warnings.push(format!(
                "the flow engine has no queues or timers, so only a zoom reads {keys}"
            ));
        }
        Ok(())
    }

    /// Whether pauses or credits hold senders back.
    pub fn is_lossless(&self) -> bool {
        self.lanes.lossless != 0 || self.fabric.credits.is_anywhere()
    }

    /// Whether the packets of one connection take all shortest paths.
    pub fn sprays(&self) -> bool {
        match self.fabric.switch_choice {
            SwitchChoice::Static => false,
            SwitchChoice::Hash => self.fabric.host_entropy != HostEntropy::Single,
            _ => true,
        }
    }

    /// Links of which each can wait for the next, and the last for the first, on the paths that the traffic may take.
    fn buffer_cycle(&self) -> Option<Vec<End>> {
        let (topology, routes) = (&self.topology, &self.routing.initial);
        let has_many_paths = self.fabric.spreads_flows() && routes.tables().is_none();
        let mut waits = BTreeMap::<End, BTreeSet<End>>::new();
        for (id, flow) in (0..).zip(&self.workload.flows) {
            let ends = |node| {
                let hash = path_hash(hash_salt(self.seed, node), id, 0);
                let ports = if has_many_paths || node == flow.source {
                    routes.choices(node, flow.destination).to_vec()
                } else {
                    Vec::from_iter(routes.port(node, flow.destination, hash))
                };
                ports.into_iter().map(move |port| End { node, port })
            };
            let mut open: Vec<_> = ends(flow.source).collect();
            let mut seen = FxHashSet::default();
            while let Some(end) = open.pop() {
                let next = topology.port(end).peer.node;
                if !topology.node(next).is_host() {
                    waits.entry(end).or_default().extend(ends(next));
                    open.extend(seen.insert(next).then(|| ends(next)).into_iter().flatten());
                }
            }
        }
        find_cycle(waits.keys().copied(), |end| {
            waits.get(&end).into_iter().flatten().copied()
        })
    }
}
