//! NCCL's protocols, and the help that it gets from switches and from other GPUs: NVLS, SHARP, PAT and PXN.

use super::{on_rails, refuses};
use crate::support::{Lab, Run, assert_within, simulate};

const SIZE: f64 = 4_800_000.0;

fn job(pattern: &str, settings: &[&str]) -> Run {
    let traffic = format!("pattern = '{pattern}'\nalgorithm = 'auto'\nsize = {SIZE}");
    simulate(&on_rails(&traffic), settings).ended("completed")
}

#[test]
fn flags_take_their_share_of_the_wire() {
    for (protocol, factor) in [("simple", 1.0), ("ll128", 128.0 / 120.0), ("ll", 2.0)] {
        let run = job(
            "all-reduce",
            &[
                "traffic.0.algorithm=ring",
                &format!("traffic.0.protocol={protocol}"),
            ],
        );
        assert_eq!(run.list("collectives")[0]["protocol"], protocol);
        let payload = run.first("jobs", "network_bytes");
        assert_within(payload, 2.0 * 15.0 * SIZE / 4.0, 0.001);
        assert_within(run.sent_by("h").iter().sum(), payload * factor * 1.03, 0.02);
    }
}

#[test]
fn the_bytes_of_each_offload_are_its_closed_form() {
    // There are four servers of four GPUs. Each case has the bytes over the network and inside servers, in sizes.
    let cases = [
        ("all-reduce", "nvls-tree", "gpu.nvls=true", 6.0, 16.0),
        ("all-reduce", "sharp", "gpu.nvls=true", 4.0, 16.0),
        ("all-reduce", "sharp", "gpu.nvls=false", 4.0, 24.0),
        ("all-reduce", "nvls", "topology.servers=1", 0.0, 4.0),
        ("all-gather", "pat", "topology.gpus_per_server=1", 3.0, 0.0),
        (
            "reduce-scatter",
            "pat",
            "topology.gpus_per_server=1",
            3.0,
            0.0,
        ),
        ("all-to-all", "direct", "traffic.0.pxn=false", 12.0, 3.0),
        (
            "all-to-all",
            "direct",
            "traffic.0.pxn=true",
            12.0,
            3.0 + 9.0,
        ),
        (
            "send-receive",
            "direct",
            "traffic.0.pxn=true",
            4.0,
            12.0 + 4.0,
        ),
    ];
    for (pattern, algorithm, setting, network, inside) in cases {
        let run = job(
            pattern,
            &[
                &format!("traffic.0.algorithm={algorithm}"),
                setting,
                "fabric.sharp=true",
            ],
        );
        let sent = ["network_bytes", "scale_up_bytes"].map(|key| run.first("jobs", key) / SIZE);
        assert_eq!(
            sent,
            [network, inside],
            "{pattern} by {algorithm}, {setting}"
        );
    }
}

#[test]
fn sharp_halves_what_each_nic_sends_and_is_faster_for_it() {
    let large = ["traffic.0.size=64MiB", "traffic.0.up_to=64MiB"];
    let [with, without] = ["true", "false"].map(|sharp| {
        simulate(
            "sharp",
            &[&large[..], &[&format!("fabric.sharp={sharp}")]].concat(),
        )
    });
    assert_eq!(with.list("collectives")[0]["algorithm"], "sharp");
    let sent = |run: &Run| run.sent_by("h").iter().sum::<f64>();
    assert_within(sent(&with) / sent(&without), 8.0 / 14.0, 0.03);
    assert!(with.first("jobs", "time_us") < 0.8 * without.first("jobs", "time_us"));
}

#[test]
fn sharp_sums_cross_the_spines_once_for_each_leaf() {
    let shape = [
        "topology.hosts_per_leaf=2",
        "fabric.kind=infiniband",
        "fabric.sharp=true",
        "traffic.0.algorithm=sharp",
    ];
    let run = job("all-reduce", &shape);
    // Each of four trees has a quarter of the size, and its spine sends that to its own node twice and down twice.
    assert_within(
        run.sent_by("spine").iter().sum(),
        (2.0 + 2.0 + 1.0 + 1.0) * SIZE,
        0.03,
    );
    let again = run
        .lab
        .rdmalab(&["run", "out/resolved.toml", "--json"])
        .json();
    assert_eq!(again["digest"], run.summary["digest"]);
}

#[test]
fn a_job_that_finds_no_tree_left_does_without_and_says_so() {
    let jobs =
        "pattern = 'all-reduce'\nsize = '8MB'\nranks = 8\nalgorithm = 'sharp'\n[[traffic]]\n"
            .repeat(2);
    let text = on_rails(jobs.trim_end_matches("[[traffic]]\n"))
        + "[fabric]\nsharp = true\nsharp_trees = 1";
    let output = Lab::new()
        .write("s.toml", text)
        .rdmalab(&["run", "s.toml", "--json"])
        .with_status(0);
    assert!(
        output
            .stderr
            .contains("traffic.1: the switches have no SHARP trees left"),
        "{}",
        output.stderr
    );
    let rows = &output.json()["collectives"];
    assert!(rows[0]["algorithm"] == "sharp" && rows[1]["algorithm"] != "sharp");
}

#[test]
fn pxn_keeps_an_all_to_all_off_the_spines() {
    let on_spines = |setting| {
        job("all-to-all", &[setting])
            .sent_by("spine")
            .iter()
            .sum::<f64>()
    };
    assert_eq!(on_spines("traffic.0.pxn=true"), 0.0);
    assert_within(on_spines("traffic.0.pxn=false"), 9.0 * SIZE * 1.03, 0.03);
}

/// The warnings of a small job, and the algorithm that its results name.
fn warned(keys: &str, settings: &[&str]) -> (String, String) {
    let mut arguments = vec!["run", "s.toml", "--json"];
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    let lab = Lab::new();
    let output = lab
        .write("s.toml", on_rails(&format!("size = '64KB'\n{keys}")))
        .rdmalab(&arguments)
        .with_status(0);
    let algorithm = output.json()["collectives"][0]["algorithm"]
        .as_str()
        .unwrap()
        .to_owned();
    (output.stderr, algorithm)
}

#[test]
fn pxn_that_does_nothing_is_warned_of() {
    let exchange = "pattern = 'all-to-all'\nalgorithm = 'auto'";
    let cases = [
        (exchange, &["traffic.0.ranks=15"][..], Some("PXN is off")),
        (
            exchange,
            &["traffic.0.ranks=15", "traffic.0.pxn=false"],
            None,
        ),
        (
            exchange,
            &["traffic.0.ranks=12", "traffic.0.pxn=true"],
            None,
        ),
        (
            "pattern = 'all-reduce'",
            &["traffic.0.pxn=true"],
            Some("traffic.0.pxn has no effect"),
        ),
        ("pattern = 'all-reduce'", &["traffic.0.ranks=15"], None),
    ];
    for (keys, settings, part) in cases {
        let (said, _) = warned(keys, settings);
        assert!(
            part.map_or(!said.contains("warning"), |part| said.contains(part)),
            "{settings:?}: {said}"
        );
    }
    let again = job("all-reduce", &[])
        .lab
        .rdmalab(&["check", "out/resolved.toml"])
        .with_status(0);
    assert!(!again.stderr.contains("pxn"), "{}", again.stderr);
}

#[test]
fn an_offload_whose_switches_take_no_part_is_not_reported() {
    let cases = [
        ("sharp", "topology.servers=1", "ring"),
        ("nvls-tree", "topology.servers=1", "nvls"),
        ("nvls-tree", "topology.gpus_per_server=1", "sharp"),
    ];
    for (forced, setting, expected) in cases {
        let keys = format!("pattern = 'all-reduce'\nalgorithm = '{forced}'");
        let (said, algorithm) = warned(&keys, &[setting, "fabric.sharp=true"]);
        assert!(
            said.contains(&format!("has no effect: `{forced}` needs several servers")),
            "{said}"
        );
        assert_eq!(algorithm, expected, "{forced}, {setting}");
    }
}

#[test]
fn pat_is_chosen_for_one_rank_in_each_server_and_beats_the_ring_there() {
    let wide = [
        "topology.servers=64",
        "topology.gpus_per_server=1",
        "traffic.0.size=1MB",
    ];
    let pat = job("all-gather", &wide);
    assert_eq!(pat.list("collectives")[0]["algorithm"], "pat");
    let ring = job(
        "all-gather",
        &[&wide[..], &["traffic.0.algorithm=ring"]].concat(),
    );
    assert!(pat.first("jobs", "time_us") < 0.5 * ring.first("jobs", "time_us"));
}

#[test]
fn an_algorithm_that_the_hardware_lacks_is_refused() {
    let cases = [
        ("algorithm = 'sharp'", "fabric.sharp = true"),
        ("algorithm = 'nvls'", "`nvls-tree`"),
        ("algorithm = 'nvls-tree'\n[gpu]\nmodel = 'a100'", "h100"),
        (
            "algorithm = 'nvls-tree'\n[gpu]\nnvls = false",
            "help: set gpu.nvls = true",
        ),
        (
            "algorithm = 'nvls-tree'\nprotocol = 'll'",
            "only the protocol `simple`",
        ),
    ];
    for (keys, part) in cases {
        refuses(
            &on_rails(&format!("pattern = 'all-reduce'\nsize = 8\n{keys}")),
            part,
        );
    }
}

#[test]
fn groups_whose_sharp_trees_share_a_switch_do_not_take_each_others_chunks() {
    // The group of h2 and h3 passes the leaf at which the chunk of h1 waits for that of the slow h0.
    let scenario =
        "topology = {kind = 'leaf-spine', leaves = 2, spines = 1, hosts_per_leaf = 3, rate = '25G'}
        fabric = {sharp = true, shaper = [{rate = '1G', at = 'h0'}]}
        [[traffic]]
        pattern = 'training'
        hosts = 4
        layers = 1
        hidden = 32
        ffn = 48
        heads = 4
        sequence = 64
        tensor_parallel = 2
        sequence_parallel = false
        algorithm = 'sharp'";
    simulate(scenario, &[]).ended("completed");
}
