//! Seeded damage. Set `BAREPMC_DAMAGED_COPIES` for a longer run.

use barepmc_profile::internal::{
    recording::{Capture, Cause},
    wire::armor::Armor,
};
use fastrand::Rng;

use crate::support::*;

fn copies(default: u64) -> u64 {
    std::env::var("BAREPMC_DAMAGED_COPIES").map_or(default, |copies| copies.parse().unwrap())
}

/// Whatever is done to `bytes`, what is reported is true, and what is missing is reported.
pub fn never_wrong(bytes: &[u8], default_copies: u64) {
    let clean = load(bytes);
    let (truth, total) = (profile(&clean), clean.weight() + clean.lost());
    let mut harmed = 0;
    for seed in 0..copies(default_copies) {
        let mut random = Rng::with_seed(seed);
        let mut copy = damaged(bytes, 1 << random.u8(..5), &mut random);
        let at = random.usize(..copy.len());
        let span = at..copy.len().min(at + random.usize(1..2000));
        match random.u8(..10) {
            0 => drop(copy.drain(..at)),
            1 => copy.truncate(at),
            2 => drop(copy.drain(span)),
            3 => random.fill(&mut copy[span]),
            4 => drop(copy.splice(at..at, copy[span].to_vec())),
            _ => {}
        }
        // A refusal is a report too.
        let Ok(recording) = try_load(&copy) else {
            continue;
        };
        // A copy of the first frames cannot be told from a reboot, and is announced as one.
        if causes(&recording).contains(&Cause::Merged) {
            continue;
        }
        let reported = profile(&recording);
        for (sample, weight) in &reported {
            assert!(
                truth
                    .get(sample)
                    .is_some_and(|true_weight| weight <= true_weight),
                "seed {seed}: {sample:x?}"
            );
        }
        assert!(recording.tasks().all(|task| {
            clean
                .task(task.serial)
                .is_some_and(|real| real.id == task.id)
        }));
        assert!(
            recording
                .events()
                .iter()
                .all(|event| clean.event(event.index) == Some(event))
        );
        assert!(
            recording.weight() + recording.lost() <= total,
            "seed {seed}"
        );
        if reported != truth {
            harmed += 1;
            assert!(
                recording.warnings() != clean.warnings() || recording.diagnosis().is_some(),
                "seed {seed}"
            );
            assert!(
                recording.lost() > 0
                    || recording.damaged_frames() > 0
                    || !recording.ended()
                    || causes(&recording).contains(&Cause::JoinedLate),
                "seed {seed}"
            );
        }
        if recording.ended() && recording.damaged_frames() < 2 && recording.weight() > 0 {
            assert_eq!(recording.weight() + recording.lost(), total, "seed {seed}");
        }
    }
    assert!(
        harmed > copies(default_copies) / 4,
        "only {harmed} copies lost a sample"
    );
}

/// At one bad byte in 10,000. Returns the least share of samples that survived, and the most that
/// the share of an interrupted address's `group` moved, both in percent.
pub fn noisy_line(bytes: &[u8], default_copies: u64, group: impl Fn(u64) -> u64) -> (f64, f64) {
    let shares = |recording: &barepmc_profile::internal::recording::Recording| {
        let mut shares = std::collections::BTreeMap::<u64, f64>::new();
        for (address, weight) in leaves(recording) {
            *shares.entry(group(address)).or_default() +=
                100.0 * weight as f64 / recording.weight() as f64;
        }
        shares
    };
    let clean = load(bytes);
    let truth = shares(&clean);
    let (mut least, mut most) = (100.0_f64, 0.0_f64);
    for seed in 0..copies(default_copies) {
        let recording = load(&damaged(
            bytes,
            bytes.len().div_ceil(10_000),
            &mut Rng::with_seed(seed),
        ));
        least = least.min(100.0 * recording.weight() as f64 / clean.weight() as f64);
        let shares = shares(&recording);
        for (group, share) in &truth {
            most = most.max((share - shares.get(group).unwrap_or(&0.0)).abs());
        }
    }
    println!("at least {least:.2}% survived; a share moved by at most {most:.2} points");
    (least, most)
}

/// The most bytes that a reader must take, over evenly spread joins, before it has a description
/// and every sample comes with its whole stack.
pub fn slowest_join(bytes: &[u8], default_joins: u64) -> usize {
    /// How far each reader is followed: ten seconds at 115200 baud.
    const FOLLOWED: usize = 115_200;
    let wait = |start: usize| {
        let (mut capture, mut waited, mut stackless) = (Capture::default(), 0, 0);
        for (index, chunk) in bytes[start..].chunks(64).take(FOLLOWED / 64).enumerate() {
            capture.push(chunk, |_| {});
            let described = capture
                .current()
                .filter(|recording| recording.hello().is_some() && !recording.events().is_empty());
            let now = described.map(|recording| recording.loss(None, None).no_stack);
            if now.is_none_or(|now| now > stackless) {
                waited = (index + 1) * 64;
            }
            stackless = now.unwrap_or(0);
        }
        waited
    };
    (0..bytes.len())
        .step_by(bytes.len().div_ceil(copies(default_joins) as usize))
        .map(wait)
        .max()
        .unwrap()
}

#[test]
fn damaged_binary_copies_are_never_wrong() {
    never_wrong(&busy(Armor::Binary, 100), 300);
}

#[test]
fn damaged_text_copies_are_never_wrong() {
    never_wrong(&busy(Armor::Text, 100), 300);
}

#[test]
fn every_bit_flip_in_a_frame_is_noticed() {
    for armor in ARMORS {
        let stream = busy(armor, 20);
        let frames = frames(&stream, armor);
        // The text form's line feed is not part of the frame.
        for bit in 0..(frames[3].len() + 1 - armor.closing().len()) * 8 {
            let mut flipped = frames[3].to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let decoded = decode(&[frames[2], &flipped, frames[4]].concat());
            let whole = decode(&frames[2..5].concat()).frames;
            if decoded.frames != whole {
                assert_eq!(
                    decoded.frames,
                    [whole[0].clone(), whole[2].clone()],
                    "{armor:?} bit {bit}"
                );
                assert_ne!(decoded.damage, [], "{armor:?} bit {bit}");
            }
        }
    }
}

#[test]
fn a_noisy_line_loses_little_and_evenly() {
    for armor in ARMORS {
        let (survived, moved) = noisy_line(&busy(armor, 6000), 3, |address| address);
        assert!(
            survived >= 95.0 && moved <= 1.0,
            "{armor:?}: {survived} {moved}"
        );
    }
}

#[test]
fn a_late_reader_needs_one_description() {
    let stream = busy(Armor::Binary, 1500);
    assert!(slowest_join(&stream, 10) < stream.len() / 4);
}
