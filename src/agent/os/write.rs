//! Single changes below a machine's root. Each is safe to repeat, and a file or link changes in one step.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Result, bail};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;

use super::root::{LABEL, Root, attribute, copy_hashed, failure, split};
use crate::agent::state::Permissions;
use crate::document::quoted;

/// The lock allows one writer, so one name will do. Programs that read whole directories skip such a name.
pub(in crate::agent) const TEMPORARY: &str = ".pilotlight.tmp~";

/// What goes into a file.
pub(super) struct Filling<'a> {
    pub contents: &'a mut dyn Read,
    /// The file stays as it was unless the contents have this SHA-256.
    pub sha256: Option<&'a str>,
    pub access: Permissions,
    pub attributes: &'a BTreeMap<String, String>,
}

impl Root {
    pub(super) fn write(&self, path: &str, filling: Filling<'_>) -> Result<()> {
        // Until the labels are set, the old file's is a better one than its directory's.
        let label = self.file(path).ok().and_then(|old| attribute(&old, LABEL));
        self.replace(path, |directory| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(
                directory,
                TEMPORARY,
                flags,
                Mode::from_raw_mode(0o600),
            )?);
            let sha256 = copy_hashed(filling.contents, &mut file)?;
            if filling.sha256.is_some_and(|expected| expected != sha256) {
                return Err(io::Error::other("its source has changed meanwhile"));
            }
            self.grant(&file, filling.access)?;
            let kept = filling
                .attributes
                .iter()
                .filter_map(|(name, value)| Some((name.as_str(), hex::decode(value).ok()?)));
            for (name, value) in kept.chain(label.map(|label| (LABEL, label))) {
                // The filesystem, or a user other than root, may not be able to; the contents matter more.
                _ = fs::fsetxattr(&file, name, &value, XattrFlags::empty());
            }
            file.sync_all()
        })
    }

    pub(super) fn write_bytes(&self, path: &str, mut contents: &[u8], mode: u32) -> Result<()> {
        let access = Permissions::roots(mode);
        let attributes = &BTreeMap::new();
        self.write(
            path,
            Filling {
                contents: &mut contents,
                sha256: None,
                access,
                attributes,
            },
        )
    }

    pub(super) fn link(&self, path: &str, target: &str, access: Permissions) -> Result<()> {
        let (uid, gid) = self.real_ids(access);
        self.replace(path, |directory| {
            fs::symlinkat(target, directory, TEMPORARY)?;
            Ok(fs::chownat(
                directory,
                TEMPORARY,
                Some(Uid::from_raw(uid)),
                Some(Gid::from_raw(gid)),
                AtFlags::SYMLINK_NOFOLLOW,
            )?)
        })
    }

    pub(super) fn hard_link(&self, path: &str, target: &str) -> Result<()> {
        self.replace(path, |directory| {
            let linked = self.at(target, |from, name| {
                fs::linkat(from, name, directory, TEMPORARY, AtFlags::empty())
            });
            Ok(linked?.ok_or(Errno::NOENT)?)
        })
    }

    fn replace(&self, path: &str, make: impl FnOnce(&OwnedFd) -> io::Result<()>) -> Result<()> {
        let (parent, name) = split(path);
        let directory = self.ensure_directory(parent, 0o755)?;
        let mut outcome = Ok(());
        if fs::statat(&directory, TEMPORARY, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            outcome =
                fs::unlinkat(&directory, TEMPORARY, AtFlags::empty()).map_err(io::Error::from);
        }
        let outcome = outcome
            .and_then(|()| make(&directory))
            .and_then(|()| Ok(fs::renameat(&directory, TEMPORARY, &directory, name)?));
        outcome.map_err(|error| {
            _ = fs::unlinkat(&directory, TEMPORARY, AtFlags::empty());
            failure("write", path, error)
        })
    }

    /// Changes the mode and owner of a file or directory, and nothing else.
    pub(super) fn set_access(&self, path: &str, access: Permissions) -> Result<()> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let change = |directory: &OwnedFd, name: &str| {
            let opened = fs::openat(directory, name, flags, Mode::empty())?;
            self.grant(&opened, access)
                .and_then(|()| fs::fsync(&opened))
        };
        self.at(path, change)
            .and_then(|done| done.ok_or(Errno::NOENT))
            .map_err(|error| failure("change", path, error))
    }

    /// The owner first, since changing it clears the setuid and setgid bits.
    fn grant(&self, file: impl AsFd, access: Permissions) -> rustix::io::Result<()> {
        let (uid, gid) = self.real_ids(access);
        fs::fchown(&file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
        fs::fchmod(&file, Mode::from_raw_mode(access.mode))
    }

    /// Makes it with this mode if it is missing, and those above it as root's.
    pub(super) fn ensure_directory(&self, path: &str, mode: u32) -> Result<OwnedFd> {
        let open = || {
            self.directory(path)
                .map_err(|error| failure("open", path, error))
        };
        if let Some(directory) = open()? {
            return Ok(directory);
        }
        let (parent, name) = split(path);
        let above = self.ensure_directory(parent, 0o755)?;
        match fs::mkdirat(&above, name, Mode::from_raw_mode(mode)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(failure("make", path, error)),
        }
        let Some(directory) = open()? else {
            bail!("{} is not a directory", quoted(path))
        };
        // The umask has had its say in the mode.
        let finished =
            fs::fchmod(&directory, Mode::from_raw_mode(mode)).and_then(|()| fs::fsync(&above));
        finished
            .map(|()| directory)
            .map_err(|error| failure("make", path, error))
    }

    /// A directory that holds anything stays, and then this gives false.
    pub fn remove(&self, path: &str) -> Result<bool> {
        let remove =
            |directory: &OwnedFd, name: &str| match fs::unlinkat(directory, name, AtFlags::empty())
            {
                Err(Errno::ISDIR) => fs::unlinkat(directory, name, AtFlags::REMOVEDIR),
                outcome => outcome,
            };
        match self.at(path, remove) {
            Ok(_) => Ok(true),
            Err(Errno::NOTEMPTY) => Ok(false),
            Err(error) => Err(failure("remove", path, error)),
        }
    }

    /// Renames a directory that is in the way and holds someone's files. It may be too large to copy.
    pub(super) fn move_aside(&self, path: &str) -> Result<()> {
        let suffix = format!(".displaced-{}", jiff::Timestamp::now().as_microsecond());
        let moved = self.at(path, |directory, name| {
            fs::renameat(
                directory,
                name,
                directory,
                format!("{}{suffix}", &name[..name.floor_char_boundary(200)]),
            )
        });
        moved
            .map(drop)
            .map_err(|error| failure("move", path, error))
    }

    /// Makes the changes among a directory's names outlast a power cut.
    pub(super) fn sync(&self, directory: &str) -> Result<()> {
        let synced = self
            .directory(directory)
            .and_then(|opened| opened.map_or(Ok(()), fs::fsync));
        synced.map_err(|error| failure("write", directory, error))
    }
}
