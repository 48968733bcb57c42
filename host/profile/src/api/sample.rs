//! One sample, and the frames of its stack.

use std::{fmt, time::Duration};

use super::{Access, Branch};
use crate::{
    analysis::Inlining,
    profile::{Bucket, Catalog, EventProfile, Holder, Profile, Site},
};

/// One or more overflows with the same stack and context.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub(super) profile: &'a Profile,
    pub(super) event: &'a EventProfile,
    pub(super) bucket: &'a Bucket,
    pub(super) has_timeline: bool,
}

impl<'a> Sample<'a> {
    /// How many [periods](super::Event::period) it stands for.
    pub fn weight(&self) -> u64 {
        self.bucket.weight
    }

    /// How long into the measurement it was taken. `None` without a
    /// [`timeline`](super::Options::timeline), or if the kernel does not know its clock's rate.
    pub fn time(&self) -> Option<Duration> {
        let is_known = self.has_timeline && self.profile.seconds.is_some();
        is_known.then(|| Duration::from_nanos(self.bucket.nanoseconds))
    }

    /// The kernel's number for the CPU.
    pub fn cpu(&self) -> u32 {
        self.bucket.cpu.into()
    }

    /// The kernel's id for the task. `None` if no task ran, or its description was lost.
    pub fn task_id(&self) -> Option<u64> {
        Some(self.profile.tasks.get(&self.bucket.task)?.0)
    }

    /// The last name that the task had.
    pub fn task_name(&self) -> Option<&'a str> {
        Some(&self.profile.tasks.get(&self.bucket.task)?.1)
    }

    /// The privilege level.
    pub fn ring(&self) -> u8 {
        self.bucket.ring
    }

    /// Whether interrupts were disabled.
    pub fn interrupts_off(&self) -> bool {
        self.bucket.interrupts_off
    }

    /// Whether its first frame is the very instruction that caused the event.
    pub fn is_exact(&self) -> bool {
        self.profile.is_exact(self.bucket)
    }

    /// The load or store that was sampled, if the recording has its address.
    pub fn data(&self) -> Option<Access<'a>> {
        let (profile, touch) = (self.profile, self.event.touch(self.bucket)?);
        (touch.holder != Holder::Unknown).then_some(Access { profile, touch })
    }

    /// The last branches that were taken, from the newest. Empty unless they were recorded.
    pub fn branches(&self) -> impl Iterator<Item = Branch<'a>> + use<'a> {
        let catalog = &*self.profile.catalog;
        let branches = self.profile.branches_of(self.event, self.bucket);
        branches.map(move |branch| Branch { catalog, branch })
    }

    /// The stack, from the sampled function outwards. It is never empty. Inlined functions have
    /// frames of their own, but for those too short to earn the samples that land in them.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        let catalog = &*self.profile.catalog;
        let sites = catalog[self.bucket.stack].sites.iter().rev();
        sites.flat_map(move |&site| {
            let site = &catalog[site];
            let depths = 0..site.shown_frames(Inlining::default()).len();
            depths.rev().map(move |depth| Frame {
                catalog,
                site,
                depth,
            })
        })
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample")
            .field("weight", &self.weight())
            .field("frames", &Vec::from_iter(self.frames()))
            .finish_non_exhaustive()
    }
}

/// One function in a [`Sample`]'s stack. Its text is safe to print: control characters are escaped.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    catalog: &'a Catalog,
    site: &'a Site,
    depth: usize,
}

impl<'a> Frame<'a> {
    pub(super) fn innermost(catalog: &'a Catalog, site: &'a Site) -> Self {
        let depth = site.frames.len() - 1;
        Self {
            catalog,
            site,
            depth,
        }
    }

    /// The demangled name, or else the address in hexadecimal, `[missing frame]` or
    /// `[truncated]`. Namesakes in one image are told apart, as in `scan (a.c)`.
    pub fn function(&self) -> &'a str {
        &self.catalog[self.site.frames[self.depth].function].name
    }

    /// The name of the kernel, module or program, or `[unclaimed]`.
    pub fn image(&self) -> &'a str {
        self.catalog.binary_name(self.site.binary)
    }

    /// The address of the sampled instruction, or for a caller the return address: as the ELF
    /// file has it, or without one as it ran. `None` for a missing frame or the mark of a cut.
    pub fn address(&self) -> Option<u64> {
        self.site
            .kind
            .marker()
            .is_none()
            .then_some(self.site.address.0)
    }

    /// The source file, as the compiler named it.
    pub fn file(&self) -> Option<&'a str> {
        self.site.frames[self.depth].file.as_deref()
    }

    /// The line that the function had reached.
    pub fn line(&self) -> Option<u32> {
        self.site.frames[self.depth].line
    }

    /// Whether it was inlined into the next frame, whose address it then shares.
    pub fn is_inlined(&self) -> bool {
        self.depth > 0
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("function", &self.function())
            .field("address", &self.address())
            .finish_non_exhaustive()
    }
}
