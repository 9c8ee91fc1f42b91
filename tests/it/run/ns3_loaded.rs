//! CAVER's ns-3 model under strain: small cases that follow it packet by packet, loaded ones, and the `caver` example.

use serde_json::Value;

use crate::support::{Lab, assert_within, reference, simulate};

/// Each balancer, with its `LB_MODE`.
const MODES: [(&str, u32); 5] = [
    ("ecmp", 0),
    ("conga", 3),
    ("conweave", 9),
    ("hula", 12),
    ("caver", 20),
];

/// Imports the config of the authors' launcher, with some lines replaced.
fn import(lab: &Lab, topology: &str, replacements: &[(&str, &str)]) {
    let mut config =
        std::fs::read_to_string(reference("ns3-loaded/ft4t5_ecmp/config.txt")).unwrap();
    let flows = reference("ns3-loaded/flow_ft4t5.txt");
    for (old, new) in replacements {
        assert!(config.contains(old), "{old}");
        config = config.replace(old, new);
    }
    lab.write(
        "config.txt",
        config.replace("../flow_ft4t5.txt", flows.to_str().unwrap()),
    );
    let topology = reference(topology);
    let arguments = [
        "import",
        "ns3",
        "config.txt",
        "--topology",
        topology.to_str().unwrap(),
        "-o",
        "s.toml",
    ];
    lab.rdmalab(&arguments).with_status(0);
}

const SMALL_TREE: &str = "ns3-loaded/ft4t5_ecmp/fat_k4_100G_OS2.txt";

#[test]
#[ignore = "reads the reference folder"]
fn the_caver_example_has_the_fabric_that_the_importer_makes_of_the_authors_files() {
    for (balancer, mode) in MODES {
        let lab = Lab::new();
        let mode = format!("LB_MODE {mode}");
        import(
            &lab,
            "ns3/upstream/conweave/fat_k8_100G_OS2.txt",
            &[("LB_MODE 0", &mode)],
        );
        let chosen = format!("fabric.load_balancing={balancer}");
        let [imported, example] = [lab.read("s.toml").as_str(), "caver"].map(|scenario| {
            let run = simulate(scenario, &[&chosen, "time_limit=1us"]);
            let resolved: toml::Table = run.lab.read("out/resolved.toml").parse().unwrap();
            let mut cables: Vec<_> = (run.column("ports.csv", "peer").into_iter())
                .zip(run.column("ports.csv", "rate_gbps"))
                .map(|(peer, rate)| (peer.starts_with('h'), rate))
                .collect();
            cables.sort();
            (resolved["fabric"].clone(), cables)
        });
        assert_eq!(example.0, imported.0, "{balancer}");
        assert!(example.1 == imported.1, "the topologies differ");
    }
}

/// Three hosts of one rack send 2 MB to the fourth, so nothing is hashed. Marking is a step, so nothing is drawn.
#[test]
#[ignore = "reads the reference folder"]
fn small_incasts_end_when_the_peers_do_after_as_many_pause_frames_and_marks() {
    // The threshold in KB, and the peer's last completion in microseconds, XOFF frames and marked packets.
    for (threshold, fct_us, pauses, marks) in
        [(90_000, 502.051, 2685.0, 0.0), (100, 1052.13, 0.0, 857.0)]
    {
        let lab = Lab::new();
        lab.write(
            "three.txt",
            "3\n1 0 3 2000000 2\n2 0 3 2000000 2.00000002\n3 0 3 2000000 2.00000004\n",
        );
        let [kmin, kmax] =
            ["KMIN", "KMAX"].map(|key| format!("{key}_MAP 1 100000000000 {threshold}"));
        let replacements = [
            ("../flow_ft4t5.txt", "three.txt"),
            ("KMIN_MAP 1 100000000000 100", &kmin),
            ("KMAX_MAP 1 100000000000 400", &kmax),
        ];
        import(&lab, SMALL_TREE, &replacements);
        let run = simulate(&lab.read("s.toml"), &[]).ended("completed");
        assert_within(run.number("fct_us.max"), fct_us, 0.01);
        assert_within(run.number("packets.pause_frames") + 1.0, pauses + 1.0, 0.03);
        assert_within(run.number("packets.ecn_marked") + 1.0, marks + 1.0, 0.03);
    }
}

/// Each `LB_MODE` with the peer's mean and p99 slowdown in five runs, from the slowest balancer to the fastest.
#[rustfmt::skip]
const PEER: [(u32, [[f64; 5]; 2]); 4] = [
    (0, [[4.032, 3.860, 4.662, 4.004, 3.769], [22.711, 25.727, 24.795, 20.117, 20.131]]),
    (3, [[3.676, 3.509, 3.477, 3.349, 3.386], [23.862, 19.508, 18.333, 16.730, 18.616]]),
    (9, [[3.054, 3.186, 2.826, 2.982, 3.942], [15.073, 15.470, 14.872, 15.225, 24.716]]),
    (20, [[3.120, 2.734, 2.892, 2.732, 2.659], [19.497, 15.366, 19.414, 15.187, 13.146]]),
];

#[test]
#[ignore = "reads the reference folder"]
fn at_80_percent_load_five_seeds_agree_with_the_peers_and_rank_alike() {
    let means = PEER.map(|(mode, [means, tails])| {
        let lab = Lab::new();
        import(
            &lab,
            SMALL_TREE,
            &[("LB_MODE 0", &format!("LB_MODE {mode}"))],
        );
        let sweep = lab
            .rdmalab(&["sweep", "s.toml", "--seeds", "5", "--json"])
            .with_status(0)
            .json();
        let figures: &Value = &sweep["means"][0]["figures"];
        let ours = |figure: &str| figures[figure]["mean"].as_f64().unwrap();
        let peers = |values: [f64; 5]| values.iter().sum::<f64>() / 5.0;
        assert_within(ours("slowdown_mean"), peers(means), 0.12);
        assert_within(ours("slowdown_p99"), peers(tails), 0.25);
        ours("slowdown_mean")
    });
    assert!(means.is_sorted_by(|a, b| a > b), "{means:?}");
}
