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
use super::files::{self, Found, State};
use super::{Feed, Publisher};
use crate::api::{Dialect, FileReading};
use crate::net::plain;

/// How long the files must stand still before they are read. Editors and Git take several steps.
const QUIET: Duration = Duration::from_millis(200);

/// For what inotify cannot see: NFS, and links that lead out of the directory.
const POLL: Duration = Duration::from_millis(400);

pub(crate) fn watch(directory: PathBuf, dialect: Option<Dialect>) -> Result<Feed> {
    fs::read_dir(&directory)
        .map_err(|error| anyhow!("cannot read the directory {}: {}", directory.display(), plain(&error)))?;
    let (publisher, feed) = Publisher::new();
    let follower = Follower {
        writers: Writers::of(&directory),
        pools: Pools::new(dialect),
        files: HashMap::new(),
        directory,
        publisher,
    };
    thread::Builder::new().name("directory".into()).spawn(|| follower.run()).context("cannot start a thread")?;
    Ok(feed)
}

struct Follower {
    directory: PathBuf,
    writers: Writers,
    pools: Pools,
    /// A file is parsed again only when it has changed.
    files: HashMap<Arc<Path>, (State, Arc<FileReading>)>,
    publisher: Publisher,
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

    /// The files, with those that a program still has open for writing marked as such.
    fn list(&mut self) -> Vec<Found> {
        let mut found = files::list(&self.directory);
        let open = self.writers.open_files();
        for file in &mut found {
            if matches!(&file.state, State::Readable(stamp) if open.contains(&stamp.identity)) {
                file.state =
                    State::Unreadable("the file is still being written".into(), "it is read once it is closed");
            }
        }
        found
    }

    /// False if the files changed while they were read, which could mix two versions of the directory.
    fn load(&mut self, found: &[Found]) -> bool {
        let read = |file: &Found| match self.files.get(&file.path) {
            Some((state, reading)) if *state == file.state => reading.clone(),
            _ => Arc::new(file.read()),
        };
        let readings: Vec<_> = found.iter().map(read).collect();
        if self.list() != found {
            return false;
        }
        self.publisher.publish(self.pools.update(&readings));
        self.files = found
            .iter()
            .zip(readings)
            .map(|(file, reading)| (file.path.clone(), (file.state.clone(), reading)))
            .collect();
        true
    }
}
