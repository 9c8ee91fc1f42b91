//! What a run will cost, from the size of its traffic. The constants come from docs/performance.md.

use serde::Serialize;

use crate::shared::units::Time;
use crate::simulator::packet_engine;
use crate::simulator::scenario::fabric::FlowControl;
use crate::simulator::scenario::{Engine, Plan};
use crate::simulator::workload::collective::Algorithm;
use crate::simulator::workload::program::Work;
use crate::simulator::workload::{Flow, FlowId, GRANT_BYTES, Job};

/// A hop costs least where switches run port by port through long windows, and their state stays in the cache.
const SECONDS_PER_PLAIN_HOP: f64 = 100e-9;
const MOST_PLAIN_LINKS: usize = 200_000;
const SECONDS_PER_HOP: f64 = 160e-9;
const SECONDS_PER_MESSAGE: f64 = 700e-9;
/// With more connections than this for each rank, each message finds its connection out of the cache.
const CACHED_CONNECTIONS: usize = 48;
const SECONDS_PER_COLD_MESSAGE: f64 = 3.5e-6;
/// A flow or connection that is open at the same time as all others needs fresh memory.
const SECONDS_PER_OPEN_FLOW: f64 = 7e-6;
const SECONDS_PER_LATER_FLOW: f64 = 2.5e-6;
/// An incast is heavy if one host receives this many times as much as any sends. Trimming or loss then multiplies its hops.
const HEAVY_INCAST: u64 = 16;
const HOPS_WITH_LOSS: f64 = 3.0;
const SECONDS_PER_ROUTING_STEP: f64 = 20e-9;
/// The search for shortest paths takes this long for each entry that it fills and each link that it follows.
const SECONDS_PER_NEXT_HOP: f64 = 40e-9;
/// A sweep of the subnet manager routes the fabric, and then compares one entry for each switch and node.
const SECONDS_PER_SWEPT_ENTRY: f64 = 100e-9;
const BASE_BYTES: u64 = 24_000_000;
/// Every link is built and reported, but only a port in use has queues and samples.
const SECONDS_PER_LINK: f64 = 700e-9;
const BYTES_PER_LINK: u64 = 320;
const BYTES_PER_PORT: u64 = 1_200;
/// A busy port holds about this many packets, beside those on its wire.
const PACKETS_PER_PORT: u64 = 26;
const BYTES_PER_PACKET: u64 = 128;
const TELEMETRY_BYTES_PER_HOP: u64 = 50;
const BYTES_PER_FLOW: u64 = 500;
const BYTES_PER_OPEN_FLOW: u64 = 4_000;
const BYTES_PER_CONNECTION: u64 = 4_000;
const BYTES_PER_RANK: u64 = 30_000;
/// The flow engine's time for each piece of a crew's work, each transfer and connection, each plain flow beyond that, each port, and each rehearsal.
const SECONDS_PER_WORK: f64 = 200e-9;
const SECONDS_PER_TRANSFER: f64 = 3e-6;
const SECONDS_PER_FLOW: f64 = 15e-6;
const SECONDS_PER_PORT: f64 = 3e-6;
const SECONDS_PER_REHEARSAL: f64 = 0.05;
/// Those times hold for a job of this many ranks. They grow with the root of its size, as its state leaves the caches.
const USUAL_RANKS: f64 = 65_536.0;
const LEAST_SIZE_FACTOR: f64 = 0.6;
const FLOW_LEVEL_BYTES_PER_PORT: u64 = 900;
const FLOW_LEVEL_BYTES_PER_CONNECTION: u64 = 200;
const FLOW_LEVEL_BYTES_PER_RANK: u64 = 2_500;
/// A further thread pays only with this many hosts to itself, and in a run of at least `HOPS_FOR_THREADS` packet-hops.
const HOSTS_PER_THREAD: usize = 256;
const HOPS_FOR_THREADS: u64 = 20_000_000;
/// Path lengths are averaged over about this many flows.
const SAMPLED_FLOWS: usize = 1000;

/// The expected size and cost of a run, as `check` prints it.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Estimate {
    /// The payload that crosses the network.
    pub bytes: u64,
    pub data_packets: u64,
    pub packet_hops: u64,
    /// The number of messages that jobs send, inside servers or over the network.
    pub messages: u64,
    pub scale_up_bytes: u64,
    pub engine: Engine,
    /// The time of the chosen engine, with routing and without a zoom.
    pub cpu_seconds: f64,
    pub packet_engine_seconds: f64,
    /// It is `None` if the flow engine cannot run the scenario.
    pub flow_engine_seconds: Option<f64>,
    /// For the first routes, and for those after each link change that the run is sure to reach.
    pub routing_seconds: f64,
    pub memory_bytes: u64,
    pub threads: usize,
}

impl Estimate {
    pub fn new(plan: &Plan) -> Self {
        let (flows, mtu, ack_every) = (
            &plan.workload.flows,
            plan.fabric.mtu.0,
            u64::from(plan.fabric.ack_every),
        );
        let packets = |flow: &Flow| {
            flow.bytes
                .div_ceil(if flow.carries_grants() {
                    GRANT_BYTES
                } else {
                    mtu
                })
                .max(1)
        };
        let over_jobs = |count: fn(&Job) -> u64| {
            plan.workload
                .jobs
                .iter()
                .map(count)
                .fold(0, u64::saturating_add)
        };
        let network_messages = over_jobs(|job| job.volume.network_messages);
        let messages =
            network_messages.saturating_add(over_jobs(|job| job.volume.scale_up_messages));
        let data_packets = flows.iter().map(packets).sum::<u64>().max(network_messages);
        let acks = flows
            .iter()
            .map(|flow| packets(flow).div_ceil(ack_every))
            .sum::<u64>()
            .max(network_messages);
        // The step is odd because a job's connections come in pairs, and an even step would sample one of each pair
        // only.
        let sampled = (0..flows.len()).step_by(flows.len().div_ceil(SAMPLED_FLOWS) | 1);
        let length = sampled
            .clone()
            .map(|flow| packet_engine::data_path(plan, flow as FlowId).len())
            .sum::<usize>() as f64
            / sampled.len().max(1) as f64;
        let packet_hops = (data_packets.saturating_add(acks) as f64 * length) as u64;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let is_long = packet_hops.saturating_add(messages) >= HOPS_FOR_THREADS;
        let useful = if is_long {
            plan.topology.hosts().count() / HOSTS_PER_THREAD
        } else {
            1
        };
        let links = plan.topology.links.len() as u64;
        let ports_in_use = 2 * links.min((flows.len() as f64 * length) as u64);
        let in_ports = links * BYTES_PER_LINK + ports_in_use * BYTES_PER_PORT;
        let frame_bits = 8.0 * f64::from(plan.fabric.largest_frame());
        let room_on_wires = (plan.topology.links.iter().flat_map(|link| link.ends))
            .map(|end| plan.topology.cable(end))
            .map(|cable| cable.rate.0 as f64 * cable.delay.0 as f64 * 1e-12 / frame_bits);
        let room = room_on_wires.sum::<f64>() as u64 + ports_in_use * PACKETS_PER_PORT;
        let in_packets = room.min(data_packets)
            * (BYTES_PER_PACKET + u64::from(plan.fabric.telemetry.hops) * TELEMETRY_BYTES_PER_HOP);
        let plain = plan.workload.plain_flows();
        let together = plain
            .iter()
            .filter(|flow| !flow.is_triggered && flow.start == plain[0].start)
            .count();
        let in_flows = plain.len() as u64 * BYTES_PER_FLOW + together as u64 * BYTES_PER_OPEN_FLOW;
        let in_jobs = over_jobs(|job| {
            job.flows.len() as u64 * BYTES_PER_CONNECTION + job.hosts.len() as u64 * BYTES_PER_RANK
        });
        let routing_seconds = routing_seconds(plan);
        let packet_engine_seconds = packet_hops as f64 * seconds_per_hop(plan)
            + plan.workload.jobs.iter().map(message_seconds).sum::<f64>()
            + (plain.len() - together) as f64 * SECONDS_PER_LATER_FLOW
            + together as f64 * SECONDS_PER_OPEN_FLOW
            + links as f64 * SECONDS_PER_LINK
            + routing_seconds;
        let flow_engine_seconds = plan
            .needs_packets()
            .is_none()
            .then(|| flow_level_seconds(plan) + routing_seconds);
        let (cpu_seconds, memory_bytes) = match (plan.engine, flow_engine_seconds) {
            (Engine::Flow, Some(seconds)) => (seconds, flow_level_bytes(plan)),
            _ => (
                packet_engine_seconds,
                in_ports + in_packets + in_jobs + in_flows,
            ),
        };
        let has_packets = plan.engine == Engine::Packet || plan.zoom.is_some();
        Self {
            bytes: flows.iter().map(|flow| flow.bytes).sum(),
            data_packets,
            packet_hops,
            messages,
            scale_up_bytes: over_jobs(|job| job.volume.scale_up_bytes),
            engine: plan.engine,
            cpu_seconds,
            packet_engine_seconds,
            flow_engine_seconds,
            routing_seconds,
            memory_bytes: BASE_BYTES + memory_bytes,
            threads: if has_packets {
                useful.clamp(1, cores)
            } else {
                1
            },
        }
    }
}

fn seconds_per_hop(plan: &Plan) -> f64 {
    let fabric = &plan.fabric;
    let mut bytes = vec![[0u64; 2]; plan.topology.nodes.len()];
    for flow in plan.workload.plain_flows() {
        for (node, side) in [(flow.source, 0), (flow.destination, 1)] {
            let sum = &mut bytes[node as usize][side];
            *sum = sum.saturating_add(flow.bytes);
        }
    }
    let [sent, received] = [0, 1].map(|side| bytes.iter().map(|node| node[side]).fold(1, u64::max));
    let is_heavy_incast = received / sent >= HEAVY_INCAST;
    let is_plain = plan.workload.jobs.is_empty()
        && !is_heavy_incast
        && plan.topology.links.len() <= MOST_PLAIN_LINKS
        && !fabric.credits.is_anywhere()
        && fabric.flow_control != FlowControl::Credit
        && !fabric.switch_choice.is_balancer()
        && plan.ingress.is_empty()
        && plan.lanes.lanes.len() == 1;
    if is_plain {
        SECONDS_PER_PLAIN_HOP
    } else if is_heavy_incast && (plan.may_drop || fabric.trimming.is_anywhere()) {
        SECONDS_PER_HOP * HOPS_WITH_LOSS
    } else {
        SECONDS_PER_HOP
    }
}

fn message_seconds(job: &Job) -> f64 {
    let messages = job.volume.network_messages as f64 + job.volume.scale_up_messages as f64;
    if job.flows.len() > CACHED_CONNECTIONS * job.hosts.len() {
        messages * SECONDS_PER_COLD_MESSAGE + job.flows.len() as f64 * SECONDS_PER_OPEN_FLOW
    } else {
        messages * SECONDS_PER_MESSAGE
    }
}

fn flow_level_seconds(plan: &Plan) -> f64 {
    let of_job = |job: &Job| {
        let (size, passes) = (job.crew_size(), f64::from(job.repeat));
        // Ranks that are far apart stand for those between them.
        let step = job.hosts.len().div_ceil(SAMPLED_FLOWS);
        let work = (0..job.hosts.len())
            .step_by(step)
            .flat_map(|rank| &job.program(rank as u32).work);
        let seconds = work.map(|work| match work {
            Work::Send { .. } => SECONDS_PER_TRANSFER,
            _ => SECONDS_PER_WORK / f64::from(size),
        });
        let messages = job
            .volume
            .network_messages
            .saturating_add(job.volume.scale_up_messages);
        let in_full = 2.0 * messages as f64 / passes * SECONDS_PER_MESSAGE;
        // These algorithms are never rehearsed in miniature.
        let is_whole = job.calls.iter().any(|(_, recipe)| {
            matches!(
                recipe.algorithm,
                Algorithm::HalvingDoubling | Algorithm::Pat
            )
        });
        let rehearsals = match is_whole && job.is_benchmark {
            true => in_full,
            false => in_full.min(job.calls.len() as f64 * SECONDS_PER_REHEARSAL),
        };
        let size_factor = (job.hosts.len() as f64 / USUAL_RANKS)
            .sqrt()
            .max(LEAST_SIZE_FACTOR);
        let connections = job.flows.len() as f64 * SECONDS_PER_TRANSFER;
        (seconds.sum::<f64>() * step as f64 * passes + connections) * size_factor + rehearsals
    };
    plan.workload.jobs.iter().map(of_job).sum::<f64>()
        + plan.workload.plain_flows().len() as f64 * (SECONDS_PER_TRANSFER + SECONDS_PER_FLOW)
        + 2.0 * plan.topology.links.len() as f64 * SECONDS_PER_PORT
}

fn flow_level_bytes(plan: &Plan) -> u64 {
    let of_job = |job: &Job| {
        job.flows.len() as u64 * FLOW_LEVEL_BYTES_PER_CONNECTION
            + job.hosts.len() as u64 * FLOW_LEVEL_BYTES_PER_RANK
    };
    plan.workload.jobs.iter().map(of_job).sum::<u64>()
        + plan.workload.plain_flows().len() as u64 * BYTES_PER_FLOW
        + 2 * plan.topology.links.len() as u64 * FLOW_LEVEL_BYTES_PER_PORT
}

fn routing_seconds(plan: &Plan) -> f64 {
    let topology = &plan.topology;
    let switches = topology.switches().count() as f64;
    let first = match plan.routing.initial.tables() {
        Some(tables) => tables.steps as f64 * SECONDS_PER_ROUTING_STEP,
        None => plan.routing.initial.search_steps() as f64 * SECONDS_PER_NEXT_HOP,
    };
    let sweep = match plan.fabric.reconvergence.0 {
        Some(_) => 0.0,
        // The routes while withdrawals spread are computed too.
        None if plan.fabric.runs_bgp() => first,
        None => switches * topology.nodes.len() as f64 * SECONDS_PER_SWEPT_ENTRY,
    };
    let changes = plan
        .routing
        .change_times()
        .filter(|&time| time <= Time::ZERO + plan.least_duration)
        .count();
    first + changes as f64 * (first + sweep)
}
