//! The random scenarios must use every key of the reference, so that a new one cannot be forgotten.

use std::collections::BTreeSet;
use std::path::Path;

use toml::Value;

use super::{Promise, plan, random_scenario, seeds};
use crate::simulator::scenario::reference;

/// Keys and tables that name a file, belong to a trace, or only stand for other keys.
const KEYS_LEFT_OUT: &str = "format engine zoom variant topology.file topology.routes fabric.switch_config \
    fabric.switch_port fabric.infiniband fabric.roce fabric.ultra-ethernet fabric.iwarp fabric.tcp traffic.file \
    traffic.groups traffic.replicate traffic.control_dependencies traffic.scale traffic.model fault.budget capture.file";

/// The keys each of whose choices must come up too.
const KEYS_WITH_CHOICES: &str = "topology.kind fabric.kind fabric.flow_control fabric.congestion_control \
    fabric.load_balancing fabric.routing fabric.switching fabric.recovery fabric.buffer.mode fabric.uet.delivery \
    traffic.pattern traffic.operation traffic.algorithm traffic.sharding traffic.expert_exchange fault.kind";

/// Defaults that are never spelled out, and choices that need a file or a program.
const CHOICES_LEFT_OUT: [&str; 6] = ["routed", "ring", "custom", "chakra", "goal", "simai"];

/// Notes each dotted key below `key`, and as `KEY=WORD` each word that one is set to.
fn note_keys(key: &str, value: &Value, seen: &mut BTreeSet<String>) {
    match value {
        Value::Table(table) => {
            for (name, value) in table {
                note_keys(format!("{key}.{name}").trim_start_matches('.'), value, seen);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| note_keys(key, item, seen)),
        Value::String(word) => drop(seen.insert(format!("{key}={word}"))),
        _ => {}
    }
    seen.insert(key.to_owned());
}

/// The keys and choices of the reference, in the form of [`note_keys`].
fn wanted() -> Vec<String> {
    let mut wanted = Vec::new();
    let mut table = String::new();
    for line in reference::markdown().lines() {
        if let Some(heading) = line.strip_prefix("## `") {
            table = format!("{}.", heading.trim_matches(['`', '[', ']']));
        }
        let Some((name, rest)) = line
            .strip_prefix("| `")
            .and_then(|row| row.split_once("` | "))
        else {
            continue;
        };
        let key = format!("{table}{name}");
        let is_left_out = |other| key == other || table.strip_suffix('.') == Some(other);
        if KEYS_LEFT_OUT.split(' ').any(is_left_out) {
            continue;
        }
        if KEYS_WITH_CHOICES.split(' ').any(|other| key == other) {
            let choices = rest.split(" |").next().unwrap().split(", ");
            let choices = choices
                .map(|word| word.trim_matches('`'))
                .filter(|word| key == "topology.kind" || !CHOICES_LEFT_OUT.contains(word));
            wanted.extend(choices.map(|word| format!("{key}={word}")));
        }
        wanted.push(key);
    }
    wanted
}

#[test]
fn scenarios_are_accepted_and_cover_every_key() {
    let folder = std::env::var_os("RDMALAB_SCENARIOS");
    let mut seen = BTreeSet::new();
    let mut refusals = Vec::new();
    let mut lossless = 0;
    let seeds = seeds(1500);
    for seed in seeds.clone() {
        let draft = random_scenario(seed);
        if let Err(error) = plan(&draft.text) {
            refusals.push(format!("{seed}: {error}"));
            continue;
        }
        if let Some(folder) = &folder {
            std::fs::create_dir_all(folder).unwrap();
            std::fs::write(Path::new(folder).join(format!("{seed}.toml")), &draft.text).unwrap();
        }
        lossless += usize::from(draft.promise >= Promise::NoDrops);
        note_keys("", &Value::Table(draft.text.parse().unwrap()), &mut seen);
    }
    assert!(
        refusals.len() * 50 <= seeds.clone().count(),
        "{}",
        refusals.join("\n")
    );
    assert!(
        lossless * 5 >= seeds.count(),
        "only {lossless} are lossless"
    );
    let mut missing = wanted();
    assert!(missing.len() > 400, "the reference has another form");
    missing.retain(|key| !seen.contains(key));
    assert!(missing.is_empty(), "no scenario has {missing:?}");
}
