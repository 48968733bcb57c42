//! How much a count may grow.

/// Percentages are kept in millionths of the count, so that a limit's edge is exact.
const MILLION: u64 = 1_000_000;
const USUAL_MILLIONTHS: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Growth {
    Millionths(u64),
    Events(u64),
}

/// One `--limit`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// `None` for every event that has no limit of its own.
    pub event: Option<String>,
    growth: Growth,
}

impl std::str::FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // An event's qualifiers may have equals signs too.
        let (event, amount) = match text.rsplit_once('=') {
            Some((event, amount)) => (Some(event.trim().to_owned()), amount.trim()),
            None => (None, text.trim()),
        };
        let growth = match amount.strip_suffix('%') {
            Some(percent) => (percent.trim().parse::<f64>().ok())
                .filter(|percent| (0.0..1e12).contains(percent))
                .map(|percent| Growth::Millionths((percent * 1e4).round() as u64)),
            None => amount.parse().ok().map(Growth::Events),
        };
        let growth = growth.ok_or("write a share or a count, as in 1.5%, 500 or cycles=2%")?;
        Ok(Self { event, growth })
    }
}

impl Limit {
    pub fn names(&self, event: &str) -> bool {
        (self.event.as_ref()).is_some_and(|own| own.eq_ignore_ascii_case(event))
    }
}

/// The highest count of `event` that passes, where `expected` is the baseline's. Of each kind of
/// limit the last counts, and of the two kinds the larger.
pub fn ceiling(limits: &[Limit], event: &str, expected: u64) -> u64 {
    let has_own = limits.iter().any(|limit| limit.names(event));
    let applies = |limit: &&Limit| limit.names(event) || !has_own && limit.event.is_none();
    let (mut millionths, mut events) = (None, None);
    for limit in limits.iter().filter(applies) {
        match limit.growth {
            Growth::Millionths(share) => millionths = Some(share),
            Growth::Events(count) => events = Some(count),
        }
    }
    let millionths = millionths.unwrap_or(events.map_or(USUAL_MILLIONTHS, |_| 0));
    let relative = u128::from(expected) * u128::from(millionths) / u128::from(MILLION);
    let relative = u64::try_from(relative).unwrap_or(u64::MAX);
    expected.saturating_add(relative.max(events.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_events_own_limits_replace_the_general_ones() {
        for (limits, ceiling_of_10_000) in [
            ("", 10_050),
            ("0%", 10_000),
            ("0.07%", 10_007),
            ("7", 10_007),
            ("1% 7", 10_100),
            ("1% 700", 10_700),
            ("5% 1%", 10_100),
            ("5% Cycles=3", 10_003),
            ("branches=5%", 10_050),
        ] {
            let parsed = limits.split_whitespace().map(|it| it.parse().unwrap());
            let found = ceiling(&parsed.collect::<Vec<_>>(), "cycles", 10_000);
            assert_eq!(found, ceiling_of_10_000, "{limits}");
        }
    }

    #[test]
    fn a_limit_that_could_mean_two_things_is_refused() {
        for text in [
            "", "%", "0.01", "1,5%", "1,000", "-1%", "inf%", "NaN%", "a=",
        ] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }
}
