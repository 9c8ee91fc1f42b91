//! `ibqueryerrors`, also with `--report-port` and `--data`

use super::field::{CasedLine, Field, count, normalized, quoted, word_after};
use super::status::guid;
use super::{Counter, Cursor, Kind, Tool, Topic, counters, linkinfo};

pub(super) fn read(line: CasedLine, cursor: &mut Cursor) -> bool {
    let data = line.after(&["data", "counters", "for"]);
    if let Some(node) = line.after(&["errors", "for"]).or(data) {
        cursor.start_device(quoted(node).unwrap_or_default(), None);
        cursor.lists_only_data = data.is_some();
    } else if let Some(rest) = line.after(&["guid"]).filter(|rest| rest.contains("==")) {
        port(rest, cursor);
    } else if let Some(rest) = line.after(&["link", "info:"]) {
        if cursor.tool() == Some(Tool::Queryerrors) {
            linkinfo::read_link(rest, cursor.entry(Tool::Queryerrors, "linkinfo"));
        }
    } else {
        let text = line.lower.trim_start_matches(['#', ' ']);
        let key = normalized(text);
        return summary(text, cursor)
            || failures(text, &key, cursor)
            || key == "suppressed"
            || key.ends_with("badnodesfound")
            || (line.text.starts_with("##") && key.starts_with("thresholds"));
    }
    true
}

/// Reads a summary such as `412 ports checked, 5 ports have errors beyond threshold`, or only its
/// second half.
fn summary(text: &str, cursor: &mut Cursor) -> bool {
    if !text.starts_with(|c: char| c.is_ascii_digit())
        || !text.contains("ports")
        || count(text).is_none()
    {
        return false;
    }
    let (checked, bad) = match text.split_once("checked,") {
        Some((checked, bad)) => (count(checked), count(bad)),
        None if normalized(text).contains("portshaveerrors") => (None, count(text)),
        None => return false,
    };
    cursor.close();
    let listed = std::mem::take(&mut cursor.swept_ports);
    let clean = checked.filter(|checked| *checked > 0 && bad == Some(0));
    let unlisted = bad.filter(|bad| *bad > listed).map(|bad| bad - listed);
    if clean.or(unlisted).is_some() {
        let reading = cursor.start(Tool::Queryerrors, Some("fabric".to_owned()));
        reading.clean_ports = clean;
        reading.unlisted_ports = unlisted;
    }
    true
}

/// Reads `120 PMA query failures`. The tool counts a port as checked even if it did not answer.
fn failures(text: &str, key: &str, cursor: &mut Cursor) -> bool {
    let Some(failed) = count(text).filter(|_| key.ends_with("pmaqueryfailures")) else {
        return false;
    };
    if failed > 0 {
        if cursor.name() != Some("fabric") {
            cursor.start(Tool::Queryerrors, Some("fabric".to_owned()));
        }
        cursor.amend(|sweep| match sweep.clean_ports.take() {
            Some(checked) if checked <= failed => {
                sweep.failure = Some(format!(
                    "{failed} queries failed, although ibqueryerrors counts their ports as checked"
                ));
            }
            _ => sweep.complain(
                Topic::Unanswered,
                &format!("{failed} queries failed, so those ports' counters were not read"),
            ),
        });
    }
    true
}

/// Reads a port's counters, such as `0x2c90300 port 7: [SymbolErrorCounter == 52]`.
fn port(text: &str, cursor: &mut Cursor) {
    // `port ALL` is the sum over a switch, whose ports follow.
    let Some(word) = word_after(text, "port") else {
        return;
    };
    let is_sum = word.eq_ignore_ascii_case("all");
    let number = count(word).map(|number| number.to_string());
    let Some(number) = number.or(is_sum.then(|| "ports not listed".to_owned())) else {
        return;
    };
    let id = text.split_whitespace().next().unwrap_or_default();
    let node = cursor
        .device
        .as_ref()
        .map(|device| device.name.as_str())
        .filter(|name| !name.is_empty());
    let name = format!("{}/{number}", node.unwrap_or(id));
    let items = || {
        text.split('[')
            .filter_map(|item| item.split_once(']')?.0.split_once("=="))
    };
    let is_data = |name: &str| {
        let key = normalized(name);
        Counter::named(name).map_or(key.ends_with("data") || key.ends_with("pkts"), |counter| {
            counter.kind >= Kind::Packets
        })
    };
    let has_errors = !cursor.lists_only_data && !items().all(|(name, _)| is_data(name));
    let reading = cursor.start_in_fabric(Tool::Queryerrors, name, guid(id));
    if !has_errors {
        reading.failure = Some("only its data counters were read, and not its errors".to_owned());
    } else if text.ends_with(']') {
        // The tool leaves out counters that have nothing to report.
        reading
            .counters
            .0
            .extend(Counter::infiniband_errors().map(|counter| (counter, 0)));
    }
    for (name, value) in items() {
        let field = Field::new(name, value);
        let _ = counters::read(&field, cursor) || counters::read_other(&field, cursor);
    }
    if is_sum {
        cursor.hold_as_totals();
    } else {
        cursor.swept_ports += 1;
    }
}
