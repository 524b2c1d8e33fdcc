//! Updates a node to a revision: plan, drain if the plan needs that, plan again, and apply.
//!
//! A drain takes several passes. Each pass starts here anew, and goes as far as it can.

use anyhow::{Context, Result};

use super::disrupt::DrainStep;
use super::{CONFLICT_RETRY, NodeView, Wake, Worker, wake_after, wake_now};
use crate::agent::cluster::decide::{self, Drain};
use crate::agent::state::CommitCondition;
use crate::agent::update::prepare::{Update, prepare};
use crate::agent::update::retry::Attempt;
use crate::agent::update::target::Target;
use crate::agent::update::trial::Direction;
use crate::agent::update::updater::{LocalStatus, Updater};
use crate::api::{AgentReport, EventKind};
use crate::model::{Action, Strategy};
use crate::rollout::DRAIN;

impl Worker<'_> {
    pub(super) async fn update(
        &mut self,
        view: &NodeView,
        status: &LocalStatus,
        revision: &str,
        attempt: &mut Attempt,
    ) -> Result<Wake> {
        let working = decide::working_report(&view.node, status);
        let request = format!("{DRAIN}{revision}");
        let drain = decide::drain_progress(&view.node, &request);
        let draining = AgentReport {
            drain_request: Some(request),
            ..working.clone()
        };

        self.target.take_if(|target| target.name() != revision);
        // While the pods leave, the plan is not made again for each change of the Node.
        if drain == Drain::Requested && self.target.is_some() {
            if !self.report(view, draining).await? {
                return Ok(wake_after(CONFLICT_RETRY));
            }
            return Ok(None);
        }
        let mut target = match self.target.take() {
            Some(target) => target,
            None => self.find_target(revision).await?,
        };
        target.policy = self.cluster.update_policy(&target.revision.pool).await?;

        let direction = self.direction(status, &target, revision).await?;
        let condition = commit_condition(view, status, direction);
        let plan = |updater: &mut Updater, target: &Target| {
            let mut update = prepare(updater, target, status.is_forced)?;
            update.journal.trial = updater.plan_trial(&update, target, condition, direction);
            Ok(update)
        };

        let update = self.plan_and_download(&mut target, plan)?;
        let action = self.disruption(view, &target, &update);
        let reason = update.reason();
        drop(update);
        if action >= Action::Drain
            && let DrainStep::Wait(wake) =
                self.drain(view, status, drain, draining, &reason).await?
        {
            self.target = Some(target);
            return Ok(wake);
        }

        if !self.announce_update(view, revision, working).await? {
            self.target = Some(target);
            return Ok(wake_after(CONFLICT_RETRY));
        }
        *attempt = Attempt::Applying;

        // The plan is made again, since the updater has been unlocked meanwhile.
        let allowed = action.max(Action::Restart);
        let monitor = self.monitor;
        monitor.with_downloads(&mut target, |updater, target| {
            let update = plan(updater, target)?;
            if self.disruption(view, target, &update) > allowed {
                return Ok(wake_after(CONFLICT_RETRY));
            }
            self.apply(updater, view, target, update)?;
            Ok(wake_now())
        })
    }

    /// Gets a revision from the cluster. If the machine's own revision is gone from there, its
    /// records do: a machine at its first boot has all the contents that it needs.
    async fn find_target(&self, revision: &str) -> Result<Target> {
        if let Some(target) = self.fetch_target(revision).await? {
            return Ok(target);
        }
        let committed = self.monitor.lock().state.applied.revision.clone();
        let committed = committed.filter(|committed| committed.name == revision);
        committed.map(Target::from_provisioned).with_context(|| {
            let name = revision.escape_debug();
            format!("the revision {name} does not exist")
        })
    }

    /// Plans the update, stores its downloads and pulls its image, so that nothing has to be
    /// downloaded while the node is out of service.
    fn plan_and_download(
        &self,
        target: &mut Target,
        plan: impl Fn(&mut Updater, &Target) -> Result<Update>,
    ) -> Result<Update> {
        let update = self.monitor.with_downloads(target, |updater, target| {
            let update = plan(updater, target)?;
            updater.keep_downloads(&update.journal.next.fetched)?;
            updater.require_image(&update, target)?;
            Ok(update)
        })?;
        target.reuse_downloads(&update.journal.next.fetched);
        Ok(update)
    }

    /// How much an update disrupts the node now. Nothing is drained for a reboot that the agent
    /// will not make.
    fn disruption(&self, view: &NodeView, target: &Target, update: &Update) -> Action {
        if target.policy.strategy == Strategy::Never && !self.is_reboot_forced(view) {
            update.action_without_reboot()
        } else {
            update.action()
        }
    }

    /// Asks whether a guarded pool is rolling back from the node's revision to `revision`.
    async fn direction(
        &self,
        status: &LocalStatus,
        target: &Target,
        revision: &str,
    ) -> Result<Direction> {
        let pool = &target.revision.pool;
        if target.policy.guards.has_checks()
            && let Some(current) = &status.current
            && self.cluster.is_rollback(pool, current, revision).await?
        {
            return Ok(Direction::Rollback);
        }
        Ok(Direction::Forward)
    }

    /// Reports that the update begins. Returns false if the Node has changed since this pass began.
    async fn announce_update(
        &mut self,
        view: &NodeView,
        revision: &str,
        working: AgentReport,
    ) -> Result<bool> {
        if !self.cluster.is_current(&view.object).await? {
            return Ok(false);
        }
        match &self.backoff {
            // A retry leaves the failure on the Node until it has succeeded.
            Some(backoff) if backoff.revision == revision => Ok(true),
            _ => self.report(view, working).await,
        }
    }

    fn apply(
        &mut self,
        updater: &mut Updater,
        view: &NodeView,
        target: &Target,
        mut update: Update,
    ) -> Result<()> {
        for note in std::mem::take(&mut update.notes) {
            updater.push_event(EventKind::Info, note);
        }
        let name = target.name();
        let action = update.action();
        let stages_system = update.journal.system.is_some();
        let has_changes = update.plan.cause().is_some();
        tracing::info!("applying {name}: {action} ({})", update.reason());

        updater.set_policy(&target.revision.pool, &target.policy);
        let undetectable = updater.undetectable_reboot_in_cluster(self.is_reboot_forced(view));
        if let Err(error) = updater.apply(update, undetectable) {
            if stages_system {
                self.metrics.failed_stagings += 1;
            }
            return Err(error);
        }
        if action < Action::Reboot && has_changes {
            updater.push_event(EventKind::RebootSkipped, format!("{name} needs no reboot"));
        }
        self.backoff = None;
        self.reboot_requested_at = None;
        self.monitor.rescan();
        Ok(())
    }
}

/// The most that a trial can ask of the node. One that is not Ready may need a rollback, or the
/// rest of its first config, and more besides, to become so.
fn commit_condition(
    view: &NodeView,
    status: &LocalStatus,
    direction: Direction,
) -> CommitCondition {
    let may_stay_unready = direction == Direction::Rollback || status.is_at_first_boot;
    if !view.node.is_ready && may_stay_unready {
        CommitCondition::Contact
    } else {
        CommitCondition::Readiness
    }
}
