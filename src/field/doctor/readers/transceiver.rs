//! `show interfaces transceiver`: SONiC's fields, and Arista's tables.

use super::field::{CasedLine, Field, leading_count, normalized, number, set_lane};
use super::switch_table::set_unused;
use super::{Cursor, Gauge, Module, Tool, Topic};
use crate::shared::files::has_comma_in_number;

/// What a module shows when it receives no light, in dBm.
const DARK_DBM: f64 = -40.0;
/// Arista shows no power below this, in dBm.
const ARISTA_FLOOR_DBM: f64 = -30.0;

/// How the lines of the legend above Arista's tables start.
const LEGEND: [&str; 6] = [
    "a2d readouts",
    "the threshold values",
    "if device is externally",
    "n/a: not applicable",
    "ma: milliamperes",
    "++ : high alarm",
];

type Sensor = fn(&mut Module) -> &mut Gauge;
type Limit = fn(&mut Gauge) -> &mut Option<f64>;

/// The sensors in the order of Arista's columns, each with the starts of its names.
const SENSORS: [(&[&str], Sensor); 5] = [
    (&["temperature", "temp"], |module| &mut module.temperature_c),
    (&["voltage", "vcc"], |module| &mut module.voltage_v),
    (&["current", "txbias"], |module| &mut module.bias_ma),
    (&["txpower", "transmitpower"], |module| {
        &mut module.tx_power_dbm
    }),
    (&["rxpower", "receivepower"], |module| {
        &mut module.rx_power_dbm
    }),
];
const LIMITS: [(&str, Limit); 4] = [
    ("highalarm", |gauge| &mut gauge.high_alarm),
    ("highwarn", |gauge| &mut gauge.high_warning),
    ("lowalarm", |gauge| &mut gauge.low_alarm),
    ("lowwarn", |gauge| &mut gauge.low_warning),
];

/// The columns of the open table: one sensor and its limits, or every sensor without limits.
#[derive(Default)]
pub(super) struct SensorTable {
    sensors: Vec<Sensor>,
    limits: Vec<Limit>,
}

pub(super) fn read(line: CasedLine, cursor: &mut Cursor) -> bool {
    if LEGEND.iter().any(|phrase| line.lower.starts_with(phrase)) {
        return true;
    }
    if let Some((port, status)) = line
        .text
        .split_once(':')
        .filter(|_| line.lower.contains("detected"))
    {
        let status = normalized(status);
        if status.starts_with("sfp")
            && status.ends_with("detected")
            && !port.contains(' ')
            && !status.contains(char::is_numeric)
        {
            cursor.close();
            let reading = cursor.start(Tool::Transceiver, Some(port.to_owned()));
            if status.ends_with("notdetected") {
                set_unused(reading);
            }
            return true;
        }
    } else if !line.text.contains(':') && heading(line, &mut cursor.sensors) {
        return true;
    }
    row(line, cursor).is_some()
}

/// Reads one of the three lines at the head of a table.
fn heading(line: CasedLine, table: &mut SensorTable) -> bool {
    if line.text.contains(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let key = normalized(line.lower);
    let mut limits: Vec<_> = LIMITS
        .iter()
        .filter_map(|(name, limit)| Some((key.find(name)?, *limit)))
        .collect();
    if limits.len() == LIMITS.len() {
        limits.sort_by_key(|(place, _)| *place);
        table.limits = limits.into_iter().map(|(_, limit)| limit).collect();
        table.sensors.clear();
    } else if key.starts_with("tempvoltagecurrenttxpowerrxpower") {
        table.limits.clear();
        table.sensors = SENSORS.iter().map(|(_, sensor)| *sensor).collect();
    } else if key.ends_with("thresholdthreshold") && !table.limits.is_empty() {
        let sensor = SENSORS
            .iter()
            .find(|(names, _)| names.iter().any(|name| key.starts_with(name)));
        table.sensors = sensor.map(|(_, sensor)| *sensor).into_iter().collect();
    } else {
        return key == "biasopticaloptical"
            || (key.starts_with("port") && line.text.contains('(') && !table.sensors.is_empty());
    }
    true
}

fn row(line: CasedLine, cursor: &mut Cursor) -> Option<()> {
    let SensorTable { sensors, limits } = &cursor.sensors;
    let columns = sensors.len() + limits.len();
    let mut words = line.text.split_whitespace();
    let port = words.next().filter(|port| {
        !sensors.is_empty() && port.starts_with(char::is_alphabetic) && !port.ends_with(':')
    })?;
    let has_decimal_comma =
        |word: &str| has_comma_in_number(word) && word.replace(',', ".").parse::<f64>().is_ok();
    if words.clone().take(columns).any(has_decimal_comma) {
        cursor.has_ambiguous_number = true;
        return Some(());
    }
    // Signs such as `--` mark the values that are past a limit.
    let cells = words
        .filter(|word| word.contains(char::is_alphanumeric))
        .map_while(|word| match word.parse::<f64>() {
            Ok(value) if value.is_finite() => Some(Some(value)),
            _ => word.eq_ignore_ascii_case("n/a").then_some(None),
        });
    let mut cells: Vec<_> = cells.collect();
    // A channel's number may come before the values, and `N/A` for the time of the last update after them.
    if !limits.is_empty() {
        cells.drain(..cells.len().checked_sub(columns)?);
    }
    let cells = cells.get(..columns)?;
    let mut module = Module::default();
    for (sensor, value) in sensors.iter().zip(cells) {
        sensor(&mut module).values.extend(*value);
    }
    for (limit, value) in limits.iter().zip(&cells[1..]) {
        *limit(sensors[0](&mut module)) = *value;
    }
    let floors = [
        (&module.tx_power_dbm, Topic::LaserOff, "transmit"),
        (&module.rx_power_dbm, Topic::NoLight, "receive"),
    ];
    let reading = cursor.start(Tool::Transceiver, Some(port.to_owned()));
    for (gauge, topic, way) in floors {
        if gauge.values == [ARISTA_FLOOR_DBM] {
            reading.complain(
                topic,
                &format!("the {way} power is -30 dBm, the least that it shows"),
            );
        }
    }
    reading.module = (module != Module::default()).then(|| Box::new(module));
    Some(())
}

/// Reads a field of SONiC's `transceiver status`, such as `Rx loss of signal flag on media lane 1: True`.
pub(super) fn read_status(field: &Field, cursor: &mut Cursor) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| field.key.contains(part));
    let topic = match normalized(field.value).as_str() {
        "true" | "false" if !has(&["alarmflag", "warningflag", "fault", "lossof"]) => return false,
        "true" => Some(Topic::ModuleFlag),
        "false" => None,
        "moduleready" if has(&["currentmodulestate"]) => Some(Topic::Passed),
        "modulefault" | "failed" if has(&["currentmodulestate", "cmisstate"]) => {
            Some(Topic::Module)
        }
        "ready" if has(&["cmisstate"]) => None,
        _ => return false,
    };
    // Other tools have flags too, and name them by single words.
    if !field.name.contains(' ') || cursor.tool().is_some_and(|tool| tool != Tool::Transceiver) {
        return false;
    }
    let reading = cursor.entry(Tool::Transceiver, &field.key);
    if let Some(topic) = topic {
        reading.complain(topic, &format!("{}: {}", field.name, field.value));
    }
    true
}

/// Reads a field of SONiC's `eeprom --dom`, such as `RX2Power: -0.48dBm` or `RxPowerLowAlarm: -13.5dBm`.
pub(super) fn read_field(field: &Field, cursor: &mut Cursor) -> bool {
    let is_open = cursor.tool() == Some(Tool::Transceiver);
    if !is_open && !field.value.ends_with(['m', 'M']) {
        return false;
    }
    let name = field.key.replace(char::is_numeric, "");
    let found = SENSORS.iter().find_map(|(starts, sensor)| {
        Some((
            starts.iter().find_map(|start| name.strip_prefix(start))?,
            sensor,
        ))
    });
    let lower = field.value.to_ascii_lowercase();
    // These fields have their unit attached, unlike those of other tools.
    let is_sensor = (is_open || lower.ends_with("dbm")) && !field.name.contains(' ');
    if let Some((rest, sensor)) = found.filter(|_| is_sensor) {
        let value = if lower.starts_with("-inf") {
            Some(DARK_DBM)
        } else {
            number(field.value).map(|(value, _)| value)
        };
        let gauge = sensor(cursor.entry(Tool::Transceiver, &field.key).module());
        let lane = leading_count(field.key.trim_start_matches(char::is_alphabetic)).unwrap_or(1);
        match (
            LIMITS.iter().find(|(name, _)| rest.starts_with(name)),
            value,
        ) {
            (Some((_, limit)), _) => *limit(gauge) = value,
            (None, Some(value)) if rest.is_empty() => {
                set_lane(&mut gauge.values, (lane as usize).saturating_sub(1), value)
            }
            _ => {}
        }
        return true;
    }
    let is_copper = lower.contains("copper") || lower.contains("base-cr");
    let place: fn(&mut Module) -> &mut Option<String> = match field.key.as_str() {
        _ if !is_open => return false,
        "identifier" => |module| &mut module.identifier,
        "vendorname" => |module| &mut module.vendor,
        "vendorpn" => |module| &mut module.model,
        "vendorsn" => |module| &mut module.serial,
        "activefirmware" => |module| &mut module.firmware,
        "mediainterfacetechnology" => |module| &mut module.technology,
        _ if is_copper => {
            cursor.amend(|reading| reading.module().cable_type = Some("copper".to_owned()));
            return true;
        }
        _ => return false,
    };
    *place(cursor.entry(Tool::Transceiver, &field.key).module()) = field.text();
    true
}
