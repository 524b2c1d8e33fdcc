//! Uses inotify to learn when a directory changes, and which files are still open for writing.
//!
//! Half of a YAML file is often valid YAML, so a slow writer's file must not be read early.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::manifests::files::{DirId, FileId, dir_id, identity};

/// A file counts as closed this long after its last write, because `truncate(2)` modifies a file
/// that nobody will close.
const MAX_WRITE_PAUSE: Duration = Duration::from_secs(60);

/// The pause after each event, so that a busy file such as a log cannot make the caller spin.
const MIN_WAKE_INTERVAL: Duration = Duration::from_millis(20);

/// An inotify watch of a directory and everything below it.
pub(super) struct Writers {
    directory: PathBuf,
    /// None while the directory does not exist.
    watch: Option<Watch>,
    open_files: OpenFiles,
    wake_sender: SyncSender<()>,
    wake_receiver: Receiver<()>,
}

struct Watch {
    /// The directory that is watched. A deployment may put another one at the same path.
    directory_id: DirId,
    /// Delivers events until it is dropped. None if inotify could not be set up.
    _watcher: Option<RecommendedWatcher>,
}

impl Writers {
    pub fn new(directory: &Path) -> Self {
        let (wake_sender, wake_receiver) = mpsc::sync_channel(1);
        let mut writers = Self {
            directory: directory.to_owned(),
            watch: None,
            open_files: OpenFiles::default(),
            wake_sender,
            wake_receiver,
        };
        writers.refresh_watch();
        writers
    }

    /// Blocks until the next event, or for `timeout`.
    pub fn wait(&self, timeout: Duration) {
        if self.wake_receiver.recv_timeout(timeout).is_ok() {
            std::thread::sleep(MIN_WAKE_INTERVAL);
        }
    }

    /// Returns the files that have been written to and not closed since.
    pub fn open_files(&self) -> HashSet<FileId> {
        let mut last_writes = self.open_files.lock();
        last_writes.retain(|_, last_write| last_write.elapsed() < MAX_WRITE_PAUSE);
        last_writes.keys().copied().collect()
    }

    /// Moves the watch to the directory that is at the path now, and returns which one that is.
    pub fn refresh_watch(&mut self) -> Option<DirId> {
        let Some(directory_id) = dir_id(&self.directory) else {
            self.watch = None;
            return None;
        };
        let watched = self.watch.as_ref().map(|watch| watch.directory_id);
        if watched != Some(directory_id) {
            let watcher = self.start_watcher();
            if let Err(error) = &watcher {
                tracing::warn!(
                    "cannot watch {} ({error}); \
                     polling it, which cannot tell if a file is still open",
                    self.directory.display()
                );
            }
            self.open_files.lock().clear();
            self.watch = Some(Watch {
                directory_id,
                _watcher: watcher.ok(),
            });
        }
        Some(directory_id)
    }

    fn start_watcher(&self) -> notify::Result<RecommendedWatcher> {
        let open_files = self.open_files.clone();
        let wake_sender = self.wake_sender.clone();
        let handle_event = move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                open_files.apply(&event);
            }
            // If the channel is full, a wake-up is pending already.
            _ = wake_sender.try_send(());
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = Config::default().with_event_kinds(kinds);
        let mut watcher = RecommendedWatcher::new(handle_event, config)?;
        let directory = fs::canonicalize(&self.directory)?;
        watcher.watch(&directory, RecursiveMode::Recursive)?;
        Ok(watcher)
    }
}

/// The time of the last write to each file that is still open. inotify's thread updates it.
#[derive(Clone, Default)]
struct OpenFiles(Arc<Mutex<HashMap<FileId, Instant>>>);

impl OpenFiles {
    fn lock(&self) -> MutexGuard<'_, HashMap<FileId, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn apply(&self, event: &Event) {
        let mut last_writes = self.lock();
        if event.need_rescan() {
            // Events were lost, and a close may have been among them.
            last_writes.clear();
            return;
        }
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) => {
                if let Some(file) = affected_file(event) {
                    last_writes.insert(file, Instant::now());
                }
            }
            // A rename or a new file counts as a close, which may have come under a name that is
            // gone by now.
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Modify(ModifyKind::Name(_))
            | EventKind::Create(_) => {
                if let Some(file) = affected_file(event) {
                    last_writes.remove(&file);
                }
            }
            _ => {}
        }
    }
}

fn affected_file(event: &Event) -> Option<FileId> {
    let metadata = fs::metadata(event.paths.last()?).ok()?;
    Some(identity(&metadata))
}
