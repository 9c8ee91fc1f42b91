//! `ibportstate` and `smpquery portinfo`

use super::field::{CasedLine, Field, count, measured};
use super::perfquery::port_at;
use super::status::{nominal_lane_gbps, width};
use super::{Cursor, Tool, Topic};

pub(super) fn heading(line: CasedLine, cursor: &mut Cursor) -> bool {
    let title = line.lower.trim_start_matches(['#', ' ']);
    let title = CasedLine {
        text: title,
        lower: title,
    };
    if let Some(address) = title
        .after(&["port", "info:"])
        .filter(|address| !address.is_empty())
    {
        cursor.close();
        cursor.start(Tool::PortInfo, port_at(address));
    } else if let Some(complaint) = line
        .lower
        .find("peer ports operating")
        .map(|start| &line.text[start..])
    {
        cursor
            .entry(Tool::PortInfo, complaint)
            .complain(Topic::Slow, complaint);
    } else {
        return title.lower.ends_with("portinfo:")
            || title.after(&["mlnx", "ext", "port", "info"]).is_some();
    }
    true
}

pub(super) fn read(field: &Field, cursor: &mut Cursor) -> bool {
    let key = field.key.as_str();
    // A value such as `2.5 Gbps or 5.0 Gbps` lists its choices.
    let fastest = || {
        let lower = field.value.to_ascii_lowercase();
        lower
            .split(" or ")
            .filter_map(|choice| measured(choice, "gb"))
            .map(nominal_lane_gbps)
            .reduce(f64::max)
    };
    match key {
        "linkstate" if super::State::of(field.value).is_some() => {
            let reading = cursor.entry(Tool::PortInfo, key);
            reading.state = field.text();
            reading.link_layer = Some("InfiniBand".to_owned());
        }
        "lid"
            if cursor
                .name()
                .is_some_and(|name| name.contains(" from lid ")) =>
        {
            let port = cursor
                .name()
                .and_then(|name| count(name.rsplit_once('/')?.1));
            if let Some((lid, port)) = count(field.value).filter(|lid| *lid > 0).zip(port) {
                cursor.amend(|reading| reading.name = Some(format!("lid {lid}/{port}")));
            }
        }
        "physlinkstate" => cursor.entry(Tool::PortInfo, key).phys_state = field.text(),
        "linkwidthsupported" | "linkwidthenabled" => {
            let name = if key.ends_with("enabled") {
                "enabled_widths"
            } else {
                "supported_widths"
            };
            cursor
                .entry(Tool::PortInfo, key)
                .details
                .extend(field.text().map(|text| (name, text.to_uppercase())));
        }
        "linkwidthactive" => {
            let reading = cursor.entry(Tool::PortInfo, key);
            reading.width = width(field.value);
            reading.link_layer = Some("InfiniBand".to_owned());
        }
        // The extended speeds follow the basic ones, and replace them where they are in use.
        "linkspeedactive" | "linkspeedextactive" | "linkspeedextactive2" if fastest().is_some() => {
            let reading = cursor.entry(Tool::PortInfo, key);
            reading.rate_gbps = fastest()
                .zip(reading.width)
                .map(|(lane, lanes)| lane * f64::from(lanes));
        }
        "linkspeedenabled" | "linkspeedextenabled" | "linkspeedextenabled2"
            if fastest().is_some() =>
        {
            cursor.entry(Tool::PortInfo, key).allowed_gbps = fastest();
        }
        _ => return false,
    }
    true
}
