//! What each load balancer does that ECMP does not.

use crate::support::{Run, assert_within, reference, simulate};

fn run(scenario: &str, scheme: &str, settings: &[&str]) -> Run {
    simulate(
        scenario,
        &[
            &[format!("fabric.load_balancing={scheme}").as_str()],
            settings,
        ]
        .concat(),
    )
    .ended("completed")
}

/// The share of what `node` sends to other switches that each of those links takes.
fn shares(run: &Run, node: &str) -> Vec<f64> {
    let rows = run
        .column("ports.csv", "node")
        .into_iter()
        .zip(run.column("ports.csv", "peer"));
    let bytes = rows.zip(run.numbers("ports.csv", "tx_bytes"));
    let bytes: Vec<_> = bytes
        .filter(|((from, to), _)| from == node && !to.starts_with('h'))
        .map(|row| row.1)
        .collect();
    bytes
        .iter()
        .map(|each| each / bytes.iter().sum::<f64>())
        .collect()
}

#[test]
fn congestion_aware_schemes_give_a_slow_uplink_under_half_of_its_equal_share() {
    assert!(shares(&run("slow-uplink", "ecmp", &[]), "leaf0")[0] > 0.2);
    for scheme in ["adaptive", "drill", "conga", "hula", "conweave", "caver"] {
        let share = shares(&run("slow-uplink", scheme, &[]), "leaf0")[0];
        assert!(share < 0.125, "{scheme} sends {share} by the slow link");
    }
}

#[test]
fn only_schemes_that_see_whole_paths_avoid_a_slow_link_beyond_the_spine() {
    let share = |scheme| {
        shares(
            &run("slow-uplink", scheme, &["fault.0.link=spine0 -> leaf1"]),
            "leaf0",
        )[0]
    };
    assert!(share("ecmp") > 0.2 && share("flowlet") > 0.15);
    for scheme in ["conga", "hula", "conweave", "caver"] {
        assert!(
            share(scheme) < 0.12,
            "{scheme} sends {} by the slow link",
            share(scheme)
        );
    }
}

#[test]
fn hulas_probes_steer_round_a_distant_failure_that_routing_has_not_noticed() {
    let scenario = r#"
        time_limit = "3ms"
        topology = { kind = "leaf-spine", leaves = 2, spines = 4, hosts_per_leaf = 4, rate = "100G" }
        fabric.reconvergence = "50ms"
        traffic = [{ pattern = "flow", from = "h1", to = "h5", size = "8KB", repeat = 200, period = "10us" }]
        fault = [{ kind = "down", link = "spine0 -- leaf1", start = "500us" }]
    "#;
    // The flows that start once the dead path has aged, and whose data never arrives.
    let lost = |scheme: &str| {
        let run = simulate(scenario, &[&format!("fabric.load_balancing={scheme}")]);
        let delivered = run.numbers("flows.csv", "bytes_delivered");
        delivered[100..]
            .iter()
            .filter(|&&bytes| bytes == 0.0)
            .count()
    };
    assert!(lost("ecmp") > 10);
    assert_eq!(lost("hula"), 0);
}

/// Flows from one rack to h4 begin together, after a flow to h5 has brought ACKs from h4's rack.
const BURST_AFTER_NEWS: &str = r#"
    topology = { kind = "leaf-spine", leaves = 2, spines = 4, hosts_per_leaf = 4, rate = "100G" }
    fabric.ack_every = 1
    traffic = [
        { pattern = "flow", from = "h0", to = "h5", size = "4KB", repeat = 200, period = "200ns" },
        { pattern = "flow", from = "h1", to = "h4", size = "1MB", start = "50us", repeat = 4, period = "1ns" },
    ]
"#;

#[test]
fn caver_spreads_a_burst_that_its_best_path_alone_would_herd() {
    let largest_share = |variant: &str, seed: u32| {
        let settings = [
            &format!("fabric.caver.variant={variant}"),
            &format!("seed={seed}"),
        ];
        let run = run(BURST_AFTER_NEWS, "caver", &settings.map(String::as_str));
        shares(&run, "leaf0").into_iter().fold(0.0, f64::max)
    };
    let mean = |variant| {
        (1..=5)
            .map(|seed| largest_share(variant, seed))
            .sum::<f64>()
            / 5.0
    };
    assert!(
        mean("best-only") > 0.8 && mean("full") < 0.6,
        "{}, {}",
        mean("best-only"),
        mean("full")
    );
}

#[test]
fn only_with_sharing_does_a_first_flow_avoid_what_other_flows_have_learnt_of() {
    // With a slow link beyond spine0, the first flows to h4 are on a good path only if h5's ACKs told of one.
    let slow = "fault.0={ kind = 'degrade', link = 'spine0 -> leaf1', factor = 0.05 }";
    let stuck_flows = |variant: &str| {
        let stuck = (1..=8).map(|seed| {
            let [variant, seed] = [
                format!("fabric.caver.variant={variant}"),
                format!("seed={seed}"),
            ];
            let settings = [slow, &variant, &seed, "traffic.0.repeat=300"];
            let run = run(BURST_AFTER_NEWS, "caver", &settings);
            run.numbers("flows.csv", "fct_us")[300..]
                .iter()
                .filter(|&&fct| fct > 1000.0)
                .count()
        });
        stuck.sum::<usize>()
    };
    assert_eq!(stuck_flows("full"), 0);
    assert!(stuck_flows("unshared") >= 3);
}

#[test]
fn caver_learns_under_selective_recovery_too() {
    let run = run(
        "slow-uplink",
        "caver",
        &["fabric.recovery=selective", "fabric.flow_control=none"],
    );
    assert!(shares(&run, "leaf0")[0] < 0.1);
}

#[test]
fn conweave_hides_its_moves_from_hosts_for_as_long_as_it_has_reorder_queues() {
    let resent = |queues| {
        let setting = format!("fabric.conweave.reorder_queues={queues}");
        let settings = [setting.as_str(), "fault.0.factor=0.5", "traffic.0.load=0.5"];
        run("slow-uplink", "conweave", &settings).number("packets.retransmitted")
    };
    assert!(
        resent(0) > 1000.0 * resent(31).max(1.0),
        "{} and {}",
        resent(31),
        resent(0)
    );
}

#[test]
fn drill_costs_retransmissions_on_nics_that_keep_nothing_out_of_order() {
    let [tolerant, strict] = [&[][..], &["fabric.queue_pair.reorder_window=0"]]
        .map(|keys| run("storage", "drill", keys));
    assert_eq!(tolerant.number("packets.retransmitted"), 0.0);
    assert!(strict.number("packets.retransmitted") > 1000.0);
    assert!(strict.number("slowdown.mean") > tolerant.number("slowdown.mean"));
}

const ONE_FLOW_FOUR_PATHS: &str = r#"
    topology = { kind = "leaf-spine", leaves = 2, spines = 4, hosts_per_leaf = 1, rate = "400G", uplink_rate = "100G" }
    fabric.congestion_control = "none"
    traffic = [{ pattern = "flow", from = "h0", to = "h1", size = "20MB" }]
"#;

#[test]
fn spraying_and_several_queue_pairs_let_one_flow_use_every_path() {
    let used = |run: &Run| {
        shares(run, "leaf0")
            .iter()
            .filter(|&&share| share > 0.05)
            .count()
    };
    let [single, striped, sprayed] =
        [("ecmp", 1), ("ecmp", 64), ("spray", 1)].map(|(scheme, pairs)| {
            run(
                ONE_FLOW_FOUR_PATHS,
                scheme,
                &[&format!("fabric.queue_pair.count={pairs}")],
            )
        });
    assert_eq!([&single, &striped, &sprayed].map(used), [1, 4, 4]);
    assert!(striped.number("end_us") < single.number("end_us") / 2.0);
    assert_within(sprayed.number("end_us"), single.number("end_us") / 4.0, 0.1);
}

#[test]
fn a_flowlet_changes_its_path_only_after_a_gap() {
    let paths = |gap| {
        let settings = [
            "topology.rate=10G",
            "traffic.0.size=1MB",
            &format!("fabric.flowlet.gap={gap}"),
        ];
        shares(&run(ONE_FLOW_FOUR_PATHS, "flowlet", &settings), "leaf0")
            .iter()
            .filter(|&&share| share > 0.0)
            .count()
    };
    // A packet comes every 3.3 us.
    assert_eq!([paths("3.5us"), paths("3us")], [1, 4]);
}

#[test]
#[ignore = "reads the reference folder"]
fn over_five_seeds_caver_and_conweave_beat_ecmp_on_the_peers_traffic() {
    let mean = |case: &str| {
        let (lab, config) = (
            crate::support::Lab::new(),
            reference(&format!("ns3/ls50t1_{case}/config.txt")),
        );
        lab.rdmalab(&["import", "ns3", config.to_str().unwrap(), "-o", "s.toml"])
            .with_status(0);
        let sweep = lab
            .rdmalab(&["sweep", "s.toml", "--seeds", "5", "--json"])
            .with_status(0)
            .json();
        let runs = sweep["runs"].as_array().unwrap().iter();
        runs.map(|run| run["summary"]["slowdown"]["mean"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    let best_of_ecmp = mean("ecmp").into_iter().fold(f64::MAX, f64::min);
    for case in ["caver", "conweave"] {
        assert!(
            mean(case).iter().all(|&slowdown| slowdown < best_of_ecmp),
            "{case}"
        );
    }
}
