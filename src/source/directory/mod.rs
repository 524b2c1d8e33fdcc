//! A directory of manifests as a source.
//!
//! This file decides which files are ready to be read, and parses those that have changed. `pools`
//! turns the parsed files into a snapshot, and `writers` reports what inotify has seen.

mod pools;
mod writers;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::pools::Pools;
use self::writers::Writers;
use super::dir_watcher::{self, WatchedDirectory};
use super::{Snapshot, SnapshotReceiver};
use crate::api::Dialect;
use crate::manifests::file::ParsedFile;
use crate::manifests::files::{self, DirId, FileId, FileVersion, ListedFile, State};
use crate::manifests::open_writers::has_writer;
use crate::sys::disk::require_readable_directory;

/// How long the files must stay unchanged before they are read. Editors and Git take several steps.
const DEBOUNCE: Duration = Duration::from_millis(200);

/// A file that changes for this long without a pause counts as unreadable, so that the other files
/// can be loaded.
const MAX_DEBOUNCE: Duration = Duration::from_millis(350);

/// How often to scan for what inotify cannot see: NFS, and links that lead out of the directory.
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Starts watching a directory. With no dialect given, the files must agree on one.
pub(crate) fn watch(
    directory: PathBuf,
    files_dir: Option<PathBuf>,
    dialect: Option<Dialect>,
) -> Result<SnapshotReceiver> {
    require_readable_directory(&directory)?;
    let manifests = ManifestDirectory {
        writers: Writers::new(&directory),
        path: directory,
        files_dir,
        pools: Pools::new(dialect),
        loaded: HashMap::new(),
        embedded: HashMap::new(),
        changing: HashMap::new(),
        last_populated: None,
    };
    dir_watcher::spawn("directory", manifests)
}

struct ManifestDirectory {
    path: PathBuf,
    /// Where Butane's local paths start, if not at each file's folder.
    files_dir: Option<PathBuf>,
    writers: Writers,
    pools: Pools,
    /// The files of the last snapshot. A file is parsed again only when it has changed.
    ///
    /// A key is a path's text, which hashes several times faster than a `Path`.
    loaded: HashMap<OsString, LoadedFile>,
    /// The files that each Butane file embedded when it was last readable.
    embedded: HashMap<Arc<Path>, Vec<PathBuf>>,
    /// The files that differ from their entry in `loaded`.
    changing: HashMap<Arc<Path>, ChangeBurst>,
    /// Which directory was at `path` when a scan last found files in it.
    last_populated: Option<DirId>,
}

struct LoadedFile {
    state: State,
    parsed: Arc<ParsedFile>,
}

impl WatchedDirectory for ManifestDirectory {
    type Scan = Vec<ListedFile>;
    type Contents = Vec<Arc<ParsedFile>>;

    const DEBOUNCE: Duration = DEBOUNCE;

    /// Lists the files, and marks those that must not be read yet as unreadable.
    fn scan(&mut self) -> Vec<ListedFile> {
        let started = Instant::now();
        let mut listing = files::list(&self.path);
        let directory_id = self.writers.refresh_watch();
        let open_files = self.writers.open_files();
        if !listing.is_empty() {
            self.last_populated = directory_id.or(self.last_populated);
        } else if self.last_populated.is_some() && self.last_populated != directory_id {
            // This is how an unmounted volume looks. It must not count as deleting every config.
            let state = State::Unreadable(
                "the directory was replaced by an empty one".into(),
                "fill it, or mount it again",
            );
            let path = self.path.as_path().into();
            return vec![ListedFile { path, state }];
        }
        self.mark_unfinished_files(&mut listing, &open_files, started);
        listing
    }

    fn was_readable(&self, listing: &Vec<ListedFile>) -> bool {
        // An unreadable directory is listed as a single entry with the directory's path.
        !matches!(listing.as_slice(), [only] if *only.path == *self.path)
    }

    fn read(&mut self, listing: &Vec<ListedFile>) -> Vec<Arc<ParsedFile>> {
        let parsed: Vec<Arc<ParsedFile>> = listing.iter().map(|file| self.parse(file)).collect();
        // A newly found embedded file makes the next scan differ, so that it too is debounced.
        self.record_embedded(listing, &parsed);
        parsed
    }

    fn load(&mut self, listing: &Vec<ListedFile>, parsed: Vec<Arc<ParsedFile>>) -> Snapshot {
        let files = files::without_embedded(parsed.clone());
        let mut snapshot = self.pools.update(&files);
        snapshot.files = files.into();
        self.loaded.clear();
        for (file, parsed) in listing.iter().zip(parsed) {
            let state = file.state.clone();
            self.loaded.insert(
                file.path.as_os_str().to_owned(),
                LoadedFile { state, parsed },
            );
        }
        snapshot
    }

    fn wait_for_change(&self, scan_time: Duration) {
        // A very large directory is polled less often, to use at most a hundredth of a core.
        self.writers.wait(POLL_INTERVAL.max(scan_time * 100));
    }
}

impl ManifestDirectory {
    /// Adds to each file's version that of the files it embeds. Then marks each changed file as
    /// unreadable if it keeps changing, or if it or a file that it embeds is open for writing.
    fn mark_unfinished_files(
        &mut self,
        listing: &mut [ListedFile],
        open_files: &HashSet<FileId>,
        now: Instant,
    ) {
        let mut earlier_bursts = std::mem::take(&mut self.changing);
        for file in listing {
            let State::Readable(version) = &mut file.state else {
                continue;
            };
            let embedded = self.embedded.get(&file.path).map_or(&[][..], Vec::as_slice);
            version.embedded = files::hash_versions(embedded);
            let version = *version;
            if self.already_parsed(file).is_some() {
                continue;
            }
            let burst = ChangeBurst::observe(earlier_bursts.remove(&file.path), version, now);
            // The kernel's answer is exact, but not every filesystem gives one.
            let is_open =
                || has_writer(&file.path).unwrap_or_else(|| open_files.contains(&version.id));
            if burst.duration() > MAX_DEBOUNCE || is_open() || files::any_has_writer(embedded) {
                file.state = State::Unreadable(
                    "the file is still being written".into(),
                    "it is read once it is closed and has stopped changing",
                );
            }
            self.changing.insert(file.path.clone(), burst);
        }
    }

    /// Returns the file as it was last parsed, if it has not changed since.
    fn already_parsed(&self, file: &ListedFile) -> Option<&Arc<ParsedFile>> {
        let loaded = self.loaded.get(file.path.as_os_str())?;
        (loaded.state == file.state).then_some(&loaded.parsed)
    }

    fn parse(&self, file: &ListedFile) -> Arc<ParsedFile> {
        match self.already_parsed(file) {
            Some(parsed) => parsed.clone(),
            None => Arc::new(file.read(self.files_dir.as_deref())),
        }
    }

    fn record_embedded(&mut self, listing: &[ListedFile], parsed: &[Arc<ParsedFile>]) {
        let mut earlier = std::mem::take(&mut self.embedded);
        for file in listing {
            if earlier.is_empty() {
                break;
            }
            self.embedded.extend(earlier.remove_entry(&file.path));
        }
        for file in parsed.iter().filter(|file| !file.embedded.is_empty()) {
            self.embedded
                .insert(file.path.clone(), file.embedded.clone());
        }
    }
}

/// A series of changes to one file, with no pause of [`DEBOUNCE`] between them.
struct ChangeBurst {
    /// The file's latest version.
    version: FileVersion,
    first_change: Instant,
    last_change: Instant,
}

impl ChangeBurst {
    /// Continues the `earlier` burst, or starts a new one if the file has paused.
    fn observe(earlier: Option<Self>, version: FileVersion, now: Instant) -> Self {
        let first_change = match earlier {
            Some(burst) if burst.version != version => burst.first_change,
            Some(burst) if now - burst.last_change < DEBOUNCE => return burst,
            _ => now,
        };
        Self {
            version,
            first_change,
            last_change: now,
        }
    }

    fn duration(&self) -> Duration {
        self.last_change - self.first_change
    }
}
