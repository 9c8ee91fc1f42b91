//! Seeded random scenarios over all fabrics, features and faults.
//!
//! `RDMALAB_CASES=3000`, or `=200..300`, picks the seeds. `RDMALAB_SCENARIOS=DIR` has
//! `scenarios_are_accepted_and_cover_every_key` write each to `DIR/SEED.toml`.

mod busy;
mod checks;
mod coverage;
mod draft;
mod fabric;
mod finds;
mod knobs;
mod topology;
mod traffic;
mod training;

use std::ops::Range;

use crate::shared::units::Time;
use crate::simulator::analysis::Outcome;
use crate::simulator::experiment::run_plan;
use crate::simulator::scenario::{Plan, Scenario};
use draft::{Draft, Promise};

fn random_scenario(seed: u64) -> Draft {
    let mut draft = Draft::new(seed);
    draft.sometimes(5, &["trigger_delay = '1ns'", "warm_up = '2us'"]);
    topology::write(&mut draft);
    fabric::write(&mut draft);
    knobs::write(&mut draft);
    traffic::write(&mut draft);
    if draft.is("may livelock") && draft.is("reorders") {
        // Go-back-0 takes reordering for loss, and starts over.
        draft.promise_at_most(Promise::NoDrops);
    }
    if draft.one_in(8) {
        draft.text.insert_str(0, "time_limit = '17us'\n");
        draft.promise_at_most(Promise::NoDrops);
    } else if draft.is("may livelock") && draft.promise < Promise::Finishes {
        draft.text.insert_str(0, "time_limit = '2ms'\n");
    }
    if draft.is("reorders") {
        draft.promise_at_most(Promise::Finishes);
    }
    draft
}

fn plan(text: &str) -> crate::shared::error::Result<Plan> {
    Scenario::from_toml("random", text)?.plan()
}

/// A random scenario's monitor comes last.
fn without_monitor(text: &str) -> &str {
    text.split_once("[[monitor]]")
        .map_or(text, |(rest, _)| rest)
}

fn seeds(default: u64) -> Range<u64> {
    let Ok(cases) = std::env::var("RDMALAB_CASES") else {
        return 0..default;
    };
    let (first, end) = cases.split_once("..").unwrap_or(("0", &cases));
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_scenarios_end_conserve_and_agree_across_engines() {
    let fails = |&seed: &u64| {
        let draft = random_scenario(seed);
        let check =
            || plan(&draft.text).map(|plan| checks::check(&plan, draft.promise, draft.is("stuck")));
        let has_failed = std::panic::catch_unwind(check).is_err();
        if has_failed {
            println!("Seed {seed} failed:\n{}", draft.text);
        }
        has_failed
    };
    let failed: Vec<_> = seeds(100).filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn monitors_change_no_run() {
    let mut compared = 0;
    for seed in seeds(200) {
        let text = random_scenario(seed).text;
        let Some(watched) = plan(&text).ok().filter(|plan| !plan.monitors.is_empty()) else {
            continue;
        };
        let [mut watched, bare] = [watched, plan(without_monitor(&text)).unwrap()]
            .map(|plan| super::simulate(&plan, 1, &Default::default()).unwrap());
        for timeline in &mut watched.timelines {
            timeline.monitored.clear();
            if timeline.is_empty() {
                *timeline = Default::default();
            }
        }
        assert!(watched == bare, "seed {seed}");
        compared += 1;
    }
    assert!(compared * 8 >= seeds(200).count(), "only {compared} ran");
}

/// The flow engine refuses most of these scenarios. It must end on the others, and deliver what packets deliver.
#[test]
fn random_scenarios_at_flow_level_conserve_bytes_and_overfill_no_link() {
    let mut accepted = 0;
    for seed in seeds(1000) {
        let draft = random_scenario(seed);
        let text = without_monitor(&draft.text);
        let zoom = "engine = 'flow'\nzoom = { start = '3us', duration = '10us' }";
        let Ok(planned) = plan(&format!("{zoom}\n{text}")) else {
            continue;
        };
        accepted += 1;
        println!("Seed {seed}");
        let [flows, packets] = [planned, plan(text).unwrap()]
            .map(|plan| run_plan(plan, 1, &Default::default()).unwrap());
        let topology = &flows.plan.topology;
        for end in topology.links.iter().flat_map(|link| link.ends) {
            let room = topology.cable(end).rate.bytes_in(flows.bin_width()) as f32 * 1.001 + 1.0;
            assert!((0..512).all(|bin| flows.sample(end, bin).bytes <= room));
        }
        if packets.summary.outcome == Outcome::Completed
            && flows.plan.faults.changes.is_empty()
            && flows.plan.time_limit == Time::NEVER
        {
            assert_eq!(flows.summary.outcome, Outcome::Completed);
            // Each share of a collective is rounded up to a whole byte.
            let [own, exact] = [&flows, &packets].map(|run| run.summary.bytes_delivered);
            let rounding = 8 * (flows.plan.workload.flows.len() - flows.flows.len()) as u64;
            assert!(
                own.abs_diff(exact) <= rounding + exact / 1000,
                "{own} against {exact}"
            );
        }
    }
    assert!(accepted * 20 >= seeds(1000).count(), "only {accepted} ran");
}
