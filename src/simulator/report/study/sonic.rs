//! A fragment of SONiC's `config_db.json` with a plan's switch settings. Tables and fields follow SONiC's YANG models.

use serde_json::{Map, Value, json};

use super::adapter::{CNP_PRIORITY, whole};
use crate::simulator::scenario::Plan;
use crate::simulator::scenario::fabric::{FlowControl, SwitchChoice};

/// The name of every map and profile, by which the file is recognised too.
const NAME: &str = "RDMALAB";
pub(super) const MARK: &str = "\"RDMALAB\"";
/// The XON threshold that SONiC gives NVIDIA's switches.
const XON: u64 = 19_456;
/// SONiC numbers a port by its first lane.
const LANES: usize = 8;

pub(super) fn fragment(plan: &Plan, given_ports: &[String], notes: &mut Vec<String>) -> String {
    let (fabric, classes) = (&plan.fabric, &plan.fabric.classes);
    let ports = port_names(plan, given_ports, notes);
    let lossless = if fabric.flow_control == FlowControl::Pfc {
        classes.lossless.clone()
    } else {
        Vec::new()
    };
    let lossy_group = (0..8).find(|group| !lossless.contains(group)).unwrap_or(0);
    let map = |count: u8, to: &dyn Fn(u8) -> u8| {
        let entries = (0..count).map(|from| (from.to_string(), Value::from(to(from).to_string())));
        json!({ NAME: entries.collect::<Map<_, _>>() })
    };
    let lane_of = |dscp: u8| {
        classes
            .dscp_map
            .get(&dscp.to_string())
            .copied()
            .unwrap_or(dscp / 8)
    };
    let each_port = |entry: Value| {
        ports
            .iter()
            .map(|port| (port.clone(), entry.clone()))
            .collect::<Value>()
    };
    let each_lane = |lanes: &[u8], entry: &dyn Fn(u8) -> Value| {
        let keys = ports.iter().flat_map(|port| {
            lanes
                .iter()
                .map(move |lane| (format!("{port}|{lane}"), entry(*lane)))
        });
        keys.collect::<Value>()
    };
    let priorities: Vec<_> = lossless.iter().map(u8::to_string).collect();
    let mut qos = json!({
        "dscp_to_tc_map": NAME,
        "tc_to_queue_map": NAME,
        "tc_to_pg_map": NAME,
        "pfc_to_queue_map": NAME,
        "pfc_enable": priorities.join(","),
    });
    let mut tables = json!({
        "DSCP_TO_TC_MAP": map(64, &lane_of),
        "TC_TO_QUEUE_MAP": map(8, &|class| class),
        "TC_TO_PRIORITY_GROUP_MAP": map(8, &|class| if lossless.contains(&class) { class } else { lossy_group }),
        "MAP_PFC_PRIORITY_TO_QUEUE": map(8, &|priority| priority),
    });
    if let Some(detection) = fabric.pfc.watchdog.0.filter(|_| !lossless.is_empty()) {
        let [detection, restoration] = [
            ("pfc.watchdog", detection),
            ("pfc.watchdog_restore", fabric.pfc.watchdog_restore),
        ]
        .map(|(key, time)| {
            whole(key, time.as_micros() / 1e3, 100.0..=5000.0, "ms", notes).to_string()
        });
        qos["pfcwd_sw_enable"] = priorities.join(",").into();
        tables["PFC_WD"] = each_port(
            json!({ "action": "drop", "detection_time": detection, "restoration_time": restoration }),
        );
    }
    tables["PORT_QOS_MAP"] = each_port(qos);
    if !lossless.is_empty() {
        tables["BUFFER_PROFILE"] = json!({ NAME: buffer_profile(plan, notes) });
        tables["BUFFER_PG"] = each_lane(&lossless, &|_| json!({ "profile": NAME }));
    }
    if fabric.ecn.enabled {
        let [kmin, kmax] = [fabric.ecn.kmin, fabric.ecn.kmax]
            .map(|depth| depth.at(plan.host_port_rate()).to_string());
        tables["WRED_PROFILE"] = json!({ NAME: {
            "ecn": "ecn_all",
            "wred_green_enable": "true",
            "green_min_threshold": kmin,
            "green_max_threshold": kmax,
            "green_drop_probability": whole("ecn.pmax", 100.0 * fabric.ecn.pmax, 0.0..=100.0, "percent", notes).to_string(),
        } });
    }
    let is_rdma = |lane: u8| plan.lanes.lanes.contains(&lane) || lossless.contains(&lane);
    let lanes: Vec<_> = (0..8)
        .filter(|&lane| is_rdma(lane) || lane == CNP_PRIORITY)
        .collect();
    let scheduler = |lane: u8| {
        // The model sends CNPs before all data.
        let entry = if classes.strict.contains(&lane) || !is_rdma(lane) {
            json!({ "type": "STRICT" })
        } else {
            json!({ "type": "DWRR", "weight": classes.weights.get(usize::from(lane)).unwrap_or(&1).to_string() })
        };
        (format!("{NAME}_{lane}"), entry)
    };
    tables["SCHEDULER"] = lanes.iter().map(|&lane| scheduler(lane)).collect();
    tables["QUEUE"] = each_lane(&lanes, &|lane| {
        let mut queue = json!({ "scheduler": scheduler(lane).0 });
        if fabric.ecn.enabled && is_rdma(lane) {
            queue["wred_profile"] = NAME.into();
        }
        queue
    });
    note_omissions(plan, notes);
    format!("{tables:#}\n")
}

fn port_names(plan: &Plan, given: &[String], notes: &mut Vec<String>) -> Vec<String> {
    if let Some(names) = [given, &plan.switch_ports]
        .into_iter()
        .find(|names| !names.is_empty())
    {
        return names.to_vec();
    }
    let topology = plan.cabling();
    let count = topology
        .switches()
        .map(|switch| topology.node(switch).ports.len())
        .max()
        .unwrap_or(1);
    notes.push(
        "config_db.json calls the ports Ethernet0, Ethernet8 and so on; --ports gives your own."
            .to_owned(),
    );
    (0..count)
        .map(|port| format!("Ethernet{}", port * LANES))
        .collect()
}

fn buffer_profile(plan: &Plan, notes: &mut Vec<String>) -> Value {
    let power = whole(
        "pfc.alpha",
        plan.fabric.pfc.alpha.log2(),
        -8.0..=7.0,
        "as a power of two",
        notes,
    );
    let mut profile = json!({ "pool": "ingress_lossless_pool", "dynamic_th": power.to_string() });
    match plan.fabric.pfc.headroom.0 {
        Some(headroom) => {
            for (field, bytes) in [
                ("xon", XON),
                ("xoff", headroom.0),
                ("size", XON + headroom.0),
            ] {
                profile[field] = bytes.to_string().into();
            }
        }
        // The switch knows its cells and its cables, so it works the headroom out.
        None => {
            profile["headroom_type"] = "dynamic".into();
            profile["size"] = "0".into();
            notes.push("config_db.json leaves the headroom to SONiC's dynamic buffer model. For the traditional one, set fabric.pfc.headroom.".to_owned());
        }
    }
    profile
}

fn note_omissions(plan: &Plan, notes: &mut Vec<String>) {
    let (fabric, rate) = (&plan.fabric, plan.host_port_rate());
    let trunks = || plan.cabling().links.iter().flat_map(|link| link.ends);
    let mut markings = trunks().filter_map(|end| plan.ports[end].marking);
    let own = [fabric.ecn.kmin, fabric.ecn.kmax].map(|depth| depth.at(rate));
    let omissions = [
        (
            !matches!(
                fabric.switch_choice,
                SwitchChoice::Hash | SwitchChoice::Static
            ),
            format!(
                "The load balancing is `{}`, which the files do not set: switch it on in the vendor's own way, on switches and adapters.",
                fabric.load_balancing
            ),
        ),
        (
            markings.any(|marking| [marking.kmin, marking.kmax] != own),
            format!(
                "The ECN thresholds in config_db.json are those of ports at {rate}, and other ports had their own."
            ),
        ),
        (
            matches!(
                fabric.flow_control,
                FlowControl::Pause | FlowControl::Credit
            ),
            format!(
                "The flow control is `{}`, which the files do not set.",
                fabric.flow_control
            ),
        ),
    ];
    notes.extend(
        omissions
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note),
    );
}
