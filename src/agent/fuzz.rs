//! The agent's parsers, for `fuzz/run`. Nothing here touches a machine.

use super::desired::install::{Install, preset};
use super::state::{Journal, State};
use super::update::describe::in_words;
use super::update::prepare::ordered;

pub(crate) fn unit(text: &str) {
    let mut install = Install::default();
    install.read(text);
    for name in ["a.service", "a@.service", "a@b.socket"] {
        _ = (install.links(name), install.also(name), preset(text, name));
    }
}

/// What opens is the same once it has been written again.
pub(crate) fn journal(bytes: &[u8]) {
    if let Ok(state) = serde_json::from_slice::<State>(bytes) {
        _ = state
            .ledger
            .revision
            .as_ref()
            .map(|revision| revision.declared());
        _ = state.conduct.safety.closed_until(jiff::Timestamp::now());
    }
    let Ok(journal) = serde_json::from_slice::<Journal>(bytes) else {
        return;
    };
    let again =
        serde_json::to_vec(&journal).and_then(|json| serde_json::from_slice::<Journal>(&json));
    assert!(again.is_ok_and(|again| again.steps == journal.steps && again.trial == journal.trial));
    _ = journal
        .next
        .revision
        .as_ref()
        .map(|revision| revision.declared());
    let commands = journal.system.unwrap_or_default().commands;
    let jobs = ordered(journal.jobs, &journal.steps);
    in_words(
        &journal.steps,
        &journal.next.holdings.paths,
        &journal.lines,
        &commands,
        &jobs,
    );
}
