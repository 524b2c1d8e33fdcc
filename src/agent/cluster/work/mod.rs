//! One pass of the agent in a cluster: read the Node, decide, and take one step.
//!
//! This file has the pass itself and the trial. `update` applies a revision, `disrupt` drains and
//! reboots for it, `outage` makes other reboots, and `report` writes to the Node, sends events and collects metrics.

mod disrupt;
mod outage;
mod report;
mod update;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::outage::OS_UPDATE_POLL;
use super::client::{ApiUnavailable, Cluster};
use super::decide::{self, NodeStep};
use super::health::HealthProbe;
use crate::agent::adopt::Predecessor;
use crate::agent::drift;
use crate::agent::monitor::Monitor;
use crate::agent::update::progress::{Network, PendingCommit, Trigger};
use crate::agent::update::retry::{Attempt, Backoff, TRIAL_POLL};
use crate::agent::update::target::Target;
use crate::agent::update::updater::Updater;
use crate::agent::zincati::ZincatiListener;
use crate::api::{AgentMetrics, AgentReport, EventKind, NodeObject};
use crate::k8s::events::EventQueue;
use crate::model::UpdatePolicy;
use crate::rollout::Node;
use crate::sys::warn_once::WarnOnce;

/// How long to wait when the API server is unavailable.
const API_RETRY: Duration = Duration::from_secs(3);
/// How long to wait after a write to the Node has conflicted. The watch usually brings the new Node
/// sooner, but not if only a heartbeat came first.
const CONFLICT_RETRY: Duration = Duration::from_millis(300);

pub(super) struct Worker<'a> {
    pub cluster: Cluster,
    monitor: &'a Monitor,
    health: HealthProbe,
    events: EventQueue,
    metrics: AgentMetrics,
    backoff: Option<Backoff>,
    /// The target of an update that waits, kept so that it is not fetched again.
    target: Option<Target>,
    /// The rendered config of the machine's own revision has been looked for.
    has_looked_up_revision: bool,
    /// The pool's policy has been read since it last changed.
    is_policy_current: bool,
    /// Since when a drained Node has not been cordoned.
    uncordoned_since: Option<Instant>,
    /// When the machine was told to reboot.
    reboot_requested_at: Option<Instant>,
    /// The machine's boot in the last pass.
    boot: Option<String>,
    zincati: ZincatiListener,
    /// Whether the force file existed in the last pass.
    was_forced: bool,
    warning: WarnOnce,
}

/// The Node at the start of a pass.
struct NodeView {
    /// The Node as the API server has it.
    object: NodeObject,
    /// The Node as a rollout reads it.
    node: Node,
}

/// When to make the next pass, if nothing else happens first.
type Wake = Option<Instant>;

fn wake_after(wait: Duration) -> Wake {
    Some(Instant::now() + wait)
}

fn wake_now() -> Wake {
    Some(Instant::now())
}

impl<'a> Worker<'a> {
    pub fn new(cluster: Cluster, monitor: &'a Monitor, health: HealthProbe) -> Self {
        let root = monitor.lock().root.clone();
        let os_id = root.os_release("ID").unwrap_or_default();
        let os_version = root.os_release("VERSION_ID").unwrap_or_default();
        Self {
            events: EventQueue::new(cluster.dialect.protocol()),
            cluster,
            monitor,
            health,
            metrics: AgentMetrics {
                os_release: (os_id, os_version),
                ..AgentMetrics::default()
            },
            backoff: None,
            target: None,
            has_looked_up_revision: false,
            is_policy_current: false,
            uncordoned_since: None,
            reboot_requested_at: None,
            boot: root.boot_id(),
            zincati: ZincatiListener::default(),
            was_forced: false,
            warning: WarnOnce::default(),
        }
    }

    /// Makes the next pass read the pool's policy again.
    pub fn invalidate_policy(&mut self) {
        self.is_policy_current = false;
    }

    /// Takes the place of a pass while another operator manages the machine: leaves drift alone,
    /// and sends `message` as an event once.
    pub fn yield_to_other_operator(&mut self, message: String) {
        self.monitor.set_suspended(true);
        if self.warning.record(&message) {
            self.push_event(EventKind::OtherOperatorFound, message);
        }
    }

    /// Takes the next step for the Node as the watch last saw it.
    pub async fn pass(&mut self) -> Wake {
        let object = self.cluster.node.borrow_and_update().clone();
        let mut result = Ok(None);
        if let Some(object) = object {
            let node = self.cluster.dialect.protocol().read_node(object.clone());
            result = self.step_or_back_off(&NodeView { object, node }).await;
        }
        // The scans start only now, so that drift is first judged by today's policy.
        self.monitor.set_suspended(false);
        self.monitor.lock().release_memory();
        self.warning.warn_or_clear(&result);
        result.unwrap_or_else(|_| wake_after(API_RETRY))
    }

    fn push_event(&self, kind: EventKind, message: String) {
        self.monitor.lock().push_event(kind, message);
    }

    /// Fails only if the API server is unavailable. Any other error starts a backoff, which the
    /// next pass reports on the Node.
    async fn step_or_back_off(&mut self, view: &NodeView) -> Result<Wake> {
        let is_forced = self.monitor.lock().is_forced();
        if is_forced && !self.was_forced {
            self.backoff = None;
        }
        self.was_forced = is_forced;

        let mut attempt = Attempt::Planning;
        let error = match self.step(view, &mut attempt).await {
            Err(error) if !error.is::<ApiUnavailable>() => error,
            result => return result,
        };
        let revision = self.target_revision(&view.node);
        let previous = self.backoff.take();
        let now = Instant::now();
        let backoff = Backoff::after_failure(previous.as_ref(), &revision, &error, attempt, now);
        if previous.is_none_or(|previous| previous.reason != backoff.reason) {
            let message = format!("{revision}: {}", backoff.reason);
            self.push_event(EventKind::UpdateFailed, message);
        }
        self.metrics.failed_updates += 1;
        self.backoff = Some(backoff);
        self.target = None;
        self.monitor.rescan();
        Ok(wake_now())
    }

    /// The name of the revision that the machine should run. Empty if there is none.
    fn target_revision(&self, node: &Node) -> String {
        let status = self.monitor.lock().status();
        let revision = decide::target_revision(node, &status);
        revision.unwrap_or_default().to_owned()
    }

    /// Takes one step, and records in `attempt` whether it has begun to change the machine.
    async fn step(&mut self, view: &NodeView, attempt: &mut Attempt) -> Result<Wake> {
        let node = &view.node;
        let is_backing_off = match &self.backoff {
            Some(backoff) => backoff.blocks(&self.target_revision(node), Instant::now()),
            None => false,
        };
        if !is_backing_off {
            self.resume()?;
        }
        self.follow_requests(node)?;
        let pending_commit = self.monitor.lock().pending_commit();
        if let Some(pending) = pending_commit {
            return self.try_to_commit(view, pending).await;
        }
        self.health.end_trial();
        if !is_backing_off {
            self.load_revision_and_policy(node).await?;
        }

        let status = self.monitor.lock().status();
        if let Some(revision) = decide::target_revision(node, &status) {
            self.monitor.lock().clear_rejection_unless_for(revision);
        }
        match decide::next_step(node, &status, self.backoff.as_ref(), Instant::now()) {
            NodeStep::Report(_) if let Some(wake) = self.wait_for_shutdown() => Ok(wake),
            NodeStep::Report(_)
                if !is_backing_off && let Some(wanted) = self.granted_reboot(node) =>
            {
                self.make_granted_reboot(view, &status, &wanted).await
            }
            NodeStep::Report(report) => {
                if !is_backing_off {
                    self.backoff = None;
                }
                self.target = None;
                self.report_and_wait(view, report).await
            }
            NodeStep::Update(revision) => self.update(view, &status, &revision, attempt).await,
            NodeStep::Reboot(pending) => self.reboot(view, &status, pending).await,
        }
    }

    /// Writes the report of a node that has nothing to do until a retry or a canary's next check.
    async fn report_and_wait(&mut self, view: &NodeView, mut report: AgentReport) -> Result<Wake> {
        let next_check = self.check_canary(&view.node, &mut report);
        if !self.report(view, report).await? {
            return Ok(wake_after(CONFLICT_RETRY));
        }
        if let Some(backoff) = &self.backoff {
            return Ok(Some(backoff.retry_at));
        }
        let looks_for_updates = self.monitor.lock().coordinates_os_updates();
        let next_look = looks_for_updates.then(|| Instant::now() + OS_UPDATE_POLL);
        Ok(next_check.into_iter().chain(next_look).min())
    }

    /// Confirms the pending commit if its condition is met, or else reports the node as on trial.
    async fn try_to_commit(&mut self, view: &NodeView, pending: PendingCommit) -> Result<Wake> {
        if pending.is_due {
            let protocol = self.cluster.dialect.protocol();
            let answer = self
                .health
                .unmet_condition(protocol, pending.condition)
                .await;
            let mut updater = self.monitor.lock();
            // With no answer, an earlier unmet condition is forgotten: contact has been lost.
            updater.set_unmet_condition(None);
            match answer? {
                Some(unmet) => updater.set_unmet_condition(Some(unmet)),
                None => {
                    updater.advance(Trigger::Confirmed(pending))?;
                    self.monitor.rescan();
                    return Ok(wake_now());
                }
            }
        }
        let status = self.monitor.lock().status();
        let report = AgentReport {
            is_on_trial: true,
            ..decide::working_report(&view.node, &status)
        };
        self.report(view, report).await?;
        Ok(wake_after(TRIAL_POLL))
    }

    /// Finishes or rolls back what an earlier process or boot has left.
    fn resume(&mut self) -> Result<()> {
        let mut updater = self.monitor.lock();
        let journal_boot = |updater: &Updater| updater.journal().map(|open| open.boot.clone());
        let serial_before = updater.state.serial;
        let boot_before = journal_boot(&updater);
        updater.advance(Trigger::Resume(Network::Available))?;
        updater.follow_deployment();
        updater.save()?;
        let boot = updater.root.boot_id();
        let has_booted = std::mem::replace(&mut self.boot, boot) != self.boot;
        let has_moved_on =
            updater.state.serial != serial_before || journal_boot(&updater) != boot_before;
        if has_booted || has_moved_on {
            self.reboot_requested_at = None;
            self.monitor.rescan();
        }
        Ok(())
    }

    /// Gets from the cluster what the machine's records may lack: its revision and that revision's
    /// contents, once, and the pool's policy whenever it has changed.
    async fn load_revision_and_policy(&mut self, node: &Node) -> Result<()> {
        let mut live_name = None;
        let mut pool = None;
        if let Some(revision) = &self.monitor.lock().live_state().revision {
            live_name = Some(revision.name.clone());
            pool = Some(revision.pool.clone());
        }
        let Some(name) = live_name.as_ref().or(node.agent.current.as_ref()) else {
            return Ok(());
        };

        let mut target = None;
        if !self.has_looked_up_revision {
            target = match self.fetch_target(name).await {
                Err(error) if error.is::<ApiUnavailable>() => return Err(error),
                // A revision that cannot be read must not keep the node from the next.
                result => result.unwrap_or(None),
            };
        }
        if live_name.is_none()
            && let Some(target) = &target
        {
            let revision = target.revision.clone();
            pool = Some(revision.pool.clone());
            self.monitor
                .lock()
                .adopt(revision, Predecessor::NodeAnnotation)?;
        }
        if !self.is_policy_current
            && let Some(pool) = pool
        {
            self.load_policy(&pool).await?;
        }
        self.has_looked_up_revision = true;
        self.is_policy_current = true;

        if let Some(target) = &mut target {
            self.monitor.with_downloads(target, scan_with_contents)?;
        }
        self.monitor.lock().save()
    }

    async fn load_policy(&self, pool: &str) -> Result<()> {
        match self.cluster.update_policy(pool).await {
            Ok(policy) => self.monitor.lock().set_policy(pool, &policy),
            Err(error) if error.is::<ApiUnavailable>() => return Err(error),
            Err(error) => tracing::warn!("{error:#}; the previous policy stays in force"),
        }
        self.monitor.rescan();
        self.monitor.lock().set_up_os_updaters()
    }

    /// Reads a revision from the cluster, if it is there. The target has the default policy.
    async fn fetch_target(&self, revision: &str) -> Result<Option<Target>> {
        let Some(rendered) = self.cluster.rendered(revision).await? else {
            return Ok(None);
        };
        let takes_base = self.monitor.lock().takes_base();
        let policy = UpdatePolicy::default();
        Ok(Some(Target::new(rendered, policy, takes_base)))
    }
}

/// If the machine has `target`, scans for drift with its contents, and so stores those that the
/// records lacked.
fn scan_with_contents(updater: &mut Updater, target: &Target) -> Result<()> {
    if updater.has_applied(target)
        && let Some(inspection) = drift::inspect(updater, Some(target))?
    {
        drift::enforce(updater, inspection, Instant::now());
    }
    Ok(())
}
