//! Small file operations that several parts need, with errors that name the file.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use sha2::{Digest, Sha512};

/// An I/O error as the end of a sentence, without its number.
pub(crate) fn io_error_text(error: &io::Error) -> String {
    let text = error.to_string();
    let mut text = text
        .split(" (os error")
        .next()
        .unwrap_or_default()
        .to_owned();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    text
}

/// Replaces a file in one step, so that neither a reader nor a power cut finds half of it.
pub(crate) fn write_durably(path: &Path, text: &str, mode: u32) -> Result<()> {
    write_durably_with(path, mode, |_| text.to_owned())
}

/// The same, for a text that depends on the metadata of the new file.
pub(crate) fn write_durably_with(
    path: &Path,
    mode: u32,
    text: impl Fn(&Metadata) -> String,
) -> Result<()> {
    let directory = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(directory)?;
        // With the same suffix, a leftover is ignored by Git if the file itself is.
        let suffix = path
            .extension()
            .map(|suffix| format!(".{}", suffix.display()))
            .unwrap_or_default();
        let mut file = tempfile::Builder::new()
            .suffix(&suffix)
            .tempfile_in(directory)
            .map_err(|error| io::Error::from(error.kind()))?;
        let text = text(&file.as_file().metadata()?);
        file.write_all(text.as_bytes())?;
        file.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().map_err(|error| anyhow!("cannot write {}: {}", path.display(), io_error_text(&error)))
}

/// Makes the directory if need be, and keeps other processes that do the same waiting until the result is dropped.
pub(crate) fn locked(directory: &Path) -> Result<File> {
    let lock = fs::create_dir_all(directory)
        .and_then(|()| File::open(directory))
        .and_then(|it| it.lock().map(|()| it));
    lock.map_err(|error| {
        anyhow!(
            "cannot write to {}: {}",
            directory.display(),
            io_error_text(&error)
        )
    })
}

/// In hex, and in constant memory.
pub(crate) fn sha512(mut file: impl Read) -> io::Result<String> {
    let mut hash = Sha512::new();
    let mut chunk = vec![0; 64 << 10];
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(hash.finalize())),
            count => hash.update(&chunk[..count]),
        }
    }
}
