//! Values on the command line, each of which is written the same way for every command.

use std::time::Duration;

/// Parses a time such as `0`, `0.5`, `250ms` or `3m`.
pub fn seconds_or_zero(text: &str) -> Result<Duration, &'static str> {
    let units = [
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3600.0),
        ("", 1.0),
    ];
    (units.into_iter())
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale))
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("write a time such as 2, 0.5 or 250ms")
}

/// Parses a length of time that the host can wait for.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = seconds_or_zero(text).ok();
    time.filter(|time| *time >= Duration::from_millis(1))
        .ok_or("write a time of 1 ms or more, such as 2, 0.5 or 250ms")
}

/// Parses a percentage, with or without its sign.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    let number = number.filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("write a percentage from 0 to 100")
}

/// The id that a `--task` gives, in decimal or hexadecimal. Anything else is a pattern.
pub fn task_id(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// CPUs, as a user lists them. Empty for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuList(pub Vec<u16>);

impl std::str::FromStr for CpuList {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "*" | "all") {
            return Ok(Self::default());
        }
        let mut cpus = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse::<u16>(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last => cpus.extend(first..=last),
                _ => return Err("write the CPUs' numbers as in 0,2-3"),
            }
        }
        Ok(Self(cpus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_fractions_and_units() {
        for (text, milliseconds) in [
            ("2", 2000),
            ("0.5", 500),
            ("250ms", 250),
            ("1.5s", 1500),
            ("3m", 180_000),
        ] {
            assert_eq!(seconds(text), Ok(Duration::from_millis(milliseconds)));
        }
        for text in ["", "0", "-1", "NaN", "inf", "1e30", "2 days"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn cpu_lists_take_ranges() {
        assert_eq!("0,2-4".parse(), Ok(CpuList(vec![0, 2, 3, 4])));
        for text in ["", "3-1", "0,", "65536", "0-99999999999"] {
            assert!(text.parse::<CpuList>().is_err(), "{text}");
        }
    }
}
