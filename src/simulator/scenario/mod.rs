//! The user's file: schema, presets, overrides, validation and import.

mod capture;
mod document;
mod domains;
mod endpoints;
mod engine;
mod entries;
#[cfg(feature = "cli")]
pub(crate) mod examples;
pub(crate) mod fabric;
mod fault_entry;
mod faults;
mod flow_rules;
#[cfg(feature = "cli")]
pub(crate) mod import;
mod jobs;
mod lanes;
mod layers;
mod monitor;
mod plan;
mod planes;
mod ports;
#[cfg(feature = "cli")]
pub(crate) mod reference;
mod routes;
mod routing;
#[cfg(feature = "cli")]
pub(crate) mod schema;
mod signal;
#[cfg(feature = "cli")]
mod suspects;
mod switch_config;
mod topology;
mod traffic;
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
mod variants;

use std::path::Path;

pub(crate) use capture::Capture;
#[cfg(feature = "cli")]
pub(crate) use document::is_within;
pub(crate) use domains::Domains;
pub(crate) use endpoints::{Endpoints, operation_of};
pub(crate) use engine::{Engine, Stretch};
#[cfg(feature = "cli")]
pub(crate) use fabric::ROCE_MARKING;
pub(crate) use faults::{Change, Loss, LossRule};
pub(crate) use lanes::{CONTROL_QUEUE, Lanes};
pub(crate) use monitor::{Monitor, Subject};
pub(crate) use plan::Plan;
#[cfg(feature = "cli")]
pub(crate) use plan::{NO_EFFECT, RESOLVED_BANNER};
pub(crate) use ports::{Marking, PortSetup, set_aside};
pub(crate) use routes::{Router, Routes, hash_salt, path_hash};
pub(crate) use routing::{Reroute, RouteCursor};
#[cfg(feature = "cli")]
pub(crate) use suspects::Scope;
#[cfg(feature = "cli")]
pub(crate) use variants::Variant;

use crate::shared::congestion;
use crate::shared::congestion::interface::{CongestionController, Connection};
use crate::shared::error::Error;
use crate::shared::files::{Invocation, Text};
use crate::simulator::balancing::{self, LoadBalancer};
use document::Document;

/// A fabric, its traffic and its faults, as a TOML file describes them.
///
/// Loading checks the syntax. Keys and values are checked when the scenario is run.
#[derive(Clone, Debug)]
pub struct Scenario {
    document: Document,
    /// Its file's absolute path or its text's checksum, then each override. It tells one command's results from another's.
    identity: Vec<String>,
}

impl Scenario {
    /// Reads a scenario file. Paths in it are relative to the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut scenario = Self::parse(Text::read(path.as_ref())?)?;
        // A pipe has no lasting name, so its text stands for it.
        if let Some(file) = path
            .as_ref()
            .canonicalize()
            .ok()
            .filter(|file| file.is_file())
        {
            scenario.identity = vec![file.display().to_string()];
        }
        Ok(scenario)
    }

    /// Reads a scenario from text. `name` stands for the file in messages and results.
    pub fn from_toml(name: &str, text: &str) -> Result<Self, Error> {
        Self::parse(Text::new(name, text))
    }

    fn parse(text: Text) -> Result<Self, Error> {
        let checksum = xxhash_rust::xxh3::xxh3_64(text.as_str().as_bytes());
        let identity = vec![format!("{} ({checksum:016x})", text.path().display())];
        Ok(Self {
            document: Document::parse(text)?,
            identity,
        })
    }

    /// The `command` as given for this scenario, with its overrides and these further `options`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn invocation(&self, command: &str, options: Vec<String>) -> Invocation {
        Invocation {
            command: command.to_owned(),
            arguments: [self.identity.clone(), options].concat(),
        }
    }

    /// Overrides one dotted key, such as `traffic.0.size`, as `--set` does.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.set_by("--set", key, value)
    }

    /// Overrides a key on behalf of an option such as `--vary`, which errors about the key will name.
    pub(crate) fn set_by(
        &mut self,
        option: &'static str,
        key: &str,
        value: &str,
    ) -> Result<(), Error> {
        self.identity
            .push(format!("{option} {}={}", key.trim(), value.trim()));
        self.document.set(option, key, value)
    }

    #[cfg(feature = "cli")]
    /// Reads a file, or else the built-in example that a bare name stands for.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let is_bare =
            !path.is_file() && path.extension().is_none() && path.components().count() == 1;
        match path.to_str().filter(|_| is_bare) {
            Some(name) => Self::from_toml(
                name,
                examples::find(name).map_err(|error| error.about("there is no such file"))?,
            ),
            None => Self::load(path),
        }
    }

    /// The file's name without its ending.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn name(&self) -> String {
        self.document.name()
    }

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn path(&self) -> &Path {
        self.document.path()
    }

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn seed(&self) -> Result<u64, Error> {
        plan::seed(&self.document)
    }

    /// Gives each sending queue pair a controller from `make`, and sets `fabric.congestion_control` to `custom`.
    pub fn set_congestion_controller<C: CongestionController + 'static>(
        &mut self,
        make: impl Fn(&Connection) -> C + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.document.custom_controller = congestion::Custom::new(make);
        self.set("fabric.congestion_control", "custom")
    }

    /// Gives each switch a balancer that `make` builds from its name, and sets `fabric.load_balancing` to `custom`.
    pub fn set_load_balancer<B: LoadBalancer + 'static>(
        &mut self,
        make: impl Fn(&str) -> B + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.document.custom_balancer = balancing::Custom::new(make);
        self.set("fabric.load_balancing", "custom")
    }

    /// Checks everything and works out every default.
    pub(crate) fn plan(&self) -> Result<Plan, Error> {
        Plan::new(&self.document, None)
    }
}
