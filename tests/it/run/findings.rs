//! Each kind of finding: a scenario that provokes it, a near twin that must not, and the advice put to the test.

use super::{incast, one_flow};
use crate::support::{Run, simulate};

const NO_CONTROL: &str = "fabric.congestion_control=none";

/// The `twin` settings must remove the finding, and the suggested ones must cut `measure` by a fifth.
#[track_caller]
fn check(
    kind: &str,
    scenario: &str,
    settings: &[&str],
    twin: &[&str],
    measure: impl Fn(&Run) -> f64,
) -> serde_json::Value {
    let run = simulate(scenario, settings);
    let finding = run
        .finding(kind)
        .unwrap_or_else(|| panic!("no {kind} in {:#}", run.summary["findings"]));
    assert_eq!(
        simulate(scenario, &[settings, twin].concat()).finding(kind),
        None
    );
    let suggested: Vec<_> = finding["settings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|setting| setting.as_str().unwrap())
        .collect();
    let (before, after) = (
        measure(&run),
        measure(&simulate(scenario, &[settings, &suggested].concat())),
    );
    assert!(
        after < 0.8 * before,
        "{suggested:?} turned {before} into {after}"
    );
    finding["evidence"].clone()
}

fn of(key: &str) -> impl Fn(&Run) -> f64 {
    move |run| run.number(key)
}

const TWO_RACKS: &str = "topology = { kind = 'leaf-spine', leaves = 2, spines = 1, hosts_per_leaf = 4, rate = '100G' }\n\
    traffic = [{ pattern = 'list', size = '2MB', flows = \"from,to\\nh0,h4\\nh1,h5\\nh2,h6\\nh3,h7\" }]";

#[test]
fn bottleneck() {
    let scenario = "topology = { kind = 'custom', switches = ['s'], links = [{ a = 'h0', b = 's' }, { a = 'h1', b = 's' }, { a = 'h2', b = 's' }] }
        traffic = [{ pattern = 'incast', size = '2MB' }]";
    let evidence = check(
        "bottleneck",
        scenario,
        &[],
        &["traffic.0.senders=1"],
        of("end_us"),
    );
    assert_eq!(evidence["ports"][0]["link"], "s:1 -> h0:1");
}

#[test]
fn oversubscription() {
    let evidence = check(
        "oversubscription",
        TWO_RACKS,
        &[],
        &["topology.uplink_rate=800G"],
        of("end_us"),
    );
    assert_eq!(evidence["ports"][0]["link"], "leaf0:5 -> spine0:1");
}

#[test]
fn ecmp_collision() {
    check(
        "ecmp-collision",
        TWO_RACKS,
        &["topology.spines=4"],
        &["topology.spines=1"],
        of("end_us"),
    );
}

#[test]
fn incast_of_many_senders() {
    let evidence = check(
        "incast",
        &incast(8, "1MB"),
        &[],
        &["traffic.0.senders=2"],
        of("peak_buffer_bytes"),
    );
    assert_eq!(
        (
            &evidence["ports"][0]["port"],
            &evidence["ports"][0]["senders"]
        ),
        (&"s0:1".into(), &8.into())
    );
}

#[test]
fn microburst() {
    let scenario = "topology = { kind = 'star', hosts = 10, rate = '100G' }\n\
        traffic = [{ pattern = 'incast', senders = 7, size = '100KB', repeat = 2, period = '2ms' }]";
    check(
        "microburst",
        scenario,
        &[],
        &["traffic.0.repeat=1"],
        of("peak_buffer_bytes"),
    );
    // The window that tames the burst would slow this flow.
    let beside = simulate(
        scenario,
        &["traffic.1={ pattern = 'flow', from = 'h8', to = 'h9', size = '20MB' }"],
    );
    assert_eq!(
        beside.finding("microburst").unwrap()["settings"],
        serde_json::json!([])
    );
}

#[test]
fn victim_of_pauses_and_of_credits() {
    for kind in ["fabric.kind=roce", "fabric.kind=infiniband"] {
        let slowdown = |run: &Run| run.numbers("flows.csv", "slowdown")[6];
        let evidence = check(
            "victim",
            "victim",
            &[kind],
            &["traffic.1.class=1"],
            slowdown,
        );
        assert_eq!(evidence["root"], "leaf0:1");
        assert_eq!(
            evidence["chain"].as_array().unwrap().last().unwrap(),
            "leaf0:1 -> h0:1"
        );
    }
}

#[test]
fn drops_by_cause() {
    let evidence = check(
        "drops",
        &incast(8, "2MB"),
        &["fabric.flow_control=none"],
        &["traffic.0.size=100KB"],
        of("packets.dropped"),
    );
    assert_eq!(evidence["cause"], "buffer_full");
    let evidence = check(
        "drops",
        "lossy",
        &["traffic.0.size=2MB"],
        &["fault.0.probability=0"],
        of("packets.dropped"),
    );
    assert_eq!(evidence["cause"], "loss");
}

#[test]
fn headroom() {
    check(
        "headroom",
        "headroom",
        &[],
        &["topology.length=3m"],
        of("end_us"),
    );
}

#[test]
fn retransmission_waste() {
    let scenario = format!(
        "{}[[fault]]\nkind = 'loss'\nevery = 500\nlink = 'h0 -> s0'",
        one_flow("10MB")
    );
    check(
        "retransmission",
        &scenario,
        &[],
        &["fabric.queue_pair={ window = '8KB', ack_timeout = '20us' }"],
        of("packets.retransmitted"),
    );
    check(
        "timeout",
        &scenario,
        &["traffic.0.size=2048000"],
        &["fault.0.every=499"],
        of("end_us"),
    );
}

#[test]
fn unfairness() {
    let spread = |run: &Run| {
        let times = &run.numbers("flows.csv", "fct_us")[..6];
        times.iter().copied().fold(0.0, f64::max) - times.iter().copied().fold(f64::MAX, f64::min)
    };
    check(
        "unfairness",
        "victim",
        &[
            "traffic=[{ pattern = 'incast', senders = ['h1', 'h2', 'h3', 'h8', 'h9', 'h10'], to = 'h0', size = '30MB' }]",
        ],
        &["traffic.0.senders=['h1', 'h2', 'h3', 'h4', 'h5', 'h6']"],
        spread,
    );
}

#[test]
fn under_use_for_want_of_window_credits_or_rate() {
    let window = check(
        "under-used",
        &one_flow("5MB"),
        &["fabric.queue_pair.window=16KB"],
        &["fabric.queue_pair.window=1MB"],
        of("end_us"),
    );
    let credits = check(
        "under-used",
        "long-link",
        &[],
        &["topology.links.1.length=10m"],
        of("end_us"),
    );
    let harsh = [
        "fabric.dcqcn.increase_interval=1ms",
        "fabric.queue_pair.cnp_interval=4us",
    ];
    let cuts = check(
        "under-used",
        &incast(2, "20MB"),
        &harsh,
        &[NO_CONTROL],
        of("end_us"),
    );
    assert_eq!(
        [&window["cause"], &credits["cause"], &cuts["cause"]],
        ["window", "credits", "rate-cuts"]
    );
    assert_eq!(credits["port"], "here:2");
}

#[test]
fn deadlock() {
    let unfinished = |run: &Run| run.number("flows.total") - run.number("flows.finished");
    check(
        "deadlock",
        "ring-deadlock",
        &[],
        &["traffic.0.size=10KB"],
        unfinished,
    );
}

#[test]
fn feature_mismatch() {
    let settings = ["traffic.0.size=2MB", "fabric.link_retry=['hosts']"];
    check(
        "feature-mismatch",
        "lossy",
        &settings,
        &["fabric.link_retry=['hosts', 'switches']"],
        of("packets.dropped"),
    );
}

#[test]
fn no_congestion_only_where_there_was_none() {
    let calm = simulate(&incast(1, "1MB"), &[]);
    assert_eq!(calm.summary["findings"].as_array().unwrap().len(), 1);
    assert!(calm.finding("no-congestion").is_some());
    assert_eq!(
        simulate(&incast(2, "1MB"), &[]).finding("no-congestion"),
        None
    );
}

#[test]
fn findings_are_ranked_by_the_time_they_cost() {
    let run = simulate("victim", &[]);
    let costs: Vec<_> = run.summary["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["cost_us"].as_f64().unwrap())
        .collect();
    assert!(
        costs.len() >= 3 && costs.is_sorted_by(|a, b| a >= b),
        "{costs:?}"
    );
}

#[test]
fn a_lone_flow_on_a_degraded_link_blames_that_link() {
    for (link, direction) in [("h0", "h0:1 -- leaf0:1"), ("leaf0 -> spine*", "leaf0:")] {
        let scenario = format!(
            "topology = {{ kind = 'leaf-spine', leaves = 2, spines = 2, hosts_per_leaf = 2 }}\n\
             traffic = [{{ pattern = 'flow', from = 'h0', to = 'h3', size = '4MB' }}]\n\
             fault = [{{ kind = 'degrade', link = '{link}', factor = 0.25 }}]"
        );
        let run = simulate(&scenario, &[]);
        let message = run.finding("degraded-link").unwrap()["message"]
            .as_str()
            .unwrap();
        assert!(
            message.starts_with(direction) && message.contains("at 100 Gb/s instead of 400"),
            "{message}"
        );
        assert_eq!(run.finding("ecmp-collision"), None);
    }
}

#[test]
fn an_incast_is_named_whatever_it_loses_and_whatever_comes_later() {
    let late = incast(8, "2MB").replace(
        "}]",
        "}, { pattern = 'flow', from = 'h1', to = 'h2', size = 1, start = '1s' }]",
    );
    for setting in [
        "fabric.kind=roce",
        "fabric.flow_control=none",
        "fabric.kind=ultra-ethernet",
    ] {
        let run = simulate(&late, &[setting]);
        assert!(
            run.finding("incast").unwrap()["message"]
                .as_str()
                .unwrap()
                .contains("8 hosts")
        );
        assert_eq!(run.finding("under-used"), None);
    }
}
