//! The kernel's log, from `dmesg`, `journalctl -k` or syslog: the lines of network adapters' drivers.

use std::collections::{BTreeMap, BTreeSet};

use super::complaint::{is_alarming, topic_of};
use super::field::{CasedLine, is_pci_address, leading_count, measured};
use super::prompt::is_host;
use super::{Cursor, Reading, Tool, Topic, counters};
use crate::shared::error::shortened;
use crate::shared::files::has_comma_in_number;

const DRIVERS: [&str; 12] = [
    "mlx5_core",
    "mlx4_core",
    "mlx4_en",
    "infiniband",
    "bnxt_en",
    "bnxt_re",
    "ice",
    "i40e",
    "irdma",
    "hfi1",
    "ionic",
    "efa",
];
const TOPICS: [(Topic, &[&str]); 8] = [
    (
        Topic::Heat,
        &[
            "high temperature",
            "temp_warn",
            "overheat",
            "over temperature",
            "temperature sensor",
        ],
    ),
    (
        Topic::Module,
        &[
            "cable error",
            "module event[error]",
            "unsupported module",
            "unsupported sfp",
            "module is not supported",
        ],
    ),
    (Topic::Unplugged, &["cable unplugged"]),
    (Topic::PciePower, &["insufficient power"]),
    (Topic::PcieSlow, &["pci-express bandwidth available"]),
    (
        Topic::PcieErrors,
        &[
            "pcie bus error",
            "aer:",
            "pci_err_detected",
            "pci slot is unavailable",
        ],
    ),
    (
        Topic::Firmware,
        &[
            "health compromised",
            "print_health",
            "health issue",
            "fatal error",
            "internal error",
            "will cause a leak",
            "no done completion",
            "firmware over",
            "firmware crash",
            "synd 0x",
        ],
    ),
    (Topic::Memory, &["dump_cqe", "error cqe", "cqe error"]),
];

/// Words for trouble that only drivers use.
const ALARMS: [&str; 5] = [" hang", "hung", "stuck", "crash", "overflow"];
/// What drivers say of a sound adapter.
const ROUTINE: [&str; 12] = [
    "firmware version",
    "enabling device",
    "iommu",
    "rate limit:",
    "e-switch:",
    "mlx5e: strdrq",
    "cable plugged",
    "advertised sufficient power",
    "fwtracer: ownership",
    "supported tc offload",
    "flow counters bulk",
    "irq ",
];

/// A host, and an interface or a device on it.
type Name = (Option<String>, String);

/// What the log has said so far.
#[derive(Default)]
pub(super) struct Log {
    links: BTreeMap<Name, History>,
    /// The complaints about each device, which count against its interfaces.
    complaints: BTreeMap<Name, Reading>,
}

#[derive(Default)]
struct History {
    state: &'static str,
    /// Drivers log a link as down when they start, so only a fall after it was up counts.
    falls: u64,
    device: String,
}

impl Log {
    fn complain(&mut self, device: Name, topic: Topic, message: &str) {
        let blank = || Reading {
            tool: Tool::Dmesg,
            ..Reading::default()
        };
        self.complaints
            .entry(device)
            .or_insert_with(blank)
            .complain(topic, message);
    }
}

pub(super) fn read(line: CasedLine, cursor: &mut Cursor) -> bool {
    let words: Vec<_> = line.text.split_whitespace().collect();
    let is_driver = |word: &str| {
        DRIVERS
            .iter()
            .any(|driver| word.trim_end_matches(':').eq_ignore_ascii_case(driver))
    };
    let is_device = |word: &str| {
        word.ends_with(':') && word.contains(|c: char| c.is_ascii_digit()) || is_pci_address(word)
    };
    let of_driver = words
        .windows(2)
        .position(|pair| is_driver(pair[0]) && is_device(pair[1]));
    // Older kernels report a stalled queue as `NETDEV WATCHDOG: eth1 (mlx5_core): ...`.
    let of_watchdog = || {
        let is_stall = |three: &[&str]| {
            three[0].eq_ignore_ascii_case("watchdog:")
                && is_driver(three[2].trim_matches(['(', ')', ':']))
        };
        words.windows(3).position(is_stall)
    };
    let Some(place) = of_driver.or_else(of_watchdog) else {
        return false;
    };
    // Syslog puts the host before `kernel:`.
    let logged_host = words[..place]
        .windows(2)
        .find(|pair| pair[1].eq_ignore_ascii_case("kernel:") && is_host(pair[0]));
    let host = logged_host
        .map(|pair| shortened(pair[0]))
        .or(cursor.host.clone());
    let (device, rest) = (words[place + 1].trim_end_matches(':'), &words[place + 2..]);
    let message = rest.join(" ");
    let lower = message.to_ascii_lowercase();
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let log = &mut cursor.kernel_log;
    let interface = match rest {
        // The RDMA core says `mlx5_0: Port: 1 Link ACTIVE`.
        [.., word, port, _, _] if word.eq_ignore_ascii_case("port:") => {
            let adapter = rest
                .first()
                .filter(|_| rest.len() > 4)
                .map_or(device, |word| word.trim_end_matches(':'));
            format!("{adapter}/{port}")
        }
        _ => rest
            .first()
            .and_then(|word| word.strip_suffix(':'))
            .unwrap_or(device)
            .to_owned(),
    };
    let states: [(&str, &[&str]); 3] = [
        ("Up", &["link up", "link is up", "link active"]),
        ("Down", &["link down", "link is down"]),
        ("Init", &[" link init", " link armed"]),
    ];
    let topic = topic_of(&lower, &TOPICS);
    let is_of_port = |state: &str| state != "Init" || interface.contains('/');
    if let Some((state, _)) = states
        .iter()
        .find(|(state, phrases)| has(phrases) && is_of_port(state))
    {
        if let Some(topic) = topic {
            log.complain((host.clone(), shortened(device)), topic, &message);
        }
        let history = log.links.entry((host, shortened(&interface))).or_default();
        history.falls += u64::from(history.state == "Up" && *state == "Down");
        history.state = state;
        history.device = shortened(device);
    } else if let Some(old) = line
        .past("renamed from ")
        .and_then(|rest| rest.split(' ').next())
    {
        if let Some(history) = log.links.remove(&(host.clone(), shortened(old))) {
            log.links.insert((host, shortened(&interface)), history);
        }
    } else if lower.contains("available pcie bandwidth") {
        cursor.has_ambiguous_number |= has_comma_in_number(&lower);
        let reading = cursor.start(Tool::Dmesg, Some(format!("PCIe link of {device}")));
        reading.host = host;
        bandwidth(&lower, reading);
    } else if let Some(topic) =
        topic.or((is_alarming(&lower) || has(&ALARMS)).then_some(Topic::Other))
    {
        log.complain((host, shortened(device)), topic, &message);
    } else {
        return has(&ROUTINE);
    }
    true
}

/// Reads the links in `limited by 8.0 GT/s PCIe x8 link at ... (capable of ... with 16.0 GT/s PCIe x16 link)`, or the
/// one link in `(16.0 GT/s PCIe x16 link)`.
fn bandwidth(lower: &str, reading: &mut Reading) {
    let link = |text: &str| {
        let lanes =
            leading_count(text.split_once(" x")?.1).filter(|lanes| (1..=32).contains(lanes))?;
        Some((measured(text, "gt")?, lanes as u32))
    };
    let after = |mark| link(lower.split_once(mark)?.1);
    let whole = after("bandwidth (");
    reading.link_layer = Some("PCIe".to_owned());
    (reading.pcie_speed, reading.width) = after("limited by ").or(whole).unzip();
    (reading.pcie_enabled_speed, reading.pcie_enabled_width) = after(" with ").or(whole).unzip();
    reading.speed = reading.pcie_speed.map(|speed| format!("{speed} GT/s"));
    if reading.width.is_some() && reading.pcie_enabled_width.is_none() {
        reading.complain(Topic::PcieSlow, lower);
    }
}

/// Turns each interface's history into a reading, at the end of the text.
pub(super) fn finish(cursor: &mut Cursor) {
    let Log { links, complaints } = std::mem::take(&mut cursor.kernel_log);
    let mut claimed = BTreeSet::new();
    for ((host, interface), history) in links {
        let device = (host, history.device);
        let reading = cursor.start(Tool::Dmesg, Some(interface));
        reading.host.clone_from(&device.0);
        reading.state = Some(history.state.to_owned());
        reading.details.insert("pci", device.1.clone());
        if history.falls > 0 {
            counters::record(reading, "logged_link_downs", history.falls, true);
        }
        complaints
            .get(&device)
            .into_iter()
            .for_each(|found| reading.overlay(found));
        claimed.insert(device);
    }
    for ((host, device), found) in complaints
        .into_iter()
        .filter(|(device, _)| !claimed.contains(device))
    {
        let reading = cursor.start(Tool::Dmesg, Some(device));
        reading.host = host;
        reading.overlay(&found);
    }
}
