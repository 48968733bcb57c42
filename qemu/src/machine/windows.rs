//! Chooses the events that are sampled: one in each window of one period.

use crate::random::split_mix;

pub struct Windows {
    period: u64,
    /// The state of the generator, or `None` to take each window's last event.
    random: Option<u64>,
    /// The number of the last event in the window of `due`.
    end: u64,
    /// The number of the next event to be sampled, counted from 1.
    due: u64,
}

impl Windows {
    /// With a period of 0 no event is ever due. One `seed` always gives the same events.
    pub fn new(period: u64, seed: Option<u64>) -> Self {
        let mut windows = Self {
            period,
            random: seed,
            end: 0,
            due: u64::MAX,
        };
        if period != 0 {
            windows.advance();
        }
        windows
    }

    pub fn due(&self) -> u64 {
        self.due
    }

    /// Goes on to the next window.
    pub fn advance(&mut self) {
        self.end += self.period;
        self.due = self.end - self.random.as_mut().map_or(0, split_mix) % self.period;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_has_one_sample_and_each_place_its_share() {
        let (mut random, mut last) = (Windows::new(4, Some(0)), Windows::new(4, None));
        let mut places = [0_u32; 4];
        for window in 0..40_000 {
            assert_eq!(last.due(), 4 * window + 4);
            places[(random.due() - 1 - 4 * window) as usize] += 1;
            random.advance();
            last.advance();
        }
        assert!(places.iter().all(|it| it.abs_diff(10_000) < 400));
    }
}
