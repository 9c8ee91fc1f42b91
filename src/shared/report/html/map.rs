//! Draws the topology with a row for each tier, or as a circle if it has no tiers. The nodes of a large tier are
//! grouped.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use maud::Markup;
use serde_json::{Value, json};

use super::figure;
use crate::shared::topology::{End, LinkId, NodeId, Topology};
use crate::shared::units::some_of;

const MAX_PER_ROW: usize = 32;
/// Beyond this many tiers the graph is no tree, and rows would say nothing.
const MAX_ROWS: usize = 6;

/// A figure of each link direction, such as its load, by which the links can be coloured.
pub(crate) struct Metric<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    /// The value at the top of the colour scale. Without it, the highest value of any link is used.
    pub full: Option<f64>,
    /// Gives the value for the direction in which this end sends.
    pub of: &'a dyn Fn(End) -> f64,
}

/// `faults` has an end of each faulty link, with what was wrong. Those are marked in every view.
pub(crate) fn map(topology: &Topology, metrics: &[Metric<'_>], faults: &[(End, String)]) -> Markup {
    let mut rows = ordered_rows(topology);
    let is_round =
        rows.len() == 1 || (rows.len() == 2 && rows[1].len() > 1) || rows.len() > MAX_ROWS;
    if rows.len() > MAX_ROWS {
        let upper = rows.split_off(2).concat();
        rows[1].extend(upper);
    }
    let (mut group_of, mut groups, mut titles) =
        (vec![0; topology.nodes.len()], Vec::new(), Vec::new());
    for (tier, row) in rows.iter().enumerate() {
        let size = row.len().div_ceil(MAX_PER_ROW);
        let (count, is_host) = (row.len().div_ceil(size), topology.node(row[0]).is_host());
        let height = 1.0 - tier as f64 / (rows.len() - 1).max(1) as f64;
        let noun = if is_host { "host" } else { "switch" };
        let grouping = if size > 1 {
            format!("{size} to a box")
        } else {
            String::new()
        };
        titles.push(
            json!({ "y": height, "text": crate::shared::units::counted(row.len(), noun), "grouping": grouping }),
        );
        for (index, members) in row.chunks(size).enumerate() {
            members
                .iter()
                .for_each(|&node| group_of[node as usize] = groups.len());
            let (along, radius) = (
                (index as f64 + 0.5) / count as f64,
                if tier == 0 { 0.5 } else { 0.36 },
            );
            let (x, y) = if is_round {
                (
                    0.5 + radius * (along * TAU).sin(),
                    0.5 - radius * (along * TAU).cos(),
                )
            } else {
                (along, height)
            };
            let name = |index: usize| &topology.node(members[index]).name;
            let label = if members.len() > 1 {
                format!(
                    "{} … {} ({})",
                    name(0),
                    name(members.len() - 1),
                    members.len()
                )
            } else {
                name(0).clone()
            };
            groups.push(json!({ "x": x, "y": y, "label": label, "host": is_host, "labelled": size == 1 && count <= 16 }));
        }
    }

    // One line stands for all links between two groups of nodes, and shows their worst direction by each metric.
    let mut edges = BTreeMap::<(usize, usize), Vec<(f64, End)>>::new();
    for link in &topology.links {
        let [a, b] = link.ends.map(|end| group_of[end.node as usize]);
        let worst = edges
            .entry((a.min(b), a.max(b)))
            .or_insert_with(|| vec![(0.0, link.ends[0]); metrics.len()]);
        for (worst, metric) in worst.iter_mut().zip(metrics) {
            *worst =
                link.ends
                    .iter()
                    .map(|&end| ((metric.of)(end), end))
                    .fold(
                        *worst,
                        |worst, next| if next.0 > worst.0 { next } else { worst },
                    );
        }
    }
    let mut marks = BTreeMap::<(usize, usize), BTreeMap<LinkId, String>>::new();
    for (end, fault) in faults {
        // A switch's aggregation node is not drawn.
        let Some(port) = topology
            .nodes
            .get(end.node as usize)
            .and_then(|node| node.ports.get(usize::from(end.port)))
        else {
            continue;
        };
        let [a, b] = [end.node, port.peer.node].map(|node| group_of[node as usize]);
        let ends = topology.links[port.link as usize].ends;
        let name = || {
            format!(
                "{}: {fault}",
                ends.map(|end| topology.port_name(end)).join(" -- ")
            )
        };
        marks
            .entry((a.min(b), a.max(b)))
            .or_default()
            .entry(port.link)
            .or_insert_with(name);
    }
    let edge = |((a, b), worst): ((usize, usize), Vec<(f64, End)>)| {
        let worst: Value = worst
            .into_iter()
            .map(|(value, end)| {
                json!([(value * 10.0).round() / 10.0, topology.direction_name(end)])
            })
            .collect();
        let faults = marks
            .get(&(a, b))
            .map(|faults| some_of(faults.values().cloned(), 3));
        json!({ "a": a, "b": b, "worst": worst, "faults": faults })
    };
    let content = json!({
        "round": is_round,
        "rows": titles,
        "nodes": groups,
        "edges": edges.into_iter().map(edge).collect::<Value>(),
        "metrics": metrics.iter().map(|metric| json!({ "name": metric.name, "unit": metric.unit, "full": metric.full })).collect::<Value>(),
    });
    figure(
        "map",
        "Topology",
        "Each line shows the worst link and direction that it stands for. Point at it for the name.",
        &content,
    )
}

/// The nodes of each tier, hosts first. Neighbours are put near each other, so that a group is a rack or a pod.
fn ordered_rows(topology: &Topology) -> Vec<Vec<NodeId>> {
    let tiers = topology.tiers();
    let mut rows = BTreeMap::<u32, Vec<NodeId>>::new();
    (0..)
        .zip(&tiers)
        .for_each(|(node, tier)| rows.entry(tier.unwrap_or(u32::MAX)).or_default().push(node));
    let mut rows: Vec<_> = rows.into_values().collect();
    let mut place = vec![0; tiers.len()];
    let first_neighbour =
        |node: NodeId, is_wanted: &dyn Fn(Option<u32>) -> bool, place: &dyn Fn(NodeId) -> usize| {
            let peers = topology.node(node).ports.iter().map(|port| port.peer.node);
            peers
                .filter(|&peer| is_wanted(tiers[peer as usize]))
                .map(place)
                .min()
        };
    for index in (1..rows.len()).chain([0]) {
        rows[index].sort_by_cached_key(|&node| match index {
            1 => first_neighbour(node, &|tier| tier == Some(2), &|peer| peer as usize),
            _ => first_neighbour(
                node,
                &|tier| tier == Some(index.abs_diff(1) as u32),
                &|peer| place[peer as usize],
            ),
        });
        rows[index]
            .iter()
            .enumerate()
            .for_each(|(position, &node)| place[node as usize] = position);
    }
    rows
}
