//! A capture's summary, for the terminal.

mod frames;

pub(crate) use frames::frame;

use std::net::SocketAddr;

use crate::field::decode::contexts::Key as ContextKey;
use crate::field::decode::{CaptureSummary, Checks};
use crate::shared::report::terminal::{counts_table, wrap};
use crate::shared::units::{Span, counted, grouped};

pub(crate) fn summary(name: &str, summary: &CaptureSummary) -> String {
    let frames = &summary.frames;
    let kinds = listed(&[
        (frames.roce, "RoCEv2"),
        (frames.infiniband, "InfiniBand"),
        (frames.uet, "UET"),
        (frames.iwarp, "iWARP"),
        (frames.pause, "pause"),
        (frames.credit, "credit"),
        (frames.other, "of other protocols"),
        (frames.truncated, "cut too short to tell"),
        (frames.malformed, "malformed"),
    ]);
    let checks = |checks: Checks| {
        listed(&[
            (checks.good, "good"),
            (checks.bad, "bad"),
            (checks.not_checked, "not checked"),
        ])
    };
    let headline = format!(
        "{name}: {} in {}",
        counted(frames.total, "frame"),
        Span::from_seconds(summary.duration_us / 1e6)
    );
    [
        wrap(&headline, ""),
        wrap(&kinds, "Frames   "),
        wrap(&checks(summary.icrc), "ICRC     "),
        wrap(&checks(summary.vcrc), "VCRC     "),
        wrap(&checks(summary.mpa_crc), "MPA CRC  "),
        queue_pairs(summary),
        contexts(summary),
        streams(summary),
        link_frames(summary),
        problems(summary),
    ]
    .concat()
}

fn listed(counts: &[(u64, &str)]) -> String {
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    counts
        .map(|(count, kind)| format!("{} {kind}", grouped(count)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn queue_pairs(summary: &CaptureSummary) -> String {
    let columns = [
        "packets", "messages", "bytes", "ACKs", "NAKs", "resent", "CNPs", "RNR", "late", "marked",
        "bad ICRC",
    ];
    let rows = summary.queue_pairs.values().map(|pair| {
        let (key, service) = (pair.key, pair.service.unwrap_or_default());
        let figures = [
            pair.packets,
            pair.messages,
            pair.bytes,
            pair.acks,
            pair.naks,
            pair.retransmissions,
            pair.cnps,
            pair.rnr_naks,
            pair.out_of_order,
            pair.marked,
            pair.bad_icrcs,
        ];
        (
            format!(
                "{} -> {} {:#x} {service}",
                key.source, key.destination, key.queue_pair
            ),
            figures,
        )
    });
    counts_table("Queue pair", columns, 7, rows)
}

fn contexts(summary: &CaptureSummary) -> String {
    let columns = [
        "packets", "messages", "bytes", "ACKs", "NACKs", "resent", "trimmed", "marked", "control",
    ];
    let rows = summary.uet_contexts.values().map(|context| {
        let (key, mode) = (context.key, context.mode.unwrap_or_default());
        let number = key
            .context
            .map(|number| format!("{number:#x} "))
            .unwrap_or_default();
        let figures = [
            context.packets,
            context.messages,
            context.bytes,
            context.acks,
            context.nacks,
            context.retransmissions,
            context.trimmed,
            context.marked,
            context.control,
        ];
        (format!("{} {number}{mode}", ends(&key)), figures)
    });
    let refusals = summary.uet_contexts.values().flat_map(|context| {
        let each = context.refusals.iter();
        each.map(|(name, count)| {
            wrap(
                &format!("{}: {} {name}", ends(&context.key), grouped(count)),
                "Refused  ",
            )
        })
    });
    counts_table("UET context", columns, 7, rows) + &refusals.collect::<String>()
}

fn ends(key: &ContextKey) -> String {
    match key.ports {
        Some([from, to]) => format!("{} -> :{to}", SocketAddr::new(key.initiator, from)),
        None => format!("{} -> {}", key.initiator, key.target),
    }
}

fn streams(summary: &CaptureSummary) -> String {
    let columns = [
        "segments",
        "sends",
        "writes",
        "reads",
        "bytes",
        "resent",
        "terminates",
        "gaps",
    ];
    let rows = summary.iwarp_streams.values().map(|it| {
        let figures = [
            it.segments,
            it.sends,
            it.writes,
            it.reads,
            it.bytes,
            it.retransmissions,
            it.terminates,
            it.gaps,
        ];
        (format!("{} -> {}", it.source, it.destination), figures)
    });
    counts_table("iWARP stream", columns, 5, rows)
}

fn priority_name(priority: Option<u8>) -> String {
    priority.map_or("whole port".to_owned(), |priority| {
        format!("priority {priority}")
    })
}

fn link_frames(summary: &CaptureSummary) -> String {
    let pauses = summary.pauses.values().map(|row| {
        (
            format!("{}, {}", row.sender, priority_name(row.priority)),
            [row.pauses, row.resumes],
        )
    });
    let credits = summary.credits.values().map(|row| {
        (
            format!("interface {}, VL {}", row.interface, row.virtual_lane),
            [row.packets],
        )
    });
    counts_table("Pause frames from", ["pauses", "resumes"], 2, pauses)
        + &counts_table("Credits from", ["packets"], 1, credits)
}

fn problems(summary: &CaptureSummary) -> String {
    let mut lines: Vec<_> = summary
        .problems
        .iter()
        .map(|problem| format!("Frame {}: {}.", problem.frame, problem.cause))
        .collect();
    let unlisted = summary.problem_count() - lines.len() as u64;
    if unlisted > 0 {
        lines.push(format!(
            "There are {} more; --frames shows all.",
            grouped(unlisted)
        ));
    }
    let read = counted(summary.frames.total, "frame");
    lines.extend(
        summary
            .damage
            .iter()
            .map(|damage| format!("The file is damaged after {read}: {damage}.")),
    );
    let lines: String = lines.iter().map(|line| wrap(line, "  ")).collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\nProblems\n{lines}")
    }
}
