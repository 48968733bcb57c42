//! Why an event cannot be sampled in detail.

use core::fmt;

use serde::{Deserialize, Serialize};

/// Why samples cannot hold the instruction, the data or the branches that were asked for. It displays
/// as the cause and the remedy, and can be compared with the constants.
// Not an enum, whose `Display` would put every sentence in each kernel that prints an error.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub struct NoDetail(&'static Reason);

#[derive(PartialEq, Eq)]
struct Reason {
    /// What stands for it on the line.
    number: u8,
    text: &'static str,
}

/// For the reasons of a later driver, which keep their numbers. Only a reader of the stream links this.
static UNKNOWN: [Reason; 256] = {
    let text = "the kernel cannot sample the event in such detail; a newer barepmc can say why";
    let mut reasons = [const {
        Reason {
            number: 0,
            text: "",
        }
    }; _];
    let mut index = 0;
    while index < reasons.len() {
        let number = index as u8;
        reasons[index] = Reason { number, text };
        index += 1;
    }
    reasons
};

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident = $number:literal $text:literal,)*) => {
        impl NoDetail {
            $($(#[$doc])* pub const $name: Self = Self(&Reason { number: $number, text: $text });)*
        }

        impl From<u8> for NoDetail {
            fn from(number: u8) -> Self {
                match number {
                    $($number => Self::$name,)*
                    _ => Self(&UNKNOWN[usize::from(number)]),
                }
            }
        }
    };
}

// A C kernel has room for 175 bytes of each.
reasons! {
    /// The kernel has not opted in.
    NOT_SET_UP = 1 "the kernel lacks Setup::detail, or in C barepmc_use_detail; add that",
    /// The event is time, is not sampled, or is sampled at an exact period.
    NOT_RANDOM = 2 "only a hardware event that is sampled at random points has an instruction, data or branches; sample such an event, with no exact period",
    /// The CPU has neither PEBS nor IBS.
    NOT_PRECISE = 3 "this CPU has no PEBS or IBS that barepmc can use, so it names no event's instruction or data; leave out :p and --data",
    /// A hypervisor hides PEBS.
    PEBS_HIDDEN = 4 "the hypervisor hides PEBS, which KVM offers only on Ice Lake servers and later; leave out :p and --data, or use hardware or --cpu corei7",
    /// A hypervisor hides IBS.
    IBS_HIDDEN = 5 "the hypervisor hides IBS, as KVM always does; leave out :p and --data, or use hardware or --cpu zen",
    /// The emulated CPU has neither PEBS nor IBS.
    NOT_PRECISE_EMULATED = 6 "this emulated CPU has no PEBS or IBS; use --cpu corei7 or --cpu zen, or without --data also core2 or atom",
    /// Errata make the PEBS of Core 2's model 0x0F unusable.
    PEBS_ERRATA = 7 "on Core 2 model 0x0F, PEBS samples the wrong ring and interrupts late (errata AJ67 to AJ69); leave out :p and --data, or use model 0x17 or later",
    /// Firmware has given IBS no interrupt.
    IBS_NOT_ROUTED = 8 "the firmware has given IBS no entry in the local APIC, as is usual on family 10h; leave out :p and --data",
    /// PEBS cannot sample this event.
    NO_PEBS_EVENT = 9 "PEBS cannot sample this event on this CPU; choose one that it can, such as instructions or dc-misses, or leave out :p and --data",
    /// No filter of IBS's ops gives this event.
    NO_IBS_EVENT = 10 "IBS does not report this event; choose cycles, instructions, branches, branch-misses, loads, stores or a miss of data, or leave out :p and --data",
    /// The event has no instruction of its own, as an interrupt has none.
    NO_INSTRUCTION = 11 "the event has no instruction of its own; choose one that has, such as instructions or dc-misses, or leave out :p",
    /// The CPU's PEBS records hold no data address.
    NO_DATA = 12 "this CPU's PEBS gives no data addresses, as on Core 2, the first Atoms and under KVM; use :pp without --data, or --cpu corei7 or --cpu zen",
    /// The event comes with no data address.
    NO_DATA_EVENT = 13 "the event comes with no data address here; choose loads that miss, such as dc-misses or cache-misses, or leave out --data",
    /// PEBS names the next instruction, and there are no last branch records to find the one before.
    NOT_EXACT = 14 "this CPU's PEBS names the next instruction, and it has no usable last branch records to step back by (an erratum, on Atoms before stepping 10); use :p",
    /// The CPU has no last branch records.
    NO_BRANCHES = 15 "this CPU has no last branch records that barepmc can use; leave out --branches",
    /// A hypervisor hides them.
    BRANCHES_HIDDEN = 16 "the hypervisor hides the last branch records; leave out --branches, give QEMU -cpu host,migratable=no on Intel, or use hardware or --cpu corei7",
    /// The emulated CPU has none.
    NO_BRANCHES_EMULATED = 17 "this emulated CPU has no last branch records; use --cpu corei7, core2 or atom",
    /// An erratum spoils those of the first Atoms.
    BRANCHES_ERRATUM = 18 "on Atom model 0x1C before stepping 10, an erratum keeps the last branch records from freezing at an overflow; leave out --branches",
    /// IBS does not stop the last branch records.
    BRANCHES_WITH_IBS = 19 "IBS does not freeze the last branch records; record --branches in one run, and :p or --data in another",
    /// Two events need IBS, or load latency with different thresholds.
    ONE_AT_A_TIME = 20 "a CPU has one IBS and one load-latency threshold, and two events need it; record them in separate runs",
    /// Another driver, or a debugger, is using the hardware.
    IN_USE = 21 "something else is using PEBS, IBS or the last branch records; stop it, or leave out :p, --data and --branches",
    /// Errata make the PEBS of Sandy Bridge unusable without a later microcode.
    PEBS_MICROCODE = 22 "Sandy Bridge's PEBS has errata below microcode 0x28, or on its servers 0x618 and 0x70C; update the firmware, or leave out :p and --data",
}

impl From<NoDetail> for u8 {
    fn from(cause: NoDetail) -> Self {
        cause.0.number
    }
}

impl fmt::Display for NoDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.text)
    }
}

impl fmt::Debug for NoDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0.number, f)
    }
}
