//! The thread that guards a machine for as long as the process runs, whatever the network does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Notify;

use super::os::FORCE_FILE;
use super::os::watch::{Interest, Watch};
use super::update::retry::{GOING_DOWN, ON_TRIAL};
use super::update::updater::Updater;
use crate::sys::warn_once::WarnOnce;

/// For what inotify cannot see: mounts, and writes through another name or a mapping.
const SWEEP: Duration = Duration::from_mins(5);
/// An editor saves in several steps.
const QUIET: Duration = Duration::from_millis(200);
/// After a look or a repair that failed.
const RETRY: Duration = Duration::from_secs(30);

/// For the loop to announce the reboot that leaves a lost trial, if it can reach anyone.
const HEAD_START: Duration = Duration::from_secs(10);

pub(super) struct Monitor {
    machine: Mutex<Updater>,
    wake: SyncSender<()>,
    /// Another program has the machine.
    is_suspended: AtomicBool,
    is_stopped: AtomicBool,
    /// After each look.
    pub has_looked: Notify,
}

impl Monitor {
    /// It is suspended at first.
    pub fn start(machine: Updater) -> Result<Arc<Self>> {
        let (wake, woken) = mpsc::sync_channel(1);
        let keeper = Arc::new(Self {
            machine: machine.into(),
            wake,
            is_suspended: true.into(),
            is_stopped: false.into(),
            has_looked: Notify::new(),
        });
        let own = keeper.clone();
        std::thread::Builder::new()
            .name("keeper".into())
            .spawn(move || own.keep(&woken))
            .context("cannot start a thread")?;
        Ok(keeper)
    }

    pub fn machine(&self) -> MutexGuard<'_, Updater> {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn look_again(&self) {
        _ = self.wake.try_send(());
    }

    pub fn suspend(&self, is_suspended: bool) {
        if self.is_suspended.swap(is_suspended, Relaxed) != is_suspended {
            self.look_again();
        }
    }

    /// Waits for a repair that is under way, and starts no other.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        drop(self.machine());
    }

    /// Sleeps until there is a reason to look. Meanwhile it minds a trial, even while it is suspended.
    fn sleep(
        &self,
        woken: &Receiver<()>,
        wait: Duration,
        reboot_at: &mut Option<Instant>,
        said: &mut WarnOnce,
    ) {
        let end = Instant::now() + wait;
        loop {
            let mut machine = self.machine();
            let now = Instant::now();
            let is_tried = machine.needs_minding() && !self.is_stopped.load(Relaxed);
            let news = machine.news.len();
            let mut outcome = if is_tried {
                machine.mind_deadline()
            } else {
                Ok(())
            };
            let must_reboot = is_tried && machine.must_reboot_alone() && machine.root.is_running();
            *reboot_at = must_reboot.then(|| reboot_at.unwrap_or(now + HEAD_START));
            if reboot_at.is_some_and(|time| time <= now) {
                tracing::warn!("rebooting, to leave an update that has lost its trial");
                *reboot_at = Some(now + GOING_DOWN);
                outcome = machine.reboot();
            }
            let has_news = machine.news.len() > news;
            let has_failed = outcome.is_err();
            drop(machine);
            said.about(outcome.err().map(|error| format!("{error:#}")));
            if has_news {
                return self.has_looked.notify_one();
            }
            let tick = if has_failed {
                RETRY
            } else if is_tried {
                ON_TRIAL
            } else {
                Duration::MAX
            };
            if woken
                .recv_timeout(end.saturating_duration_since(now).min(tick))
                .is_ok()
            {
                std::thread::sleep(QUIET);
                _ = woken.try_recv();
                return;
            }
            if Instant::now() >= end {
                return;
            }
        }
    }

    fn keep(&self, woken: &Receiver<()>) {
        let mut watch = Watch::new(self.wake.clone());
        let mut wait = SWEEP;
        let mut reboot_at = None;
        let [mut said, mut of_trials] = <[WarnOnce; 2]>::default();
        loop {
            self.sleep(
                woken,
                std::mem::replace(&mut wait, SWEEP),
                &mut reboot_at,
                &mut of_trials,
            );
            let mut machine = self.machine();
            if self.is_suspended.load(Relaxed) || self.is_stopped.load(Relaxed) {
                continue;
            }
            machine.follow_deployment();
            let inspected = machine.inspect(None);
            said.about(
                inspected
                    .as_ref()
                    .err()
                    .map(|error| format!("cannot look for drift: {error:#}")),
            );
            let (mut interest, pause) = match inspected {
                Ok(Some(inspection)) => machine.guard(inspection, Instant::now()),
                Ok(None) => (Interest::default(), None),
                Err(_) => (Interest::default(), Some(RETRY)),
            };
            machine.rest();
            interest.paths.extend(machine.root.resolve(FORCE_FILE));
            wait = match watch.follow(&machine.root, interest) {
                true => Duration::ZERO,
                false => pause
                    .or(machine.watchman.finding().map(|_| RETRY))
                    .unwrap_or(SWEEP),
            };
            drop(machine);
            self.has_looked.notify_one();
        }
    }
}
