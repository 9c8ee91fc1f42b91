//! `ethtool`, `ethtool -S` and `ethtool --show-fec`. The names of the statistics are in `counters`.

use super::field::{Field, Words, count, measured, set_lane, squeezed};
use super::{Cursor, Tool};

pub(super) fn heading(line: Words, cursor: &mut Cursor) -> bool {
    let interface = |rest: &str| rest.strip_suffix(':').map(|name| name.trim_end().to_owned());
    let (tool, name) = if line.after(&["nic", "statistics"]).is_some() {
        (Tool::EthtoolStatistics, None)
    } else if let Some(rest) = line.after(&["fec", "parameters", "for"]) {
        (Tool::EthtoolFec, interface(rest))
    } else if let Some(rest) = line.after(&["settings", "for"]) {
        (Tool::EthtoolSettings, interface(rest))
    } else {
        return false;
    };
    cursor.close();
    cursor.start(tool, name);
    true
}

pub(super) fn read(field: &Field, cursor: &mut Cursor) -> bool {
    let key = field.key.as_str();
    let in_settings = cursor.tool() == Some(Tool::EthtoolSettings);
    match key {
        "activefecencoding" | "activefecencodings" => cursor.entry(Tool::EthtoolFec, key).fec = field.text(),
        "configuredfecencodings" => {
            cursor
                .entry(Tool::EthtoolFec, key)
                .details
                .extend(field.text().map(|text| ("configured_fec", text)));
        }
        "speed" if in_settings => {
            let mbps = measured(field.value, "mb").filter(|mbps| *mbps > 0.0);
            cursor.entry(Tool::EthtoolSettings, key).rate_gbps = mbps.map(|mbps| mbps / 1e3);
        }
        "lanes" if in_settings => cursor.entry(Tool::EthtoolSettings, key).width = field.value.parse().ok(),
        "linkdetected" => {
            let answer = squeezed(field.value);
            let state =
                [("yes", "Up"), ("no", "Down")].into_iter().find(|(word, _)| answer.starts_with(word));
            cursor.entry(Tool::EthtoolSettings, key).state = state.map(|(_, state)| state.to_owned());
        }
        _ => {
            let lane = key.strip_prefix("rxerrlane").and_then(|rest| rest.strip_suffix("phy")?.parse().ok());
            let Some((lane, errors)) = lane.zip(count(field.value)) else { return false };
            let lanes = &mut cursor.entry(Tool::EthtoolStatistics, key).lane_errors;
            // A listing filtered for counts above zero leaves clean lanes out.
            (lanes.len()..usize::min(lane, 16)).for_each(|clean| set_lane(lanes, clean, 0));
            set_lane(lanes, lane, errors);
        }
    }
    true
}
