//! Ultra Ethernet through the command line.

mod examples;
mod htsim;
mod import;
mod network;
mod transport;

use serde_json::Value;

use crate::support::{Lab, Output};

/// Runs `s.toml` with `--set` for each of `settings`.
fn run(lab: &Lab, settings: &[&str]) -> Output {
    let sets = settings.iter().flat_map(|setting| ["--set", setting]);
    lab.rdmalab(
        &["run", "s.toml", "--json", "--out", "out"]
            .into_iter()
            .chain(sets)
            .collect::<Vec<_>>(),
    )
}

/// The summary of a run that must complete.
#[track_caller]
fn summary(lab: &Lab, settings: &[&str]) -> Value {
    run(lab, settings).with_status(0).json()
}

fn fct(summary: &Value, statistic: &str) -> f64 {
    summary["fct_us"][statistic].as_f64().unwrap()
}

fn packets(summary: &Value, kind: &str) -> u64 {
    summary["packets"][kind].as_u64().unwrap()
}

/// One column of the last run's `flows.csv`.
fn column(lab: &Lab, name: &str) -> Vec<String> {
    lab.column("out/flows.csv", name)
}

fn numbers(lab: &Lab, name: &str) -> Vec<f64> {
    column(lab, name)
        .iter()
        .map(|field| field.parse().unwrap())
        .collect()
}

/// Each feature that some links have at one end only, and how many they are.
fn mismatches(summary: &Value) -> Vec<(&str, usize)> {
    let findings = summary["findings"].as_array().unwrap().iter();
    let evidence = findings
        .filter(|finding| finding["kind"] == "feature-mismatch")
        .map(|finding| &finding["evidence"]);
    evidence
        .map(|found| {
            (
                found["feature"].as_str().unwrap(),
                found["links"].as_array().unwrap().len(),
            )
        })
        .collect()
}
