//! `[topology]`: a generated shape, a custom graph, or a real cluster's dump.

use std::path::PathBuf;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::document::Document;
use super::fabric::choices;
use crate::error::{Error, Result, shortened};
use crate::formats::infiniband::{AggregationNodes, read_dump, read_tables};
use crate::formats::simai;
use crate::routing::tables::Tables;
use crate::topology::generate::{self, Cables};
use crate::topology::{Cable, NodeId, NodeKind, Rails, Topology};
use crate::units::{Length, Rate, Span};

const DEFAULT_RATE: Rate = Rate::gbps(400);
const DEFAULT_DELAY: Span = Span::micros(1);
const MAX_NAME_BYTES: usize = 200;
/// Half of a 64-port switch.
const RAIL_HOSTS_PER_LEAF: u64 = 32;
const MAX_PLANES: u64 = 16;
/// An H100's NVLink.
const SCALE_UP: Cable = Cable { rate: Rate::gbps(3600), delay: Span::nanos(500) };

choices!(Shape { Star, LeafSpine, FatTree, Ring, Torus, Dragonfly, Rail, Custom });

/// A number of switches, or for a custom graph their names.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "this is neither a count nor names, expected a whole number, or a list of names"
)]
enum Switches {
    Count(u32),
    Named(Vec<String>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    /// The shape to generate.
    kind: Option<Shape>,
    /// In place of `kind`, a real cluster's dump or a SimAI topology.
    file: Option<String>,
    /// That site's forwarding tables.
    routes: Option<String>,
    /// For `star` and `fat-tree`, how many.
    hosts: Option<u32>,
    /// For `fat-tree`, a switch's ports.
    k: Option<u32>,
    /// For `fat-tree`, multiplies the hosts on a leaf.
    oversubscription: Option<u32>,
    /// For `leaf-spine`, how many.
    leaves: Option<u32>,
    /// For `leaf-spine` and `rail`, how many.
    spines: Option<u32>,
    /// For `leaf-spine` and `rail`.
    hosts_per_leaf: Option<u32>,
    /// For `torus`, the switches along each.
    dimensions: Option<Vec<u32>>,
    /// For `dragonfly`, how many.
    groups: Option<u32>,
    /// For `dragonfly`.
    switches_per_group: Option<u32>,
    /// For `dragonfly`, between two groups.
    global_links: Option<u32>,
    /// For `ring`, `torus` and `dragonfly`.
    hosts_per_switch: Option<u32>,
    /// For `rail`, how many.
    servers: Option<u32>,
    /// For `rail`. Each GPU is a host.
    gpus_per_server: Option<u32>,
    /// For `rail`, whether a leaf takes the same GPU of many servers.
    #[serde(alias = "rail_optimized")]
    rail_optimised: Option<bool>,
    /// For `rail`, separate copies of the leaves and spines.
    planes: Option<u32>,
    /// Inside a server, for each GPU and direction.
    scale_up_rate: Option<Rate>,
    /// Inside a server, from GPU to GPU.
    scale_up_delay: Option<Span>,
    /// Of a host's link, and by default of all.
    rate: Option<Rate>,
    /// Of the links between switches.
    uplink_rate: Option<Rate>,
    /// Propagation on each link.
    delay: Option<Span>,
    /// Of each cable, in place of `delay`.
    length: Option<Length>,
    /// For `ring`, how many; for `custom`, their names.
    switches: Option<Switches>,
    /// For `custom`, a cable.
    links: Option<Vec<CustomLink>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CustomLink {
    /// One end. A name that is not a switch is a host.
    a: String,
    /// The other end.
    b: String,
    /// If not the topology's.
    rate: Option<Rate>,
    /// If not the topology's.
    delay: Option<Span>,
    /// In place of `delay`.
    length: Option<Length>,
}

/// The graph, with what else its files gave.
#[derive(Default)]
pub(super) struct Site {
    pub topology: Topology,
    pub tables: Option<Tables>,
    pub warnings: Vec<String>,
    pub inputs: Vec<PathBuf>,
}

fn key(name: &str) -> String {
    format!("topology.{name}")
}

fn delay_of(
    document: &Document,
    at: &str,
    delay: Option<Span>,
    length: Option<Length>,
) -> Result<Option<Span>> {
    match (delay, length) {
        (Some(_), Some(_)) => {
            Err(document.error(&format!("{at}.length"), "`delay` says this too", "keep one of the two"))
        }
        _ => Ok(delay.or(length.map(Length::delay))),
    }
}

fn count(document: &Document, name: &str, value: Option<u32>, least: u32) -> Result<u64> {
    match document.required(&key(name), value, &format!("{name} = {}", least.max(4)))? {
        count if count < least => {
            Err(document.error(&key(name), format!("{count} is too few"), format!("give {least} or more")))
        }
        count => Ok(count.into()),
    }
}

impl Section {
    /// Builds the graph, and gives the section with its defaults filled in.
    pub fn read(document: &Document) -> Result<(Site, Self)> {
        let example = "[topology] with kind = \"star\" and hosts = 8";
        let table: Table = document.read(
            "topology",
            document.required("topology", document.table.get("topology").cloned(), example)?,
        )?;
        let mut section: Self = document.read("topology", table.clone().into())?;
        let delay =
            delay_of(document, "topology", section.delay, section.length.take())?.unwrap_or(DEFAULT_DELAY);
        section.delay = Some(delay);
        if section.file.is_some() {
            document.check_keys(
                "topology",
                &table,
                &["file", "routes", "delay", "length"],
                "a topology from a file",
            )?;
            return Ok((section.site(document, &table, delay)?, section));
        }
        let shape = document.required(&key("kind"), section.kind, "kind = \"fat-tree\"")?;
        let own: &[&str] = match shape {
            Shape::Star => &["hosts"],
            Shape::LeafSpine => &["leaves", "spines", "hosts_per_leaf", "uplink_rate"],
            Shape::FatTree => &["hosts", "k", "oversubscription", "uplink_rate"],
            Shape::Ring => &["switches", "hosts", "hosts_per_switch", "uplink_rate"],
            Shape::Torus => &["dimensions", "hosts_per_switch", "uplink_rate"],
            Shape::Dragonfly => {
                &["groups", "switches_per_group", "global_links", "hosts_per_switch", "uplink_rate"]
            }
            Shape::Rail => &[
                "servers",
                "gpus_per_server",
                "rail_optimised",
                "rail_optimized",
                "planes",
                "scale_up_rate",
                "scale_up_delay",
                "hosts_per_leaf",
                "spines",
                "uplink_rate",
            ],
            Shape::Custom => &["switches", "links"],
        };
        let allowed = [own, &["kind", "rate", "delay", "length"]].concat();
        document.check_keys("topology", &table, &allowed, &format!("a `{shape}` topology"))?;

        let host = Cable { rate: *section.rate.get_or_insert(DEFAULT_RATE), delay };
        let uplink = Cable { rate: section.uplink_rate.unwrap_or(host.rate), delay };
        let topology = section.build(document, shape, Cables { host, uplink });
        let topology = topology.map_err(|error| document.locate("topology", error))?;
        Ok((Site { topology, ..Site::default() }, section))
    }

    fn site(&mut self, document: &Document, table: &Table, delay: Span) -> Result<Site> {
        let mut inputs = Vec::new();
        let [dump, routes] = [&mut self.file, &mut self.routes]
            .map(|name| name.as_mut().map(|name| document.input(name, &mut inputs)));
        let dump = dump.expect("called only with a file")?;
        if simai::is_topology(&dump) {
            document.check_keys(
                "topology",
                table,
                &["file"],
                "a SimAI topology, which gives its own delays,",
            )?;
            self.delay = None;
            let (topology, warnings) = simai::read_topology(&dump)?;
            return Ok(Site { topology, tables: None, warnings, inputs });
        }
        let mut dump = read_dump(&dump, AggregationNodes::LeaveOut)?;
        let (tables, warnings) = routes.map(|text| read_tables(&text?, &dump)).transpose()?.unzip();
        dump.topology.links.iter_mut().for_each(|link| link.cable.delay = delay);
        let warnings = [dump.warnings, warnings.unwrap_or_default()].concat();
        Ok(Site { topology: dump.topology, tables, warnings, inputs })
    }

    pub fn is_tree(&self) -> bool {
        matches!(self.kind, Some(Shape::LeafSpine | Shape::FatTree | Shape::Rail))
    }

    fn build(&mut self, document: &Document, shape: Shape, cables: Cables) -> Result<Topology> {
        let count = |name, value, least| count(document, name, value, least);
        if matches!(shape, Shape::Ring | Shape::Torus | Shape::Dragonfly) {
            self.hosts_per_switch.get_or_insert(1);
        }
        let per_switch = count("hosts_per_switch", self.hosts_per_switch.or(Some(1)), 1)?;
        match shape {
            Shape::Star => generate::star(count("hosts", self.hosts, 2)?, cables.host),
            Shape::LeafSpine => {
                let (leaves, spines) = (count("leaves", self.leaves, 1)?, count("spines", self.spines, 1)?);
                generate::leaf_spine(leaves, spines, count("hosts_per_leaf", self.hosts_per_leaf, 1)?, cables)
            }
            Shape::FatTree => self.fat_tree(document, cables),
            Shape::Ring => generate::torus(&[self.ring_size(document, per_switch)?], per_switch, cables),
            Shape::Torus => {
                let sizes =
                    document.required(&key("dimensions"), self.dimensions.as_ref(), "dimensions = [4, 4]")?;
                let sizes = sizes
                    .iter()
                    .map(|&size| count("dimensions", Some(size), 2))
                    .collect::<Result<Vec<_>>>()?;
                generate::torus(&sizes, per_switch, cables)
            }
            Shape::Dragonfly => {
                let (groups, size) = (
                    count("groups", self.groups, 2)?,
                    count("switches_per_group", self.switches_per_group, 1)?,
                );
                let global_links = count("global_links", Some(*self.global_links.get_or_insert(1)), 1)?;
                generate::dragonfly(groups, size, per_switch, global_links, cables)
            }
            Shape::Rail => self.rails(document, cables),
            Shape::Custom => self.custom(document, cables.host),
        }
    }

    fn rails(&mut self, document: &Document, cables: Cables) -> Result<Topology> {
        let or = |name, value: &mut Option<u32>, default: u64| {
            count(document, name, Some(*value.get_or_insert(default.min(u32::MAX.into()) as u32)), 1)
        };
        let servers = count(document, "servers", self.servers, 1)?;
        let (gpus_per_server, planes) =
            (or("gpus_per_server", &mut self.gpus_per_server, 8)?, or("planes", &mut self.planes, 1)?);
        if planes > MAX_PLANES {
            return Err(document.error(
                &key("planes"),
                format!("{planes} are too many"),
                format!("give up to {MAX_PLANES}"),
            ));
        }
        let is_optimised = *self.rail_optimised.get_or_insert(true);
        let usual = if is_optimised { servers } else { servers * gpus_per_server }.min(RAIL_HOSTS_PER_LEAF);
        let hosts_per_leaf = or("hosts_per_leaf", &mut self.hosts_per_leaf, usual)?;
        let port = Rate(cables.host.rate.0 / planes);
        let uplink = Cable { rate: self.uplink_rate.unwrap_or(port), ..cables.uplink };
        let spines =
            or("spines", &mut self.spines, hosts_per_leaf.saturating_mul(port.0).div_ceil(uplink.rate.0))?;
        let scale_up = Cable {
            rate: *self.scale_up_rate.get_or_insert(SCALE_UP.rate),
            delay: *self.scale_up_delay.get_or_insert(SCALE_UP.delay),
        };
        if scale_up.delay < Span::nanos(1) {
            return Err(document.error(
                &key("scale_up_delay"),
                "nothing reaches another GPU at once",
                "give at least 1ns",
            ));
        }
        Rails { servers, gpus_per_server, is_optimised, planes, hosts_per_leaf, spines, scale_up }
            .build(Cables { uplink, ..cables })
    }

    fn ring_size(&self, document: &Document, per_switch: u64) -> Result<u64> {
        let switches = match (&self.switches, self.hosts) {
            (Some(Switches::Count(switches)), _) => Some(*switches),
            (Some(Switches::Named(_)), _) => {
                return Err(document.error(
                    &key("switches"),
                    "a ring names its own switches",
                    "give their number",
                ));
            }
            (None, hosts) => hosts.map(|hosts| hosts / per_switch as u32),
        };
        let switches = count(document, "switches", switches, 2)?;
        if self.hosts.is_some_and(|hosts| u64::from(hosts) != switches * per_switch) {
            let cause =
                format!("{switches} switches with {per_switch} each have {} hosts", switches * per_switch);
            return Err(document.error(
                &key("hosts"),
                cause,
                "remove `hosts`, or set hosts_per_switch to match",
            ));
        }
        Ok(switches)
    }

    fn fat_tree(&mut self, document: &Document, cables: Cables) -> Result<Topology> {
        let ratio = count(document, "oversubscription", Some(*self.oversubscription.get_or_insert(1)), 1)?;
        let capacity = |k: u32| generate::fat_tree_capacity(k.into(), ratio);
        if self.k.is_some_and(|k| k % 2 == 1 || !(2..=1024).contains(&k)) {
            return Err(document.error(
                &key("k"),
                "k is the number of ports on a switch",
                "give an even number from 2 to 1024",
            ));
        }
        let full = self.k.map(|k| u32::try_from(capacity(k)).unwrap_or(u32::MAX));
        let hosts = count(document, "hosts", self.hosts.or(full), 2)?;
        let smallest = (2..).step_by(2).find(|&k| capacity(k) >= hosts).unwrap_or(2);
        let k = *self.k.get_or_insert(smallest);
        if k < smallest {
            let cause = format!("a tree of k = {k} takes at most {} hosts", capacity(k));
            return Err(document.error(
                &key("hosts"),
                cause,
                format!("remove `k`, or raise it to {smallest}"),
            ));
        }
        self.hosts = Some(hosts as u32);
        generate::fat_tree(hosts, k.into(), ratio, cables)
    }

    fn custom(&self, document: &Document, default: Cable) -> Result<Topology> {
        let links = self.links.as_ref().filter(|links| !links.is_empty());
        let links = document.required(&key("links"), links, "links = [{ a = \"h0\", b = \"s0\" }]")?;
        let switches = match &self.switches {
            Some(Switches::Count(_)) => {
                return Err(document.error(
                    &key("switches"),
                    "a custom graph names its switches",
                    "write switches = [\"s0\"]",
                ));
            }
            Some(Switches::Named(names)) => &names[..],
            None => &[],
        };
        generate::check_size(0, links.len() as u64, 0)?;
        let is_switch: rustc_hash::FxHashSet<&str> = switches.iter().map(String::as_str).collect();
        let ends = links.iter().flat_map(|link| [link.a.as_str(), link.b.as_str()]);
        let (mut topology, mut ids) = (Topology::default(), FxHashMap::<&str, NodeId>::default());
        // Hosts first, in the order that the links name them.
        for name in ends.filter(|name| !is_switch.contains(name)).chain(switches.iter().map(String::as_str)) {
            if name.is_empty() || name.len() > MAX_NAME_BYTES || name.trim() != name {
                let remedy = "give 1 to 200 characters, with no space at either end";
                return Err(document.error(
                    &key("links"),
                    format!("`{}` cannot be a name", shortened(name)),
                    remedy,
                ));
            }
            let kind = if is_switch.contains(name) { NodeKind::Switch } else { NodeKind::Host };
            ids.entry(name).or_insert_with(|| topology.add_node(name, kind));
        }
        for (index, link) in links.iter().enumerate() {
            let at = key(&format!("links.{index}"));
            let (a, b) = (ids[link.a.as_str()], ids[link.b.as_str()]);
            if a == b {
                return Err(document.error(
                    &at,
                    format!("the link joins `{}` to itself", link.a),
                    "name two nodes",
                ));
            }
            let delay = delay_of(document, &at, link.delay, link.length)?.unwrap_or(default.delay);
            generate::check_size(
                0,
                0,
                topology.node(a).ports.len().max(topology.node(b).ports.len()) as u64 + 1,
            )?;
            topology.connect(a, b, Cable { rate: link.rate.unwrap_or(default.rate), delay });
        }
        if topology.hosts().next().is_none() {
            return Err(Error::input(
                "the graph has no hosts",
                "a name in `links` that is not in `switches` is a host",
            ));
        }
        Ok(topology)
    }
}
