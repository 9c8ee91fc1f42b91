//! What `explain` measured, for people and for programs.

use std::io::{self, Write};

use maud::{Markup, html};
use serde_json::{Value, json};

use super::FORMAT;
use crate::shared::error::printable;
use crate::shared::report::html as frame;
use crate::shared::report::terminal::{columns, wrap};
use crate::shared::units::counted;
use crate::simulator::experiment::study::{Explanation, Trial, spelled};
use crate::simulator::report::comparison::micros;
use crate::simulator::report::terminal::for_shell;

/// The width of the terminal's longest bar, in characters.
const BAR: f64 = 20.0;

pub(super) fn to_json(result: &Explanation) -> Value {
    let row = |trial: &Trial| {
        if trial.place.is_empty() {
            json!({ "settings": spelled(&trial.settings), "time_us": trial.time_us, "gain_us": trial.gain_us, "finding": trial.kind, "over_seeds": trial.over_seeds })
        } else {
            json!({ "kind": trial.kind, "where": trial.place, "cost_us": trial.gain_us, "time_us": trial.time_us, "over_seeds": trial.over_seeds })
        }
    };
    let rows = |trials: &[Trial]| trials.iter().map(row).collect::<Value>();
    json!({
        "format": FORMAT,
        "scenario": result.name,
        "outcome": result.outcome,
        "time_us": result.time_us,
        "seeds": result.seeds,
        "causes": rows(&result.causes),
        "remedies": rows(&result.remedies),
        "within_noise": rows(&result.within_noise),
        "notes": result.notes,
    })
}

fn label(trial: &Trial) -> String {
    if trial.place.is_empty() {
        spelled(&trial.settings)
            .iter()
            .map(|setting| format!("--set {}", for_shell(setting)))
            .collect::<Vec<_>>()
            .join(" ")
    } else {
        format!("{}: {}", trial.kind, trial.place)
    }
}

fn subtitle(result: &Explanation) -> String {
    match result.seeds {
        1 => {
            "each cause and remedy is measured with one seed, so noise is not told apart".to_owned()
        }
        seeds => format!(
            "each cause and remedy is measured by running again, and {} tell it from noise",
            counted(seeds, "seed")
        ),
    }
}

fn headline(result: &Explanation) -> String {
    let subject = result
        .job
        .as_ref()
        .map_or("The run".to_owned(), |job| format!("The job `{job}`"));
    // The whole network includes the other causes, so one of those says more.
    let costliest = result
        .causes
        .iter()
        .filter(|cause| cause.gain_us.is_none_or(|gain| gain > 0.0))
        .min_by_key(|cause| cause.kind == "network");
    let Some(time) = result.time_us else {
        let cure = costliest.map(|cause| format!(" It does without {}.", label(cause)));
        return format!(
            "{subject} did not finish ({}).{}",
            result.outcome,
            cure.unwrap_or_default()
        );
    };
    let cause = match costliest.and_then(|cause| Some((cause, cause.gain_us?))) {
        Some((cause, gain)) if cause.kind == "network" => {
            format!("The network cost {} of that.", micros(gain))
        }
        Some((cause, gain)) => format!(
            "The costliest cause is {} ({}), which cost {}{}.",
            cause.kind,
            cause.place,
            micros(gain),
            if cause.is_of_some_seeds() {
                " with this seed, though not with all"
            } else {
                ""
            }
        ),
        None => "No fault, neighbour or oversubscription slowed it.".to_owned(),
    };
    format!("{subject} took {}. {cause}", micros(time))
}

fn signed(time: f64) -> String {
    format!(
        "{}{}",
        if time < 0.0 { "-" } else { "" },
        micros(time.abs())
    )
}

/// A trial's gain as a share of the scenario's time.
fn share(result: &Explanation, trial: &Trial) -> Option<f64> {
    Some(trial.gain_us? / result.time_us?)
}

/// The tables of causes and of remedies, each with a header.
fn tables(result: &Explanation) -> impl Iterator<Item = (Vec<Vec<String>>, &[Trial])> {
    let titles = [
        (["Cause", "Cost", "Without it"], &result.causes),
        (["Remedy", "Gain", "With it"], &result.remedies),
    ];
    titles
        .into_iter()
        .filter(|(_, trials)| !trials.is_empty())
        .map(|([name, gain, time], trials)| {
            let row = |trial: &Trial| {
                let spread = trial
                    .over_seeds
                    .and_then(|all| Some(format!("{} ± {}", signed(all.mean), micros(all.ci95?))));
                vec![
                    label(trial),
                    trial.gain_us.map_or("-".to_owned(), signed),
                    share(result, trial)
                        .map_or("-".to_owned(), |share| format!("{:.0}%", 100.0 * share)),
                    trial.time_us.map_or("unfinished".to_owned(), micros),
                    spread.unwrap_or("-".to_owned()),
                ]
            };
            let header = [name, gain, "Share", time, "Over all seeds"]
                .map(String::from)
                .to_vec();
            let mut rows: Vec<Vec<_>> = std::iter::once(header)
                .chain(trials.iter().map(row))
                .collect();
            if result.seeds == 1 {
                rows.iter_mut().for_each(|row| drop(row.pop()));
            }
            (rows, &trials[..])
        })
}

fn remarks(result: &Explanation) -> Vec<String> {
    let quiet: Vec<_> = result.within_noise.iter().map(label).collect();
    let opening = if result.time_us.is_some() {
        "Within the noise of seeds"
    } else {
        "It still does not finish after a change of"
    };
    let remarks = [
        (!quiet.is_empty()).then(|| format!("{opening}: {}.", quiet.join("; "))),
        (result.job.is_none() && !quiet.is_empty()).then(|| {
            "Only the end of the run is measured, so these may still matter to single flows."
                .to_owned()
        }),
        (result.causes.len() > 1)
            .then(|| "Each cause is removed alone, so their costs need not add up.".to_owned()),
        (result.causes.iter())
            .any(|cause| cause.gain_us.is_some_and(|gain| gain < 0.0))
            .then(|| "A negative cost means that the run is slower without it.".to_owned()),
        (result.remedies.iter().any(|remedy| {
            remedy.time_us.is_none() || remedy.gain_us.is_some_and(|gain| gain < 0.0)
        }))
        .then(|| "A remedy with a negative gain, or none, makes this run worse.".to_owned()),
    ];
    remarks
        .into_iter()
        .flatten()
        .chain(result.notes.iter().cloned())
        .collect()
}

pub(super) fn text(result: &Explanation) -> String {
    let mut text = format!(
        "{}: {}\n{}",
        printable(&result.name),
        subtitle(result),
        wrap(&headline(result), "")
    );
    for (mut rows, trials) in tables(result) {
        for (row, trial) in rows[1..].iter_mut().zip(trials) {
            let length = (BAR * share(result, trial).unwrap_or(0.0)).round().max(0.0);
            row.push("#".repeat(length as usize));
        }
        text += &format!("\n{}", columns("", rows));
    }
    let remarks: String = remarks(result)
        .iter()
        .map(|remark| wrap(remark, ""))
        .collect();
    if remarks.is_empty() {
        text
    } else {
        format!("{text}\n{remarks}")
    }
}

/// A bar for each trial: the time that is left, and after it the part that was saved.
fn chart(result: &Explanation) -> Markup {
    let trials = || result.causes.iter().chain(&result.remedies);
    let longest = trials()
        .map(|trial| trial.time_us)
        .chain([result.time_us])
        .flatten()
        .fold(f64::MIN_POSITIVE, f64::max);
    let bar = |name: String, time: Option<f64>, gain: Option<f64>| {
        let (time_us, gain) = (time.unwrap_or(0.0), gain.unwrap_or(0.0));
        let parts = [
            (time_us + gain.min(0.0), 0),
            (gain.max(0.0), 4),
            ((-gain).max(0.0), 3),
        ];
        html! { div.shares.wide {
            span { (printable(&name)) }
            div { @for (part, colour) in parts { i style=(format!("width:{:.3}%;background:var(--line{colour})", 100.0 * part / longest)) {} } }
            span { (time.map_or("unfinished".to_owned(), micros)) }
        } }
    };
    html! { figure {
        figcaption { "The time with one thing changed" }
        (bar("As given".to_owned(), result.time_us, None))
        @for trial in trials() {
            (bar(format!("{} {}", if trial.place.is_empty() { "With" } else { "Without" }, label(trial)), trial.time_us, trial.gain_us))
        }
        div.legend { @for (name, colour) in [("Time", 0), ("Saved", 4), ("Added", 3)] {
            span { i style=(format!("background:var(--line{colour})")) {} (name) }
        } }
    } }
}

pub(super) fn page(result: &Explanation, out: &mut dyn Write) -> io::Result<()> {
    let body = html! {
        p.headline.bad[result.time_us.is_none()] { (printable(&headline(result))) }
        (chart(result))
        @for (rows, trials) in tables(result) {
            h2 { @if trials[0].place.is_empty() { "Remedies" } @else { "Causes" } }
            (frame::table(&rows))
        }
        @for remark in remarks(result) { p.quiet { (printable(&remark)) } }
    };
    frame::page(&result.name, &subtitle(result), &body, out)
}
