//! Runs whose findings once blamed the wrong thing, each with its right finding. The verdicts are model-labelled.

use serde_json::Value;

use super::{case, texts, time};
use crate::support::{Run, assert_within, simulate};

const INFINIBAND: &str = "fabric.kind=infiniband";

/// Asserts that the finding in this place has the kind and the words, and gives it.
#[track_caller]
fn assert_finding<'r>(run: &'r Run, place: usize, kind: &str, words: &[&str]) -> &'r Value {
    let finding = &run.summary["findings"][place];
    let message = finding["message"].as_str().unwrap_or_default();
    assert!(
        finding["kind"] == kind && words.iter().all(|word| message.contains(word)),
        "{:#}",
        run.summary["findings"]
    );
    finding
}

/// The time with a finding's settings, over that without.
fn effect(scenario: &str, settings: &[&str], run: &Run, finding: &Value) -> f64 {
    let advised = simulate(scenario, &[settings, &texts(&finding["settings"])].concat());
    time(&advised.ended("completed")) / time(run)
}

#[track_caller]
fn assert_no_advice_harms(scenario: &str, settings: &[&str], run: &Run) {
    let findings = run.summary["findings"].as_array().unwrap().iter();
    for finding in findings.filter(|finding| !texts(&finding["settings"]).is_empty()) {
        assert!(effect(scenario, settings, run, finding) < 1.05, "{finding}");
    }
}

#[test]
fn a_slow_link_is_named_under_spraying_on_both_engines_and_marked_on_the_map() {
    for kind in ["fabric.kind=ultra-ethernet", INFINIBAND] {
        let run = simulate(&case("slow-uplink"), &[kind]);
        assert_finding(
            &run,
            0,
            "degraded-link",
            &["leaf0:6 -- spine1:1", "40 Gb/s instead of 400"],
        );
        assert!(
            run.lab
                .read("out/report.html")
                .contains(r#""faults":"leaf0:6 -- spine1:1: degraded to 40 Gb/s""#)
        );
    }
    let run = simulate(
        &case("slow-uplink"),
        &["engine=flow", "fault.0.link=h5 -- leaf*"],
    );
    assert_finding(&run, 0, "degraded-link", &["h5:1"]);
}

#[test]
fn a_flap_names_the_cable_and_the_timeout_and_the_advice_outlasts_it() {
    let run = simulate(&case("flap"), &[]);
    assert_finding(&run, 0, "link-down", &["cable of h3", "for 2 s"]);
    let timeout = assert_finding(&run, 1, "timeout", &["4.295 s", "99.9%"]);
    assert!(effect(&case("flap"), &[], &run, timeout) < 0.6);
    assert_eq!(run.finding("drops"), None);
}

#[test]
fn a_dead_spine_is_named_with_the_timeout_that_the_job_waited_for() {
    let run = simulate(&case("dead-spine"), &["fabric.reconvergence=5ms"]);
    assert_finding(&run, 0, "link-down", &["switch spine0", "from 200 us on"]);
    assert_finding(
        &run,
        1,
        "timeout",
        &["ACK timeout", "4.295 s", "`all-reduce`"],
    );
    let run = simulate(&case("dead-spine"), &[]);
    assert!(
        run.finding("link-down").unwrap()["message"]
            .as_str()
            .unwrap()
            .contains("switch spine0")
    );
}

#[test]
fn timeouts_are_given_their_share_of_the_run() {
    let run = simulate(
        &case("light-loss"),
        &[INFINIBAND, "fabric.queue_pair.gap_timeout=none"],
    );
    assert_finding(&run, 0, "drops", &["injected loss"]);
    assert_finding(&run, 1, "timeout", &["99.9%"]);
    assert_eq!(run.finding("bottleneck"), None);
    assert_eq!(
        simulate(&case("light-loss"), &[INFINIBAND]).finding("timeout"),
        None
    );
}

#[test]
fn a_job_beside_a_checkpoint_is_its_victim_and_another_class_cures_it() {
    for settings in [&[][..], &["fabric.congestion_control=none"], &[INFINIBAND]] {
        let run = simulate(&case("checkpoint"), settings);
        let victim = assert_finding(
            &run,
            0,
            "victim",
            &["`all-reduce`", "incast of traffic.1", "-> h32:1"],
        );
        assert!(effect(&case("checkpoint"), settings, &run, victim) < 0.5);
        assert_eq!(
            run.finding("incast").unwrap()["settings"],
            serde_json::json!([])
        );
    }
}

#[test]
fn distance_shows_as_too_few_slots_or_credits() {
    for (setting, cause) in [
        ("engine=packet", "slots"),
        ("engine=flow", "slots"),
        (INFINIBAND, "credits"),
    ] {
        let run = simulate(&case("two-sites"), &[setting]);
        let finding = assert_finding(&run, 0, "under-used", &[cause]);
        assert!(effect(&case("two-sites"), &[setting], &run, finding) < 0.5);
    }
    let run = simulate(&case("two-sites"), &["traffic.0.size=64KiB"]);
    assert_finding(&run, 0, "distance", &["80.0 km"]);
}

#[test]
fn oversubscription_is_named_with_its_ratio_if_traffic_meets_it() {
    for engine in ["engine=packet", "engine=flow"] {
        let settings = [engine, "traffic.0.pxn=false"];
        let run = simulate(&case("oversubscribed"), &settings);
        let finding = assert_finding(&run, 0, "oversubscription", &["8:1"]);
        assert!(effect(&case("oversubscribed"), &settings, &run, finding) < 0.2);
        assert!(
            run.finding("straggler").is_none()
                && !run.summary["findings"]
                    .to_string()
                    .contains("adaptive routing.")
        );
    }
    // PXN keeps every message on its rail.
    assert_finding(
        &simulate(&case("oversubscribed"), &[]),
        0,
        "no-congestion",
        &[],
    );
}

#[test]
fn advice_on_a_lossy_fabric_does_no_harm() {
    let run = simulate(&case("lossy-permutation"), &[]);
    assert_finding(&run, 0, "ecmp-collision", &[]);
    assert_no_advice_harms(&case("lossy-permutation"), &[], &run);
}

#[test]
fn a_late_receive_is_the_only_finding() {
    let run = simulate(&case("late-receive"), &[]);
    assert_finding(&run, 0, "receiver-not-ready", &["h1", "2 ms"]);
    assert_eq!(run.summary["findings"].as_array().unwrap().len(), 1);
}

#[test]
fn a_hosts_cpu_is_no_queueing() {
    let run = simulate(&case("long-link"), &["fabric.kind=tcp"]);
    assert_finding(&run, 0, "host-cpu", &["h0"]);
    assert_finding(&run, 1, "under-used", &["window"]);
    assert!(
        run.number("time_us.queueing") < 0.01 * time(&run)
            && run.number("time_us.host_cpu") > 0.5 * time(&run)
    );
    let parts = run.summary["time_us"].as_object().unwrap().values();
    assert_within(
        parts.map(|part| part.as_f64().unwrap()).sum(),
        run.number("fct_us.mean"),
        1e-9,
    );
    assert_no_advice_harms(&case("long-link"), &["fabric.kind=tcp"], &run);
}

#[test]
fn a_slow_output_is_the_bottleneck() {
    let run = simulate(&case("fast-into-slow"), &[]);
    let finding = assert_finding(
        &run,
        0,
        "bottleneck",
        &["s0:2 -> h1:1", "DCQCN cut the rate"],
    );
    assert!(effect(&case("fast-into-slow"), &[], &run, finding) < 0.6);
}

#[test]
fn settings_go_into_the_table_that_overrides_them() {
    let scenario = case("lossy-permutation");
    let settings = ["fault=[]", "fabric.roce.load_balancing=ecmp"];
    let run = simulate(&scenario, &settings);
    let finding = assert_finding(&run, 0, "ecmp-collision", &[]);
    assert_eq!(
        texts(&finding["settings"]),
        ["fabric.roce.load_balancing=adaptive"]
    );
    assert!(effect(&scenario, &settings, &run, finding) < 0.6);
}

const TWO_RACKS: &str = "topology = { kind = 'leaf-spine', leaves = 2, spines = 2, hosts_per_leaf = 4, rate = '100G' }\n";

#[test]
fn a_hosts_own_flows_on_its_link_come_after_what_the_fabric_did() {
    let traffic = "traffic = [{ pattern = 'all-to-all', size = '500KB' }]";
    let run = simulate(&[TWO_RACKS, traffic].concat(), &[]);
    assert_finding(&run, 0, "ecmp-collision", &["spine"]);
    let last = run.summary["findings"].as_array().unwrap().len() - 1;
    assert_finding(&run, last, "bottleneck", &["several flows at once"]);
}

#[test]
fn a_stuck_nic_is_named_before_the_flows_that_it_stopped() {
    let rest = "traffic = [{ pattern = 'permutation', size = '2MB' }]
        fault = [{ kind = 'stuck-nic', host = 'h2', start = '10us' }]";
    let run = simulate(&[TWO_RACKS, rest].concat(), &[]);
    assert_finding(&run, 0, "pause-storm", &["h2"]);
}

#[test]
fn a_lone_flow_that_starts_slowly_meets_no_congestion() {
    let traffic = "traffic = [{ pattern = 'flow', from = 'h0', to = 'h5', size = '4MB' }]";
    let run = simulate(&[TWO_RACKS, traffic].concat(), &["fabric.kind=iwarp"]);
    assert_finding(&run, 0, "no-congestion", &["at no shared link"]);
}

#[test]
fn a_flap_that_costs_nothing_is_not_blamed_for_a_jobs_congestion() {
    let scenario = "topology = {kind = 'leaf-spine', leaves = 4, spines = 2, hosts_per_leaf = 4, rate = '100G'}
        traffic = [{pattern = 'all-to-all', algorithm = 'direct', size = '2MB'}]";
    let flap = "fault=[{kind = 'down', link = 'leaf0 -- spine1', start = '1us', duration = '1us'}]";
    for kind in ["fabric.kind=roce", "fabric.kind=ultra-ethernet", INFINIBAND] {
        let [calm, flapped] =
            [&[kind][..], &[kind, flap]].map(|settings| simulate(scenario, settings));
        assert_eq!(time(&flapped), time(&calm));
        let first = |run: &Run| run.summary["findings"][0]["kind"].clone();
        assert_eq!(first(&flapped), first(&calm), "{kind}");
        let blame = flapped.finding("link-down");
        assert!(
            blame.is_none_or(|finding| !finding.to_string().contains("held up")),
            "{blame:?}"
        );
    }
}

#[test]
fn a_failure_is_put_down_to_the_link_that_stays_down() {
    let scenario = "topology = {kind = 'leaf-spine', leaves = 2, spines = 1, hosts_per_leaf = 4}
        fabric.kind = 'ultra-ethernet'
        traffic = [{pattern = 'incast', size = '200KB'}]
        fault = [{kind = 'down', link = 'leaf1 -- spine0', start = '5us', duration = '200ns'},
            {kind = 'down', link = 'h2', start = '4us'}]";
    let run = simulate(scenario, &[]).ended("failed");
    assert_finding(&run, 0, "link-down", &["The cable of h2", "from 4 us on"]);
}

#[test]
fn flows_that_still_wait_for_their_timeout_are_put_down_to_the_dead_link() {
    let scenario = "time_limit = '3ms'
        topology = {kind = 'leaf-spine', leaves = 2, spines = 2, hosts_per_leaf = 8}
        fabric = {kind = 'infiniband', load_balancing = 'static'}
        traffic = [{pattern = 'all-to-all', size = '40KB'}]
        fault = [{kind = 'down', link = 'h3', start = '6us', duration = '20us'}]";
    let run = simulate(scenario, &[]);
    assert_finding(&run, 1, "link-down", &["The cable of h3"]);
    let cost = run.finding("link-down").unwrap()["cost_us"].as_f64();
    assert!(cost > Some(2900.0), "{cost:?}");
}
