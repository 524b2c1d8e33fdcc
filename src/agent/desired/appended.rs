//! Lines that a config appends to `/etc/group` and its kin.
//!
//! Other programs write those files too, so the lines come and go one by one, and never with a saved copy of the whole.

use std::collections::BTreeMap;

use anyhow::Result;

use super::tables::NAMES;
use super::{Layout, Supply, Tables};
use crate::plan::declared::{DesiredState, Part, PathSpec};

/// The table and the parts, if this entry only appends to one.
pub(in crate::agent) fn appended<'a>(
    path: &str,
    declaration: &'a PathSpec,
) -> Option<(&'static str, &'a [Part])> {
    let PathSpec::File {
        contents: None,
        append,
        ..
    } = declaration
    else {
        return None;
    };
    let table = NAMES
        .into_iter()
        .find(|name| path.strip_prefix("/etc/") == Some(name))?;
    (!append.is_empty()).then_some((table, append))
}

/// Each line of a text by `table:name`.
pub(in crate::agent) fn by_name(table: &str, text: &[u8]) -> BTreeMap<String, String> {
    let keyed = |line: &str| {
        (
            format!("{table}:{}", line.split(':').next().unwrap_or(line)),
            line.to_owned(),
        )
    };
    String::from_utf8_lossy(text)
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(keyed)
        .collect()
}

impl Layout<'_> {
    /// `ours` are the lines that earlier configs added, and afterwards those that this one has.
    pub(super) fn lay_appended(
        &mut self,
        declared: &DesiredState,
        supply: &Supply,
        tables: &mut Tables,
        ours: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        let mut wanted = BTreeMap::new();
        for (path, (table, parts)) in declared
            .paths
            .iter()
            .filter_map(|(path, it)| Some((path, appended(path, it)?)))
        {
            for (index, part) in parts.iter().enumerate() {
                let sha256 = self.part(part, supply, path, index)?;
                wanted.extend(by_name(table, &self.store.bytes(&sha256)?));
            }
        }
        let before = std::mem::take(ours);
        for key in before
            .keys()
            .chain(wanted.keys())
            .collect::<std::collections::BTreeSet<_>>()
        {
            let Some((table, name)) = key.split_once(':') else {
                continue;
            };
            let Some(table) = NAMES.into_iter().find(|each| *each == table) else {
                continue;
            };
            let old = before.get(key);
            let new = wanted.get(key);
            let is_there = tables.table(table).line(name).is_some();
            // An account that the machine had already stays its own.
            if old.is_some() || !is_there {
                if old != new || !is_there {
                    tables.table_mut(table).put(name, new.map(String::as_str));
                    self.laid.touched.insert(format!("/etc/{table}"));
                }
                ours.extend(new.map(|line| (key.clone(), line.clone())));
            }
        }
        Ok(())
    }
}
