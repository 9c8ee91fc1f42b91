//! A plan's settings for hosts: a script for NVIDIA ConnectX adapters, and NCCL's variables.
//!
//! The names of DCQCN's parameters are those of Linux's `drivers/infiniband/hw/mlx5/cong.c`. Units and ranges follow
//! "DCQCN CC Parameters" in NVIDIA's DOCA manual.

use std::ops::RangeInclusive;

use crate::simulator::scenario::Plan;
use crate::simulator::scenario::fabric::{CongestionControl, FlowControl};

/// The text by which an existing file is recognised.
pub(super) const MARK: &str =
    "# rdmalab tune wrote this from a model. Try it on a few hosts first.";
pub(super) const CNP_PRIORITY: u8 = 6;
const CNP_DSCP: u8 = 48;
/// The low bits of the traffic class that mark a packet as ECN-capable.
const ECT: u8 = 2;

/// A value as the whole number in `range` that the hardware takes. A note says so if that is not the very value.
pub(super) fn whole(
    key: &str,
    value: f64,
    range: RangeInclusive<f64>,
    unit: &str,
    notes: &mut Vec<String>,
) -> i64 {
    let taken = value.round().clamp(*range.start(), *range.end());
    if (taken - value).abs() > 1e-6 {
        notes.push(format!("The hardware cannot take the scenario's fabric.{key}, so the files have the nearest: {taken} {unit}."));
    }
    taken as i64
}

/// The classes that RDMA traffic uses, that of the first job first.
fn classes(plan: &Plan) -> Vec<u8> {
    let flows = &plan.workload.flows;
    let (plain, connections) = flows.split_at(plan.workload.plain_flows().len());
    let mut classes = Vec::new();
    for flow in connections
        .iter()
        .chain(plain)
        .filter(|flow| !plan.fabric.runs_tcp(flow.class))
    {
        if !classes.contains(&flow.class) {
            classes.push(flow.class);
        }
    }
    if classes.is_empty() {
        vec![plan.fabric.kind.default_class()]
    } else {
        classes
    }
}

fn traffic_class(plan: &Plan) -> u8 {
    plan.fabric.classes.dscp[usize::from(classes(plan)[0])] << 2 | ECT
}

pub(super) fn script(plan: &Plan, notes: &mut Vec<String>) -> String {
    let fabric = &plan.fabric;
    let is_lossless = |priority: u8| {
        fabric.flow_control == FlowControl::Pfc && fabric.classes.lossless.contains(&priority)
    };
    let pfc: Vec<_> = (0..8)
        .map(|priority| u8::from(is_lossless(priority)).to_string())
        .collect();
    let mut script = format!(
        "#!/bin/sh\n{MARK}\n\
         # Run it as root for each interface. It needs NVIDIA's driver package, and lasts until the driver restarts.\n\
         set -eu\n\
         interface=${{1:?give the interface, as in: sh nic.sh eth2}}\n\
         net=/sys/class/net/$interface\n\
         device=$(ls \"$net/device/infiniband\")\n\n\
         mlnx_qos -i \"$interface\" --trust dscp\n\
         mlnx_qos -i \"$interface\" --pfc {}\n",
        pfc.join(",")
    );
    for class in classes(plan) {
        script += &format!(
            "mlnx_qos -i \"$interface\" --dscp2prio set,{},{class}\n",
            fabric.classes.dscp[usize::from(class)]
        );
    }
    script += &format!("cma_roce_tos -d \"$device\" -t {}\n\n", traffic_class(plan));
    let is_dcqcn = fabric.congestion_control == CongestionControl::Dcqcn
        && fabric.controllers.dcqcn.is_an_adapters();
    if !is_dcqcn && fabric.congestion_control != CongestionControl::None {
        notes.push("Adapters do not have the scenario's congestion control, so nic.sh leaves theirs as it is.".to_owned());
        return script;
    }
    for (class, side) in classes(plan)
        .into_iter()
        .flat_map(|class| [(class, "rp"), (class, "np")])
    {
        script += &format!(
            "echo {} > \"$net/ecn/roce_{side}/enable/{class}\"\n",
            u8::from(is_dcqcn)
        );
    }
    if is_dcqcn {
        script += "\ncc=/sys/kernel/debug/mlx5/$(basename \"$(readlink -f \"$net/device\")\")/cc_params\n";
        script += &dcqcn_parameters(plan, notes);
    }
    script
}

fn dcqcn_parameters(plan: &Plan, notes: &mut Vec<String>) -> String {
    let (dcqcn, cnp_interval) = (
        &plan.fabric.controllers.dcqcn,
        plan.fabric.queue_pair.cnp_interval,
    );
    let (timer, rate) = (1.0..=131_071.0, 1.0..=plan.host_port_rate().as_gbps() * 1e3);
    let parameters = [
        (
            "rp_time_reset",
            "dcqcn.increase_interval",
            dcqcn.increase_interval.as_micros(),
            timer.clone(),
            "us",
        ),
        (
            "rp_threshold",
            "dcqcn.fast_recovery_steps",
            dcqcn.fast_recovery_steps.into(),
            1.0..=31.0,
            "steps",
        ),
        (
            "rp_ai_rate",
            "dcqcn.additive_increase",
            dcqcn.additive_increase.as_gbps() * 1e3,
            rate.clone(),
            "Mb/s",
        ),
        (
            "rp_hai_rate",
            "dcqcn.hyper_increase",
            dcqcn.hyper_increase.as_gbps() * 1e3,
            rate.clone(),
            "Mb/s",
        ),
        (
            "rp_min_rate",
            "dcqcn.min_rate",
            dcqcn.min_rate.as_gbps() * 1e3,
            rate,
            "Mb/s",
        ),
        (
            "rp_rate_reduce_monitor_period",
            "dcqcn.decrease_interval",
            dcqcn.decrease_interval.as_micros(),
            1.0..=u32::MAX.into(),
            "us",
        ),
        (
            "rp_dce_tcp_rtt",
            "dcqcn.alpha_interval",
            dcqcn.alpha_interval.as_micros(),
            timer,
            "us",
        ),
        (
            "rp_dce_tcp_g",
            "dcqcn.gain",
            1024.0 * (1.0 - dcqcn.gain),
            0.0..=1023.0,
            "of 1024 kept",
        ),
        (
            "rp_clamp_tgt_rate",
            "dcqcn.clamp_target",
            u8::from(dcqcn.clamp_target).into(),
            0.0..=1.0,
            "on or off",
        ),
        (
            "np_min_time_between_cnps",
            "queue_pair.cnp_interval",
            cnp_interval.as_micros(),
            0.0..=4095.0,
            "us",
        ),
    ];
    let lines = parameters.map(|(name, key, value, range, unit)| {
        format!(
            "echo {} > \"$cc/{name}\"  # {key}, {unit}\n",
            whole(key, value, range, unit, notes)
        )
    });
    format!("{}echo {CNP_DSCP} > \"$cc/np_cnp_dscp\"\n", lines.concat())
}

pub(super) fn nccl_variables(plan: &Plan) -> String {
    let keys = &plan.fabric.queue_pair;
    // Verbs give a timeout as the power of two by which 4.096 us is multiplied.
    let timeout = (keys.job_ack_timeout.as_micros() / 4.096)
        .log2()
        .round()
        .clamp(1.0, 31.0);
    format!(
        "{MARK}\n\
         NCCL_IB_TC={}\n\
         NCCL_IB_QPS_PER_CONNECTION={}\n\
         NCCL_IB_SPLIT_DATA_ON_QPS={}\n\
         NCCL_IB_ADAPTIVE_ROUTING={}\n\
         NCCL_IB_TIMEOUT={timeout}\n\
         NCCL_IB_RETRY_CNT={}\n",
        traffic_class(plan),
        keys.count,
        u8::from(keys.count > 1),
        u8::from(plan.fabric.reorders()),
        keys.retry_limit.min(7),
    )
}
