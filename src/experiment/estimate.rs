//! What a run will cost, from the size of its traffic. The constants come from docs/performance.md.

use serde::Serialize;

use crate::scenario::Plan;
use crate::sim;
use crate::workload::FlowId;

const SECONDS_PER_HOP: f64 = 190e-9;
const BASE_BYTES: u64 = 20_000_000;
const BYTES_PER_PORT: u64 = 9_000;
const BYTES_PER_FLOW: u64 = 700;
/// A further thread pays only on a long run, and with this many hosts to itself.
const HOSTS_PER_THREAD: usize = 256;
const HOPS_FOR_THREADS: u64 = 20_000_000;
/// Path lengths are averaged over about this many flows.
const SAMPLED_FLOWS: usize = 1000;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Estimate {
    pub bytes: u64,
    pub data_packets: u64,
    pub packet_hops: u64,
    pub cpu_seconds: f64,
    pub memory_bytes: u64,
    pub threads: usize,
}

impl Estimate {
    pub fn new(plan: &Plan) -> Self {
        let (flows, mtu) = (&plan.workload.flows, plan.fabric.mtu.0);
        let packets = |bytes: u64| bytes.div_ceil(mtu).max(1);
        let data_packets: u64 = flows.iter().map(|flow| packets(flow.bytes)).sum();
        let acks: u64 =
            flows.iter().map(|flow| packets(flow.bytes).div_ceil(plan.fabric.ack_every.into())).sum();
        let sampled = (0..flows.len()).step_by(flows.len().div_ceil(SAMPLED_FLOWS));
        let length = sampled.clone().map(|flow| sim::data_path(plan, flow as FlowId).len()).sum::<usize>()
            as f64
            / sampled.len() as f64;
        let packet_hops = ((data_packets + acks) as f64 * length) as u64;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let useful =
            if packet_hops < HOPS_FOR_THREADS { 1 } else { plan.topology.hosts().count() / HOSTS_PER_THREAD };
        let in_ports = (2 * plan.topology.links.len() as u64 * BYTES_PER_PORT)
            .min(packet_hops * 64 + plan.topology.links.len() as u64 * 2000);
        Self {
            bytes: flows.iter().map(|flow| flow.bytes).sum(),
            data_packets,
            packet_hops,
            cpu_seconds: packet_hops as f64 * SECONDS_PER_HOP,
            memory_bytes: BASE_BYTES + in_ports + flows.len() as u64 * BYTES_PER_FLOW,
            threads: useful.clamp(1, cores),
        }
    }
}
