//! The page of `fabric check`.

use std::io::{self, Write};

use maud::html;
use serde_json::json;

use super::Check;
use crate::shared::error::printable;
use crate::shared::report::html::map::{Metric, map};
use crate::shared::report::html::{page, tiles};
use crate::shared::topology::End;
use crate::shared::units::grouped;

pub(crate) fn write_html(check: &Check<'_>, name: &str, out: &mut dyn Write) -> io::Result<()> {
    let (topology, survey) = (check.subject.topology, &check.routing.survey);
    let figures = [
        ("Switches", grouped(topology.switches().count())),
        ("Hosts", grouped(check.subject.hosts().count())),
        ("Links", grouped(topology.links.len())),
        ("Slow links", grouped(check.cabling.slow_links.len())),
        (
            "Most routes on a link",
            grouped(survey.max_routes_per_link()),
        ),
        ("Unreachable pairs", grouped(survey.unreachable_pairs)),
        (
            "Credit loop",
            if survey.credit_loops.is_empty() {
                "none"
            } else {
                "yes"
            }
            .to_owned(),
        ),
    ];
    let joins_switches = |end: End| {
        ![end.node, topology.port(end).peer.node]
            .iter()
            .any(|&node| topology.node(node).is_host())
    };
    let slow: rustc_hash::FxHashSet<_> = check.cabling.slow_links.iter().collect();
    let looping: rustc_hash::FxHashSet<_> = survey
        .credit_loops
        .iter()
        .flatten()
        .map(|link| link.end)
        .collect();
    let metrics = [
        Metric {
            name: "Load",
            unit: "routes on a link between switches",
            full: None,
            of: &|end| {
                if joins_switches(end) {
                    survey.routes(end) as f64
                } else {
                    0.0
                }
            },
        },
        Metric {
            name: "Slow links",
            unit: "if slower than usual",
            full: Some(1.0),
            of: &|end| slow.contains(&topology.port(end).link).into(),
        },
        Metric {
            name: "Credit loops",
            unit: "if part of a loop",
            full: Some(1.0),
            of: &|end| looping.contains(&end).into(),
        },
    ];
    let body = html! {
        p.headline.bad[check.has_problems()] { @if check.has_problems() { "This fabric has problems." } @else { "No problem found." } }
        (tiles(&figures))
        @if !check.findings.is_empty() { h2 { "Findings" } }
        ol.findings { @for finding in &check.findings {
            li {
                span.tag { (finding.kind) }
                span.quiet { (json!(finding.severity).as_str().unwrap_or_default()) }
                p { (printable(&finding.message)) }
            }
        } }
        h2 { "Fabric" }
        (map(topology, &metrics, &[]))
        h2 { "Details" }
        pre { (check.to_text()) }
    };
    page(name, "Cabling and routes", &body, out)
}
