//! The tables of switches' shells: SONiC's counters, FEC, PFC and status, Cumulus's counters, and Arista's errors.
//! A paste may lose its alignment, so a row is split into words and not at the columns' positions.

use super::field::{CasedLine, count, leading_count, measured, normalized};
use super::mlxlink::ratio;
use super::{Cursor, Reading, State, Tool, Topic, counters};
use crate::shared::error::shortened;

/// The first words of the headings.
const STARTS: [&str; 6] = ["iface", "interface", "port", "queue", "counter", "symbol"];
/// The columns of Arista's `show interfaces counters errors`, and the counters that they stand for.
const ARISTA: [(&str, &str); 7] = [
    ("fcs", "in-fcs-errors"),
    ("align", "in-alignment-errors"),
    ("symbol", "in-symbol-error"),
    ("rx", "in-errors"),
    ("runts", "in-undersize-frames"),
    ("giants", "in-oversize-frames"),
    ("tx", "out-errors"),
];
/// The rows of Cumulus's `nv show interface NAME counters` that have a rule, by their Receive column.
const CUMULUS: [(&str, &str); 6] = [
    ("fcs_errors", "in-fcs-errors"),
    ("symbol_errors", "in-symbol-error"),
    ("total_errors", "in-errors"),
    ("oversize_errors", "in-oversize-frames"),
    ("total_packets", "in-pkts"),
    ("total_bytes", "in-octets"),
];

pub(super) enum Table {
    /// A row for each port, with these names of the columns after the first.
    Ports(Vec<String>),
    /// A row for each counter of one port, with the received and the sent count.
    Directions,
    /// A row for each bin of one port's FEC histogram.
    Histogram,
    /// A row for each queue that the PFC watchdog watches.
    Watchdog,
    /// A row for each transceiver, with its error.
    ModuleErrors,
    /// A row for each port, with its changes of state.
    Flaps,
    /// A row for each kind of error on one port.
    PortErrors,
}

pub(super) fn read(line: CasedLine, cursor: &mut Cursor) -> bool {
    let is_start = |start: &&str| line.lower.starts_with(start);
    if cursor.table.is_none()
        && !STARTS.iter().any(is_start)
        && !["ethernet", "kernel", "last"].iter().any(is_start)
    {
        return false;
    }
    let cells = cells(line.text);
    if let Some(table) = heading(&cells) {
        let is_of_one_port = matches!(
            table,
            Table::Directions | Table::Histogram | Table::PortErrors
        );
        if is_of_one_port && cursor.tool() != Some(Tool::SwitchTable) {
            cursor.start(Tool::SwitchTable, None);
        }
        cursor.table = Some(table);
        return true;
    }
    if !line.text.contains(char::is_alphanumeric) {
        return false;
    }
    let Some(table) = cursor.table.take() else {
        return bare_status(&cells, cursor).is_some()
            || line.after(&["kernel", "interface", "table"]).is_some()
            || line.after(&["last", "cached", "time"]).is_some();
    };
    let is_read = row(&table, &cells, cursor).is_some();
    // A table outlasts a row that is cut short, and ends at a line of fields.
    if is_read || !line.text.contains(':') {
        cursor.table = Some(table);
    }
    is_read
}

/// Reads a row of SONiC's `show interfaces status` whose heading a filter has removed.
fn bare_status(cells: &[&str], cursor: &mut Cursor) -> Option<()> {
    let [port, lanes, speed, mtu, rest @ ..] = cells else {
        return None;
    };
    leading_count(lanes)
        .and(measured(speed, "g"))
        .and(count(mtu))?;
    let states = rest
        .windows(2)
        .find(|pair| pair.iter().all(|word| State::of(word).is_some()))?;
    let reading = cursor.start(Tool::SwitchTable, Some((*port).to_owned()));
    for (column, cell) in [
        ("speed", speed),
        ("oper", &states[0]),
        ("admin", &states[1]),
    ] {
        read_cell(column, cell, reading);
    }
    Some(())
}

/// The words of a line, without the units and remarks that follow some figures, as in `2.5 MB/s`.
fn cells(text: &str) -> Vec<&str> {
    let is_unit = |word: &str| {
        word.starts_with('(')
            || (word.starts_with(char::is_alphabetic)
                && (word.ends_with("/s") || word.ends_with("/S")))
    };
    text.split([' ', '|'])
        .filter(|word| !word.is_empty() && !is_unit(word))
        .collect()
}

fn heading(cells: &[&str]) -> Option<Table> {
    let first = cells.first()?;
    if !STARTS.iter().any(|start| first.eq_ignore_ascii_case(start)) {
        return None;
    }
    let keys: Vec<_> = cells.iter().map(|cell| normalized(cell)).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    let has = |key| keys.contains(&key);
    let named =
        |names: &[&str]| Table::Ports(names.iter().map(|name| (*name).to_owned()).collect());
    Some(match keys[..] {
        ["counter", "receive", "transmit"] => Table::Directions,
        ["symbol", "errors", "per", "codeword", ..] => Table::Histogram,
        ["queue", "status", "storm", ..] => Table::Watchdog,
        ["port", "error", "status"] => Table::ModuleErrors,
        ["port", "errors", "count", ..] => Table::PortErrors,
        ["interface", "flap", "count", "admin", "oper", ..] => Table::Flaps,
        ["port", way @ ("rx" | "tx"), "pfc0", ..] => {
            Table::Ports(keys[2..].iter().map(|key| format!("{way}_{key}")).collect())
        }
        ["port", "rxpfc", "txpfc"] => named(&["rx_pause_frames", "tx_pause_frames"]),
        ["port", "fcs", ..] => {
            let names = keys
                .iter()
                .filter_map(|key| ARISTA.iter().find(|(column, _)| column == key));
            Table::Ports(names.map(|(_, name)| (*name).to_owned()).collect())
        }
        ["interface", "fec", "oper", "fec", "admin"] => named(&["fec", "configured"]),
        // The columns after Admin hold several words each.
        ["interface", "lanes", ..] => {
            named(&cells[1..=keys.iter().position(|key| *key == "admin")?])
        }
        ["iface" | "interface", ..]
            if has("state") || has("rxok") || has("rxerr") || has("bin0") =>
        {
            named(&cells[1..])
        }
        _ => return None,
    })
}

fn row(table: &Table, cells: &[&str], cursor: &mut Cursor) -> Option<()> {
    let (first, rest) = cells.split_first()?;
    let is_port = first.starts_with(char::is_alphabetic) && !first.ends_with(':');
    match table {
        Table::Ports(columns) => {
            let is_value = |cell: &&str| {
                cell.starts_with(|c: char| c.is_ascii_digit()) || cell.eq_ignore_ascii_case("n/a")
            };
            let has_figures = rest.iter().take(2).any(is_value) || columns.first()? == "fec";
            let is_whole = rest.len() == columns.len()
                || (rest.len() > columns.len() && columns.last()?.eq_ignore_ascii_case("admin"));
            if !is_port || !has_figures || !is_whole {
                return None;
            }
            if !first.eq_ignore_ascii_case("lo") {
                let reading = cursor.start(Tool::SwitchTable, Some((*first).to_owned()));
                columns
                    .iter()
                    .zip(rest)
                    .for_each(|(column, cell)| read_cell(column, cell, reading));
            }
        }
        Table::Directions => {
            let [words @ .., received, sent] = cells else {
                return None;
            };
            let is_value = |cell: &str| count(cell).is_some() || cell.eq_ignore_ascii_case("n/a");
            if words.is_empty()
                || !is_value(received)
                || !is_value(sent)
                || cursor.tool() != Some(Tool::SwitchTable)
            {
                return None;
            }
            let name = words.join("_").to_ascii_lowercase();
            let known = CUMULUS.iter().find(|(row, _)| *row == name);
            let names = [
                known.map_or(format!("in_{name}"), |(_, known)| (*known).to_owned()),
                format!("out_{name}"),
            ];
            for (name, value) in names.iter().zip([received, sent]) {
                count(value).into_iter().for_each(|value| {
                    cursor.amend(|reading| counters::record(reading, name, value, true))
                });
            }
        }
        Table::Histogram => {
            let bin = first.trim_end_matches(':');
            normalized(bin)
                .strip_prefix("bin")
                .and(count(rest.first()?))?;
            cursor.amend(|reading| read_cell(bin, rest[0], reading));
        }
        Table::Flaps => {
            let [changes, admin, oper, ..] = rest else {
                return None;
            };
            State::of(admin).filter(|_| is_port)?;
            let reading = cursor.start(Tool::SwitchTable, Some((*first).to_owned()));
            for (column, cell) in [
                ("carrier_transitions", changes),
                ("oper", oper),
                ("admin", admin),
            ] {
                read_cell(column, cell, reading);
            }
        }
        Table::PortErrors => {
            let place = cells.iter().position(|cell| count(cell).is_some())?;
            let (name, value) = (cells[..place].join("_"), count(cells[place])?);
            if !is_port || !name.contains('_') || cursor.tool() != Some(Tool::SwitchTable) {
                return None;
            }
            // This row is a mask of the others, and no count.
            if !name.eq_ignore_ascii_case("oper_error_status") {
                cursor.amend(|reading| counters::record(reading, &name, value, true));
            }
        }
        Table::Watchdog => {
            let ((port, queue), [status, storms, ..]) = (first.split_once(':')?, rest) else {
                return None;
            };
            let (detected, is_stormed) = (
                leading_count(storms)?,
                status.eq_ignore_ascii_case("stormed"),
            );
            let topic = if detected > 0 || is_stormed {
                Topic::PauseStorm
            } else {
                Topic::Passed
            };
            let text = format!(
                "queue {queue} is {status}, and the PFC watchdog's count of storms is {detected}"
            );
            cursor
                .start(Tool::SwitchTable, Some(port.to_owned()))
                .complain(topic, &text);
        }
        Table::ModuleErrors => {
            if !is_port || rest.is_empty() || !first.contains(|c: char| c.is_ascii_digit()) {
                return None;
            }
            let (reading, status) = (
                cursor.start(Tool::Transceiver, Some((*first).to_owned())),
                rest.join(" "),
            );
            match normalized(&status).as_str() {
                "ok" => reading.complain(Topic::Passed, "the module reports no error"),
                "unplugged" => set_unused(reading),
                _ => reading.complain(Topic::Module, &status),
            }
        }
    }
    Some(())
}

/// Marks a port that has no module or is shut by command.
pub(super) fn set_unused(reading: &mut Reading) {
    reading.state = Some("Down".to_owned());
    reading.may_be_unused = true;
}

fn read_cell(column: &str, cell: &str, reading: &mut Reading) {
    let (key, word) = (normalized(column), cell.to_ascii_lowercase());
    match (key.as_str(), word.as_str()) {
        ("state", "u") => reading.state = Some("Up".to_owned()),
        ("state", "d") => reading.state = Some("Down".to_owned()),
        ("state", "x") | ("admin", "down") => set_unused(reading),
        ("oper", _) if State::of(cell).is_some() => reading.state = Some(shortened(cell)),
        // The flags say whether the interface is up (U), and whether it has a link (R).
        ("flg", _) if !cell.contains(['U', 'u']) => set_unused(reading),
        ("flg", _) => {
            reading.state = Some(if word.contains('r') { "Up" } else { "Down" }.to_owned())
        }
        ("speed", _) => reading.rate_gbps = measured(cell, "g").filter(|gbps| *gbps > 0.0),
        ("fec", _) if word != "n/a" => reading.fec = Some(shortened(cell)),
        ("fecpreber", _) => reading.raw_ber = ratio(cell),
        // SONiC computes this over the last poll alone, so a zero must not excuse the uncorrected blocks.
        ("fecpostber", _) => reading.effective_ber = ratio(cell).filter(|ber| *ber > 0.0),
        _ => match (key.strip_prefix("bin").and_then(count), count(cell)) {
            (Some(symbols @ ..64), Some(codewords)) => {
                _ = reading.histogram.insert(symbols, codewords)
            }
            (None, Some(value)) => counters::record(reading, column, value, true),
            _ => {}
        },
    }
}
