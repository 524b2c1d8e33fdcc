//! Atomic writes, directory locks and file hashes, with errors that name the file.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use sha2::Digest;

pub(crate) use crate::manifests::io_error_text;

/// Replaces a file atomically, so that neither a reader nor a power cut finds half of it.
pub(crate) fn write_durably(path: &Path, text: &str, mode: u32) -> Result<()> {
    write_durably_with(path, mode, |_| text.to_owned())
}

/// Like [`write_durably`], for a text that depends on the metadata of the new file.
pub(crate) fn write_durably_with(
    path: &Path,
    mode: u32,
    make_text: impl Fn(&Metadata) -> String,
) -> Result<()> {
    replace_file(path, mode, make_text)
        .map_err(|error| anyhow!("cannot write {}: {}", path.display(), io_error_text(&error)))
}

fn replace_file(path: &Path, mode: u32, make_text: impl Fn(&Metadata) -> String) -> io::Result<()> {
    let directory = match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    };
    fs::create_dir_all(directory)?;
    // The temporary file has the same extension, so if Git ignores the file it ignores a leftover.
    let suffix = match path.extension() {
        Some(extension) => format!(".{}", extension.display()),
        None => String::new(),
    };
    // tempfile's own error would name the temporary file.
    let mut file = tempfile::Builder::new()
        .suffix(&suffix)
        .tempfile_in(directory)
        .map_err(|error| io::Error::from(error.kind()))?;
    let text = make_text(&file.as_file().metadata()?);
    file.write_all(text.as_bytes())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}

/// Creates a directory if it is missing, and locks it until the returned file is dropped.
/// Another process that asks for the lock waits.
pub(crate) fn lock_directory(directory: &Path) -> Result<File> {
    let lock = || {
        fs::create_dir_all(directory)?;
        let handle = File::open(directory)?;
        handle.lock()?;
        Ok(handle)
    };
    lock().map_err(|error: io::Error| {
        let cause = io_error_text(&error);
        anyhow!("cannot write to {}: {cause}", directory.display())
    })
}

/// Returns the hash of a file in hex. It takes constant memory.
pub(crate) fn hash_of<D: Digest>(mut file: impl Read) -> io::Result<String> {
    let mut hash = D::new();
    let mut chunk = vec![0; 64 << 10];
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(hash.finalize())),
            count => hash.update(&chunk[..count]),
        }
    }
}

/// Fails, with the directory's name and the cause, unless its entries can be listed.
pub(crate) fn require_readable_directory(directory: &Path) -> Result<()> {
    if let Err(error) = std::fs::read_dir(directory) {
        let cause = io_error_text(&error);
        bail!("cannot read the directory {}: {cause}", directory.display());
    }
    Ok(())
}
