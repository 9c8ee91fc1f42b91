//! What authors plot: the samples of `[[monitor]]`, and slowdown by flow size.

use std::collections::HashMap;

use super::incast;
use crate::support::{Lab, Run, assert_within, simulate};

type Row = HashMap<String, String>;

fn rows(lab: &Lab, file: &str) -> Vec<Row> {
    let mut reader = csv::Reader::from_path(lab.path("out").join(file)).unwrap();
    reader.deserialize().map(Result::unwrap).collect()
}

/// The times and values of one column of `monitor.csv`, for the rows of one kind that have it.
fn samples(run: &Run, kind: &str, column: &str) -> Vec<(f64, f64)> {
    let rows = rows(&run.lab, "monitor.csv").into_iter();
    rows.filter(|row| row["kind"] == kind)
        .filter_map(|row| Some((row["time_us"].parse().ok()?, row[column].parse().ok()?)))
        .collect()
}

fn highest(samples: &[(f64, f64)]) -> f64 {
    samples.iter().map(|sample| sample.1).fold(0.0, f64::max)
}

fn monitored(settings: &[&str]) -> Run {
    let scenario = incast(2, "4MB") + "monitor = [{ flows = [0], link = '* -> h0' }]";
    simulate(&scenario, settings).ended("completed")
}

#[test]
fn a_dcqcn_sender_shows_its_first_cut_and_the_queue_in_its_round_trip() {
    let run = monitored(&["fabric.ack_every=1"]);
    let rates = samples(&run, "flow", "gbps");
    let cut = rates.iter().position(|sample| sample.1 < 100.0).unwrap();
    // Alpha starts at 1, so the first cut halves the rate.
    assert_within(rates[cut].1, 50.0, 1e-6);
    let alphas = samples(&run, "flow", "alpha");
    assert!(alphas[cut].1 == 1.0 && alphas.last().unwrap().1 < 1.0);
    assert!(samples(&run, "flow", "window_bytes").is_empty());

    let queue = highest(&samples(&run, "port", "queue_bytes"));
    assert_within(queue, run.number("peak_buffer_bytes"), 0.05);
    let round_trips = samples(&run, "flow", "rtt_us");
    assert_within(
        highest(&round_trips) - round_trips[0].1,
        queue / 12_500.0,
        0.05,
    );
    assert!(
        run.lab
            .read("out/report.html")
            .contains("Monitored flows: alpha")
    );
}

#[test]
fn windows_are_sampled_on_queue_pairs_and_on_tcp() {
    for (setting, has_alpha) in [
        ("fabric.congestion_control=hpcc", false),
        ("fabric.congestion_control=dctcp", true),
        ("fabric.kind=tcp", false),
    ] {
        let run = monitored(&[setting]);
        let windows = samples(&run, "flow", "window_bytes");
        assert!(
            windows
                .iter()
                .any(|sample| sample.1 < 0.7 * highest(&windows)),
            "{setting}"
        );
        assert_eq!(
            !samples(&run, "flow", "alpha").is_empty(),
            has_alpha,
            "{setting}"
        );
        assert!(!samples(&run, "flow", "rtt_us").is_empty(), "{setting}");
    }
}

#[test]
fn a_late_flow_coarsens_nothing_and_an_idle_stretch_takes_few_rows() {
    let late = "traffic.1={ pattern = 'flow', from = 'h1', to = 'h0', size = 1, start = '10s' }";
    let [alone, followed] =
        [&[][..], &[late]].map(|settings| samples(&monitored(settings), "port", "gbps"));
    let busy = alone.len() - 10;
    assert!(busy > 500 && alone[..busy] == followed[..busy]);
    assert!(followed.len() < alone.len() + 20 && followed.last().unwrap().0 > 1e7);
    // Each row stands for the time since the row before it.
    let bits: f64 = followed
        .windows(2)
        .map(|pair| pair[1].1 * (pair[1].0 - pair[0].0) * 1e3)
        .sum();
    assert_within(bits / 8.0, 8e6 * (4096.0 + 82.0) / 4096.0, 0.005);
}

#[test]
fn a_period_and_a_limit_cut_the_samples_and_the_limit_draws_a_warning() {
    let run = monitored(&[
        "monitor.0.start=100us",
        "monitor.0.duration=50us",
        "monitor.0.interval=10us",
    ]);
    for kind in ["flow", "port"] {
        let column = if kind == "flow" {
            "gbps"
        } else {
            "queue_bytes"
        };
        let ticks: Vec<_> = samples(&run, kind, column)
            .iter()
            .map(|sample| sample.0 as u32 / 10)
            .collect();
        assert_eq!(ticks, [10, 11, 12, 13, 14], "{kind}");
    }
    for (setting, warning) in [
        ("monitor.0.samples=7", "only 7 samples of"),
        ("monitor.0.samples=1", "only 1 sample of"),
        ("monitor.0.start=1s", "starts at 1 s, and the run ended at"),
        (
            "capture=[{link = 'h0', file = 'late.pcap', start = '1s'}]",
            "late.pcap starts at 1 s, and the run ended at",
        ),
    ] {
        let output = run.lab.rdmalab(&["run", "scenario.toml", "--set", setting]);
        let stderr = output.with_status(0).stderr;
        assert!(stderr.contains(warning), "{stderr}");
    }
}

#[test]
fn bad_monitors_are_refused_at_their_line() {
    for (entry, parts) in [
        ("flows = [2]", &["s.toml:4", "there is no flow 2"][..]),
        ("link = 'h9'", &["s.toml:4", "h9"]),
        ("from = 'h0'", &["names no flow and no port"]),
        ("flows = [0]\ninterval = 0", &["s.toml:5", "at least 1ns"]),
        ("flows = [0]\nsamples = 30000000", &["beyond the limit"]),
        (
            "flows = [0]\n[[monitor]]\nfrom = 'h*'",
            &["an earlier monitor"],
        ),
    ] {
        let lab = Lab::new();
        lab.write("s.toml", incast(2, "1MB") + "[[monitor]]\n" + entry);
        lab.rdmalab(&["check", "s.toml"]).refused(parts);
    }
}

const SHORT_STORAGE: [&str; 2] = ["traffic.0.duration=200us", "warm_up=50us"];

#[test]
fn slowdown_by_size_is_what_flows_csv_gives() {
    let run = simulate("storage", &SHORT_STORAGE).ended("completed");
    let flows = rows(&run.lab, "flows.csv");
    let number = |row: &Row, column: &str| row[column].parse::<f64>().unwrap();
    let mut counted = 0;
    for class in run.summary["slowdown_by_size"].as_array().unwrap() {
        let sizes = class["from_bytes"].as_f64().unwrap()..=class["to_bytes"].as_f64().unwrap();
        let slowdowns: Vec<_> = (flows.iter())
            .filter(|row| sizes.contains(&number(row, "bytes")) && number(row, "start_us") >= 50.0)
            .map(|row| number(row, "slowdown"))
            .collect();
        assert_eq!(class["flows"], slowdowns.len());
        let mean = slowdowns.iter().sum::<f64>() / slowdowns.len() as f64;
        assert_within(class["mean"].as_f64().unwrap(), mean, 1e-5);
        counted += slowdowns.len();
    }
    assert!(counted > 100 && counted as f64 == run.number("flows.measured"));
}

#[test]
fn a_sweep_averages_each_size_over_its_seeds_and_warns_of_no_key_that_a_point_uses() {
    let lab = Lab::new();
    let settings = [
        &SHORT_STORAGE[..],
        &["fabric.caver.slots=2", "fabric.conga.candidates=2"],
    ]
    .concat();
    let sweep = "sweep storage --vary fabric.load_balancing=ecmp,caver --seeds 2 --json --out out";
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    let output = lab
        .rdmalab(&sweep.split(' ').chain(settings).collect::<Vec<_>>())
        .with_status(0);
    assert!(
        output.stderr.contains("fabric.conga has no effect")
            && !output.stderr.contains("fabric.caver")
    );

    let sweep = output.json();
    let p99_at_4096 = |classes: &serde_json::Value| {
        let mut classes = classes["slowdown_by_size"].as_array().unwrap().iter();
        classes.find(|class| class["from_bytes"] == 4096).unwrap()["p99"].clone()
    };
    let [a, b] = [2, 3].map(|run| {
        p99_at_4096(&sweep["runs"][run]["summary"])
            .as_f64()
            .unwrap()
    });
    assert_within(
        p99_at_4096(&sweep["means"][1])["mean"].as_f64().unwrap(),
        (a + b) / 2.0,
        1e-9,
    );
    let table = rows(&lab, "sizes.csv");
    let row = table
        .iter()
        .find(|row| row["fabric.load_balancing"] == "caver" && row["from_bytes"] == "4096");
    assert_within(row.unwrap()["p99"].parse().unwrap(), (a + b) / 2.0, 1e-5);
    assert!(
        lab.read("out/report.html")
            .contains("p99 slowdown by flow size")
    );
}
