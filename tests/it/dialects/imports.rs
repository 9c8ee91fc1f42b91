//! `import`, on the forks of ns-3 and on htsim's endless flows.

use super::{cases, edit};
use crate::support::{Lab, Output, assert_within, simulate};

const TRAFFIC: &str = "[[traffic]]\npattern = 'all-reduce'\nsize = '1MB'\n";

fn import(lab: &Lab, config: &str) -> Output {
    lab.rdmalab(&["import", "ns3", config, "-o", "s.toml"])
}

fn scenario(lab: &Lab, config: &str) -> String {
    import(lab, config).with_status(0);
    lab.read("s.toml")
}

#[test]
fn dcqcns_rows_count_packets() {
    let lab = cases("import/dcqcn");
    let text = scenario(&lab, "config.txt");
    assert!(
        text.contains("Time 0 here is 2 s") && text.contains("h0,h1,5000000,0"),
        "{text}"
    );
    assert_eq!(
        simulate(&text, &[])
            .ended("completed")
            .number("packets.data"),
        5000.0
    );
    edit(
        &lab,
        "config.txt",
        "FLOW_LEVEL_ECMP 1",
        "PACKET_LEVEL_ECMP 1\nKMIN 40\nKMAX 1000\nUSE_DYNAMIC_PFC_THRESHOLD 0",
    );
    let text = scenario(&lab, "config.txt");
    assert!(
        text.contains("kmax = \"1.03MB\"") && text.contains("\"spray\""),
        "{text}"
    );
    simulate(&text, &[]).ended("completed");
}

#[test]
fn rows_of_one_dialect_are_never_read_as_anothers() {
    for (key, row, part) in [
        ("CC_MODE 1", "5000 2.0 4.0", "DCQCN's simulator"),
        ("", "5000 2 4", "DCQCN's simulator"),
        ("CC_MODE 1", "10000000 2 4", "a port"),
        ("FLOW_LEVEL_ECMP 1", "100 50000 2.0", "a later stop"),
        ("FLOW_LEVEL_ECMP 1", "50000 2.0", "a later stop"),
        ("SEND_IN_CHUNKS 1", "5000 2.0 4.0", "an echo"),
    ] {
        let lab = cases("import/dcqcn");
        edit(&lab, "config.txt", "FLOW_LEVEL_ECMP 1", key);
        edit(&lab, "flow.txt", "5000 2.0 4.0", row);
        import(&lab, "config.txt").refused(&[part]);
    }
}

#[test]
fn ns3_datacenters_header_has_four_counts() {
    let lab = cases("import/powertcp");
    let run = simulate(&scenario(&lab, "config.txt"), &[]).ended("completed");
    assert_eq!(run.numbers("flows.csv", "bytes_delivered"), [50_000.0]);
    let plain = lab.read("s.toml");
    edit(
        &lab,
        "topology.txt",
        "3 1 1 2",
        "3 1 1 2 25000000000 25000000000",
    );
    assert_eq!(scenario(&lab, "config.txt"), plain);
    edit(&lab, "topology.txt", "3 1 1 2", "3 1 2 1");
    import(&lab, "config.txt").refused(&["unknown fork"]);
    std::fs::remove_file(lab.path("flow.txt")).unwrap();
    edit(&lab, "topology.txt", "3 1 2 1", "3 1 1 2");
    import(&lab, "config.txt").refused(&["`flow.txt` is not there"]);
}

#[test]
fn ns3_datacenters_mode_3_is_powertcp_unless_the_command_names_another() {
    let lab = cases("import/powertcp");
    let import_as = |mode| {
        lab.rdmalab(&[
            "import",
            "ns3",
            "config.txt",
            "--mode-3",
            mode,
            "-o",
            "s.toml",
        ])
    };
    assert!(scenario(&lab, "config.txt").contains("congestion_control = \"powertcp\""));
    for (mode, line) in [
        ("hpcc", "control = \"hpcc\""),
        ("theta-powertcp", "signal = \"delay\""),
    ] {
        import_as(mode).with_status(0);
        assert!(lab.read("s.toml").contains(line), "{mode}");
        assert_eq!(
            lab.rdmalab(&["run", "s.toml", "--json"])
                .with_status(0)
                .stderr,
            ""
        );
    }
    edit(&lab, "config.txt", "CC_MODE 3", "CC_MODE 1");
    import_as("powertcp").refused(&["config.txt:3:", "CC_MODE is not 3"]);
}

#[test]
fn astra_sims_fabric_imports_without_traffic_and_its_topology_serves_a_scenario() {
    let lab = cases("import/astra");
    let text = scenario(&lab, "config.txt");
    assert!(text.contains("congestion_control = \"none\""), "{text}");
    simulate(&(text + TRAFFIC), &[]).ended("completed");
    let summary = lab
        .rdmalab(&["run", "scenario.toml", "--json"])
        .with_status(0)
        .json();
    // Each of two ranks sends 1 MB at 25 Gb/s.
    assert_within(summary["jobs"][0]["time_us"].as_f64().unwrap(), 350.0, 0.1);
}

#[test]
fn simais_config_imports_alone_or_with_its_topology() {
    let lab = cases("import");
    let text = scenario(&lab, "simai.conf");
    assert!(
        text.contains("mtu = 9000") && text.contains("\"16MiB\""),
        "{text}"
    );
    simulate(
        &format!("{text}{TRAFFIC}[topology]\nkind = 'star'\nhosts = 4"),
        &[],
    )
    .ended("completed");
    edit(
        &lab,
        "simai.conf",
        "CC_MODE 1",
        "CC_MODE 1\nKMIN_MAP 1 100000000000 100\nKMAX_MAP 1 100000000000 400",
    );
    assert!(scenario(&lab, "simai.conf").contains("kmax = \"32us\""));
    lab.copy("tests/samples/simai-topology.txt", "t");
    lab.rdmalab(&[
        "import",
        "ns3",
        "simai.conf",
        "--topology",
        "t",
        "-o",
        "s.toml",
    ])
    .with_status(0);
    let run = simulate(&(lab.read("s.toml") + TRAFFIC), &[]).ended("completed");
    assert!(run.summary["jobs"][0]["scale_up_bytes"].as_u64() > Some(0));
}

#[test]
fn a_flow_of_size_0_lasts_until_the_time_limit() {
    let lab = cases("import");
    lab.rdmalab(&["import", "htsim", "--traffic", "endless.cm", "-o", "s.toml"])
        .with_status(0);
    for (limit, bytes) in [(&[][..], 12.5e6), (&["time_limit=3ms"], 37.5e6)] {
        let run = simulate(&lab.read("s.toml"), limit).ended("time-limit");
        assert_within(run.numbers("flows.csv", "bytes_delivered")[0], bytes, 0.05);
    }
}
