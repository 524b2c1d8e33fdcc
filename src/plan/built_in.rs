//! The changes that are known to need less than a reboot. `docs/disruption.md` lists them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use toml::{Table, Value};

use super::DisruptionRules;
use super::difference::text_at;
use crate::model::Action::{self, Reload, Restart};
use crate::model::UnitOp::{self, Run, TryReload, TryRestart};
use crate::model::{AGENT_PATH, Rule, RuleTarget, UnitJob};

const REGISTRIES: &str = "/etc/containers/registries.conf";
const SYSCTL: [&str; 2] = ["/etc/sysctl.conf", "/etc/sysctl.d"];
/// The runtimes read the trusted CAs once, at their start.
const RUNTIMES: [(UnitOp, &str); 2] = [
    (TryRestart, "crio.service"),
    (TryRestart, "containerd.service"),
];

type Row = (
    &'static [&'static str],
    Action,
    &'static [(UnitOp, &'static str)],
);

pub(super) const GREETINGS: &[&str] = &[
    "/etc/motd",
    "/etc/motd.d",
    "/etc/issue",
    "/etc/issue.d",
    "/etc/issue.net",
];
pub(super) const SSH_DIRECTORIES: &[&str] = &[
    "/root/.ssh",
    "/home/*/.ssh",
    "/var/home/*/.ssh",
    "/var/roothome/.ssh",
];

const PATHS: [Row; 14] = [
    (&[AGENT_PATH], Action::None, &[]),
    (
        &["/var/lib/kubelet/config.json", "/etc/nmstate/openshift"],
        Action::None,
        &[],
    ),
    (GREETINGS, Action::None, &[]),
    (SSH_DIRECTORIES, Action::None, &[]),
    (
        &[
            REGISTRIES,
            "/etc/containers/policy.json",
            "/etc/containers/registries.d",
            "/etc/crio/policies",
            "/etc/machine-config-daemon/no-reboot/containers-gpg.pub",
        ],
        Reload,
        &[(TryReload, "crio.service")],
    ),
    (
        &["/etc/kubernetes/credential-providers"],
        Restart,
        &[(TryRestart, "kubelet.service")],
    ),
    (
        &["/etc/chrony.conf", "/etc/chrony.d"],
        Restart,
        &[(TryRestart, "chronyd.service")],
    ),
    (&["/etc/chrony"], Restart, &[(TryRestart, "chrony.service")]),
    (
        &SYSCTL,
        Restart,
        &[(UnitOp::Restart, "systemd-sysctl.service")],
    ),
    (
        &["/etc/systemd/journald.conf", "/etc/systemd/journald.conf.d"],
        Restart,
        // Only the flush moves the journal from memory to the disk.
        &[
            (TryRestart, "systemd-journald.service"),
            (TryRestart, "systemd-journal-flush.service"),
        ],
    ),
    (
        &["/var/log/journal"],
        Restart,
        &[(TryRestart, "systemd-journal-flush.service")],
    ),
    (
        &["/etc/pki/ca-trust/source"],
        Restart,
        &[(Run, "update-ca-trust"), RUNTIMES[0], RUNTIMES[1]],
    ),
    (
        &[
            "/usr/local/share/ca-certificates",
            "/etc/ca-certificates.conf",
        ],
        Restart,
        &[(Run, "update-ca-certificates"), RUNTIMES[0], RUNTIMES[1]],
    ),
    (
        &["/etc/zincati/config.d"],
        Restart,
        &[(TryRestart, "zincati.service")],
    ),
];

pub(super) static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let of_paths = PATHS.iter().flat_map(|(paths, action, jobs)| {
        paths.iter().map(|path| Rule {
            subject: RuleTarget::Path((*path).to_owned()),
            action: *action,
            jobs: jobs
                .iter()
                .map(|(verb, name)| UnitJob::new(*verb, name))
                .collect(),
        })
    });
    of_paths
        .chain([Rule {
            subject: RuleTarget::Accounts,
            action: Action::None,
            jobs: Vec::new(),
        }])
        .collect()
});

/// An edit for which the path's rule is not enough.
pub(super) fn exception(
    path: &str,
    pricing: DisruptionRules<'_>,
) -> Option<(Action, &'static str)> {
    let DisruptionRules {
        old,
        new,
        conduct,
        contents,
    } = pricing;
    if path == REGISTRIES {
        let table = |config| text_at(config?, path, contents)?.parse::<Table>().ok();
        let is_safe = table(old)
            .zip(table(Some(new)))
            .is_some_and(|(old, new)| only_adds_sources(old, new));
        return (!is_safe).then_some((
            Action::Drain,
            "running pods may have images that this edit no longer allows",
        ));
    }
    if !is_sysctl(path) {
        return None;
    }
    let keys = |config, path: &str| {
        text_at(config, path, contents)
            .map(|text| sysctl_keys(&text))
            .unwrap_or_default()
    };
    let mut dropped = keys(old?, path);
    for other in new
        .paths
        .range(SYSCTL[0].to_owned()..)
        .map(|(path, _)| path)
        .take_while(|it| it.starts_with("/etc/sysctl."))
    {
        if !dropped.is_empty() {
            dropped = &dropped - &keys(new, other);
        }
    }
    (!dropped.is_empty()).then_some((
        conduct.otherwise,
        "a sysctl that is no longer set keeps its value until a reboot",
    ))
}

/// The same, for any edit of a path.
pub(crate) fn caveat(path: &str) -> Option<&'static str> {
    let of_registries = (path == REGISTRIES)
        .then_some("an edit that may change what an image's name means drains the node");
    of_registries
        .or(is_sysctl(path).then_some("dropping a key costs what a path with no rule does"))
}

fn is_sysctl(path: &str) -> bool {
    SYSCTL.iter().any(|place| path.starts_with(place))
}

fn sysctl_keys(text: &str) -> BTreeSet<String> {
    let settings = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']));
    settings
        .filter_map(|line| {
            Some(
                line.split_once('=')?
                    .0
                    .trim()
                    .trim_start_matches('-')
                    .replace('/', "."),
            )
        })
        .collect()
}

/// Search registries were appended, or mirrors added that serve digests alone; so each name means the same image.
fn only_adds_sources(mut old: Table, mut new: Table) -> bool {
    let take = |table: &mut Table, key| {
        table
            .remove(key)
            .and_then(|list| list.as_array().cloned())
            .unwrap_or_default()
    };
    let [old_search, new_search] =
        [&mut old, &mut new].map(|table| take(table, "unqualified-search-registries"));
    let [old_registries, new_registries] = [&mut old, &mut new].map(|table| {
        let registries = take(table, "registry")
            .into_iter()
            .filter_map(|registry| registry.as_table().cloned());
        registries.collect::<Vec<_>>()
    });
    let name = |registry: &Table| {
        let text = |key| {
            registry
                .get(key)
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        text("prefix").or_else(|| text("location"))
    };
    let is_safe = |registry: &Table| {
        let mut after = registry.clone();
        let known = old_registries
            .iter()
            .find(|known| name(known) == name(registry));
        let mut before = known.cloned().unwrap_or_default();
        let old_mirrors = take(&mut before, "mirror");
        let new_mirrors = take(&mut after, "mirror");
        let all_by_digest = after.get("mirror-by-digest-only") == Some(&Value::Boolean(true));
        let is_by_digest = |mirror: &Value| {
            all_by_digest
                || mirror.get("pull-from-mirror").and_then(Value::as_str) == Some("digest-only")
        };
        let is_plain = |(key, value): (&String, &Value)| match key.as_str() {
            "prefix" | "mirror-by-digest-only" => true,
            "location" => value.as_str().map(str::to_owned) == name(registry),
            _ => *value == Value::Boolean(false),
        };
        (if known.is_some() {
            before == after
        } else {
            after.iter().all(is_plain)
        }) && old_mirrors
            .iter()
            .all(|mirror| new_mirrors.contains(mirror))
            && new_mirrors
                .iter()
                .all(|mirror| old_mirrors.contains(mirror) || is_by_digest(mirror))
    };
    old == new
        && new_search.starts_with(&old_search)
        && old_registries.iter().all(|known| {
            new_registries
                .iter()
                .any(|registry| name(registry) == name(known))
        })
        && new_registries.iter().all(is_safe)
}
