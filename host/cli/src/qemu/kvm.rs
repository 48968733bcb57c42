//! Whether KVM gives a guest a working PMU, and if not, why.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::bail;

use super::Machine;
use super::probe::{self, Counters};

const PROBE_LIMIT: Duration = Duration::from_secs(4);
const ALTERNATIVE: &str = "help: `--cpu corei7` emulates a PMU on any machine";

/// What the host says about its own PMU.
#[derive(Clone, Copy, Default)]
struct Host {
    pmu_switched_off: bool,
    hybrid: bool,
    is_guest: bool,
    lacks_pmu: bool,
}

impl Host {
    fn read() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let sources = Path::new("/sys/bus/event_source/devices");
        let has = |name| sources.join(name).exists();
        Self {
            pmu_switched_off: read("/sys/module/kvm/parameters/enable_pmu").trim() == "N",
            hybrid: has("cpu_atom") && has("cpu_core"),
            is_guest: read("/proc/cpuinfo").contains(" hypervisor"),
            lacks_pmu: sources.exists() && !has("cpu") && !has("cpu_core") && !has("cpu_atom"),
        }
    }

    /// KVM clears `enable_pmu` by itself on a host that is hybrid or has no PMU, so those go first.
    fn cause(self) -> Option<&'static str> {
        Some(if self.hybrid {
            "this CPU is hybrid, and KVM has no virtual PMU on those\n\
             help: turn off the efficiency cores in the firmware's setup"
        } else if self.lacks_pmu && self.is_guest {
            "this machine is itself a virtual machine, and has no PMU to pass on\n\
             help: turn on performance counters in the outer hypervisor, or use a bare-metal host"
        } else if self.lacks_pmu {
            "the host's kernel found no PMU\nhelp: `dmesg | grep 'Performance Events'` says why"
        } else if self.pmu_switched_off {
            "the kvm module's enable_pmu is off\nhelp: load it with `enable_pmu=1`"
        } else {
            return None;
        })
    }
}

/// Whether a probe is worth its time.
pub fn may_have_pmu() -> bool {
    Host::read().cause().is_none()
}

/// Checks that this user can use KVM at all.
pub fn check_device() -> anyhow::Result<()> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        bail!("--cpu host needs KVM, and so Linux on an x86-64 machine\n{ALTERNATIVE}");
    }
    let Err(error) = OpenOptions::new().read(true).write(true).open("/dev/kvm") else {
        return Ok(());
    };
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => &crate::permission::remedy(Path::new("/dev/kvm")),
        _ => {
            "turn on virtualisation in the firmware's setup, and load kvm_intel or kvm_amd; \
             a container also needs `--device /dev/kvm`"
        }
    };
    bail!("--cpu host cannot open /dev/kvm: {error}\nhelp: {remedy}\n{ALTERNATIVE}")
}

/// Checks that a guest of `machine` can count.
pub fn check_counters(machine: &Machine) -> anyhow::Result<()> {
    let symptom = match probe::run(machine, PROBE_LIMIT) {
        Ok(Counters::Advance) => return Ok(()),
        Ok(Counters::NotAnnounced) => "a guest's CPUID announces no counters".into(),
        Ok(Counters::StandStill) => "a guest's counters do not advance".into(),
        Ok(Counters::Fault) => "a guest faults when it programs a counter".into(),
        Err(error) => format!("{error:#}"),
    };
    let host = Host::read();
    let cause = host.cause().unwrap_or(if host.is_guest {
        "this machine is itself a virtual machine, whose PMU may not work when nested"
    } else {
        "a profiler or the NMI watchdog on the host may be holding the counters"
    });
    bail!("KVM has no working PMU here ({symptom}): {cause}\n{ALTERNATIVE}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cause_is_named_rather_than_its_effect() {
        let off = Host {
            pmu_switched_off: true,
            ..Host::default()
        };
        let hybrid = Host {
            hybrid: true,
            ..off
        };
        let nested = Host {
            lacks_pmu: true,
            is_guest: true,
            ..off
        };
        assert!(off.cause().unwrap().contains("enable_pmu"));
        assert!(hybrid.cause().unwrap().contains("hybrid"));
        assert!(nested.cause().unwrap().contains("itself a virtual machine"));
        assert_eq!(Host::default().cause(), None);
    }
}
