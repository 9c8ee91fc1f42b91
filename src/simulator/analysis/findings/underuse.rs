//! Links that stood idle while a flow had data: its window, its rate or the link's credits held it back.

use serde_json::json;

use super::Finding;
use super::attribution::{Attribution, Cause, Limit};
use crate::shared::topology::End;
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine;
use crate::simulator::workload::FlowId;

/// Why a flow could not fill its path, and what to do about it.
struct Diagnosis {
    /// The word for the cause in the finding's evidence.
    cause: &'static str,
    reason: &'static str,
    advice: &'static str,
    settings: Vec<String>,
}

/// Gives one finding for each kind of limit that cost a notable time, told by the flow that lost most.
pub(super) fn find(attribution: &Attribution<'_>) -> Vec<Finding> {
    let (run, topology) = (attribution.run, &attribution.run.plan.topology);
    let finding = |limit: Limit| {
        let losses = attribution.of(Cause::Limit(limit));
        let weight = Some(attribution.weigh(losses)).filter(|weight| weight.is_notable)?;
        let worst = losses.iter().max_by_key(|lost| lost.time)?;
        let (id, link) = (worst.flow?, worst.at);
        let used = run
            .utilisation_during(link, worst.during())
            .unwrap_or(run.utilisation(link));
        let diagnosis = match limit {
            Limit::Credits => too_few_credits(),
            Limit::Window => small_window(run, id, link),
            Limit::RateCuts => slow_recovery(run),
        };
        let message = format!(
            "{} was only {:.0}% used while {} -> {} waited to send, because {}. That held back {}.",
            topology.direction_name(link),
            100.0 * used,
            topology.node(run.plan.flow(id).source).name,
            topology.node(run.plan.flow(id).destination).name,
            diagnosis.reason,
            attribution.sufferers(losses),
        );
        let evidence = json!({
            "cause": diagnosis.cause,
            "port": topology.port_name(link),
            "utilisation": used,
            "flows": losses.len(),
        });
        let finding = Finding::new("under-used", message, evidence)
            .weighing(weight)
            .at([link]);
        Some(Finding {
            flows: Vec::from_iter(worst.job.is_none().then_some(id)),
            ..finding.advise(diagnosis.advice, diagnosis.settings)
        })
    };
    [Limit::Window, Limit::RateCuts, Limit::Credits]
        .into_iter()
        .filter_map(finding)
        .collect()
}

fn too_few_credits() -> Diagnosis {
    Diagnosis {
        cause: "credits",
        reason: "its credits do not cover its round trip",
        advice: "Give it more buffer.",
        settings: vec!["fabric.credit.buffer=auto".to_owned()],
    }
}

fn small_window(run: &Analysis, id: FlowId, link: End) -> Diagnosis {
    let fabric = &run.plan.fabric;
    let flow = run.plan.flow(id);
    let round_trip = packet_engine::ideal(&run.plan, id).propagation;
    let in_flight = run.plan.topology.cable(link).rate.bytes_in(round_trip);
    let window = |reason, advice, setting: Option<String>| Diagnosis {
        cause: "window",
        reason,
        advice,
        settings: setting.into_iter().collect(),
    };
    if fabric.runs_tcp(flow.class) && fabric.socket.window.0 < flow.bytes.min(in_flight) {
        let wider = (fabric.socket.window.0 * 4).min(1 << 30);
        window(
            "the receiver's window does not cover the round trip",
            "Widen it.",
            Some(format!("fabric.socket.window={wider}")),
        )
    } else if fabric.runs_tcp(flow.class) {
        let larger = fabric.socket.initial_window.saturating_mul(4);
        // A larger first burst makes things worse where queues have built up already.
        let packets = &run.summary.packets;
        let is_calm = packets.dropped + packets.ecn_marked == 0;
        window(
            "TCP's window was still growing, or had been cut",
            "Start with a larger window, or avoid the losses.",
            is_calm.then(|| format!("fabric.socket.initial_window={larger}")),
        )
    } else if fabric.controller().capabilities().reads_acks {
        Diagnosis {
            cause: "controller",
            reason: "its congestion controller held it back",
            advice: "Let the rate or window rise faster, or try another controller.",
            settings: Vec::new(),
        }
    } else if fabric.kind.has_queue_pairs() && fabric.queue_pair.window.0.is_some() {
        let wider = (in_flight * 5 / 4).next_multiple_of(fabric.mtu.0);
        let own = fabric.queue_pair.window.0.and_then(|window| window.0);
        window(
            "the window does not cover the round trip",
            "Widen the window.",
            own.filter(|own| own.0 < wider)
                .map(|_| format!("fabric.queue_pair.window={wider}")),
        )
    } else {
        window(
            "the window or the receiver's credit held senders back",
            "Try another controller.",
            None,
        )
    }
}

fn slow_recovery(run: &Analysis) -> Diagnosis {
    let fabric = &run.plan.fabric;
    let table = fabric.congestion_control;
    let keys = fabric.controller().faster_recovery().into_iter();
    let settings = keys
        .map(|(key, value)| format!("fabric.{table}.{key}={value}"))
        .collect();
    Diagnosis {
        cause: "rate-cuts",
        reason: "senders were slow to recover from rate cuts",
        advice: "Let the rate rise faster.",
        settings,
    }
}
