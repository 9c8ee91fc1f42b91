//! `explain` against the runs that a user would make by hand.

use serde_json::{Value, json};

use super::{case, texts, time};
use crate::support::{Lab, assert_within, simulate};

fn explain(lab: &Lab, scenario: &str, options: &[&str]) -> Value {
    let arguments = [&["explain", "s.toml", "--json", "--out", "out"], options].concat();
    lab.write("s.toml", scenario).rdmalab(&arguments).json()
}

#[track_caller]
fn cause<'v>(result: &'v Value, kind: &str) -> &'v Value {
    let mut causes = result["causes"].as_array().unwrap().iter();
    causes
        .find(|cause| cause["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind} in {result:#}"))
}

#[test]
fn the_slow_link_of_the_training_example_costs_the_difference_between_the_two_runs() {
    let result = Lab::new()
        .rdmalab(&["explain", "training", "--seeds", "1", "--json"])
        .with_status(0)
        .json();
    let [slow, healthy] = [&[][..], &["fault=[]"]].map(|settings| simulate("training", settings));
    let link = cause(&result, "degraded-link");
    assert_eq!(
        (&result["time_us"], &link["where"]),
        (&json!(time(&slow)), &json!("h21 -- leaf*"))
    );
    assert_within(
        link["cost_us"].as_f64().unwrap(),
        time(&slow) - time(&healthy),
        1e-9,
    );
    // Without the network there is still the compute.
    let compute = slow.summary["jobs"][0]["compute_us"].as_f64().unwrap();
    assert!(
        (compute..time(&healthy)).contains(&cause(&result, "network")["time_us"].as_f64().unwrap())
    );
    // A finding gives no time that could be taken for that cost.
    for finding in slow.summary["findings"].as_array().unwrap() {
        assert!(
            !finding["message"].as_str().unwrap().contains(" ms"),
            "{finding}"
        );
    }
}

const CROWDED: &str =
    "topology = { kind = 'leaf-spine', leaves = 2, spines = 2, hosts_per_leaf = 8, rate = '100G' }
fabric = { load_balancing = 'adaptive' }
fault = [{ kind = 'degrade', link = 'h15 -- leaf*', factor = 0.5, start = '1s' }]
[[traffic]]
pattern = 'all-to-all'
algorithm = 'direct'
size = '1MiB'
hosts = ['h0', 'h1', 'h2', 'h3', 'h4', 'h5', 'h8', 'h9', 'h10', 'h11', 'h12', 'h13']
[[traffic]]
pattern = 'incast'
to = 'h0'
size = '300KB'
";

#[test]
fn suspects_and_remedies_are_measured_and_those_without_effect_left_out() {
    let lab = Lab::new();
    let result = explain(&lab, CROWDED, &["--seeds", "3"]);
    let own = time(&simulate(CROWDED, &[]));
    let alone = time(&simulate(
        CROWDED.rsplit_once("[[traffic]]").unwrap().0,
        &[],
    ));
    assert_within(
        cause(&result, "neighbour")["cost_us"].as_f64().unwrap(),
        own - alone,
        1e-9,
    );
    assert_eq!(result["within_noise"][0]["kind"], "degraded-link");
    let costs: Vec<_> = result["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| cause["cost_us"].as_f64())
        .collect();
    assert!(
        costs.len() >= 2 && costs.is_sorted_by(|a, b| a >= b),
        "{result:#}"
    );
    assert!(
        lab.read("out/report.html")
            .contains("Without neighbour: the incast of traffic.1")
    );

    let alone = CROWDED.rsplit_once("[[traffic]]").unwrap().0;
    let result = explain(&Lab::new(), alone, &["--seeds", "3"]);
    assert_eq!(
        cause(&result, "oversubscription")["where"],
        "the uplinks, at 4:1"
    );
    let remedy = &result["remedies"][0];
    assert_eq!(
        remedy["time_us"],
        json!(time(&simulate(alone, &texts(&remedy["settings"]))))
    );
}

#[test]
fn it_resumes_and_does_not_depend_on_threads() {
    let (lab, scenario) = (Lab::new(), case("slow-uplink"));
    let options = ["--set", "fabric.kind=infiniband", "--seeds", "2"];
    let first = explain(
        &lab,
        &scenario,
        &[&options[..], &["--threads", "1"]].concat(),
    );
    assert_eq!(
        first,
        explain(
            &Lab::new(),
            &scenario,
            &[&options[..], &["--threads", "3"]].concat()
        )
    );
    let again = lab.rdmalab(&[&["explain", "s.toml", "--out", "out"], &options[..]].concat());
    assert!(again.with_status(0).stdout.contains("(0 run, "));
}

#[test]
fn a_run_that_fails_is_explained_by_what_lets_it_finish() {
    let scenario = "topology = { kind = 'star', hosts = 2 }\ntraffic = [{ pattern = 'flow', from = 'h0', to = 'h1', size = '1MB' }]
        fault = [{ kind = 'down', link = 'h1 -- s0', start = '5us' }]";
    let lab = Lab::new();
    let output = lab
        .write("s.toml", scenario)
        .rdmalab(&["explain", "s.toml", "--json"]);
    let result = output.with_status(1).json();
    let link = cause(&result, "link-down");
    assert!(
        result["time_us"].is_null() && link["cost_us"].is_null() && link["time_us"].is_number()
    );
}

#[test]
fn a_later_job_stays_in_place_when_an_earlier_one_is_removed() {
    let job = "{ pattern = 'all-reduce', ranks = 4, size = '1MB', placement = 'spread' }";
    let scenario = format!(
        "topology = {{ kind = 'leaf-spine', leaves = 4, spines = 1, hosts_per_leaf = 3 }}\ntraffic = [{job}, {job}, {job}]"
    );
    let result = explain(&Lab::new(), &scenario, &["--seeds", "1"]);
    assert_eq!(result["notes"], json!([]));
    assert!(cause(&result, "neighbour")["cost_us"].as_f64() > Some(0.0));
}

#[test]
fn faults_that_hide_each_other_are_measured_together() {
    let scenario = "topology = { kind = 'star', hosts = 4, rate = '100G' }
        traffic = [{ pattern = 'flow', from = 'h0', to = 'h1', size = '1MB' }, { pattern = 'flow', from = 'h2', to = 'h3', size = '1MB' }]
        fault = [{ kind = 'degrade', link = 'h0 -- s0', factor = 0.2 }, { kind = 'degrade', link = 'h2 -- s0', factor = 0.2 }]";
    let result = explain(&Lab::new(), scenario, &["--seeds", "2"]);
    assert_eq!(result["causes"].as_array().unwrap().len(), 1);
    assert_eq!(
        cause(&result, "faults")["time_us"],
        json!(time(&simulate(scenario, &["fault=[]"])))
    );
}

#[test]
fn a_degraded_uplink_keeps_its_rate_when_oversubscription_is_removed() {
    let [by_factor, by_rate] = ["factor = 0.1", "rate = '10G'"].map(|measure| {
        let scenario = format!(
            "topology = {{ kind = 'leaf-spine', leaves = 2, spines = 2, hosts_per_leaf = 4, rate = '100G' }}
            traffic = [{{ pattern = 'permutation', size = '1MB' }}]
            fault = [{{ kind = 'degrade', link = 'leaf0 -- spine1', {measure} }}]"
        );
        explain(&Lab::new(), &scenario, &["--seeds", "1"])
    });
    assert_eq!(by_factor, by_rate);
}
