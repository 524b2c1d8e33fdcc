//! The layout of `--state-dir`, and how a command finds the directory that a server uses.
//!
//! Each running server holds a shared lock on a file there, which names the server's manifests.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::sys::disk::io_error_text;
use crate::sys::warn_once::WarnOnce;

/// The state directory of a server that is not given `--state-dir`.
pub(crate) const DEFAULT: &str = "state";
/// Holds one file for each Host.
pub(super) const HOSTS_DIRECTORY: &str = "hosts";
pub(super) const LAST_SEEN_FILE: &str = "sightings.json";
pub(super) const SLOTS_FILE: &str = "slots.json";
pub(super) const MARKS_FILE: &str = "secret-marks.json";
const LOCK_FILE: &str = "server.lock";

/// How often a server checks that its lock file is still in place.
const CLAIM_INTERVAL: Duration = Duration::from_secs(1);

/// Marks `directory` as the state of this server for as long as the server runs. If the directory
/// is replaced, a background task marks the new one.
pub(crate) fn claim(directory: PathBuf, manifests: PathBuf) {
    let mut claim = Claim {
        directory,
        manifests,
        lock: None,
        warning: WarnOnce::default(),
    };
    claim.renew();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(CLAIM_INTERVAL).await;
            claim.renew();
        }
    });
}

/// A server's lock on its state directory.
struct Claim {
    directory: PathBuf,
    manifests: PathBuf,
    lock: Option<File>,
    warning: WarnOnce,
}

impl Claim {
    /// Takes the lock, unless the file that is locked already is still in the directory.
    fn renew(&mut self) {
        if let Some(lock) = &self.lock
            && is_file_at(lock, &self.directory.join(LOCK_FILE))
        {
            return;
        }
        match self.take_lock() {
            Ok(lock) => {
                self.warning.clear();
                self.lock = Some(lock);
            }
            Err(error) => {
                self.warning.warn(format!(
                    "the server cannot keep its state in {}: {}",
                    self.directory.display(),
                    io_error_text(&error)
                ));
                self.lock = None;
            }
        }
    }

    fn take_lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.directory)?;
        let mut lock = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(self.directory.join(LOCK_FILE))?;
        lock.write_all(absolute(&self.manifests)?.as_os_str().as_bytes())?;
        lock.lock_shared()?;
        Ok(lock)
    }
}

/// Returns true if `path` still leads to the open file.
fn is_file_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => open.dev() == named.dev() && open.ino() == named.ino(),
        _ => false,
    }
}

/// Returns the state directory of the server of `manifests`. The error says where it looked.
///
/// A directory that the user has named must hold a server's state. The default directory depends
/// on the working directory, so it counts only while a server of these manifests is using it.
pub(crate) fn find(named: Option<&Path>, manifests: &Path) -> Result<PathBuf> {
    let directory = absolute(named.unwrap_or(Path::new(DEFAULT)))?;
    if named.is_some() {
        ensure!(
            holds_state(&directory),
            "no server has kept its state in {}; check --state-dir, or start the server first",
            directory.display()
        );
    } else {
        ensure!(
            is_claimed_for(&directory, manifests),
            "no running server of {} keeps its state in {}; give the server's --state-dir",
            manifests.display(),
            directory.display()
        );
    }
    Ok(directory)
}

fn holds_state(directory: &Path) -> bool {
    [LOCK_FILE, HOSTS_DIRECTORY, LAST_SEEN_FILE, SLOTS_FILE]
        .iter()
        .any(|name| directory.join(name).exists())
}

/// Returns true if a running server of `manifests` has claimed `directory`.
fn is_claimed_for(directory: &Path, manifests: &Path) -> bool {
    let wanted = manifests.canonicalize();
    wanted.is_ok_and(|wanted| served_manifests(directory) == Some(wanted))
}

/// Returns the directory of manifests of the running server that has claimed `directory`.
pub(crate) fn served_manifests(directory: &Path) -> Option<PathBuf> {
    let path = directory.join(LOCK_FILE);
    // NFS gives an exclusive lock only on a file that is open for writing. A user who may only read
    // the file opens it for reading.
    let writable = File::options().write(true).open(&path);
    let lock = writable.or_else(|_| File::open(&path)).ok()?;
    if !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        return None;
    }
    let contents = fs::read(&path).ok()?;
    Path::new(OsStr::from_bytes(&contents)).canonicalize().ok()
}
