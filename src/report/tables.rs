//! `flows.csv`, `ports.csv` and `timeline.csv`.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use crate::analysis::{Analysis, Breakdown, Timelines};
use crate::error::printable;
use crate::sim::DropCause;
use crate::units::Span;

/// A CSV writer that takes any value that can be displayed.
pub(super) struct Rows<'a> {
    writer: csv::Writer<&'a mut dyn Write>,
    field: String,
}

impl<'a> Rows<'a> {
    pub fn new(
        out: &'a mut dyn Write,
        header: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(header)?;
        Ok(Self { writer, field: String::new() })
    }

    pub fn fields(&mut self, values: &[&dyn Display]) -> io::Result<()> {
        for value in values {
            self.field.clear();
            write!(self.field, "{value}").map_err(io::Error::other)?;
            self.writer.write_field(&self.field)?;
        }
        Ok(())
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        Ok(self.writer.write_record(None::<&[u8]>)?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// A user's text, kept from being taken for a formula by a spreadsheet.
pub(super) fn inert(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// Microseconds with every picosecond, or nothing.
pub(super) struct Micros(pub Option<Span>);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |Span(picoseconds)| {
            write!(f, "{}.{:06}", picoseconds / 1_000_000, picoseconds % 1_000_000)
        })
    }
}

/// A figure to six decimals, or nothing.
pub(super) struct Decimal(pub Option<f64>);

impl Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Whole numbers print several times faster than floats.
        Micros(self.0.filter(|value| value.is_finite()).map(|value| Span((value * 1e6).round() as u64)))
            .fmt(f)
    }
}

fn node_names(run: &Analysis) -> Vec<String> {
    run.plan.topology.nodes.iter().map(|node| inert(&node.name)).collect()
}

pub(super) fn flows(run: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let columns = "flow,from,to,bytes,class,status,start_us,end_us,fct_us,ideal_us,slowdown,goodput_gbps,\
                   bytes_delivered,data_packets,retransmitted,timeouts,cnps";
    let header =
        columns.split(',').map(String::from).chain(Breakdown::NAMES.map(|part| format!("{part}_us")));
    let (mut rows, names) = (Rows::new(out, header)?, node_names(run));
    for ((flow, tally), result) in run.plan.workload.flows.iter().zip(&run.record.flows).zip(&run.flows) {
        let [start, end] = [tally.started, tally.finished].map(|time| Micros(time.map(|time| Span(time.0))));
        let goodput = Decimal(result.fct.map(|fct| flow.bytes as f64 * 8e-9 / fct.as_seconds()));
        rows.fields(&[
            &tally.flow,
            &names[flow.source as usize],
            &names[flow.destination as usize],
            &flow.bytes,
            &flow.class,
        ])?;
        rows.fields(&[
            &result.fate.words().0,
            &start,
            &end,
            &Micros(result.fct),
            &Micros(Some(result.ideal)),
        ])?;
        rows.fields(&[
            &Decimal(result.slowdown()),
            &goodput,
            &tally.placed,
            &(tally.data_packets - tally.retransmitted),
        ])?;
        rows.fields(&[&tally.retransmitted, &tally.timeouts, &tally.notifications])?;
        for part in result.breakdown.parts() {
            rows.fields(&[&Micros(result.fct.and(Some(part)))])?;
        }
        rows.end_row()?;
    }
    rows.finish()
}

pub(super) fn ports(run: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let columns = "node,port,peer,peer_port,rate_gbps,tx_packets,tx_bytes,utilisation,peak_queue_bytes,mean_wait_us,\
                   ecn_marked,trimmed,pause_frames_sent,pause_frames_received,paused_us,link_replays,headroom_bytes,dropped";
    let header = columns
        .split(',')
        .map(String::from)
        .chain(DropCause::ALL.map(|cause| format!("dropped_{}", cause.key())));
    let (mut rows, names, plan) = (Rows::new(out, header)?, node_names(run), &run.plan);
    let topology = &plan.topology;
    for end in (0..).take(names.len()).flat_map(|node| topology.ends(node)) {
        let (port, counters, rate) = (topology.port(end), run.record.port(end), topology.cable(end).rate);
        let has_headroom = plan.lanes.lossless != 0
            && !topology.node(end.node).is_host()
            && plan.ports[end].credit_buffer.is_none();
        let headroom = if has_headroom { plan.ports[end].headroom } else { 0 };
        let mean_wait = Micros(counters.waiting.0.checked_div(counters.packets).map(Span));
        rows.fields(&[
            &names[end.node as usize],
            &port.number,
            &names[port.peer.node as usize],
            &topology.port(port.peer).number,
        ])?;
        rows.fields(&[
            &rate.as_gbps(),
            &counters.packets,
            &counters.bytes,
            &Decimal(Some(run.utilisation(end))),
        ])?;
        rows.fields(&[
            &counters.peak_queue,
            &mean_wait,
            &counters.marked,
            &counters.trimmed,
            &counters.pause_frames,
        ])?;
        rows.fields(&[
            &run.record.port(port.peer).pause_frames,
            &Micros(Some(counters.blocked)),
            &counters.replayed,
        ])?;
        rows.fields(&[&headroom, &counters.dropped()])?;
        counters.drops.iter().try_for_each(|count| rows.fields(&[count]))?;
        rows.end_row()?;
    }
    rows.finish()
}

pub(super) fn timeline(run: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let mut rows =
        Rows::new(out, "kind,name,from_us,until_us,gbps,peak_queue_bytes,paused_percent".split(','))?;
    let Timelines { total, ports, flows } = &run.timelines;
    for (kind, all) in [("total", std::slice::from_ref(total)), ("port", ports), ("flow", flows)] {
        for (name, points) in all.iter().map(|series| (inert(&series.name), &series.points)) {
            for point in points {
                let [from, until] = [point.from, point.until].map(|time| Micros(Some(Span(time.0))));
                let queue = point.peak_queue.map(|bytes| (bytes as u64).to_string()).unwrap_or_default();
                rows.fields(&[
                    &kind,
                    &name,
                    &from,
                    &until,
                    &Decimal(Some(point.gbps)),
                    &queue,
                    &Decimal(point.paused_percent),
                ])?;
                rows.end_row()?;
            }
        }
    }
    rows.finish()
}
