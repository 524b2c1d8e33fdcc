//! The steps that the commands for Hosts are made of: reach a BMC, leave service, follow a start.
//!
//! Each step goes by the Host's stored state, so a command that is run again carries on.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Api;
use tokio::time::sleep;

use crate::api::NodeObject;
use crate::bmc::{Machine, Shutdown};
use crate::cli::pause::find_pool;
use crate::cli::{output, token};
use crate::k8s::{ApiError, send_optional};
use crate::lifecycle::power::Start;
use crate::lifecycle::progress::HostState;
use crate::lifecycle::stage::HostFacts;
use crate::lifecycle::stuck::TimeLimits;
use crate::model::Host;
use crate::rollout::slots::{Holder, SlotLimits, Slots};
use crate::rollout::{HostOutage, Node};
use crate::secrets::bmc::CredentialSource;
use crate::status::hosts::{HostTable, read_in_any_dialect};
use crate::store::hosts::HostStore;
use crate::store::keys::KeyStore;

/// How long an OS gets to shut down before its power is cut, unless a flag says otherwise.
pub(super) const DEFAULT_GRACE: &str = "2m";
const POLL: Duration = Duration::from_secs(1);
/// How long a wait goes on while a Host's state cannot be read, as when the API server restarts.
const MAX_OUTAGE: Duration = Duration::from_mins(5);

pub(super) struct Operator {
    pub table: HostTable,
    secrets: CredentialSource,
    certs_dir: PathBuf,
    bmc_timeout: Duration,
    /// The last line of progress of each Host.
    shown: RefCell<HashMap<String, String>>,
}

impl Operator {
    pub fn new(
        table: HostTable,
        secrets_dir: Option<PathBuf>,
        certs_dir: PathBuf,
        bmc_timeout: Duration,
    ) -> Self {
        let secrets = match &table.store {
            HostStore::Cluster(client) => CredentialSource::Cluster(client.clone()),
            HostStore::Directory(..) => CredentialSource::Directory(secrets_dir),
        };
        Self {
            table,
            secrets,
            certs_dir,
            bmc_timeout,
            shown: RefCell::default(),
        }
    }

    /// Works on up to `parallel` Hosts at once, and prints each one's result as it comes. One Host's
    /// failure stops no other, and fails the command in the end.
    pub async fn for_each(
        &self,
        hosts: &[&Host],
        parallel: usize,
        work: impl AsyncFn(&Host) -> Result<String>,
    ) -> Result<()> {
        let mut results = stream::iter(hosts)
            .map(async |host| (host.name(), work(host).await))
            .buffer_unordered(parallel);
        let mut failures = 0;
        while let Some((name, result)) = results.next().await {
            match result {
                Ok(line) if line.is_empty() => {}
                Ok(line) => output::result(&format!("{name}: {line}"))?,
                Err(error) => {
                    let reason = output::printable(&format!("{error:#}"));
                    output::note(format_args!("{name}: error: {reason}"));
                    failures += 1;
                }
            }
        }
        ensure!(
            failures == 0 || hosts.len() == 1,
            "that has failed for {failures} of {} Hosts",
            hosts.len()
        );
        output::fail_if(failures > 0)
    }

    /// Prints a line of progress, unless it repeats the Host's last.
    pub fn show(&self, host: &Host, text: &str) {
        let name = host.name();
        let last = self
            .shown
            .borrow_mut()
            .insert(name.to_owned(), text.to_owned());
        if last.as_deref() != Some(text) {
            output::note(format_args!("{name}: {}", output::printable(text)));
        }
    }

    pub async fn machine<'a>(&'a self, host: &'a Host) -> Result<Machine<'a>> {
        let HostTable { loaded, store, .. } = &self.table;
        Machine::open(host, &loaded.hosts, store, &self.secrets, self.bmc_timeout).await
    }

    pub async fn state(&self, host: &Host) -> Result<HostState> {
        self.table.store.state(host.name()).await
    }

    pub async fn update<R>(
        &self,
        host: &Host,
        change: impl FnMut(&mut HostState) -> R,
    ) -> Result<R> {
        self.table.store.update_state(host.name(), change).await
    }

    /// Reads the Host's Node afresh. A directory has none.
    pub async fn node(&self, host: &Host) -> Result<Option<Node>> {
        let HostStore::Cluster(client) = &self.table.store else {
            return Ok(None);
        };
        let nodes = Api::<NodeObject>::all(client.clone());
        let object = send_optional(nodes.get(host.name())).await;
        let object = object.context("cannot tell whether it has a Node")?;
        Ok(object.as_ref().and_then(read_in_any_dialect))
    }

    /// Whether the machine is a part of its pool, so that it leaves only within the pool's budget.
    pub async fn is_in_pool(&self, host: &Host) -> Result<bool> {
        Ok(self.node(host).await?.is_some() || self.state(host).await?.runs_our_system())
    }

    /// Returns those of the Hosts whose machines may be doing work.
    pub async fn serving<'a>(&self, hosts: &[&'a Host]) -> Result<Vec<&'a Host>> {
        let mut serving = Vec::new();
        for host in hosts {
            let state = &self.table.states[host.name()];
            let is_serving = match self.node(host).await? {
                Some(node) => node.is_ready && !state.is_drained(),
                None => state.runs_our_system() && state.outage.is_none(),
            };
            if is_serving {
                serving.push(*host);
            }
        }
        Ok(serving)
    }

    /// Requests an outage, and waits until the machine may go down for it. `must_stop` is asked
    /// meanwhile for a reason to give up, which takes the request back.
    pub async fn leave_service(
        &self,
        host: &Host,
        cause: HostOutage,
        must_stop: impl Fn() -> Option<&'static str>,
    ) -> Result<()> {
        let request = |state: &mut HostState| state.request_outage(cause, Timestamp::now());
        if self.table.is_in_cluster() {
            self.update(host, request).await?;
        }
        loop {
            if let Some(reason) = must_stop() {
                let end = |state: &mut HostState| state.end_outage(cause, Timestamp::now());
                self.update(host, end).await?;
                bail!(reason);
            }
            let wait = if self.table.is_in_cluster() {
                patiently(async || self.drain_wait(host, cause).await).await??
            } else {
                self.take_slot(host).await?
            };
            let Some(wait) = wait else {
                break;
            };
            self.show(host, &wait);
            sleep(POLL).await;
        }
        // With no cluster, a request takes effect at once. So it is made only now.
        self.update(host, request).await?;
        if cause.frees_slot() {
            self.release_slots(host).await?;
        }
        Ok(())
    }

    /// Says what the drain of the Host's node waits for, or None if the node is drained. The inner
    /// error is final.
    async fn drain_wait(&self, host: &Host, cause: HostOutage) -> Result<Result<Option<String>>> {
        let state = self.state(host).await?;
        if state.outage_cause() != Some(cause) {
            return Ok(Err(anyhow!("another command has taken the request back")));
        }
        if state.is_drained() || self.node(host).await?.is_none() {
            return Ok(Ok(None));
        }
        let message = self.table.store.controller_message(host.name()).await?;
        Ok(Ok(message.or(Some("waiting for the controller".to_owned()))))
    }

    /// Takes a slot for a Host of a directory, or says why there is none.
    async fn take_slot(&self, host: &Host) -> Result<Option<String>> {
        let state = self.state(host).await?;
        // A machine that is out already makes no other unavailable.
        let is_out = state.outage_cause().is_some_and(HostOutage::frees_slot);
        if is_out || !state.runs_our_system() {
            return Ok(None);
        }
        let name = host.name();
        let loaded = &self.table.loaded;
        let pool = find_pool(loaded, &host.pool)?;
        let hosts = loaded.hosts.all.values();
        let host_count = hosts.filter(|other| other.pool == host.pool).count();
        let limits = SlotLimits {
            budget: pool.budget.node_count(host_count),
            is_paused: pool.is_paused,
            closed_until: None,
            is_for_os_update: false,
        };
        let holder = Holder {
            id: Holder::id_for_host(name),
            name: name.to_owned(),
            since: Timestamp::now(),
        };
        let take = |slots: &mut Slots| slots.take_over_or_acquire(&host.pool, &holder, limits);
        let taken = self.table.store.update_slots(take).await?;
        Ok(taken.err().map(|error| format!("waiting: {error}")))
    }

    /// With no cluster, frees any slot that the Host or its agent holds.
    pub async fn release_slots(&self, host: &Host) -> Result<()> {
        if !self.table.is_in_cluster() {
            let release = |slots: &mut Slots| slots.release_machine(host.name());
            self.table.store.update_slots(release).await?;
        }
        Ok(())
    }

    /// Returns how the Host's last start stands. That may park the Host.
    pub async fn review_start(&self, host: &Host) -> Result<Start> {
        let limits = TimeLimits::of_pool(self.table.loaded.manifests.provisioning(&host.pool));
        self.update(host, |state| state.review_start(limits, Timestamp::now()))
            .await
    }

    /// Shows each stage of the Host's install or erasure, until that has succeeded.
    pub async fn follow_start(&self, host: &Host) -> Result<()> {
        loop {
            let look = async || Ok((self.review_start(host).await?, self.state(host).await?));
            let (start, state) = patiently(look).await?;
            match start {
                Start::Succeeded => return Ok(()),
                Start::Failed(reason) => {
                    bail!("{reason}; see `pilotlight hosts describe {}`", host.name())
                }
                Start::Parked(reason) => return Err(self.switch_off_parked(host, &reason).await),
                Start::NotMade if state.pending_request(Timestamp::now()).is_none() => {
                    bail!("the request has been cancelled, or has expired")
                }
                Start::NotMade | Start::UnderWay => {}
            }
            let facts = HostFacts::in_cluster(host, &self.table.loaded.manifests, &state, None);
            self.show(host, facts.stage(Timestamp::now()).stage.as_str());
            sleep(POLL).await;
        }
    }

    /// Switches a Host off that has just been parked, if that is possible. Returns what to tell the user.
    pub async fn switch_off_parked(&self, host: &Host, reason: &str) -> anyhow::Error {
        let switch_off = async { self.machine(host).await?.switch_off(Shutdown::Forced).await };
        let power = match switch_off.await {
            Ok(()) => "and off".to_owned(),
            Err(error) => format!("and could not be switched off ({error:#})"),
        };
        anyhow!("{reason}. That was its second start, so it is parked {power}")
    }

    pub fn has_key_store(&self) -> bool {
        self.table.is_in_cluster() || self.certs_dir.exists()
    }

    pub fn key_store(&self) -> KeyStore {
        match &self.table.store {
            HostStore::Cluster(client) => KeyStore::Cluster(client.clone()),
            HostStore::Directory(..) => KeyStore::Directory(self.certs_dir.clone()),
        }
    }

    /// Makes the key with which the server will sign a machine's token, if there is none.
    ///
    /// A failure is only a warning, because a user who may arm Hosts need not be able to read the key.
    pub async fn ensure_key(&self) {
        if self.has_key_store()
            && let Err(error) = token::signing_keys(&self.key_store()).await
        {
            output::note(format_args!("warning: {error:#}"));
        }
    }
}

/// Repeats a look at the Host's state until it succeeds, or has failed for `MAX_OUTAGE`.
async fn patiently<T>(look: impl AsyncFn() -> Result<T>) -> Result<T> {
    let started = tokio::time::Instant::now();
    loop {
        match look().await {
            Err(error) if is_temporary(&error) && started.elapsed() < MAX_OUTAGE => {
                sleep(POLL).await
            }
            result => return result,
        }
    }
}

fn is_temporary(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<ApiError>();
    cause.is_some_and(|cause| !cause.is_rejected())
}
