//! `import ns3`, on files of our own and against the peer's results.

use crate::support::{Lab, Output, Run, assert_within, reference, simulate};

const TOPOLOGY: &str = "4 1 3\n3\n0 3 400Gbps 1000ns 0\n1 3 400Gbps 0.001ms 0\n2 3 400Gbps 1us 0\n";
const FLOWS: &str = "2\n1 0 3 4000000 2.0\n2 0 3 4000000 2.000001\n";
const CONFIG: &str = "TOPOLOGY_FILE mix/topology.txt\nFLOW_FILE mix/flow.txt\nCC_MODE 1\nU_TARGET 0.95\nPFC_OUTPUT_FILE pfc.txt\n\
    KMIN_MAP 1 100000000000 100\nKMAX_MAP 1 100000000000 400\nPMAX_MAP 1 100000000000 0.2\n";

fn import(config: &str, topology: &str, flows: &str) -> (Lab, Output) {
    let lab = Lab::new();
    lab.write("mix/config.txt", config)
        .write("mix/topology.txt", topology)
        .write("mix/flow.txt", flows);
    let output = lab.rdmalab(&["import", "ns3", "mix/config.txt", "-o", "s.toml"]);
    (lab, output)
}

fn run(config: &str, topology: &str, flows: &str) -> Run {
    let (lab, output) = import(config, topology, flows);
    output.with_status(0);
    simulate(&lab.read("s.toml"), &[]).ended("completed")
}

#[test]
fn a_400g_link_without_an_ecn_entry_gets_scaled_thresholds() {
    let (lab, output) = import(CONFIG, TOPOLOGY, FLOWS);
    assert!(
        output.stderr.contains("no entry for 400 Gb/s")
            && lab.read("s.toml").contains("kmax = \"1.6MB\"")
    );
    assert!(output.stdout.contains("U_TARGET") && output.stdout.contains("PFC_OUTPUT_FILE"));
    assert!(run(CONFIG, TOPOLOGY, FLOWS).number("packets.ecn_marked") > 0.0);
}

#[test]
fn both_flow_dialects_and_saved_forms_agree() {
    let clean = run(CONFIG, TOPOLOGY, FLOWS).summary;
    let hpcc =
        "2\n1 0 3 100 4000000 2\n2 0 3 100 4000000 2.000001\n\nsrc dst priority port size start\n";
    let saved = |text: &str| {
        format!(
            "\u{feff}{}",
            text.replace(' ', "\t").replace('\n', "\r\n\r\n")
        )
    };
    assert_eq!(
        run(
            &saved(&CONFIG.to_lowercase()),
            &saved(TOPOLOGY),
            &saved(hpcc)
        )
        .summary,
        clean
    );
}

#[test]
fn a_header_that_miscounts_is_refused() {
    for (header, cause) in [
        ("4 1 4", "announces 4 links, and the file has 3"),
        ("4 1 2", "announces 2 links, and the file has 3"),
    ] {
        import(CONFIG, &TOPOLOGY.replace("4 1 3", header), FLOWS)
            .1
            .refused(&["topology.txt:1:", cause]);
    }
    import(CONFIG, &TOPOLOGY.replace("4 1 3", "4 2 3"), FLOWS)
        .1
        .refused(&["topology.txt:3:", "2 switches"]);
    import(CONFIG, TOPOLOGY, &FLOWS.replacen('2', "3", 1))
        .1
        .refused(&["flow.txt:1:", "announces 3 flows"]);
    import(CONFIG, TOPOLOGY, "1\n1 3 3 1000 2.0")
        .1
        .refused(&["flow.txt:2:", "not a host"]);
}

#[test]
fn missing_schemes_and_misspelt_keys_are_refused_by_name() {
    for (line, name) in [
        ("CC_MODE 10", "HPCC-PINT"),
        ("LB_MODE 13", "an unknown scheme"),
        ("RATE_BOUND 0", "pacing"),
        ("BUFER_SIZE 9", "BUFFER_SIZE"),
    ] {
        import(&CONFIG.replace("CC_MODE 1", line), TOPOLOGY, FLOWS)
            .1
            .refused(&["config.txt:3:", name]);
    }
}

#[test]
fn every_scheme_that_we_have_is_imported_and_runs() {
    for (line, key) in [
        ("CC_MODE 3", "hpcc"),
        ("CC_MODE 7", "timely"),
        ("CC_MODE 8", "dctcp"),
        ("LB_MODE 2", "drill"),
        ("LB_MODE 3", "conga"),
        ("LB_MODE 6", "flowlet"),
        ("LB_MODE 9", "conweave"),
        ("LB_MODE 10", "best-only"),
        ("LB_MODE 12", "hula"),
        ("LB_MODE 20", "caver"),
        ("LB_MODE 21", "unshared"),
        ("ENABLE_IRN 1", "selective"),
        ("L2_BACK_TO_ZERO 1", "go-back-0"),
    ] {
        let (lab, _) = import(&CONFIG.replace("CC_MODE 1", line), TOPOLOGY, FLOWS);
        assert!(
            lab.read("s.toml").contains(&format!("= \"{key}\"")),
            "{line}"
        );
        assert_eq!(
            lab.rdmalab(&["run", "s.toml", "--json"])
                .with_status(0)
                .stderr,
            "",
            "{line}"
        );
    }
}

#[test]
fn windows_and_error_rates_take_effect() {
    let plain = run(CONFIG, TOPOLOGY, FLOWS);
    let windowed = run(&format!("{CONFIG}HAS_WIN 1"), TOPOLOGY, FLOWS);
    // Two windows of 202,000 bytes, one of which the path itself holds.
    assert_within(windowed.number("peak_buffer_bytes"), 202e3, 0.1);
    assert!(plain.number("peak_buffer_bytes") > 400e3);
    assert!(run(CONFIG, &TOPOLOGY.replace("1us 0", "1us 0.01"), FLOWS).number("drops.loss") > 0.0);
}

#[test]
fn the_output_never_replaces_an_input() {
    import(CONFIG, TOPOLOGY, FLOWS)
        .0
        .rdmalab(&["import", "ns3", "mix/config.txt", "-o", "mix/flow.txt"])
        .refused(&["an input"]);
}

#[test]
#[ignore = "reads the reference folder"]
fn results_agree_with_the_peers() {
    let mut table = csv::Reader::from_path(reference("ns3/reference.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        table.deserialize().map(Result::unwrap).collect();
    // The peer's TIMELY case drops packets under PFC, and then waits for timeouts.
    let is_comparable = |case: &&String| !case.ends_with("_repeat") && !case.ends_with("_timely");
    for case in rows.iter().map(|row| &row["case"]).filter(is_comparable) {
        let peer = |column: &str| {
            rows.iter().find(|row| &row["case"] == case).unwrap()[column]
                .parse::<f64>()
                .unwrap()
        };
        let (lab, config) = (Lab::new(), reference(&format!("ns3/{case}/config.txt")));
        lab.rdmalab(&["import", "ns3", config.to_str().unwrap(), "-o", "s.toml"])
            .with_status(0);
        let run = simulate(&lab.read("s.toml"), &[]).ended("completed");
        assert_eq!(run.number("packets.data"), peer("data_packets"));
        if peer("flows") == 1.0 {
            assert_within(run.number("fct_us.max"), peer("fct_max_us"), 0.02);
        } else {
            assert_within(run.number("slowdown.mean"), peer("slowdown_mean"), 0.10);
            assert_within(run.number("slowdown.p99"), peer("slowdown_p99"), 0.25);
        }
    }
}

#[test]
#[ignore = "reads the reference folder"]
fn published_files_with_rows_and_prose_at_their_end_import() {
    let text =
        |name: &str| std::fs::read_to_string(reference(&format!("ns3/upstream/{name}"))).unwrap();
    let config = text("hpcc/config.txt");
    for topology in [
        "hpcc/topology.txt",
        "hpcc/fat.txt",
        "conweave/fat_k8_100G_OS2.txt",
    ] {
        assert!(
            import(&config, &text(topology), &text("hpcc/flow.txt"))
                .1
                .with_status(0)
                .stdout
                .contains("2 flows")
        );
    }
    for name in ["AliStorage2019", "FbHdp2015", "GoogleRPC2008", "Solar2022"] {
        let cdf = format!(
            "traffic.0.cdf={}",
            reference(&format!("ns3/upstream/conweave/{name}.txt")).display()
        );
        Lab::new()
            .rdmalab(&["check", "poisson", "--set", &cdf])
            .with_status(0);
    }
}
