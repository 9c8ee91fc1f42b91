//! `rdmalab import nccl-tests`

use std::fmt::Write;

use serde_json::Value;

use crate::support::{Lab, assert_within, reference, simulate};

/// What nccl-tests would print for a simulated all-reduce on H100s, with `prefix` before each line.
fn log(servers: u32, settings: &[&str], prefix: &str) -> String {
    let scenario = format!(
        "topology = {{kind = 'rail', servers = {servers}}}\nfabric.kind = 'infiniband'\n\
         traffic = [{{pattern = 'all-reduce', size = '1KiB', up_to = '64MiB', factor = 4}}]"
    );
    let mut text =
        "# nThread 1 nGpus 1 minBytes 1024 maxBytes 67108864 step: 4(factor)\n# Using devices\n"
            .to_owned();
    for rank in 0..servers * 8 {
        let (host, device) = (rank / 8, rank % 8);
        writeln!(text, "#  Rank {rank:2} Group  0 Pid 77 on node{host} device  {device} [0x19] NVIDIA H100 80GB HBM3").unwrap();
    }
    for row in simulate(&scenario, settings).list("collectives") {
        let [bytes, time, algbw, busbw] = [
            "bytes",
            "time_us",
            "algorithm_gbytes_per_s",
            "bus_gbytes_per_s",
        ]
        .map(|key| row[key].as_f64().unwrap());
        let pass = format!("{time:.2} {algbw:.2} {busbw:.2} N/A");
        writeln!(
            text,
            "{bytes} {} float sum -1 {pass} {pass}\nnode0:77:77 [0] NCCL INFO Connected all trees",
            bytes / 4.0
        )
        .unwrap();
    }
    text.lines()
        .map(|line| format!("{prefix}{line}\r\n"))
        .collect()
}

/// A log of an all-reduce from its sizes and times, on hosts of eight such GPUs.
fn written(gpu: &str, ranks: u32, rows: impl IntoIterator<Item = (u64, f64)>) -> String {
    let mut text = String::new();
    for rank in 0..ranks {
        let (host, device) = (rank / 8, rank % 8);
        writeln!(
            text,
            "# Rank {rank} Group 0 Pid 7 on n{host} device {device} [0x19] NVIDIA {gpu}"
        )
        .unwrap();
    }
    for (bytes, time) in rows {
        let algbw = bytes as f64 / time / 1e3;
        let busbw = algbw * 2.0 * f64::from(ranks - 1) / f64::from(ranks);
        let pass = format!("{time:.2} {algbw:.2} {busbw:.2} 0");
        writeln!(text, "{bytes} {} float sum -1 {pass} {pass}", bytes / 4).unwrap();
    }
    text
}

/// One server of H100s from 1 KiB to 256 MiB, whose usual time at each size goes through `change`.
fn one_server(change: impl Fn(u64, f64) -> f64) -> String {
    let sizes = (10..=28).step_by(2).map(|power| 1u64 << power);
    written(
        "H100",
        8,
        sizes.map(|bytes| (bytes, change(bytes, 18.0 + bytes as f64 / 240e3))),
    )
}

fn import(lab: &Lab, text: &str, options: &[&str]) -> Value {
    let arguments = [&["import", "nccl-tests", "out.log", "--json"], options].concat();
    lab.write("out.log", text)
        .rdmalab(&arguments)
        .with_status(0)
        .json()
}

fn worst_error(result: &Value) -> f64 {
    let sizes = result["sizes"].as_array().unwrap().iter();
    let errors = sizes
        .filter_map(|row| Some(row["fitted_us"].as_f64()? / row["measured_us"].as_f64()? - 1.0));
    errors.map(f64::abs).reduce(f64::max).unwrap()
}

#[test]
fn the_fit_finds_the_figures_behind_a_curve_and_writes_a_scenario_that_gives_it() {
    let lab = Lab::new();
    let text = log(
        1,
        &["gpu.launch_time=12us", "gpu.step_time=2us"],
        "[1,0]<stdout>: ",
    );
    let result = import(&lab, &text, &["-o", "fitted.toml"]);
    assert_eq!(
        (&result["verdict"], &result["ranks"]),
        (&"healthy".into(), &8.into())
    );
    assert!(worst_error(&result) < 0.05, "{result}");
    let run = lab
        .rdmalab(&["run", "fitted.toml", "--json"])
        .with_status(0)
        .json();
    assert_within(
        run["collectives"][8]["time_us"].as_f64().unwrap(),
        result["sizes"][8]["measured_us"].as_f64().unwrap(),
        0.05,
    );
}

#[test]
fn a_cluster_with_a_quarter_of_its_network_is_told_so() {
    let (lab, text) = (Lab::new(), log(2, &["topology.rate=100G"], ""));
    assert_eq!(import(&lab, &text, &[])["verdict"], "slow");
    let said = lab.rdmalab(&["import", "nccl-tests", "out.log"]).stdout;
    assert!(
        said.contains("falls well short") && said.contains("measured (us)"),
        "{said}"
    );
    assert_eq!(
        import(&lab, &text, &["--rate", "100G"])["verdict"],
        "healthy"
    );
}

#[test]
fn what_the_output_does_not_say_is_asked_for() {
    let (lab, whole) = (Lab::new(), log(2, &[], ""));
    let without = |part: &str| {
        whole
            .lines()
            .filter(|line| !line.contains(part))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let cases = [
        (without("on node1"), "--ranks"),
        (without("Rank"), "--ranks"),
        (whole.replace("H100", "MI300X"), "--gpu"),
        (
            whole.replace("80GB HBM3", "PCIe"),
            "out.log:3: the `NVIDIA H100 PCIE` is a PCIe card",
        ),
        (
            whole.replacen("on node1", "on node0", 1),
            "different numbers of ranks",
        ),
        (written("GB300", 128, [(1 << 30, 5e3)]), "such as 64"),
        (without("float"), "no table"),
    ];
    for (text, part) in cases {
        lab.write("out.log", text)
            .rdmalab(&["import", "nccl-tests", "out.log"])
            .refused(&["out.log", part]);
    }
    let result = import(&lab, &without("Rank"), &["--ranks", "16", "--gpu", "H100"]);
    assert!(worst_error(&result) < 0.1, "{result}");
    assert!(
        result["notes"]
            .to_string()
            .contains("assumes 2 servers of 8"),
        "{result}"
    );
}

#[test]
fn a_large_cluster_is_judged_at_its_large_sizes() {
    let lab = Lab::new();
    let at = |busbw: f64| {
        written(
            "H100",
            1024,
            [(1 << 34, 2.0 * (1u64 << 34) as f64 / busbw / 1e3)],
        )
    };
    assert_eq!(import(&lab, &at(130.0), &[])["verdict"], "slow");
    let result = import(&lab, &at(360.0), &["-o", "s.toml"]);
    assert_eq!(result["verdict"], "healthy");
    assert_eq!(result["sizes"][0]["engine"], "flow");
    assert!(lab.read("s.toml").contains("engine = \"flow\""));
    lab.rdmalab(&["import", "nccl-tests", "out.log", "--fabric", "tcp"])
        .refused(&["out.log", "too long", "--fabric"]);
}

#[test]
fn the_verdict_sees_cliffs_delays_and_impossible_speeds_but_not_noise() {
    let is_middle = |bytes| (1 << 20..1 << 28).contains(&bytes);
    let cases = [
        (one_server(|_, time| time), "healthy"),
        (one_server(|_, time| time + 60.0), "healthy"),
        (
            one_server(|bytes, time| if bytes == 1 << 22 { 10.0 * time } else { time }),
            "healthy",
        ),
        (
            one_server(|bytes, time| if is_middle(bytes) { 10.0 * time } else { time }),
            "slow",
        ),
        (one_server(|_, time| time + 400.0), "slow"),
        (one_server(|_, time| time / 2.0), "too-fast"),
    ];
    for (text, verdict) in cases {
        assert_eq!(
            import(&Lab::new(), &text, &[])["verdict"],
            verdict,
            "{text}"
        );
    }
}

#[test]
fn wrong_values_are_a_verdict_and_rounding_errors_are_not() {
    let text = one_server(|_, time| time);
    let cases = [
        (text.replacen(" 0\n", " 512\n", 1), "corrupt"),
        (
            format!("{text}# Out of bounds values : 27 FAILED\n"),
            "corrupt",
        ),
        (format!("{text}# Out of bounds values : 0 OK\n"), "healthy"),
        (text.replace(" 0\n", " 2e-07\n"), "healthy"),
    ];
    for (text, verdict) in cases {
        assert_eq!(
            import(&Lab::new(), &text, &[])["verdict"],
            verdict,
            "{text}"
        );
    }
}

#[test]
fn a_send_receive_between_servers_is_condemned_only_far_below_the_model() {
    let options = ["--collective", "send-receive", "--gpus-per-server", "1"];
    let verdict = |speed: f64| {
        let text = written("H100", 2, [(1 << 30, (1 << 30) as f64 / speed / 1e3)]);
        import(&Lab::new(), &text, &options)["verdict"].clone()
    };
    assert_eq!([verdict(20.0), verdict(4.0)], [Value::Null, "slow".into()]);
}

#[test]
fn nccls_variables_are_followed_or_said_not_to_be() {
    let cases = [
        (
            "mpirun -x NCCL_ALGO=Tree ./all_reduce_perf",
            "algorithm",
            "tree",
            "follows it",
        ),
        (
            "n0:7:7 [0] NCCL INFO NCCL_PROTO set by environment to LL128",
            "protocol",
            "ll128",
            "follows it",
        ),
        (
            "export NCCL_ALGO=^Ring",
            "algorithm",
            "ring",
            "cannot follow",
        ),
        (
            "export NCCL_ALGO=NVLSTree",
            "algorithm",
            "ring",
            "cannot follow",
        ),
    ];
    for (line, key, value, note) in cases {
        let result = import(
            &Lab::new(),
            &format!("{line}\n{}", written("H100", 8, [(1024, 15.0)])),
            &[],
        );
        assert_eq!(result["sizes"][0][key], value, "{line}");
        assert!(result["notes"].to_string().contains(note), "{result}");
    }
}

#[test]
fn a_launchers_tags_inside_a_row_are_passed_over() {
    for tag in ["[0]", "[1,0]<stdout>:"] {
        let text = written("H100", 8, [(1 << 20, 30.0)]).replace(" 30.00", &format!("{tag} 30.00"));
        assert_eq!(
            import(&Lab::new(), &text, &[])["sizes"][0]["measured_us"],
            30.0
        );
    }
}

#[test]
#[ignore = "needs RDMALAB_REFERENCE"]
fn superbenchs_logs_are_healthy_and_fit() {
    for name in ["allreduce", "alltoall"] {
        let path = reference(&format!("formats/nccl-tests/a100_8gpu_{name}.log"));
        let result = Lab::new()
            .rdmalab(&["import", "nccl-tests", path.to_str().unwrap(), "--json"])
            .with_status(0)
            .json();
        assert_eq!(
            (&result["verdict"], &result["gpu"]),
            (&"healthy".into(), &"a100".into())
        );
        // The model's LL is too fast around 1 MiB, which no factor of the fit can mend. docs/nccl-tests.md gives the figure.
        assert!(worst_error(&result) < 0.38, "{result}");
    }
}
