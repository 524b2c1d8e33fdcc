//! The reboots that no config needs. The agent says on its Node that it wants one, and goes on
//! serving and taking updates. It reboots when the controller has drained the node for that.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{CONFLICT_RETRY, NodeView, Wake, Worker, wake_after, wake_now};
use crate::agent::cluster::decide;
use crate::agent::state::CommitCondition;
use crate::agent::update::updater::LocalStatus;
use crate::api::{AgentReport, AgentState, EventKind};
use crate::rollout::{Node, OutageCause, WantedReboot};

/// How often the agent looks for an OS update that has become ready.
pub(super) const OS_UPDATE_POLL: Duration = Duration::from_secs(5);

impl Worker<'_> {
    /// Takes in the Node's reboot request, and answers Zincati if the pool's policy calls for that.
    pub(super) fn follow_requests(&mut self, node: &Node) -> Result<()> {
        let mut updater = self.monitor.lock();
        if updater.must_answer_zincati() {
            self.zincati.start();
        }
        // The Node remembers a request that the machine carried out before it was reinstalled.
        let request = node.reboot_request.as_deref();
        updater.follow_reboot_request(request.filter(|_| node.has_open_reboot_request()))
    }

    /// Returns the reboot that the machine wants, if the controller has drained the node for it.
    pub(super) fn granted_reboot(&self, node: &Node) -> Option<WantedReboot> {
        let wanted = self.monitor.lock().wanted_reboot()?;
        let cause = OutageCause::Reboot(wanted.boot.clone());
        let was_uncordoned = node.desired.cordoned_by_us && !node.is_cordoned;
        (node.is_drained_for(&cause) && !was_uncordoned).then_some(wanted)
    }

    pub(super) async fn make_granted_reboot(
        &mut self,
        view: &NodeView,
        status: &LocalStatus,
        wanted: &WantedReboot,
    ) -> Result<Wake> {
        let rebooting = AgentReport {
            state: AgentState::Rebooting,
            ..decide::working_report(&view.node, status)
        };
        if !self.cluster.is_current(&view.object).await? || !self.report(view, rebooting).await? {
            return Ok(wake_after(CONFLICT_RETRY));
        }
        let cause = if wanted.is_os_update {
            "for an OS update"
        } else {
            "as requested"
        };
        self.push_event(EventKind::RebootBegan, format!("rebooting {cause}"));
        self.send_events().await;

        let mut updater = self.monitor.lock();
        match updater.make_wanted_reboot(wanted, CommitCondition::Readiness, None) {
            Ok(true) => self.reboot_requested_at = Some(Instant::now()),
            Ok(false) => {}
            Err(error) => {
                self.metrics.failed_reboots += 1;
                return Err(error);
            }
        }
        Ok(wake_now())
    }
}
