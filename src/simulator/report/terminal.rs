//! A run's summary for the terminal.

use serde_json::Value;

use super::comparison::{self, micros};
use super::{jobs, zoom};
use crate::shared::error::printable;
use crate::shared::report::terminal::{table, wrap};
use crate::shared::units::{Bytes, counted, grouped};
use crate::simulator::analysis::jobs::JobResult;
use crate::simulator::analysis::{self, Analysis, Finding, Packets, Statistics, Summary};
use crate::simulator::experiment::Comparison;
use crate::simulator::experiment::sweep::Sweep;
use crate::simulator::workload::Job;
use crate::simulator::workload::program::Activity;

/// The terminal shows at most this many findings. The summary and the report have all.
const MAX_FINDINGS: usize = 6;
const MAX_JOBS: usize = 8;
const MAX_QUEUES: usize = 3;

pub(crate) fn run(run: &Analysis) -> String {
    let summary = &run.summary;
    let mut text = format!(
        "{}: {}\n{}\n",
        printable(&summary.scenario),
        analysis::describe(&run.plan),
        summary.headline()
    );
    text.extend(summary.warm_up_note().map(|note| note + "\n"));
    for (job, result) in run
        .plan
        .workload
        .jobs
        .iter()
        .zip(&summary.jobs)
        .take(MAX_JOBS)
    {
        text += &self::job(summary, job, result);
    }
    if summary.jobs.len() > MAX_JOBS {
        text += &format!(
            "\nThe summary has {}.\n",
            counted(summary.jobs.len() - MAX_JOBS, "more job")
        );
    }
    if summary.flows.measured > 0 {
        let row = |title: &str, statistics: &Statistics, show: fn(f64) -> String| {
            let figures = [
                statistics.min,
                statistics.mean,
                statistics.p50,
                statistics.p99,
                statistics.max,
            ]
            .map(|value| value.map(show).unwrap_or_default());
            [vec![title.to_owned()], figures.to_vec()].concat()
        };
        let header = [
            if summary.jobs.is_empty() { "" } else { "Flows" },
            "min",
            "mean",
            "p50",
            "p99",
            "max",
        ]
        .map(String::from)
        .to_vec();
        let rows = [
            header,
            row("Completion time", &summary.fct_us, micros),
            row("Until delivered", &summary.delivery_us, micros),
            row("Slowdown", &summary.slowdown, |ratio| format!("{ratio:.2}")),
        ];
        text += &format!(
            "\n{}\n\n{}",
            table(rows),
            wrap(&time_shares(summary), "Time     ")
        );
    } else if run.has_packets() || zoom::suggestion(summary).is_some() {
        text.push('\n');
    }
    text.extend(
        summary
            .packets
            .known()
            .map(|counts| wrap(&packets(counts), "Packets  ")),
    );
    if let Some(peak) = summary
        .peak_buffer_bytes
        .filter(|_| run.plan.topology.switches().next().is_some())
    {
        text += &format!("Buffer   at most {} in one switch\n", Bytes(peak));
    }
    let uses_cores = run.record.cpu.iter().any(|cpu| cpu.busiest_core.0 > 0);
    if let Some(cores) = summary.hosts.cpu_cores.filter(|_| uses_cores) {
        text += &format!("CPU      {cores:.2} cores busy, over all hosts\n");
    }
    text.extend(
        zoom::suggestion(summary)
            .map(|(sentence, settings)| wrap(&with_options(&sentence, &settings), "Zoom     ")),
    );
    for (index, acl) in summary.acls.iter().enumerate().take(MAX_FINDINGS) {
        text += &format!(
            "ACL {index:<4} matched {}, {}; dropped {}\n",
            counted(acl.packets, "packet"),
            Bytes(acl.bytes),
            grouped(acl.dropped)
        );
    }
    text += &findings("Findings", &summary.findings);
    if let Some(result) = &summary.zoom {
        text += &format!(
            "\n{}\n{}",
            zoom::title(result),
            wrap(&zoom::agreement(summary, result), "")
        );
        if result.packets.data > 0 {
            text += &wrap(&packets(&result.packets), "Packets  ");
            let rows = zoom::queues(result).into_iter().take(1 + MAX_QUEUES);
            text += &format!("\n{}\n", table(rows));
        }
        text += &findings("Findings in the zoom", &result.findings);
    }
    text
}

fn findings(title: &str, findings: &[Finding]) -> String {
    if findings.is_empty() {
        return String::new();
    }
    let mut text = format!("\n{title}\n");
    for (finding, rank) in findings.iter().zip(1..).take(MAX_FINDINGS) {
        text += &wrap(&finding.message, &format!("{rank:>2}. "));
        if !finding.advice.is_empty() {
            text += &wrap(&with_options(&finding.advice, &finding.settings), "    ");
        }
    }
    if findings.len() > MAX_FINDINGS {
        text += &format!(
            "    {} more are in the report.\n",
            findings.len() - MAX_FINDINGS
        );
    }
    text
}

fn job(summary: &Summary, job: &Job, result: &JobResult) -> String {
    let mut text = format!("\n{}\n", jobs::title(summary, job, result));
    if !job.is_benchmark {
        let figures = jobs::headline(result)
            .into_iter()
            .map(|(name, figure)| format!("{figure} {name}"));
        text += &wrap(&figures.collect::<Vec<_>>().join("; "), "  ");
        let total = result.parts.iter().map(|part| part.1).sum::<f64>();
        let parts = result
            .parts
            .iter()
            .filter(|part| part.1 > 1e-6)
            .map(|&(part, time)| {
                let exposed = if matches!(part, Activity::Compute | Activity::Idle) {
                    ""
                } else {
                    ", exposed"
                };
                vec![
                    format!("  {}{exposed}", jobs::part_name(part)),
                    micros(time),
                    format!("{:.1}%", 100.0 * time / total),
                ]
            });
        text += &format!("{}\n", table(parts));
    }
    let rows = jobs::table(summary, job);
    if !rows.is_empty() {
        // An empty first column makes the sizes right-aligned, like the other figures.
        let rows = rows.into_iter().map(|row| {
            if job.is_benchmark {
                [vec![String::new()], row].concat()
            } else {
                row
            }
        });
        text += &format!(
            "{}{}\n",
            if job.is_benchmark { "" } else { "\n" },
            table(rows)
        );
    }
    text + &format!("It sent {}.\n", jobs::volume(result))
}

/// The verdict, a column for each run, then the first finding of each.
pub(crate) fn comparison(result: &Comparison) -> String {
    let columns = comparison::columns(result);
    let mut text = format!(
        "{}: {}\n",
        printable(&columns[0].run.plan.name),
        comparison::subtitle(&columns)
    );
    text.extend(
        comparison::verdict(&columns)
            .iter()
            .map(|sentence| wrap(sentence, "- ")),
    );
    // Every cell ends in a mark or a space, so that the figures stay aligned.
    let head = |line: usize| {
        std::iter::once(String::new())
            .chain(
                columns
                    .iter()
                    .map(|column| format!("{} ", column.head[line])),
            )
            .collect()
    };
    let mut rows: Vec<Vec<String>> = vec![head(0), head(1)];
    for section in comparison::rows(&columns) {
        for row in section {
            let cells = row
                .cells
                .iter()
                .map(|cell| format!("{}{}", cell.text, if cell.is_best { '*' } else { ' ' }));
            rows.push(std::iter::once(row.title).chain(cells).collect());
        }
        rows.push(vec![String::new()]);
    }
    text += &format!("\n{}\n", table(rows));
    text += &wrap(
        &format!(
            "The best of the completed runs. {}",
            comparison::caveat(&columns)
        ),
        "* ",
    );
    for column in &columns {
        let Some(finding) = column.run.summary.findings.first() else {
            continue;
        };
        text += &format!("\n{}\n{}", column.label, wrap(&finding.message, "    "));
    }
    text
}

/// A row for each combination, then the runs that went wrong.
pub(crate) fn sweep(result: &Sweep) -> String {
    let mut text = format!(
        "{}: {}\n\n{}\n",
        printable(&result.name),
        super::sweep::describe(result),
        table(super::sweep::table(result))
    );
    let best: String = super::sweep::best(result)
        .iter()
        .map(|sentence| wrap(sentence, ""))
        .collect();
    if !best.is_empty() {
        text += &format!("\n{best}");
    }
    let summaries = result.entries.iter().filter_map(|entry| entry.summary());
    let is_rough = |summary: &&Value| {
        summary["findings"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|finding| finding["kind"] == "rough")
    };
    if let count @ 1.. = summaries.filter(is_rough).count() {
        text += &format!(
            "\nThe flow engine's times are rough in {}. `run` says why for each.\n",
            counted(count, "run")
        );
    }
    let failures = super::sweep::failures(result);
    if !failures.is_empty() {
        text += "\nDid not complete\n";
        text.extend(
            failures
                .iter()
                .take(MAX_FINDINGS)
                .map(|(point, reason)| wrap(&format!("{point}: {reason}"), "  - ")),
        );
    }
    if failures.len() > MAX_FINDINGS {
        text += &format!("    and {} more.\n", grouped(failures.len() - MAX_FINDINGS));
    }
    text
}

/// The name of a part of a flow's time, for people.
pub(super) fn part_name(key: &str) -> String {
    key.replace('_', " ").replace("cpu", "CPU")
}

fn time_shares(summary: &Summary) -> String {
    let total = summary.fct_us.mean.unwrap_or(f64::NAN);
    let shares = summary.time_us.iter().map(|(name, part)| {
        (
            part_name(name),
            100.0 * part.as_f64().unwrap_or(0.0) / total,
        )
    });
    shares
        .filter(|(_, share)| *share >= 0.5)
        .map(|(name, share)| format!("{share:.0}% {name}"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn packets(packets: &Packets) -> String {
    let always = [
        (packets.data, "data"),
        (packets.retransmitted, "retransmitted"),
        (packets.dropped, "dropped"),
    ];
    let kinds = [(packets.trimmed, "trimmed"), (packets.ecn_marked, "marked")]
        .into_iter()
        .filter(|(count, _)| *count > 0);
    let things = [
        (packets.cnps, "CNP"),
        (packets.pause_frames, "pause frame"),
        (packets.link_replays, "link replay"),
        (packets.timeouts, "timeout"),
        (packets.flooded, "flooded frame"),
        (packets.arp_requests, "ARP request"),
    ];
    let things = things
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| counted(count, noun));
    always
        .into_iter()
        .chain(kinds)
        .map(|(count, kind)| format!("{} {kind}", grouped(count)))
        .chain(things)
        .collect::<Vec<_>>()
        .join(", ")
}

/// A setting as a shell takes it. Some shells read brackets as a pattern.
pub(super) fn for_shell(setting: &str) -> String {
    if setting.contains('[') {
        format!("'{setting}'")
    } else {
        setting.to_owned()
    }
}

fn with_options(advice: &str, settings: &[String]) -> String {
    // A no-break space keeps each option on one line; `wrap` turns it back.
    let options: String = settings
        .iter()
        .map(|setting| format!(" --set\u{a0}{}", for_shell(setting)))
        .collect();
    if options.is_empty() {
        advice.to_owned()
    } else {
        format!("{advice} Try{options}")
    }
}
