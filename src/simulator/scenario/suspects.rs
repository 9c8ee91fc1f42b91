//! What may have slowed a scenario, each with the settings that take it away and leave all else as it is.

use toml::{Table, Value};

use super::{Plan, Scenario};
use crate::shared::error::Result;
use crate::shared::topology::{LinkId, NodeId};
use crate::shared::units::Rate;

/// A network that costs nothing is this many times as fast as the scenario's.
const UNLIMITED: f64 = 64.0;
/// A switch with this much more capacity down than up is oversubscribed.
const OVERSUBSCRIBED: f64 = 1.05;

/// How much of the scenario's faults a suspect stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    OneFault,
    AllFaults,
    /// It is other traffic, or a part of the network.
    NoFault,
}

#[derive(Clone, Debug)]
pub(crate) struct Suspect {
    /// The kind of finding that would name it.
    pub kind: &'static str,
    pub place: String,
    pub scope: Scope,
    pub removal: Vec<(String, String)>,
}

fn setting(key: &str, value: impl Into<Value>) -> (String, String) {
    (key.to_owned(), value.into().to_string())
}

impl Scenario {
    fn entries(&self, name: &str) -> Result<Vec<Table>> {
        Ok(self
            .document
            .tables(name)?
            .into_iter()
            .map(|(_, table)| table)
            .collect())
    }

    /// The number of faults and neighbours.
    pub(crate) fn suspect_count(&self, plan: &Plan) -> usize {
        let neighbours = plan
            .workload
            .jobs
            .first()
            .map_or(0, |_| plan.traffic_entries.len() - 1);
        self.entries("fault").map_or(0, |faults| faults.len()) + neighbours
    }

    /// Gives the suspects, and a sentence on each that no setting can remove.
    pub(crate) fn suspects(&self, plan: &Plan) -> Result<(Vec<Suspect>, Vec<String>)> {
        let mut suspects = self.faults(plan)?;
        let has_job = !plan.workload.jobs.is_empty();
        let others: Vec<_> = plan
            .traffic_entries
            .iter()
            .filter(|entry| has_job && entry.job != Some(0))
            .collect();
        for entry in &others {
            suspects.push(Suspect {
                kind: "neighbour",
                scope: Scope::NoFault,
                place: plan.describe(entry),
                removal: vec![self.without_traffic(plan, &[entry.index])?],
            });
        }
        let mut of_topology = Vec::from_iter(oversubscription(plan, self.entries("fault")?));
        if has_job {
            let alone = self.without_traffic(
                plan,
                &others.iter().map(|entry| entry.index).collect::<Vec<_>>(),
            )?;
            of_topology.push(Suspect {
                kind: "network",
                scope: Scope::NoFault,
                place: "all of it, with every other cause".to_owned(),
                removal: [vec![alone], self.unlimited_network(plan)?].concat(),
            });
        }
        if plan.resolved["topology"].get("kind").is_some() {
            return Ok(([suspects, of_topology].concat(), Vec::new()));
        }
        let note = |suspect: &Suspect| {
            format!(
                "The cost of the {} is not measured, because a file gives the links' rates.",
                suspect.kind
            )
        };
        Ok((suspects, of_topology.iter().map(note).collect()))
    }

    fn faults(&self, plan: &Plan) -> Result<Vec<Suspect>> {
        let entries = self.entries("fault")?;
        let suspect = |index: usize| {
            let fault = &plan.resolved["fault"][index];
            let names = ["link", "switch", "host"]
                .into_iter()
                .filter_map(|key| fault.get(key));
            let names = names.flat_map(|names| {
                names
                    .as_array()
                    .cloned()
                    .unwrap_or_else(|| vec![names.clone()])
            });
            let names: Vec<_> = names
                .filter_map(|name| Some(name.as_str()?.to_owned()))
                .collect();
            let mut rest = entries.clone();
            rest.remove(index);
            Suspect {
                kind: match fault["kind"].as_str() {
                    Some("degrade") => "degraded-link",
                    Some("down") => "link-down",
                    Some("stuck-nic") => "pause-storm",
                    Some("slow-gpu") => "slow-gpu",
                    _ => "drops",
                },
                scope: Scope::OneFault,
                place: if names.is_empty() {
                    "every link".to_owned()
                } else {
                    crate::shared::units::some_of(names.into_iter(), 4)
                },
                removal: vec![setting("fault", rest)],
            }
        };
        // Faults can hide each other, so that none costs anything alone.
        let together = (entries.len() > 1).then(|| Suspect {
            kind: "faults",
            scope: Scope::AllFaults,
            place: format!("all {} together", entries.len()),
            removal: vec![setting("fault", Vec::<Table>::new())],
        });
        Ok((0..entries.len()).map(suspect).chain(together).collect())
    }

    /// A later job would move to the hosts of a job that is removed, so it is given its own by name.
    fn without_traffic(&self, plan: &Plan, removed: &[usize]) -> Result<(String, String)> {
        let mut entries = self.entries("traffic")?;
        let jobs = plan
            .traffic_entries
            .iter()
            .filter_map(|entry| Some((entry.index, entry.job?)));
        for (index, job) in jobs.skip_while(|(index, _)| !removed.contains(index)) {
            let hosts = plan.workload.jobs[usize::from(job)].hosts.iter();
            let names: Vec<_> = hosts
                .map(|&host| plan.topology.node(host).name.clone())
                .collect();
            entries[index].insert("hosts".to_owned(), names.into());
            entries[index].remove("placement");
        }
        let kept = entries
            .into_iter()
            .enumerate()
            .filter(|(index, _)| !removed.contains(index));
        Ok(setting(
            "traffic",
            kept.map(|(_, entry)| entry).collect::<Vec<_>>(),
        ))
    }

    /// Far faster links without delay, under a fabric that neither drops nor marks. Slow GPUs stay.
    fn unlimited_network(&self, plan: &Plan) -> Result<Vec<(String, String)>> {
        let mut topology = plan.resolved["topology"]
            .as_table()
            .cloned()
            .unwrap_or_default();
        let speed_up = |table: &mut Table| {
            for (key, value) in table.iter_mut() {
                let rate = value.as_str().and_then(|text| text.parse::<Rate>().ok());
                match (key.as_str(), rate) {
                    ("rate" | "uplink_rate", Some(rate)) => {
                        *value = rate.times(UNLIMITED).exact().into()
                    }
                    ("delay", _) => *value = "10ns".into(),
                    ("length" | "uplink_length" | "core_length" | "site_distance", _) => {
                        *value = "2m".into()
                    }
                    _ => {}
                }
            }
        };
        speed_up(&mut topology);
        let links = topology
            .get_mut("links")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        links.filter_map(Value::as_table_mut).for_each(speed_up);
        let mut fabric: Table = "kind = 'infiniband'\nswitch_latency = '0s'\nnic_latency = '0s'"
            .parse()
            .expect("this is TOML");
        fabric.insert("sharp".to_owned(), plan.fabric.sharp.into());
        let faults = self.entries("fault")?.into_iter().enumerate();
        let faults = faults.filter(|(index, _)| {
            plan.resolved["fault"][*index]["kind"].as_str() == Some("slow-gpu")
        });
        let faults: Vec<_> = faults.map(|(_, fault)| fault).collect();
        Ok(vec![
            setting("topology", topology),
            setting("fabric", fabric),
            setting("fault", faults),
        ])
    }
}

/// Makes the links between switches fast enough for the worst switch of every tier. A degraded one keeps its rate.
fn oversubscription(plan: &Plan, mut faults: Vec<Table>) -> Option<Suspect> {
    let topology = plan.cabling();
    let (tiers, mut worst) = (topology.tiers(), Vec::<f64>::new());
    for switch in topology.switches() {
        let tier = |node: NodeId| tiers[node as usize].unwrap_or(0) as usize;
        let capacity = |side: std::cmp::Ordering| {
            let ends = topology
                .ends(switch)
                .filter(|&end| tier(topology.port(end).peer.node).cmp(&tier(switch)) == side);
            ends.map(|end| topology.cable(end).rate.as_gbps())
                .sum::<f64>()
        };
        let [down, up] = [std::cmp::Ordering::Less, std::cmp::Ordering::Greater].map(capacity);
        worst.resize(worst.len().max(tier(switch) + 1), 0.0);
        if up > 0.0 {
            worst[tier(switch)] = worst[tier(switch)].max(down / up);
        }
    }
    let ratios = worst.iter().filter(|&&ratio| ratio > 0.0);
    let so_far = ratios.scan(1.0, |product, ratio| {
        *product *= ratio;
        Some(*product)
    });
    let ratio = so_far
        .reduce(f64::max)
        .filter(|&ratio| ratio > OVERSUBSCRIBED)?;
    let is_trunk = |link: &LinkId| {
        topology.links[*link as usize]
            .ends
            .iter()
            .all(|end| !topology.node(end.node).is_host())
    };
    let trunks = (0..topology.links.len() as LinkId).filter(is_trunk);
    let mut settings: Vec<_> = trunks
        .filter_map(|link| plan.scaled_rate(link, ratio))
        .collect();
    settings.dedup();
    let split = |setting: &String| {
        setting
            .split_once('=')
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
    };
    let mut removal: Vec<_> = settings.iter().filter_map(split).collect();
    let mut is_rescaled = false;
    for &index in &plan.faults.on_trunks {
        let factor = plan.resolved["fault"][index].get("factor");
        if let Some(factor) = factor.and_then(Value::as_float) {
            faults[index].insert("factor".to_owned(), (factor / ratio).into());
            is_rescaled = true;
        }
    }
    removal.extend(is_rescaled.then(|| setting("fault", faults)));
    Some(Suspect {
        kind: "oversubscription",
        scope: Scope::NoFault,
        place: format!("the uplinks, at {}:1", (ratio * 100.0).round() / 100.0),
        removal,
    })
}
