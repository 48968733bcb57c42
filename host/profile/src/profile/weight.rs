//! Sums of samples, and the margin of error of a share of them.

use std::{iter::Sum, ops::AddAssign};

use crate::text::plus_minus;

/// The least chance that a true share lies within its margin.
pub const CONFIDENCE: f64 = 0.99;
/// That chance in standard deviations of a normal distribution.
const Z: f64 = 2.576;

/// Some samples. An overflow of a stretched period is one observation, but weighs several samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight {
    /// The sum of the overflows' weights.
    pub samples: u64,
    /// The sum of their squares, or 0 if they are exact counts.
    pub squares: u64,
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.squares = self.squares.saturating_add(other.squares);
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

impl Weight {
    /// These samples less `part` of them.
    pub fn without(self, part: Self) -> Self {
        Self {
            samples: self.samples.saturating_sub(part.samples),
            squares: self.squares.saturating_sub(part.squares),
        }
    }

    /// Whether every event was counted, so that there is no margin of error.
    pub fn is_exact(self) -> bool {
        self.samples != 0 && self.squares == 0
    }

    /// How many overflows of equal weight would tell as much: Kish's effective sample size.
    pub fn effective_samples(self) -> f64 {
        (self.samples as f64).powi(2) / self.squares.max(1) as f64
    }

    /// How far the true share of `part`, from 0 to 1, may lie from its share of these samples.
    pub fn margin_of(self, part: Self) -> f64 {
        if self.is_exact() {
            return 0.0;
        }
        let (all, rest) = (self.samples as f64, self.without(part));
        let share = part.samples as f64 / all;
        let mut count = self.effective_samples();
        if part.samples != 0 && rest.samples != 0 {
            // Kish takes heavy overflows to fall anywhere. A rare part that has them is less sure.
            let spread =
                part.squares as f64 * (1.0 - share).powi(2) + rest.squares as f64 * share.powi(2);
            count = count.min(share * (1.0 - share) * all * all / spread);
        }
        margin(share, count, Z)
    }

    /// The margin of a share of one half, which is about the widest.
    pub fn margin_of_half(self) -> f64 {
        self.margin_of_share(0.5)
    }

    /// The margin of a `share` to which each of these samples adds at most its own weight.
    pub(crate) fn margin_of_share(self, share: f64) -> f64 {
        match self.is_exact() {
            true => 0.0,
            false => margin(share, self.effective_samples(), Z),
        }
    }

    /// That margin in words, for outputs that do not give each share its own.
    pub fn margin_in_words(self) -> String {
        if self.is_exact() {
            return "counted exactly".into();
        }
        let (margin, confidence) = (plus_minus(self.margin_of_half()), 100.0 * CONFIDENCE);
        format!("shares within {margin} points at {confidence:.0}% confidence")
    }

    /// How far the true count of all events, in samples, may lie from that of these samples, were
    /// periods wholly random. A period that varies less does better.
    pub fn margin_of_count(self) -> f64 {
        Z * (self.squares as f64).sqrt()
    }
}

/// The longer arm of Wilson's score interval with continuity correction. Unlike the normal
/// interval, it holds for few observations and for shares near 0 and 1.
fn margin(share: f64, count: f64, z: f64) -> f64 {
    // The interval is a little too short for so few, and Hoeffding's bound holds for any number.
    if count < 13.0 {
        let bound = (2.0 / (1.0 - CONFIDENCE)).ln() / (2.0 * count);
        return bound.sqrt().min(1.0);
    }
    // The longer arm points towards one half, and the interval is its own mirror image.
    let share = share.min(1.0 - share);
    let edge = (share + 0.5 / count).min(1.0);
    let arm = z * (count * edge * (1.0 - edge) + z * z / 4.0).sqrt();
    (count * edge + z * z / 2.0 + arm) / (count + z * z) - share
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overflows(count: u64, each: u64) -> Weight {
        Weight {
            samples: count * each,
            squares: count * each * each,
        }
    }

    #[test]
    fn margins_agree_with_the_published_intervals() {
        // The upper ends of the 95% intervals in Newcombe, Statistics in Medicine 17 (1998).
        for (part, all, upper) in [(81, 263, 0.3682), (15, 148, 0.1644), (0, 20, 0.2005)] {
            let share = f64::from(part) / f64::from(all);
            let end = share + margin(share, all.into(), 1.96);
            assert!((end - upper).abs() < 1e-4, "{part} of {all}: {end}");
        }
        assert_eq!(Weight::default().margin_of(Weight::default()), 1.0);
    }

    #[test]
    fn every_share_of_any_count_is_covered() {
        for all in (1..=20).chain([100, 400]) {
            for truth in (1..1000).step_by(3).map(|it| f64::from(it) / 1000.0) {
                let (mut covered, mut ways) = (0.0, 1.0);
                for part in 0..=all {
                    let margin = overflows(all, 1).margin_of(overflows(part, 1));
                    if (part as f64 / all as f64 - truth).abs() <= margin {
                        let misses = (all - part) as i32;
                        covered += ways * truth.powi(part as i32) * (1.0 - truth).powi(misses);
                    }
                    ways *= (all - part) as f64 / (part + 1) as f64;
                }
                assert!(covered >= CONFIDENCE, "{truth} of {all}: {covered}");
            }
        }
    }

    #[test]
    fn a_few_heavy_overflows_are_not_taken_for_many_light_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        // The function has one share while the period is short, and another once it is stretched.
        for (light, heavy) in [(0.5, 0.5), (0.0, 0.3), (0.9, 0.1), (0.02, 0.02)] {
            let phases = [(600, 1, light), (12, 256, heavy)];
            let truth = (600.0 * light + 3072.0 * heavy) / 3672.0;
            let is_covered = |_: &u32| {
                let [mut all, mut part] = [Weight::default(); 2];
                for (count, each, share) in phases {
                    let hits = (0..count).filter(|_| random.f64() < share).count();
                    all += overflows(count, each);
                    part += overflows(hits as u64, each);
                }
                (part.samples as f64 / all.samples as f64 - truth).abs() <= all.margin_of(part)
            };
            let covered = (0..1000).filter(is_covered).count();
            assert!(covered >= 985, "{light} then {heavy}: {covered}");
        }
    }
}
