//! A flow-level run has the outputs of a packet run, with nothing in place of the figures of packets.

use super::{at_flow_level, on_both_engines};
use crate::support::{Lab, assert_within, simulate};

#[test]
fn figures_of_packets_are_null_and_keep_their_keys() {
    let [packets, flows] = on_both_engines("incast", &[]);
    assert_eq!(
        [&packets.summary["engine"], &flows.summary["engine"]],
        ["packet", "flow"]
    );
    for table in ["packets", "drops"] {
        let [theirs, own] = [&packets, &flows].map(|run| run.summary[table].as_object().unwrap());
        assert!(own.keys().eq(theirs.keys()) && own.values().all(|value| value.is_null()));
    }
    for pointer in ["/peak_buffer_bytes", "/hosts/cpu_us", "/time_us/paused"] {
        assert!(flows.summary.pointer(pointer).unwrap().is_null());
    }
    let columns = [
        ("ports.csv", "peak_queue_bytes"),
        ("ports.csv", "dropped"),
        ("flows.csv", "cnps"),
        ("timeline.csv", "paused_percent"),
    ];
    for (file, column) in columns {
        assert!(flows.column(file, column).iter().all(String::is_empty));
    }
    assert!(flows.finding("incast").is_some());
    assert!(
        flows
            .column("timeline.csv", "kind")
            .contains(&"flow".to_owned())
    );
    assert!(!flows.lab.read("out/report.html").contains("Pause frames"));
}

#[test]
fn the_resolved_scenario_runs_again_to_the_same_digest_on_any_threads() {
    let run = at_flow_level("two-jobs", &["gpu.jitter=0.1"]).ended("completed");
    let again = run
        .lab
        .rdmalab(&["run", "out/resolved.toml", "--json", "--threads", "3"]);
    assert_eq!(again.json()["digest"], run.summary["digest"]);
    assert_eq!(again.stderr, "");
}

#[test]
fn the_timeline_adds_up_to_what_the_hosts_received() {
    let run = at_flow_level("training", &[]).ended("completed");
    let [from, until, rate] =
        ["from_us", "until_us", "gbps"].map(|name| run.numbers("timeline.csv", name));
    let totals = run
        .column("timeline.csv", "kind")
        .iter()
        .filter(|kind| *kind == "total")
        .count();
    let drawn: f64 = (0..totals)
        .map(|row| (until[row] - from[row]) * rate[row] * 125.0)
        .sum();
    let ports = run
        .column("ports.csv", "node")
        .into_iter()
        .zip(run.numbers("ports.csv", "tx_bytes"));
    let sent: f64 = ports
        .filter(|(node, _)| node.starts_with('h'))
        .map(|(_, bytes)| bytes)
        .sum();
    assert_within(drawn, sent, 1e-4);
}

#[test]
fn a_slow_link_makes_the_straggler_that_packets_find() {
    let run = at_flow_level("training", &[]).ended("completed");
    assert_eq!(run.list("jobs")[0]["straggler"]["host"], "h21");
    assert!(
        run.finding("degraded-link").unwrap()["message"]
            .as_str()
            .unwrap()
            .contains("ran at 100 Gb/s")
    );
}

#[test]
fn the_advice_on_collisions_removes_them() {
    let run = at_flow_level("permutation", &[]).ended("completed");
    let setting = run.finding("ecmp-collision").unwrap()["settings"][0]
        .as_str()
        .unwrap();
    let spread = at_flow_level("permutation", &[setting]).ended("completed");
    assert!(spread.finding("ecmp-collision").is_none());
    assert!(spread.number("end_us") < 0.6 * run.number("end_us"));
}

#[test]
fn a_time_limit_keeps_what_had_arrived() {
    let run = at_flow_level("gather", &["time_limit=1ms"]).ended("time-limit");
    let packets = simulate("gather", &["time_limit=1ms"]).number("bytes_delivered");
    assert_within(run.number("bytes_delivered"), packets, 0.1);
    assert_eq!(
        run.first("jobs", "network_bytes"),
        run.number("bytes_delivered")
    );
}

#[test]
fn compare_and_sweep_run_at_flow_level() {
    let lab = Lab::new();
    let output = lab
        .rdmalab(&["compare", "permutation", "--set", "engine=flow"])
        .with_status(0);
    assert!(
        output.stdout.contains("Ultra Ethernet")
            && !output.stdout.contains("TCP")
            && !output.stdout.contains("Pause frames")
    );
    lab.rdmalab(&[
        "sweep",
        "permutation",
        "--vary",
        "engine=packet,flow",
        "--out",
        "both",
    ])
    .with_status(0);
    let runs = lab.read("both/runs.csv");
    let column = runs.split(',').position(|name| name == "dropped").unwrap();
    let endings: Vec<_> = runs
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(column) == Some(""))
        .collect();
    assert_eq!(endings, [false, true], "{runs}");
}

#[test]
fn a_long_packet_run_is_told_what_the_flow_engine_would_take() {
    let lab = Lab::new();
    let long = ["training", "--set", "traffic.0.repeat=200"];
    let offer = "with --set engine=flow about";
    assert!(
        lab.rdmalab(&[&["check"], &long[..]].concat())
            .stdout
            .contains(offer)
    );
    assert!(
        lab.rdmalab(&[&["run"], &long[..], &["--set", "time_limit=1us"]].concat())
            .stderr
            .contains(offer)
    );
    assert!(!lab.rdmalab(&["check", "incast"]).stdout.contains(offer));
    let estimate = &lab
        .rdmalab(&[&["check", "--json", "--set", "engine=flow"], &long[..]].concat())
        .json()["estimate"];
    assert_eq!(estimate["cpu_seconds"], estimate["flow_engine_seconds"]);
}

#[test]
fn a_slow_link_among_the_paths_of_sprayed_traffic_is_named_as_rough() {
    let text = "topology = {kind = 'rail', servers = 2, planes = 4}\nfault = [{kind = 'degrade', link = 'h3:1', factor = 0.1}]\n\
        traffic = [{pattern = 'all-to-all', algorithm = 'auto', size = '16MB'}]";
    for kind in ["fabric.kind=infiniband", "fabric.kind=ultra-ethernet"] {
        let run = at_flow_level(text, &[kind]).ended("completed");
        assert!(
            run.finding("rough").unwrap()["message"]
                .as_str()
                .unwrap()
                .contains("h3:1")
        );
    }
}

#[test]
fn a_job_that_stalls_on_a_dead_link_names_it() {
    let run = at_flow_level("dual-homed", &["topology.dual_homed=false"]).ended("stalled");
    assert!(
        run.finding("link-down").unwrap()["message"]
            .as_str()
            .unwrap()
            .contains("h3:1")
    );
    assert!(run.finding("straggler").is_none());
}
