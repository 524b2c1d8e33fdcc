//! The sentences of a plan that its text and Markdown forms share.

use std::collections::HashMap;

use serde_json::json;

use crate::cli::output::counted;
use crate::inspect::preview::{EntryChange, Preview, Subject};
use crate::inspect::schedule::{NodeUpdate, Schedule};
use crate::model::Action;

/// A list of nodes or waves is cut after this many.
const MAX_LISTED: usize = 12;

/// From this many on, Hosts that change in the same way share a section.
const MIN_GROUP: usize = 4;

/// The part of a plan for one pool or Host.
pub(super) struct Section<'a> {
    pub kind: &'static str,
    pub subject: &'a Subject,
    /// The other Hosts that change in the same way.
    alike: Vec<&'a str>,
}

/// Returns a section for each pool that changes, and for each Host or group of Hosts.
pub(super) fn sections(preview: &Preview) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    for pool in preview.pools.iter().filter(|pool| pool.changes_anything()) {
        sections.push(Section {
            kind: "pool",
            subject: pool,
            alike: Vec::new(),
        });
    }

    let hosts = preview.hosts.iter().filter(|host| host.changes_anything());
    let hosts: Vec<(&Subject, String)> = hosts.map(|host| (host, without_name(host))).collect();
    let mut groups: HashMap<&str, Vec<&str>> = HashMap::new();
    for (host, key) in &hosts {
        groups.entry(key).or_default().push(&host.name);
    }
    for (host, key) in &hosts {
        let group = &groups[key.as_str()];
        let alike = if group.len() < MIN_GROUP {
            Vec::new()
        } else if group[0] == host.name {
            group[1..].to_vec()
        } else {
            continue;
        };
        sections.push(Section {
            kind: "Host",
            subject: host,
            alike,
        });
    }
    sections
}

/// Returns what a plan shows of a Host, less its name and revisions, as a key to compare.
fn without_name(host: &Subject) -> String {
    let changes = json!(host.changes).to_string();
    let changes = changes.replace(&format!("\"Host {}\"", host.name), "");
    json!([host.action, host.cause, host.refusal, host.notes, changes]).to_string()
}

pub(super) fn sign(change: &EntryChange) -> char {
    match change.edit {
        "added" => '+',
        "removed" => '-',
        _ => '~',
    }
}

/// Returns the lines that follow the changes of a pool or a Host.
pub(super) fn notes(section: &Section<'_>) -> Vec<String> {
    let Section { subject, alike, .. } = section;
    let mut lines = Vec::new();
    if let Some(cause) = &subject.cause {
        lines.push(format!("{} because of {cause}", subject.action));
    }
    if let Some(refusal) = &subject.refusal {
        lines.push(format!("refused: {refusal}"));
    }
    lines.extend(subject.notes.iter().cloned());
    if let Some(schedule) = &subject.schedule {
        lines.extend(schedule_lines(schedule));
    }
    if !alike.is_empty() {
        let names = alike.join(", ");
        lines.push(format!("the same for {} more Hosts: {names}", alike.len()));
    }
    lines
}

fn schedule_lines(schedule: &Schedule) -> Vec<String> {
    let mut lines = vec![schedule_totals(schedule)];

    let waves = schedule.nodes.chunk_by(|node, next| node.wave == next.wave);
    lines.extend(cut_short(
        waves.map(wave_line),
        "more waves; -o json lists all",
    ));

    let blocked = schedule.nodes.iter().flat_map(|node| {
        node.blocked_by
            .iter()
            .map(|reason| format!("{}: {reason}", node.name))
    });
    lines.extend(cut_short(blocked, "more that are blocked"));

    let left_out = schedule.left_out.iter().map(|node| {
        let reason = node.blocked_by.as_deref().unwrap_or_default();
        format!("{} is not updated yet: {reason}", node.name)
    });
    lines.extend(cut_short(left_out, "more that are not updated yet"));
    lines
}

fn schedule_totals(schedule: &Schedule) -> String {
    let count = |action| {
        schedule
            .nodes
            .iter()
            .filter(|node| node.action == action)
            .count()
    };
    let unknown = count(None);
    let nodes = counted(schedule.nodes.len(), "node");
    let waves = counted(schedule.waves, "wave");
    let reboots = counted(count(Some(Action::Reboot)) + unknown, "reboot");
    let up_to = if unknown > 0 { "up to " } else { "" };
    format!("{nodes} in {waves}, with {up_to}{reboots}")
}

/// Describes one wave, which has at least one node.
fn wave_line(wave: &[NodeUpdate]) -> String {
    let nodes = wave.iter().map(|node| match node.action {
        Some(action) => format!("{} ({action})", node.name),
        None => format!("{} (unknown)", node.name),
    });
    format!(
        "wave {}: {}",
        wave[0].wave,
        cut_short(nodes, "more").join(", ")
    )
}

/// Returns the first items, and then one that counts the rest: "and 3 `what`".
fn cut_short(mut items: impl Iterator<Item = String>, what: &str) -> Vec<String> {
    let mut listed: Vec<String> = items.by_ref().take(MAX_LISTED).collect();
    let rest = items.count();
    if rest > 0 {
        listed.push(format!("and {rest} {what}"));
    }
    listed
}

/// Returns the one line that sums a plan up.
pub(super) fn summary(preview: &Preview) -> String {
    let subjects = preview.pools.iter().chain(&preview.hosts);
    let subjects = Vec::from_iter(subjects.filter(|subject| subject.changes_anything()));
    let Some(action) = subjects.iter().map(|subject| subject.action).max() else {
        return "No changes.".to_owned();
    };
    let count = |edit| {
        let changes = subjects.iter().flat_map(|subject| &subject.changes);
        changes.filter(|change| change.edit == edit).count()
    };
    let mut summary = format!(
        "Plan: {} to add, {} to change, {} to remove. Action: {action}.",
        count("added"),
        count("changed"),
        count("removed"),
    );
    if subjects.iter().any(|subject| subject.refusal.is_some()) {
        summary += " Running machines cannot apply all of it.";
    }
    summary
}
