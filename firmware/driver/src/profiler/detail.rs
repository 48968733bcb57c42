//! The kernel's choice to have samples in detail. Nothing else names the code for them, so nothing else
//! links it.

use crate::{
    percpu::{Extension, Sampler},
    setup::Setup,
    stream::DetailReader,
    support::Arena,
};

/// What [`Setup::detail`] leaves for [`Profiler::init`](crate::Profiler::init).
pub(super) struct DetailParts {
    /// Takes [`Sampler::bytes_for`] of the lent memory.
    pub(super) lay_out: fn(&mut Arena, &Setup) -> Option<&'static dyn Extension>,
    pub(super) reader: DetailReader,
}

impl DetailParts {
    pub(super) const fn new(reader: DetailReader) -> Self {
        Self {
            lay_out: |arena, setup| Some(Sampler::new(arena, setup.cpus, setup.stacks)?),
            reader,
        }
    }
}

static PARTS: DetailParts = DetailParts::new(DetailReader::plain());

impl Setup {
    /// Lets a sample hold the instruction that caused its event, the data that this touched, and the last
    /// branches, where the CPU has PEBS, IBS or last branch records. The host asks for them with `:p`,
    /// `:pp`, `--data` and `--branches`, and the kernel with [`Probe::precise`](crate::Probe::precise) and
    /// the methods after it.
    ///
    /// It links more code, and adds about 3 KiB for each CPU to [`Setup::minimum_bytes`]. With PEBS the CPU
    /// itself writes to the lent memory, in any ring, so that must be mapped writable for ring 0 even while
    /// user code runs.
    pub const fn detail(mut self) -> Self {
        if self.detail.is_none() {
            self.detail = Some(&PARTS);
        }
        self
    }

    pub(super) fn detail_parts(&self) -> Option<&'static DetailParts> {
        let parts: &dyn core::any::Any = self.detail?;
        parts.downcast_ref()
    }
}
