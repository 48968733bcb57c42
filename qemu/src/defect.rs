//! Ways in which a PMU can be told to misbehave.

use crate::Model;

/// A misbehaviour of real boards. CPUID gives no sign of any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Defect {
    /// This general counter holds what is written to it but never advances.
    DeadCounter(usize),
    /// Every counter has only this many bits.
    Narrow(u32),
    /// Overflows set their status bits but raise no interrupt.
    NoInterrupt,
    /// This general counter is already enabled, counting cycles, when the kernel starts.
    HeldByFirmware(usize),
    /// The interrupt comes this many instructions after its overflow.
    LateInterrupt(u64),
}

impl Defect {
    /// Parses the value of a `fault=` argument, such as `dead-counter:1`, for `model`.
    ///
    /// # Errors
    ///
    /// Says what is wrong with an unknown name or a number out of range.
    pub fn parse(text: &str, model: &Model) -> Result<Self, String> {
        let (name, number) = match text.split_once(':') {
            Some((name, number)) => (name, Some(number)),
            None => (text, None),
        };
        let within = |what: &str, default: u64, least: u64, most: u64| {
            let number = number.map_or(Ok(default), str::parse).ok();
            number
                .filter(|number| (least..=most).contains(number))
                .ok_or_else(|| {
                    let model = model.name;
                    format!("fault={text}: on {model}, {what} must be from {least} to {most}")
                })
        };
        let counter = || within("the counter", 0, 0, model.general_counters as u64 - 1);
        Ok(match name {
            "dead-counter" => Self::DeadCounter(counter()? as usize),
            "narrow" => Self::Narrow(within("the width", 32, 16, (model.width - 1).into())? as u32),
            "no-interrupt" if number.is_none() => Self::NoInterrupt,
            "firmware" => Self::HeldByFirmware(counter()? as usize),
            "late-nmi" => Self::LateInterrupt(within("the delay", 5000, 1, 1 << 32)?),
            _ => {
                return Err(format!(
                    "unknown fault `{text}`: choose dead-counter[:COUNTER], narrow[:BITS], \
                     no-interrupt, firmware[:COUNTER] or late-nmi[:INSTRUCTIONS]"
                ));
            }
        })
    }
}
