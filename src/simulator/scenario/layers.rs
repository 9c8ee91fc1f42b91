//! The user's keys for a fabric: `[fabric]`, a kind's own table such as `[fabric.roce]`, and a switch's configuration.

use std::path::PathBuf;

use toml::Table;

use super::document::{Document, is_within, join, lookup, merge};
use super::fabric::rules::Context;
use super::fabric::{Fabric, FlowControl, Kind, presets};
use super::switch_config;
use crate::shared::congestion::Controllers;
use crate::shared::error::{Error, Result};
use crate::simulator::balancing::Balancers;
use crate::simulator::workload::sharp::TreeAllocator;

/// The user's keys for one kind: the plain ones, if they apply, under that kind's own table.
pub(super) struct Layers<'a> {
    document: &'a Document,
    pub kind: Kind,
    pub keys: Table,
    /// Those of `keys` that stand in the kind's own table.
    pub kind_keys: Table,
    pub inputs: Vec<PathBuf>,
    switch_port: Option<switch_config::Source>,
}

impl<'a> Layers<'a> {
    /// The keys for `kind`, or else for the scenario's own kind.
    pub fn new(document: &'a Document, kind: Option<Kind>) -> Result<Self> {
        let mut keys: Table = document.read(
            "fabric",
            document
                .table
                .get("fabric")
                .cloned()
                .unwrap_or(Table::new().into()),
        )?;
        let own = keys
            .remove("kind")
            .map_or(Ok(Kind::Roce), |value| document.read("fabric.kind", value))?;
        let kind = kind.unwrap_or(own);
        let mut special = Table::new();
        let mut inputs = Vec::new();
        let mut special_port = None;
        for other in Kind::ALL {
            let Some(value) = keys.remove(&other.to_string()) else {
                continue;
            };
            let key = format!("fabric.{other}");
            let mut table: Table = document.read(&key, value)?;
            let port = switch_config::expand(document, &key, &mut table, &mut inputs)?;
            if table.contains_key("kind") {
                return Err(document.error(
                    &join(&key, "kind"),
                    "the table's name is its kind",
                    "remove this key",
                ));
            }
            // A misspelt key is an error even in the table of a kind that is not running.
            presets::read(other, &table)
                .map_err(|(inner, error)| document.locate(&join(&key, &inner), error))?;
            if other == kind {
                special = table;
                special_port = port;
            }
        }
        let port = switch_config::expand(document, "fabric", &mut keys, &mut inputs)?
            .filter(|_| kind == own);
        presets::read(own, &keys)
            .map_err(|(key, error)| document.locate(&join("fabric", &key), error))?;
        if kind != own {
            keys.clear();
        }
        merge(&mut keys, &special);
        Ok(Self {
            document,
            kind,
            keys,
            kind_keys: special,
            inputs,
            switch_port: special_port.or(port),
        })
    }

    /// Warns of settings that were made for another rate, and classes that NICs and switches see differently.
    pub fn warnings(
        &self,
        fabric: &Fabric,
        Context {
            topology, flows, ..
        }: &Context<'_>,
    ) -> Vec<String> {
        let misclassified = super::lanes::misclassified(fabric, flows)
            .filter(|_| fabric.flow_control == FlowControl::Pfc);
        let misclassified = misclassified.map(|(class, lane)| {
            let dscp = fabric.classes.dscp[usize::from(class)];
            format!("NICs send class {class} with DSCP {dscp}, which switches put in lane {lane}, so PFC cannot protect it; see fabric.classes.dscp")
        });
        let other_rate =
            self.switch_port
                .as_ref()
                .and_then(|switch_config::Source { name, rate, .. }| {
                    let own = (*rate)?;
                    let other = topology
                        .links
                        .iter()
                        .map(|link| link.cable.rate)
                        .find(|other| Some(*other) != *rate)?;
                    Some(format!(
                        "the settings of {name} are for {own}, and apply to links at {other} too"
                    ))
                });
        misclassified.chain(other_rate).collect()
    }

    /// Whether the file has this scheme's table beside that of the scheme in use, as it must to compare the two.
    pub fn keeps_as_rival(&self, fabric: &Fabric, table: &str) -> bool {
        let families = [
            (Balancers::KEYS, fabric.switch_choice.to_string()),
            (Controllers::KEYS, fabric.congestion_control.to_string()),
        ];
        let key = join("fabric", table);
        !self.document.overridden().any(|set| is_within(set, &key))
            && families.iter().any(|(tables, chosen)| {
                tables.contains(&table) && chosen != table && self.keys.contains_key(chosen)
            })
    }

    pub fn switch_ports(&self) -> Vec<String> {
        self.switch_port
            .iter()
            .flat_map(|source| source.alike.clone())
            .collect()
    }

    /// Points an error at a key of the fabric, in whichever table it was given.
    pub fn locate(&self, key: &str, error: Error) -> Error {
        let special = format!("fabric.{}", self.kind);
        let head = key.split_once(".0").map_or(key, |(head, _)| head);
        let is_special = lookup(&self.document.table, &join(&special, head)).is_some();
        self.document.locate(
            &join(if is_special { &special } else { "fabric" }, key),
            error,
        )
    }

    /// The switches' trees, if they can reduce. Jobs need them before the rest of the fabric can be worked out.
    pub fn sharp(&self) -> Result<Option<TreeAllocator>> {
        let fabric = presets::read(self.kind, &self.keys)
            .map_err(|(key, error)| self.locate(&key, error))?;
        Ok(fabric.sharp.then(|| TreeAllocator::new(fabric.sharp_trees)))
    }

    pub fn resolve(&self, context: &Context<'_>) -> Result<Fabric> {
        let locate = |(key, error): (String, Error)| self.locate(&key, error);
        let mut fabric = presets::read(self.kind, &self.keys).map_err(locate)?;
        fabric.controllers.custom = self.document.custom_controller.clone();
        fabric.balancers.custom = self.document.custom_balancer.clone();
        fabric.resolve(context).map_err(locate)?;
        Ok(fabric)
    }
}
