//! The files in `--state-dir`: which directory is a server's, and whether a file there is a restored copy.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::sys::disk::io_error_text;
use crate::sys::warn_once::WarnOnce;

/// The state directory of a server that is not given `--state-dir`.
pub(crate) const DEFAULT: &str = "state";
pub(crate) const HOSTS: &str = "hosts";
pub(crate) const SIGHTINGS: &str = "sightings.json";
pub(crate) const SLOTS: &str = "slots.json";
/// Each running server holds a shared lock on this file. The file names the server's manifests.
const SERVER_LOCK: &str = "server.lock";
const CLAIM_INTERVAL: Duration = Duration::from_secs(1);

/// Marks the directory as the state of this server for as long as it runs, also after the directory is replaced.
pub(crate) fn claim(directory: PathBuf, manifests: PathBuf) {
    let path = directory.join(SERVER_LOCK);
    let mut lock: Option<File> = None;
    let mut complaint = WarnOnce::default();
    let mut renew = move || {
        if !lock.as_ref().is_some_and(|lock| is_at(lock, &path)) {
            let taken = take_lock(&directory, &manifests);
            let error = taken.as_ref().err().map(io_error_text);
            complaint.about(error.map(|error| {
                format!(
                    "the server cannot keep its state in {}: {error}",
                    directory.display()
                )
            }));
            lock = taken.ok();
        }
    };
    renew();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(CLAIM_INTERVAL).await;
            renew();
        }
    });
}

fn take_lock(directory: &Path, manifests: &Path) -> io::Result<File> {
    fs::create_dir_all(directory)?;
    let mut lock = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open(directory.join(SERVER_LOCK))?;
    lock.write_all(absolute(manifests)?.as_os_str().as_bytes())?;
    lock.lock_shared()?;
    Ok(lock)
}

fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}

/// Returns the state directory of the server of `manifests`, or fails and says where it has looked.
///
/// A directory that the user has named must hold a server's state. The default one depends on the working
/// directory, so it counts only while a server of these manifests is using it.
pub(crate) fn find(named: Option<&Path>, manifests: &Path) -> Result<PathBuf> {
    let directory = absolute(named.unwrap_or(Path::new(DEFAULT)))?;
    if named.is_some() {
        if ![SERVER_LOCK, HOSTS, SIGHTINGS, SLOTS]
            .iter()
            .any(|name| directory.join(name).exists())
        {
            bail!(
                "no server has kept its state in {}; check --state-dir, or start the server first",
                directory.display()
            );
        }
    } else if !is_used_by_a_server_of(manifests, &directory) {
        bail!(
            "no running server of {} keeps its state in {}; give the server's --state-dir",
            manifests.display(),
            directory.display()
        );
    }
    Ok(directory)
}

fn is_used_by_a_server_of(manifests: &Path, directory: &Path) -> bool {
    let path = directory.join(SERVER_LOCK);
    // NFS gives an exclusive lock only on a file that is open for writing, and a reader may not open it so.
    let Ok(lock) = File::options()
        .write(true)
        .open(&path)
        .or_else(|_| File::open(&path))
    else {
        return false;
    };
    let is_running = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
    let served = fs::read(&path).unwrap_or_default();
    let served = Path::new(std::ffi::OsStr::from_bytes(&served))
        .canonicalize()
        .ok();
    is_running && served.is_some() && served == manifests.canonicalize().ok()
}

/// Tells a file from a copy of it. No backup tool can give a new file the old one's time of birth.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FileIdentity {
    inode: u64,
    /// None where the filesystem does not keep it.
    born: Option<Timestamp>,
}

impl FileIdentity {
    pub fn of(metadata: &Metadata) -> Self {
        let born = metadata
            .created()
            .ok()
            .and_then(|time| Timestamp::try_from(time).ok());
        Self {
            inode: metadata.ino(),
            born,
        }
    }

    /// Inode numbers are used again, so they decide only where the times of birth are not known.
    pub fn is_same_file(self, other: Self) -> bool {
        match (self.born, other.born) {
            (Some(own), Some(others)) => own == others,
            _ => self.inode == other.inode,
        }
    }
}
