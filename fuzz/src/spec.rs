//! Any text as a list of event specs.

use barepmc_events::{Catalog, Event, Pmu, tables};

use crate::byte;

/// What a control byte stands for, since names are too long to find by chance.
const WORDS: [&str; 24] = [
    "cycles",
    "instructions",
    "dc-misses",
    "time",
    "L2_LD",
    "MESI",
    "L2_RQSTS.MISS",
    "p6-itlb-miss",
    "k7-dc-misses",
    "OFFCORE_RESPONSE_0",
    "r412e",
    "cpu/",
    "event=",
    "umask=",
    "cmask=",
    "counter=",
    "period=",
    "name=",
    "edge",
    "inv",
    "os",
    "usr",
    "0x",
    "18446744073709551615",
];

pub fn check(mut input: &[u8]) {
    let pmu = Pmu::ALL.get(usize::from(byte(&mut input) & 31)).copied();
    let mut text = String::new();
    for character in String::from_utf8_lossy(input).chars().take(200) {
        match WORDS.get(character as usize) {
            Some(word) => text.push_str(word),
            None => text.push(character),
        }
    }

    let catalog = Catalog::new();
    match catalog.resolve(&text, pmu) {
        Ok(events) => {
            assert!(!events.is_empty());
            assert_eq!(
                catalog.check(&text),
                Ok(()),
                "a list that resolves has no mistake"
            );
        }
        Err(error) => {
            assert!(
                text.get(error.span.clone()).is_some(),
                "the span is not a part of the text"
            );
            assert_ne!(error.to_string(), "");
        }
    }
    if let Some(pmu) = pmu
        && let Err(error) = Event::parse(&text, pmu, tables::ALL)
    {
        assert!(
            text.get(error.span).is_some(),
            "the span is not a part of the text"
        );
    }
}
