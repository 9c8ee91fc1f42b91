//! Named sizes, load and the warm-up.

use crate::support::{Lab, assert_within, simulate};

const STORAGE: &str = "topology = { kind = 'fat-tree', hosts = 32, oversubscription = 2, rate = '100G' }\n\
    traffic = [{ pattern = 'poisson', cdf = 'Storage', load = 0.4, duration = '20ms' }]";

#[test]
fn load_is_a_share_of_each_hosts_link_whatever_the_fabric() {
    let lab = Lab::new();
    let cost = lab.write("s.toml", STORAGE).rdmalab(&["check", "s.toml", "--json"]).json();
    let bytes = cost["estimate"]["bytes"].as_f64().unwrap();
    assert_within(bytes, 32.0 * 0.4 * 12.5e9 * 0.02, 0.04);
    assert_within(bytes / cost["flows"].as_f64().unwrap(), 40_870.0, 0.04);
    lab.rdmalab(&["check", "s.toml", "--set", "traffic.0.cdf=hadop"]).refused(&["did you mean `hadoop`"]);
}

#[test]
fn statistics_leave_out_the_warm_up() {
    let run = simulate(STORAGE, &["traffic.0.duration=60us", "warm_up=30us"]).ended("completed");
    let [starts, slowdowns] = ["start_us", "slowdown"].map(|column| run.numbers("flows.csv", column));
    let late: Vec<_> = starts
        .iter()
        .zip(slowdowns)
        .filter(|(start, _)| **start >= 30.0)
        .map(|(_, slowdown)| slowdown)
        .collect();
    assert!(late.len() < starts.len());
    assert_eq!(run.number("flows.measured"), late.len() as f64);
    assert_within(run.number("slowdown.mean"), late.iter().sum::<f64>() / late.len() as f64, 1e-5);
    assert_eq!(run.summary["digest"], simulate(STORAGE, &["traffic.0.duration=60us"]).summary["digest"]);
}
