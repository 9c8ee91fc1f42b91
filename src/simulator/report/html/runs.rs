//! The pages of `run` and `compare`.

use std::io::{self, Write};

use maud::{Markup, html};

use super::jobs::jobs;
use super::map::{Metric, map};
use super::{charts, page, table, tiles};
use crate::shared::error::printable;
use crate::shared::units::{Bytes, Span, grouped};
use crate::simulator::analysis::{
    self, Analysis, Breakdown, Finding, Materials, Outcome, Packets, Series,
};
use crate::simulator::experiment::Comparison;
use crate::simulator::report::comparison::{self, Column, Row, micros};
use crate::simulator::report::terminal::{for_shell, part_name};
use crate::simulator::report::{materials, zoom};

/// This many runs fit side by side on the page.
const MAX_COLUMNS: usize = 8;

pub(crate) fn run(run: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let (summary, runs) = (&run.summary, &[Column::of_fabric(run)]);
    let or_dash = |figure: Option<String>| figure.unwrap_or_else(|| "-".to_owned());
    let figures = [
        (
            "Mean completion time",
            or_dash(summary.fct_us.mean.map(micros)),
        ),
        (
            "p99 completion time",
            or_dash(summary.fct_us.p99.map(micros)),
        ),
        (
            "Mean slowdown",
            or_dash(summary.slowdown.mean.map(|ratio| format!("{ratio:.2}"))),
        ),
        (
            "p99 slowdown",
            or_dash(summary.slowdown.p99.map(|ratio| format!("{ratio:.2}"))),
        ),
    ];
    let mut figures = Vec::from_iter(figures.into_iter().filter(|_| summary.flows.total > 0));
    if let Some((packets, buffer)) = summary.packets.known().zip(summary.peak_buffer_bytes) {
        figures.extend(packet_tiles(packets, buffer));
    }
    let body = html! {
        (headline(run))
        @if !figures.is_empty() { (tiles(&figures)) }
        @if !summary.findings.is_empty() {
            h2 { "Findings" }
            (findings(&summary.findings))
        }
        (jobs(run))
        @if summary.flows.measured > 0 {
            h2 { "Flows" }
            (time_shares(runs))
            (charts::completion(runs))
        }
        h2 { "Fabric" }
        (fabric(run))
        h2 { "Timelines" }
        (charts::timelines(&runs[0]))
        (zoomed(&runs[0]))
        (bill_of_materials(&Materials::new(&run.plan)))
        p.quiet { "Seed " (summary.seed) ", digest " code { (summary.digest) } }
    };
    page(
        &summary.scenario,
        &analysis::describe(&run.plan),
        &body,
        out,
    )
}

fn packet_tiles(packets: &Packets, peak_buffer: u64) -> [(&'static str, String); 6] {
    [
        ("Data packets", grouped(packets.data)),
        ("Dropped", grouped(packets.dropped)),
        ("Trimmed", grouped(packets.trimmed)),
        ("Sent again", grouped(packets.retransmitted)),
        ("Pause frames", grouped(packets.pause_frames)),
        ("Peak buffer", Bytes(peak_buffer).to_string()),
    ]
}

/// A flow-level run's zoom, or the stretch that is most worth one.
fn zoomed(Column { run, label, .. }: &Column<'_>) -> Markup {
    html! {
        @if let Some(result) = &run.summary.zoom {
            h2 { (zoom::title(result)) }
            p { (zoom::agreement(&run.summary, result)) }
            @if result.packets.data > 0 {
                (tiles(&packet_tiles(&result.packets, result.peak_buffer_bytes)))
                (findings(&result.findings))
                div.grid { (charts::ports(&format!("{label}, zoom"), &run.zoomed_ports)) (table(&zoom::queues(result))) }
            }
        }
        @if let Some((sentence, settings)) = zoom::suggestion(&run.summary) {
            p { (sentence) @for setting in &settings { " " code { "--set " (setting) } } }
        }
    }
}

pub(crate) fn comparison(result: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let columns = comparison::columns(result);
    let total = |column: &Column<'_>| Series {
        name: column.label.clone(),
        ..column.run.timelines.total.clone()
    };
    let totals: Vec<_> = columns.iter().map(total).collect();
    let verdict = comparison::verdict(&columns);
    let has_bad_news = result
        .analyses()
        .any(|run| run.summary.outcome != Outcome::Completed);
    let body = html! {
        @if !verdict.is_empty() {
            div.headline.verdict.bad[has_bad_news] { @for sentence in &verdict { p { (sentence) } } }
        }
        (comparison_table(&columns, &comparison::rows(&columns)))
        (charts::timeline("all", charts::TOTAL, &totals, |point| Some(point.gbps)))
        @if result.analyses().any(|run| run.summary.flows.total > 0) {
            h2 { "Flows" }
            (time_shares(&columns))
            (charts::completion(&columns))
        }
        @for column in &columns {
            h2 { (column.label) " " span.quiet { (analysis::describe(&column.run.plan)) } }
            (headline(column.run))
            (findings(&column.run.summary.findings))
            (jobs(column.run))
            (fabric(column.run))
            (charts::timelines(column))
            (zoomed(column))
        }
    };
    page(
        &columns[0].run.plan.name,
        &comparison::subtitle(&columns),
        &body,
        out,
    )
}

/// The comparison's table. Columns that would not fit across the page go on in a further table.
fn comparison_table(columns: &[Column<'_>], sections: &[Vec<Row>]) -> Markup {
    let width = columns.len().div_ceil(columns.len().div_ceil(MAX_COLUMNS));
    html! { @for (index, shown) in columns.chunks(width).enumerate() {
        div.scroll.comparison {
            table {
                thead { tr { th {} @for column in shown { th { (column.head[0]) br; span.quiet { (column.head[1]) } } } } }
                @for section in sections { tbody { @for row in section { tr {
                    th { (row.title) }
                    @for cell in row.cells.iter().skip(index * width).take(width) {
                        td { @if cell.is_best { mark { (cell.text) } } @else { (cell.text) } }
                    }
                } } } }
            }
            p.quiet { mark { "Marked" } " is the best of the completed runs. " (comparison::caveat(columns)) }
        }
    } }
}

fn headline(run: &Analysis) -> Markup {
    html! {
        p.headline.bad[run.summary.outcome != Outcome::Completed] {
            (run.summary.headline())
            @if let Some(note) = run.summary.warm_up_note() { " " span.quiet { (note) } }
        }
    }
}

fn bill_of_materials(bill: &Materials) -> Markup {
    html! {
        h2 { "Bill of materials" }
        p { (materials::headline(bill)) }
        @for rows in materials::tables(bill) { (table(&rows)) }
    }
}

fn findings(findings: &[Finding]) -> Markup {
    html! { ol.findings { @for finding in findings {
        li {
            span.tag { (finding.kind) }
            @if let Some(cost) = finding.cost_us.filter(|&cost| cost > 0.0) { span.quiet { "kept traffic waiting for " (micros(cost)) " in all" } }
            p { (printable(&finding.message)) }
            p.quiet { (finding.advice) @for setting in &finding.settings { " " code { "--set " (printable(&for_shell(setting))) } } }
            details { summary.quiet { "Evidence" } pre { (format!("{:#}", finding.evidence)) } }
        }
    } } }
}

/// A bar for each run, as long as its mean completion time.
fn time_shares(columns: &[Column<'_>]) -> Markup {
    let longest = columns
        .iter()
        .filter_map(|column| column.run.summary.fct_us.mean)
        .fold(f64::MIN_POSITIVE, f64::max);
    let parts = |run: &Analysis| -> Vec<(String, f64)> {
        run.summary
            .time_us
            .iter()
            .take(if run.has_packets() {
                usize::MAX
            } else {
                Breakdown::WITHOUT_PACKETS
            })
            .map(|(name, part)| (part_name(name), part.as_f64().unwrap_or(0.0)))
            .collect()
    };
    html! { figure {
        figcaption { "Where the mean flow's time went" }
        @for Column { run, label, .. } in columns { div.shares {
            span { (label) }
            div { @for (colour, (name, part)) in parts(run).into_iter().enumerate() {
                i style=(format!("width:{:.3}%;background:var(--line{colour})", 100.0 * part / longest)) title=(format!("{name}: {}", micros(part))) {}
            } }
            span { (run.summary.fct_us.mean.map(micros).unwrap_or_default()) }
        } }
        div.legend { @for (colour, (name, part)) in parts(columns[0].run).into_iter().enumerate() {
            span { i style=(format!("background:var(--line{colour})")) {} (name) @if columns.len() == 1 { " " (micros(part)) } }
        } }
    } }
}

fn fabric(run: &Analysis) -> Markup {
    let share_of_run =
        |time: Span| (100.0 * time.0 as f64 / run.summary.end.0.max(1) as f64).min(100.0);
    let port = |end| run.record.port(end);
    let metrics = [
        Metric {
            name: "Load",
            unit: "% of the link's rate, over the run",
            full: Some(100.0),
            of: &|end| 100.0 * run.utilisation(end),
        },
        Metric {
            name: "Queue",
            unit: "KB at its peak",
            full: None,
            of: &|end| port(end).peak_queue as f64 / 1e3,
        },
        Metric {
            name: "Pauses",
            unit: "% of the run paused or out of credits",
            full: Some(100.0),
            of: &|end| share_of_run(port(end).blocked),
        },
        Metric {
            name: "Drops",
            unit: "packets dropped or trimmed",
            full: None,
            of: &|end| (port(end).dropped() + port(end).trimmed) as f64,
        },
    ];
    map(
        run.plan.cabling(),
        if run.has_packets() {
            &metrics
        } else {
            &metrics[..1]
        },
        &analysis::faulty_links(run),
    )
}
