//! Plans the lines that a config's file entry appends to an account file, such as `/etc/group`.
//!
//! Other programs write those files too. So the agent adds and removes such lines one by one, and
//! never restores a saved copy of the whole file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::tables::{TABLE_NAMES, Tables};
use crate::agent::desired::{Downloaded, Planner};
use crate::plan::desired_state::{ContentPart, DesiredState, PathSpec};

/// If a file entry only appends to an account file, returns that file's name and the parts.
pub(in crate::agent) fn appended_table<'a>(
    path: &str,
    spec: &'a PathSpec,
) -> Option<(&'static str, &'a [ContentPart])> {
    let table = known_table(path.strip_prefix("/etc/")?)?;
    match spec {
        PathSpec::File {
            contents: None,
            append,
            ..
        } if !append.is_empty() => Some((table, append)),
        _ => None,
    }
}

/// Returns the lines of a text that are not blank, each under the key `table:account`.
pub(in crate::agent) fn lines_by_account(table: &str, text: &[u8]) -> BTreeMap<String, String> {
    let mut lines = BTreeMap::new();
    for line in String::from_utf8_lossy(text).lines() {
        if !line.trim().is_empty() {
            let account = line.split(':').next().unwrap_or(line);
            lines.insert(format!("{table}:{account}"), line.to_owned());
        }
    }
    lines
}

fn known_table(name: &str) -> Option<&'static str> {
    TABLE_NAMES.into_iter().find(|table| *table == name)
}

impl Planner<'_> {
    /// Updates the tables. `appended` has the lines that earlier configs added, and afterwards has
    /// those that this config adds.
    pub(super) fn plan_appended_lines(
        &mut self,
        desired: &DesiredState,
        downloads: &Downloaded,
        tables: &mut Tables,
        appended: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        let wanted = self.wanted_lines(desired, downloads)?;
        let previous = std::mem::take(appended);
        let keys: BTreeSet<&String> = previous.keys().chain(wanted.keys()).collect();
        for key in keys {
            let Some((table, account)) = key.split_once(':') else {
                continue;
            };
            let Some(table) = known_table(table) else {
                continue;
            };
            let old = previous.get(key);
            let new = wanted.get(key);
            let exists = tables.table(table).contains(account);
            // An account that the machine had before any config is left alone.
            if exists && old.is_none() {
                continue;
            }
            if old != new || !exists {
                let line = new.map(String::as_str);
                tables.table_mut(table).put(account, line);
                self.plan.touched.insert(format!("/etc/{table}"));
            }
            if let Some(line) = new {
                appended.insert(key.clone(), line.clone());
            }
        }
        Ok(())
    }

    fn wanted_lines(
        &mut self,
        desired: &DesiredState,
        downloads: &Downloaded,
    ) -> Result<BTreeMap<String, String>> {
        let mut lines = BTreeMap::new();
        for (path, spec) in &desired.paths {
            let Some((table, parts)) = appended_table(path, spec) else {
                continue;
            };
            for part in parts {
                let sha256 = self.part_sha256(part, downloads)?;
                lines.extend(lines_by_account(table, &self.store.bytes(&sha256)?));
            }
        }
        Ok(lines)
    }
}
