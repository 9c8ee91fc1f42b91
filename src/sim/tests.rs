//! Seeded random scenarios: every engine, window and thread count must leave the same record.

use std::fmt::Write;

use super::*;
use crate::random::Random;
use crate::scenario::Scenario;

fn pick<'a>(random: &mut Random, choices: &[&'a str]) -> &'a str {
    choices[random.below(choices.len() as u64) as usize]
}

const TOPOLOGIES: [&str; 8] = [
    "kind = 'star'\nhosts = 6",
    "kind = 'leaf-spine'\nleaves = 3\nspines = 2\nhosts_per_leaf = 3",
    "kind = 'leaf-spine'\nleaves = 2\nspines = 4\nhosts_per_leaf = 3\nuplink_rate = '40G'",
    "kind = 'fat-tree'\nhosts = 16",
    "kind = 'fat-tree'\nhosts = 12\noversubscription = 2\nuplink_rate = '800G'",
    "kind = 'torus'\ndimensions = [3, 3]",
    "kind = 'custom'\nlinks = [{a = 'h0', b = 'h1'}, {a = 'h1', b = 'h2'}, {a = 'h0', b = 'h2'}, {a = 'h0', b = 'h1'}]",
    "kind = 'custom'\nswitches = ['s0', 's1']\nlinks = [{a = 'h0', b = 's0'}, {a = 'h0', b = 's1', rate = '25G'}, \
     {a = 'h1', b = 's0', delay = '40us'}, {a = 'h2', b = 's1'}, {a = 's0', b = 's1', delay = '3ns'}, {a = 's0', b = 's1'}]",
];

/// Each with whether it can lose nothing unless a fault makes it.
const FABRICS: &[(&str, bool)] = &[
    ("kind = 'tcp'\nkernel.cores = 1\nbuffer.queue_limit = '40KB'", false),
    ("kind = 'tcp'\ncongestion_control = 'dctcp'\nflow_control = 'pfc'\nload_balancing = 'drill'", true),
    (
        "kind = 'iwarp'\ncongestion_control = 'reno'\nbuffer = {mode = 'input-queued', queue_limit = '20KB'}",
        false,
    ),
    (
        "kind = 'iwarp'\nload_balancing = 'caver'\noverlay = 'vxlan'\nttl = 9\nnic = {pcie_rate = '50G', buffer = '30KB'}",
        false,
    ),
    (
        "classes.tcp = [1]\nbuffer.mode = 'output-queued'\nnic = {doorbell = '300ns', message_rate = 1e6}",
        false,
    ),
    (
        "buffer.mode = 'input-queued'\nnic = {pcie_rate = '30G', buffer = '10KB'}\nshaper = [{rate = '70G', burst = '9KB'}]",
        true,
    ),
    (
        "switching = 'bridged'\nbridge = {vlans = 2, ageing = '3us'}\npfc.alpha = 0.004\nreconvergence = '5us'",
        false,
    ),
    (
        "switching = 'bridged-racks'\nbridge.start = 'cold'\npfc = {alpha = 0.004, watchdog = '2us', watchdog_restore = '1us'}",
        false,
    ),
    ("kind = 'ultra-ethernet'\nswitching = 'bridged'\nbridge.ageing = '1us'\nnic.pcie_rate = '80G'", false),
    ("congestion_control = 'hpcc'\nload_balancing = 'caver'", true),
    ("congestion_control = 'timely'\nload_balancing = 'drill'\nqueue_pair.count = 3", true),
    ("congestion_control = 'dctcp'\nload_balancing = 'spray'\nrecovery = 'selective'", false),
    (
        "load_balancing = 'conweave'\nconweave = {reply_margin = 0, reorder_queues = 1}\npfc.alpha = 0.004",
        false,
    ),
    (
        "load_balancing = 'conga'\nflowlet.gap = '200ns'\ndcqcn.variant = 'published'\nrecovery = 'selective'",
        false,
    ),
    ("load_balancing = 'flowlet'\nrecovery = 'go-back-0'\nqueue_pair.count = 2", true),
    (
        "flow_control = 'none'\nrecovery = 'selective'\nbuffer.queue_limit = '40KB'\nqueue_pair.reorder_window = 9",
        false,
    ),
    ("", true),
    ("congestion_control = 'none'\npfc.alpha = 0.004", true),
    ("flow_control = 'pause'\npfc.alpha = 0.004\nclasses.strict = [1]", true),
    ("flow_control = 'none'\nbuffer.queue_limit = '40KB'\nqueue_pair.retry_limit = 50", false),
    (
        "ecn = {kmin = '5KB', kmax = '50KB'}\nforwarding = 'store-and-forward'\nqueue_pair.window = 'auto'",
        true,
    ),
    ("load_balancing = 'adaptive'\nlink_retry = true\ncredits = ['*0', '*1']\npfc.alpha = 0.004", true),
    ("kind = 'infiniband'\nclasses = {high = [1], high_limit = '8KB', weights = [3]}", true),
    (
        "kind = 'infiniband'\nload_balancing = 'static'\ncongestion_control = 'fecn'\ncredit.buffer = '20KB'",
        true,
    ),
    (
        "kind = 'infiniband'\nbuffer.lifetime = '3us'\ncredit.buffer = '10KB'\nqueue_pair.retry_limit = 50",
        false,
    ),
    ("kind = 'ultra-ethernet'", false),
    (
        "kind = 'ultra-ethernet'\ncongestion_control = 'rccc'\nload_balancing = 'reps'\nuet.contexts = 'per-peer'",
        false,
    ),
    (
        "kind = 'ultra-ethernet'\ncongestion_control = 'nscc+rccc'\ntrimming = false\nload_balancing = 'bitmap'",
        false,
    ),
    ("kind = 'ultra-ethernet'\nuet.delivery = 'rod'\ntrimming = ['*0', '*1']\nlink_retry = true", false),
    ("kind = 'ultra-ethernet'\nflow_control = 'credit'\nload_balancing = 'mixed'", true),
];

const FAULTS: &[&str] = &[
    "kind = 'stuck-nic'\nhost = 'h1'\nstart = '2us'\nduration = '30us'",
    "kind = 'loss'\nprobability = 0.01",
    "kind = 'loss'\nevery = 37\nlink = 'h1'",
    "kind = 'bit-errors'\nber = 1e-6",
    "kind = 'down'\nlink = 'h1:1'\nstart = '3us'\nduration = '20us'",
    "kind = 'down'\nlink = '*:2'\nstart = '5us'\nduration = '200ns'",
    "kind = 'degrade'\nlink = 'h0 -> *'\nfactor = 0.3\nstart = '2us'\nduration = '15us'",
];

/// A bridged host has one cable.
fn cabled_for<'a>(fabric: &str, topology: &'a str) -> &'a str {
    let is_refused =
        fabric.contains("bridged") && (topology.contains("custom") || topology.contains("planes"));
    if is_refused { TOPOLOGIES[2] } else { topology }
}

/// A scenario, and whether it must end with no drop and no retransmission.
fn random_scenario(seed: u64) -> (String, bool) {
    let random = &mut Random::new(seed, "scenario", 0);
    let topology = pick(random, &TOPOLOGIES);
    let (fabric, is_lossless) = FABRICS[random.below(FABRICS.len() as u64) as usize];
    let topology = cabled_for(fabric, topology);
    let limit = pick(random, &["", "", "", "time_limit = '17us'"]);
    let (rate, delay) = (pick(random, &["100G", "400G", "4X FDR"]), pick(random, &["0", "100ns", "1us"]));
    let mut text =
        format!("seed = {seed}\n{limit}\n[topology]\n{topology}\nrate = '{rate}'\ndelay = '{delay}'\n");
    writeln!(text, "[fabric]\nmtu = {}\n{fabric}", pick(random, &["1024", "4096"])).unwrap();
    for index in 0..=random.below(3) {
        let pattern = pick(
            random,
            &["'permutation'", "'incast'", "'all-to-all'\nhosts = 3", "'flow'\nfrom = 'h2'\nto = 'h1'"],
        );
        let size = pick(random, &["0", "1", "4097", "30KB", "200KB", "200KB"]);
        let (operation, class) = (pick(random, &["write", "read", "send"]), random.below(2));
        let reads_acks = ["hpcc", "timely", "dctcp"].iter().any(|name| fabric.contains(name));
        let operation = if reads_acks && operation == "read" { "write" } else { operation };
        let order = if index == 0 {
            "on_received = 'go'"
        } else {
            pick(random, &["", "start = '4us'", "after = 'go'"])
        };
        writeln!(text, "[[traffic]]\npattern = {pattern}\nsize = '{size}'\noperation = '{operation}'\nclass = {class}\n{order}").unwrap();
    }
    let faults = random.below(3);
    for _ in 0..faults {
        writeln!(text, "[[fault]]\n{}", pick(random, FAULTS)).unwrap();
    }
    (text, is_lossless && faults == 0 && limit.is_empty() && !topology.contains("torus"))
}

fn run_every_way(text: &str) -> (Plan, Record) {
    let owned = Scenario::from_toml("random", text)
        .and_then(|scenario| scenario.plan())
        .unwrap_or_else(|error| panic!("{error}\n{text}"));
    let plan = &owned;
    let expected = Record::collect(plan, engine::reference::run(node::build(plan), plan.time_limit));
    let window = engine::lookahead(plan);
    for (threads, window) in [(1, window), (1, window / 3), (2, window), (3, window)] {
        let ending = engine::run(plan, node::build(plan), window, threads, &Control::default()).unwrap();
        assert!(Record::collect(plan, ending) == expected, "{threads} threads, window {window}:\n{text}");
    }
    assert_eq!(expected.unaccounted_packets, 0, "{text}");
    (owned, expected)
}

#[test]
fn random_scenarios_agree_across_engines_and_conserve_packets_and_bytes() {
    let cases = std::env::var("RDMALAB_CASES").map_or(150, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let (text, is_lossless) = random_scenario(seed);
        let (plan, expected) = &run_every_way(&text);
        for tally in &expected.flows {
            assert_eq!(tally.misplaced, 0, "{text}");
            assert!(
                !is_lossless || (tally.finished.is_some() && tally.retransmitted == 0),
                "{tally:?}\n{text}"
            );
            let is_explained =
                tally.failed.is_some() || tally.started.is_none() || expected.deadlock.is_some();
            assert!(
                tally.finished.is_some() || is_explained || expected.stop != Stop::Quiet,
                "{tally:?}\n{text}"
            );
            if let (Some(started), Some(finished)) = (tally.started, tally.finished) {
                assert_eq!(tally.placed, plan.flow(tally.flow).bytes, "{text}");
                let least = ideal(plan, tally.flow).time;
                assert!(plan.routes.len() > 1 || finished - started >= least, "{least:?} {tally:?}\n{text}");
            }
        }
        assert!(!is_lossless || expected.ports.iter().flatten().all(|port| port.dropped() == 0), "{text}");
    }
}

const RAILS: [&str; 3] = [
    "kind = 'rail'\nservers = 3\ngpus_per_server = 2",
    "kind = 'rail'\nservers = 2\ngpus_per_server = 3\nplanes = 2\nscale_up_delay = '20ns'",
    "kind = 'rail'\nservers = 4\ngpus_per_server = 2\nrail_optimised = false\nhosts_per_leaf = 4\nspines = 1",
];

const JOBS: [&str; 9] = [
    "pattern = 'all-reduce'\nsize = '90KB'\nrepeat = 2",
    "pattern = 'all-reduce'\nalgorithm = 'tree'\nsize = 7\nup_to = '70KB'\nfactor = 100",
    "pattern = 'all-gather'\nalgorithm = 'halving-doubling'\nsize = '150KB'",
    "pattern = 'reduce-scatter'\nalgorithm = 'hierarchical'\nsize = '100KB'",
    "pattern = 'all-to-all'\nalgorithm = 'direct'\nsize = '60KB'\nclass = 1",
    "pattern = 'broadcast'\nsize = '50KB'\nroot = 2\nclear_to_send = false",
    "pattern = 'gather'\nsize = '200KB'\nhosts = ['h2', 'h0', 'h1']",
    "pattern = 'barrier'\nrepeat = 3",
    "pattern = 'training'\nhosts = '*'\nparameters = 4e4\nlayers = 3\ntokens = 900\npipeline_parallel = 3\nforward_time = '1us'",
];

#[test]
fn random_jobs_agree_across_engines_and_finish() {
    let cases = std::env::var("RDMALAB_CASES").map_or(80, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let random = &mut Random::new(seed, "jobs", 0);
        let topology = pick(random, &[&RAILS[..], &TOPOLOGIES[..2], &TOPOLOGIES[6..]].concat());
        let (fabric, is_lossless) = FABRICS[seed as usize % FABRICS.len()];
        let topology = cabled_for(fabric, topology);
        let (step, fault) = (pick(random, &["0", "1us"]), pick(random, &[FAULTS, &[""; 4]].concat()));
        let mut text =
            format!("seed = {seed}\ngpu.step_time = '{step}'\n[topology]\n{topology}\n[fabric]\n{fabric}\n");
        for _ in 0..=random.below(2) {
            let (slots, chunk) = (1 + random.below(5), pick(random, &["1KB", "5KB", "1MB"]));
            writeln!(text, "[[traffic]]\n{}\nslots = {slots}\nchunk = '{chunk}'", pick(random, &JOBS))
                .unwrap();
        }
        if !fault.is_empty() {
            writeln!(text, "[[fault]]\n{fault}").unwrap();
        }
        let (plan, record) = run_every_way(&text);
        let has_failed = record.flows.iter().any(|tally| tally.failed.is_some());
        assert!(!(has_failed && is_lossless && fault.is_empty()), "{text}");
        if !has_failed {
            assert!(record.ranks.iter().all(|rank| rank.finished.is_some()), "{text}");
            let data = record.flows.iter().filter(|tally| !plan.flow(tally.flow).carries_grants());
            let sent = record.ranks.iter().map(|rank| rank.sent.network_bytes).sum::<u64>();
            assert_eq!(data.map(|tally| tally.placed).sum::<u64>(), sent, "{text}");
        }
        assert!(record.flows.iter().all(|tally| tally.misplaced == 0), "{text}");
    }
}
