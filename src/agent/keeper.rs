//! The thread that guards a machine for as long as the process runs, whatever the network does.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Notify;

use super::host::FORCE_FILE;
use super::host::watch::{Interest, Watch};
use super::machine::Machine;
use crate::complaint::Complaint;

/// For what inotify cannot see: mounts, and writes through another name or a mapping.
const SWEEP: Duration = Duration::from_mins(5);
/// An editor saves in several steps.
const QUIET: Duration = Duration::from_millis(200);
/// After a look or a repair that failed.
const RETRY: Duration = Duration::from_secs(30);

pub(super) struct Keeper {
    machine: Mutex<Machine>,
    wake: SyncSender<()>,
    /// Another program has the machine.
    is_suspended: AtomicBool,
    /// After each look.
    pub has_looked: Notify,
}

impl Keeper {
    /// It is suspended at first.
    pub fn start(machine: Machine) -> Result<Arc<Self>> {
        let (wake, woken) = mpsc::sync_channel(1);
        let keeper =
            Arc::new(Self { machine: machine.into(), wake, is_suspended: true.into(), has_looked: Notify::new() });
        let own = keeper.clone();
        std::thread::Builder::new()
            .name("keeper".into())
            .spawn(move || own.keep(&woken))
            .context("cannot start a thread")?;
        Ok(keeper)
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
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
        self.is_suspended.store(true, Relaxed);
        drop(self.machine());
    }

    fn keep(&self, woken: &Receiver<()>) {
        let (mut watch, mut wait, mut said) = (Watch::new(self.wake.clone()), SWEEP, Complaint::default());
        loop {
            if woken.recv_timeout(wait).is_ok() {
                std::thread::sleep(QUIET);
                _ = woken.try_recv();
            }
            wait = SWEEP;
            if self.is_suspended.load(Relaxed) {
                continue;
            }
            let mut machine = self.machine();
            machine.follow_deployment();
            let (mut interest, pause) = match machine.inspect(None) {
                Ok(Some(inspection)) => machine.guard(inspection, Instant::now()),
                Ok(None) => (Interest::default(), None),
                Err(error) => {
                    said.about(Some(format!("cannot look for drift: {error:#}")));
                    (Interest::default(), Some(RETRY))
                }
            };
            machine.rest();
            interest.paths.extend(machine.root.resolve(FORCE_FILE));
            wait = match watch.follow(&machine.root, interest) {
                true => Duration::ZERO,
                false => pause.or(machine.watchman.finding().map(|_| RETRY)).unwrap_or(SWEEP),
            };
            drop(machine);
            crate::glibc::return_freed();
            self.has_looked.notify_one();
        }
    }
}
