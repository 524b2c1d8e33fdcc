//! The guards that keep a bad config from spreading: health checks, a canary, and maintenance
//! windows.
//!
//! They are part of a pool's update policy, which machines store. So their JSON is a stored format.

use std::fmt;
use std::time::Duration;

use jiff::civil::{Time, Weekday};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

/// A server may take ten minutes to boot, and may be the only API server. This allows twice that.
const DEFAULT_TRIAL_SECONDS: u32 = 1200;
const DEFAULT_CHECK_SECONDS: u32 = 60;
const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// A pool's guards, as its PoolPolicy sets them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RolloutGuards {
    pub checks: Vec<Check>,
    /// How long an updated node has to prove that it is healthy, before it rolls back.
    pub trial_seconds: Option<u32>,
    pub canary: Option<Canary>,
    pub on_failure: Option<OnFailure>,
    pub windows: Vec<Window>,
    pub one_zone_at_a_time: bool,
}

/// A health check after an update. It has either a unit that must be active, or a command that must
/// succeed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Check {
    pub unit: Option<String>,
    pub exec: Vec<String>,
    pub timeout_seconds: Option<u32>,
}

/// How many nodes are updated first, and how long they must stay healthy before the others follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Canary {
    pub nodes: usize,
    pub soak_seconds: u32,
}

/// What a pool does when an update fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OnFailure {
    Halt,
    Revert,
}

/// A maintenance window: a recurring time during which machines may be disrupted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Window {
    /// The weekdays on which the window opens. An empty list means every day.
    pub days: Vec<String>,
    /// The local time at which the window opens, as `HH:MM`.
    pub start: String,
    pub minutes: u32,
    /// The name of a time zone. `None` means UTC.
    pub time_zone: Option<String>,
}

impl RolloutGuards {
    /// Whether every update is on trial, and a failed one stops the pool.
    ///
    /// Otherwise only an update that could cut a node off is on trial, and the only test is whether
    /// the node regains contact.
    pub fn has_checks(&self) -> bool {
        let sets_a_trial = self.trial_seconds.is_some_and(|seconds| seconds > 0);
        !self.checks.is_empty()
            || sets_a_trial
            || self.canary.is_some()
            || self.on_failure.is_some()
    }

    /// Whether a node rolls back if it cannot reach its server after an update. `trialSeconds: 0`
    /// turns that off.
    pub fn requires_contact(&self) -> bool {
        self.trial_seconds != Some(0)
    }

    /// Returns the length of a trial. With `trialSeconds: 0`, services and checks still get the
    /// default time.
    pub fn trial_seconds(&self) -> u32 {
        self.trial_seconds
            .filter(|seconds| *seconds > 0)
            .unwrap_or(DEFAULT_TRIAL_SECONDS)
    }

    /// Returns when the next window opens. Returns `None` if one is open now, or if there are no
    /// windows.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        let earliest_opening = self
            .windows
            .iter()
            .map(|window| {
                window
                    .current_or_next_opening(now)
                    .unwrap_or(Timestamp::MAX)
            })
            .min()?;
        (earliest_opening > now).then_some(earliest_opening)
    }
}

impl Check {
    pub fn timeout(&self) -> Duration {
        let seconds = self.timeout_seconds.unwrap_or(DEFAULT_CHECK_SECONDS);
        Duration::from_secs(seconds.into())
    }
}

/// Prints the unit or the program. A command's arguments are left out, since they may contain a
/// secret.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.unit.as_ref().or(self.exec.first());
        write!(f, "{}", name.map_or("", String::as_str).escape_debug())
    }
}

impl Window {
    /// Parses a weekday's name, or its first three letters.
    pub fn day(name: &str) -> Option<Weekday> {
        let days_since_monday = DAYS.iter().position(|day| {
            name.eq_ignore_ascii_case(day) || name.eq_ignore_ascii_case(&day[..3])
        })?;
        Weekday::from_monday_zero_offset(days_since_monday as i8).ok()
    }

    /// Parses the opening time.
    pub fn start(&self) -> Option<Time> {
        let (hour, minute) = self.start.split_once(':')?;
        if minute.len() != 2 {
            return None;
        }
        Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
    }

    /// Looks up the time zone in the database that is built into this program. That way every
    /// component agrees, and the container image needs no zone files.
    pub fn zone(&self) -> Option<TimeZone> {
        match &self.time_zone {
            Some(name) => TimeZoneDatabase::bundled().get(name).ok(),
            None => Some(TimeZone::UTC),
        }
    }

    /// Returns when the window opened, if it is open now, or else when it opens next.
    ///
    /// If the clocks skip the opening time, the window opens that much later. If they repeat it, the
    /// window opens the first time.
    fn current_or_next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        let zone = self.zone()?;
        let start = self.start()?;
        let length = SignedDuration::from_mins(self.minutes.into());
        // The search runs from eight days before today to eight days after.
        let first_date = zone.to_datetime(now).date().checked_sub(8.days()).ok()?;
        first_date
            .series(1.day())
            .take(17)
            .filter(|date| self.opens_on(date.weekday()))
            .filter_map(|date| zone.to_timestamp(date.to_datetime(start)).ok())
            .find(|opening| now.duration_since(*opening) < length)
    }

    fn opens_on(&self, weekday: Weekday) -> bool {
        self.days.is_empty()
            || self
                .days
                .iter()
                .any(|name| Self::day(name) == Some(weekday))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns when a window in Berlin next opens, as a local time with its offset.
    fn next_opening(day: &str, start: &str, minutes: u32, now: &str) -> Option<String> {
        let window = Window {
            days: vec![day.into()],
            start: start.into(),
            minutes,
            time_zone: Some("Europe/Berlin".into()),
        };
        let zone = window.zone().unwrap();
        let guards = RolloutGuards {
            windows: vec![window],
            ..RolloutGuards::default()
        };
        let opening = guards.closed_until(now.parse().unwrap())?;
        Some(opening.to_zoned(zone).strftime("%F %R%:z").to_string())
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
