//! Seeded property tests of the spec parser.

use std::sync::LazyLock;

use barepmc_events::internal::{Code, Parts};
use barepmc_events::{Catalog, Entry, Event, Pmu, select, tables};
use proptest::prelude::*;
use proptest::sample::select as one_of;
use proptest::test_runner::{Config, RngSeed};

static ENTRIES: LazyLock<Vec<(Pmu, Entry)>> = LazyLock::new(|| {
    let of = |pmu| {
        Catalog::new()
            .entries(Some(pmu))
            .into_iter()
            .map(move |entry| (pmu, entry))
    };
    let all = crate::tables::PMUS.into_iter().flat_map(of);
    // A fixed counter takes no modifiers.
    all.filter(|(pmu, entry)| {
        entry.event.code() == Code::Raw && entry.event.counters_on(*pmu) as u32 != 0
    })
    .collect()
});

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x412E),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Qualifiers with a known meaning, to be written in any of the dialects.
#[derive(Clone, Debug)]
struct Qualifiers {
    rings: (bool, bool),
    edge: bool,
    threshold: Option<u8>,
    period: Option<u64>,
}

impl Qualifiers {
    fn any() -> impl Strategy<Value = Self> {
        let parts = (
            any::<(bool, bool)>(),
            any::<bool>(),
            any::<Option<u8>>(),
            proptest::option::of(1u64..),
        );
        parts.prop_map(|(rings, edge, threshold, period)| Self {
            rings,
            edge,
            threshold,
            period,
        })
    }

    fn spec(&self, name: &str, dialect: usize) -> String {
        let [kernel, user, edge, threshold] = [
            ["os", "usr", "edge", "cmask"],
            ["k", "u", "e=1", "c"],
            ["k=1", "u=1", "edge=1", "cmask"],
        ][dialect];
        let words = [
            self.rings.0.then(|| kernel.to_string()),
            self.threshold
                .map(|value| format!("{threshold}={value:#x}")),
            self.edge.then(|| edge.to_string()),
            self.period.map(|value| format!("period={value}")),
            self.rings.1.then(|| user.to_string()),
        ];
        let words: Vec<String> = [name.to_string()]
            .into_iter()
            .chain(words.into_iter().flatten())
            .collect();
        match dialect {
            0 => words.join(","),
            1 => words.join(":"),
            _ => format!("cpu/{}/", words.join(",")),
        }
    }

    fn applied_to(&self, event: Event) -> Event {
        let event = match self.rings {
            (true, false) => event.kernel_only(),
            (false, true) => event.user_only(),
            _ => event,
        };
        let event = if self.edge { event.edge() } else { event };
        let event = self
            .threshold
            .map_or(event, |events| event.threshold(events));
        self.period.map_or(event, |events| event.period(events))
    }
}

/// Changes the case of letters and the kind of separators, by the bits of `noise`.
fn retyped(name: &str, noise: u64) -> String {
    let noise = (0..64).cycle().map(|bit| noise >> bit & 1 == 1);
    let chars = name.chars().zip(noise).map(|(c, change)| match c {
        '_' if change && !name.contains("TLB_MISSES") => '-',
        '.' if change => ':',
        _ if change => c.to_ascii_lowercase(),
        _ => c,
    });
    chars.collect()
}

fn meaning(event: &Event) -> impl PartialEq + std::fmt::Debug + use<> {
    (
        event.select(),
        event.counts_kernel(),
        event.counts_user(),
        event.sample_period(),
        event.extra_msr(),
        event.counters(),
    )
}

/// Text made of the parser's own vocabulary, which gets further than random characters do.
fn word_salad() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "cycles", "time", "ref-cycles", "L2_LD", "L2_RQSTS", "OFFCORE_RESPONSE_0", "MESI", "MISS", "ANY", "r412e", "r",
        "p6", "k7", "nhm", "cpu", "cpu_atom", "event=", "umask=", "config=", "cmask=", "counter=", "period=", "rsp=",
        "ldlat=", "core=", "name=", "fixed", "k", "u", "p", "e", "edge", "anythread", "m", "0", "1", "0x", "0x1b7",
        "0xffffffffffffffff", "99999999999999999999", ",", ",", ",", ":", ":", ":", "::", ".", "-", "_", "/", "/", "=",
        "+", " ", "{", "}", "é", "\u{1F980}", "\n",
    ];
    proptest::collection::vec(one_of(WORDS), 0..7).prop_map(|words| words.concat())
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn every_dialect_and_spelling_gives_the_same_event(
        index in 0..ENTRIES.len(), noise: u64, qualifiers in Qualifiers::any(), dialect in 0..3usize,
    ) {
        let (pmu, entry) = &ENTRIES[index];
        let spec = qualifiers.spec(&retyped(entry.name, noise), dialect);
        let event = Event::parse(&spec, *pmu, tables::ALL);
        prop_assert_eq!(event.map(|event| meaning(&event)), Ok(meaning(&qualifiers.applied_to(entry.event))), "{}", spec);
    }

    #[test]
    fn numeric_forms_agree_with_the_register_layout(code in 1u8.., umask: u8, threshold: u8, invert: bool) {
        let value = u64::from_le_bytes([code, umask, u8::from(invert) << 7, threshold, 0, 0, 0, 0]);
        let terms = format!("event={code},umask={umask:#x},inv={},cmask={threshold}", u8::from(invert));
        for spec in [format!("r{value:08x}"), format!("cpu/config={value}/"), terms] {
            prop_assert_eq!(Event::parse(&spec, Pmu::Atom, &[]).map(|event| event.select()), Ok(value));
        }
    }
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn whatever_is_accepted_can_be_programmed(text in word_salad(), pmu in one_of(&crate::tables::PMUS[..])) {
        match Event::parse(&text, pmu, tables::ALL) {
            Ok(event) if event.code() == Code::Time => prop_assert_eq!(event.select(), 0),
            Ok(event) => {
                prop_assert_eq!(event.select_on(pmu).unwrap() & (select::CONTROL | !pmu.select_bits()), 0);
                prop_assert!(event.counters_on(pmu) != 0 && (event.counts_kernel() || event.counts_user()) && event.sample_period() != Some(0));
            }
            Err(error) => prop_assert!(text.get(error.span).is_some()),
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_list_is_its_specs(picks in proptest::collection::vec((0..ENTRIES.len(), Qualifiers::any(), 0..3usize), 1..5)) {
        let pmu = ENTRIES[picks[0].0].0;
        let own: Vec<&Entry> = ENTRIES.iter().filter(|(other, _)| *other == pmu).map(|(_, entry)| entry).collect();
        let specs: Vec<String> = picks.iter().map(|(index, qualifiers, dialect)| qualifiers.spec(own[index % own.len()].name, *dialect)).collect();
        let events = Catalog::new().resolve(&specs.join(","), Some(pmu)).unwrap();
        prop_assert_eq!(events.len(), specs.len());
        for (found, spec) in events.iter().zip(&specs) {
            prop_assert_eq!((&found.name, found.event), (spec, Event::parse(spec, pmu, tables::ALL).unwrap()));
        }
    }

    #[test]
    fn any_text_gives_events_or_an_error_that_displays(text in prop_oneof![word_salad(), any::<String>()]) {
        match Catalog::new().resolve(&text, Some(Pmu::Pentium3)) {
            Ok(events) => prop_assert!(!events.is_empty()),
            Err(error) => prop_assert!(text.get(error.span.clone()).is_some() && error.to_string().contains('^')),
        }
    }
}
