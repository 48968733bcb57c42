//! The processors whose PMUs are emulated.

use crate::events::{self, Encoding};

/// A processor whose PMU is emulated.
#[derive(Debug)]
pub struct Model {
    pub(crate) name: &'static str,
    qemu_cpu: &'static str,
    long_mode: bool,
    pub(crate) general_counters: usize,
    pub(crate) fixed_counters: usize,
    pub(crate) width: u32,
    /// EAX of CPUID leaf 1.
    pub(crate) signature: u32,
    pub(crate) family: Family,
    pub(crate) events: &'static [&'static [Encoding]],
}

/// Decides which registers exist and how they behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    P6,
    K7,
    Core2,
    Nehalem,
    Bonnell,
    Zen4,
    KvmIntel,
}

impl Family {
    pub(crate) fn is_amd(self) -> bool {
        matches!(self, Self::K7 | Self::Zen4)
    }

    /// The version of Intel's architectural performance monitoring, or 0 without it.
    pub(crate) fn perfmon_version(self) -> u32 {
        match self {
            Self::P6 | Self::K7 | Self::Zen4 => 0,
            Self::Core2 | Self::KvmIntel => 2,
            Self::Nehalem | Self::Bonnell => 3,
        }
    }

    /// Whether level 2 prefetches data. The Pentium III and the first Athlons do not.
    #[cfg(feature = "plugin")]
    pub(crate) fn prefetches(self) -> bool {
        !matches!(self, Self::P6 | Self::K7)
    }

    /// Whether it has the debug store, PEBS and last branch records. KVM shows none of them.
    pub(crate) fn has_pebs(self) -> bool {
        matches!(self, Self::Core2 | Self::Nehalem | Self::Bonnell)
    }

    pub(crate) fn has_ibs(self) -> bool {
        self == Self::Zen4
    }

    /// The number of last branch records.
    pub(crate) fn branch_depth(self) -> usize {
        match self {
            Self::Core2 => 4,
            Self::Bonnell => 8,
            Self::Nehalem => 16,
            _ => 0,
        }
    }

    /// Whether delivering the overflow interrupt sets the mask bit of LVTPC.
    pub(crate) fn masks_on_delivery(self) -> bool {
        self.perfmon_version() > 0
    }
}

const CORE2: Model = Model {
    name: "core2",
    qemu_cpu: "core2duo,check=off",
    long_mode: true,
    general_counters: 2,
    fixed_counters: 3,
    width: 40,
    signature: 0x06FB,
    family: Family::Core2,
    events: &[events::ARCHITECTURAL, events::CORE2],
};

const ATOM: Model = Model {
    name: "atom",
    // The Atom 230 is the N270's core with long mode.
    qemu_cpu: "n270,lm=on,syscall=on,model-id=Intel(R) Atom(TM) CPU 230,check=off",
    long_mode: true,
    general_counters: 2,
    fixed_counters: 1,
    width: 40,
    signature: 0x0001_06C2,
    family: Family::Bonnell,
    events: &[events::ARCHITECTURAL, events::BONNELL],
};

/// Every emulated processor.
pub const MODELS: &[Model] = &[
    Model {
        name: "p6",
        qemu_cpu: "pentium3,check=off",
        long_mode: false,
        general_counters: 2,
        fixed_counters: 0,
        width: 40,
        signature: 0x0673,
        family: Family::P6,
        events: &[events::P6],
    },
    Model {
        name: "k7",
        qemu_cpu: "athlon,check=off",
        long_mode: false,
        general_counters: 4,
        fixed_counters: 0,
        width: 48,
        signature: 0x0623,
        family: Family::K7,
        events: &[events::AMD, events::K7],
    },
    CORE2,
    Model {
        name: "corei7",
        qemu_cpu: "Nehalem,x2apic=on,check=off",
        long_mode: true,
        general_counters: 4,
        fixed_counters: 3,
        width: 48,
        signature: 0x0001_06A3,
        family: Family::Nehalem,
        events: &[events::ARCHITECTURAL, events::NEHALEM],
    },
    ATOM,
    Model {
        name: "zen",
        qemu_cpu: "EPYC-Genoa,x2apic=on,la57=off,check=off",
        long_mode: true,
        general_counters: 6,
        fixed_counters: 0,
        width: 48,
        signature: 0x00A1_0F10,
        family: Family::Zen4,
        events: &[events::AMD, events::ZEN4],
    },
    Model {
        name: "kvm-intel",
        qemu_cpu: "Skylake-Client,check=off",
        long_mode: true,
        general_counters: 4,
        fixed_counters: 3,
        width: 48,
        signature: 0x0005_06E3,
        family: Family::KvmIntel,
        events: &[events::ARCHITECTURAL, events::SKYLAKE],
    },
    // Later steppings of `core2` and `atom`. Linux refuses PEBS on the one and LBR on the other.
    Model {
        name: "penryn",
        qemu_cpu: "Penryn,check=off",
        signature: 0x0001_0673,
        ..CORE2
    },
    Model {
        name: "pineview",
        qemu_cpu: "n270,lm=on,syscall=on,stepping=10,model-id=Intel(R) Atom(TM) CPU D410,check=off",
        signature: 0x0001_06CA,
        ..ATOM
    },
];

impl Model {
    /// The model called `name`.
    pub fn named(name: &str) -> Option<&'static Model> {
        MODELS.iter().find(|model| model.name == name)
    }

    /// The value of the plugin's `model=` argument.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The value of QEMU's `-cpu` option that goes with it.
    pub fn qemu_cpu(&self) -> &'static str {
        self.qemu_cpu
    }

    /// Whether the processor runs 64-bit code.
    pub fn has_long_mode(&self) -> bool {
        self.long_mode
    }

    /// The number of general-purpose counters.
    pub fn general_counters(&self) -> usize {
        self.general_counters
    }

    /// The number of fixed-function counters.
    pub fn fixed_counters(&self) -> usize {
        self.fixed_counters
    }

    /// The width of every counter, in bits.
    pub fn width(&self) -> u32 {
        self.width
    }
}
