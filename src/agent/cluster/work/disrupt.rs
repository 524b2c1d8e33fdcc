//! The two steps that take a node out of service: its drain and its reboot.
//!
//! The agent asks for a drain in its report, and the controller carries it out. `update::reboot`
//! decides whether the node may reboot.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::{CONFLICT_RETRY, NodeView, Wake, Worker, wake_after, wake_now};
use crate::agent::cluster::decide::{self, Drain};
use crate::agent::update::reboot::{Approval, Blocker, Decision, Requester};
use crate::agent::update::retry::{PENDING_REBOOT_POLL, SHUTDOWN_TIMEOUT};
use crate::agent::update::updater::{LocalStatus, PendingReboot};
use crate::api::{AgentReport, AgentState, EventKind};
use crate::rollout::DRAIN;

/// How long the controller gets to cordon a drained node again. It does not if that is the
/// cluster's only node.
const CORDON_TIMEOUT: Duration = Duration::from_secs(2);
/// A Node that is younger than this and has no workload is not in service yet.
const NEW_NODE_AGE: SignedDuration = SignedDuration::from_mins(15);
/// How often a node with a pending reboot reads its pool's strategy. A whole fleet may do so for
/// weeks.
const STRATEGY_POLL: Duration = Duration::from_secs(30);
/// How often a node that has been told to reboot makes a pass.
const SHUTDOWN_POLL: Duration = Duration::from_secs(1);

pub(super) enum DrainStep {
    /// The node may be disrupted.
    Proceed,
    Wait(Wake),
}

impl Worker<'_> {
    /// Asks for a drain with the report `draining`, unless the node is drained or needs no drain.
    pub(super) async fn drain(
        &mut self,
        view: &NodeView,
        status: &LocalStatus,
        drain: Drain,
        draining: AgentReport,
        reason: &str,
    ) -> Result<DrainStep> {
        let uncordoned_since = self.uncordoned_since.take().unwrap_or_else(Instant::now);
        let may_proceed = match drain {
            Drain::NotRequested => self.is_not_in_service_yet(view, status).await?,
            Drain::Requested => false,
            Drain::Done => true,
            Drain::DoneWithoutCordon => {
                self.uncordoned_since = Some(uncordoned_since);
                uncordoned_since.elapsed() >= CORDON_TIMEOUT
            }
        };
        if may_proceed {
            return Ok(DrainStep::Proceed);
        }
        if !self.report(view, draining).await? {
            return Ok(DrainStep::Wait(wake_after(CONFLICT_RETRY)));
        }
        if drain == Drain::NotRequested {
            let message = format!("a drain is needed for {reason}");
            self.push_event(EventKind::DrainRequested, message);
        }
        let wake = self.uncordoned_since.map(|since| since + CORDON_TIMEOUT);
        Ok(DrainStep::Wait(wake))
    }

    async fn is_not_in_service_yet(&self, view: &NodeView, status: &LocalStatus) -> Result<bool> {
        let is_new = Timestamp::now().duration_since(view.node.created) < NEW_NODE_AGE;
        Ok(status.is_at_first_boot && is_new && !self.cluster.has_workload().await?)
    }

    /// Whether an annotation on the Node asks for a reboot, whatever the pool's policy.
    pub(super) fn is_reboot_forced(&self, view: &NodeView) -> bool {
        let protocol = self.cluster.dialect.protocol();
        protocol.is_reboot_forced(&view.object)
    }

    /// Returns when to look again, if the machine has lately been told to reboot.
    pub(super) fn wait_for_shutdown(&self) -> Option<Wake> {
        let timeout = self.reboot_requested_at? + SHUTDOWN_TIMEOUT;
        let now = Instant::now();
        (now < timeout).then(|| Some(timeout.min(now + SHUTDOWN_POLL)))
    }

    /// Drains and reboots the node if it may be rebooted now, or else reports that it waits.
    pub(super) async fn reboot(
        &mut self,
        view: &NodeView,
        status: &LocalStatus,
        pending: PendingReboot,
    ) -> Result<Wake> {
        if let Some(wake) = self.wait_for_shutdown() {
            return Ok(wake);
        }
        self.refresh_policy().await;
        let node = &view.node;
        let is_granted = self.granted_reboot(node).is_some();
        let is_forced = is_granted || self.is_reboot_forced(view) || pending.has_asked_for_reboot;
        let decision = self.monitor.lock().decide_reboot(Requester::Cluster {
            is_forced,
            was_held: self.metrics.report.awaits_reboot || node.agent.awaits_reboot,
        });
        let mut working = decide::working_report(node, status);
        if pending.is_rollback {
            working.reason = pending.reason.clone();
        }
        let approval = match decision {
            Decision::Reboot(approval) => approval,
            Decision::Wait(blocker) => {
                return self
                    .report_held_reboot(view, status, &pending, blocker, working)
                    .await;
            }
        };

        let revision = decide::target_revision(node, status).unwrap_or(&pending.name);
        let request = format!("{DRAIN}{revision}");
        let drain = if is_granted {
            Drain::Done
        } else {
            decide::drain_progress(node, &request)
        };
        let draining = AgentReport {
            drain_request: Some(request),
            // A forced reboot may wait long for its turn, and is pending until then.
            awaits_reboot: is_forced && node.agent.awaits_reboot,
            ..working.clone()
        };
        let step = self.drain(view, status, drain, draining, &pending.reason);
        if let DrainStep::Wait(wake) = step.await? {
            return Ok(wake);
        }

        let rebooting = AgentReport {
            state: AgentState::Rebooting,
            ..working
        };
        if !self.cluster.is_current(&view.object).await? || !self.report(view, rebooting).await? {
            return Ok(wake_after(CONFLICT_RETRY));
        }
        self.announce_and_reboot(&pending, approval).await?;
        Ok(wake_now())
    }

    /// Reads the policy of the live revision's pool again. If that fails, the last one stays.
    async fn refresh_policy(&self) {
        let pool = match &self.monitor.lock().live_state().revision {
            Some(revision) => revision.pool.clone(),
            None => return,
        };
        if let Ok(policy) = self.cluster.update_policy(&pool).await {
            self.monitor.lock().set_policy(&pool, &policy);
        }
    }

    async fn report_held_reboot(
        &mut self,
        view: &NodeView,
        status: &LocalStatus,
        pending: &PendingReboot,
        blocker: Blocker,
        working: AgentReport,
    ) -> Result<Wake> {
        let PendingReboot { name, reason, .. } = pending;
        if !self.metrics.report.awaits_reboot {
            let until = match blocker {
                Blocker::MinimumInterval(time) | Blocker::WindowClosed(time) => {
                    format!("until {time:.0}")
                }
                _ => "to be started manually".to_owned(),
            };
            let message = format!("the reboot for {name} waits {until} ({reason})");
            self.push_event(EventKind::RebootPending, message);
        }

        // Only a node that has been drained for a reboot that will come keeps its slot meanwhile.
        let node = &view.node;
        let is_serving =
            node.agent.current.as_ref() == Some(name) && !decide::has_requested_drain(node);
        let frees_slot = !pending.is_rollback && (blocker == Blocker::StrategyNever || is_serving);
        let mut report = AgentReport {
            awaits_reboot: true,
            ..working
        };
        let mut wait = PENDING_REBOOT_POLL;
        if frees_slot {
            report = decide::reboot_pending_report(node, status, name);
            wait = STRATEGY_POLL;
        }
        if !self.report(view, report).await? {
            wait = CONFLICT_RETRY;
        }
        Ok(wake_after(wait))
    }

    /// Sends the events while the machine is still up, and reboots it.
    async fn announce_and_reboot(
        &mut self,
        pending: &PendingReboot,
        approval: Approval,
    ) -> Result<()> {
        if self.monitor.lock().can_detect_reboot() {
            let cause = format!("for {} ({})", pending.name, pending.reason);
            let is_running = self.monitor.lock().root.is_running();
            if is_running {
                self.push_event(EventKind::RebootBegan, format!("rebooting {cause}"));
            } else {
                self.push_event(
                    EventKind::RebootPending,
                    format!("a reboot is needed {cause}"),
                );
            }
            self.send_events().await;
            self.reboot_requested_at = Some(Instant::now());
        }
        if let Err(error) = self.monitor.lock().reboot(approval) {
            self.reboot_requested_at = None;
            self.metrics.failed_reboots += 1;
            return Err(error);
        }
        self.monitor.rescan();
        Ok(())
    }
}
