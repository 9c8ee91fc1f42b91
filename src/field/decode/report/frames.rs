//! A capture's frames, one to a line.

use std::fmt::Display;

use super::priority_name;
use crate::field::decode::{Check, DecodeError, Dissection, MpaEvent};
use crate::shared::units::counted;
use crate::shared::wire::Frame;
use crate::shared::wire::ip::Ip;
use crate::shared::wire::rdma::{Aeth, Transport};

/// Describes a frame in one line. `micros` is its time after the first frame.
pub(crate) fn frame(number: u64, micros: f64, outcome: &Result<Dissection, DecodeError>) -> String {
    let text = match outcome {
        Ok(dissection) => {
            let bad = [
                (dissection.icrc, ", bad ICRC"),
                (dissection.vcrc, ", bad VCRC"),
            ];
            let bad = bad
                .into_iter()
                .filter(|(check, _)| *check == Some(Check::Bad));
            let text = dissection
                .mpa
                .iter()
                .fold(describe(&dissection.frame), |text, unit| text + &mpa(unit));
            bad.fold(text, |text, (_, words)| text + words)
        }
        Err(DecodeError::Other) => "another protocol".to_owned(),
        Err(DecodeError::Truncated) => "cut too short to tell".to_owned(),
        Err(DecodeError::Malformed(cause)) => format!("malformed: {cause}"),
    };
    format!("{number:>7} {micros:>13.3} us  {text}\n")
}

fn describe(frame: &Frame) -> String {
    let route =
        |source: &dyn Display, destination: &dyn Display| format!("{source} -> {destination}");
    let note = |applies: bool, words: &'static str| if applies { words } else { "" };
    let marked = |ip: &Ip| note(ip.ecn == Ip::CONGESTION_EXPERIENCED, ", marked");
    match frame {
        Frame::Roce {
            envelope,
            transport,
            payload,
        } => {
            let ip = &envelope.ip;
            format!(
                "{}  {}{}",
                route(&ip.source, &ip.destination),
                rdma(transport, *payload),
                marked(ip)
            )
        }
        Frame::Infiniband {
            lrh,
            transport,
            payload,
            ..
        } => format!(
            "LID {}  {}{}",
            route(&lrh.source, &lrh.destination),
            rdma(transport, *payload),
            note(transport.bth.fecn, ", marked")
        ),
        Frame::Uet {
            envelope,
            pds,
            ses,
            payload,
        } => format!(
            "{}  UET {}, PSN {}, {}{}{}{}",
            route(&envelope.ip.source, &envelope.ip.destination),
            pds.name().unwrap_or_default(),
            pds.psn,
            counted(payload, "byte"),
            ses.and_then(|ses| ses.refusal())
                .map(|name| format!(", {name}"))
                .unwrap_or_default(),
            marked(&envelope.ip),
            note(envelope.trimmed_to.is_some(), ", trimmed")
        ),
        Frame::Iwarp { ip, .. } => format!(
            "{}  iWARP{}",
            route(&ip.source, &ip.destination),
            marked(ip)
        ),
        Frame::Pause { ethernet, pause } => {
            let requests = pause.requests().map(|(priority, quanta)| match quanta {
                0 => format!("resume {}", priority_name(priority)),
                _ => format!("pause {} for {quanta} quanta", priority_name(priority)),
            });
            format!(
                "{}  {}",
                ethernet.source,
                requests.collect::<Vec<_>>().join(", ")
            )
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
    format!(
        "{}, QP {:#x}, PSN {}, {content}",
        bth.opcode.name(),
        bth.queue_pair,
        bth.psn
    )
}

fn mpa(unit: &MpaEvent) -> String {
    match unit {
        MpaEvent::Setup(setup) if setup.rejected => ", MPA rejection".to_owned(),
        MpaEvent::Setup(setup) => {
            format!(
                ", MPA {}, revision {}",
                if setup.is_reply { "reply" } else { "request" },
                setup.revision
            )
        }
        MpaEvent::Segment { ddp, payload, crc } => {
            format!(
                ", {} of {}{}",
                ddp.name(),
                counted(
                    ddp.read.map_or(*payload, |read| read.length as usize),
                    "byte"
                ),
                if *crc == Some(Check::Bad) {
                    ", bad CRC"
                } else {
                    ""
                }
            )
        }
        MpaEvent::Repeat => ", resent".to_owned(),
        MpaEvent::Gap => ", and the stream cannot be followed further".to_owned(),
        MpaEvent::Malformed => ", malformed".to_owned(),
    }
}
