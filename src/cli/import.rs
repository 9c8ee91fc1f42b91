//! `rdmalab import`

use std::path::PathBuf;

use super::{Status, nccl_tests, note, print, warn};
use crate::shared::error::{Result, printable};
use crate::shared::report::terminal::wrap;
use crate::shared::units::counted;
use crate::simulator::scenario::import;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// The config of DCQCN, HPCC, PowerTCP, ConWeave, CAVER, ASTRA-sim or SimAI, with the files that it names
    Ns3 {
        /// The config file; the files that it names are looked for beside it
        config: PathBuf,
        /// The topology, in place of the config's TOPOLOGY_FILE; SimAI's config names none
        #[arg(long, value_name = "FILE")]
        topology: Option<PathBuf>,
        /// What CC_MODE 3 stands for; by default powertcp in ns3-datacenter's files, and hpcc in others
        #[arg(long = "mode-3", value_name = "CONTROLLER")]
        mode_3: Option<import::Mode3>,
        /// The scenario to write
        #[arg(short, long, value_name = "SCENARIO")]
        output: PathBuf,
    },
    /// The topology and traffic matrix of htsim's Ultra Ethernet program
    Htsim {
        /// The .topo file; without one, the tree that htsim builds for the number of hosts
        #[arg(long, value_name = "TOPO")]
        topology: Option<PathBuf>,
        /// The .cm or .tm file
        #[arg(long, value_name = "CM")]
        traffic: PathBuf,
        /// The scenario to write
        #[arg(short, long, value_name = "SCENARIO")]
        output: PathBuf,
    },
    /// An output of nccl-tests: judge the cluster, and fit the GPU's figures to it
    NcclTests(nccl_tests::Arguments),
}

pub(super) fn execute(arguments: &Arguments) -> Result<Status> {
    let (imported, output) = match &arguments.source {
        Source::NcclTests(arguments) => return nccl_tests::execute(arguments),
        Source::Ns3 {
            config,
            topology,
            mode_3,
            output,
        } => (import::ns3(config, topology.as_deref(), *mode_3)?, output),
        Source::Htsim {
            topology,
            traffic,
            output,
        } => (import::htsim(topology.as_deref(), traffic)?, output),
    };
    let saved = imported.write(output)?;
    if let Some(kept) = &saved.kept {
        note(&format!(
            "the scenario that was there is now {}",
            kept.display()
        ));
    }
    imported.warnings.iter().for_each(|warning| warn(warning));
    let notes: String = imported.notes.iter().map(|note| wrap(note, "- ")).collect();
    let output = printable(&output.display().to_string());
    let (hosts, flows) = (counted(saved.hosts, "host"), counted(saved.flows, "flow"));
    let content = match (imported.has_topology, imported.has_traffic) {
        (true, true) => format!("{hosts} and {flows}. Run"),
        (true, false) => format!("{hosts} and no traffic. Add [[traffic]], and run"),
        (false, _) => {
            "the fabric's settings only. Add [topology] and [[traffic]], and run".to_owned()
        }
    };
    print(&format!(
        "Wrote {output}, with {content} it with `rdmalab run {output}`\n{notes}"
    ))?;
    Ok(Status::Good)
}
