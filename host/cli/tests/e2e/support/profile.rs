//! What `report` says about a recording.

use serde_json::Value;

use super::{Sandbox, assert_near};

/// The JSON report of a recording.
pub struct Report(pub Value);

impl Report {
    #[track_caller]
    pub fn of(sandbox: &Sandbox, arguments: &str) -> Self {
        Self(
            sandbox
                .run(&format!("report --json {arguments}"))
                .succeeds()
                .json(),
        )
    }

    /// The first event's samples.
    pub fn samples(&self) -> f64 {
        self.0["events"][0]["samples"].as_f64().unwrap()
    }

    /// Those taken in `function` itself.
    #[track_caller]
    pub fn own(&self, function: &str) -> f64 {
        let functions = self.0["events"][0]["functions"].as_array().unwrap();
        match functions.iter().find(|row| row["name"] == function) {
            Some(row) => row["self"].as_f64().unwrap(),
            None => panic!("no {function} in {}", self.0),
        }
    }

    /// Asserts the known answer of `split`.
    #[track_caller]
    pub fn assert_split(&self, points: f64) {
        let (big, small) = (self.own("three_quarters"), self.own("one_quarter"));
        assert_near(
            "the share of three_quarters",
            100.0 * big / (big + small),
            75.0,
            points,
        );
    }

    #[track_caller]
    pub fn assert_whole(&self) {
        assert_eq!(
            (&self.0["lost"], &self.0["damaged_frames"]),
            (&0.into(), &0.into())
        );
    }
}
