//! The thread that watches a directory for a source.
//!
//! A file may be half written, and one edit may touch several files. So a change is loaded only if
//! two scans give the same result, with a pause and the reading of the files between them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Publisher, Snapshot, SnapshotReceiver};

/// A file's times move in steps of up to 10 ms. It is read only once the step in which a scan saw
/// it is over, so that any later write shows in the next scan.
const MIN_PAUSE: Duration = Duration::from_millis(20);

/// A directory that can be scanned for changes and loaded into a snapshot.
pub(super) trait WatchedDirectory: Send + 'static {
    /// The result of a scan. It differs from the last one whenever the files may have changed.
    type Scan: PartialEq;

    /// What has been read of the files that a scan has found.
    type Contents;

    /// The time from the start of one scan to the next while the files are changing.
    const DEBOUNCE: Duration;

    fn scan(&mut self) -> Self::Scan;

    /// Returns false if the scan shows that the directory itself could not be read.
    fn was_readable(&self, scan: &Self::Scan) -> bool;

    fn read(&mut self, scan: &Self::Scan) -> Self::Contents;

    /// Builds the snapshot for files that have not changed since before they were read.
    fn load(&mut self, scan: &Self::Scan, contents: Self::Contents) -> Snapshot;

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
    // No file has been seen to change yet, so the first files are read with no pause.
    let mut before = TimedScan::of(&mut directory, publisher);
    while !publisher.is_closed() {
        let contents = directory.read(&before.result);
        let mut after = TimedScan::of(&mut directory, publisher);
        if after.result == before.result {
            publisher.publish(directory.load(&before.result, contents));
        }
        while after.result == before.result && !publisher.is_closed() {
            directory.wait_for_change(after.duration);
            after = TimedScan::of(&mut directory, publisher);
        }
        before = after;
        // Two scans visit the files in the same order, so the time of the first counts as waiting.
        let rest = D::DEBOUNCE.saturating_sub(before.started.elapsed());
        thread::sleep(rest.max(MIN_PAUSE));
    }
}

struct TimedScan<S> {
    result: S,
    started: Instant,
    duration: Duration,
}

impl<S> TimedScan<S> {
    fn of(directory: &mut impl WatchedDirectory<Scan = S>, publisher: &Publisher) -> Self {
        let started = Instant::now();
        let result = directory.scan();
        if directory.was_readable(&result) {
            publisher.mark_fresh();
        }
        Self {
            result,
            started,
            duration: started.elapsed(),
        }
    }
}
