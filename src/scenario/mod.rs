//! The user's file: schema, presets, overrides, validation and import.

mod balancing;
mod capture;
mod control;
mod document;
pub(crate) mod examples;
pub(crate) mod fabric;
mod fault_entry;
mod faults;
mod flow_list;
pub(crate) mod import;
mod jobs;
mod lanes;
mod plan;
mod plugins;
mod ports;
mod presets;
mod routes;
mod rules;
mod signal;
mod topology;
mod traffic;
pub(crate) mod uet;
mod values;

use std::path::Path;
use std::sync::Arc;

pub(crate) use faults::{Change, Loss, LossRule};
pub(crate) use lanes::CONTROL_QUEUE;
pub(crate) use plan::{Plan, RESOLVED_BANNER};
pub(crate) use ports::{Marking, PortSetup};
pub(crate) use routes::{Routes, hash_salt, path_hash};

use crate::congestion::plugin::{CongestionController, Connection};
use crate::error::Error;
use crate::files::Text;
use crate::routing::plugin::LoadBalancer;
use document::Document;
use fabric::Kind;

/// A fabric, its traffic and its faults, as a TOML file describes them.
///
/// Loading checks the syntax. Keys and values are checked when the scenario is run.
#[derive(Clone, Debug)]
pub struct Scenario {
    document: Document,
}

impl Scenario {
    /// Reads a scenario file. Paths in it are relative to the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self { document: Document::parse(Text::read(path.as_ref())?)? })
    }

    /// Reads a scenario from text. `name` stands for the file in messages and results.
    pub fn from_toml(name: &str, text: &str) -> Result<Self, Error> {
        Ok(Self { document: Document::parse(Text::new(name, text))? })
    }

    /// Overrides one dotted key, such as `traffic.0.size`, as `--set` does.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.document.set(key, value)
    }

    /// The file's name without its ending.
    pub(crate) fn name(&self) -> String {
        self.document.name()
    }

    pub(crate) fn path(&self) -> &Path {
        self.document.path()
    }

    pub(crate) fn seed(&self) -> Result<u64, Error> {
        plan::seed(&self.document)
    }

    /// Gives each sending queue pair a controller from `make`, and sets `fabric.congestion_control` to `custom`.
    pub fn set_congestion_controller<C: CongestionController + 'static>(
        &mut self,
        make: impl Fn(&Connection) -> C + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.document.plugins.controller = Some(Arc::new(move |connection| Box::new(make(connection))));
        self.set("fabric.congestion_control", "custom")
    }

    /// Gives each switch a balancer that `make` builds from its name, and sets `fabric.load_balancing` to `custom`.
    pub fn set_load_balancer<B: LoadBalancer + 'static>(
        &mut self,
        make: impl Fn(&str) -> B + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.document.plugins.balancer = Some(Arc::new(move |name| Box::new(make(name))));
        self.set("fabric.load_balancing", "custom")
    }

    /// Checks everything and works out every default.
    pub(crate) fn plan(&self) -> Result<Plan, Error> {
        Plan::new(&self.document, None)
    }

    /// The same traffic and topology on another kind of fabric.
    pub(crate) fn plan_for(&self, kind: Kind) -> Result<Plan, Error> {
        Plan::new(&self.document, Some(kind))
    }

    /// The scenario's own kind, and the plain keys of `[fabric]`, which apply to that kind alone.
    pub(crate) fn own_keys(&self) -> Result<(Kind, Vec<String>), Error> {
        let own = presets::Layers::new(&self.document, None)?.kind;
        let keys = self
            .document
            .table
            .get("fabric")
            .and_then(toml::Value::as_table)
            .into_iter()
            .flat_map(toml::Table::keys);
        Ok((own, keys.filter(|key| *key != "kind" && key.parse::<Kind>().is_err()).cloned().collect()))
    }
}
