//! The files of one run.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::tables;
use crate::analysis::Analysis;
use crate::error::Result;
use crate::files::OutputFolder;
use crate::scenario::{Plan, RESOLVED_BANNER};

type Writer = fn(&Analysis, &mut dyn Write) -> io::Result<()>;

/// Each file's name, how an earlier one of ours starts, and its writer. The summary comes last.
const FILES: [(&str, &str, Writer); 4] = [
    ("resolved.toml", RESOLVED_BANNER, |run, out| out.write_all(run.plan.resolved().as_bytes())),
    ("flows.csv", "flow,from,to,bytes,", tables::flows),
    ("ports.csv", "node,port,peer,", tables::ports),
    ("summary.json", "{\n  \"format\": ", |run, out| {
        serde_json::to_writer_pretty(&mut *out, &run.summary)?;
        writeln!(out)
    }),
];

pub(crate) struct RunFolder(OutputFolder);

impl RunFolder {
    /// Finds out before the run whether its results can be written.
    pub fn claim(path: &Path, plan: &Plan) -> Result<Self> {
        let folder = OutputFolder::claim(path)?;
        let inputs: Vec<_> = plan.inputs.iter().map(PathBuf::as_path).collect();
        for (name, start, _) in FILES {
            folder.reserve(name, &inputs, |head| head.starts_with(start))?;
        }
        Ok(Self(folder))
    }

    pub fn write(mut self, run: &Analysis) -> Result<()> {
        for (name, _, write) in FILES {
            self.0.stage(name, |out| write(run, out))?;
        }
        self.0.commit()
    }
}
