//! The two sources of a server that stands in for OpenShift's machine-config-server. They are named
//! after that server's commands: `bootstrap` reads a directory, and `start` reads a cluster.

pub(crate) mod bootstrap;
pub(crate) mod start;

use std::fs::File;
use std::io;
use std::path::Path;

use crate::document::{MAX_FILE_BYTES, too_large};
use crate::manifests::files::read_to_limit;
use crate::sys::disk::io_error_text;

/// Reads a file. Returns None if it does not exist, and fails if it is blank or too large.
fn read_optional_file(path: &Path) -> Result<Option<Vec<u8>>, String> {
    let name = path.display();
    let bytes = match File::open(path).and_then(|file| read_to_limit(file, 0)) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("cannot read {name}: {}", io_error_text(&error))),
    };
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("{name}: {}", too_large().message));
    }
    if bytes.trim_ascii().is_empty() {
        return Err(format!("{name} is empty"));
    }
    Ok(Some(bytes))
}

/// Like [`read_optional_file`], but also fails if the file does not exist.
fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    read_optional_file(path)?.ok_or_else(|| missing_file_message(path))
}

fn missing_file_message(path: &Path) -> String {
    format!("{} does not exist", path.display())
}
