//! A capture's summary and its frames, for the terminal.

use std::fmt::Display;

use super::terminal::{table, wrap};
use crate::analysis::Analysis;
use crate::analysis::capture::{CaptureSummary, Checks};
use crate::sim::Mirror;
use crate::units::{Span, counted, grouped};
use crate::wire::ip::Ip;
use crate::wire::iwarp::Unit;
use crate::wire::rdma::{Aeth, Transport};
use crate::wire::{Check, Dissection, Flaw, Frame};

const MAX_ROWS: usize = 40;

/// The captures that a run wrote.
pub(crate) fn files(run: &Analysis) -> String {
    let rows = Mirror::all(&run.plan, &run.record).map(|mirror| (mirror.file().to_owned(), [mirror.kept()]));
    section("Capture", ["frames"], 1, rows)
}

/// One for each capture of a run that reached its limit.
pub(crate) fn warnings(run: &Analysis) -> impl Iterator<Item = String> {
    Mirror::all(&run.plan, &run.record).filter(|mirror| mirror.kept() < mirror.seen()).map(|mirror| {
        format!(
            "{} holds the first {} of {} frames; raise its [[capture]]'s `packets`, or give it a later `start`",
            mirror.file(),
            grouped(mirror.kept()),
            grouped(mirror.seen())
        )
    })
}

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
        listed(&[(checks.good, "good"), (checks.bad, "bad"), (checks.not_checked, "not checked")])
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
    counts.map(|(count, kind)| format!("{} {kind}", grouped(count))).collect::<Vec<_>>().join(", ")
}

/// A table of the rows with the highest first figure. Columns after the first `kept` are left out if all zero.
fn section<const N: usize>(
    title: &str,
    columns: [&str; N],
    kept: usize,
    rows: impl Iterator<Item = (String, [u64; N])>,
) -> String {
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    let shown: Vec<_> =
        (0..N).filter(|&column| column < kept || rows.iter().any(|row| row.1[column] > 0)).collect();
    let mut more = String::new();
    if rows.len() > MAX_ROWS {
        more = format!("These are the busiest {MAX_ROWS} of {}.\n", grouped(rows.len()));
        rows.sort_by_key(|row| std::cmp::Reverse(row.1[0]));
        rows.truncate(MAX_ROWS);
    }
    let line = |first: &str, cells: [String; N]| {
        [first.to_owned()].into_iter().chain(shown.iter().map(|&column| cells[column].clone())).collect()
    };
    let body = rows.iter().map(|(name, figures)| line(name, figures.map(grouped)));
    format!("\n{}\n{more}", table([line(title, columns.map(String::from))].into_iter().chain(body)))
}

fn queue_pairs(summary: &CaptureSummary) -> String {
    let columns = [
        "packets", "messages", "bytes", "ACKs", "NAKs", "resent", "CNPs", "RNR", "late", "marked", "bad ICRC",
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
        (format!("{} -> {} {:#x} {service}", key.source, key.destination, key.queue_pair), figures)
    });
    section("Queue pair", columns, 7, rows)
}

fn contexts(summary: &CaptureSummary) -> String {
    let columns = ["packets", "messages", "bytes", "ACKs", "NACKs", "resent", "trimmed", "marked", "control"];
    let rows = summary.uet_contexts.values().map(|context| {
        let (key, mode) = (context.key, context.mode.unwrap_or_default());
        let number = key.context.map(|number| format!("{number:#x} ")).unwrap_or_default();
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
        (format!("{} -> {} {number}{mode}", key.initiator, key.target), figures)
    });
    section("UET context", columns, 7, rows)
}

fn streams(summary: &CaptureSummary) -> String {
    let columns = ["segments", "sends", "writes", "reads", "bytes", "resent", "terminates", "gaps"];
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
    section("iWARP stream", columns, 5, rows)
}

fn mpa(unit: &Unit) -> String {
    match unit {
        Unit::Setup(setup) if setup.rejected => ", MPA rejection".to_owned(),
        Unit::Setup(setup) => {
            format!(", MPA {}, revision {}", if setup.is_reply { "reply" } else { "request" }, setup.revision)
        }
        Unit::Segment { ddp, payload, crc } => {
            format!(
                ", {} of {}{}",
                ddp.name(),
                counted(ddp.read.map_or(*payload, |read| read.length as usize), "byte"),
                if *crc == Some(Check::Bad) { ", bad CRC" } else { "" }
            )
        }
        Unit::Repeat => ", resent".to_owned(),
        Unit::Gap => ", and the stream cannot be followed further".to_owned(),
        Unit::Malformed => ", malformed".to_owned(),
    }
}

fn priority_name(priority: Option<u8>) -> String {
    priority.map_or("whole port".to_owned(), |priority| format!("priority {priority}"))
}

fn link_frames(summary: &CaptureSummary) -> String {
    let pauses = summary
        .pauses
        .values()
        .map(|row| (format!("{}, {}", row.sender, priority_name(row.priority)), [row.pauses, row.resumes]));
    let credits = summary
        .credits
        .values()
        .map(|row| (format!("interface {}, VL {}", row.interface, row.virtual_lane), [row.packets]));
    section("Pause frames from", ["pauses", "resumes"], 2, pauses)
        + &section("Credits from", ["packets"], 1, credits)
}

fn problems(summary: &CaptureSummary) -> String {
    let mut lines: Vec<_> = summary
        .problems
        .iter()
        .map(|problem| format!("Frame {}: {}.", problem.frame, problem.cause))
        .collect();
    let unlisted = summary.problem_count() - lines.len() as u64;
    if unlisted > 0 {
        lines.push(format!("There are {} more; --frames shows all.", grouped(unlisted)));
    }
    let read = counted(summary.frames.total, "frame");
    lines.extend(summary.damage.iter().map(|damage| format!("The file is damaged after {read}: {damage}.")));
    let lines: String = lines.iter().map(|line| wrap(line, "  ")).collect();
    if lines.is_empty() { lines } else { format!("\nProblems\n{lines}") }
}

/// One line, for a frame that came `micros` after the first.
pub(crate) fn frame(number: u64, micros: f64, outcome: &Result<Dissection, Flaw>) -> String {
    let text = match outcome {
        Ok(dissection) => {
            let bad = [(dissection.icrc, ", bad ICRC"), (dissection.vcrc, ", bad VCRC")];
            let bad = bad.into_iter().filter(|(check, _)| *check == Some(Check::Bad));
            let text =
                dissection.mpa.iter().fold(describe(&dissection.frame), |text, unit| text + &mpa(unit));
            bad.fold(text, |text, (_, words)| text + words)
        }
        Err(Flaw::Other) => "another protocol".to_owned(),
        Err(Flaw::Truncated) => "cut too short to tell".to_owned(),
        Err(Flaw::Malformed(cause)) => format!("malformed: {cause}"),
    };
    format!("{number:>7} {micros:>13.3} us  {text}\n")
}

fn describe(frame: &Frame) -> String {
    let route = |source: &dyn Display, destination: &dyn Display| format!("{source} -> {destination}");
    let note = |applies: bool, words: &'static str| if applies { words } else { "" };
    let marked = |ip: &Ip| note(ip.ecn == Ip::CONGESTION_EXPERIENCED, ", marked");
    match frame {
        Frame::Roce { envelope, transport, payload } => {
            let ip = &envelope.ip;
            format!("{}  {}{}", route(&ip.source, &ip.destination), rdma(transport, *payload), marked(ip))
        }
        Frame::Infiniband { lrh, transport, payload, .. } => format!(
            "LID {}  {}{}",
            route(&lrh.source, &lrh.destination),
            rdma(transport, *payload),
            note(transport.bth.fecn, ", marked")
        ),
        Frame::Uet { envelope, pds, payload, .. } => format!(
            "{}  UET {}, PSN {}, {}{}{}",
            route(&envelope.ip.source, &envelope.ip.destination),
            pds.name().unwrap_or_default(),
            pds.psn,
            counted(payload, "byte"),
            marked(&envelope.ip),
            note(envelope.trimmed_to.is_some(), ", trimmed")
        ),
        Frame::Iwarp { ip, .. } => format!("{}  iWARP{}", route(&ip.source, &ip.destination), marked(ip)),
        Frame::Pause { ethernet, pause } => {
            let requests = pause.requests().map(|(priority, quanta)| match quanta {
                0 => format!("resume {}", priority_name(priority)),
                _ => format!("pause {} for {quanta} quanta", priority_name(priority)),
            });
            format!("{}  {}", ethernet.source, requests.collect::<Vec<_>>().join(", "))
        }
        Frame::Credit(credit) => format!(
            "credit for VL {}, {} blocks sent, limit {}",
            credit.virtual_lane, credit.blocks_sent, credit.credit_limit
        ),
    }
}

fn rdma(transport: &Transport, payload: usize) -> String {
    let bth = &transport.bth;
    let content = match transport.aeth.map(Aeth::kind) {
        Some(Aeth::NAK) => "NAK".to_owned(),
        Some(Aeth::NOT_READY) => "receiver not ready".to_owned(),
        _ => counted(payload, "byte"),
    };
    format!("{}, QP {:#x}, PSN {}, {content}", bth.opcode.name(), bth.queue_pair, bth.psn)
}
