//! Reading below a machine's root.
//!
//! Links are followed by `resolve`, in text, with the root as their `/`. The kernel is never let
//! follow one, so no link leads outside, not even one that is swapped in at the last moment.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};
use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, Stat, StatVfsMountFlags, StatxAttributes, StatxFlags,
};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use crate::agent::state::{FsEntry, Permissions};
use crate::document::{MAX_FILE_BYTES, quoted};
use crate::sys::disk::io_error_text;

/// As in Linux.
const MAX_LINKS: usize = 40;
/// Larger files are hashed again only when their times or inode have changed.
const ALWAYS_HASHED_BYTES: i64 = 1 << 20;
pub(super) const LABEL: &str = "security.selinux";

pub(in crate::agent) struct Root {
    pub path: PathBuf,
    directory: OwnedFd,
    /// Someone other than root can still fill a scratch directory. Their ids then stand for root's.
    own: (u32, u32),
    digests: Mutex<HashMap<String, ([i64; 4], String)>>,
}

pub(in crate::agent) fn split(path: &str) -> (&str, &str) {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    (if parent.is_empty() { "/" } else { parent }, name)
}

pub(in crate::agent) fn join(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}

/// The path with no link left in it. `target_of` gives the target of a path that is a link.
pub(in crate::agent) fn resolve(
    path: &str,
    mut target_of: impl FnMut(&str) -> Result<Option<String>>,
) -> Result<String> {
    let mut resolved = "/".to_owned();
    let mut links = 0;
    let mut ahead: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
    while let Some(name) = ahead.pop() {
        match name.as_str() {
            "" | "." => {}
            ".." => resolved = split(&resolved).0.to_owned(),
            _ => match target_of(&join(&resolved, &name))? {
                None => resolved = join(&resolved, &name),
                Some(_) if links == MAX_LINKS => {
                    bail!("the links on the way to {} lead in a circle", quoted(path))
                }
                Some(target) => {
                    links += 1;
                    resolved.truncate(if target.starts_with('/') {
                        1
                    } else {
                        resolved.len()
                    });
                    ahead.extend(target.rsplit('/').map(str::to_owned));
                }
            },
        }
    }
    Ok(resolved)
}

pub(super) fn failure(verb: &str, path: &str, error: impl Into<io::Error>) -> anyhow::Error {
    anyhow!(
        "cannot {verb} {}: {}",
        quoted(path),
        io_error_text(&error.into())
    )
}

/// Copies, and gives the SHA-256 of what went through.
pub(super) fn copy_hashed(from: &mut dyn Read, to: &mut dyn io::Write) -> io::Result<String> {
    let mut hash = Sha256::new();
    let mut buffer = [0; 32 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(hex::encode(hash.finalize())),
            Ok(count) => {
                hash.update(&buffer[..count]);
                to.write_all(&buffer[..count])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

impl Root {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            io::Result::Ok((
                path.canonicalize()?,
                fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?,
            ))
        };
        let (path, directory) = open().map_err(|error| {
            anyhow!(
                "cannot use {} as the root: {}",
                path.display(),
                io_error_text(&error)
            )
        })?;
        let user = rustix::process::geteuid().as_raw();
        let group = rustix::process::getegid().as_raw();
        let own = if user == 0 || path == Path::new("/") {
            (0, 0)
        } else {
            (user, group)
        };
        Ok(Self {
            path,
            directory,
            own,
            digests: Mutex::default(),
        })
    }

    /// For what cannot take a descriptor. The path must be resolved.
    pub(super) fn outside(&self, path: &str) -> PathBuf {
        self.path.join(path.trim_start_matches('/'))
    }

    pub(super) fn real_ids(&self, Permissions { uid, gid, .. }: Permissions) -> (u32, u32) {
        (
            if uid == 0 { self.own.0 } else { uid },
            if gid == 0 { self.own.1 } else { gid },
        )
    }

    /// None if something on the way is missing, or is no directory.
    pub(super) fn directory(&self, path: &str) -> rustix::io::Result<Option<OwnedFd>> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut reached = None::<OwnedFd>;
        let mut names = path.split('/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            let flags = if names.peek().is_some() {
                flags | OFlags::PATH
            } else {
                flags
            };
            let from = reached.as_ref().map_or(self.directory.as_fd(), AsFd::as_fd);
            reached = match if name == ".." {
                Err(Errno::INVAL)
            } else {
                fs::openat(from, name, flags, Mode::empty())
            } {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
                opened => Some(opened?),
            };
        }
        reached
            .map_or_else(
                || fs::openat(&self.directory, ".", flags, Mode::empty()),
                Ok,
            )
            .map(Some)
    }

    /// Calls with the path's directory and its name. None if there is nothing at the path.
    pub(super) fn at<T>(
        &self,
        path: &str,
        call: impl FnOnce(&OwnedFd, &str) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<Option<T>> {
        let (parent, name) = split(path);
        let name = if name.is_empty() { "." } else { name };
        match self
            .directory(parent)?
            .map(|directory| call(&directory, name))
            .transpose()
        {
            Err(Errno::NOENT) => Ok(None),
            outcome => outcome,
        }
    }

    pub(super) fn stat(&self, path: &str) -> Result<Option<Stat>> {
        let stat = self.at(path, |directory, name| {
            fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
        });
        stat.map_err(|error| failure("read", path, error))
    }

    /// A regular file, by a resolved path.
    pub fn file(&self, path: &str) -> Result<File> {
        // Opening a pipe would wait for a writer.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened = self.at(path, |directory, name| {
            fs::openat(directory, name, flags, Mode::empty())
        });
        let file = File::from(
            opened
                .and_then(|file| file.ok_or(Errno::NOENT))
                .map_err(|error| failure("read", path, error))?,
        );
        match file.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(file),
            _ => bail!("{} is not a regular file", quoted(path)),
        }
    }

    /// What is at a resolved path.
    pub fn node(&self, path: &str) -> Result<FsEntry> {
        self.look(path, true)
    }

    /// The same, but a file is not read.
    pub fn outline(&self, path: &str) -> Result<FsEntry> {
        self.look(path, false)
    }

    fn look(&self, path: &str, reads: bool) -> Result<FsEntry> {
        let Some(stat) = self.stat(path)? else {
            return Ok(FsEntry::Absent);
        };
        let uid = stat.st_uid;
        let gid = stat.st_gid;
        let access = Permissions {
            mode: stat.st_mode & 0o7777,
            uid: if uid == self.own.0 { 0 } else { uid },
            gid: if gid == self.own.1 { 0 } else { gid },
        };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => FsEntry::Directory(access),
            FileType::Symlink => self
                .link_target(path)?
                .map_or(FsEntry::Special, |target| FsEntry::Link { target, access }),
            FileType::RegularFile if !reads => FsEntry::File {
                sha256: None,
                access,
                attributes: BTreeMap::new(),
            },
            FileType::RegularFile => {
                let file = self.file(path)?;
                let sha256 = self
                    .digest(path, &file, &stat)
                    .map_err(|error| failure("read", path, error))?;
                FsEntry::File {
                    sha256: Some(sha256),
                    access,
                    attributes: attributes(&file),
                }
            }
            _ => FsEntry::Special,
        })
    }

    #[allow(
        clippy::unnecessary_cast,
        reason = "the types differ between architectures"
    )]
    fn digest(&self, path: &str, mut file: &File, stat: &Stat) -> io::Result<String> {
        let stamp = [
            stat.st_ino as i64,
            stat.st_size as i64,
            stat.st_ctime as i64,
            stat.st_ctime_nsec as i64,
        ];
        let mut known = self.digests.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, digest)) = known.get(path).filter(|(then, _)| *then == stamp) {
            return Ok(digest.clone());
        }
        let digest = copy_hashed(&mut file, &mut io::sink())?;
        // Within a tick of the clock, another write would leave the same stamp.
        let is_at_rest = stamp[2] + 1 < jiff::Timestamp::now().as_second();
        if stamp[1] > ALWAYS_HASHED_BYTES && is_at_rest {
            known.insert(path.to_owned(), (stamp, digest.clone()));
        }
        Ok(digest)
    }

    fn link_target(&self, path: &str) -> Result<Option<String>> {
        match self.at(path, |directory, name| {
            fs::readlinkat(directory, name, Vec::new())
        }) {
            Ok(target) => Ok(target.and_then(|target| target.into_string().ok())),
            Err(Errno::INVAL) => Ok(None),
            Err(error) => Err(failure("read", path, error)),
        }
    }

    /// The names in a directory, by a resolved path.
    pub fn list(&self, path: &str) -> Result<Vec<String>> {
        let list = || {
            let entries = self
                .directory(path)?
                .map(fs::Dir::new)
                .transpose()?
                .into_iter()
                .flatten();
            entries
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<rustix::io::Result<Vec<_>>>()
        };
        let mut names = list().map_err(|error| failure("list", path, error))?;
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }

    pub fn resolve(&self, path: &str) -> Result<String> {
        resolve(path, |path| self.link_target(path))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.resolve(path)
            .and_then(|path| self.stat(&path))
            .is_ok_and(|stat| stat.is_some())
    }

    /// None only if there is nothing at the path.
    pub fn bytes(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let resolved = self.resolve(path)?;
        let mut bytes = Vec::new();
        if self.stat(&resolved)?.is_none() {
            return Ok(None);
        }
        let mut file = self.file(&resolved)?.take(MAX_FILE_BYTES as u64 + 1);
        match file
            .read_to_end(&mut bytes)
            .map_err(|error| failure("read", path, error))?
        {
            size if size > MAX_FILE_BYTES => bail!(
                "{} is larger than {} MiB",
                quoted(path),
                MAX_FILE_BYTES >> 20
            ),
            _ => Ok(Some(bytes)),
        }
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(path).ok()??).into_owned())
    }

    pub fn is_same_file(&self, path: &str, other: &str) -> bool {
        let identity = |path| self.stat(path).ok()?.map(|stat| (stat.st_dev, stat.st_ino));
        identity(path).is_some_and(|this| Some(this) == identity(other))
    }

    /// When it was made, where the filesystem knows.
    pub fn birth(&self, path: &str) -> Option<SystemTime> {
        let found = self.at(path, |directory, name| {
            fs::statx(
                directory,
                name,
                AtFlags::SYMLINK_NOFOLLOW,
                StatxFlags::BTIME,
            )
        });
        let time = found
            .ok()?
            .filter(|found| found.stx_mask & StatxFlags::BTIME.bits() != 0)?
            .stx_btime;
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec))
    }

    /// Whether the path, or the nearest directory above it, is on a read-only mount or is immutable.
    pub fn is_read_only(&self, path: &str) -> bool {
        let is_immutable = |path: &str| {
            let found = self.at(path, |directory, name| {
                fs::statx(
                    directory,
                    name,
                    AtFlags::SYMLINK_NOFOLLOW,
                    StatxFlags::empty(),
                )
            });
            found.is_ok_and(|found| {
                found.is_some_and(|it| it.stx_attributes.contains(StatxAttributes::IMMUTABLE))
            })
        };
        let (above, directory) = self.nearest_directory(split(path).0);
        let mount = directory.and_then(|directory| fs::fstatvfs(directory).ok());
        mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
            || is_immutable(above)
            || is_immutable(path)
    }

    pub(super) fn nearest_directory<'a>(&self, path: &'a str) -> (&'a str, Option<OwnedFd>) {
        match self.directory(path) {
            Ok(None) if path != "/" => self.nearest_directory(split(path).0),
            found => (path, found.ok().flatten()),
        }
    }
}

pub(super) fn attribute(file: &File, name: &str) -> Option<Vec<u8>> {
    let mut value = vec![0; fs::fgetxattr(file, name, &mut [0u8; 0][..]).ok()?];
    fs::fgetxattr(file, name, &mut value[..])
        .ok()
        .map(|_| value)
}

fn attributes(file: &File) -> BTreeMap<String, String> {
    let mut names = [0; 4096];
    let size = fs::flistxattr(file, &mut names[..]).unwrap_or(0);
    let names = names[..size]
        .split(|byte| *byte == 0)
        .filter_map(|name| str::from_utf8(name).ok());
    let kept = names.filter(|name| !name.is_empty() && *name != LABEL);
    kept.filter_map(|name| Some((name.to_owned(), hex::encode(attribute(file, name)?))))
        .collect()
}
