//! The options that open a device.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::shared::error::{Error, Result};
use crate::sockets::{DeviceConfig, Keys, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Protocol {
    #[value(alias = "rocev2")]
    Roce,
    Iwarp,
    #[value(alias = "uet")]
    UltraEthernet,
}

#[derive(clap::Args)]
pub(super) struct Network {
    /// The protocol
    #[arg(long, value_enum, ignore_case = true, default_value = "roce")]
    pub transport: Protocol,
    /// An address of this machine to use [default: one on loopback]
    #[arg(long, value_name = "IP")]
    pub address: Option<IpAddr>,
    /// The chance that a received packet is dropped, such as 0.01 or 1%
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance)]
    pub loss: f64,
    /// The chance that a received packet is duplicated; not with iWARP
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance, alias = "duplicate")]
    pub duplication: f64,
    /// The chance that later packets overtake a received packet; not with iWARP
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance, alias = "reorder")]
    pub reordering: f64,
    /// The chance that a received packet gets ECN's congestion mark; not with iWARP
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance)]
    pub marking: f64,
    /// RoCE's congestion controller, such as dcqcn, timely, dctcp or none [default: dcqcn]
    #[arg(long, value_name = "NAME")]
    pub congestion_control: Option<String>,
    /// Write this end's packets to a pcap file
    #[arg(long, value_name = "FILE")]
    pub capture: Option<PathBuf>,
    /// Encrypt and authenticate Ultra Ethernet with the keys in this file
    #[arg(long, value_name = "FILE")]
    pub keys: Option<PathBuf>,
}

fn chance(text: &str) -> std::result::Result<f64, &'static str> {
    let (number, whole) = text
        .trim()
        .strip_suffix('%')
        .map_or((text, 1.0), |number| (number, 100.0));
    let chance = number
        .trim()
        .parse::<f64>()
        .ok()
        .map(|number| number / whole);
    chance
        .filter(|chance| (0.0..=1.0).contains(chance))
        .ok_or("write a chance from 0 to 1, such as 0.01 or 1%")
}

impl Network {
    pub fn config(&self) -> Result<DeviceConfig> {
        let mut config = DeviceConfig::new(match self.transport {
            Protocol::Roce => Transport::Roce,
            Protocol::Iwarp => Transport::Iwarp,
            Protocol::UltraEthernet => Transport::UltraEthernet,
        });
        config.address = self.address;
        config.capture = self.capture.clone();
        config.faults.loss = self.loss;
        config.faults.duplication = self.duplication;
        config.faults.reordering = self.reordering;
        config.faults.marking = self.marking;
        config.congestion_control = self.congestion_control.clone();
        config.keys = self.keys.as_ref().map(Keys::read).transpose()?;
        Ok(config)
    }
}

/// Turns an I/O error into an input error if the options caused it, and else into a machine error.
pub(super) fn failure(error: io::Error) -> Error {
    use io::ErrorKind::{
        AddrInUse, AddrNotAvailable, AlreadyExists, InvalidInput, IsADirectory, NotFound,
        Unsupported,
    };
    match error.kind() {
        InvalidInput | Unsupported => {
            Error::input(error.to_string(), "change the options; see --help")
        }
        AddrNotAvailable => Error::input(
            error.to_string(),
            "give --address an address of this machine",
        ),
        AlreadyExists | io::ErrorKind::ResourceBusy | NotFound | IsADirectory => {
            Error::input(error.to_string(), "choose another file")
        }
        AddrInUse => Error::machine(
            error.to_string(),
            "end the program that has it, or choose another",
        ),
        _ => Error::machine(
            error.to_string(),
            "check the network, and that the other end runs",
        ),
    }
}
