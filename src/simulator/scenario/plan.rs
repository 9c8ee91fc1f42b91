//! A scenario that has been checked, with every default worked out: all that the simulator reads.

use std::path::PathBuf;

use toml::{Table, Value};

use super::capture::{self, Capture};
use super::document::{Document, lookup, to_table};
use super::domains::Domains;
use super::endpoints::Endpoints;
use super::engine::{self, Engine, Zoom};
use super::entries::TrafficEntry;
use super::fabric::pfc::Refresh;
use super::fabric::rules::{Context, Usage};
use super::fabric::shaper::{self, Shaper};
use super::fabric::{Fabric, Kind, SwitchChoice};
use super::faults::Faults;
use super::lanes::{CONTROL_QUEUE, Lanes};
use super::layers::Layers;
use super::monitor::{self, Monitor};
use super::ports::Ports;
use super::routing::Routing;
use super::traffic::Traffic;
use super::{flow_rules, jobs, planes, topology, variants};
use crate::shared::error::{Error, Result};
use crate::shared::keys::{Given, require};
use crate::shared::topology::{Selector, Topology};
use crate::shared::units::{Span, Time};
use crate::simulator::ingress::{Site, Stage};
use crate::simulator::workload::gpu::GpuFigures;
use crate::simulator::workload::{Flow, FlowId, Hardware, Workload};

/// The version of the scenario format.
pub(super) const FORMAT: i64 = 1;
/// The first line of a resolved scenario.
pub(crate) const RESOLVED_BANNER: &str =
    "# The scenario as rdmalab ran it, with every default filled in.";
/// In a warning, this stands between a key and the reason why it is idle.
pub(crate) const NO_EFFECT: &str = " has no effect: ";
pub(super) const KEYS: [&str; 15] = [
    "format",
    "engine",
    "zoom",
    "seed",
    "time_limit",
    "warm_up",
    "trigger_delay",
    "topology",
    "fabric",
    "gpu",
    "traffic",
    "fault",
    "capture",
    "monitor",
    "variant",
];
const DEFAULT_TRIGGER_DELAY: Span = Span::micros(1);
/// At flow level the limit only keeps counts of bytes from overflowing.
const FLOW_LEVEL_LIMIT_BITS: u32 = 47;

#[derive(Debug)]
pub(crate) struct Plan {
    pub name: String,
    pub seed: u64,
    pub engine: Engine,
    pub zoom: Option<Zoom>,
    pub time_limit: Time,
    /// Statistics leave out the flows that start before this.
    pub warm_up: Time,
    /// The run cannot complete sooner.
    pub least_duration: Span,
    /// How long a trigger's signal takes to reach another host.
    pub trigger_delay: Span,
    /// The least time in which a job's message can reach another host. Its envelope takes this long.
    pub envelope_delay: Span,
    pub gpu: GpuFigures,
    /// The graph that is simulated, with the aggregation nodes of the switches that reduce.
    pub topology: Topology,
    /// The graph without those, if there are any.
    cabling: Option<Topology>,
    /// Whether all shortest paths between two hosts are alike, and all links have one rate.
    pub has_equal_paths: bool,
    /// Whether the topology is a generated tree, whose shortest paths go up and then down.
    pub is_tree: bool,
    /// For each plain flow, which of its hosts' ports it is pinned to. It is empty if every host has one port.
    pub port_turns: Vec<u16>,
    pub fabric: Fabric,
    pub workload: Workload,
    /// The entries of `[[traffic]]`, in the order of their flows.
    pub traffic_entries: Vec<TrafficEntry>,

    pub lanes: Lanes,
    pub domains: Domains,
    /// The ingress features that are on. Each switch gets a copy.
    pub ingress: Vec<Box<dyn Stage>>,
    pub shapers: Vec<Shaper>,
    pub ports: Ports,
    pub endpoints: Endpoints,
    pub faults: Faults,
    pub captures: Vec<Capture>,
    pub monitors: Vec<Monitor>,
    pub routing: Routing,
    /// Whether a packet can be dropped. If not, every gap in a sequence is reordering.
    pub may_drop: bool,
    pub warnings: Vec<String>,
    /// The files that were read, which no output may replace.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub inputs: Vec<PathBuf>,
    /// The ports of the switch that `fabric.switch_config` describes, if they carry RoCE.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub switch_ports: Vec<String>,
    /// The keys of the kind's own table, such as `[fabric.roce]`.
    pub(super) kind_keys: Table,
    pub(super) resolved: Table,
}

impl Plan {
    /// Plans for `kind`, or else for the scenario's own kind of fabric.
    pub(super) fn new(document: &Document, kind: Option<Kind>) -> Result<Self> {
        Self::from_time(document, kind, None)
    }

    /// With `zoom_start`, faults are timed from there on.
    pub(super) fn from_time(
        document: &Document,
        kind: Option<Kind>,
        zoom_start: Option<Span>,
    ) -> Result<Self> {
        let format = top_level(document, "format")?.unwrap_or(FORMAT);
        if format != FORMAT {
            let cause = format!("this rdmalab reads format {FORMAT}, not {format}");
            return Err(document.error("format", cause, "upgrade rdmalab, or correct the number"));
        }
        document.check_keys("", &document.table, &KEYS, "the top of a scenario")?;
        let seed = seed(document)?;
        let time_limit: Option<Span> = top_level(document, "time_limit")?;
        let warm_up: Span = top_level(document, "warm_up")?.unwrap_or_default();
        let trigger_delay = top_level(document, "trigger_delay")?.unwrap_or(DEFAULT_TRIGGER_DELAY);
        if trigger_delay < Span::nanos(1) {
            return Err(document.error(
                "trigger_delay",
                "nothing reaches another host at once",
                "give at least 1ns",
            ));
        }

        let (_, scale_up_rate, _) = jobs::read_gpu(document, None)?;
        let (
            topology::Site {
                topology,
                tables,
                gpu_model,
                mut warnings,
                inputs,
            },
            topology_section,
        ) = topology::Section::read(document, scale_up_rate)?;
        // A generated topology takes its scale-up rate from the GPU, and a topology file may name the GPU.
        let (gpu, _, gpu_table) = jobs::read_gpu(document, gpu_model)?;
        if !variants::read_variants(document)?.is_empty() {
            warnings.push(
                "[[variant]] has no effect: only `compare` without --fabrics runs variants"
                    .to_owned(),
            );
        }
        let selector = Selector::new(&topology);
        let layers = Layers::new(document, kind)?;
        let (engine, zoom) = engine::read(document, layers.kind)?;
        let mut hardware = Hardware {
            topology: &topology,
            gpu,
            sharp: layers.sharp()?,
        };
        let (traffic, workload) =
            Traffic::read(document, &mut hardware, &selector, layers.kind, seed)?;
        warnings.extend_from_slice(&traffic.warnings);
        if workload.jobs.is_empty() && document.table.contains_key("gpu") {
            warnings.push(
                "[gpu] has no effect: the traffic has no collective, training step or trace"
                    .to_owned(),
            );
        }
        let is_measured = |flow: &Flow| flow.is_triggered || flow.start >= Time::ZERO + warm_up;
        if warm_up > Span::ZERO && !workload.jobs.is_empty() {
            warnings
                .push("warm_up does not apply to jobs: their figures cover every step".to_owned());
        }
        let plain = workload.plain_flows();
        if warm_up > Span::ZERO && !plain.is_empty() && !plain.iter().any(is_measured) {
            warnings.push("every flow starts during warm_up, so no flow is measured".to_owned());
        }
        let (mut faults, fault_tables) = Faults::read(document, &topology, &selector, seed)?;
        if let Some(start) = zoom_start {
            faults.skip(start, &topology);
        }
        let (captures, capture_tables) = capture::read(document, &topology, &selector)?;
        let context = Context::new(
            Given::new(&layers.keys),
            &topology,
            &workload.flows,
            topology_section.is_tree(),
        );
        let fabric = layers.resolve(&context)?;
        warnings.extend(layers.warnings(&fabric, &context));
        let monitored = monitor::Site {
            topology: &topology,
            selector: &selector,
            workload: &workload,
        };
        let (monitors, monitor_tables) = monitor::read(document, &monitored)?;
        warnings.extend(monitor::warning(&monitors, &fabric, &workload));
        warnings.extend(planes::subnet_warning(&fabric, &topology));
        let has_job = |host| {
            workload
                .jobs
                .iter()
                .any(|job| !job.is_benchmark && job.hosts.contains(host))
        };
        if !faults.slow_gpus.is_empty() && !faults.slow_gpus.keys().any(has_job) {
            warnings.push(
                "the `slow-gpu` fault has no effect: no step or trace computes on its hosts"
                    .to_owned(),
            );
        }
        if !faults.stuck.is_empty() && !fabric.pauses() {
            warnings.push(
                "the `stuck-nic` fault has no effect: this fabric has no pause frames".to_owned(),
            );
        }
        if !captures.is_empty()
            && (fabric.has_tcp() || fabric.roce_version == 1 || fabric.features.overlay.is_on())
        {
            return Err(document.error(
                "capture.0.link",
                "TCP, iWARP, RoCEv1 and VXLAN cannot be captured",
                "remove the capture",
            ));
        }
        let reducing = hardware
            .sharp
            .as_ref()
            .map_or(&[][..], |trees| &trees.switches);
        let extended = (!reducing.is_empty()).then(|| {
            let mut extended = topology.clone();
            reducing
                .iter()
                .for_each(|&switch| extended.add_aggregator(switch));
            extended
        });
        let wired = extended.as_ref().unwrap_or(&topology);
        let domains = Domains::new(&fabric, wired, &selector)
            .map_err(|(key, error)| layers.locate(&key, error))?;
        if tables.is_some()
            && (fabric.switch_choice != SwitchChoice::Static || layers.keys.contains_key("routing"))
        {
            warnings.push(
                "topology.routes has no effect: it needs load_balancing `static`, and no fabric.routing"
                    .to_owned(),
            );
        }
        let tables = tables.filter(|_| !layers.keys.contains_key("routing"));
        if tables.is_some() && extended.is_some() {
            let remedy = "remove topology.routes, or this key";
            return Err(layers.locate(
                "sharp",
                Error::input(
                    "the given tables have no routes to aggregation nodes",
                    remedy,
                ),
            ));
        }
        let uses_site_tables = tables.is_some();
        let manager = fabric
            .subnet_manager
            .host
            .0
            .as_ref()
            .map(|name| selector.host(name))
            .transpose();
        let manager = manager.map_err(|error| layers.locate("subnet_manager.host", error))?;
        let routing = Routing::new(&fabric, wired, tables, manager, &faults, &workload.flows)
            .map_err(|error| layers.locate("routing", error))?;
        let endpoints = Endpoints::new(&fabric, wired, &selector)
            .map_err(|(key, error)| layers.locate(&key, error))?;
        let mut packets = 0;
        let limit_bits = match (engine, zoom_start) {
            (Engine::Packet, None) => flow_rules::PACKET_LIMIT_BITS,
            _ => FLOW_LEVEL_LIMIT_BITS,
        };
        for (index, flow) in workload.flows.iter().enumerate() {
            packets += flow.bytes / fabric.mtu.0;
            let verdict = flow_rules::check(&fabric, flow, packets, limit_bits)
                .and_then(|()| {
                    if fabric.runs_tcp(flow.class) {
                        Ok(())
                    } else {
                        endpoints.check_flow(&fabric, wired, flow)
                    }
                })
                .and_then(|()| domains.check_flow(&fabric, wired, flow))
                .and_then(|()| {
                    routing
                        .nominal(wired, flow)
                        .check_reaches(wired, flow)
                        .map_err(|error| ("", error))
                });
            verdict.map_err(|(name, error)| traffic.locate(index, name, error))?;
        }
        let lanes = Lanes::new(&fabric, &workload.flows);
        let ports = Ports::new(&fabric, wired, &selector, &lanes, &faults)
            .map_err(|(key, error)| layers.locate(&key, error))?;

        let check_class = |key: &str, class: u8| {
            let is_used = lanes
                .queue_of_class
                .get(usize::from(class))
                .is_some_and(|&queue| queue != CONTROL_QUEUE);
            let remedy = format!(
                "give a class that some traffic has; the default is {}",
                fabric.kind.default_class()
            );
            require(is_used, key, "no traffic is in this class", &remedy)
        };
        let site = Site {
            topology: wired,
            selector: &selector,
            check_class: &check_class,
        };
        let ingress = fabric
            .ingress_stages(&site)
            .map_err(|(key, error)| layers.locate(&key, error))?;
        let shapers = shaper::resolve(&fabric, &site, &lanes)
            .map_err(|(key, error)| layers.locate(&key, error))?;

        let mut fabric_table = fabric.to_table();
        let usage = Usage {
            lanes: &lanes.lanes,
            has_jobs: !workload.jobs.is_empty(),
        };
        for (key, reason) in fabric.idle_keys(&usage).0 {
            if lookup(&layers.keys, &key).is_some() && !layers.keeps_as_rival(&fabric, &key) {
                warnings.push(format!("fabric.{key}{NO_EFFECT}{reason}"));
            }
            remove(&mut fabric_table, &key);
        }
        if uses_site_tables {
            remove(&mut fabric_table, "routing");
        }
        let entries = [
            ("format", Some(Value::from(FORMAT))),
            (
                "engine",
                (engine == Engine::Flow).then(|| engine.to_string().into()),
            ),
            (
                "zoom",
                zoom.as_ref().map(|zoom| to_table(&zoom.stretch).into()),
            ),
            ("seed", Some((seed as i64).into())),
            ("time_limit", time_limit.map(|limit| limit.exact().into())),
            ("warm_up", Some(warm_up.exact().into())),
            ("trigger_delay", Some(trigger_delay.exact().into())),
            ("topology", Some(to_table(&topology_section).into())),
            ("fabric", Some(fabric_table.into())),
            ("gpu", (!workload.jobs.is_empty()).then(|| gpu_table.into())),
            ("traffic", Some(traffic.resolved.into())),
            (
                "fault",
                (!fault_tables.is_empty()).then(|| fault_tables.into()),
            ),
            (
                "capture",
                (!capture_tables.is_empty()).then(|| capture_tables.into()),
            ),
            (
                "monitor",
                (!monitor_tables.is_empty()).then(|| monitor_tables.into()),
            ),
        ];
        let resolved = entries
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect();
        let inputs = [
            vec![document.path().to_owned()],
            inputs,
            traffic.inputs,
            faults.inputs.clone(),
            layers.inputs.clone(),
        ]
        .concat();
        let traffic_entries = TrafficEntry::list(&traffic.entries, workload.jobs.len());
        let (topology, cabling) = match extended {
            Some(extended) => (extended, Some(topology)),
            None => (topology, None),
        };
        let mut plan = Self {
            name: document.name(),
            seed,
            engine,
            zoom,
            time_limit: time_limit.map_or(Time::NEVER, |limit| Time::ZERO + limit),
            warm_up: Time::ZERO + warm_up,
            trigger_delay,
            envelope_delay: envelope_delay(&topology, &ports),
            gpu,
            least_duration: workload
                .least_duration(&topology)
                .min(time_limit.unwrap_or(Span(u64::MAX))),
            may_drop: may_drop(&fabric, &topology, &lanes, &ports, &faults),
            has_equal_paths: has_equal_paths(
                cabling.as_ref().unwrap_or(&topology),
                &faults,
                topology_section.has_uniform_tiers(),
            ),
            is_tree: topology_section.is_tree(),
            port_turns: planes::deal(&topology, &routing, workload.plain_flows()),
            topology,
            cabling,
            fabric,
            traffic_entries,
            workload,

            lanes,
            domains,
            ingress,
            shapers,
            ports,
            endpoints,
            faults,
            captures,
            monitors,
            routing,
            warnings,
            inputs,
            switch_ports: layers.switch_ports(),
            kind_keys: layers.kind_keys.clone(),
            resolved,
        };
        if engine == Engine::Flow {
            plan.check_flow_level(document, &layers)?;
        }
        Ok(plan)
    }

    #[inline]
    pub fn flow(&self, flow: FlowId) -> &Flow {
        &self.workload.flows[flow as usize]
    }

    /// The graph as the scenario describes it.
    pub fn cabling(&self) -> &Topology {
        self.cabling.as_ref().unwrap_or(&self.topology)
    }

    /// A scenario that gives the same run whatever later defaults may be.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn resolved(&self) -> String {
        format!("{RESOLVED_BANNER}\n{}", self.resolved)
    }
}

fn may_drop(
    fabric: &Fabric,
    topology: &Topology,
    lanes: &Lanes,
    ports: &Ports,
    faults: &Faults,
) -> bool {
    let is_paused = lanes.lossless & !lanes.misclassified == lanes.data()
        && fabric.pfc.refresh == Refresh::Timer;
    let is_lossless = |end| {
        let port = &ports[end];
        port.credit_buffer.is_some() || (is_paused && port.headroom >= port.needed_headroom)
    };
    let has_discard_rule = fabric.buffer.lifetime.0.is_some()
        || fabric.pfc.watchdog.0.is_some()
        || fabric
            .features
            .iter()
            .any(|(_, feature)| feature.can_drop())
        || !fabric.bridge.flood_lossless;
    has_discard_rule
        || faults.drop_packets()
        || !topology
            .links
            .iter()
            .flat_map(|link| link.ends)
            .all(is_lossless)
}

/// Tiers may differ in length, as long as no missing link sends a path through other tiers.
fn has_equal_paths(topology: &Topology, faults: &Faults, has_uniform_tiers: bool) -> bool {
    let may_differ = has_uniform_tiers && !faults.link_events.contains_key(&Time::ZERO);
    topology.links.windows(2).all(|pair| {
        let [a, b] = [pair[0].cable, pair[1].cable];
        a.rate == b.rate && (may_differ || a.delay == b.delay)
    })
}

fn envelope_delay(topology: &Topology, ports: &Ports) -> Span {
    let delays = topology
        .links
        .iter()
        .flat_map(|link| link.ends)
        .map(|end| ports[end].delay);
    delays.min().unwrap_or_default().max(Span::nanos(1))
}

pub(super) fn seed(document: &Document) -> Result<u64> {
    Ok(top_level(document, "seed")?.unwrap_or(1))
}

pub(super) fn top_level<T: serde::de::DeserializeOwned>(
    document: &Document,
    key: &str,
) -> Result<Option<T>> {
    document
        .table
        .get(key)
        .map(|value| document.read(key, value.clone()))
        .transpose()
}

/// Removes a dotted key, if it is there.
pub(super) fn remove(table: &mut Table, key: &str) {
    match key.split_once('.') {
        Some((outer, inner)) => table
            .get_mut(outer)
            .and_then(Value::as_table_mut)
            .map_or((), |table| remove(table, inner)),
        None => table.retain(|name, _| name != key),
    }
}
