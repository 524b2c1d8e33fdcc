//! Fuzz targets for the agent's parsers, run by `fuzz/run`. Nothing here touches a machine.

use super::desired::install::{Install, preset};
use super::state::{Journal, State};
use super::update::describe::describe_steps;
use super::update::jobs;

/// Reads `text` as a unit's `[Install]` section and as a preset file.
pub(crate) fn unit(text: &str) {
    let mut install = Install::default();
    install.read(text);
    for name in ["a.service", "a@.service", "a@b.socket"] {
        _ = install.links(name);
        _ = install.also(name);
        _ = preset(text, name);
    }
}

/// Reads `bytes` as a state and as a journal. A journal that parses must survive a round trip.
pub(crate) fn journal(bytes: &[u8]) {
    if let Ok(state) = serde_json::from_slice::<State>(bytes) {
        if let Some(revision) = &state.applied.revision {
            _ = revision.desired_state();
        }
        _ = state.policy.guards.closed_until(jiff::Timestamp::now());
    }
    let Ok(journal) = serde_json::from_slice::<Journal>(bytes) else {
        return;
    };
    let json = serde_json::to_vec(&journal).expect("a journal can be written");
    let reread: Journal = serde_json::from_slice(&json).expect("a written journal can be read");
    assert_eq!(reread.steps, journal.steps);
    assert_eq!(reread.trial, journal.trial);
    if let Some(revision) = &journal.next.revision {
        _ = revision.desired_state();
    }
    let commands = journal.system.unwrap_or_default().commands;
    let jobs = jobs::merge_and_sort(journal.jobs, &journal.steps);
    describe_steps(
        &journal.steps,
        &journal.next.managed.paths,
        &journal.lines,
        &commands,
        &jobs,
    );
}
