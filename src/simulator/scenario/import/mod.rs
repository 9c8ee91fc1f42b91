//! Other simulators' inputs as scenarios. An importer only writes ordinary keys.

mod draft;
mod htsim;
mod nccl_tests;
mod ns3;
mod ns3_dcqcn;
mod ns3_fabric;
mod ns3_schemes;
mod stamp;

use std::path::{Path, PathBuf};

pub(crate) use htsim::htsim;
pub(crate) use nccl_tests::{NcclHints, NcclRun};
pub(crate) use ns3::ns3;
pub(crate) use ns3_schemes::Mode3;

use super::Scenario;
use crate::shared::error::{Error, Result};
use crate::shared::files::{Text, check_replaceable, move_to_earlier, write_file};
use stamp::Existing;

const BANNER: &str = "# Imported by rdmalab from";
/// What stands in for the parts that an import lacks, when the rest is checked. The scenario shows them as comments.
const SAMPLE_TOPOLOGY: &str = "\n[topology]\nkind = \"star\"\nhosts = 8\n";
const SAMPLE_TRAFFIC: &str = "\n[[traffic]]\npattern = \"permutation\"\nsize = \"1MB\"\n";

pub(crate) struct Imported {
    text: String,
    inputs: Vec<PathBuf>,
    /// Whether the files gave a topology, and traffic. The user must add what they did not.
    pub has_topology: bool,
    pub has_traffic: bool,
    /// What the user should know: settings that have no effect, and where the models differ.
    pub notes: Vec<String>,
    /// Doubts about the input.
    pub warnings: Vec<String>,
}

/// What an import wrote.
pub(crate) struct Saved {
    pub hosts: usize,
    pub flows: usize,
    /// Where another import's scenario was moved to, if one was in the way.
    pub kept: Option<PathBuf>,
}

impl Imported {
    /// Writes the scenario, once it is known to be valid. A scenario that the user has edited is never touched.
    pub fn write(&self, path: &Path) -> Result<Saved> {
        let stand_ins = [
            (self.has_topology, SAMPLE_TOPOLOGY),
            (self.has_traffic, SAMPLE_TRAFFIC),
        ];
        let lacking = stand_ins.into_iter().filter(|(is_given, _)| !is_given);
        let whole = lacking.fold(self.text.clone(), |text, (_, sample)| text + sample);
        let plan = Scenario::from_toml("the imported scenario", &whole)?.plan()?;
        let inputs: Vec<_> = self.inputs.iter().map(PathBuf::as_path).collect();
        let is_scenario = |head: &str| head.starts_with(BANNER);
        check_replaceable(path, &inputs, is_scenario)?;
        let sources = stamp::sources(&self.inputs, path);
        let existing = path.exists().then(|| Text::read(path)).transpose()?;
        let kept =
            match existing.map(|existing| stamp::judge(existing.as_str(), &self.text, &sources)) {
                None | Some(Existing::Own) => None,
                Some(Existing::Other) => Some(move_to_earlier(path)?),
                Some(Existing::Edited) => {
                    let cause =
                        "the output would replace a scenario that has been edited since its import";
                    return Err(Error::input(
                        cause,
                        "choose another name for the output, or remove that file",
                    )
                    .in_file(path));
                }
            };
        let text = stamp::stamped(&self.text, &sources);
        write_file(path, &inputs, is_scenario, |out| {
            out.write_all(text.as_bytes())
        })
        .inspect_err(|_| {
            if let Some(kept) = &kept {
                let _ = std::fs::rename(kept, path);
            }
        })?;
        Ok(Saved {
            hosts: plan.topology.hosts().count(),
            flows: plan.workload.flows.len(),
            kept,
        })
    }
}
