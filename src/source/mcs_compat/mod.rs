//! The two sources of OpenShift's machine-config-server: its cluster, and its bootstrap directory.

pub(crate) mod bootstrap;
pub(crate) mod start;

use std::fs::File;
use std::io;
use std::path::Path;

use crate::document::{MAX_FILE_BYTES, too_large};
use crate::manifests::files::read_to_limit;
use crate::sys::disk::io_error_text;

/// Nothing if the file does not exist.
fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, String> {
    match File::open(path).and_then(|file| read_to_limit(file, 0)) {
        Ok(bytes) if bytes.len() > MAX_FILE_BYTES => {
            Err(format!("{}: {}", path.display(), too_large().message))
        }
        Ok(bytes) if bytes.trim_ascii().is_empty() => Err(format!("{} is empty", path.display())),
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!(
            "cannot read {}: {}",
            path.display(),
            io_error_text(&error)
        )),
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    read_if_present(path)?.ok_or_else(|| missing(path))
}

fn missing(path: &Path) -> String {
    format!("{} does not exist", path.display())
}
