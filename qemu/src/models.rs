//! The processors whose PMUs are emulated.

/// A processor whose PMU is emulated.
#[derive(Debug)]
#[non_exhaustive]
pub struct Model {
    /// The value of the plugin's `model=` argument.
    pub name: &'static str,
    /// The value of QEMU's `-cpu` option that goes with it.
    pub qemu_cpu: &'static str,
    /// Whether the processor runs 64-bit code.
    pub long_mode: bool,
}

const fn model(name: &'static str, qemu_cpu: &'static str, long_mode: bool) -> Model {
    Model {
        name,
        qemu_cpu,
        long_mode,
    }
}

/// Every emulated processor.
pub const MODELS: &[Model] = &[
    model("p6", "pentium3,check=off", false),
    model("k7", "athlon,check=off", false),
    model("core2", "core2duo,check=off", true),
    model("corei7", "Nehalem,x2apic=on,check=off", true),
    model(
        "atom",
        "n270,lm=on,syscall=on,model-id=Intel(R) Atom(TM) CPU 230,check=off",
        true,
    ),
    model("zen", "EPYC-Genoa,x2apic=on,la57=off,check=off", true),
    model("kvm-intel", "Skylake-Client,check=off", true),
];

impl Model {
    /// The model called `name`.
    pub fn named(name: &str) -> Option<&'static Model> {
        MODELS.iter().find(|model| model.name == name)
    }
}
