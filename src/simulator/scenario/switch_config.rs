//! `fabric.switch_config`: one port's settings from a SONiC switch, as ordinary keys of `[fabric]`.

use std::path::PathBuf;

use toml::{Table, Value};

use super::document::{Document, join, merge};
use crate::shared::error::{Result, shortened, suggestion};
use crate::shared::formats::sonic::{self, Port};
use crate::shared::units::Rate;
use crate::simulator::values::Names;

const CUSTOMARY_PRIORITY: u8 = 3;

/// The port whose settings were taken.
pub(super) struct Source {
    pub name: String,
    pub rate: Option<Rate>,
    /// The names of all ports with the same rate and lossless priorities.
    pub alike: Vec<String>,
}

/// Takes `switch_config` and `switch_port` out of the table at `key`, and lays its other keys over theirs.
pub(super) fn expand(
    document: &Document,
    key: &str,
    keys: &mut Table,
    inputs: &mut Vec<PathBuf>,
) -> Result<Option<Source>> {
    let [files_key, port_key] = ["switch_config", "switch_port"].map(|name| join(key, name));
    let wanted: Option<String> = keys
        .remove("switch_port")
        .map(|name| document.read(&port_key, name))
        .transpose()?;
    let Some(files) = keys.remove("switch_config") else {
        return wanted.map_or(Ok(None), |_| {
            Err(document.error(
                &port_key,
                "there is no file to find it in",
                "add switch_config",
            ))
        });
    };
    let Names(mut files) = document.read(&files_key, files)?;
    let texts: Vec<_> = files
        .iter_mut()
        .map(|name| document.input(name, inputs))
        .collect::<Result<_>>()?;
    let ports = sonic::read(&texts)?;
    let port = match &wanted {
        Some(name) => ports
            .iter()
            .find(|port| port.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let names: Vec<_> = ports
                    .iter()
                    .map(|port| port.name.as_str())
                    .take(20)
                    .collect();
                document.error(
                    &port_key,
                    format!("the switch has no port `{}`", shortened(name)),
                    suggestion(name, &names),
                )
            })?,
        None => (ports
            .iter()
            .filter(|port| !port.lossless.is_empty())
            .min_by_key(|port| port.is_shut)
            .or(ports.first()))
        .ok_or_else(|| document.error(&files_key, "no file is named", "give a config_db.json"))?,
    };
    let own = std::mem::replace(keys, settings(port));
    merge(keys, &own);
    let alike = ports
        .iter()
        .filter(|other| (other.rate, &other.lossless) == (port.rate, &port.lossless));
    Ok(Some(Source {
        name: port.name.clone(),
        rate: port.rate,
        alike: alike.map(|other| other.name.clone()).collect(),
    }))
}

fn settings(port: &Port) -> Table {
    let table = |entries: Vec<(&str, Option<Value>)>| -> Table {
        entries
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    };
    let bytes = |bytes: u64| Value::from(bytes.min(i64::MAX as u64) as i64);
    let priority = port.lossless.first().copied();
    let group = priority.and_then(|priority| port.groups.get(&priority));
    let marking = match priority {
        Some(priority) => port.marking_of(priority),
        // Without PFC nothing says which queue carries RoCE, except that it marks.
        None => port
            .marking_of(CUSTOMARY_PRIORITY)
            .or_else(|| port.queues.values().find_map(|queue| queue.marking)),
    };
    // A lane is paused by its own number, so a lossless one takes that of its priority.
    let lane_of = |class| {
        Some(port.priority_of(class))
            .filter(|priority| port.lossless.contains(priority))
            .unwrap_or(port.queue_of(class))
    };
    let lane = |dscp: u8| Value::from(lane_of(port.dscp_to_class.get(&dscp).copied().unwrap_or(0)));
    let queue = |lane: u8| {
        port.queues.get(&if port.lossless.contains(&lane) {
            port.lossless_queue(lane)
        } else {
            lane
        })
    };
    let classes = vec![
        ("lossless", priority.map(|_| port.lossless.clone().into())),
        (
            "dscp_map",
            (!port.dscp_to_class.is_empty()).then(|| {
                (0..64)
                    .map(|dscp| (dscp.to_string(), lane(dscp)))
                    .collect::<Table>()
                    .into()
            }),
        ),
        (
            "weights",
            Some(
                (0..8)
                    .map(|lane| queue(lane).and_then(|queue| queue.weight).unwrap_or(1))
                    .collect::<Vec<_>>()
                    .into(),
            ),
        ),
        (
            "strict",
            Some(
                (0..8)
                    .filter(|&lane| queue(lane).is_some_and(|queue| queue.is_strict))
                    .collect::<Vec<u8>>()
                    .into(),
            ),
        ),
    ];
    let pfc = vec![
        (
            "headroom",
            group.and_then(|group| group.headroom).map(bytes),
        ),
        (
            "alpha",
            group.and_then(|group| group.alpha).map(Value::from),
        ),
        (
            "watchdog",
            port.watchdog
                .map(|(detection, _)| format!("{detection}ms").into()),
        ),
        (
            "watchdog_restore",
            port.watchdog
                .and_then(|(_, restoration)| Some(format!("{}ms", restoration?).into())),
        ),
    ];
    let ecn = vec![
        (
            "enabled",
            (marking.is_none() && !port.queues.is_empty()).then_some(false.into()),
        ),
        ("kmin", marking.map(|marking| bytes(marking.kmin))),
        ("kmax", marking.map(|marking| bytes(marking.kmax))),
        ("pmax", marking.map(|marking| marking.pmax.into())),
    ];
    let section = |entries| {
        Some(table(entries))
            .filter(|table| !table.is_empty())
            .map(Value::from)
    };
    table(vec![
        (
            "flow_control",
            Some(if priority.is_some() { "pfc" } else { "none" }.into()),
        ),
        ("ip_mtu", port.mtu.map(bytes)),
        (
            "buffer",
            section(vec![(
                "size",
                group.and_then(|group| group.pool_bytes).map(bytes),
            )]),
        ),
        ("classes", section(classes)),
        ("pfc", section(pfc)),
        ("ecn", section(ecn)),
    ])
}
