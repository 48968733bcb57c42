//! One event of Intel's perfmon or Linux's pmu-events JSON. Linux's omits the fields that are 0.

use std::format;
use std::prelude::rust_2024::*;

use serde_json::{Map, Value};

use crate::spec::text::{is_one_of, number};
use crate::table::Bits;
use crate::{CoreKind, FIRST_FIXED, select};

/// The events of fixed counters. Linux's lists give them no code, and its older ones no counter.
const FIXED_EVENTS: &str = "INST_RETIRED/CPU_CLK_UNHALTED/TOPDOWN/TOPDOWN_BAD_SPECULATION/TOPDOWN_FE_BOUND/TOPDOWN_RETIRING";

pub(super) struct Record {
    pub name: String,
    pub description: String,
    pub core: CoreKind,
    pub bits: Bits,
    /// Whether it is meant to be sampled only with PEBS.
    pub needs_pebs: bool,
}

/// A core event whose entry makes no sense, or asks for something that is not supported.
#[derive(Clone, Debug)]
pub(super) struct Unusable {
    pub name: String,
    pub core: CoreKind,
    pub reason: String,
}

/// Reads a core event, or gives `None` for anything else: a metric, an uncore event, or a name
/// that no spec could spell.
pub(super) fn record(object: &Map<String, Value>) -> Result<Option<Record>, Unusable> {
    let fields = Fields(object);
    let Some(name) = fields.text("EventName") else {
        return Ok(None);
    };
    let core = match fields.text("Unit").as_deref() {
        None | Some("cpu" | "core") => CoreKind::Uniform,
        Some("cpu_core") => CoreKind::Big,
        Some("cpu_atom") => CoreKind::Small,
        Some(_) => return Ok(None),
    };
    let spellable = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    if !spellable {
        return Ok(None);
    }
    let bits = match fields.bits(&name) {
        Ok(bits) => bits,
        Err(reason) => return Err(Unusable { name, core, reason }),
    };
    let description = fields
        .text("BriefDescription")
        .or_else(|| fields.text("PublicDescription"));
    let description = description
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    Ok(Some(Record {
        name,
        description,
        core,
        bits,
        // 1 means only that it can be.
        needs_pebs: fields.number("PEBS", 2) == Ok(2),
    }))
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    fn text(&self, key: &str) -> Option<String> {
        let (_, value) = self
            .0
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(key))?;
        let text = match value {
            Value::String(text) => text.trim().to_owned(),
            Value::Bool(on) => u8::from(*on).to_string(),
            other => other.to_string(),
        };
        Some(text).filter(|text| !is_one_of(text, "/null/na"))
    }

    /// A field's value, or 0. Of a pair, as offcore events have for their two MSRs, the first.
    fn number(&self, key: &str, max: u64) -> Result<u64, String> {
        let Some(text) = self.text(key) else {
            return Ok(0);
        };
        let value = text
            .split(',')
            .next()
            .and_then(|first| number(first.trim()));
        value
            .filter(|&value| value <= max)
            .ok_or_else(|| format!("{key} is {text:?}, not a number from 0 to {max:#x}"))
    }

    fn bits(&self, name: &str) -> Result<Bits, String> {
        let code = self.number("EventCode", 0xFFF)?;
        // Linux writes Intel's UMaskExt as the second byte of UMask.
        let (umask, extension) = (
            self.number("UMask", 0xFFFF)?,
            self.number("UMaskExt", 0xFF)?,
        );
        if umask > 0xFF && ![0, umask >> 8].contains(&extension) {
            return Err("the second byte of UMask differs from UMaskExt".into());
        }
        let umask = umask | extension << 8;
        let modifiers = (self.number("EdgeDetect", 1)? * select::EDGE)
            | (self.number("AnyThread", 1)? * select::ANY_THREAD)
            | (self.number("Invert", 1)? * select::INVERT)
            | self.number("CounterMask", 0xFF)? << 24
            | self.number("Equal", 1)? << 36;
        // The second list includes the counters that exist only without SMT.
        let listed = self.text("CounterHTOff").or_else(|| self.text("Counter"));
        let counters = listed.as_deref().map_or(Ok(u64::MAX), counters)?;
        let has_code = self.text("EventCode").is_some();
        // Any other event that lacks its code would silently count instructions or cycles.
        let stem = name.split('.').next().unwrap_or(name);
        if !has_code && counters as u32 != 0 && !is_one_of(stem, FIXED_EVENTS) {
            return Err("it has no EventCode".into());
        }
        let is_fixed =
            counters as u32 == 0 || !has_code || code == 0 && fixed_by_name(name).is_some();
        if is_fixed {
            let index = fixed_by_name(name)
                .or(umask.checked_sub(1).filter(|&index| code == 0 && index < 7));
            return Ok(fixed(
                index.ok_or("it names an unknown fixed counter")?,
                modifiers,
            ));
        }
        let msr = self.number("MSRIndex", u32::MAX.into())? as u32;
        // A file must not be able to send a write to just any MSR.
        if !matches!(msr, 0 | 0x1A6 | 0x1A7 | 0x3F6 | 0x3F7) {
            return Err(format!(
                "MSRIndex {msr:#x} is none of the offcore, latency and front-end MSRs"
            ));
        }
        let select = code & select::CODE | (code >> 8) << 32 | select::unit_mask(umask) | modifiers;
        Ok(Bits {
            select,
            counters,
            msr,
            extra: self.number("MSRValue", u64::MAX)?,
        })
    }
}

/// Reads `0,1,2,3`. Fixed counters give no general ones: older lists number them from 1, so the
/// event's name has to tell which is meant.
fn counters(list: &str) -> Result<u64, String> {
    if list.to_lowercase().starts_with("fixed") {
        return Ok(0);
    }
    list.split(',')
        .try_fold(0, |set, counter| match number(counter.trim()) {
            Some(bit @ ..64) => Ok(set | 1 << bit),
            _ => Err(format!("Counter is {list:?}, not a list of counters")),
        })
}

fn fixed_by_name(name: &str) -> Option<u64> {
    const NAMES: [&str; 3] = [
        "INST_RETIRED.ANY",
        "CPU_CLK_UNHALTED.THREAD/CPU_CLK_UNHALTED.CORE/CPU_CLK_UNHALTED.THREAD_ANY",
        "CPU_CLK_UNHALTED.REF/CPU_CLK_UNHALTED.REF_TSC",
    ];
    (0..)
        .zip(NAMES)
        .find(|(_, names)| is_one_of(name, names))
        .map(|(index, _)| index)
}

fn fixed(index: u64, modifiers: u64) -> Bits {
    let select = match index {
        0 => 0xC0,
        1 => 0x3C,
        _ => (index + 1) << 8,
    };
    // With a modifier, the first two are counted by their twins on the general counters.
    let counters = if modifiers == 0 {
        1 << (u64::from(FIRST_FIXED) + index)
    } else {
        u64::MAX
    };
    Bits {
        counters,
        ..Bits::of(select | modifiers)
    }
}
