//! Ethernet as operators run it: PFC's failures, switch settings, layer 2, TCP and iWARP.

mod hosts;
mod layer2;
mod pauses;
mod policies;
mod published;
mod settings;

use crate::support::{Lab, Output, Run};

/// A column of `ports.csv`, for the ports from nodes whose names start with `from` to those that start with `to`.
fn ports(run: &Run, from: &str, to: &str, column: &str) -> Vec<f64> {
    let ends = run
        .column("ports.csv", "node")
        .into_iter()
        .zip(run.column("ports.csv", "peer"));
    let rows = ends.zip(run.numbers("ports.csv", column));
    rows.filter(|((node, peer), _)| node.starts_with(from) && peer.starts_with(to))
        .map(|(_, figure)| figure)
        .collect()
}

fn check(scenario: &str, settings: &[&str]) -> Output {
    let lab = Lab::new();
    lab.write("s.toml", scenario);
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    lab.rdmalab(
        &[
            "check",
            if scenario.contains('=') {
                "s.toml"
            } else {
                scenario
            },
        ]
        .into_iter()
        .chain(settings)
        .collect::<Vec<_>>(),
    )
}
