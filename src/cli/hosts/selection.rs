//! The arguments that say which machines a command is for: names, `-l` or `--pool`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use crate::document::nearest;
use crate::model::{Host, Labels, Selector};
use crate::status::hosts::HostTable;

#[derive(clap::Args)]
#[group(id = "selection", required = true)]
pub(in crate::cli) struct Selection {
    /// The names of the machines
    #[arg(value_name = "NAME", conflicts_with_all = ["selector", "pool"])]
    names: Vec<String>,

    /// The machines that have these labels, such as rack=r1
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = Selector::parse)]
    selector: Option<Selector>,

    /// The machines of this pool
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
}

/// A machine that could be selected.
pub(in crate::cli) struct Candidate<'a> {
    pub name: &'a str,
    pub pool: Option<&'a str>,
    pub labels: &'a Labels,
}

impl Selection {
    pub fn has_names(&self) -> bool {
        !self.names.is_empty()
    }

    /// Whether every machine of this pool is meant.
    pub fn is_whole_pool(&self, pool: Option<&str>) -> bool {
        self.selector.is_none() && self.pool.is_some() && self.pool.as_deref() == pool
    }

    /// Returns the selected Hosts, each once. Fails if there is none, or a name is unknown.
    pub fn find<'a>(&self, table: &'a HostTable) -> Result<Vec<&'a Host>> {
        let all = &table.loaded.hosts.all;
        for name in &self.names {
            ensure!(
                all.contains_key(name) || !table.nodes.contains_key(name),
                "the Node {name} has no Host, and this command needs one; \
                 create a Host with that name"
            );
        }
        let candidates = all.values().map(|host| Candidate {
            name: host.name(),
            pool: Some(&host.pool),
            labels: &host.labels,
        });
        let names = self.choose("Host", candidates)?;
        Ok(names.into_iter().map(|name| &*all[name]).collect())
    }

    /// Returns the names of the selected candidates. `kind` is what they are, for an error.
    pub fn choose<'a>(
        &self,
        kind: &str,
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> Result<Vec<&'a str>> {
        let by_name: BTreeMap<&str, Candidate<'a>> = candidates
            .map(|candidate| (candidate.name, candidate))
            .collect();
        if !self.has_names() {
            let matching = by_name.values().filter(|candidate| self.matches(candidate));
            let names: Vec<&str> = matching.map(|candidate| candidate.name).collect();
            ensure!(
                !names.is_empty(),
                "no {kind} has those labels and that pool"
            );
            return Ok(names);
        }
        let mut seen = BTreeSet::new();
        let mut names = Vec::new();
        for name in &self.names {
            let Some(candidate) = by_name.get(name.as_str()) else {
                let mut pools = by_name.values().filter_map(|candidate| candidate.pool);
                ensure!(
                    !pools.any(|pool| pool == name),
                    "there is no {kind} {name}; for the pool of that name, give --pool {name}"
                );
                bail!(unknown_name(kind, name, by_name.keys().copied()));
            };
            if seen.insert(name) {
                names.push(candidate.name);
            }
        }
        Ok(names)
    }

    fn matches(&self, candidate: &Candidate<'_>) -> bool {
        let selector = self.selector.as_ref();
        selector.is_none_or(|selector| selector.matches(candidate.labels))
            && (self.pool.is_none() || self.pool.as_deref() == candidate.pool)
    }
}

/// Says that nothing of this kind has the name, and suggests a similar one.
pub(in crate::cli) fn unknown_name<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> String {
    let hint = nearest(name, known).map(|near| format!("; did you mean {near}?"));
    let name = name.escape_debug();
    format!("there is no {kind} {name}{}", hint.unwrap_or_default())
}

/// Returns the names of Hosts, for a message.
pub(super) fn list_names(hosts: &[&Host]) -> String {
    let names: Vec<&str> = hosts.iter().map(|host| host.name()).collect();
    names.join(", ")
}
