//! The state directory: its lock, its two documents, and contents by their SHA-256.
//!
//! While an update is planned, contents are only *offered*. They are copied here before it begins.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Cursor, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::{SpooledData, spooled_tempfile_in};

use super::root::{Root, copy_hashed, failure, join, split};
use super::write::Filling;
use crate::agent::state::{FORMAT_VERSION, Journal, Permissions, State};
use crate::ignition::sha256;
use crate::sys::disk::io_error_text;

pub(in crate::agent) const STATE_DIRECTORY: &str = "/var/lib/pilotlight";
const STATE: &str = "state.json";
const JOURNAL: &str = "journal.json";
const IN_MEMORY_BYTES: usize = 1 << 20;
/// Of each path, the first displaced copy is kept, and this many of the latest.
const LATEST_DISPLACED_COPIES: usize = 20;
/// The most of a path that goes into a displaced copy's name.
const NAME_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("another pilotlight is working on {0}; wait for it, or stop it")]
pub(in crate::agent) struct Busy(String);

pub(in crate::agent) struct Store {
    root: Arc<Root>,
    /// With its links resolved.
    pub directory: String,
    lock: Option<OwnedFd>,
    offers: RefCell<HashMap<String, Offer>>,
}

enum Offer {
    Bytes(Arc<[u8]>),
    Spooled(std::fs::File),
    /// It is good until the update begins to write.
    AtPath(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    document: T,
}

impl Store {
    pub fn of(root: Arc<Root>) -> Result<Self> {
        Ok(Self {
            directory: root.resolve(STATE_DIRECTORY)?,
            root,
            lock: None,
            offers: RefCell::default(),
        })
    }

    pub fn exists(&self) -> bool {
        self.root.exists(&self.directory)
    }

    pub fn has_journal(&self) -> bool {
        self.root.exists(&self.path(JOURNAL))
    }

    /// Held until the store is dropped or the process ends. It makes the directory.
    pub fn lock(&mut self) -> Result<()> {
        let directory = self.root.ensure_directory(&self.directory, 0o700)?;
        match flock(&directory, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => self.lock = Some(directory),
            Err(Errno::WOULDBLOCK) => return Err(self.busy()),
            Err(error) => return Err(failure("lock", &self.directory, error)),
        }
        Ok(())
    }

    /// A run on a new machine takes the lock only once it has something to write.
    pub fn ensure_lock(&mut self) -> Result<()> {
        if self.lock.is_none() {
            self.lock()?;
            if [STATE, JOURNAL]
                .iter()
                .any(|name| self.root.exists(&self.path(name)))
            {
                self.lock = None;
                return Err(self.busy());
            }
        }
        Ok(())
    }

    /// Kills the pilotlight that has the lock, and gives its id. The journal is made to outlast that.
    pub fn end_holder(&self) -> Option<i32> {
        // Only there are the root's process ids this process's too.
        (self.root.path == Path::new("/")).then_some(())?;
        let inode = std::fs::metadata(&self.directory).ok()?.ino();
        let locks = self.root.text("/proc/locks")?;
        locks.lines().find_map(|line| {
            let [_, "FLOCK", _, _, holder, file, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let is_ours = self
                .root
                .text(&format!("/proc/{holder}/comm"))?
                .starts_with("pilotlight");
            let holder = holder
                .parse()
                .ok()
                .filter(|_| is_ours && file.ends_with(&format!(":{inode}")))?;
            kill_process(Pid::from_raw(holder)?, Signal::KILL)
                .ok()
                .map(|()| holder)
        })
    }

    fn busy(&self) -> anyhow::Error {
        Busy(self.root.path.display().to_string()).into()
    }

    pub(super) fn path(&self, name: &str) -> String {
        join(&self.directory, name)
    }

    fn blob(&self, sha256: &str) -> String {
        self.path(&format!("contents/{sha256}"))
    }

    pub fn load(&self) -> Result<(Option<State>, Option<Journal>)> {
        // In this order, a commit between the two leaves a journal that is known to be spent.
        let journal = self.read(JOURNAL)?;
        Ok((self.read(STATE)?, journal))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.root.bytes(&self.path(name))? else {
            return Ok(None);
        };
        let file = self.root.outside(&self.path(name));
        // serde's message would quote the file, which holds password hashes.
        let damaged = |error: serde_json::Error| {
            let remedy = "restore it, or move it away to have the machine adopted as it now is";
            anyhow!(
                "{} is damaged at line {}, column {}; {remedy}",
                file.display(),
                error.line(),
                error.column()
            )
        };
        match serde_json::from_slice::<Versioned<()>>(&bytes)
            .map_err(damaged)?
            .version
        {
            FORMAT_VERSION => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
            other => {
                bail!(
                    "{} has format version {other}; use the release of pilotlight that wrote it",
                    file.display()
                )
            }
        }
    }

    pub fn save_state(&mut self, state: &State) -> Result<()> {
        self.save(STATE, state)
    }

    pub fn save_journal(&mut self, journal: &Journal) -> Result<()> {
        self.save(JOURNAL, journal)
    }

    /// First keeps the contents that the document names.
    fn save(&mut self, name: &str, document: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(&Versioned {
            version: FORMAT_VERSION,
            document,
        })? + "\n";
        self.keep(digests(&json))?;
        self.root
            .write_bytes(&self.path(name), json.as_bytes(), 0o600)?;
        self.root.sync(&self.directory)
    }

    pub fn close_journal(&self) -> Result<()> {
        self.root.remove(&self.path(JOURNAL))?;
        self.root.sync(&self.directory)
    }

    pub fn keep_all_of(&mut self, document: &impl Serialize) -> Result<()> {
        self.keep(digests(&serde_json::to_string(document)?))
    }

    pub fn keep<'a>(&mut self, digests: impl Iterator<Item = &'a str>) -> Result<()> {
        self.ensure_lock()?;
        let directory = self.path("contents");
        let mut stored: HashSet<String> = self.root.list(&directory)?.into_iter().collect();
        let before = stored.len();
        for sha256 in digests.filter(|sha256| self.offers.borrow().contains_key(*sha256)) {
            if stored.insert(sha256.to_owned()) {
                self.root.ensure_directory(&directory, 0o700)?;
                self.copy(&self.blob(sha256), sha256)?;
            }
        }
        if stored.len() > before {
            self.root.sync(&directory)
        } else {
            Ok(())
        }
    }

    fn copy(&self, path: &str, sha256: &str) -> Result<()> {
        let contents = &mut self.open(sha256)?;
        let access = Permissions::roots(0o600);
        let attributes = &BTreeMap::new();
        self.root.write(
            path,
            Filling {
                contents,
                sha256: Some(sha256),
                access,
                attributes,
            },
        )
    }

    /// Deletes the contents that the state no longer names.
    pub fn tidy(&self, state: &State) -> Result<()> {
        let json = serde_json::to_string(state)?;
        let named: HashSet<&str> = digests(&json).collect();
        let stored = self.root.list(&self.path("contents"))?;
        stored
            .iter()
            .filter(|name| !named.contains(name.as_str()))
            .try_for_each(|name| self.root.remove(&self.blob(name)).map(drop))
    }

    /// Keeps a file that someone else wrote and that is about to be replaced, and says where.
    pub fn keep_displaced(&mut self, path: &str, sha256: &str) -> Result<String> {
        self.ensure_lock()?;
        let directory = self.path("displaced");
        self.root.ensure_directory(&directory, 0o700)?;
        let tail = flat_name(path);
        let name = format!("{}{tail}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ"));
        // If something is still writing to it, it is kept as it is by now.
        self.copy(&join(&directory, &name), sha256).or_else(|_| {
            let contents = &mut self.root.file(path)?;
            let access = Permissions::roots(0o600);
            let attributes = &BTreeMap::new();
            self.root.write(
                &join(&directory, &name),
                Filling {
                    contents,
                    sha256: None,
                    access,
                    attributes,
                },
            )
        })?;
        // A copy makes room only among earlier copies of its own path, so no run can push out what it has just kept.
        let mut earlier = self.root.list(&directory)?;
        earlier.retain(|other| {
            *other != name
                && other
                    .split_once('Z')
                    .is_some_and(|(_, its_tail)| its_tail == tail)
        });
        for old in earlier
            .iter()
            .skip(1)
            .rev()
            .skip(LATEST_DISPLACED_COPIES - 1)
        {
            self.root.remove(&join(&directory, old))?;
        }
        self.root.sync(&directory)?;
        Ok(join(&directory, &name))
    }

    pub fn stage_bytes(&self, bytes: Vec<u8>) -> String {
        let digest = sha256(&bytes);
        self.offers
            .borrow_mut()
            .insert(digest.clone(), Offer::Bytes(bytes.into()));
        digest
    }

    pub fn offer_known(&self, sha256: &str, bytes: &Arc<[u8]>) {
        self.offers
            .borrow_mut()
            .insert(sha256.to_owned(), Offer::Bytes(bytes.clone()));
    }

    /// Large contents wait in a file with no name, on the disk that they are going to.
    pub fn stage(&self, contents: &mut dyn Read) -> Result<String> {
        let nearby = self
            .root
            .outside(self.root.nearest_directory(split(&self.directory).0).0);
        let mut spool = spooled_tempfile_in(IN_MEMORY_BYTES, nearby);
        let digest =
            copy_hashed(contents, &mut spool).map_err(|error| anyhow!(io_error_text(&error)))?;
        let offer = match spool.into_inner() {
            SpooledData::InMemory(bytes) => Offer::Bytes(bytes.into_inner().into()),
            SpooledData::OnDisk(file) => Offer::Spooled(file),
        };
        self.offers.borrow_mut().insert(digest.clone(), offer);
        Ok(digest)
    }

    pub fn stage_path(&self, sha256: &str, path: &str) {
        self.offers
            .borrow_mut()
            .entry(sha256.to_owned())
            .or_insert_with(|| Offer::AtPath(path.to_owned()));
    }

    pub fn withdraw_offers(&self) {
        self.offers.take();
    }

    pub fn has(&self, sha256: &str) -> bool {
        self.offers.borrow().contains_key(sha256) || self.has_kept(sha256)
    }

    pub fn has_kept(&self, sha256: &str) -> bool {
        self.root.exists(&self.blob(sha256))
    }

    pub fn open(&self, sha256: &str) -> Result<Box<dyn Read>> {
        Ok(match self.offers.borrow().get(sha256) {
            Some(Offer::Bytes(bytes)) => Box::new(Cursor::new(bytes.clone())),
            Some(Offer::Spooled(file)) => {
                let mut file = file.try_clone()?;
                file.rewind()?;
                Box::new(file)
            }
            Some(Offer::AtPath(path)) => Box::new(
                self.root
                    .file(&self.blob(sha256))
                    .or_else(|_| self.root.file(path))?,
            ),
            None => Box::new(
                self.root
                    .file(&self.blob(sha256))
                    .context("there is no copy of its contents")?,
            ),
        })
    }

    /// For small contents.
    pub fn bytes(&self, sha256: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(sha256)?
            .read_to_end(&mut bytes)
            .map_err(|error| anyhow!(io_error_text(&error)))?;
        Ok(bytes)
    }

    /// A copy that has rotted must not stand in the way of a good one.
    pub(super) fn discard_if_damaged(&self, sha256: &str) {
        if self
            .root
            .node(&self.blob(sha256))
            .is_ok_and(|copy| copy.sha256().is_some_and(|found| found != sha256))
        {
            _ = self.root.remove(&self.blob(sha256));
        }
    }
}

/// A path as part of a file's name. A long one is cut, and told from others by the start of its digest.
fn flat_name(path: &str) -> String {
    let flat = path.replace('/', "_");
    if flat.len() <= NAME_BYTES {
        return flat;
    }
    format!(
        "_{:.8}_{}",
        sha256(path.as_bytes()),
        &flat[flat.ceil_char_boundary(flat.len() - NAME_BYTES)..]
    )
}

/// Whatever looks like a digest counts, so that no field which holds one can be forgotten.
fn digests(json: &str) -> impl Iterator<Item = &str> {
    json.split('"')
        .filter(|text| text.len() == 64 && text.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
