//! Hosts that held their traffic up: a receiver that was not ready, and a CPU that could not keep up.

use serde_json::json;

use super::attribution::{Attribution, Cause};
use super::{Finding, Nature};

pub(super) fn find(attribution: &Attribution<'_>) -> Vec<Finding> {
    not_ready(attribution)
        .into_iter()
        .chain(busy_core(attribution))
        .collect()
}

fn not_ready(attribution: &Attribution<'_>) -> Option<Finding> {
    let (run, losses) = (attribution.run, attribution.of(Cause::ReceiverNotReady));
    let weight = Some(attribution.weigh(losses)).filter(|weight| weight.is_felt)?;
    let id = losses.iter().max_by_key(|lost| lost.time)?.flow?;
    let flow = run.plan.flow(id);
    let [sender, receiver] =
        [flow.source, flow.destination].map(|host| &run.plan.topology.node(host).name);
    let message = format!(
        "The receiver {receiver} was not ready: it posted its receive {} after the send from {sender} had come. Late receives held up {}.",
        flow.receive_delay,
        attribution.sufferers(losses)
    );
    let evidence = json!({ "host": receiver, "receive_delay_us": flow.receive_delay.as_micros() });
    let finding = Finding::new("receiver-not-ready", message, evidence).of_nature(Nature::Fault);
    Some(Finding {
        flows: vec![id],
        ..finding
            .weighing(weight)
            .advise("Post receives before the sends come.", [])
    })
}

fn busy_core(attribution: &Attribution<'_>) -> Option<Finding> {
    let run = attribution.run;
    let hosts = || {
        attribution
            .causes
            .iter()
            .filter_map(|(cause, losses)| match cause {
                Cause::HostCpu(host) => Some((*host, losses)),
                _ => None,
            })
    };
    let all = || hosts().flat_map(|(_, losses)| losses);
    let weight = Some(attribution.weigh(all())).filter(|weight| weight.is_notable)?;
    let core = |host| run.record.cpu[host as usize].busiest_core;
    let (host, _) = hosts().max_by_key(|&(host, _)| core(host))?;
    let share = (core(host).0 as f64 / run.summary.end.0.max(1) as f64).min(1.0);
    let name = &run.plan.topology.node(host).name;
    let message = format!(
        "The host's CPU is the limit: {} waited for it, and one core of {name} spent {:.0}% of the run on TCP.",
        attribution.sufferers(all()),
        100.0 * share
    );
    let finding = Finding::new(
        "host-cpu",
        message,
        json!({ "host": name, "core_utilisation": share }),
    )
    .weighing(weight);
    Some(match run.plan.fabric.kernel.copies {
        0 => finding.advise("Use more connections, or RDMA.", []),
        _ => finding.advise(
            "Use more connections, fewer copies, or RDMA.",
            ["fabric.kernel.copies=0".to_owned()],
        ),
    })
}
