//! A directory of manifests as a source. It is rendered here, and again after each edit.

mod pools;
mod writers;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};

use self::pools::Pools;
use self::writers::Writers;
use super::{Publisher, SnapshotReceiver};
use crate::api::Dialect;
use crate::manifests::file::ParsedFile;
use crate::manifests::files::{self, DirId, FileVersion, ListedFile, State};
use crate::manifests::open_writers::has_writer;
use crate::sys::disk::io_error_text;

/// How long the files must stand still before they are read. Editors and Git take several steps.
const QUIET: Duration = Duration::from_millis(200);

/// For what inotify cannot see: NFS, and links that lead out of the directory.
const POLL: Duration = Duration::from_millis(400);

/// A file that changes for this long without a pause is set aside, so that the others can be read.
const RESTLESS: Duration = Duration::from_millis(350);

pub(crate) fn watch(directory: PathBuf, dialect: Option<Dialect>) -> Result<SnapshotReceiver> {
    fs::read_dir(&directory).map_err(|error| {
        anyhow!(
            "cannot read the directory {}: {}",
            directory.display(),
            io_error_text(&error)
        )
    })?;
    let (publisher, feed) = Publisher::new();
    let follower = Follower {
        writers: Writers::of(&directory),
        pools: Pools::new(dialect),
        files: HashMap::new(),
        embedded: HashMap::new(),
        changing: HashMap::new(),
        filled: None,
        directory,
        publisher,
    };
    thread::Builder::new()
        .name("directory".into())
        .spawn(|| follower.run())
        .context("cannot start a thread")?;
    Ok(feed)
}

struct Follower {
    directory: PathBuf,
    writers: Writers,
    pools: Pools,
    /// A file is parsed again only when it has changed.
    files: HashMap<Arc<Path>, (State, Arc<ParsedFile>)>,
    /// What each Butane file embedded when it was last readable.
    embedded: HashMap<Arc<Path>, Vec<PathBuf>>,
    changing: HashMap<Arc<Path>, Changing>,
    /// The directory as it was when files were last found in it.
    filled: Option<DirId>,
    publisher: Publisher,
}

/// A file that differs from what was last read.
struct Changing {
    stamp: FileVersion,
    /// When the present run of changes began, and when the last of them was seen.
    since: Instant,
    last: Instant,
}

impl Follower {
    fn run(mut self) {
        let mut published = None;
        // Nothing has been seen to move yet, so the first reading does not wait for quiet.
        let mut previous = self.list();
        while !self.publisher.is_abandoned() {
            let started = Instant::now();
            let found = self.list();
            if !matches!(&found[..], [unreadable] if *unreadable.path == *self.directory) {
                self.publisher.confirm();
            }
            if published.as_ref() == Some(&found) {
                // A very large directory is polled less often, to keep to a hundredth of a core.
                self.writers.wait(POLL.max(started.elapsed() * 100));
            } else if found == previous && self.load(&found) {
                published = Some(found.clone());
            } else {
                thread::sleep(QUIET);
            }
            previous = found;
        }
    }

    /// The files, with those that must not be read yet marked as unreadable.
    fn list(&mut self) -> Vec<ListedFile> {
        let mut found = files::list(&self.directory);
        let directory = self.writers.follow_directory();
        let open = self.writers.open_files();
        if !found.is_empty() {
            self.filled = directory.or(self.filled);
        } else if self.filled.is_some_and(|filled| Some(filled) != directory) {
            let state = State::Unreadable(
                "the directory was replaced by an empty one".into(),
                "fill it, or mount it again",
            );
            return vec![ListedFile {
                path: self.directory.as_path().into(),
                state,
            }];
        }
        let mut before = std::mem::take(&mut self.changing);
        let now = Instant::now();
        for file in &mut found {
            let embedded = self.embedded.get(&file.path).map_or(&[][..], Vec::as_slice);
            if let State::Readable(stamp) = &mut file.state {
                stamp.embedded = files::stamp_of_all(embedded);
            }
            let is_read = self
                .files
                .get(&file.path)
                .is_some_and(|(state, _)| *state == file.state);
            let (State::Readable(stamp), false) = (&file.state, is_read) else {
                continue;
            };
            let changing = match before.remove(&file.path) {
                Some(seen) if seen.stamp != *stamp => Changing {
                    stamp: *stamp,
                    since: seen.since,
                    last: now,
                },
                Some(seen) if now - seen.last < QUIET => seen,
                _ => Changing {
                    stamp: *stamp,
                    since: now,
                    last: now,
                },
            };
            let is_open =
                || has_writer(&file.path).unwrap_or_else(|| open.contains(&stamp.identity));
            if changing.last - changing.since > RESTLESS
                || is_open()
                || files::any_has_writer(embedded)
            {
                file.state = State::Unreadable(
                    "the file is still being written".into(),
                    "it is read once it is closed and at rest",
                );
            }
            self.changing.insert(file.path.clone(), changing);
        }
        found
    }

    /// False if the files changed while they were read, which could mix two versions of the directory.
    fn load(&mut self, found: &[ListedFile]) -> bool {
        let read = |file: &ListedFile| match self.files.get(&file.path) {
            Some((state, reading)) if *state == file.state => reading.clone(),
            _ => Arc::new(file.read()),
        };
        let readings: Vec<_> = found.iter().map(read).collect();
        // Files that were not known to be embedded have not been seen to stand still yet.
        self.embedded
            .retain(|path, _| found.iter().any(|file| file.path == *path));
        let embedding = readings
            .iter()
            .filter(|reading| !reading.embedded.is_empty());
        self.embedded
            .extend(embedding.map(|reading| (reading.path.clone(), reading.embedded.clone())));
        if self.list() != found {
            return false;
        }
        self.publisher.publish(
            self.pools
                .update(&files::without_embedded(readings.clone())),
        );
        self.files = found
            .iter()
            .zip(readings)
            .map(|(file, reading)| (file.path.clone(), (file.state.clone(), reading)))
            .collect();
        true
    }
}
