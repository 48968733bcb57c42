//! Which samples are the profiler's own.

use super::{Catalog, EventProfile, Profile, StackId, catalog::Owner};
use crate::text::{is_of_drain, percent};

/// The percentage of an event from which the profiler's own share is worth a warning.
const NOTABLE: f64 = 10.0;

const OWN_CRATES: [&str; 5] = [
    "barepmc",
    "barepmc_capi",
    "barepmc_events",
    "barepmc_uefi",
    "barepmc_wire",
];
/// What the driver calls. These work for whoever called them.
const LIBRARIES: [&str; 17] = [
    "bit_field",
    "bitflags",
    "cobs",
    "compiler_builtins",
    "core",
    "crc",
    "heapless",
    "memcmp",
    "memcpy",
    "memmove",
    "memset",
    "postcard",
    "raw_cpuid",
    "serde_core",
    "spin",
    "volatile",
    "x86",
];

impl Owner {
    pub(super) fn of(function: &str) -> Self {
        // A method of `u8` or `[T]` belongs to its trait's crate.
        let path = function.trim_start_matches(['<', '&', '*']);
        let path = path.trim_start_matches("mut ").trim_start_matches("const ");
        let root = path.split("::").next().unwrap_or(path);
        let root = root.rsplit(" as ").next().unwrap_or(root);
        let is_c_interface = root == function && function.starts_with("barepmc_");
        // The work that a region or a count wraps may be inlined into it, and the anchor only marks
        // an address.
        let wrappers = [
            "region",
            "around",
            "pinned",
            "measure",
            "barepmc_measure",
            "barepmc_code_anchor",
        ];
        let is_of_slice = function.starts_with("<[") && !function.contains(" as ");
        if is_of_drain(function) {
            Self::Drain
        } else if OWN_CRATES.contains(&root) || is_c_interface {
            match wrappers.contains(&&*crate::text::short_name(function)) {
                true => Self::User,
                false => Self::Driver,
            }
        } else if LIBRARIES.contains(&root)
            || is_of_slice
            || function.starts_with('<') && root.contains('>')
        {
            Self::Library
        } else {
            Self::User
        }
    }
}

impl Catalog {
    /// Whether a sample was taken in the driver, or in code that was working for it.
    pub(super) fn is_of_profiler(&self, stack: StackId) -> bool {
        let frames = (self[stack].sites.iter()).flat_map(|&site| &self[site].frames);
        let mut owners = frames.rev().map(|frame| self[frame.function].owner);
        let innermost = owners.find(|&owner| owner != Owner::Library);
        innermost.is_some_and(|owner| owner != Owner::User) || owners.any(|it| it == Owner::Drain)
    }
}

impl Profile {
    /// The samples of `event` that fell in the drain or its callees. `None` if there are no call
    /// chains or no names to tell them by.
    pub fn samples_in_drain(&self, event: &EventProfile) -> Option<u64> {
        let catalog = &*self.catalog;
        let kernel = catalog.binaries.iter().find(|it| it.is_kernel)?;
        let is_flat = event.config.depth == 0 || kernel.lacks_frame_pointers;
        if is_flat || kernel.elf.as_ref()?.symbols.stripped {
            return None;
        }
        let in_drain = |stack: StackId| {
            let mut frames = (catalog[stack].sites.iter()).flat_map(|&it| &catalog[it].frames);
            frames.any(|frame| catalog[frame.function].owner == Owner::Drain)
        };
        let stacks = event.stacks().into_iter();
        Some(stacks.filter(|it| in_drain(it.0)).map(|it| it.1).sum())
    }

    /// The samples of `event` that are the profiler's own, the drain's among them.
    pub fn samples_in_profiler(&self, event: &EventProfile) -> u64 {
        self.stacks_of_profiler(event).map(|it| it.1).sum()
    }

    /// `event` with only the profiler's own samples in its chains.
    pub(crate) fn profilers_part(&self, event: &EventProfile) -> EventProfile {
        let mut part = event.clone();
        (part.buckets).retain(|bucket| self.catalog.is_of_profiler(bucket.stack));
        part
    }

    fn stacks_of_profiler(&self, event: &EventProfile) -> impl Iterator<Item = (StackId, u64)> {
        let stacks = event.stacks().into_iter();
        stacks.filter(|&(stack, _)| self.catalog.is_of_profiler(stack))
    }

    /// Says that the profiler is a large part of its own profile, if it is, and what to change.
    pub(super) fn overhead_warning(&self, event: &EventProfile) -> Option<String> {
        let (catalog, own) = (&*self.catalog, self.samples_in_profiler(event));
        let share = percent(own, event.samples + event.filtered);
        if share < NOTABLE {
            return None;
        }
        // An optimised driver has nearly all that it uses of `core` inlined.
        let in_core = self.stacks_of_profiler(event).filter(|&(stack, _)| {
            let holder = &catalog[catalog.leaf(stack).frames[0].function];
            holder.owner == Owner::Library && holder.name.contains("core::")
        });
        let remedy = if percent(in_core.map(|it| it.1).sum(), own) >= NOTABLE {
            "the driver seems to be built without optimisation, so set opt-level = 3 under \
             [profile.dev.package.\"*\"] in the kernel's Cargo.toml"
        } else {
            "pump once at a time, since a loop of pumps spins while the line is busy, or sample \
             with a longer period (`record -n`)"
        };
        Some(format!(
            "{share:.0}% of the samples of {} are the profiler's own, which lowers every other \
             share; {remedy}; `report --no-profiler` leaves them out",
            event.name
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::Owner::{self, Drain, Driver, Library, User};

    #[test]
    fn functions_are_told_apart_by_crate() {
        for (name, owner) in [
            ("<barepmc::drain::Drain>::pass::<os::Board>", Drain),
            ("<barepmc::stream::drain::Drain>::step::<os::Board>", Drain),
            ("<barepmc::remote::Remote>::serve::<os::Board>", Drain),
            ("barepmc::profiler::Profiler<K,H>::pump", Driver),
            (
                "<&mut barepmc_wire::Writer as core::fmt::Write>::write",
                Driver,
            ),
            ("barepmc_pump", Driver),
            ("barepmc_measure", User),
            (
                "barepmc::overhead::pinned::<(), os::main::{closure#1}>",
                User,
            ),
            (
                "<barepmc::profiler::Profiler<os::Board>>::region::<u8>",
                User,
            ),
            ("barepmc_demo::workloads::split", User),
            ("<os::Board as barepmc::Kernel>::cpu", User),
            ("<u8 as core::ops::Add>::add", Library),
            ("<[u8]>::len", Library),
            ("<[os::Task]>::get::<usize>", Library),
            ("memcpy", Library),
        ] {
            assert_eq!(Owner::of(name), owner, "{name}");
        }
    }
}
