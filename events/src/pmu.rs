//! Which PMU a CPU has.

/// Whose register scheme a CPU follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Vendor {
    /// `GenuineIntel`.
    Intel,
    /// `AuthenticAMD` and `HygonGenuine`.
    Amd,
    /// Anyone else.
    Other,
}

/// The kind of core, from CPUID leaf 0x1A on a hybrid part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CoreKind {
    /// All cores are alike. On an [`Event`](crate::Event): any core.
    #[default]
    Uniform,
    /// A performance core.
    Big,
    /// An efficiency core.
    Small,
}

/// A CPU as CPUID describes it, with the extended family and model folded in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CpuModel {
    /// From leaf 0.
    pub vendor: Vendor,
    /// From leaf 1.
    pub family: u16,
    /// From leaf 1.
    pub model: u8,
    /// From leaf 1.
    pub stepping: u8,
    /// From leaf 0x1A.
    pub core: CoreKind,
}

impl CpuModel {
    /// Describes a CPU.
    pub const fn new(vendor: Vendor, family: u16, model: u8, stepping: u8, core: CoreKind) -> Self {
        Self {
            vendor,
            family,
            model,
            stepping,
            core,
        }
    }
}

macro_rules! pmus {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// A group of CPUs that agree on event codes and counter constraints.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Pmu {
            $($(#[$doc])* $variant,)*
        }

        impl Pmu {
            /// Every PMU.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name that `--pmu` takes.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

// A cast shows a variant's position, so new ones go at the end.
pmus! {
    /// Pentium Pro.
    Ppro "ppro",
    /// Pentium II.
    Pentium2 "pentium2",
    /// Pentium III.
    Pentium3 "pentium3",
    /// Pentium M.
    PentiumM "pentium-m",
    /// Core Solo and Core Duo.
    Yonah "yonah",
    /// Core 2.
    Core2 "core2",
    /// The first Atoms: Bonnell and Saltwell.
    Atom "atom",
    /// The first Core i7.
    Nehalem "nehalem",
    /// Westmere.
    Westmere "westmere",
    /// Sandy Bridge.
    SandyBridge "sandy-bridge",
    /// Ivy Bridge.
    IvyBridge "ivy-bridge",
    /// Haswell.
    Haswell "haswell",
    /// Broadwell.
    Broadwell "broadwell",
    /// Skylake to Comet Lake and Cascade Lake.
    Skylake "skylake",
    /// Ice Lake, Tiger Lake and Rocket Lake.
    IceLake "ice-lake",
    /// Sapphire to Granite Rapids, and the big cores of Alder Lake to Meteor Lake.
    GoldenCove "golden-cove",
    /// Silvermont, Airmont and Xeon Phi.
    Silvermont "silvermont",
    /// Goldmont and Goldmont Plus.
    Goldmont "goldmont",
    /// Tremont.
    Tremont "tremont",
    /// Alder Lake-N, and the small cores of Alder Lake and Raptor Lake.
    Gracemont "gracemont",
    /// Sierra Forest, Grand Ridge, and the small cores of Meteor Lake.
    Crestmont "crestmont",
    /// Any other Intel CPU, if CPUID leaf 0xA says that it has counters.
    Architectural "architectural",
    /// Athlon and Duron.
    K7 "k7",
    /// Athlon 64 and the first Opterons.
    K8 "k8",
    /// AMD family 0x10: Phenom.
    Amd10h "amd10h",
    /// AMD family 0x11: Turion X2 Ultra.
    Amd11h "amd11h",
    /// AMD family 0x12: Llano.
    Amd12h "amd12h",
    /// AMD family 0x14: Bobcat.
    Amd14h "amd14h",
    /// AMD family 0x15: Bulldozer to Excavator.
    Amd15h "amd15h",
    /// AMD family 0x16: Jaguar and Puma.
    Amd16h "amd16h",
    /// Zen, Zen+ and Hygon.
    Zen1 "zen1",
    /// Zen 2.
    Zen2 "zen2",
    /// Zen 3.
    Zen3 "zen3",
    /// Zen 4.
    Zen4 "zen4",
    /// Zen 5.
    Zen5 "zen5",
    /// Any other AMD CPU after the K7.
    AmdOther "amd-other",
}

impl Pmu {
    /// The PMU that this model was built with, which a hypervisor may still withhold.
    ///
    /// `None` for the Pentium, the Pentium 4, AMD before the K7 and other vendors. A later release
    /// may know a model better than as [`Architectural`](Self::Architectural) or
    /// [`AmdOther`](Self::AmdOther).
    pub const fn of(cpu: CpuModel) -> Option<Self> {
        Some(match (cpu.vendor, cpu.family) {
            (Vendor::Other, _) | (_, ..=5) | (Vendor::Intel, 0xF) => return None,
            (Vendor::Intel, 6) => intel_family_6(cpu.model, cpu.core),
            (Vendor::Intel, _) => Self::Architectural,
            (Vendor::Amd, family) => amd(family, cpu.model),
        })
    }

    /// Finds a PMU by its [name](Self::name), in any case and with or without `-` and `_`.
    ///
    /// The family names `p6`, `corei7` and `zen` give [`Pentium3`](Self::Pentium3),
    /// [`Nehalem`](Self::Nehalem) and [`Zen4`](Self::Zen4).
    pub fn from_name(name: &str) -> Option<Self> {
        const ALIASES: [(&str, Pmu); 7] = [
            ("p6", Pmu::Pentium3),
            ("corei7", Pmu::Nehalem),
            ("pentium-pro", Pmu::Ppro),
            ("core-duo", Pmu::Yonah),
            ("bonnell", Pmu::Atom),
            ("athlon", Pmu::K7),
            ("zen", Pmu::Zen4),
        ];
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes()
                .filter(|b| !b"-_ ".contains(b))
                .map(|b| b.to_ascii_lowercase())
        }
        let names = Self::ALL.iter().map(|&pmu| (pmu.name(), pmu));
        let mut known = names.chain(ALIASES);
        known
            .find(|(known, _)| letters(known).eq(letters(name)))
            .map(|(_, pmu)| pmu)
    }

    /// Whether this is one of the Pentium Pro, II, III and M.
    pub const fn is_p6(self) -> bool {
        matches!(
            self,
            Self::Ppro | Self::Pentium2 | Self::Pentium3 | Self::PentiumM
        )
    }

    /// Whether this uses AMD's registers.
    pub const fn is_amd(self) -> bool {
        use Pmu::*;
        self.is_zen()
            || matches!(
                self,
                K7 | K8 | Amd10h | Amd11h | Amd12h | Amd14h | Amd15h | Amd16h
            )
    }

    /// Whether this is Zen or later.
    pub const fn is_zen(self) -> bool {
        use Pmu::*;
        matches!(self, Zen1 | Zen2 | Zen3 | Zen4 | Zen5 | AmdOther)
    }

    pub(crate) const fn has_fixed_counters(self) -> bool {
        !(self.is_p6() || matches!(self, Self::Yonah) || self.is_amd())
    }

    /// This PMU as a member of a set.
    pub(crate) const fn bit(self) -> u64 {
        1 << self as u8
    }
}

const fn intel_family_6(model: u8, core: CoreKind) -> Pmu {
    use Pmu::*;
    // A list of pairs is a third the size of the jump table that a `match` becomes.
    #[rustfmt::skip]
    const MODELS: &[(u8, Pmu)] = &[
        (0x01, Ppro),
        (0x03, Pentium2), (0x05, Pentium2), (0x06, Pentium2),
        (0x07, Pentium3), (0x08, Pentium3), (0x0A, Pentium3), (0x0B, Pentium3),
        (0x09, PentiumM), (0x0D, PentiumM),
        (0x0E, Yonah),
        (0x0F, Core2), (0x16, Core2), (0x17, Core2), (0x1D, Core2),
        (0x1C, Atom), (0x26, Atom), (0x27, Atom), (0x35, Atom), (0x36, Atom),
        (0x1A, Nehalem), (0x1E, Nehalem), (0x1F, Nehalem), (0x2E, Nehalem),
        (0x25, Westmere), (0x2C, Westmere), (0x2F, Westmere),
        (0x2A, SandyBridge), (0x2D, SandyBridge),
        (0x3A, IvyBridge), (0x3E, IvyBridge),
        (0x3C, Haswell), (0x3F, Haswell), (0x45, Haswell), (0x46, Haswell),
        (0x3D, Broadwell), (0x47, Broadwell), (0x4F, Broadwell), (0x56, Broadwell),
        (0x4E, Skylake), (0x5E, Skylake), (0x55, Skylake), (0x8E, Skylake), (0x9E, Skylake),
        (0xA5, Skylake), (0xA6, Skylake),
        (0x6A, IceLake), (0x6C, IceLake), (0x7D, IceLake), (0x7E, IceLake), (0x8C, IceLake),
        (0x8D, IceLake), (0xA7, IceLake),
        (0x8F, GoldenCove), (0xCF, GoldenCove), (0xAD, GoldenCove), (0xAE, GoldenCove),
        (0x37, Silvermont), (0x4A, Silvermont), (0x4C, Silvermont), (0x4D, Silvermont),
        (0x5A, Silvermont), (0x57, Silvermont), (0x85, Silvermont),
        (0x5C, Goldmont), (0x5F, Goldmont), (0x7A, Goldmont),
        (0x86, Tremont), (0x96, Tremont), (0x9C, Tremont),
        (0xBE, Gracemont),
        (0xAF, Crestmont), (0xB6, Crestmont),
    ];
    let small = match model {
        0x97 | 0x9A | 0xB7 | 0xBA | 0xBF => Gracemont,
        0xAA | 0xAC | 0xB5 => Crestmont,
        _ => {
            let mut rest = MODELS;
            while let [(known, pmu), tail @ ..] = rest {
                if *known == model {
                    return *pmu;
                }
                rest = tail;
            }
            return Architectural;
        }
    };
    // A hybrid model sold without small cores does not call itself hybrid.
    if matches!(core, CoreKind::Small) {
        small
    } else {
        GoldenCove
    }
}

const fn amd(family: u16, model: u8) -> Pmu {
    match (family, model) {
        (6, _) => Pmu::K7,
        (0xF, _) => Pmu::K8,
        (0x10, _) => Pmu::Amd10h,
        (0x11, _) => Pmu::Amd11h,
        (0x12, _) => Pmu::Amd12h,
        (0x14, _) => Pmu::Amd14h,
        (0x15, _) => Pmu::Amd15h,
        (0x16, _) => Pmu::Amd16h,
        (0x17, 0x00..=0x2F | 0x50..=0x5F) | (0x18, _) => Pmu::Zen1,
        (0x17, _) => Pmu::Zen2,
        (0x19, 0x00..=0x0F | 0x20..=0x5F) => Pmu::Zen3,
        (0x19, _) => Pmu::Zen4,
        (0x1A, 0x00..=0x2F | 0x40..=0x4F | 0x60..=0x7F | 0xD0..=0xD7) => Pmu::Zen5,
        _ => Pmu::AmdOther,
    }
}

impl core::fmt::Display for Pmu {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.pad(self.name())
    }
}
