//! Which config set each field of an entry, which it overrode, and what a change to it costs.

use std::sync::Arc;

use serde::Serialize;

use crate::document::{nearest, quoted};
use crate::ignition::{Entry, UNIT_DIRECTORY};
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Action, Config, Diagnostic, Diagnostics, Overlap, Rendered};
use crate::plan::declared::Revision;
use crate::plan::fields::{self, Fields};
use crate::plan::{self, DisruptionRules, Edit};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    pub kind: &'static str,
    pub entry: String,
    /// In the order in which they merge.
    pub configs: Vec<Setter>,
    pub fields: Vec<Field>,
    /// None for what running machines cannot take.
    pub action: Option<Action>,
    pub reason: String,
    pub jobs: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Setter {
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Field {
    pub name: String,
    pub value: String,
    /// Several for a list that configs add to, and none for a default.
    pub set_by: Vec<String>,
    pub overrode: Vec<String>,
}

/// Of every entry that goes by this name; a unit comes with its drop-ins.
pub(crate) fn explain(
    inventory: &LoadedManifests,
    pool: &str,
    host: Option<&str>,
    name: &str,
) -> Result<Vec<Explanation>, Diagnostics> {
    let manifests = &inventory.manifests;
    let of_pool = inventory.render_sound(pool)?;
    let mut configs: Vec<Arc<Config>> = manifests
        .pools()
        .filter(|it| it.name() == pool)
        .flat_map(|pool| manifests.selected_by(pool))
        .collect();
    let rendered = host.map_or(Ok(of_pool), |host| inventory.render_host(manifests, host))?;
    configs.extend(host.and_then(|host| Some(inventory.hosts.all.get(host)?.part.config.clone())));
    let mut entries: Vec<&Entry> = configs
        .iter()
        .flat_map(|config| &config.entries)
        .map(|(entry, _)| entry)
        .collect();
    entries.sort();
    entries.dedup();

    let unit = name
        .strip_prefix(UNIT_DIRECTORY)
        .map_or(name, |rest| rest.trim_start_matches('/'));
    let is_named = |entry: &Entry| {
        let is_of_the_unit = plan::unit_of(entry)
            .is_some_and(|own| own == unit || own.strip_suffix(".service") == Some(unit));
        is_of_the_unit
            || *entry == Entry::KernelArgument(name.to_owned())
            || [name, name.trim_end_matches('/'), unit].contains(&&*entry.kind_and_key().1)
    };
    let revision = Revision::of(&rendered);
    let conduct = manifests.conduct(pool);
    let declared = revision
        .declared()
        .map_err(|fault| Diagnostic::error(fault, "correct that value"))?;
    let pricing = DisruptionRules {
        old: Some(&declared),
        new: &declared,
        conduct: &conduct,
        contents: &|_| None,
    };
    if !entries.iter().any(|entry| is_named(entry)) {
        return Err(not_set(name, &entries, &rendered, pricing).into());
    }
    let result = fields::by_entry(&revision.content, is_named);
    let explanation = |entry: &Entry| {
        let setters: Vec<_> = configs
            .iter()
            .filter_map(|config| setter(config, entry))
            .collect();
        let is_joined = manifests.rules.overlap == Overlap::Merged || host.is_some();
        let each = result
            .get(entry)
            .into_iter()
            .flatten()
            .map(|(name, value)| {
                let mut earlier = Vec::from_iter(
                    setters
                        .iter()
                        .filter(|(_, own)| own.contains_key(name))
                        .map(|(it, _)| it.name.clone()),
                );
                let set_by = earlier.split_off(if value.is_array() && is_joined {
                    0
                } else {
                    earlier.len().saturating_sub(1)
                });
                Field {
                    name: name.clone(),
                    value: fields::shown(name, value),
                    set_by,
                    overrode: earlier,
                }
            });
        let fields = each.collect();
        let (kind, key) = entry.kind_and_key();
        let (action, reason, jobs) = cost(entry, pricing);
        Explanation {
            kind,
            entry: key,
            configs: setters.into_iter().map(|(it, _)| it).collect(),
            fields,
            action,
            reason,
            jobs,
        }
    };
    Ok(entries
        .into_iter()
        .filter(|entry| is_named(entry))
        .map(explanation)
        .collect())
}

fn setter(config: &Config, entry: &Entry) -> Option<(Setter, Fields)> {
    let place = config
        .origin
        .place(&config.entries.iter().find(|(each, _)| each == entry)?.1);
    let own = fields::by_entry(&config.content.canonical(), |each| each == entry)
        .remove(entry)
        .unwrap_or_default();
    Some((
        Setter {
            name: place.name,
            file: place.file.map(|file| file.display().to_string()),
            line: place.line,
        },
        own,
    ))
}

fn cost(entry: &Entry, pricing: DisruptionRules<'_>) -> (Option<Action>, String, Vec<String>) {
    match entry {
        _ if pricing
            .new
            .foundation
            .entries()
            .any(|(each, _)| each == entry) =>
        {
            (
                None,
                "running machines cannot take a change to it".to_owned(),
                Vec::new(),
            )
        }
        Entry::Setting(name) if name.starts_with("ignition.") || name.starts_with("baseOS") => (
            Some(Action::None),
            "a change to it alone does nothing to a running machine".to_owned(),
            Vec::new(),
        ),
        _ => {
            let plain = DisruptionRules {
                contents: &|_| Some(Vec::new()),
                ..pricing
            };
            let change = plain.change(entry.clone(), Edit::Changed);
            let caveat = if let Entry::Path(path) = entry {
                plan::caveat(path)
            } else {
                None
            };
            let caveat = caveat
                .filter(|_| change.reason.contains("built-in"))
                .map(|caveat| format!("; {caveat}"));
            let jobs = change.jobs.iter().map(ToString::to_string).collect();
            (
                Some(change.action),
                change.reason + &caveat.unwrap_or_default(),
                jobs,
            )
        }
    }
}

fn not_set(
    name: &str,
    entries: &[&Entry],
    rendered: &Rendered,
    pricing: DisruptionRules<'_>,
) -> Diagnostic {
    let keys: Vec<String> = entries.iter().map(|entry| entry.kind_and_key().1).collect();
    let help = match nearest(name, keys.iter().map(String::as_str)) {
        Some(near) => format!("did you mean {}?", quoted(near)),
        None => {
            let entry = if name.starts_with('/') {
                Entry::Path
            } else {
                Entry::Unit
            };
            let change = pricing.change(entry(name.to_owned()), Edit::Added);
            format!(
                "adding it would cost {}, since {}",
                change.action, change.reason
            )
        }
    };
    Diagnostic::error(
        format!(
            "no config of pool {} sets {}",
            rendered.pool(),
            quoted(name)
        ),
        help,
    )
}
