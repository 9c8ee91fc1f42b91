//! `[[traffic]]`: patterns into flows.

use std::path::PathBuf;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::document::{Document, join, to_table};
use super::fabric::{Kind, choices};
use super::flow_list;
use super::jobs::Jobs;
use super::values::Names;
use crate::error::{Error, Result, nearest, shortened, suggestion};
use crate::files::Text;
use crate::formats::cdf;
use crate::random::Random;
use crate::topology::{NodeId, Selector, Topology};
use crate::units::{Bytes, Rate, Span, Time};
use crate::workload::{
    Flow, FlowId, MAX_FLOWS, Operation, SizeDistribution, Trigger, TriggerId, Workload, patterns,
};

choices!(Pattern {
    Flow,
    Permutation,
    Incast,
    AllToAll,
    Poisson,
    List,
    AllReduce,
    ReduceScatter,
    AllGather,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    Barrier,
    Training,
    Chakra,
    Goal,
    Simai
});

/// The keys that every pattern takes.
const COMMON: [&str; 9] = [
    "pattern",
    "start",
    "operation",
    "class",
    "receive_delay",
    "after",
    "after_signals",
    "on_finished",
    "on_received",
];

/// A number of hosts, taken from the start, or their names.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "these are not hosts, expected a number of hosts, a name such as \"h1*\", or a list of names"
)]
pub(super) enum Hosts {
    First(u32),
    Named(Names),
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "this is not a distribution, expected a name such as \"storage\", a file's name, or points like [[0, 0], [4000, 100]]"
)]
enum Cdf {
    /// Of a published distribution, or else of a file.
    Name(String),
    Points(Vec<(f64, f64)>),
}

/// The keys of one entry, and the columns of a list.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    /// What the entry makes.
    pattern: Option<Pattern>,
    /// For `flow`, where the data comes from.
    pub from: Option<String>,
    /// For `flow` and `incast`, where it goes.
    pub to: Option<String>,
    /// Those that take part: the first so many, or by name.
    hosts: Option<Hosts>,
    /// For `incast`: the first so many, or by name.
    senders: Option<Hosts>,
    /// Of each flow, or of a collective's buffer.
    pub size: Option<Bytes>,
    /// For `poisson`, a published distribution of sizes, a file, or its points.
    cdf: Option<Cdf>,
    /// For `poisson`, the payload offered as a share of each host's rate.
    load: Option<f64>,
    /// For `poisson`, for how long flows arrive.
    duration: Option<Span>,
    /// When it begins.
    pub start: Option<Span>,
    /// What each flow is.
    pub operation: Option<Operation>,
    /// The priority or service level.
    pub class: Option<u8>,
    /// How long after a send's first packet its receive is posted.
    receive_delay: Option<Span>,
    /// The trigger that the flows wait for.
    pub after: Option<String>,
    /// How many of its signals, if not all.
    pub after_signals: Option<u32>,
    /// A trigger to signal when a flow ends.
    pub on_finished: Option<String>,
    /// A trigger to signal when its destination has it all.
    pub on_received: Option<String>,
    /// For `list`, a CSV file of flows; for a trace, its file.
    file: Option<String>,
    /// For `list`, the same as text.
    flows: Option<String>,
}

/// A trigger while the entries are being read.
struct Pending {
    trigger: Trigger,
    signals: u32,
    /// The entry that first waits for it.
    key: String,
}

pub(super) struct Traffic<'a> {
    document: &'a Document,
    topology: &'a Topology,
    selector: &'a Selector<'a>,
    flows: Vec<Flow>,
    triggers: Vec<Pending>,
    trigger_ids: FxHashMap<String, TriggerId>,
    /// Each entry's key, and one past its last flow.
    pub entries: Vec<(String, usize)>,
    pub resolved: Vec<Table>,
    pub inputs: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl<'a> Traffic<'a> {
    pub fn read(
        document: &'a Document,
        topology: &'a Topology,
        selector: &'a Selector<'a>,
        kind: Kind,
        seed: u64,
    ) -> Result<(Self, Workload)> {
        let mut traffic = Self {
            document,
            topology,
            selector,
            flows: Vec::new(),
            triggers: Vec::new(),
            trigger_ids: FxHashMap::default(),
            entries: Vec::new(),
            resolved: Vec::new(),
            inputs: Vec::new(),
            warnings: Vec::new(),
        };
        let mut jobs = Jobs::new(document, topology, selector);
        for (index, (key, table)) in document.tables("traffic")?.into_iter().enumerate() {
            let pattern = table
                .get("pattern")
                .map(|name| document.read::<Pattern>(&join(&key, "pattern"), name.clone()))
                .transpose()?;
            if let Some(pattern) = pattern.filter(|pattern| pattern.is_job(&table)) {
                traffic.resolved.push(jobs.add(&key, pattern, &table, kind.default_class())?);
                continue;
            }
            if pattern == Some(Pattern::AllToAll)
                && table.keys().any(|name| ["ranks", "up_to", "channels", "name"].contains(&name.as_str()))
            {
                return Err(document.error(
                    &key,
                    "without an algorithm, an all-to-all is plain flows",
                    "add algorithm = \"direct\" to make it a collective",
                ));
            }
            let mut section: Section = document.read(&key, table.clone().into())?;
            let pattern = document.required(&join(&key, "pattern"), pattern, "pattern = \"permutation\"")?;
            let own: &[&str] = match pattern {
                Pattern::Flow => &["from", "to", "size"],
                Pattern::Permutation | Pattern::AllToAll => &["hosts", "size"],
                Pattern::Incast => &["senders", "to", "size"],
                Pattern::Poisson => &["hosts", "size", "cdf", "load", "duration"],
                _ => &["flows", "file", "size"],
            };
            document.check_keys(
                &key,
                &table,
                &[own, &COMMON].concat(),
                &format!("the pattern `{pattern}`"),
            )?;
            section.start.get_or_insert(Span::ZERO);
            section.operation.get_or_insert(Operation::Write);
            section.class.get_or_insert(kind.default_class());
            let added =
                traffic.add(&key, pattern, &mut section, &mut Random::new(seed, "traffic", index as u64));
            added.map_err(|error| document.locate(&key, error))?;
            traffic.entries.push((key, traffic.flows.len()));
            traffic.resolved.push(to_table(&section));
        }
        if traffic.flows.is_empty() && jobs.jobs.is_empty() {
            let remedy = "add [[traffic]] with pattern = \"permutation\" and size = \"1MB\", or let arrivals run for longer";
            return Err(document.error("traffic", "the scenario has no flows", remedy));
        }
        let mut workload = Workload {
            triggers: traffic.close_triggers()?,
            flows: std::mem::take(&mut traffic.flows),
            jobs: Vec::new(),
        };
        for (key, class, mut job) in jobs.jobs {
            let template = Flow { class, start: job.start, ..Section::default().template() };
            job.connect(template, &mut workload.flows).map_err(|error| document.locate(&key, error))?;
            traffic.entries.push((key, workload.flows.len()));
            workload.jobs.push(job);
        }
        traffic.inputs.extend(jobs.inputs);
        traffic.warnings = jobs.warnings;
        Ok((traffic, workload))
    }

    /// Points an error at a key of the entry that made a flow.
    pub fn locate(&self, flow: usize, name: &str, error: Error) -> Error {
        let (key, _) = &self.entries[self.entries.partition_point(|(_, end)| *end <= flow)];
        self.document.locate(&join(key, name), error)
    }

    fn add(&mut self, key: &str, pattern: Pattern, section: &mut Section, random: &mut Random) -> Result<()> {
        let document = self.document;
        let at = |name: &str| join(key, name);
        let host = |name: &str, value: Option<&String>| {
            let value = document.required(&at(name), value, &format!("{name} = \"h1\""))?;
            self.selector.host(value).map_err(|error| document.locate(&at(name), error))
        };
        if !matches!(pattern, Pattern::Poisson | Pattern::List) {
            document.required(&at("size"), section.size, "size = \"2MB\"")?;
        }
        let template = section.template();
        let flows = match pattern {
            Pattern::Flow => vec![Flow {
                source: host("from", section.from.as_ref())?,
                destination: host("to", section.to.as_ref())?,
                ..template
            }],
            Pattern::Permutation => {
                patterns::permutation(template, &self.hosts(&at("hosts"), &section.hosts, None)?, random)
            }
            Pattern::AllToAll => {
                let hosts = self.hosts(&at("hosts"), &section.hosts, None)?;
                self.check_room(hosts.len() as f64 * (hosts.len() - 1) as f64)?;
                patterns::all_to_all(template, &hosts)
            }
            Pattern::Incast => {
                let first = self.topology.hosts().next().map(|host| self.topology.node(host).name.clone());
                section.to = section.to.take().or(first);
                let receiver = host("to", section.to.as_ref())?;
                patterns::incast(
                    template,
                    &self.hosts(&at("senders"), &section.senders, Some(receiver))?,
                    receiver,
                )
            }
            Pattern::Poisson => self.poisson(key, section, random)?,
            _ => return self.list(key, section),
        };
        self.push(key, section, flows)
    }

    fn list(&mut self, key: &str, section: &mut Section) -> Result<()> {
        let (document, selector) = (self.document, self.selector);
        let text = match (&mut section.file, &section.flows) {
            (Some(file), None) => document.input(file, &mut self.inputs)?,
            (None, Some(flows)) => Text::new("", flows.as_str()),
            _ => return Err(Error::input("a list needs its flows, once", "give `file` or `flows`")),
        };
        let rows = flow_list::read(&text, section, |row| {
            let host = |name: &Option<String>| selector.host(name.as_deref().unwrap_or_default());
            self.push(
                key,
                row,
                vec![Flow { source: host(&row.from)?, destination: host(&row.to)?, ..row.template() }],
            )
        });
        rows.map_err(|(line, error)| match (&section.file, text.lines().find(|found| found.number >= line)) {
            (Some(_), Some(line)) => line.locate(error),
            (Some(_), None) => error.in_file(text.path()),
            (None, _) => document.locate_below(&join(key, "flows"), line, error),
        })
    }

    fn poisson(&mut self, key: &str, section: &mut Section, random: &mut Random) -> Result<Vec<Flow>> {
        let (document, at) = (self.document, |name: &str| join(key, name));
        let sizes = match (&mut section.cdf, section.size) {
            (Some(Cdf::Name(name)), None) => self.sizes(&at("cdf"), name)?,
            (Some(Cdf::Points(points)), None) => {
                SizeDistribution::new(points.clone()).map_err(|(index, fault)| {
                    document.error(
                        &at(&format!("cdf.{index}")),
                        fault,
                        "write points like [[0, 0], [4000, 23], [2e6, 100]]",
                    )
                })?
            }
            (None, Some(size)) => SizeDistribution::fixed(size.0),
            _ => return Err(Error::input("Poisson arrivals need their sizes, once", "give `cdf` or `size`")),
        };
        // The resolved scenario then stands without the file.
        section.cdf = section.cdf.take().map(|_| Cdf::Points(sizes.points().to_vec()));
        let duration = document.required(&at("duration"), section.duration, "duration = \"1ms\"")?;
        let load = document.required(&at("load"), section.load, "load = 0.5")?;
        if !(load > 0.0 && load <= 1.0) {
            return Err(document.error(
                &at("load"),
                "load is a share of each host's link rate",
                "give a number above 0 and up to 1, such as 0.5",
            ));
        }
        let offered = |host| {
            Rate(self.topology.ends(host).map(|end| self.topology.cable(end).rate.0).sum()).times(load)
        };
        let hosts: Vec<_> = self
            .hosts(&at("hosts"), &section.hosts, None)?
            .into_iter()
            .map(|host| (host, offered(host)))
            .collect();
        self.check_room(
            hosts.iter().map(|(_, rate)| rate.bytes_in(duration) as f64).sum::<f64>() / sizes.mean().max(1.0),
        )?;
        Ok(patterns::poisson(section.template(), &hosts, &sizes, duration, random))
    }

    fn sizes(&mut self, key: &str, name: &mut String) -> Result<SizeDistribution> {
        if let Some(sizes) = SizeDistribution::named(name) {
            return Ok(sizes);
        }
        if !name.contains(['.', '/', '\\']) && !self.document.beside(name).exists() {
            let cause = format!("`{}` is neither a known distribution nor a file", shortened(name));
            return Err(self.document.error(key, cause, suggestion(name, &SizeDistribution::names())));
        }
        cdf::read(&self.document.input(name, &mut self.inputs)?)
    }

    fn hosts(&self, key: &str, hosts: &Option<Hosts>, receiver: Option<NodeId>) -> Result<Vec<NodeId>> {
        self::hosts(self.document, self.topology, self.selector, key, hosts, receiver)
    }

    fn check_room(&self, count: f64) -> Result<()> {
        match self.flows.len() as f64 + count {
            total if total > MAX_FLOWS as f64 => Err(Error::input(
                format!("{total:.0} flows are beyond the limit of {MAX_FLOWS}"),
                "use fewer hosts, larger flows or a shorter time",
            )),
            _ => Ok(()),
        }
    }

    fn push(&mut self, key: &str, section: &Section, flows: Vec<Flow>) -> Result<()> {
        self.check_room(flows.len() as f64)?;
        if section.class.is_some_and(|class| class > 15) {
            return Err(Error::input("the class is out of range", "give 0 to 7, or up to 15 on InfiniBand"));
        }
        if section.after_signals.is_some_and(|count| count == 0 || section.after.is_none()) {
            return Err(Error::input(
                "`after_signals` counts the signals of the trigger in `after`",
                "give both, and a count of 1 or more",
            ));
        }
        let [after, on_finished, on_received] = [&section.after, &section.on_finished, &section.on_received]
            .map(|name| name.as_deref().map(|name| self.trigger(name, key)));
        for flow in flows {
            if flow.source == flow.destination {
                let name = &self.topology.node(flow.source).name;
                return Err(Error::input(format!("`{name}` sends to itself"), "name two different hosts"));
            }
            if let Some(after) = after {
                let waiter =
                    (flow.initiator(), section.after_signals.unwrap_or(0), self.flows.len() as FlowId);
                self.triggers[after as usize].trigger.waiters.push(waiter);
            }
            [on_finished, on_received]
                .into_iter()
                .flatten()
                .for_each(|id| self.triggers[id as usize].signals += 1);
            self.flows.push(Flow { on_finished, on_received, is_triggered: after.is_some(), ..flow });
        }
        Ok(())
    }

    fn trigger(&mut self, name: &str, key: &str) -> TriggerId {
        *self.trigger_ids.entry(name.to_owned()).or_insert_with(|| {
            let trigger = Trigger { name: name.to_owned(), waiters: Vec::new() };
            self.triggers.push(Pending { trigger, signals: 0, key: key.to_owned() });
            self.triggers.len() as TriggerId - 1
        })
    }

    /// A waiter without a count waits for every signal that the trigger can get.
    fn close_triggers(&mut self) -> Result<Vec<Trigger>> {
        for Pending { trigger, signals, key } in &self.triggers {
            let wanted = trigger.waiters.iter().map(|waiter| waiter.1.max(1)).max().unwrap_or(0);
            if wanted > *signals {
                let signalled = self
                    .triggers
                    .iter()
                    .filter(|other| other.signals > 0)
                    .map(|other| other.trigger.name.as_str());
                let remedy = match nearest(&trigger.name, signalled).filter(|_| *signals == 0) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => "name it in `on_finished` or `on_received` of more flows".to_owned(),
                };
                let cause =
                    format!("a flow waits for signal {wanted} of `{}`, which gets {signals}", trigger.name);
                return Err(self.document.error(key, cause, remedy));
            }
        }
        let close = |Pending { mut trigger, signals, .. }| {
            trigger.waiters.iter_mut().filter(|waiter| waiter.1 == 0).for_each(|waiter| waiter.1 = signals);
            trigger.waiters.sort_unstable();
            trigger
        };
        Ok(self.triggers.drain(..).map(close).collect())
    }
}

/// At least two hosts, or with `receiver` left out at least one.
pub(super) fn hosts(
    document: &Document,
    topology: &Topology,
    selector: &Selector<'_>,
    key: &str,
    hosts: &Option<Hosts>,
    receiver: Option<NodeId>,
) -> Result<Vec<NodeId>> {
    let mut found = Vec::new();
    match hosts {
        Some(Hosts::Named(names)) => {
            for name in &names.0 {
                found.extend(selector.nodes(name).map_err(|error| document.locate(key, error))?);
            }
        }
        _ => found.extend(topology.hosts()),
    }
    let mut seen = rustc_hash::FxHashSet::default();
    found.retain(|&node| topology.node(node).is_host() && Some(node) != receiver && seen.insert(node));
    if let Some(Hosts::First(count)) = *hosts {
        if count as usize > found.len() {
            let cause = format!("the topology has only {} hosts for this", found.len());
            return Err(document.error(key, cause, "lower the number, or enlarge the topology"));
        }
        found.truncate(count as usize);
    }
    if found.len() + usize::from(receiver.is_some()) < 2 {
        return Err(document.error(key, "the pattern has too few hosts", "traffic needs at least two"));
    }
    Ok(found)
}

impl Section {
    /// A flow that lacks only its hosts and triggers.
    fn template(&self) -> Flow {
        Flow {
            source: 0,
            destination: 0,
            bytes: self.size.unwrap_or_default().0,
            start: Time::ZERO + self.start.unwrap_or_default(),
            receive_delay: self.receive_delay.unwrap_or_default(),
            operation: self.operation.unwrap_or(Operation::Write),
            class: self.class.unwrap_or_default(),
            on_finished: None,
            on_received: None,
            is_triggered: false,
            channel: None,
        }
    }

    /// The keys that a list's rows inherit.
    pub fn row_defaults(&self) -> Self {
        let Self { size, start, operation, class, receive_delay, after_signals, .. } = *self;
        let (after, on_finished, on_received) =
            (self.after.clone(), self.on_finished.clone(), self.on_received.clone());
        Self {
            size,
            start,
            operation,
            class,
            receive_delay,
            after,
            after_signals,
            on_finished,
            on_received,
            ..Self::default()
        }
    }
}
