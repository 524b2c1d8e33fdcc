//! The files that a Butane file embeds. None is outside its folder, by name or by a link, since whoever
//! may propose a manifest must not be able to read the server's keys with it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use super::io_error_text;
use crate::document::{MAX_FILE_BYTES, quoted};

/// `docs/reference.md` states it.
const MAX_ENTRIES: usize = 10_000;

/// What is wrong, and what to do.
pub(crate) type Fault = (String, &'static str);

pub(crate) struct Local {
    folder: PathBuf,
    bytes_left: usize,
    pub touched: Vec<PathBuf>,
}

pub(crate) fn unreadable(path: &Path, error: &std::io::Error) -> Fault {
    let name = quoted(&path.to_string_lossy());
    (
        format!("{name} cannot be read: {}", io_error_text(error)),
        "a local path starts at this file's folder",
    )
}

impl Local {
    pub fn within(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            bytes_left: MAX_FILE_BYTES,
            touched: Vec::new(),
        }
    }

    /// As in Butane, a leading `/` is the folder too.
    pub fn find(&mut self, name: &str) -> Result<PathBuf, Fault> {
        if name.contains(char::is_control) {
            return Err((
                "this is a text, and no file's name".to_owned(),
                "a text goes in `inline` or `contents`",
            ));
        }
        let outside = || {
            (
                format!("{} leads out of this file's folder", quoted(name)),
                "move it into the folder",
            )
        };
        let mut relative = PathBuf::new();
        for component in Path::new(name).components() {
            match component {
                Component::Normal(part) => relative.push(part),
                Component::ParentDir if !relative.pop() => return Err(outside()),
                _ => {}
            }
        }
        let path = self.folder.join(relative);
        self.note(&path)?;
        let real = |path: &Path| {
            fs::canonicalize(Path::new(".").join(path)).map_err(|error| unreadable(path, &error))
        };
        if real(&path)?.starts_with(real(&self.folder)?) {
            Ok(path)
        } else {
            Err(outside())
        }
    }

    pub fn note(&mut self, path: &Path) -> Result<(), Fault> {
        if self.touched.len() == MAX_ENTRIES {
            return Err((
                format!("this embeds more than the limit of {MAX_ENTRIES} files"),
                "put them in an image",
            ));
        }
        self.touched.push(path.to_owned());
        Ok(())
    }

    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>, Fault> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(path)
            .map_err(|error| unreadable(path, &error))?
            .is_file()
        {
            return Err((
                format!("{} is not a regular file", quoted(&path.to_string_lossy())),
                "a folder goes in `trees`",
            ));
        }
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| {
            file.take(self.bytes_left as u64 + 1)
                .read_to_end(&mut bytes)
        });
        let size = read.map_err(|error| unreadable(path, &error))?;
        let fits = size <= self.bytes_left;
        self.bytes_left = self.bytes_left.saturating_sub(size);
        let too_large = || {
            format!(
                "the local files are larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            )
        };
        if fits {
            Ok(bytes)
        } else {
            Err((too_large(), "serve large contents from a URL"))
        }
    }
}
