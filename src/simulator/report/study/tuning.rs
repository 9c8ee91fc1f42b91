//! What `tune` found, for people and for programs.

use std::io::{self, Write};

use maud::html;
use serde_json::{Value, json};

use super::{FORMAT, adapter, sonic};
use crate::shared::error::printable;
use crate::shared::report::html as frame;
use crate::shared::report::terminal::{columns, table, wrap};
use crate::shared::units::{counted, grouped};
use crate::simulator::analysis::{self, ConfidenceInterval};
use crate::simulator::experiment::study::{Goal, Tuning, Verdict, spelled};
use crate::simulator::report::comparison::micros;
use crate::simulator::scenario::fabric::Kind;

const CAUTION: &str =
    "These settings come from a model. Try them on a few switches and hosts first.";

/// The files that put the tuned settings to use, and what they cannot hold.
pub(super) struct Deployment {
    pub files: Vec<(&'static str, String)>,
    notes: Vec<String>,
}

impl Deployment {
    pub fn new(result: &Tuning) -> Self {
        let (plan, mut notes) = (&result.tuned, Vec::new());
        let mut files = vec![("tuned.toml", plan.resolved())];
        if plan.fabric.kind == Kind::Roce {
            files.extend([
                (
                    "config_db.json",
                    sonic::fragment(plan, &result.ports, &mut notes),
                ),
                ("nic.sh", adapter::script(plan, &mut notes)),
                ("nccl.env", adapter::nccl_variables(plan)),
            ]);
            let is_written = |key: &str| {
                let parts = [
                    "ecn.",
                    "pfc.",
                    "dcqcn.",
                    "queue_pair.c",
                    "load_balancing",
                    "flow_control",
                ];
                key.starts_with("fabric.") && parts.iter().any(|part| key.contains(part))
            };
            let others = result.settings.iter().filter(|(key, _)| !is_written(key));
            notes.extend(others.map(|(key, _)| format!("Only tuned.toml has {key}.")));
            notes.push(CAUTION.to_owned());
        }
        Self { files, notes }
    }
}

pub(super) fn to_json(result: &Tuning) -> Value {
    let deployment = Deployment::new(result);
    let history = result
        .history
        .iter()
        .map(|(settings, figures)| json!({ "settings": spelled(settings), "figures": figures }));
    json!({
        "format": FORMAT,
        "scenario": result.start.name,
        "goal": result.goal,
        "verdict": result.verdict,
        "before_us": result.before.time_us,
        "after_us": result.after.time_us,
        "settings": spelled(&result.settings),
        "before": result.before,
        "after": result.after,
        "limits": { "pause_frames": result.max_pauses, "drops": result.max_drops },
        "confirmation": result.confirmation,
        "runs": result.runs,
        "searched": result.searched,
        "files": deployment.files.iter().map(|(name, _)| *name).collect::<Value>(),
        "notes": deployment.notes,
        "history": history.collect::<Value>(),
    })
}

fn show(goal: Goal, value: Option<f64>) -> String {
    value.map_or("unfinished".to_owned(), |value| match goal {
        Goal::Time => micros(value),
        Goal::Tail => format!("{value:.2}"),
    })
}

fn goal_name(result: &Tuning) -> String {
    match (result.goal, result.start.workload.jobs.first()) {
        (Goal::Tail, _) => "The p99 slowdown".to_owned(),
        (Goal::Time, Some(job)) => format!("The time of `{}`", job.name),
        (Goal::Time, None) => "The time of the run".to_owned(),
    }
}

fn verdict(result: &Tuning) -> Vec<String> {
    let [before, after] = [&result.before, &result.after]
        .map(|figures| show(result.goal, figures.of_goal(result.goal)));
    let tried = counted(result.history.len() - 1, "candidate");
    let first = match result.verdict {
        Verdict::Improved => format!(
            "{} went from {before} to {after}, with the best of {tried}.",
            goal_name(result)
        ),
        _ if !result.after.is_within_limits && result.confirmation.is_none() => {
            format!(
                "Neither the start nor any of {tried} finished within the limits, so nothing is changed."
            )
        }
        Verdict::NothingBetter => {
            format!("Nothing beats the start: none of {tried} did better than {before}.")
        }
        Verdict::NotConfirmed => format!(
            "Nothing beats the start: the best of {tried} did not hold up on fresh seeds, so nothing is changed."
        ),
    };
    let fresh = result.confirmation.as_ref().map(|runs| {
        let mean = |values: &[Option<f64>]| {
            let values: Option<Vec<_>> = values.iter().copied().collect();
            show(
                result.goal,
                values.and_then(|values| Some(ConfidenceInterval::of(&values)?.mean)),
            )
        };
        format!(
            "On {} the mean is {} at the start, and {} with that candidate.",
            counted(runs.seeds.len(), "fresh seed"),
            mean(&runs.before),
            mean(&runs.after)
        )
    });
    std::iter::once(first).chain(fresh).collect()
}

fn figures(result: &Tuning) -> Vec<Vec<String>> {
    let both = [&result.before, &result.after];
    let row = |title: &str, cells: [String; 2], limit: Option<u64>| {
        [
            vec![title.to_owned()],
            cells.to_vec(),
            vec![limit.map(grouped).unwrap_or_default()],
        ]
        .concat()
    };
    let has_packets = result.start.engine == crate::simulator::scenario::Engine::Packet;
    let rows = [
        Some(
            ["", "Start", "Tuned", if has_packets { "Limit" } else { "" }]
                .map(String::from)
                .to_vec(),
        ),
        Some(row(
            "Time",
            both.map(|figures| show(Goal::Time, figures.time_us)),
            None,
        )),
        (result.after.slowdown_p99).map(|_| {
            row(
                "p99 slowdown",
                both.map(|figures| show(Goal::Tail, figures.slowdown_p99)),
                None,
            )
        }),
        has_packets.then(|| {
            row(
                "Pause frames",
                both.map(|figures| grouped(figures.pause_frames)),
                result.max_pauses,
            )
        }),
        has_packets.then(|| {
            row(
                "Drops",
                both.map(|figures| grouped(figures.drops)),
                Some(result.max_drops),
            )
        }),
    ];
    rows.into_iter().flatten().collect()
}

/// Each changed key with its value before and after, both in the scenario's own spelling.
fn changes(result: &Tuning) -> Vec<Vec<String>> {
    let row = |(key, value): &(String, String)| {
        let [old, new] = [&result.start, &result.tuned].map(|plan| {
            let value = plan.value(key)?;
            // A threshold may be a time before and bytes after.
            let is_threshold = key.ends_with("ecn.kmin") || key.ends_with("ecn.kmax");
            let depth = if key.ends_with("kmin") {
                plan.fabric.ecn.kmin
            } else {
                plan.fabric.ecn.kmax
            };
            Some(match value.as_str() {
                _ if is_threshold => {
                    crate::shared::units::Bytes(depth.at(plan.host_port_rate())).to_string()
                }
                Some(text) => text.to_owned(),
                None => value.to_string(),
            })
        });
        vec![
            key.clone(),
            old.unwrap_or("-".to_owned()),
            new.unwrap_or(value.clone()),
        ]
    };
    let header = ["Setting", "Start", "Tuned"].map(String::from).to_vec();
    std::iter::once(header)
        .chain(result.settings.iter().map(row))
        .collect()
}

pub(super) fn text(result: &Tuning) -> String {
    let deployment = Deployment::new(result);
    let mut text = format!(
        "{}: {}\n",
        printable(&result.start.name),
        analysis::describe(&result.start)
    );
    text += &wrap(&verdict(result).join(" "), "");
    if result.verdict == Verdict::Improved {
        text += &format!(
            "\n{}\n\n{}",
            table(figures(result)),
            columns("", changes(result))
        );
    }
    let names: Vec<_> = deployment.files.iter().map(|(name, _)| *name).collect();
    let whose = if result.settings.is_empty() {
        "The start's settings"
    } else {
        "The settings"
    };
    text += &format!("\n{whose} are in {}.\n", names.join(", "));
    text.extend(deployment.notes.iter().map(|note| wrap(note, "")));
    text
}

pub(super) fn page(result: &Tuning, out: &mut dyn Write) -> io::Result<()> {
    let deployment = Deployment::new(result);
    let values = |is_within: bool| {
        let runs = result
            .history
            .iter()
            .zip(1..)
            .filter(move |((_, figures), _)| figures.is_within_limits == is_within);
        runs.filter_map(|((_, figures), run): (_, u32)| Some((run, figures.of_goal(result.goal)?)))
    };
    let so_far = values(true).scan(f64::INFINITY, |best, (run, value)| {
        *best = value.min(*best);
        Some((run, *best))
    });
    let lines = [
        ("Each run", values(true).collect::<Vec<_>>()),
        ("Beyond the limits", values(false).collect()),
        ("Best so far", so_far.collect()),
    ];
    let lines = lines.into_iter().filter(|(_, points)| !points.is_empty());
    let lines: Vec<_> = lines
        .map(|(name, points)| json!({ "name": name, "points": points }))
        .collect();
    let chart = json!({
        "x": { "label": "Run" },
        "y": { "label": if result.goal == Goal::Time { "Time (µs)" } else { "p99 slowdown" }, "log": true },
        "style": "marks",
        "lines": lines,
    });
    let body = html! {
        div.headline.verdict.bad[!result.after.is_within_limits] { @for sentence in verdict(result) { p { (printable(&sentence)) } } }
        div.grid {
            (frame::table(&figures(result)))
            @if !result.settings.is_empty() { (frame::table(&changes(result))) }
        }
        @if !lines.is_empty() { (frame::figure("chart", "The search", "The first run is the start.", &chart)) }
        h2 { "Files" }
        @for note in &deployment.notes { p { (printable(note)) } }
        ol.findings { @for (name, content) in &deployment.files {
            li { details { summary { (name) } pre { (content) } } }
        } }
    };
    frame::page(
        &result.start.name,
        &analysis::describe(&result.start),
        &body,
        out,
    )
}
