//! Decides whether a node that needs a reboot may reboot now, under its pool's reboot settings.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Strategy, UpdatePolicy};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RebootDecision {
    Now,
    /// The minimum interval since the last reboot ends at this time.
    NotBefore(Timestamp),
    /// The strategy is `Never`, so an administrator has to reboot the node.
    Manual,
}

/// Returns when the node may reboot. `last_reboot` is the last one that its agent started.
pub(crate) fn check_strategy(
    policy: &UpdatePolicy,
    last_reboot: Option<Timestamp>,
    is_forced: bool,
    now: Timestamp,
) -> RebootDecision {
    if is_forced {
        return RebootDecision::Now;
    }
    let interval = SignedDuration::from_secs(policy.min_interval_seconds.into());
    // A time in the future was recorded by a wrong clock, and must not block reboots for years.
    let earliest = last_reboot
        .filter(|last_reboot| *last_reboot <= now)
        .and_then(|last_reboot| last_reboot.checked_add(interval).ok());
    match (policy.strategy, earliest) {
        (Strategy::Never, _) => RebootDecision::Manual,
        (Strategy::IfRequired, Some(earliest)) if now < earliest => {
            RebootDecision::NotBefore(earliest)
        }
        (Strategy::IfRequired, _) => RebootDecision::Now,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strategy_and_interval_delay_a_reboot_unless_it_is_forced() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let spaced = UpdatePolicy {
            min_interval_seconds: 100,
            ..UpdatePolicy::default()
        };
        let never = UpdatePolicy {
            strategy: Strategy::Never,
            ..UpdatePolicy::default()
        };
        for (policy, last, is_forced, expected) in [
            (&spaced, None, false, RebootDecision::Now),
            (
                &spaced,
                Some(950),
                false,
                RebootDecision::NotBefore(at(1050)),
            ),
            (&spaced, Some(950), true, RebootDecision::Now),
            (&spaced, Some(900), false, RebootDecision::Now),
            (&spaced, Some(99_999), false, RebootDecision::Now),
            (&never, None, false, RebootDecision::Manual),
            (&never, None, true, RebootDecision::Now),
        ] {
            assert_eq!(
                check_strategy(policy, last.map(at), is_forced, at(1000)),
                expected
            );
        }
    }
}
