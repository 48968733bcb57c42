//! What to measure, and how that becomes events for the CPUs that a kernel turns out to have.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use barepmc_events::internal::Parts;
use barepmc_events::{
    self as events, Catalog, CpuModel, Event, Pmu, Portable, Precision, Resolved,
};
use barepmc_profile::internal::recording::Recording;
use barepmc_wire::{self as wire, Code, CoreKind, CpuSet, Detail, EventConfig, Mode, Transition};

use super::detail::{self, Wish};
use super::refusal;
use crate::event_files::EventFiles;
use crate::pattern;
use crate::{exit, term, values};

/// Deep enough for nearly any kernel, and a bound on the time spent in one NMI.
pub const DEFAULT_DEPTH: u8 = 64;

/// What `stat` counts unasked, as far as the CPU has the events and a counter for each.
const USUAL_COUNTS: [Portable; 6] = [
    Portable::Cycles,
    Portable::Instructions,
    Portable::Branches,
    Portable::BranchMisses,
    Portable::CacheReferences,
    Portable::CacheMisses,
];

pub const SHOW_THE_HOST: &str = "help: QEMU shows its guest the host's own model with `-cpu host`";

/// How an event is measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub mode: Mode,
    /// Empty for all.
    pub cpus: Vec<u16>,
    /// A period in the spec wins. With neither, the kernel fits the period to the line.
    pub period: Option<u32>,
    /// Whether each period's last event is sampled, and not a random one.
    pub exact_period: bool,
    /// What each sample holds, besides the precision that its event's spec asks for.
    pub detail: Detail,
    /// The most callers in a sample.
    pub depth: u8,
    /// Whether it follows [`Plan::tasks`], or every task if that is empty.
    pub per_task: bool,
}

impl Settings {
    pub fn counting() -> Self {
        Self {
            mode: Mode::Count,
            cpus: Vec::new(),
            period: None,
            exact_period: false,
            detail: Detail::NONE,
            depth: 0,
            per_task: false,
        }
    }

    pub fn sampling() -> Self {
        Self {
            mode: Mode::Sample,
            depth: DEFAULT_DEPTH,
            ..Self::counting()
        }
    }
}

/// One event or a list of them, as the user wrote it.
#[derive(Clone, Debug)]
pub struct EventRequest {
    /// `None` asks for the usual events of the mode.
    pub spec: Option<String>,
    pub settings: Settings,
}

impl EventRequest {
    fn wish<'a>(&self, event: &'a Event, name: &'a str, precision: Precision) -> Wish<'a> {
        Wish {
            event,
            name,
            precision,
            options: self.settings.detail,
            exact_period: self.settings.exact_period,
        }
    }
}

/// A measurement as the user asked for it.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub events: Vec<EventRequest>,
    pub event_files: Vec<PathBuf>,
    /// Each a task's id, or a regular expression for names.
    pub tasks: Vec<String>,
    pub descendants: bool,
    pub log_switches: bool,
    /// The time between readings of the counts.
    pub interval: Option<Duration>,
}

/// A plan that has passed every check that needs no target.
pub struct Checked {
    pub plan: Plan,
    event_files: EventFiles,
    pub task_ids: Vec<u64>,
    pub automaton: Vec<Transition>,
    /// Whether it needs PEBS, IBS or branch records, as far as can be told without a target.
    pub needs_detail: bool,
}

/// An event for a kernel.
pub struct Chosen {
    pub config: EventConfig,
    /// Whether the tool picked it, and so may do without it.
    pub optional: bool,
    /// What its samples must hold. For `:P` its mode asks for more, until that is refused.
    pub required: Detail,
}

impl Plan {
    /// Finds the mistakes that can be found before a target is booted or disturbed.
    pub fn check(self) -> anyhow::Result<Checked> {
        let event_files = EventFiles::open(&self.event_files, |_, _| {})?;
        let mut needs_detail = false;
        for request in &self.events {
            if let Some(spec) = &request.spec {
                event_files.check(spec).map_err(exit::usage)?;
                let mut pmus = [None].into_iter().chain(Pmu::ALL.iter().copied().map(Some));
                let found = pmus.find_map(|pmu| event_files.catalog.resolve(spec, pmu).ok());
                for found in found.iter().flatten() {
                    let wish = request.wish(&found.event, &found.name, found.precision);
                    needs_detail |= self.required(request, wish)? != Detail::NONE;
                }
            }
            needs_detail |= request.settings.detail != Detail::NONE;
            cpu_set(&request.settings.cpus)?;
        }
        let (mut task_ids, mut patterns) = (Vec::new(), Vec::new());
        for task in &self.tasks {
            match values::task_id(task) {
                Some(id) => task_ids.push(id),
                None => patterns.push(task.clone()),
            }
        }
        if task_ids.len() > wire::MAX_TASK_IDS {
            return Err(exit::usage(format!(
                "at most {} tasks can be selected by id\nhelp: select them by name",
                wire::MAX_TASK_IDS
            )));
        }
        let automaton = match patterns.as_slice() {
            [] => Vec::new(),
            patterns => pattern::compile(patterns).map_err(exit::usage)?,
        };
        Ok(Checked {
            plan: self,
            event_files,
            task_ids,
            automaton,
            needs_detail,
        })
    }

    /// What the samples of one of `request`'s events must hold.
    fn required(&self, request: &EventRequest, wish: Wish) -> anyhow::Result<Detail> {
        let is_sampled = |it: &EventRequest| it.settings.mode == Mode::Sample;
        if is_sampled(request) {
            return wish.required();
        }
        // `run` both counts and samples the same specs.
        if !(self.events.iter()).any(|it| it.spec == request.spec && is_sampled(it)) {
            wish.check_counted()?;
        }
        Ok(Detail::NONE)
    }

    /// Whether the user chose nothing, so that any measurement will do.
    pub fn is_open(&self) -> bool {
        let usual = [Settings::counting(), Settings::sampling()];
        (self.events.iter())
            .all(|request| request.spec.is_none() && usual.contains(&request.settings))
    }
}

fn cpu_set(cpus: &[u16]) -> anyhow::Result<CpuSet> {
    if cpus.is_empty() {
        return Ok(CpuSet::ALL);
    }
    CpuSet::of(cpus.iter().copied().map(usize::from)).ok_or_else(|| {
        exit::usage(format!(
            "only the first {} CPUs can be chosen singly\nhelp: measure all, and filter the report",
            CpuSet::LIMIT
        ))
    })
}

impl Checked {
    /// The events for the kernel that `kernel` describes.
    pub fn choose(&self, kernel: &Recording) -> anyhow::Result<Vec<Chosen>> {
        let (catalog, mut chosen) = (self.catalog_for(kernel)?, Vec::new());
        if self.needs_detail && is_debugger(kernel) {
            return Err(exit::usage(detail::NOT_THROUGH_A_STUB));
        }
        for request @ EventRequest { spec, settings } in &self.plan.events {
            let events = match spec {
                Some(spec) => (Self::resolve(&catalog, spec, kernel)?.into_iter())
                    .map(|found| (found.event, found.name, found.precision))
                    .collect(),
                None => (usual_events(settings, kernel)?.into_iter())
                    .map(|event| (event, event.name().into(), Precision::Any))
                    .collect::<Vec<(_, String, _)>>(),
            };
            for (event, name, precision) in events {
                let mut config = configure(&event, &name, settings)?;
                let wish = request.wish(&event, &name, precision);
                let required = self.plan.required(request, wish)?;
                if config.mode.is_random() {
                    config.mode = detail::mode_with(match wish.wants_best() {
                        true => required.with(Detail::EXACT),
                        false => required,
                    });
                }
                chosen.push(Chosen {
                    config,
                    optional: spec.is_none(),
                    required,
                });
            }
        }
        if chosen.len() > wire::MAX_EVENTS {
            return Err(exit::usage(wire::Error::EventCount));
        }
        Ok(chosen)
    }

    /// The names for the kernel's CPUs, which on a hybrid part differ only in their kind of core.
    fn catalog_for(&self, kernel: &Recording) -> anyhow::Result<Catalog> {
        let cpus = || kernel.cpus().filter(|cpu| cpu.scheme.is_ok());
        let Some(first) = cpus().next() else {
            return Ok(self.event_files.catalog.clone());
        };
        self.event_files.catalog_for(model_of(first), |catalog| {
            let mut specs = self.plan.events.iter().flat_map(|request| &request.spec);
            specs.all(|spec| cpus().any(|cpu| catalog.resolve(spec, pmu_of(cpu)).is_ok()))
        })
    }

    /// On a hybrid part, a name from one kind of core's table is measured on those cores alone.
    fn resolve(catalog: &Catalog, spec: &str, kernel: &Recording) -> anyhow::Result<Vec<Resolved>> {
        let mut failure = None;
        for cpu in kernel.cpus().filter(|cpu| cpu.scheme.is_ok()) {
            let model = model_of(cpu);
            match catalog.resolve(spec, Pmu::of(model)) {
                Ok(found) => {
                    if is_virtual(cpu) && found.iter().any(|it| it.event.table_pmu().is_some()) {
                        term::warn(format!(
                            "{spec} is encoded for the model that the hypervisor shows, and counts \
                             something else if the host is another\n{SHOW_THE_HOST}"
                        ));
                    }
                    (found.iter().filter_map(|it| it.caution)).for_each(term::warn);
                    let place = |event: Event| match (event.table_pmu(), event.core()) {
                        (Some(_), events::CoreKind::Uniform) => event.on_core(model.core),
                        _ => event,
                    };
                    // A hybrid model may be sold, or booted, with no small cores.
                    let has_small = kernel.cpus().any(|cpu| cpu.core == CoreKind::Small);
                    let is_needless = |name: &str| {
                        !has_small && name.starts_with("cpu_atom/") && !spec.contains(name)
                    };
                    return Ok(found
                        .into_iter()
                        .filter(|found| !is_needless(&found.name))
                        .map(|mut found| {
                            found.event = place(found.event);
                            found
                        })
                        .collect());
                }
                Err(error) => failure.get_or_insert(error),
            };
        }
        if let Some(error) = failure {
            return Err(exit::usage(error));
        }
        match catalog.resolve(spec, None) {
            Ok(found)
                if found
                    .iter()
                    .all(|found| found.event.code() == events::internal::Code::Time) =>
            {
                Ok(found)
            }
            _ => Err(no_pmu(&format!("measure {spec}"), kernel)),
        }
    }
}

fn no_pmu(what: &str, kernel: &Recording) -> anyhow::Error {
    match kernel.cpus().find_map(|cpu| cpu.scheme.err()) {
        Some(cause) => anyhow!(
            "cannot {what}: {}",
            refusal::reason(wire::Error::NoPmu(cause))
        ),
        None => anyhow!("cannot {what}: the kernel has added no CPU\nhelp: call add_cpu on each"),
    }
}

fn is_debugger(kernel: &Recording) -> bool {
    (kernel.cpus()).any(|cpu| cpu.scheme == Err(wire::NoPmu::Debugger))
}

fn usual_events(settings: &Settings, kernel: &Recording) -> anyhow::Result<Vec<Event>> {
    let cpu = kernel.cpus().find(|cpu| cpu.scheme.is_ok());
    let has_timer = kernel.hello().is_some_and(|hello| hello.has_timer);
    if settings.mode == Mode::Sample {
        return match cpu {
            _ if settings.detail.has(Detail::DATA) => Ok(vec![Event::DC_MISSES]),
            // No timer could stand in, so the kernel is left to say what it lacks.
            _ if settings.detail != Detail::NONE => Ok(vec![Event::CYCLES]),
            Some(cpu) if cpu.can_sample || !has_timer => Ok(vec![Event::CYCLES]),
            _ if is_debugger(kernel) => Ok(vec![Event::TIME]),
            _ if has_timer => {
                term::note("sampling time, since the kernel has no counter that can interrupt");
                Ok(vec![Event::TIME])
            }
            _ => Err(no_pmu(
                "sample cycles, and the kernel has no timer to sample instead",
                kernel,
            )),
        };
    }
    let cpu = cpu.ok_or_else(|| no_pmu("count events", kernel))?;
    let pmu = pmu_of(cpu);
    Ok((USUAL_COUNTS.into_iter())
        .filter(|&event| pmu.is_none_or(|pmu| pmu.portable(event).is_some()))
        .take(usual_counters(cpu).max(1))
        .map(Event::portable)
        .collect())
}

/// How many of the usual events `cpu` can count at once.
pub fn usual_counters(cpu: &wire::Cpu) -> usize {
    // Fixed counters 0 and 1 take instructions and cycles.
    let useful = events::ANY_GENERAL | 0b11 << events::FIRST_FIXED;
    (cpu.counters & !cpu.held & useful).count_ones() as usize
}

/// Whether a hypervisor provides the counters, from those of its host.
pub fn is_virtual(cpu: &wire::Cpu) -> bool {
    cpu.hypervisor && !cpu.emulated && cpu.scheme.is_ok()
}

fn configure(event: &Event, name: &str, settings: &Settings) -> anyhow::Result<EventConfig> {
    let code = match event.code() {
        events::internal::Code::Time => Code::Time,
        events::internal::Code::Portable(portable) => Code::Portable(portable.id()),
        events::internal::Code::Raw => Code::Raw,
    };
    let sampled = settings.mode == Mode::Sample;
    let period = event
        .sample_period()
        .or(settings.period.map(u64::from))
        .filter(|_| sampled);
    let (extra_msr, extra_value) = event.extra_msr().unwrap_or_default();
    Ok(EventConfig {
        name: wire::truncated(name),
        code,
        select: event.select(),
        extra_msr,
        extra_value,
        counters: event.counters(),
        core: match event.core() {
            events::CoreKind::Big => CoreKind::Big,
            events::CoreKind::Small => CoreKind::Small,
            _ => CoreKind::Uniform,
        },
        cpus: cpu_set(&settings.cpus)?,
        kernel: event.counts_kernel(),
        user: event.counts_user(),
        mode: match sampled && !settings.exact_period {
            true => Mode::SampleAtRandom,
            false => settings.mode,
        },
        period: (u32::try_from(period.unwrap_or(0)).ok()).with_context(|| {
            format!(
                "the period of {name} is too long\nhelp: use {} or less",
                i32::MAX
            )
        })?,
        adaptive: sampled && period.is_none(),
        depth: if sampled { settings.depth } else { 0 },
        per_task: settings.per_task,
    })
}

/// The PMU of a CPU that a kernel described.
pub fn pmu_of(cpu: &wire::Cpu) -> Option<Pmu> {
    Pmu::of(model_of(cpu))
}

fn model_of(cpu: &wire::Cpu) -> CpuModel {
    let vendor = match cpu.vendor {
        wire::Vendor::Intel => events::Vendor::Intel,
        wire::Vendor::Amd => events::Vendor::Amd,
        _ => events::Vendor::Other,
    };
    let core = match cpu.core {
        CoreKind::Big => events::CoreKind::Big,
        CoreKind::Small => events::CoreKind::Small,
        _ => events::CoreKind::Uniform,
    };
    CpuModel::new(vendor, cpu.family, cpu.model, cpu.stepping, core)
}
