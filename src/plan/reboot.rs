//! Whether a machine that needs a reboot may have it now.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Strategy, UpdatePolicy};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Now,
    /// The least interval since the last one ends then.
    NotBefore(Timestamp),
    ByHand,
}

/// `last` is the last reboot that an agent made.
pub(crate) fn verdict(
    conduct: &UpdatePolicy,
    last: Option<Timestamp>,
    is_forced: bool,
    now: Timestamp,
) -> Verdict {
    let interval = SignedDuration::from_secs(conduct.min_interval_seconds.into());
    // A record from the future was made by a wrong clock, and must not hold the machine for years.
    let earliest = last
        .filter(|last| *last <= now)
        .and_then(|last| last.checked_add(interval).ok());
    match (conduct.strategy, earliest) {
        _ if is_forced => Verdict::Now,
        (Strategy::Never, _) => Verdict::ByHand,
        (Strategy::IfRequired, Some(earliest)) if now < earliest => Verdict::NotBefore(earliest),
        (Strategy::IfRequired, _) => Verdict::Now,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strategy_and_interval_hold_a_reboot_unless_it_is_forced() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let spaced = UpdatePolicy {
            min_interval_seconds: 100,
            ..UpdatePolicy::default()
        };
        let never = UpdatePolicy {
            strategy: Strategy::Never,
            ..UpdatePolicy::default()
        };
        for (conduct, last, is_forced, expected) in [
            (&spaced, None, false, Verdict::Now),
            (&spaced, Some(950), false, Verdict::NotBefore(at(1050))),
            (&spaced, Some(950), true, Verdict::Now),
            (&spaced, Some(900), false, Verdict::Now),
            (&spaced, Some(99_999), false, Verdict::Now),
            (&never, None, false, Verdict::ByHand),
            (&never, None, true, Verdict::Now),
        ] {
            assert_eq!(
                verdict(conduct, last.map(at), is_forced, at(1000)),
                expected
            );
        }
    }
}
