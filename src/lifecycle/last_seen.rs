//! The machines that have been seen lately. Anyone on the network can make one up, so the list is bounded.

use std::collections::HashSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::Running;
use crate::model::Identifier;

/// Of Hosts, and of machines that have none; each. `docs/reference.md` states it.
const KEPT: usize = 1000;
/// A ConfigMap takes 1 MiB.
const MAX_BYTES: usize = 900_000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastSeen {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// This and the next three are only for a machine that has no Host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identifiers: Vec<Identifier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running: Option<Running>,
    pub step: Step,
    pub address: IpAddr,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Step {
    Script,
    Config,
    Report,
}

impl LastSeen {
    fn machine(&self) -> String {
        let identifier = || self.identifiers.first().map(Identifier::to_string);
        let nameless = || {
            format!(
                "{} {}",
                self.address,
                self.hostname.as_deref().unwrap_or_default()
            )
        };
        self.host
            .clone()
            .or_else(identifier)
            .unwrap_or_else(nameless)
    }
}

/// Each machine once, the latest first. `newer` is in the order of its arrival.
pub(crate) fn merged(older: Vec<LastSeen>, newer: &[LastSeen]) -> Vec<LastSeen> {
    let mut all: Vec<LastSeen> = newer.iter().rev().cloned().chain(older).collect();
    all.sort_by_key(|sighting| std::cmp::Reverse(sighting.at));
    let mut seen = HashSet::new();
    let mut counts = [0, 0];
    let mut bytes = 0;
    all.retain(|sighting| {
        let count = &mut counts[usize::from(sighting.host.is_some())];
        if *count == KEPT || !seen.insert(sighting.machine()) {
            return false;
        }
        *count += 1;
        bytes += serde_json::to_string(sighting).map_or(0, |json| json.len() + 1);
        bytes <= MAX_BYTES
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_strangers_is_cut_to_the_latest_and_pushes_no_host_out() {
        let seen = |number: i64| LastSeen {
            host: (number == 0).then(|| "worker-7".to_owned()),
            identifiers: vec![Identifier::Serial((number % 1500).to_string())],
            hostname: None,
            pool: None,
            running: None,
            step: Step::Script,
            address: [192, 0, 2, 1].into(),
            at: Timestamp::from_second(number).unwrap(),
        };
        let kept = merged(vec![seen(0)], &(1..4000).map(seen).collect::<Vec<_>>());
        assert_eq!(
            (kept.len(), &kept[0], &kept[KEPT - 1], &kept[KEPT]),
            (KEPT + 1, &seen(3999), &seen(3000), &seen(0))
        );
    }
}
