//! RDMA ports in sysfs, read either from the files themselves or from the output of `grep -r`,
//! `tail` or `cat`.

use std::fs;
use std::path::{Path, PathBuf};

use super::field::{CasedLine, Field, count};
use super::{Cursor, Tool, counters, prompt, status};
use crate::shared::error::{Error, Result};
use crate::shared::files::{Text, decode};
use crate::shared::sort::CompactSort;

const CLASS: &str = "class/infiniband";

/// The `path:value` lines of the devices under `root`, which is where sysfs is mounted.
pub(crate) fn dump_sysfs(root: &Path) -> Result<Text> {
    let class = if root.ends_with("infiniband") {
        root.to_owned()
    } else {
        root.join(CLASS)
    };
    let devices = entries(&class);
    if devices.is_empty() {
        let remedy =
            "load the adapter's driver, or give the output of ibstat, mlxlink or ethtool instead";
        return Err(Error::input("there is no RDMA device here", remedy).in_file(&class));
    }
    let mut dump = String::new();
    for device in devices {
        let mut files = vec![device.join("hca_type"), device.join("fw_ver")];
        files.extend(entries(&device.join("hw_counters")));
        for port in entries(&device.join("ports")) {
            files.extend(
                [
                    "state",
                    "phys_state",
                    "rate",
                    "link_layer",
                    "lid",
                    "sm_lid",
                    "gids/0",
                ]
                .map(|n| port.join(n)),
            );
            files.extend(entries(&port.join("counters")));
            files.extend(entries(&port.join("hw_counters")));
        }
        for file in files.iter().filter(|file| file.is_file()) {
            // Drivers refuse to read what a port does not have, such as the rate of one that is down.
            if let (Ok(content), Ok(name)) = (fs::read(file), file.strip_prefix(&class)) {
                dump += &format!(
                    "{CLASS}/{}:{}\n",
                    name.display(),
                    decode(&content).lines().next().unwrap_or_default()
                );
            }
        }
    }
    Ok(Text::new(class, dump))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|e| e.path())
        .collect();
    paths.compact_sort_by(Ord::cmp);
    paths
}

pub(super) fn read(line: CasedLine, cursor: &mut Cursor) -> bool {
    // A line with a host before it is offered again, to that host's cursor.
    if line.text.contains('/') && prompt::host_prefix(line.text).is_some() {
        return false;
    }
    let awaited = cursor.awaited_file.take();
    let Some(start) = path_start(line.lower) else {
        let is_content = line.text.starts_with(|c: char| c.is_ascii_digit())
            || matches!(line.lower, "infiniband" | "ethernet");
        return awaited
            .filter(|_| is_content)
            .is_some_and(|path| file(&path, line.text, cursor));
    };
    let rest = &line.text[start..];
    let (path, value) = rest.split_at(rest.find([':', ' ', '=']).unwrap_or(rest.len()));
    let value = value.trim_start_matches([':', ' ', '=']);
    if value.is_empty() || value == "<==" {
        cursor.awaited_file = Some(path.to_owned()).filter(|path| !path.contains(['*', '$']));
        // The line is left to the other readers, because a prompt in it may name the host.
        return false;
    }
    file(path, value, cursor)
}

/// Where the device's name starts in a path.
fn path_start(line: &str) -> Option<usize> {
    if !line.contains('/') {
        return None;
    }
    match line.find("/ports/") {
        Some(end) => Some(line[..end].rfind(['/', ' ']).map_or(0, |before| before + 1)),
        None => ["infiniband/", "class/net/"]
            .iter()
            .find_map(|class| Some(line.find(class)? + class.len())),
    }
}

fn file(path: &str, value: &str, cursor: &mut Cursor) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    let [device, .., name] = parts[..] else {
        return false;
    };
    if cursor
        .device
        .as_ref()
        .is_none_or(|known| known.name != device)
    {
        cursor.start_device(device, None);
    }
    let field = Field::new(name, value);
    if let Some(number) = parts.get(2).and_then(|part| count(part)) {
        if cursor.tool() != Some(Tool::Sysfs)
            || cursor.name() != Some(&format!("{device}/{number}"))
        {
            cursor.start_port(Tool::Sysfs, number);
        }
        if path.ends_with("/gids/0") {
            // A RoCE port's GID comes from an address that may change.
            cursor.amend(|port| port.guid = status::guid(value).filter(|_| port.is_infiniband()));
        } else if path.to_ascii_lowercase().contains("counters") {
            return counter(&field, cursor);
        } else {
            status::read(&field, cursor);
        }
    } else if parts[1].eq_ignore_ascii_case("hw_counters")
        || parts[1].eq_ignore_ascii_case("statistics")
    {
        // Some drivers count for the whole device, and network interfaces have no ports.
        if cursor.tool() != Some(Tool::Sysfs) || cursor.name() != Some(device) {
            cursor.start(Tool::Sysfs, Some(device.to_owned()));
        }
        return counter(&field, cursor);
    } else if let Some(device) = &mut cursor.device {
        match field.key.as_str() {
            "hcatype" => device.model = field.text(),
            "fwver" => device.firmware = field.text(),
            _ => {}
        }
    }
    true
}

fn counter(field: &Field, cursor: &mut Cursor) -> bool {
    let Some(value) = count(field.value) else {
        // The kernel prints `N/A (no PMA)` for a counter that the port does not have.
        return field.value.starts_with("N/A");
    };
    // The files in `counters_ext` have `_64` after the usual name.
    let (name, is_extended) = field
        .name
        .strip_suffix("_64")
        .map_or((field.name, false), |name| (name, true));
    counters::record(
        cursor.entry(Tool::Sysfs, &field.key),
        name,
        value,
        is_extended,
    );
    true
}
