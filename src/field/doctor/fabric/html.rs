//! The page of `doctor --fabric`.

use std::io::{self, Write};

use maud::html;
use rustc_hash::{FxHashMap, FxHashSet};

use super::super::Report;
use super::Fabric;
use crate::shared::error::printable;
use crate::shared::report::html::map::{Metric, map};
use crate::shared::report::html::{page, table, tiles};
use crate::shared::units::grouped;

/// The page lists at most this many suspects, and as many victims.
const MAX_LISTED: usize = 1000;

pub(crate) fn write_html(
    report: &Report,
    fabric: &Fabric,
    name: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Some(ranking) = &report.fabric else {
        return Ok(());
    };
    let topology = fabric.topology();
    let figures = [
        ("Links", grouped(ranking.links)),
        ("Links read", grouped(ranking.links_read)),
        ("Suspects", grouped(ranking.suspects.len())),
        ("Victims", grouped(ranking.victims.len())),
        ("Failed pairs", grouped(ranking.failed_pairs)),
    ];
    let scores: FxHashMap<_, _> = ranking
        .suspects
        .iter()
        .map(|suspect| (suspect.id, suspect.score))
        .collect();
    let suffering: FxHashSet<_> = ranking.victims.iter().map(|victim| victim.end).collect();
    let metrics = [
        Metric {
            name: "Suspects",
            unit: "score",
            full: None,
            of: &|end| scores.get(&topology.port(end).link).copied().unwrap_or(0.0),
        },
        Metric {
            name: "Victims",
            unit: "if it suffers from another link",
            full: Some(1.0),
            of: &|end| suffering.contains(&end).into(),
        },
        Metric {
            name: "Not read",
            unit: "if the port has no reading",
            full: Some(1.0),
            of: &|end| (!ranking.placed.contains_key(&end)).into(),
        },
    ];
    let mut victims = vec![["Port", "Culprit", "Symptom"].map(str::to_owned).to_vec()];
    victims.extend(ranking.victims.iter().take(MAX_LISTED).map(|victim| {
        vec![
            victim.port.clone(),
            victim.culprit.clone().unwrap_or("not found".to_owned()),
            victim.symptom.clone(),
        ]
    }));
    let body = html! {
        p.headline.bad[!ranking.suspects.is_empty()] { (printable(&ranking.headline())) }
        (tiles(&figures))
        h2 { "Fabric" }
        (map(topology, &metrics, &[]))
        @if !ranking.suspects.is_empty() { h2 { "Suspects" } }
        ol.findings { @for suspect in ranking.suspects.iter().take(MAX_LISTED) {
            li {
                span.tag { (suspect.verdict.name()) } " " strong { (printable(&suspect.link)) }
                @for why in &suspect.evidence { p { (printable(why)) } }
                p.quiet { (suspect.next_step) }
            }
        } }
        @if victims.len() > 1 { h2 { "Victims" } (table(&victims)) }
        h2 { "Details" }
        pre { (report.to_string()) }
    };
    page(name, "Suspect links", &body, out)
}
