//! What the agent in a cluster tells the outside: its report on the Node, events and metrics.

use anyhow::Result;
use jiff::Timestamp;

use super::{API_RETRY, NodeView, Wake, Worker, wake_after};
use crate::agent::cluster::health::Health;
use crate::agent::update::updater::Updater;
use crate::api::{AgentMetrics, AgentReport, AgentState, EventKind};
use crate::k8s::events::send_event;
use crate::rollout::{Node, UNCORDON};

/// Fills in what every report says, whatever step it comes from.
fn add_machine_facts(report: &mut AgentReport, updater: &mut Updater) {
    report.takes_base = updater.takes_base();
    report.wanted_reboot = updater.wanted_reboot();
    report.rebooted_for = updater.fulfilled_reboot_request();
    report.refused_reboot = updater.refused_reboot();
    report.failed_os_update = updater.failed_os_update();
}

impl Worker<'_> {
    /// Writes the report to the Node. Returns false if the Node has changed since this pass began.
    pub(super) async fn report(
        &mut self,
        view: &NodeView,
        mut report: AgentReport,
    ) -> Result<bool> {
        add_machine_facts(&mut report, &mut self.monitor.lock());
        let is_written = self.cluster.report_status(&view.object, &report).await?;
        if is_written {
            self.push_events_for(&report, &view.node);
        }
        self.metrics.report = report;
        Ok(is_written)
    }

    fn push_events_for(&self, report: &AgentReport, node_before: &Node) {
        if report.state == AgentState::Done && node_before.agent.current != report.current {
            let revision = report.current.as_deref().unwrap_or_default();
            self.push_event(EventKind::NodeDone, format!("the node runs {revision}"));
        }
        if let Some(request) = &report.drain_request
            && request.starts_with(UNCORDON)
        {
            let message = "the node can be uncordoned";
            self.push_event(EventKind::UncordonRequested, message.to_owned());
        }
    }

    /// On a canary that is done, goes on running the pool's checks, and marks its revision as
    /// failed in `report` if one fails. Returns when the checks run next.
    pub(super) fn check_canary(&mut self, node: &Node, report: &mut AgentReport) -> Wake {
        let updater = self.monitor.lock();
        let root = updater.root.clone();
        let guards = updater.state.policy.guards.clone();
        drop(updater);
        if !node.desired.is_canary || report.state != AgentState::Done || guards.checks.is_empty() {
            return None;
        }
        let revision = report.current.as_deref()?;
        let (health, next_check) = self.health.soak(&root, &guards, revision);
        report.is_on_trial = health == Health::Unsure;
        if let Health::Failed(reason) = health {
            report.state = AgentState::Degraded;
            report.reason = reason;
            report.failed_revision = report.current.clone();
        }
        Some(next_check)
    }

    /// Logs the updater's events and sends them to the cluster. Returns when to try again with
    /// those that could not be sent.
    pub async fn send_events(&mut self) -> Wake {
        self.queue_events();
        while let Some(event) = self.events.pop() {
            let Err(error) = send_event(&self.cluster.client, &event).await else {
                continue;
            };
            if !error.is_rejected() {
                self.events.requeue(event);
                return wake_after(API_RETRY);
            }
            if !error.is_stale_write() {
                tracing::warn!("cannot record an event: {error}");
            }
        }
        None
    }

    /// Moves the updater's events to the queue, which logs them. One is only logged if there is no
    /// Node, or the dialect has no reason for it.
    fn queue_events(&mut self) {
        let events = self.monitor.lock().take_events();
        let protocol = self.cluster.dialect.protocol();
        let object = self.cluster.node.borrow().clone();
        let node = object.map(|object| protocol.read_node(object));
        for (kind, message) in events {
            match &node {
                Some(node) if protocol.event_reason(kind).is_some() => {
                    self.events.about_node(node, kind, &message);
                }
                _ => tracing::info!("{message}"),
            }
        }
    }

    /// Returns the metrics as they stand.
    pub fn collect_metrics(&mut self, now: Timestamp) -> AgentMetrics {
        let updater = self.monitor.lock();
        if updater.drift.finding().is_some() {
            self.metrics.drifted_since.get_or_insert(now);
        } else {
            self.metrics.drifted_since = None;
        }
        self.metrics.repairs = updater.drift.total_repairs();
        self.metrics.clone()
    }
}
