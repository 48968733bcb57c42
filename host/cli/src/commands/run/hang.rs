//! Where each CPU of a hung kernel is.
//!
//! This asks QEMU. The last samples would mislead, since a hung kernel no longer sends any.

use barepmc_profile::internal::Lookup;

use super::monitor::Monitor;

const MOST_CALLERS: usize = 16;
const INTERRUPT_FLAG: u64 = 1 << 9;

/// A CPU, and its callers as far as frame pointers lead.
#[derive(Debug, PartialEq)]
pub struct Whereabouts {
    cpu: u16,
    ring: u64,
    halted: bool,
    interrupts: bool,
    /// The instruction pointer, and then return addresses.
    addresses: Vec<u64>,
    frame_pointer: u64,
    long_mode: bool,
}

/// Stops the guest and looks at every CPU.
pub fn inspect(monitor: &mut Monitor) -> anyhow::Result<Vec<Whereabouts>> {
    monitor.pause()?;
    let registers = monitor.ask(0, "info registers -a")?;
    let mut cpus: Vec<_> = registers.split("CPU#").filter_map(parse).collect();
    for cpu in &mut cpus {
        let (mut frame, size) = (cpu.frame_pointer, if cpu.long_mode { 'g' } else { 'w' });
        while frame != 0 && cpu.addresses.len() <= MOST_CALLERS {
            let memory = monitor.ask(cpu.cpu, &format!("x /2{size}x {frame:#x}"))?;
            let words = memory.split_whitespace().filter_map(|word| {
                u64::from_str_radix(
                    word.strip_prefix("0x").filter(|_| !word.ends_with(':'))?,
                    16,
                )
                .ok()
            });
            let [next, caller] = words.collect::<Vec<_>>()[..] else {
                break;
            };
            cpu.addresses.push(caller);
            frame = if next > frame { next } else { 0 };
        }
    }
    Ok(cpus)
}

/// Reads one CPU's part of `info registers`.
fn parse(text: &str) -> Option<Whereabouts> {
    let value = |name: &str| {
        let mut words = text.split_whitespace();
        let digits = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
        u64::from_str_radix(digits, 16).ok()
    };
    let either = |long, short| value(long).or_else(|| value(short));
    Some(Whereabouts {
        cpu: text.split_whitespace().next()?.parse().ok()?,
        ring: value("CPL")?,
        halted: value("HLT")? != 0,
        interrupts: either("RFL", "EFL")? & INTERRUPT_FLAG != 0,
        addresses: vec![either("RIP", "EIP")?],
        frame_pointer: either("RBP", "EBP")?,
        long_mode: value("RIP").is_some(),
    })
}

impl Whereabouts {
    /// A heading and a line for each frame.
    pub fn describe(&self, kernel: Option<&Lookup>) -> String {
        let mut text = format!(
            "CPU {}: {} in ring {}, interrupts {}",
            self.cpu,
            if self.halted { "halted" } else { "running" },
            self.ring,
            if self.interrupts { "on" } else { "off" }
        );
        for (depth, &address) in self.addresses.iter().enumerate() {
            // These addresses are just past the CALL or the HLT.
            let inside = address.wrapping_sub((depth > 0 || self.halted).into());
            let mut names = kernel.map_or(Vec::new(), |kernel| kernel.describe(inside));
            match (names.is_empty(), depth) {
                (true, 0) => names.push("unknown code".into()),
                // Without frame pointers, what was read is no return address.
                (true, _) => break,
                _ => {}
            }
            for name in names {
                text += &format!("\n  {address:#x}  {name}");
            }
        }
        text
    }
}
