//! The manifests that the demo writes when it is given none.
//!
//! Once the user has changed anything in that directory, all of it is theirs and stays.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::cli::output;
use crate::sys::disk::io_error_text;

pub(super) const DIRECTORY: &str = "pilotlight-demo";

const FOLDERS: [&str; 2] = ["hosts", "worker"];
const FILES: [(&str, &str); 4] = [
    ("policy.yaml", include_str!("starter/policy.yaml")),
    ("hosts/demo.yaml", include_str!("starter/demo.yaml")),
    (
        "worker/20-motd.bu",
        include_str!("../../../examples/quickstart/worker/20-motd.bu"),
    ),
    (
        "worker/40-hello-unit.bu",
        include_str!("../../../examples/quickstart/worker/40-hello-unit.bu"),
    ),
];

/// A directory that this process has made. Dropping it removes the directory, unless that has been
/// changed or another demo serves it.
pub(super) struct Starter {
    directory: PathBuf,
}

/// Keeps another demo from removing the directory, for as long as the result lives.
pub(super) fn mark_in_use(directory: &Path) -> Option<File> {
    let handle = File::open(directory).ok()?;
    handle.try_lock_shared().ok()?;
    Some(handle)
}

impl Starter {
    /// Fails if the directory exists.
    pub fn write(directory: &Path) -> Result<Self> {
        write_files(directory).map_err(|error| {
            anyhow!(
                "cannot make the directory {}: {}; run the demo somewhere else, or give --dir",
                directory.display(),
                io_error_text(&error)
            )
        })?;
        Ok(Self {
            directory: directory.to_owned(),
        })
    }

    fn is_as_written(&self) -> io::Result<bool> {
        let mut entries = fs::read_dir(&self.directory)?.count();
        for folder in FOLDERS {
            let folder = self.directory.join(folder);
            if folder.is_symlink() {
                return Ok(false);
            }
            entries += fs::read_dir(folder)?.count();
        }
        for (name, text) in FILES {
            let path = self.directory.join(name);
            if path.is_symlink() || fs::read(path)? != text.as_bytes() {
                return Ok(false);
            }
        }
        Ok(entries == FOLDERS.len() + FILES.len() && !self.directory.is_symlink())
    }

    /// Returns false if the directory has to stay. It removes nothing but what it has written.
    fn remove(&self) -> io::Result<bool> {
        let handle = File::open(&self.directory)?;
        if handle.try_lock().is_err() || !self.is_as_written()? {
            return Ok(false);
        }
        for (name, _) in FILES {
            fs::remove_file(self.directory.join(name))?;
        }
        for folder in FOLDERS {
            fs::remove_dir(self.directory.join(folder))?;
        }
        fs::remove_dir(&self.directory)?;
        Ok(true)
    }
}

impl Drop for Starter {
    fn drop(&mut self) {
        let is_removed = self.remove().unwrap_or(false);
        if !is_removed && self.directory.exists() {
            output::note(format_args!(
                "Your manifests stay in {}. The next `pilotlight demo` here goes on with them.",
                self.directory.display()
            ));
        }
    }
}

fn write_files(directory: &Path) -> io::Result<()> {
    fs::create_dir(directory)?;
    for folder in FOLDERS {
        fs::create_dir(directory.join(folder))?;
    }
    for (name, text) in FILES {
        fs::write(directory.join(name), text)?;
    }
    Ok(())
}
