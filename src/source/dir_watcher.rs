//! The thread that watches a directory for a source.
//!
//! A file may be half written, and one edit may touch several files. So a change is loaded only
//! after two scans in a row have given the same result.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Publisher, Snapshot, SnapshotReceiver};

/// A directory that can be scanned for changes and loaded into a snapshot.
pub(super) trait WatchedDirectory: Send + 'static {
    /// The result of a scan. It differs from the last one whenever the files may have changed.
    type Scan: PartialEq;

    /// The time between two scans while the files are changing.
    const DEBOUNCE: Duration;

    fn scan(&mut self) -> Self::Scan;

    /// Returns false if the scan shows that the directory itself could not be read.
    fn was_readable(&self, scan: &Self::Scan) -> bool;

    /// Builds the snapshot for a scan. Returns None if the files changed in the meantime.
    fn load(&mut self, scan: &Self::Scan) -> Option<Snapshot>;

    /// Blocks until the next scan is due, after one that took `scan_time` and found no change.
    fn wait_for_change(&self, scan_time: Duration);
}

/// Starts a thread that publishes the directory's snapshots until the receiver is dropped.
pub(super) fn spawn(
    thread_name: &str,
    directory: impl WatchedDirectory,
) -> Result<SnapshotReceiver> {
    let (publisher, receiver) = Publisher::new();
    thread::Builder::new()
        .name(thread_name.to_owned())
        .spawn(move || run(directory, &publisher))
        .context("cannot start a thread")?;
    Ok(receiver)
}

fn run<D: WatchedDirectory>(mut directory: D, publisher: &Publisher) {
    let mut published = None;
    // No file has been seen to change yet, so the first two scans have no pause between them.
    let mut previous = directory.scan();
    while !publisher.is_closed() {
        let started = Instant::now();
        let scan = directory.scan();
        if directory.was_readable(&scan) {
            publisher.mark_fresh();
        }
        if published.as_ref() == Some(&scan) {
            directory.wait_for_change(started.elapsed());
        } else if scan == previous
            && let Some(snapshot) = directory.load(&scan)
        {
            publisher.publish(snapshot);
            published = Some(previous);
        } else {
            thread::sleep(D::DEBOUNCE);
        }
        previous = scan;
    }
}
