//! Every empty or doubtful result has its reason.

use barepmc_profile::internal::{
    recording::{Cause, Recording},
    wire::{Code, Detail, Error, NoPmu, Record, Source, Vendor},
};
use barepmc_synthetic::Builder;

use crate::{model::count, support::*};

#[track_caller]
fn assert_empty(recording: &Recording, cause: Cause, words: &str) {
    let diagnosis = recording.diagnosis().unwrap();
    assert!(
        diagnosis.cause == cause && diagnosis.to_string().contains(words),
        "{diagnosis:?}"
    );
    assert!(!recording.warnings().contains(&diagnosis));
}

#[test]
fn an_idle_kernel() {
    let mut stream = Builder::new();
    assert_eq!(
        refusal(&stream.clone().describe().flush().bytes).0,
        Cause::NoMeasurement
    );
    stream.model.scheme = Err(NoPmu::Pentium4);
    let (cause, message) = refusal(&stream.describe().flush().bytes);
    assert!(
        cause == Cause::NoPmu && message.contains("Pentium 4"),
        "{message}"
    );
}

#[test]
fn no_nmi() {
    for (nmis, words) in [(0, "no NMI arrived on CPU 0"), (1, "after the first")] {
        let mut stream = builder();
        (
            stream.overflows().weight,
            stream.overflows().lost_no_interrupt,
        ) = (40, 40);
        stream.cpu_status.get_mut(&0).unwrap().sampling_nmis = nmis;
        assert_empty(&stream.load(), Cause::NoInterrupt, words);
    }
}

#[test]
fn a_short_run_and_an_event_that_never_happens() {
    assert_empty(
        &builder().reading(1, &[count(0, 999)], true).load(),
        Cause::TooShort,
        "counted 999",
    );
    assert_empty(
        &builder().reading(1, &[count(0, 0)], true).load(),
        Cause::CountedNothing,
        "instructions",
    );
    let mut stream = builder();
    stream.events[0].per_task = true;
    assert_empty(&stream.load(), Cause::CountedNothing, "no task matched");
}

/// A portable event with no samples, though this many NMIs brought an overflow.
fn unsampled(vendor: Vendor, id: u8, nmis: u64, counted: u64) -> Recording {
    let mut stream = builder().in_detail(Detail::EXACT.with(Detail::DATA));
    (stream.model.vendor, stream.events[0].code) = (vendor, Code::Portable(id));
    stream.cpu_status.entry(0).or_default().sampling_nmis = nmis;
    stream.reading(1, &[count(0, counted)], true).load()
}

#[test]
fn every_load_or_operation_was_discarded() {
    for (vendor, id, counted, reason, remedy) in [
        (Vendor::Intel, 4, 1100, "another core's", "-e dc-misses"),
        (Vendor::Intel, 7, 900, "first-level cache", "-e mem-loads"),
        (Vendor::Intel, 10, 1100, "hit the TLB", "-e mem-loads"),
        (Vendor::Amd, 4, 4000, "one operation in 1000", "shorter"),
        (Vendor::Amd, 4, 32, "too few for IBS", "leave out `--data`"),
        (
            Vendor::Amd,
            4,
            50_000,
            "not see the 50000",
            "without `--data`",
        ),
    ] {
        let recording = unsampled(vendor, id, 30, counted);
        assert_empty(&recording, Cause::Discarded, reason);
        assert_empty(&recording, Cause::Discarded, remedy);
        assert_empty(&unsampled(vendor, id, 0, 900), Cause::TooShort, "900");
    }
    let never = unsampled(Vendor::Amd, 4, 30, 0);
    assert_empty(&never, Cause::CountedNothing, "counted nothing");
}

#[test]
fn a_timer_that_does_not_tick() {
    let mut stream = builder();
    stream.events[0].code = Code::Time;
    assert_empty(&stream.clone().load(), Cause::TooShort, "1000 ns");
    stream.ticks += 1_000_000;
    assert_empty(&stream.load(), Cause::NoInterrupt, "timer");
}

#[test]
fn counting_only_and_a_hang() {
    assert_empty(
        &Builder::new().counted("cycles").load(),
        Cause::NotSampled,
        "barepmc record",
    );
    assert_empty(
        &load(&builder().describe().flush().bytes),
        Cause::CutShort,
        "before the first sample",
    );
}

#[test]
fn a_failed_cpu() {
    let mut stream = builder();
    stream.cpu_status.get_mut(&0).unwrap().failure = Some(Error::NoCounterFree { event: 0 });
    assert_empty(
        &stream.clone().load(),
        Cause::CpuFailed,
        "CPU 0, which failed on instructions",
    );
    stream.cpu = 1;
    assert_eq!(causes(&stream.sample(&[1], 1).load()), [Cause::CpuFailed]);
}

#[test]
fn one_silent_event_beside_another() {
    let recording = builder().sampled("branches", 50).sample(&[1], 1).load();
    assert_eq!(recording.diagnosis(), None);
    assert!(recording.warnings()[0].to_string().contains("branches"));
}

#[test]
fn doubts_about_a_profile() {
    let warned = |change: fn(&mut Builder)| {
        let mut stream = builder();
        stream.source = Source::Hardware;
        change(stream.sample(&[1], 100));
        causes(&stream.load())
    };
    assert_eq!(warned(|_| {}), []);
    assert_eq!(
        warned(|stream| stream.cpu_status.get_mut(&0).unwrap().throttled = 1),
        [Cause::Throttled]
    );
    assert_eq!(
        warned(|stream| stream.status.drain_ticks = 1 << 19),
        [Cause::Costly]
    );
    assert_eq!(
        warned(|stream| stream.status.untracked_tasks = 1),
        [Cause::KernelFull]
    );
    assert_eq!(
        warned(|stream| stream.overflows().lost_ring_full = 1),
        [Cause::KernelFull]
    );
    let end = Record::End {
        ticks: Builder::STARTED,
        panicked: true,
    };
    assert_eq!(
        causes(&load(&builder().sample(&[1], 1).record(&end).flush().bytes)),
        [Cause::Panicked]
    );
}
