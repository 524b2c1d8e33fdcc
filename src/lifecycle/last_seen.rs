//! The list of machines that the server has seen lately.
//!
//! Anyone on the network can make up a machine, so the list is bounded.

use std::collections::HashSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::report::Running;
use crate::model::Identifier;

/// The list keeps this many Hosts, and as many other machines. `docs/reference.md` states this.
const MAX_MACHINES: usize = 1000;
/// The list is stored in a ConfigMap, which takes at most 1 MiB.
const MAX_BYTES: usize = 900_000;

/// A machine's latest request to the server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastSeen {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// `identifiers`, `hostname`, `pool` and `running` are set only for a machine that has no Host.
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

/// What the machine asked for or sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Step {
    /// It fetched its iPXE script.
    Script,
    /// It fetched its Ignition config.
    Config,
    /// It sent a report.
    Report,
}

impl LastSeen {
    /// A text that is the same for all records of one machine.
    fn machine_key(&self) -> String {
        if let Some(host) = &self.host {
            return host.clone();
        }
        if let Some(identifier) = self.identifiers.first() {
            return identifier.canonical().to_string();
        }
        let hostname = self.hostname.as_deref().unwrap_or_default();
        format!("{} {hostname}", self.address)
    }
}

/// Adds records to the list. `newer` is in the order of arrival.
///
/// The result has each machine once, the latest first, and is cut to the limits.
pub(crate) fn merge(older: Vec<LastSeen>, newer: &[LastSeen]) -> Vec<LastSeen> {
    let mut records: Vec<LastSeen> = newer.iter().rev().cloned().chain(older).collect();
    records.sort_by_key(|record| std::cmp::Reverse(record.at));
    let mut machines = HashSet::new();
    let mut host_count = 0;
    let mut unknown_count = 0;
    let mut bytes = 0;
    records.retain(|record| {
        let count = match record.host {
            Some(_) => &mut host_count,
            None => &mut unknown_count,
        };
        if *count == MAX_MACHINES || !machines.insert(record.machine_key()) {
            return false;
        }
        *count += 1;
        bytes += serde_json::to_string(record).map_or(0, |json| json.len() + 1);
        bytes <= MAX_BYTES
    });
    records
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_unknown_machines_is_cut_to_the_latest_and_evicts_no_host() {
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
        let kept = merge(vec![seen(0)], &(1..4000).map(seen).collect::<Vec<_>>());
        assert_eq!(kept.len(), MAX_MACHINES + 1);
        assert_eq!(kept[0], seen(3999));
        assert_eq!(kept[MAX_MACHINES - 1], seen(3000));
        assert_eq!(kept[MAX_MACHINES], seen(0));
    }
}
