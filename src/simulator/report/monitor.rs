//! `monitor.csv`: the samples of the flows and ports that `[[monitor]]` names.

use std::collections::BTreeMap;
use std::io;

use super::rows::{Count, Decimal, Micros, Rows};
use crate::shared::units::{Span, counted};
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine::{Reading, Readings};
use crate::simulator::scenario::Subject;

pub(super) const FILE: &str = "monitor.csv";
pub(super) const COLUMNS: &str =
    "kind,name,flow,time_us,gbps,window_bytes,alpha,rtt_us,queue_bytes,paused";

/// The samples of one port, or of one queue pair of a flow.
pub(super) struct Series<'a> {
    pub subject: Subject,
    pub name: String,
    pub samples: Vec<&'a Reading>,
}

fn readings(run: &Analysis) -> impl Iterator<Item = &Readings> {
    let timelines = run.record.timelines.iter();
    timelines.flat_map(|timeline| &timeline.monitored)
}

fn name(run: &Analysis, subject: Subject) -> String {
    let topology = &run.plan.topology;
    match subject {
        Subject::Port(end) => topology.direction_name(end),
        Subject::Flow(id) => {
            let flow = run.plan.flow(id);
            let [from, to] = [flow.source, flow.destination].map(|host| &topology.node(host).name);
            format!("flow {id}: {from} -> {to}")
        }
    }
}

/// The flows' series by number, and then the ports'.
pub(super) fn series(run: &Analysis) -> Vec<Series<'_>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for readings in readings(run) {
        for sample in &readings.samples {
            let key = (readings.monitor.subject, sample.pair);
            groups.entry(key).or_default().push(sample);
        }
    }
    let named = |((subject, pair), samples)| Series {
        subject,
        name: match subject {
            Subject::Flow(_) if run.plan.fabric.queue_pair.count > 1 => {
                format!("{}, QP {pair}", name(run, subject))
            }
            _ => name(run, subject),
        },
        samples,
    };
    groups.into_iter().map(named).collect()
}

pub(crate) fn table(run: &Analysis, rows: &mut impl Rows) -> io::Result<()> {
    rows.header(COLUMNS.split(',').map(String::from).collect())?;
    for series in series(run) {
        let name = rows.name(&series.name);
        let (kind, flow) = match series.subject {
            Subject::Flow(flow) => ("flow", Some(flow.into())),
            Subject::Port(_) => ("port", None),
        };
        for sample in series.samples {
            rows.fields(&[
                &kind,
                &name,
                &Count(flow),
                &Micros(Some(Span(sample.time.0))),
                &Decimal(sample.gbps),
                &Count(sample.window_bytes.map(|bytes| bytes as u64)),
                &Decimal(sample.alpha),
                &Decimal(sample.rtt_us),
                &Count(sample.queue_bytes),
                &Count(sample.is_paused.map(u64::from)),
            ])?;
            rows.end_row()?;
        }
    }
    Ok(())
}

pub(super) fn warnings(run: &Analysis) -> impl Iterator<Item = String> {
    [cut_short(run), too_late(run)].into_iter().flatten()
}

/// A warning about the first flow or port whose monitor starts after the run has ended.
fn too_late(run: &Analysis) -> Option<String> {
    let end = run.summary.end;
    let late = (run.plan.monitors.iter()).find(|monitor| monitor.period.start > end)?;
    Some(format!(
        "the [[monitor]] of {} starts at {}, and the run ended at {end}; give it an earlier `start`",
        name(run, late.subject),
        late.period.start,
    ))
}

/// A warning about the first flow or port that reached its limit of samples.
fn cut_short(run: &Analysis) -> Option<String> {
    let full = readings(run).find(|readings| readings.is_cut_short)?;
    Some(format!(
        "{FILE} holds only {} of {}, up to {}; raise its [[monitor]]'s `samples` or `interval`, or give it a later `start`",
        counted(full.samples.len(), "sample"),
        name(run, full.monitor.subject),
        full.samples.last()?.time,
    ))
}
