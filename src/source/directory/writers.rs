//! inotify's view of a directory: when to look at it, and which files are still open for writing.
//!
//! Half of a YAML file is often valid YAML, so a slow writer's file must not be read early.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::manifests::files::{DirId, Identity, identity, incarnation};

/// `truncate(2)` modifies a file that nobody will close, so a write is not waited on for ever.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// With the time of each one's last write.
type Open = Arc<Mutex<HashMap<Identity, Instant>>>;

pub(super) struct Writers {
    directory: PathBuf,
    /// With the directory that it watches, which a deployment may replace.
    watcher: Option<(DirId, Option<RecommendedWatcher>)>,
    open: Open,
    wake: SyncSender<()>,
    woken: Receiver<()>,
}

impl Writers {
    pub fn of(directory: &Path) -> Self {
        let (wake, woken) = mpsc::sync_channel(1);
        let mut writers = Self {
            directory: directory.to_owned(),
            watcher: None,
            open: Open::default(),
            wake,
            woken,
        };
        writers.follow_directory();
        writers
    }

    /// Returns at the next event, or after `longest`.
    pub fn wait(&self, longest: Duration) {
        if self.woken.recv_timeout(longest).is_ok() {
            // A busy file that is no manifest, such as a log, must not make the caller spin.
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn open_files(&self) -> HashSet<Identity> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, written| written.elapsed() < LONGEST_PAUSE);
        open.keys().copied().collect()
    }

    pub fn follow_directory(&mut self) -> Option<DirId> {
        let Some(current) = incarnation(&self.directory) else {
            self.watcher = None;
            return None;
        };
        if self
            .watcher
            .as_ref()
            .is_none_or(|(watched, _)| *watched != current)
        {
            let watcher = self.watch().inspect_err(|error| {
                tracing::warn!(
                    "cannot watch {} ({error}); polling it, which cannot tell if a file is still open",
                    self.directory.display()
                );
            });
            self.open
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .clear();
            self.watcher = Some((current, watcher.ok()));
        }
        Some(current)
    }

    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let open = self.open.clone();
        let wake = self.wake.clone();
        let handle = move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                note(
                    &event,
                    &mut open.lock().unwrap_or_else(PoisonError::into_inner),
                );
            }
            _ = wake.try_send(());
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let mut watcher =
            RecommendedWatcher::new(handle, Config::default().with_event_kinds(kinds))?;
        watcher.watch(
            &fs::canonicalize(&self.directory)?,
            RecursiveMode::Recursive,
        )?;
        Ok(watcher)
    }
}

fn note(event: &Event, open: &mut HashMap<Identity, Instant>) {
    let file = || {
        event
            .paths
            .last()
            .and_then(|path| fs::metadata(path).ok())
            .map(|metadata| identity(&metadata))
    };
    match event.kind {
        _ if event.need_rescan() => open.clear(),
        EventKind::Modify(ModifyKind::Data(_)) => {
            open.extend(file().map(|file| (file, Instant::now())))
        }
        // A rename or a new file ends a wait too: the close may have come under a name that is gone.
        EventKind::Access(AccessKind::Close(AccessMode::Write))
        | EventKind::Modify(ModifyKind::Name(_))
        | EventKind::Create(_) => _ = file().map(|file| open.remove(&file)),
        _ => {}
    }
}
