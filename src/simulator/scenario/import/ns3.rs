//! `import ns3`: the topology, flows and faults. Hosts become `h<id>` and switches `s<id>`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::draft::Draft;
use super::ns3_schemes::{Mode3, Schemes};
use super::{Imported, ns3_dcqcn, ns3_fabric};
use crate::shared::error::{Result, nearest, shortened};
use crate::shared::files::Text;
use crate::shared::units::{Rate, Span};
use crate::simulator::formats::ns3::{
    Config, Dialect, Flow, Network, RowForm, read_flows, read_topology,
};
use crate::simulator::formats::simai;

/// By convention ns-3's traffic starts at 2 s.
const USUAL_ORIGIN: Span = Span::millis(2000);

/// Keys that change nothing in the simulated network, or belong to a scheme that is not in use.
const IDLE_KEYS: &str = "FLOWGEN_STOP_TIME LOAD ENABLE_TRACE SW_MONITORING_INTERVAL L2_CHUNK_SIZE DCTCP_RATE_AI \
    FAST_REACT MI_THRESH INT_MULTI U_TARGET MULTI_RATE SAMPLE_FEEDBACK PINT_LOG_BASE PINT_PROB GLOBAL_T VAR_WIN PAUSE_TIME \
    USE_DYNAMIC_PFC_THRESHOLD ENABLE_PFC KMIN_MAP KMAX_MAP PMAX_MAP DATA_RATE LINK_DELAY ALPHA_RESUME_INTERVAL \
    RATE_DECREASE_INTERVAL CLAMP_TARGET_RATE RP_TIMER FAST_RECOVERY_TIMES EWMA_GAIN RATE_AI RATE_HAI MIN_RATE \
    NIC_TOTAL_PAUSE_TIME APP_START_TIME APP_STOP_TIME NP_SAMPLING_INTERVAL CLAMP_TARGET_RATE_AFTER_TIMER";
const USED_KEYS: &str = "TOPOLOGY_FILE FLOW_FILE FLOWGEN_START_TIME SIMULATOR_STOP_TIME RANDOM_SEED BUFFER_SIZE CC_MODE LB_MODE \
    ENABLE_IRN ENABLE_QCN ERROR_RATE_PER_LINK L2_ACK_INTERVAL L2_BACK_TO_ZERO RATE_BOUND HAS_WIN ACK_HIGH_PRIO \
    PACKET_PAYLOAD_SIZE LINK_DOWN";

#[derive(Serialize)]
struct LinkEntry {
    a: String,
    b: String,
    rate: Option<Rate>,
    delay: Option<Span>,
}

/// `topology` replaces the file that the config names.
pub(crate) fn ns3(path: &Path, topology: Option<&Path>, mode_3: Option<Mode3>) -> Result<Imported> {
    let text = Text::read(path)?;
    let config = Config::read(&text)?;
    let mut draft = Draft::default();
    draft.inputs.push(path.to_owned());
    let dialect = Dialect::of(&config)?;
    let topology = match topology {
        Some(path) => Some(path.to_owned()),
        None if dialect == Dialect::Astra && !config.has("TOPOLOGY_FILE") => None,
        None => Some(named_file(&config, "TOPOLOGY_FILE")?),
    };
    let site = topology
        .map(|path| read_network(path, &mut draft))
        .transpose()?;
    let network = site.as_ref().map(|(network, _)| network);
    let schemes = schemes(&config, network, mode_3, &mut draft)?;
    let flows = match network {
        Some(network) => flows(&config, dialect, network, &mut draft)?,
        None => Vec::new(),
    };
    draft.lacks_topology = network.is_none();
    draft.lacks_traffic = flows.is_empty();

    let seconds = |key| Ok(config.get::<f64>(key)?.map(Span::from_seconds));
    let origin = seconds("FLOWGEN_START_TIME")?.unwrap_or(USUAL_ORIGIN);
    let origin = flows.iter().map(|flow| flow.start).fold(origin, Span::min);
    draft.key("seed", config.get::<u32>("RANDOM_SEED")?.unwrap_or(1));
    // ASTRA-sim's configs give a stop that is never reached.
    let stop =
        seconds("SIMULATOR_STOP_TIME")?.filter(|&stop| stop <= Span::DAY && !flows.is_empty());
    if let Some(stop) = stop {
        draft.key("time_limit", stop.saturating_sub(origin));
    }
    if !flows.is_empty() {
        draft.notes.push(format!(
            "Time 0 here is {origin} in ns-3. Host 5 is h5, and switch 7 is s7."
        ));
    }
    match &site {
        Some((_, Some(file))) => drop(
            draft
                .table("topology")
                .key("file", file.display().to_string()),
        ),
        Some((network, None)) => write_topology(&mut draft, network),
        None => {}
    }
    if dialect == Dialect::Dcqcn {
        ns3_dcqcn::write(&mut draft, &config, schemes)?;
        ns3_dcqcn::note_stops(&mut draft, &flows, stop);
    } else {
        ns3_fabric::write(&mut draft, &config, dialect, schemes, network)?;
    }
    write_faults(&mut draft, &config, network, origin)?;
    write_flows(&mut draft, &flows, origin);
    note_unused(&mut draft, &config)?;
    Ok(draft.finish("ns-3"))
}

/// In ns3-datacenter, mode 3 is PowerTCP unless its command line says otherwise.
fn schemes(
    config: &Config<'_>,
    network: Option<&Network>,
    mode_3: Option<Mode3>,
    draft: &mut Draft,
) -> Result<Schemes> {
    if mode_3.is_some() && config.get::<u32>("CC_MODE")? != Some(3) {
        let cause = "--mode-3 is given, and CC_MODE is not 3";
        return Err(config.error("CC_MODE", cause, "set `CC_MODE 3`, or leave the option out"));
    }
    let usual = if network.is_some_and(|network| network.counts_racks) {
        draft.notes.push(
            "The topology is ns3-datacenter's, whose command line overrides CC_MODE and the window. The config's values are taken, and mode 3 is PowerTCP unless --mode-3 names another.".to_owned(),
        );
        Mode3::Powertcp
    } else {
        Mode3::Hpcc
    };
    Schemes::read(config, mode_3.unwrap_or(usual))
}

/// Reads a topology. SimAI's comes with its full path, because only that file can give a scenario its servers.
fn read_network(path: PathBuf, draft: &mut Draft) -> Result<(Network, Option<PathBuf>)> {
    let text = Text::read(&path)?;
    draft.inputs.push(path.clone());
    if simai::has_servers(&text) {
        let (topology, warnings) = simai::read_topology(&text)?;
        draft.warnings.extend(warnings);
        return Ok((
            Network::of_topology(&topology),
            Some(path.canonicalize().unwrap_or(path)),
        ));
    }
    let network = read_topology(&text)?;
    draft.warnings.extend_from_slice(&network.warnings);
    Ok((network, None))
}

/// The flows, if there are any. ASTRA-sim and SimAI name a file that they do not need.
fn flows(
    config: &Config<'_>,
    dialect: Dialect,
    network: &Network,
    draft: &mut Draft,
) -> Result<Vec<Flow>> {
    let path = match named_file(config, "FLOW_FILE") {
        Err(_) if dialect == Dialect::Astra || !config.has("FLOW_FILE") => return Ok(Vec::new()),
        path => path?,
    };
    let form = match dialect {
        Dialect::Dcqcn => RowForm::Packets(ns3_fabric::payload(config)?),
        Dialect::Unmarked => RowForm::Unknown,
        Dialect::Hpcc | Dialect::Conweave | Dialect::Astra => RowForm::Bytes,
    };
    let (flows, warning) = read_flows(&Text::read(&path)?, network, form)?;
    draft.inputs.push(path);
    draft.warnings.extend(warning);
    Ok(flows)
}

fn write_flows(draft: &mut Draft, flows: &[Flow], origin: Span) {
    if flows.is_empty() {
        return;
    }
    let mut list = "from,to,size,start,class\n".to_owned();
    for flow in flows {
        let start = (flow.start - origin).exact();
        writeln!(
            list,
            "h{},h{},{},{start},{}",
            flow.source, flow.destination, flow.bytes.0, flow.priority
        )
        .expect("a string takes any text");
    }
    draft
        .table("[traffic]")
        .key("pattern", "list")
        .key("flows", list);
}

/// The config's paths are relative to wherever ns-3 was started, so only their ends can be trusted.
pub(super) fn named_file(config: &Config<'_>, key: &str) -> Result<PathBuf> {
    let Some((name @ [_, ..], line)) = config.values(key) else {
        return Err(config.error(
            key,
            format!("{key} is missing"),
            format!("add a line like `{key} name.txt`"),
        ));
    };
    let name = name.join(" ").replace('\\', "/");
    let folder = config.text.path().parent().unwrap_or(Path::new(""));
    let tails = std::iter::successors(Some(name.as_str()), |tail| Some(tail.split_once('/')?.1));
    let above = ["..", "../..", "../../.."].map(|up| folder.join(up).join(&name));
    let path = tails
        .map(|tail| folder.join(tail))
        .chain(above)
        .find(|path| path.is_file());
    path.ok_or_else(|| {
        line.error(
            format!("`{}` is not there", shortened(&name)),
            "put the file beside the config, or correct its name",
        )
    })
}

fn write_topology(draft: &mut Draft, network: &Network) {
    let usual = network.links[0].cable;
    let switches = (0..)
        .zip(&network.is_switch)
        .filter(|(_, is_switch)| **is_switch)
        .map(|(id, _)| network.name(id));
    let links = network.links.iter().map(|link| LinkEntry {
        a: network.name(link.ends[0]),
        b: network.name(link.ends[1]),
        rate: Some(link.cable.rate).filter(|&rate| rate != usual.rate),
        delay: Some(link.cable.delay).filter(|&delay| delay != usual.delay),
    });
    draft
        .table("topology")
        .key("kind", "custom")
        .key("rate", usual.rate)
        .key("delay", usual.delay);
    draft
        .key("switches", switches.collect::<Vec<_>>())
        .list("links", links);
}

fn write_faults(
    draft: &mut Draft,
    config: &Config<'_>,
    network: Option<&Network>,
    origin: Span,
) -> Result<()> {
    let everywhere: f64 = config.get("ERROR_RATE_PER_LINK")?.unwrap_or(0.0);
    if !(0.0..=1.0).contains(&everywhere) {
        return Err(config.error(
            "ERROR_RATE_PER_LINK",
            "this is no probability",
            "give a number from 0 to 1",
        ));
    }
    let Some(network) = network else {
        if everywhere > 0.0 {
            draft
                .table("[fault]")
                .key("kind", "loss")
                .key("probability", everywhere);
        }
        return Ok(());
    };
    let (mut by_rate, mut ports) = (
        BTreeMap::<u64, Vec<String>>::new(),
        vec![0; network.is_switch.len()],
    );
    for link in &network.links {
        link.ends.iter().for_each(|&end| ports[end as usize] += 1);
        let rate = if link.error_rate > 0.0 {
            link.error_rate
        } else {
            everywhere
        };
        let label = format!(
            "{}:{}",
            network.name(link.ends[0]),
            ports[link.ends[0] as usize]
        );
        by_rate.entry(rate.to_bits()).or_default().push(label);
    }
    for (rate, links) in by_rate
        .into_iter()
        .map(|(bits, links)| (f64::from_bits(bits), links))
        .filter(|(rate, _)| *rate > 0.0)
    {
        draft
            .table("[fault]")
            .key("kind", "loss")
            .key("probability", rate);
        if links.len() < network.links.len() {
            draft.key("link", links);
        }
    }
    let Some((values, line)) = config.values("LINK_DOWN") else {
        return Ok(());
    };
    let numbers: Vec<_> = values.iter().map(|value| value.parse::<u32>()).collect();
    let joins = |a, b| {
        network
            .links
            .iter()
            .any(|link| link.ends == [a, b] || link.ends == [b, a])
    };
    match numbers[..] {
        [Ok(0), Ok(_), Ok(_)] => {}
        [Ok(micros), Ok(a), Ok(b)] if joins(a, b) => {
            let start = (USUAL_ORIGIN + Span::micros(micros.into())).saturating_sub(origin);
            draft
                .table("[fault]")
                .key("kind", "down")
                .key("start", start);
            draft.key(
                "link",
                format!("{} -- {}", network.name(a), network.name(b)),
            );
        }
        _ => {
            return Err(line.error(
                "this names no link",
                "give microseconds after the start and two joined nodes, or `0 0 0`",
            ));
        }
    }
    Ok(())
}

fn note_unused(draft: &mut Draft, config: &Config<'_>) -> Result<()> {
    let mut outputs = Vec::new();
    let mut idle = Vec::new();
    for (key, line) in config.unused() {
        let known = || {
            IDLE_KEYS
                .split_whitespace()
                .chain(USED_KEYS.split_whitespace())
        };
        if ["TOPOLOGY_FILE", "FLOW_FILE"].contains(&key) {
            idle.push(key);
        } else if key.ends_with("_FILE") || key.contains("MON_") {
            outputs.push(key);
        } else if key.starts_with("CONWEAVE_")
            || key.starts_with("CAVER_")
            || known().any(|known| known == key)
        {
            idle.push(key);
        } else if let Some(meant) = nearest(key, known())
            .filter(|meant| strsim::damerau_levenshtein(key, meant) <= 2 && !config.has(meant))
        {
            return Err(line.error(
                format!(
                    "no simulator knows {}, and ns-3 would skip it silently",
                    shortened(key)
                ),
                format!("did you mean {meant}?"),
            ));
        } else {
            let file = config.text.path().display();
            draft.warnings.push(format!(
                "{file}:{}: {} is not a known key, and has no effect",
                line.number,
                shortened(key)
            ));
        }
    }
    for (keys, reason) in [
        (idle, "No effect on this run"),
        (outputs, "No effect, since rdmalab writes its own outputs"),
    ] {
        if !keys.is_empty() {
            draft.notes.push(format!("{reason}: {}.", keys.join(", ")));
        }
    }
    Ok(())
}
