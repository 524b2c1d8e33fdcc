//! `converge --watch`: polls the source, and runs `converge` whenever the target changes, a retry
//! is due or a permit is granted. Between runs, the monitor thread repairs drift.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::permit::{self, Permit, RequiredPermit, SlotUse};
use super::reboots::Reboots;
use super::run::{self, RunOptions};
use super::{LocalIdentity, Outcome, Settings, Source};
use crate::agent::monitor::Monitor;
use crate::agent::update::progress::Trigger;
use crate::agent::update::retry::{
    Attempt, Backoff, PENDING_REBOOT_POLL, SHUTDOWN_TIMEOUT, TRIAL_POLL,
};
use crate::agent::update::target::Target;
use crate::agent::update::updater::{Access, Updater};
use crate::agent::zincati::ZincatiListener;
use crate::model::{AGENT_PATH, Diagnostics};
use crate::sys::shutdown::Signals;
use crate::sys::systemd;
use crate::sys::warn_once::WarnOnce;

/// Runs until a signal comes. It blocks its thread while it works, so a signal never cuts an update
/// short.
pub(crate) async fn watch(source: Source, settings: &Settings) -> Result<()> {
    let mut signals = Signals::catch()?;
    systemd::notify("READY=1");
    let monitor = Monitor::start(Updater::open(&settings.root, Access::Resident)?)?;
    let mut watcher = Watcher::new(source, settings, monitor.clone());
    let is_installed_binary = is_installed_binary();
    loop {
        watcher.pass();
        // A job could not restart this unit: systemd would wait for the update, which waits for
        // the job.
        if is_installed_binary && is_binary_replaced() && monitor.lock().journal().is_none() {
            tracing::info!(
                "{AGENT_PATH} has been replaced; exiting so that systemd starts the new version"
            );
            break;
        }
        let interval = if monitor.lock().is_on_trial() {
            TRIAL_POLL
        } else {
            watcher.source.interval()
        };
        tokio::select! {
            () = tokio::time::sleep(interval) => {}
            () = monitor.scan_done.notified() => {}
            _ = signals.next(Duration::ZERO) => break,
        }
    }
    monitor.stop();
    Ok(())
}

/// Whether this process runs the binary that configs install.
fn is_installed_binary() -> bool {
    let Ok(installed) = std::fs::canonicalize(AGENT_PATH) else {
        return false;
    };
    std::env::current_exe().is_ok_and(|running| running == installed)
}

fn is_binary_replaced() -> bool {
    !std::env::current_exe().is_ok_and(|running| running.exists())
}

struct Watcher<'a> {
    source: Source,
    settings: &'a Settings,
    monitor: Arc<Monitor>,
    /// None until the source has answered.
    target: Option<Target>,
    backoff: Option<Backoff>,
    /// The outcome that was logged last.
    last_outcome: Outcome,
    next_run: Option<Instant>,
    /// The permit that the last run stopped for. Until that is granted, no plan is made again.
    waits_for: RequiredPermit,
    /// Whether the force file existed in the last pass.
    was_forced: bool,
    reboots: Reboots,
    zincati: ZincatiListener,
    hold_warning: WarnOnce,
    reboot_warning: WarnOnce,
    source_warning: WarnOnce,
    permit_warning: WarnOnce,
    report_warning: WarnOnce,
}

impl<'a> Watcher<'a> {
    fn new(source: Source, settings: &'a Settings, monitor: Arc<Monitor>) -> Self {
        Self {
            source,
            settings,
            monitor,
            target: None,
            backoff: None,
            last_outcome: Outcome::default(),
            next_run: Some(Instant::now()),
            waits_for: RequiredPermit::Nothing,
            was_forced: false,
            reboots: Reboots::default(),
            zincati: ZincatiListener::default(),
            hold_warning: WarnOnce::default(),
            reboot_warning: WarnOnce::default(),
            source_warning: WarnOnce::default(),
            permit_warning: WarnOnce::default(),
            report_warning: WarnOnce::default(),
        }
    }

    fn pass(&mut self) {
        if self.reboots.is_under_way(&self.monitor.lock()) {
            return;
        }
        if self.monitor.lock().must_answer_zincati() {
            self.zincati.start();
        }
        if self.target.is_none() {
            self.resume_without_target();
        }
        let has_answered = self.poll_source();
        if !self.is_held() {
            self.run_if_due();
        }
        if has_answered {
            let result = self.reboot_if_wanted();
            self.reboot_warning.warn_or_clear(&result);
        }
        self.monitor.lock().log_events();
        if has_answered {
            let result = self.report();
            self.report_warning.warn_or_clear(&result);
        }
    }

    /// Whether the server wants no update begun. One that is open is still brought to its end.
    fn is_held(&mut self) -> bool {
        let Some(reason) = self.source.directives().hold else {
            self.hold_warning.clear();
            return false;
        };
        self.hold_warning
            .warn(format!("no update begins, since {reason}"));
        let updater = self.monitor.lock();
        let manual_reboot = updater.awaiting_manual_reboot(updater.state.policy.strategy);
        updater.journal().is_none() || manual_reboot.is_some()
    }

    /// Makes a reboot that has been requested, or that an OS update needs. A config's update goes first.
    fn reboot_if_wanted(&mut self) -> Result<()> {
        let directives = self.source.directives();
        let request = directives.reboot.as_deref();
        self.monitor.lock().follow_reboot_request(request)?;
        let may_begin = directives.hold.is_none() && self.waits_for == RequiredPermit::Nothing;
        // A machine whose update is rebooting it must not be told so again.
        let is_rebooting =
            self.last_outcome.reboot.is_some() && self.monitor.lock().pending_reboot().is_some();
        let Some(target) = self.target.as_ref().filter(|_| may_begin && !is_rebooting) else {
            return Ok(());
        };
        let reboots = &mut self.reboots;
        if reboots.make_if_wanted(&self.source, self.settings, &self.monitor, target)? {
            self.schedule_run();
        }
        Ok(())
    }

    fn is_run_due(&self) -> bool {
        self.next_run.is_some_and(|time| time <= Instant::now())
    }

    /// Makes the next pass plan anew, whatever the last run has stopped for.
    fn schedule_run(&mut self) {
        self.next_run = Some(Instant::now());
        self.waits_for = RequiredPermit::Nothing;
    }

    /// Carries on an open update and starts the scans for drift. Both need only the machine's own
    /// records, so they do not wait for a source that is unreachable.
    fn resume_without_target(&mut self) {
        if self.is_run_due() {
            self.next_run = None;
            if let Err(error) = run::resume(&mut self.monitor.lock(), self.settings) {
                tracing::warn!("{error:#}");
                self.next_run = Some(Instant::now() + PENDING_REBOOT_POLL);
            }
        }
        self.monitor.set_suspended(false);
    }

    /// Asks the source for a new target. Returns true if it answers, which also ends a trial.
    fn poll_source(&mut self) -> bool {
        let updater = self.monitor.lock();
        let identity = LocalIdentity::new(&updater);
        let pending_commit = updater.pending_commit();
        drop(updater);

        let warn = |remark: &str| tracing::warn!("{remark}");
        let new_target = match self.source.poll(&identity, &warn) {
            Ok(new_target) => new_target,
            Err(error) => {
                let reason = match error.downcast_ref::<Diagnostics>() {
                    Some(diagnostics) => diagnostics.summary(),
                    None => format!("{error:#}"),
                };
                let message = format!("the machine stays as it is: {reason}");
                self.source_warning.warn(message);
                return false;
            }
        };
        self.source_warning.clear();
        if new_target.is_some() {
            self.target = new_target;
            self.backoff = None;
            self.schedule_run();
        }
        if let Some(pending) = pending_commit
            && pending.is_due
            && let Err(error) = self.monitor.lock().advance(Trigger::Confirmed(pending))
        {
            tracing::warn!("{error:#}");
        }
        true
    }

    /// Runs with no permit if a run is due, and again if the permit that it stops for is granted.
    fn run_if_due(&mut self) {
        let is_forced = self.monitor.lock().is_forced();
        let was_forced = std::mem::replace(&mut self.was_forced, is_forced);
        if is_forced != was_forced && (is_forced || self.waits_for != RequiredPermit::Nothing) {
            self.schedule_run();
        }
        if self.monitor.lock().pending_commit().is_some() {
            // The run follows as soon as the source has answered.
            self.schedule_run();
            return;
        }
        if self.is_run_due() {
            self.run(Permit::default());
        }
        if self.waits_for == RequiredPermit::Nothing {
            return;
        }
        let Some(target) = &self.target else {
            return;
        };
        match permit::request(
            &self.source,
            &self.monitor,
            target,
            self.waits_for,
            SlotUse::Other,
        ) {
            Ok(permit) => {
                self.permit_warning.clear();
                self.run(permit);
            }
            Err(error) => {
                let message = format!("the update to {} is waiting: {error:#}", target.name());
                self.permit_warning.warn(message);
            }
        }
    }

    /// Runs `converge` once, and schedules the next run.
    fn run(&mut self, permit: Permit) {
        let Some(target) = &mut self.target else {
            return;
        };
        let options = RunOptions::watching(self.source.server(), permit);
        let result = self.monitor.with_downloads(target, |updater, target| {
            run::resume(updater, self.settings)?;
            let outcome = run::run(updater, target, self.settings, &options)?;
            if outcome.waits_for == RequiredPermit::Nothing && outcome != self.last_outcome {
                outcome.log();
                self.last_outcome = outcome.clone();
            }
            run::finish(updater, &outcome)?;
            let wait = wait_after(&outcome, updater);
            Ok((outcome, wait))
        });

        let now = Instant::now();
        match result {
            Ok((outcome, wait)) => {
                self.waits_for = outcome.waits_for;
                self.next_run = wait.map(|wait| now + wait);
                // A retry that has stopped for a permit has not succeeded yet.
                if outcome.waits_for == RequiredPermit::Nothing {
                    self.backoff = None;
                }
            }
            Err(error) => {
                let name = target.name();
                tracing::warn!("{name}: {error:#}");
                let previous = self.backoff.as_ref();
                let backoff =
                    Backoff::after_failure(previous, name, &error, Attempt::Applying, now);
                self.waits_for = RequiredPermit::Nothing;
                self.next_run = Some(backoff.retry_at);
                self.backoff = Some(backoff);
            }
        }
        self.monitor.lock().release_memory();
        self.monitor.rescan();
    }

    /// Tells the server how the machine stands, and releases its slot if the update is done.
    fn report(&mut self) -> Result<()> {
        let identity = LocalIdentity::new(&self.monitor.lock());
        let failure = self.backoff.as_ref().map(|backoff| backoff.reason.clone());
        let reported = self.source.report(&identity, failure);
        // The server must know of a failed OS update before the next machine can have the slot.
        let must_report_first =
            reported.is_err() && self.monitor.lock().failed_os_update().is_some();
        let is_rebooting = self.reboots.is_under_way(&self.monitor.lock());
        if let Some(target) = &self.target
            && !is_rebooting
            && !must_report_first
        {
            permit::release_slot(&self.source, &self.monitor, target)?;
        }
        reported
    }
}

/// How long after a successful run the next one is due. None if only a change calls for one.
fn wait_after(outcome: &Outcome, updater: &Updater) -> Option<Duration> {
    if outcome.reboot.is_some() {
        Some(SHUTDOWN_TIMEOUT)
    } else if outcome.waits_for == RequiredPermit::Nothing && updater.pending_commit().is_some() {
        Some(Duration::ZERO)
    } else if updater.pending_reboot().is_some() {
        Some(PENDING_REBOOT_POLL)
    } else {
        None
    }
}
