//! An emulated processor as a driver would describe it, and what it counts for each event.

use barepmc_events::internal::LOAD_LATENCY;
use barepmc_events::{self as events, CpuModel, Portable, select};
use barepmc_vpmu::{Event, Level, Model, Pmu, link};
use barepmc_wire::{Code, CoreKind, Cpu, DEFAULT_PERIOD, Error, EventConfig, Scheme, Vendor};

/// `count` CPUs of `model`.
pub fn describe(model: &'static Model, count: u16) -> Cpu {
    let pmu = Pmu::new(model);
    let eax = |leaf| pmu.cpuid(leaf, 0, 0)[0];
    let is_amd = pmu.cpuid(0, 0, 0)[1].to_le_bytes() == *b"Auth";
    let signature = |shift: u32, bits: u32| eax(1) >> shift & ((1 << bits) - 1);
    let mask = |counters: usize| (1_u64 << counters) - 1;
    Cpu {
        first: 0,
        count,
        vendor: if is_amd { Vendor::Amd } else { Vendor::Intel },
        family: (signature(8, 4) + signature(20, 8)) as u16,
        model: (signature(16, 4) << 4 | signature(4, 4)) as u8,
        stepping: signature(0, 4) as u8,
        core: CoreKind::Uniform,
        hypervisor: true,
        emulated: true,
        scheme: Ok(match (is_amd, eax(0xA) as u8) {
            (true, _) if eax(0x8000_0022) & 1 != 0 => Scheme::AmdV2,
            (true, _) => Scheme::AmdLegacy,
            (false, 0) => Scheme::P6,
            (false, version) => Scheme::Intel(version),
        }),
        counters: mask(model.general_counters())
            | mask(model.fixed_counters()) << events::FIRST_FIXED,
        held: 0,
        width: model.width() as u8,
        can_sample: true,
    }
}

/// The value of a select register for the event, if `cpu` has it.
pub fn select(config: &EventConfig, cpu: &Cpu) -> Option<u64> {
    let vendor = match cpu.vendor {
        Vendor::Amd => events::Vendor::Amd,
        _ => events::Vendor::Intel,
    };
    let core = events::CoreKind::Uniform;
    let pmu = events::Pmu::of(CpuModel::new(
        vendor,
        cpu.family,
        cpu.model,
        cpu.stepping,
        core,
    ));
    match config.code {
        Code::Raw => Some(config.select),
        Code::Portable(id) => Some(pmu?.portable(Portable::from_id(id)?)? | config.select),
        _ => None,
    }
}

/// What `model` counts for the event at position `event`.
pub fn modelled(config: &EventConfig, model: &'static Model, event: u8) -> Result<Event, Error> {
    if config.code == Code::Time {
        return Err(Error::TimeNotAlone);
    }
    let select = select(config, &describe(model, 1)).ok_or(Error::NoSuchEvent { event })?;
    if latency_threshold(config).is_some() {
        return Ok(Event::Loads);
    }
    (link::event(model, select).filter(|_| config.extra_msr == 0))
        .ok_or(Error::NotModelled { event })
}

/// For a load-latency event with no modifiers, the cycles that a load must exceed to count.
pub fn latency_threshold(config: &EventConfig) -> Option<u16> {
    let is_plain = config.select & !(select::CODE | select::UMASK) == 0;
    (config.extra_msr == LOAD_LATENCY && is_plain).then_some(config.extra_value as u16)
}

/// Rarer events get shorter periods.
pub fn usual_period(event: Event, config: &EventConfig) -> u32 {
    use Event::*;
    let only_misses = latency_threshold(config).is_some_and(|it| it >= Level::L1.latency());
    match event {
        Loads if only_misses => usual_period(DataMisses, config),
        Instructions | Cycles | MaskedCycles => DEFAULT_PERIOD,
        Branches | TakenBranches | Loads | Stores | DataAccesses => DEFAULT_PERIOD / 4,
        Interrupts => 1,
        _ => 256,
    }
}
