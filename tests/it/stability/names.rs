//! The names of commands, options, scenario keys, JSON keys, CSV columns and metrics.
//!
//! With `RDMALAB_RECORD=1` these tests add new names to the lists in `tests/stored`. They never remove one.

use std::collections::BTreeSet;

use serde_json::Value;

use super::stored;
use crate::support::Lab;

type Names = BTreeSet<String>;

#[track_caller]
fn assert_none_lost(list: &str, present: &Names) {
    let recorded: Names = std::fs::read_to_string(stored(list))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect();
    assert!(recorded.len() > 20, "{list} is all but empty");
    if std::env::var_os("RDMALAB_RECORD").is_some() {
        let all: String = recorded
            .union(present)
            .map(|name| format!("{name}\n"))
            .collect();
        std::fs::write(stored(list), all).unwrap();
    } else {
        // What `perf` reports depends on timing.
        let new: Vec<_> = present
            .difference(&recorded)
            .filter(|name| !name.contains("perf"))
            .collect();
        assert!(
            new.is_empty(),
            "if these are to stay for good, run with RDMALAB_RECORD=1: {new:#?}"
        );
    }

    // These commands do not exist elsewhere.
    let is_here = |name: &&String| {
        cfg!(target_os = "linux") || !(name.contains("perf") || name.contains("exec"))
    };
    let lost: Vec<_> = recorded.difference(present).filter(is_here).collect();
    assert!(lost.is_empty(), "users rely on these: {lost:#?}");
}

fn read_help(lab: &Lab, command: &[&str], names: &mut Names) {
    let help = lab
        .rdmalab(&[command, &["-h"]].concat())
        .with_status(0)
        .stdout;
    let title = [&["rdmalab"], command].concat().join(" ");
    let (mut section, mut operands, mut entries) = ("", 0, Vec::<(&str, String)>::new());
    for line in help.lines() {
        match line.len() - line.trim_start().len() {
            0 => section = line,
            2 | 6 => entries.push((section, line.trim().to_owned())),
            _ => entries
                .last_mut()
                .into_iter()
                .for_each(|(_, entry)| *entry += &format!(" {}", line.trim())),
        }
    }
    for (section, entry) in &entries {
        let head = entry.split("  ").next().unwrap();
        let subjects = match *section {
            "Commands:" if head == "help" => continue,
            "Commands:" => {
                read_help(lab, &[command, &[head]].concat(), names);
                continue;
            }
            "Arguments:" => {
                operands += 1;
                vec![format!("operand {operands}")]
            }
            _ => {
                let flags = head
                    .split([' ', ','])
                    .take_while(|word| !word.starts_with(['<', '[']));
                let values =
                    " VALUE".repeat(head.split(' ').filter(|word| word.starts_with('<')).count());
                flags
                    .filter(|word| word.starts_with('-'))
                    .map(|flag| format!("{flag}{values}"))
                    .collect()
            }
        };
        let choices = entry
            .split_once("[possible values: ")
            .and_then(|(_, rest)| rest.split(']').next());
        for subject in subjects {
            let choices = choices.into_iter().flat_map(|choices| choices.split(", "));
            names.extend(choices.map(|choice| format!("{title} {subject} = {choice}")));
            names.insert(format!("{title} {subject}"));
        }
    }
    names.insert(title);
}

#[test]
fn commands_and_options_stay() {
    let (lab, mut names) = (Lab::new(), Names::new());
    read_help(&lab, &[], &mut names);
    let examples = lab.rdmalab(&["example"]).with_status(0).stdout;
    let examples = examples
        .lines()
        .filter_map(|line| line.split_once("  "))
        .filter(|(name, _)| !name.is_empty());
    names.extend(examples.map(|(name, _)| format!("rdmalab example {name}")));
    assert_none_lost("commands.txt", &names);
}

#[test]
fn scenario_keys_and_their_choices_stay() {
    let page = Lab::new()
        .rdmalab(&["schema", "--markdown"])
        .with_status(0)
        .stdout;
    let (mut table, mut names) = (String::new(), Names::new());
    for line in page.lines() {
        if let Some(header) = line.strip_prefix("## `") {
            table = format!("{}.", header.trim_matches(['[', ']', '`']));
        } else if let [key, values, ..] = line
            .strip_prefix("| `")
            .unwrap_or("")
            .split(" | ")
            .collect::<Vec<_>>()[..]
        {
            names.extend(
                values
                    .split(", ")
                    .map(|value| format!("{table}{} = {value}", key.trim_end_matches('`'))),
            );
        }
    }
    assert_none_lost("scenario-keys.txt", &names);
}

/// The path and type of every value that is not null, and the words that scripts match on.
pub(super) fn json_paths(path: &str, value: &Value, names: &mut Names) {
    let kind = match value {
        Value::Null => return names.extend([path.to_owned()]),
        Value::Object(map) => {
            return map
                .iter()
                .for_each(|(key, value)| json_paths(&format!("{path}.{key}"), value, names));
        }
        Value::Array(items) => {
            names.insert(path.to_owned());
            return items
                .iter()
                .for_each(|item| json_paths(&format!("{path}[]"), item, names));
        }
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(word) => {
            let is_matched_on = [".kind", ".outcome", ".verdict"]
                .iter()
                .any(|key| path.ends_with(key));
            names.extend(is_matched_on.then(|| format!("{path} = {word}")));
            "string"
        }
    };
    names.extend([path.to_owned(), format!("{path}: {kind}")]);
}

/// These fill the lists and optional parts, and use the choices that `--help` does not list as such.
/// Words before the first `|` name the document.
const JSON_COMMANDS: &str = "\
    run|run tests/stored/1/scenario.toml --out run
    run|run ring-deadlock
    run|run training --set topology.servers=4 --set traffic.0.parameters=8e6 --set traffic.0.tokens=64
    run|run victim
    run|run headroom
    run|run pause-storm
    run|run spanning-tree
    run|run arp-flood
    run|run uet-mismatch
    run|run long-link
    run|run lossy --set traffic.0.size=1MB
    run|run permutation
    run|run slow-uplink
    run|run tests/cases/findings/checkpoint.toml --set traffic.0.size=16MiB --set traffic.1.size=1MB
    run|run tests/cases/findings/flap.toml --set traffic.0.size=16MiB --set fault.0.start=30us
    run|run tests/cases/findings/oversubscribed.toml --set traffic.0.pxn=false --set traffic.0.size=1MiB
    run|run tests/cases/findings/late-receive.toml
    explain|explain tests/cases/findings/flap.toml --set traffic.0.size=16MiB --set fault.0.start=30us --seeds 2 --out explain
    tune|tune permutation --runs 10 --out tune
    run|run small-message --set monitor.0.link=h0 --out monitored
    check|check incast
    compare|compare small-message --fabrics infiniband,roce,ultra-ethernet,iwarp,tcp
    compare|compare small-message
    sweep|sweep small-message --vary fabric.mtu=1,1024 --seeds 2 --out sweep
    decode|decode run/h1.pcap --frames
    run|run small-message --set fabric.kind=infiniband --capture h0 --out ib
    decode|decode ib/h0_1-s0_1.pcap --frames
    run|run small-message --set fabric.kind=ultra-ethernet --capture h0 --out uet
    decode|decode uet/h0_1-s0_1.pcap --frames
    fabric check|fabric check examples/dumps/cluster.ibnetdiscover.txt --fail spine1
    fabric check|fabric check examples/dumps/ring.net --engine minhop
    fabric check|fabric check examples/dumps/ring.net --engine auto
    fabric check|fabric check examples/dumps/ring.net --engine updn
    fabric check|fabric check examples/dumps/ring.net --engine acyclic
    fabric check|fabric check examples/dumps/cluster.ibnetdiscover.txt --engine ftree
    switch check|switch check examples/switch/config_db.json examples/switch/mlnx_qos.txt
    switch headroom|switch headroom --rate 400G --cable 40m
    link rate|link rate HDR100
    link fec|link fec --ber 2e-3 --monte-carlo 10
    link fec|link fec --target 1e-15 --code rs528
    link fec|link fec --target 1e-15 --code rs544
    link fec|link fec --target 1e-15 --code rs271
    link fec|link fec --target 1e-15 --code rs272
    link train|link train --dead-lane 3
    link budget|link budget examples/budgets/nearly-full.toml
    link limits|link limits examples/budgets/draft.toml examples/budgets/final.toml examples/budgets/bought-to-the-draft.toml
    link eye|link eye
    doctor|doctor examples/readings/host.txt --prometheus links.prom
    doctor|doctor examples/readings/decay-before.txt examples/readings/decay-after.txt --prometheus decay.prom
    doctor --trend|doctor --ledger tests/stored/1/ledger.jsonl --trend
    doctor --end-a|doctor --end-a examples/readings/accept-a-before.txt examples/readings/accept-a-after.txt \
        --end-b examples/readings/accept-b-before.txt examples/readings/accept-b-after.txt
    perf|perf pingpong --loopback --transport iwarp -n 2 --capture perf.pcap
    decode (perf)|decode perf.pcap";

#[test]
fn json_keys_csv_columns_and_metrics_stay() {
    let (lab, mut keys, mut columns) = (Lab::new(), Names::new(), Names::new());
    lab.copy("examples", "examples")
        .copy("tests/cases/findings", "tests/cases/findings")
        .copy("tests/stored", "tests/stored");
    for line in JSON_COMMANDS
        .lines()
        .filter(|line| cfg!(target_os = "linux") || !line.contains("perf"))
    {
        let (title, command) = line.trim().split_once('|').unwrap();
        let document = lab
            .rdmalab(&command.split(' ').chain(["--json"]).collect::<Vec<_>>())
            .json();
        assert_eq!(document["format"], 1, "{command}");
        json_paths(&format!("{title} "), &document, &mut keys);
    }
    // A summary is recorded once, under `run`.
    keys.retain(|key| !key.contains(".runs[].summary.") || key.contains(".summary.digest"));
    assert_none_lost("json-keys.txt", &keys);

    for file in [
        "run/flows.csv",
        "run/ports.csv",
        "run/timeline.csv",
        "monitored/monitor.csv",
        "sweep/sweep.csv",
        "sweep/sizes.csv",
        "sweep/runs.csv",
    ] {
        let text = lab.read(file);
        let header = text.lines().next().unwrap().split(',').zip(1..);
        columns.extend(header.map(|(column, place)| format!("{file} {place:02} {column}")));
    }
    let metrics = lab.read("links.prom") + &lab.read("decay.prom");
    columns.extend(
        metrics
            .lines()
            .filter_map(|line| Some(format!("metric {}", line.strip_prefix("# TYPE ")?))),
    );
    assert_none_lost("columns.txt", &columns);
}
