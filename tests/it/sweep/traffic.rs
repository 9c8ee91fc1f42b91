//! Named sizes, load and the warm-up.

use crate::support::{Lab, assert_within, simulate};

const STORAGE: &str = "topology = { kind = 'fat-tree', hosts = 32, oversubscription = 2, rate = '100G' }\n\
    traffic = [{ pattern = 'poisson', cdf = 'Storage', load = 0.4, duration = '20ms' }]";

#[test]
fn load_is_a_share_of_each_hosts_link_whatever_the_fabric() {
    let lab = Lab::new();
    let cost = lab
        .write("s.toml", STORAGE)
        .rdmalab(&["check", "s.toml", "--json"])
        .json();
    let bytes = cost["estimate"]["bytes"].as_f64().unwrap();
    assert_within(bytes, 32.0 * 0.4 * 12.5e9 * 0.02, 0.04);
    assert_within(bytes / cost["flows"].as_f64().unwrap(), 40_870.0, 0.04);
    lab.rdmalab(&["check", "s.toml", "--set", "traffic.0.cdf=hadop"])
        .refused(&["did you mean `hadoop`"]);
}

#[test]
fn statistics_leave_out_the_warm_up() {
    let run = simulate(STORAGE, &["traffic.0.duration=60us", "warm_up=30us"]).ended("completed");
    let [starts, slowdowns] =
        ["start_us", "slowdown"].map(|column| run.numbers("flows.csv", column));
    let late: Vec<_> = starts
        .iter()
        .zip(slowdowns)
        .filter(|(start, _)| **start >= 30.0)
        .map(|(_, slowdown)| slowdown)
        .collect();
    assert!(late.len() < starts.len());
    assert_eq!(run.number("flows.measured"), late.len() as f64);
    assert_within(
        run.number("slowdown.mean"),
        late.iter().sum::<f64>() / late.len() as f64,
        1e-5,
    );
    assert_eq!(
        run.summary["digest"],
        simulate(STORAGE, &["traffic.0.duration=60us"]).summary["digest"]
    );
}

const RANGE: &str = "topology = { kind = 'star', hosts = 2 }\n\
    traffic = [{ pattern = 'all-reduce', size = '1KiB', up_to = '256KiB', factor = 16 }]";

#[test]
fn a_range_of_sizes_is_followed_at_its_largest() {
    let lab = Lab::new();
    lab.write("s.toml", RANGE);
    // A key inside a table that was set may be varied.
    let arguments = "--set topology={kind='star',hosts=3} --vary topology.rate=100G --json --out o";
    let result = super::sweep(&lab, arguments).with_status(0).json();
    let largest = result["runs"][0]["summary"]["collectives"][2]["bus_gbytes_per_s"]
        .as_f64()
        .unwrap();
    let table = lab.read("o/sweep.csv");
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split(',').collect())
        .collect();
    let column = rows[0]
        .iter()
        .position(|&name| name == "bus_gbytes_per_s")
        .unwrap();
    assert_within(rows[1][column].parse().unwrap(), largest, 1e-3);
    assert!(lab.read("o/report.html").contains("Largest collective"));
}

#[test]
fn the_warm_up_is_said_not_to_apply_to_jobs() {
    let lab = Lab::new();
    let stderr = lab
        .write("s.toml", RANGE)
        .rdmalab(&["check", "s.toml", "--set", "warm_up=1us"])
        .stderr;
    assert!(
        stderr.contains("does not apply to jobs") && !stderr.contains("no flow"),
        "{stderr}"
    );
}

#[test]
fn only_links_that_were_degraded_in_the_run_are_said_to_be() {
    let late = "fault.1={kind='degrade',link='leaf* -- *',factor=0.01,start='1s'}";
    let run = simulate("slow-uplink", &["traffic.0.duration=1ms", late]);
    let message = run.finding("degraded-link").unwrap()["message"]
        .as_str()
        .unwrap();
    assert!(
        message.contains("at 10 Gb/s instead of") && !message.contains("Other degraded"),
        "{message}"
    );
}
