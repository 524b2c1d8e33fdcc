//! The two steps that take a node out of service: its drain and its reboot.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::{CONFLICT, Seen, Wake, Worker, after};
use crate::agent::cluster::decide::{self, Drain};
use crate::agent::update::retry::{GOING_DOWN, PENDING};
use crate::agent::update::updater::{LocalStatus, PendingReboot};
use crate::api::{AgentState, EventKind as H, Report};
use crate::plan::reboot::{self, Verdict};
use crate::rollout::DRAIN;

/// For the controller to cordon again, if a node that is drained and schedulable is not the only one.
const CORDON: Duration = Duration::from_secs(2);
/// A Node as young as this, with no workload, is not in service yet.
const YOUNG: SignedDuration = SignedDuration::from_mins(15);
/// How often a node with a pending reboot reads its pool's strategy. A whole fleet may do so for weeks.
const STRATEGY_POLL: Duration = Duration::from_secs(30);

impl Worker<'_> {
    /// None once the node may be disturbed. Until then it asks, and gives when to look again.
    pub(super) async fn drain(
        &mut self,
        seen: &Seen,
        standing: &LocalStatus,
        drain: Drain,
        draining: Report,
        reason: &str,
    ) -> Result<Option<Wake>> {
        let since = self.uncordoned_since.take().unwrap_or_else(Instant::now);
        let is_young = Timestamp::now().duration_since(seen.node.created) < YOUNG;
        match drain {
            Drain::Done => return Ok(None),
            Drain::DoneWithoutCordon => {
                self.uncordoned_since = Some(since);
                if since.elapsed() >= CORDON {
                    return Ok(None);
                }
            }
            Drain::NotAsked
                if standing.is_at_first_boot
                    && is_young
                    && !self.cluster.has_workload().await? =>
            {
                return Ok(None);
            }
            Drain::NotAsked | Drain::Asked => {}
        }
        let is_said = self.say(seen, draining).await?;
        if is_said && drain == Drain::NotAsked {
            self.keeper
                .machine()
                .tell(H::DrainAsked, format!("a drain is needed for {reason}"));
        }
        Ok(Some(if is_said {
            self.uncordoned_since.map(|since| since + CORDON)
        } else {
            after(CONFLICT)
        }))
    }

    pub(super) async fn reboot(
        &mut self,
        seen: &Seen,
        standing: &LocalStatus,
        pending: PendingReboot,
    ) -> Result<Wake> {
        if let Some(told) = self
            .told_to_reboot
            .filter(|told| told.elapsed() < GOING_DOWN)
        {
            return Ok(Some(
                (told + GOING_DOWN).min(Instant::now() + Duration::from_secs(1)),
            ));
        }
        let pool = self
            .keeper
            .machine()
            .live_ledger()
            .revision
            .as_ref()
            .map(|revision| revision.pool.clone());
        if let Some(pool) = pool
            && let Ok(conduct) = self.cluster.conduct(&pool).await
        {
            self.keeper.machine().set_conduct(&pool, &conduct);
        }
        let is_forced = self
            .cluster
            .dialect
            .protocol()
            .is_reboot_forced(&seen.object)
            || pending.has_asked_for_reboot;
        let verdict = {
            let machine = self.keeper.machine();
            let conduct = &machine.state.conduct;
            let now = Timestamp::now();
            // A node whose drain began in a window finishes; one that has been held back since waits for the next.
            let was_held =
                !is_forced && (self.measures.report.awaits_reboot || seen.node.agent.awaits_reboot);
            match reboot::verdict(conduct, machine.state.rebooted, is_forced, now) {
                Verdict::Now if was_held => conduct
                    .safety
                    .closed_until(now)
                    .map_or(Verdict::Now, Verdict::NotBefore),
                verdict => verdict,
            }
        };
        let reason = if pending.is_returning {
            pending.reason.clone()
        } else {
            String::new()
        };
        let working = Report {
            stance: AgentState::Working,
            reason,
            ..decide::base(&seen.node, standing)
        };
        if verdict != Verdict::Now {
            // Only a node that has been drained for a reboot that will come keeps its slot meanwhile.
            let is_serving = seen.node.agent.current.as_ref() == Some(&pending.name)
                && !decide::was_drained(&seen.node);
            let goes_on = !pending.is_returning && (verdict == Verdict::ByHand || is_serving);
            let until = if let Verdict::NotBefore(time) = verdict {
                format!("until {time:.0}")
            } else {
                "for you".to_owned()
            };
            if !self.measures.report.awaits_reboot {
                self.keeper.machine().tell(
                    H::RebootOwed,
                    format!(
                        "the reboot for {} waits {until} ({})",
                        pending.name, pending.reason
                    ),
                );
            }
            let (report, wait) = if goes_on {
                (
                    decide::reboot_pending(&seen.node, standing, &pending.name),
                    STRATEGY_POLL,
                )
            } else {
                (
                    Report {
                        awaits_reboot: true,
                        ..working
                    },
                    PENDING,
                )
            };
            let is_said = self.say(seen, report).await?;
            return Ok(after(if is_said { wait } else { CONFLICT }));
        }
        let request = format!(
            "{DRAIN}{}",
            decide::goal(&seen.node, standing).unwrap_or(&pending.name)
        );
        let drain = decide::drain(&seen.node, &request);
        // A forced reboot may wait long for its turn, and is pending until then.
        let awaits_reboot = is_forced && seen.node.agent.awaits_reboot;
        let draining = Report {
            request: Some(request),
            awaits_reboot,
            ..working.clone()
        };
        if let Some(wake) = self
            .drain(seen, standing, drain, draining, &pending.reason)
            .await?
        {
            return Ok(wake);
        }
        if !(self.cluster.is_current(&seen.object).await?
            && self
                .say(
                    seen,
                    Report {
                        stance: AgentState::Rebooting,
                        ..working
                    },
                )
                .await?)
        {
            return Ok(after(CONFLICT));
        }
        if self.keeper.machine().can_tell_a_reboot() {
            let (happening, verb) = if self.keeper.machine().root.is_running() {
                (H::RebootBegan, "rebooting")
            } else {
                (H::RebootOwed, "a reboot is needed")
            };
            self.keeper.machine().tell(
                happening,
                format!("{verb} for {} ({})", pending.name, pending.reason),
            );
            self.tell().await;
            self.told_to_reboot = Some(Instant::now());
        }
        self.keeper.machine().reboot().inspect_err(|_| {
            self.told_to_reboot = None;
            self.measures.failed_reboots += 1;
        })?;
        self.keeper.look_again();
        Ok(after(Duration::ZERO))
    }
}
