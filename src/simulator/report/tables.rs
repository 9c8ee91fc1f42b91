//! `flows.csv`, `ports.csv` and `timeline.csv`.

use std::io;

use super::rows::{Count, Decimal, Field, Micros, Rows, UNKNOWN};
use crate::shared::units::Span;
use crate::simulator::analysis::{Analysis, Breakdown, Timelines};
use crate::simulator::packet_engine::DropCause;

fn node_names(run: &Analysis, rows: &impl Rows) -> Vec<String> {
    run.plan
        .topology
        .nodes
        .iter()
        .map(|node| rows.name(&node.name))
        .collect()
}

/// Adds fields that only packets can give. A flow-level run leaves them empty.
fn packet_fields(run: &Analysis, rows: &mut impl Rows, values: &[&dyn Field]) -> io::Result<()> {
    if run.has_packets() {
        return rows.fields(values);
    }
    values.iter().try_for_each(|_| rows.fields(&[&UNKNOWN]))
}

pub(crate) fn flows(run: &Analysis, rows: &mut impl Rows) -> io::Result<()> {
    let columns = "flow,from,to,bytes,class,status,start_us,end_us,fct_us,ideal_us,slowdown,goodput_gbps,\
                   bytes_delivered,data_packets,retransmitted,timeouts,cnps";
    let header = columns
        .split(',')
        .map(String::from)
        .chain(Breakdown::NAMES.map(|part| format!("{part}_us")));
    rows.header(header.collect())?;
    let names = node_names(run, rows);
    for ((flow, counters), result) in run
        .plan
        .workload
        .flows
        .iter()
        .zip(&run.record.flows)
        .zip(&run.flows)
    {
        let [start, end] =
            [counters.started, counters.finished].map(|time| Micros(time.map(|time| Span(time.0))));
        let goodput = Decimal(
            result
                .fct
                .map(|fct| flow.bytes as f64 * 8e-9 / fct.as_seconds()),
        );
        rows.fields(&[
            &counters.flow,
            &names[flow.source as usize],
            &names[flow.destination as usize],
            &flow.bytes,
            &flow.class,
        ])?;
        rows.fields(&[
            &result.status.words().0,
            &start,
            &end,
            &Micros(result.fct),
            &Micros(Some(result.ideal)),
        ])?;
        rows.fields(&[&Decimal(result.slowdown()), &goodput, &counters.placed])?;
        packet_fields(
            run,
            rows,
            &[
                &(counters.data_packets - counters.retransmitted),
                &counters.retransmitted,
                &counters.timeouts,
                &counters.notifications,
            ],
        )?;
        for (index, part) in result.breakdown(counters).parts().into_iter().enumerate() {
            let is_known = run.has_packets() || index < Breakdown::WITHOUT_PACKETS;
            rows.fields(&[&Micros(result.fct.and(is_known.then_some(part)))])?;
        }
        rows.end_row()?;
    }
    Ok(())
}

pub(crate) fn ports(run: &Analysis, rows: &mut impl Rows) -> io::Result<()> {
    let columns = "node,port,peer,peer_port,rate_gbps,tx_packets,tx_bytes,utilisation,peak_queue_bytes,mean_wait_us,\
                   ecn_marked,trimmed,pause_frames_sent,pause_frames_received,paused_us,link_replays,headroom_bytes,dropped";
    let header = columns
        .split(',')
        .map(String::from)
        .chain(DropCause::ALL.map(|cause| format!("dropped_{}", cause.key())));
    rows.header(header.collect())?;
    let (names, plan) = (node_names(run, rows), &run.plan);
    let topology = &plan.topology;
    // The rate and headroom of the row before, if its port was idle. On a large fabric most rows are such.
    let mut idle_before = None;
    for end in (0..).take(names.len()).flat_map(|node| topology.ends(node)) {
        let (port, counters, rate) = (
            topology.port(end),
            run.record.port(end),
            topology.cable(end).rate,
        );
        let has_headroom = plan.lanes.lossless != 0
            && !topology.node(end.node).is_host()
            && plan.ports[end].credit_buffer.is_none();
        let headroom = if has_headroom {
            plan.ports[end].headroom
        } else {
            0
        };
        let mean_wait = Micros(counters.waiting.0.checked_div(counters.packets).map(Span));
        rows.fields(&[
            &names[end.node as usize],
            &port.number,
            &names[port.peer.node as usize],
            &topology.port(port.peer).number,
        ])?;
        let is_idle = [end, port.peer]
            .iter()
            .all(|end| run.record.ports[end.node as usize].is_empty());
        let idle = is_idle.then_some((rate, headroom));
        if std::mem::replace(&mut idle_before, idle) == idle && is_idle {
            rows.end_row_as_before()?;
            continue;
        }
        let peer = run.record.port(port.peer);
        rows.fields(&[&rate.as_gbps()])?;
        packet_fields(run, rows, &[&counters.packets])?;
        rows.fields(&[&counters.bytes, &Decimal(Some(run.utilisation(end)))])?;
        packet_fields(
            run,
            rows,
            &[
                &counters.peak_queue,
                &mean_wait,
                &counters.marked,
                &counters.trimmed,
                &counters.pause_frames,
                &(peer.pause_frames - peer.lost_pause_frames),
                &Micros(Some(counters.blocked)),
                &counters.replayed,
            ],
        )?;
        rows.fields(&[&headroom])?;
        packet_fields(run, rows, &[&counters.dropped()])?;
        counters
            .drops
            .iter()
            .try_for_each(|count| packet_fields(run, rows, &[count]))?;
        rows.end_row()?;
    }
    Ok(())
}

pub(crate) fn timeline(run: &Analysis, rows: &mut impl Rows) -> io::Result<()> {
    rows.header(
        "kind,name,from_us,until_us,gbps,peak_queue_bytes,paused_percent"
            .split(',')
            .map(String::from)
            .collect(),
    )?;
    let Timelines {
        total,
        ports,
        flows,
    } = &run.timelines;
    for (kind, all) in [
        ("total", std::slice::from_ref(total)),
        ("port", ports),
        ("flow", flows),
        ("zoom", &run.zoomed_ports),
    ] {
        for series in all {
            let name = rows.name(&series.name);
            for point in &series.points {
                let [from, until] =
                    [point.from, point.until].map(|time| Micros(Some(Span(time.0))));
                let queue = Count(point.peak_queue.map(|bytes| bytes as u64));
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
    Ok(())
}
