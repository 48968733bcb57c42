//! Says what makes a profile's names, callers or shares doubtful, and what to do about it.

use std::{collections::BTreeMap, path::PathBuf, rc::Rc};

use barepmc_wire::{Code, Detail, MAX_DEPTH, Mode, WalkEnd};
use foldhash::{HashMap, HashSet};

use super::{BinaryId, Bucket, EventProfile, Profile, SiteId, SiteKind, Stack, shelf::identity};
use crate::{
    elf::Elf,
    text::{percent, printable},
};

/// Below this many samples, a share can be off by ten points.
const TOO_FEW: u64 = 100;
/// The margin, in points, from which a stretched period is worth a warning.
const WIDE: f64 = 5.0;
/// The percentage of samples from which a flaw is worth a warning.
const NOTABLE: f64 = 5.0;

const FRAME_POINTER_FLAGS: &str =
    "build with -C force-frame-pointers=yes (Rust) or -fno-omit-frame-pointer (C and C++)";

pub(super) fn warnings(profile: &Profile, given: &[Rc<Elf>]) -> Vec<String> {
    let mut warnings = Vec::new();
    of_images(profile, given, &mut warnings);
    match profile.is_outside() {
        true => of_unwinding(profile, &mut warnings),
        false => of_chains(profile, &mut warnings),
    }
    for event in &profile.events {
        if event.weight().is_exact() {
            continue;
        }
        warnings.extend(of_margin(event));
        if event.config.mode == Mode::Sample
            && event.config.code != Code::Time
            && event.samples != 0
        {
            warnings.push(format!(
                "{} was sampled at an exact period, so a loop that keeps step with it can be off by \
                 more than the margins; do without `record --exact-period`, or build the kernel with the \
                 present driver",
                event.name
            ));
        }
        warnings.extend(of_precision(profile, event));
        warnings.extend(of_heap_blocks(event));
        warnings.extend(profile.overhead_warning(event));
    }
    let printable = |warning: &String| printable(warning).into_owned();
    warnings.iter().map(printable).collect()
}

fn of_margin(event: &EventProfile) -> Option<String> {
    let (count, name) = (event.overflows, &event.name);
    let margin = 100.0 * event.weight().margin_of_half();
    if event.samples != count && margin > WIDE {
        return Some(format!(
            "the period of {name} was stretched, so a few samples weigh heavily: a share may be \
             off by {margin:.0} points; record for longer, pump more often or use a faster line"
        ));
    }
    (1..TOO_FEW).contains(&count).then(|| {
        format!(
            "too few samples of {name} to trust ({count}): a share may be off by {margin:.0} \
             points; record for longer, or with a shorter period (-n)"
        )
    })
}

/// Says so if samples that were asked to be exact are not.
fn of_precision(profile: &Profile, event: &EventProfile) -> Option<String> {
    if !event.config.mode.detail().has(Detail::EXACT) {
        return None;
    }
    let inexact = event.samples - profile.precision(event).exact;
    let share = percent(inexact, event.samples);
    (share >= 1.0).then(|| {
        format!(
            "{share:.0}% of the samples of {} lie after the instruction that caused them, since \
             the branch records did not lead to it or its code is unknown; if it lies in a program \
             or module, pass that with --elf",
            event.name
        )
    })
}

/// Says so if the kernel's table of heap blocks was too small to name all of them.
fn of_heap_blocks(event: &EventProfile) -> Option<String> {
    let unnamed = |it: &Bucket| Some((it.weight, event.touch(it)?.blocks_left_out?));
    let unnamed = event.buckets.iter().filter_map(unnamed);
    let left_out = unnamed.clone().map(|it| it.1).max()?;
    let share = percent(unnamed.map(|it| it.0).sum(), event.samples);
    let (cause, remedy) = match left_out {
        0 => (
            "were freed and forgotten before the pump came".into(),
            "pump more often, or ",
        ),
        _ => (
            format!("found the kernel's table full, as at least {left_out} did"),
            "",
        ),
    };
    (share >= 0.1).then(|| {
        format!(
            "{share:.1}% of the samples of {} may lie in heap blocks that have no name here, since \
             they {cause}; {remedy}lend more memory to HeapBlocks::init or barepmc_blocks_init",
            event.name
        )
    })
}

fn of_images(profile: &Profile, given: &[Rc<Elf>], warnings: &mut Vec<String>) {
    let catalog = &*profile.catalog;
    let sampled: HashSet<_> = catalog.sites.iter().filter_map(|it| it.binary).collect();
    let is_unwound =
        profile.is_outside() || profile.diagnostics.walk_ends.contains_key(&WalkEnd::Copied);
    let wants_chains = !is_unwound && profile.events.iter().any(|event| event.config.depth != 0);
    if wants_chains
        && profile
            .events
            .iter()
            .any(|event| usize::from(event.config.depth) > MAX_DEPTH)
    {
        warnings.push("the kernel's driver copied no stack; build the kernel with the present one, and give it the bounds of every stack".into());
    }
    for (binary, index) in catalog.binaries.iter().zip(0..) {
        if !sampled.contains(&BinaryId(index)) {
            continue;
        }
        warnings.extend_from_slice(&binary.problems);
        let Some(elf) = &binary.elf else { continue };
        let name = &binary.name;
        let is_judged = binary.is_wholly_verified || binary.is_contradicted || profile.is_outside();
        if !is_judged && elf.has_code() {
            warnings.extend(of_impossible_calls(profile, BinaryId(index), elf));
        }
        if elf.has_win64_frames() && wants_chains {
            warnings.push(format!(
                "{name} is a 64-bit PE image, whose frame pointers form no chain; for its callers, \
                 use `record --copy-stack=4096`"
            ));
        } else if binary.lacks_frame_pointers && wants_chains {
            warnings.push(format!(
                "{name} has no frame pointers, so its profile is flat; for call chains, \
                 {FRAME_POINTER_FLAGS}, or use `record --copy-stack`"
            ));
        } else if wants_chains && elf.has_code() && elf.lacks_unwind_tables() {
            warnings.push(format!(
                "{name} has no unwind tables, so the callers of functions without a frame may be \
                 missing; build with -fasynchronous-unwind-tables (C and C++) or \
                 -C force-unwind-tables=yes (Rust), and put KEEP(*(.eh_frame)) in the linker script"
            ));
        }
        if let [first, rest @ ..] = &elf.missing_split_files()[..] {
            let others = (!rest.is_empty()).then(|| format!(" and {} more", rest.len()));
            warnings.push(format!(
                "cannot find the split DWARF of this build of {name} in {}{}, so inlined functions \
                 are missing; put the .dwo files or a .dwp package beside {name}",
                first.display(),
                others.unwrap_or_default()
            ));
        }
    }
    let used: Vec<_> = profile.elf_paths().map(identity).collect();
    for elf in given
        .iter()
        .filter(|it| !used.contains(&identity(it.path())))
    {
        let path = elf.path().display();
        let is_namesake = |used: &PathBuf| used.file_name() == elf.path().file_name();
        warnings.push(if elf.symbols.stripped {
            format!("{path} was not used: it is stripped")
        } else if let Some(other) = used.iter().find(|it| is_namesake(it)) {
            format!("{path} was not used: {} fits the recording better", other.display())
        } else {
            format!("{path} was not used: no image of the recording has its name or build id, or another file says more")
        });
    }
}

/// For samples from outside, whose code was found and whose stacks were unwound as they were taken.
fn of_unwinding(profile: &Profile, warnings: &mut Vec<String>) {
    let counts = &profile.diagnostics;
    let too_deep = counts
        .walk_ends
        .get(&WalkEnd::TooDeep)
        .copied()
        .unwrap_or(0);
    let flaws = [
        (
            counts.unclaimed,
            "lie in code that no ELF file holds; record again, with --elf for each program and module",
        ),
        (
            counts.truncated.saturating_sub(too_deep),
            "lack their outer callers, and their chains start with [truncated]; record with --elf \
             for each library, keep .eh_frame or .debug_frame, and end each new stack with a \
             return address of 0",
        ),
        (
            too_deep,
            "have more callers than were kept; `record --depth N` keeps up to 128",
        ),
    ];
    warn_of_notable(counts.samples, &flaws, warnings);
}

fn warn_of_notable(all: u64, flaws: &[(u64, &str)], warnings: &mut Vec<String>) {
    for &(samples, what) in flaws {
        let share = percent(samples, all);
        if share >= NOTABLE {
            warnings.push(format!("{share:.0}% of the samples {what}"));
        }
    }
}

fn of_chains(profile: &Profile, warnings: &mut Vec<String>) {
    let counts = &profile.diagnostics;
    let ended = |end| counts.walk_ends.get(&end).copied().unwrap_or(0);
    let (mut bare, mut strayed, mut past_copy) = (0, 0, 0);
    let (mut outrun, mut from_branches) = (0, 0);
    let mut behind_stubs = BTreeMap::<&str, u64>::new();
    for bucket in profile.events.iter().flat_map(|event| &event.buckets) {
        let Stack { sites, flaws, end } = &profile.catalog[bucket.stack];
        // A stack word can give one caller, and the mark of the cut is a site too.
        let is_short = sites.len() <= 3 && flaws.truncated;
        if flaws.from_branches {
            from_branches += bucket.weight;
        } else if flaws.outran_cause {
            outrun += bucket.weight;
        } else if *end == WalkEnd::Copied {
            past_copy += if flaws.truncated { bucket.weight } else { 0 };
        } else if let Some(stub) = frameless_caller(profile, sites) {
            *behind_stubs.entry(stub).or_default() += bucket.weight;
        } else if flaws.missing_caller || flaws.dubious_frames != 0 && is_short {
            bare += bucket.weight;
        } else if flaws.truncated && !matches!(end, WalkEnd::TooDeep | WalkEnd::UnknownStack) {
            strayed += bucket.weight;
        }
    }
    let can_go_deeper = |event: &EventProfile| (1..MAX_DEPTH).contains(&event.config.depth.into());
    let too_deep = match profile.events.iter().any(can_go_deeper) {
        true => "have more callers than were kept; record with a greater depth".to_owned(),
        false => format!(
            "have more callers than the {MAX_DEPTH} that the driver can keep, so the totals of outer \
             functions are too low; their chains start with [truncated]"
        ),
    };
    let commonest = behind_stubs.iter().max_by_key(|it| it.1);
    let stub = commonest.map_or("", |it| it.0);
    let flaws = [
        (
            counts.unclaimed,
            "lie in no known image; have the kernel report the programs and modules that it loads",
        ),
        (
            bare,
            &format!(
                "lack callers, since some code keeps no frame pointer; {FRAME_POINTER_FLAGS}, \
                 libraries included, and keep assembly from using RBP or EBP for data"
            ),
        ),
        (
            behind_stubs.values().sum(),
            &format!(
                "lack a caller, most often that of `{stub}`, which sets up no frame; if that is an \
                 interrupt's entry code, [missing frame] is the function that it interrupted, and \
                 the rest of the chain is right; if it is compiled code, {FRAME_POINTER_FLAGS}"
            ),
        ),
        (
            strayed,
            "may lack their outer callers, since a frame pointer led nowhere; their chains start \
             with [truncated]; start each stack with 0 in RBP or EBP and a return address of 0, and \
             give the driver the bounds of every stack",
        ),
        (
            past_copy,
            "may lack their outer callers, and their chains start with [truncated]; unless those lie \
             on another stack, copy more of it, up to `record --copy-stack=4096`",
        ),
        (
            outrun,
            "lack a caller, since their NMI came after the function of their cause had returned; \
             [missing frame] stands for it",
        ),
        (
            from_branches,
            "have only the callers that their last branches show, so the totals of outer functions \
             are too low; their chains start with [truncated]",
        ),
        (ended(WalkEnd::TooDeep), &too_deep),
        (
            ended(WalkEnd::UnknownStack),
            "have no callers, since the driver does not know their stack; have the kernel give it \
             the bounds of every stack",
        ),
    ];
    warn_of_notable(counts.samples, &flaws, warnings);
}

/// The first function of a chain that hid its caller by making a call without a frame.
fn frameless_caller<'a>(profile: &'a Profile, sites: &[SiteId]) -> Option<&'a str> {
    let catalog = &*profile.catalog;
    sites.windows(2).find_map(|pair| {
        let (caller, callee) = (&catalog[pair[0]], &catalog[pair[1]]);
        let is_hiding = caller.kind == SiteKind::Missing && callee.kind.is_return();
        is_hiding.then(|| &*catalog[callee.frames[0].function].name)
    })
}

/// Excerpts hold only sampled code, so in another build its callers may still have moved.
fn of_impossible_calls(profile: &Profile, binary: BinaryId, elf: &Elf) -> Option<String> {
    let (catalog, mut verdicts) = (&*profile.catalog, HashMap::default());
    let mut is_impossible = |pair: &[SiteId]| {
        let (caller, callee) = (&catalog[pair[0]], &catalog[pair[1]]);
        let is_call =
            caller.kind == SiteKind::Return && [caller.binary, callee.binary] == [Some(binary); 2];
        let callee = catalog.symbol(callee).filter(|_| is_call);
        callee.is_some_and(|callee| {
            let verdict = verdicts.entry((pair[0], callee.addresses.start));
            *verdict.or_insert_with(|| elf.rules_out_call(caller.address, callee))
        })
    };
    let (mut all, mut impossible) = (0, 0);
    for (stack, samples) in profile.events.iter().flat_map(EventProfile::stacks) {
        all += samples;
        if catalog[stack].sites.windows(2).any(&mut is_impossible) {
            impossible += samples;
        }
    }
    let share = percent(impossible, all);
    (share >= NOTABLE).then(|| {
        format!(
            "{} does not seem to match the code that ran: {share:.0}% of the samples have a caller \
             that makes no such call in it, so callers may be misnamed; record again with the file \
             that ran, or give it to `report --allow-mismatch --elf`",
            elf.path().display()
        )
    })
}
