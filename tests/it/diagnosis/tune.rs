//! `tune` against a grid, and its files against `switch check` and the simulator's own reader.

use serde_json::{Value, json};

use super::{texts, time};
use crate::support::{Lab, simulate};

const EXCHANGE: &str =
    "topology = { kind = 'leaf-spine', leaves = 4, spines = 2, hosts_per_leaf = 3, rate = '100G' }
traffic = [{ pattern = 'all-to-all', algorithm = 'direct', size = '4MiB' }]\n";
const CHECKPOINT: &str = "topology = { kind = 'leaf-spine', leaves = 2, spines = 4, hosts_per_leaf = 6, rate = '100G' }
traffic = [{ pattern = 'incast', senders = 8, size = '2MB' }, { pattern = 'permutation', size = '3MB' }]\n";
const STORAGE: &str =
    "topology = { kind = 'leaf-spine', leaves = 2, spines = 2, hosts_per_leaf = 4, rate = '100G' }
traffic = [{ pattern = 'poisson', cdf = 'storage', load = 0.5, duration = '2ms' }]\n";
const TOO_LOW: &str = "fabric.ecn = { kmin = '4KB', kmax = '16KB', pmax = 1.0 }\n";
const TOO_HIGH: &str = "fabric.ecn = { kmin = '4MB', kmax = '8MB', pmax = 0.01 }\n";

fn tune(lab: &Lab, scenario: &str, options: &[&str]) -> Value {
    let arguments = [&["tune", "s.toml", "--json", "--out", "out"], options].concat();
    lab.write("s.toml", scenario).rdmalab(&arguments).json()
}

/// Prints the rows of docs/validation/findings.md. `RDMALAB_FIRST` gives the seed.
#[test]
#[ignore = "it makes 3,000 runs"]
fn sixty_runs_come_within_five_percent_of_a_grid_of_a_thousand() {
    let seed = std::env::var("RDMALAB_FIRST").unwrap_or("1".to_owned());
    let grid = [
        "ecn.kmin=10KB,25KB,50KB,100KB,200KB",
        "ecn.kmax=200KB,400KB,800KB,1600KB,3200KB",
        "ecn.pmax=0.01,0.05,0.2,1",
        "dcqcn.increase_interval=5us,20us,55us,150us,300us",
        "load_balancing=ecmp,adaptive",
    ]
    .map(|axis| format!("--vary=fabric.{axis}"));
    let mut worst = 0f64;
    for (workload, thresholds, figure, column) in [
        (EXCHANGE, TOO_LOW, "time_us", "step_us"),
        (CHECKPOINT, TOO_LOW, "time_us", "end_us"),
        (STORAGE, TOO_HIGH, "slowdown_p99", "slowdown_p99"),
    ] {
        let lab = Lab::new();
        let result = tune(&lab, &[workload, thresholds].concat(), &["--seed", &seed]);
        let arguments = [
            &["sweep", "s.toml", "--json", "--seed", &seed][..],
            &grid.each_ref().map(String::as_str),
        ]
        .concat();
        let sweep = lab.rdmalab(&arguments).json();
        let means = sweep["means"].as_array().unwrap();
        let best = means
            .iter()
            .filter_map(|row| row["figures"][column]["mean"].as_f64())
            .fold(f64::MAX, f64::min);
        let [before, after] =
            ["before", "after"].map(|when| result[when][figure].as_f64().unwrap());
        println!(
            "| {column} | {before:.2} | {after:.2} | {best:.2} | {:+.1}% |",
            100.0 * (after / best - 1.0)
        );
        assert!(means.len() == 1000 && result["runs"].as_u64() <= Some(60));
        worst = worst.max(after / best);
    }
    assert!(worst <= 1.05, "{worst}");
}

#[test]
fn the_export_passes_switch_check_and_reads_back_to_the_same_run() {
    let fabrics = [
        "",
        "fabric.chip = 'spectrum3'",
        "fabric.flow_control = 'none'",
        "fabric.pfc.headroom = '150KB'",
    ];
    for (fabric, workload) in fabrics
        .into_iter()
        .zip([CHECKPOINT, EXCHANGE, EXCHANGE, CHECKPOINT])
    {
        let (lab, plain) = (Lab::new(), format!("{workload}{fabric}\n"));
        let result = tune(&lab, &[&plain, TOO_LOW].concat(), &["--runs", "16"]);
        assert_eq!(result["verdict"], "improved", "{fabric}");
        let settings = texts(&result["settings"]);
        let tuned = simulate(&[&plain, TOO_LOW].concat(), &settings);
        assert_eq!(result["after_us"], json!(time(&tuned)));
        assert!(
            !fabric.contains("spectrum3") || !result["history"].to_string().contains("adaptive")
        );

        let check = lab
            .rdmalab(&["switch", "check", "out/config_db.json", "--dscp", "26"])
            .with_status(0);
        assert!(
            fabric.contains("none") || !check.stdout.contains("Warning"),
            "{}",
            check.stdout
        );
        let config = format!(
            "fabric.switch_config={}",
            lab.path("out/config_db.json").display()
        );
        let of_hosts = settings
            .iter()
            .copied()
            .filter(|setting| !setting.contains(".ecn.") && !setting.contains(".pfc."));
        let read_back = simulate(&plain, &of_hosts.chain([&*config]).collect::<Vec<_>>());
        assert_eq!(
            read_back.summary["digest"], tuned.summary["digest"],
            "{fabric}"
        );
        assert_eq!(
            simulate(&lab.read("out/tuned.toml"), &[]).summary["digest"],
            tuned.summary["digest"]
        );
    }
}

#[test]
#[cfg(unix)]
fn the_hosts_files_have_the_hardwares_units() {
    let lab = Lab::new();
    let scenario = format!(
        "{CHECKPOINT}fabric.dcqcn = {{ variant = 'connectx', increase_interval = '1.5us' }}"
    );
    let options = [
        "--runs",
        "10",
        "--fix",
        "fabric.dcqcn",
        "--fix",
        "fabric.queue_pair",
        "--ports",
        "Ethernet4,Ethernet12",
    ];
    let result = tune(&lab, &scenario, &options);
    let script = lab.read("out/nic.sh");
    // These are NVIDIA's factory values, and its customary traffic class for DSCP 26.
    for line in [
        "echo 1019 > \"$cc/rp_dce_tcp_g\"",
        "echo 5 > \"$cc/rp_ai_rate\"",
        "--pfc 0,0,0,1,0,0,0,0",
        "-t 106",
    ] {
        assert!(script.contains(line), "{script}");
    }
    assert!(
        result["notes"]
            .to_string()
            .contains("increase_interval, so the files have the nearest: 2 us")
    );
    let mut shell = std::process::Command::new("sh");
    assert!(
        shell
            .arg("-n")
            .arg(lab.path("out/nic.sh"))
            .status()
            .unwrap()
            .success()
    );
    assert!(
        lab.read("out/nccl.env")
            .contains("NCCL_IB_TC=106\nNCCL_IB_QPS_PER_CONNECTION=1\n")
    );
    assert!(lab.read("out/config_db.json").contains("\"Ethernet12|3\""));
    assert!(!result["history"].to_string().contains("dcqcn"));
}

#[test]
fn it_says_so_if_nothing_beats_the_start() {
    let scenario = "topology = { kind = 'star', hosts = 2 }\ntraffic = [{ pattern = 'flow', from = 'h0', to = 'h1', size = '100KB' }]";
    let lab = Lab::new();
    let result = tune(&lab, scenario, &["--runs", "12"]);
    assert_eq!(
        (&result["settings"], &result["after_us"]),
        (&json!([]), &result["before_us"])
    );
    let again = lab
        .rdmalab(&["tune", "s.toml", "--runs", "12", "--out", "out"])
        .with_status(0)
        .stdout;
    assert!(
        again.contains("Nothing beats the start") && again.contains("(0 run, 6 reused"),
        "{again}"
    );
}

#[test]
fn limits_hold_and_threads_change_nothing() {
    let scenario = [CHECKPOINT, TOO_HIGH].concat();
    let options = ["--runs", "24", "--max-pauses", "0", "--threads"];
    let result = tune(&Lab::new(), &scenario, &[&options[..], &["1"]].concat());
    assert_eq!(
        result,
        tune(&Lab::new(), &scenario, &[&options[..], &["3"]].concat())
    );
    assert!(result["before"]["pause_frames"].as_u64() > Some(0));
    assert_eq!(
        (&result["verdict"], &result["after"]["pause_frames"]),
        (&json!("improved"), &json!(0))
    );
}

#[test]
fn any_key_can_be_freed_and_mistakes_are_refused() {
    let lab = Lab::new();
    let scenario = format!("{CHECKPOINT}fabric = {{ kind = 'infiniband', mtu = 256 }}");
    let result = tune(&lab, &scenario, &["--free", "fabric.mtu=512,4096"]);
    assert_eq!(
        (&result["settings"], &result["files"]),
        (&json!(["fabric.mtu=4096"]), &json!(["tuned.toml"]))
    );
    for (options, part) in [
        (&[][..], "--free fabric.mtu="),
        (&["--free", "fabric.mut=1,2"], "mtu"),
        (&["--free", "fabric.mtu=big,small"], "--free fabric.mtu"),
        (
            &["--set", "fabric.kind=roce", "--fix", "fabric.ecm"],
            "no such key is searched",
        ),
        (&["--runs", "3"], "from 10"),
        (&["--ports", "a|3"], "not a port's name"),
    ] {
        lab.rdmalab(&[&["tune", "s.toml"], options].concat())
            .refused(&[part]);
    }
    lab.rdmalab(&["sweep", "s.toml", "--vary", "fabric.mtu=big,small"])
        .refused(&["--vary fabric.mtu"]);
    lab.write("other/config_db.json", "{\"PORT\": {}}");
    lab.rdmalab(&["tune", "incast", "--out", "other"])
        .refused(&["config_db.json"]);
}

#[test]
fn a_sweep_names_its_best_setting_for_each_load() {
    let lab = Lab::new();
    let vary = [
        "--vary",
        "traffic.0.size=1MiB,4MiB",
        "--vary",
        "fabric.load_balancing=ecmp,adaptive",
    ];
    let output = lab
        .write("s.toml", EXCHANGE)
        .rdmalab(&[&["sweep", "s.toml", "--out", "out"], &vary[..]].concat());
    let sentence = "Best at traffic.0.size=4MiB: fabric.load_balancing=adaptive";
    assert!(
        output.stdout.contains(sentence) && lab.read("out/report.html").contains(sentence),
        "{}",
        output.stdout
    );
    let best = &serde_json::from_str::<Value>(&lab.read("out/sweep.json")).unwrap()["best"];
    assert_eq!(
        (best.as_array().unwrap().len(), &best[1]["figure"]),
        (2, &json!("step_us"))
    );
}

#[test]
fn changes_that_gain_nothing_are_undone() {
    // Each receiver has one sender, so nothing queues once the flows are spread.
    let scenario = "topology = { kind = 'leaf-spine', leaves = 2, spines = 4, hosts_per_leaf = 4, rate = '100G' }
        traffic = [{ pattern = 'permutation', size = '2MB' }]\n";
    let result = tune(
        &Lab::new(),
        &[scenario, TOO_LOW].concat(),
        &["--runs", "20"],
    );
    let settings = texts(&result["settings"]);
    assert_eq!(result["verdict"], "improved");
    assert!(
        !settings.iter().any(|key| key.contains("dcqcn")),
        "{settings:?}"
    );
}
