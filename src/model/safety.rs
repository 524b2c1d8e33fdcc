//! What keeps a bad config from spreading: checks, a canary, and the times at which machines may be disturbed.
//!
//! It is part of a pool's conduct, and so of a stored format.

use std::fmt;

use jiff::civil::{Time, Weekday};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

/// A server may take ten minutes to boot, and it may be the cluster's only API server. This allows twice that.
const TRIAL_SECONDS: u32 = 1200;
const CHECK_SECONDS: u32 = 60;
const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutGuards {
    pub checks: Vec<Check>,
    pub trial_seconds: Option<u32>,
    pub canary: Option<Canary>,
    pub on_failure: Option<OnFailure>,
    pub windows: Vec<Window>,
    pub one_zone_at_a_time: bool,
}

/// It has a unit or a command.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Check {
    pub unit: Option<String>,
    pub exec: Vec<String>,
    pub timeout_seconds: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Canary {
    pub nodes: usize,
    pub soak_seconds: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OnFailure {
    Halt,
    Revert,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Window {
    /// Those on which it opens. With none, every day.
    pub days: Vec<String>,
    pub start: String,
    pub minutes: u32,
    /// Unset, UTC.
    pub time_zone: Option<String>,
}

impl RolloutGuards {
    /// Whether every update is on trial, and a failed one stops the pool.
    ///
    /// In any other pool, only an update that could cut a node off is on trial, and only for contact.
    pub fn has_checks(&self) -> bool {
        let sets_a_trial = self.trial_seconds.is_some_and(|seconds| seconds > 0);
        !self.checks.is_empty()
            || sets_a_trial
            || self.canary.is_some()
            || self.on_failure.is_some()
    }

    /// Whether a node rolls back if it cannot reach its server after an update. `trialSeconds: 0` turns that off.
    pub fn requires_contact(&self) -> bool {
        self.trial_seconds != Some(0)
    }

    /// With `trialSeconds: 0`, the services and checks of a guarded pool still have the default time.
    pub fn trial_seconds(&self) -> u32 {
        self.trial_seconds
            .filter(|seconds| *seconds > 0)
            .unwrap_or(TRIAL_SECONDS)
    }

    /// The next opening. None inside a window, and for a pool that has none.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        let not_over = self
            .windows
            .iter()
            .map(|window| window.opening_not_over_at(now).unwrap_or(Timestamp::MAX));
        not_over.min().filter(|opening| *opening > now)
    }
}

impl Check {
    pub fn timeout(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.timeout_seconds.unwrap_or(CHECK_SECONDS).into())
    }
}

/// Without a command's arguments, which may hold a secret.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}",
            self.unit
                .as_ref()
                .or(self.exec.first())
                .map_or("", String::as_str)
                .escape_debug()
        )
    }
}

impl Window {
    /// By its name, or the first three letters of that.
    pub fn day(name: &str) -> Option<Weekday> {
        let is_it =
            |day: &&str| name.eq_ignore_ascii_case(day) || name.eq_ignore_ascii_case(&day[..3]);
        Weekday::from_monday_zero_offset(i8::try_from(DAYS.iter().position(is_it)?).ok()?).ok()
    }

    pub fn start(&self) -> Option<Time> {
        let (hour, minute) = self
            .start
            .split_once(':')
            .filter(|(_, minute)| minute.len() == 2)?;
        Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
    }

    /// From the program's own copy of the zones, so that every component agrees and an empty image will do.
    pub fn zone(&self) -> Option<TimeZone> {
        self.time_zone.as_ref().map_or(Some(TimeZone::UTC), |name| {
            TimeZoneDatabase::bundled().get(name).ok()
        })
    }

    /// A time that the clocks skip is taken as that much later, and one that they repeat as its first.
    fn opening_not_over_at(&self, now: Timestamp) -> Option<Timestamp> {
        let zone = self.zone()?;
        let start = self.start()?;
        let first = zone.to_datetime(now).date().checked_sub(8.days()).ok()?;
        let dates = first.series(1.day()).take(17);
        let dates = dates.filter(|date| {
            self.days.is_empty()
                || self
                    .days
                    .iter()
                    .any(|it| Self::day(it) == Some(date.weekday()))
        });
        let mut openings = dates.filter_map(|date| zone.to_timestamp(date.to_datetime(start)).ok());
        openings.find(|opening| {
            now.duration_since(*opening) < SignedDuration::from_mins(self.minutes.into())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are those of Berlin, with their offset.
    fn next_opening(day: &str, start: &str, minutes: u32, now: &str) -> Option<String> {
        let window = Window {
            days: vec![day.into()],
            start: start.into(),
            minutes,
            time_zone: Some("Europe/Berlin".into()),
        };
        let zone = window.zone().unwrap();
        let safety = RolloutGuards {
            windows: vec![window],
            ..RolloutGuards::default()
        };
        Some(
            safety
                .closed_until(now.parse().unwrap())?
                .to_zoned(zone)
                .strftime("%F %R%:z")
                .to_string(),
        )
    }

    #[test]
    fn a_window_goes_on_past_midnight_and_belongs_to_the_day_on_which_it_opens() {
        for (now, opening) in [
            ("2026-01-10 23:30+01", None),
            ("2026-01-11 01:00+01", None),
            ("2026-01-10 22:00+01", None),
            ("2026-01-10 01:00+01", Some("2026-01-10 22:00+01:00")),
            ("2026-01-11 04:00+01", Some("2026-01-17 22:00+01:00")),
            ("2026-01-11 23:30+01", Some("2026-01-17 22:00+01:00")),
            ("2026-07-11 21:30+02", Some("2026-07-11 22:00+02:00")),
        ] {
            assert_eq!(
                next_opening("Sat", "22:00", 360, now).as_deref(),
                opening,
                "{now}"
            );
        }
        assert_eq!(
            RolloutGuards::default().closed_until(Timestamp::UNIX_EPOCH),
            None
        );
    }

    #[test]
    fn a_window_opens_once_on_the_nights_when_the_clocks_change() {
        for (now, opening) in [
            ("2026-03-29 01:59+01", Some("2026-03-29 03:30+02:00")),
            ("2026-03-29 03:45+02", None),
            ("2026-03-29 04:00+02", Some("2026-04-05 02:30+02:00")),
            ("2026-10-25 02:45+02", None),
            ("2026-10-25 02:45+01", Some("2026-11-01 02:30+01:00")),
        ] {
            assert_eq!(
                next_opening("sunday", "2:30", 30, now).as_deref(),
                opening,
                "{now}"
            );
        }
    }
}
