//! Reboot requests with no cluster, where each is in its Host's state.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{LeftOut, Machines, Progress};
use crate::cli::hosts::selection::Selection;
use crate::lifecycle::progress::HostState;
use crate::model::Host;
use crate::rollout::slots::Slots;
use crate::status::hosts::HostTable;
use crate::store::hosts::HostStore;

const REFRESH: Duration = Duration::from_secs(1);

pub(super) struct Hosts {
    table: HostTable,
    /// The id of each selected Host's request, by the Host's name.
    requests: BTreeMap<String, Option<String>>,
}

impl Hosts {
    pub async fn select(
        manifests: &Path,
        files_dir: Option<&Path>,
        store: HostStore,
        selection: &Selection,
        is_cancel: bool,
    ) -> Result<Self> {
        let table = HostTable::from_directory(manifests, files_dir, store).await?;
        let mut requests = BTreeMap::new();
        let mut left_out = LeftOut::default();
        for host in selection.find(&table)? {
            let name = host.name();
            let state = &table.states[name];
            if !is_cancel && let Some(reason) = reason_not_to_reboot(state) {
                left_out.add(name, reason, selection)?;
                continue;
            }
            requests.insert(name.to_owned(), state.reboot.clone());
        }
        for row in table.rows() {
            if row.name.is_none()
                && row.revision.is_some()
                && selection.is_whole_pool(row.pool.as_deref())
            {
                let name = row.hostname.as_deref().unwrap_or("a machine");
                left_out.add(name, "it has no Host", selection)?;
            }
        }
        left_out.print();
        ensure!(!requests.is_empty(), "none of these Hosts can be rebooted");
        Ok(Self { table, requests })
    }

    fn progress(&self, host: &Host, state: &HostState, slots: &Slots) -> Progress {
        let name = host.name();
        let running = state.running.clone().unwrap_or_default();
        let mut holders = slots.pools.values().flatten();
        let has_slot = holders.any(|holder| holder.name == name);
        if running.rebooted_for == self.requests[name] {
            return match running.failure() {
                Some(reason) => Progress::Failed(reason.to_owned()),
                None if has_slot => Progress::UnderWay("it has booted".to_owned()),
                None => Progress::Done,
            };
        }
        if state.reboot.is_none() {
            return Progress::Failed("its reboot has been cancelled".to_owned());
        }
        if let Some(reason) = &running.refused_reboot {
            return Progress::refused(reason);
        }
        let guards = self.table.loaded.manifests.guards(&host.pool);
        let text = if has_slot {
            "rebooting".to_owned()
        } else if slots.paused.contains(&host.pool) {
            "waiting: the pool is paused".to_owned()
        } else if let Some(opening) = guards.closed_until(Timestamp::now()) {
            format!("waiting: the next window opens at {opening:.0}")
        } else {
            "waiting for a slot".to_owned()
        };
        Progress::UnderWay(text)
    }
}

fn reason_not_to_reboot(state: &HostState) -> Option<&'static str> {
    if let Some(request) = state.pending_request(Timestamp::now()) {
        return Some(request.reason());
    }
    if let Some(outage) = state.outage_cause() {
        return Some(outage.describe());
    }
    state
        .running
        .is_none()
        .then_some("no agent has reported on it")
}

impl Machines for Hosts {
    fn names(&self) -> Vec<String> {
        self.requests.keys().cloned().collect()
    }

    fn has_request(&self, name: &str) -> bool {
        self.requests[name].is_some()
    }

    async fn set_request(&mut self, name: &str, id: Option<&str>) -> Result<()> {
        let change = |state: &mut HostState| state.set_reboot_request(id, Timestamp::now());
        self.table.store.update_state(name, change).await?;
        self.requests.insert(name.to_owned(), id.map(str::to_owned));
        Ok(())
    }

    async fn next_progress(&mut self) -> Result<BTreeMap<String, Progress>> {
        tokio::time::sleep(REFRESH).await;
        let slots = self.table.store.slots()?;
        let mut all = BTreeMap::new();
        for name in self.requests.keys() {
            let state = self.table.store.state(name).await?;
            let host = &self.table.loaded.hosts.all[name];
            all.insert(name.clone(), self.progress(host, &state, &slots));
        }
        Ok(all)
    }
}
