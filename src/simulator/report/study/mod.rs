//! The results of `explain` and `tune`: text, JSON, a page, and the files to deploy.

mod adapter;
mod explanation;
mod sonic;
mod tuning;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::folder::{JSON_START, write_json};
use super::{html, result_files};
use crate::shared::error::Result;
use crate::shared::files::{Extent, OutputFolder, Written};
use crate::simulator::experiment::study::{Answer, Question};
use crate::simulator::scenario::{RESOLVED_BANNER, Scenario};

/// The version of the formats of `explain.json` and `tune.json`.
const FORMAT: u32 = 1;

/// Each command's files, with the text by which an existing one is recognised. The JSON file comes last.
pub(super) const EXPLAIN_FILES: [(&str, &str); 2] =
    [("report.html", html::START), ("explain.json", JSON_START)];
pub(super) const TUNE_FILES: [(&str, &str); 6] = [
    ("config_db.json", sonic::MARK),
    ("nic.sh", adapter::MARK),
    ("nccl.env", adapter::MARK),
    ("tuned.toml", RESOLVED_BANNER),
    ("report.html", html::START),
    ("tune.json", JSON_START),
];

pub(crate) fn to_json(answer: &Answer) -> Value {
    match answer {
        Answer::Explanation(result) => explanation::to_json(result),
        Answer::Tuning(result) => tuning::to_json(result),
    }
}

pub(crate) fn text(answer: &Answer) -> String {
    match answer {
        Answer::Explanation(result) => explanation::text(result),
        Answer::Tuning(result) => tuning::text(result),
    }
}

pub(crate) fn page(answer: &Answer, out: &mut dyn Write) -> io::Result<()> {
    match answer {
        Answer::Explanation(result) => explanation::page(result, out),
        Answer::Tuning(result) => tuning::page(result, out),
    }
}

pub(crate) fn warnings(answer: &Answer) -> &[String] {
    match answer {
        Answer::Explanation(result) => &result.warnings,
        Answer::Tuning(result) => &result.warnings,
    }
}

/// The name and content of each file that puts the answer to use.
pub(crate) fn files(answer: &Answer) -> Vec<(&'static str, String)> {
    match answer {
        Answer::Explanation(_) => Vec::new(),
        Answer::Tuning(result) => tuning::Deployment::new(result).files,
    }
}

/// The folder for a study's results. Its stored runs lie in a subfolder, and never move.
pub(crate) struct StudyFolder(OutputFolder);

impl StudyFolder {
    pub fn claim(path: &Path, scenario: &Scenario, question: &Question) -> Result<Self> {
        let (command, options, names): (_, _, &[_]) = match question {
            Question::Explain { seeds } => {
                ("explain", vec![format!("--seeds {seeds}")], &EXPLAIN_FILES)
            }
            Question::Tune(options) => ("tune", options.spelled(), &TUNE_FILES),
        };
        let folder = OutputFolder::claim(path, scenario.invocation(command, options))?;
        let plan = scenario.plan()?;
        let inputs: Vec<_> = plan.inputs.iter().map(PathBuf::as_path).collect();
        for (name, mark) in names {
            folder.reserve(name, &inputs, |head| head.contains(mark))?;
        }
        Ok(Self(folder))
    }

    pub fn write(mut self, answer: &Answer) -> Result<Written> {
        let (name, inputs) = match answer {
            Answer::Explanation(result) => ("explain.json", &result.inputs),
            Answer::Tuning(result) => ("tune.json", &result.start.inputs),
        };
        for (name, content) in files(answer) {
            self.0
                .stage(name, |out| out.write_all(content.as_bytes()))?;
        }
        self.0.stage("report.html", |out| page(answer, out))?;
        self.0
            .stage(name, |out| write_json(&to_json(answer), out))?;
        self.0.commit(Extent::Whole, inputs, result_files)
    }
}
