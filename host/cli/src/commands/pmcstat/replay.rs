//! `-R`: a log in place of a target.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;

use super::{Args, is_same_file};
use crate::commands::dump;
use crate::exit;
use crate::reading::Selection;
use crate::session::Output;
use crate::values::CpuList;

impl Args {
    pub(super) fn replay(&self, log: &Path) -> anyhow::Result<()> {
        let selection = Selection {
            cpus: Some(CpuList(self.counters.cpus.clone())),
            tasks: self.task_specs(),
            ..Selection::default()
        };
        let converts = self.conversions.any() || self.top;
        if !(converts || self.counters.cpus.is_empty() && selection.tasks.is_empty()) {
            return Err(exit::usage(
                "with -R, the options -c, -i and -t filter a profile\nhelp: add -G, -F, -T, -a, -g or -m",
            ));
        }
        self.redirect_output()?;
        if let Some(destination) = &self.log {
            copy_log(log, destination)?;
        }
        match (converts, &self.log) {
            (true, _) => self.convert(log, &selection, self.top),
            (false, None) => dump::print(log, false),
            (false, Some(_)) => Ok(()),
        }
    }
}

fn copy_log(log: &Path, destination: &Path) -> anyhow::Result<()> {
    if is_same_file(log, destination) {
        return Err(exit::usage(
            "-O and -R name the same file\nhelp: give -O another path",
        ));
    }
    let cannot_read = || format!("cannot read {}", log.display());
    let mut input = File::open(log).with_context(cannot_read)?;
    let mut output = Output::prepare(destination)?;
    let mut bytes = vec![0; 1 << 16];
    loop {
        match input.read(&mut bytes).with_context(cannot_read)? {
            0 => return Ok(()),
            length => output.write(&bytes[..length])?,
        }
    }
}
