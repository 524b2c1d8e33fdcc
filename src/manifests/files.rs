//! Reads the manifest files below some paths.
//!
//! This is also where other modules import the search for those files from, and the listings by
//! which they notice that a file has changed.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::file::ParsedFile;
pub(crate) use super::listing::{
    DEBOUNCE, DirId, DirListing, FileId, FileVersion, any_has_writer, dir_id, hash_versions,
    identity,
};
use super::loaded::LoadedManifests;
use super::search::Search;
pub(crate) use super::search::{ListedFile, State, first_empty_directory, list};
use crate::api::Dialect;
use crate::document::MAX_FILE_BYTES;
use crate::model::{Diagnostics, Manifests};

/// Reads manifests from files and folders; `-` is standard input.
///
/// Folders are searched at any depth for `.yaml`, `.yml`, `.json`, `.bu` and `.ign` files. Hidden
/// files, kinds of other programs, `kustomization.yaml` and rendered objects are ignored. If
/// anything is wrong, the error contains every diagnostic that was found.
pub fn read_manifests<P: AsRef<Path>>(
    paths: impl IntoIterator<Item = P>,
) -> Result<Manifests, Diagnostics> {
    let manifests = load_paths(paths, None).with_reference_warnings().manifests;
    if manifests.diagnostics.has_errors() {
        return Err(manifests.diagnostics);
    }
    Ok(manifests)
}

/// Loads the files below the paths as one installation. Errors are in the result's diagnostics.
pub(crate) fn load_paths<P: AsRef<Path>>(
    paths: impl IntoIterator<Item = P>,
    dialect: Option<Dialect>,
) -> LoadedManifests {
    LoadedManifests::from_files(read_all(paths).iter(), dialect)
}

/// Parses each manifest file below the paths.
pub(crate) fn read_all<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<ParsedFile> {
    let mut search = Search::default();
    for path in paths {
        search.add_named_path(path.as_ref());
    }
    without_embedded(search.files.iter().map(ListedFile::read).collect())
}

/// Drops the files that another file's Butane embeds. They are contents for a machine, even if they
/// look like manifests.
pub(crate) fn without_embedded<F: Borrow<ParsedFile>>(mut files: Vec<F>) -> Vec<F> {
    let mut embedded: HashSet<PathBuf> = HashSet::new();
    for file in files.iter().map(F::borrow) {
        let other_files = file.embedded.iter().filter(|path| **path != *file.path);
        embedded.extend(other_files.cloned());
    }
    files.retain(|file| !embedded.contains(&*file.borrow().path));
    files
}

impl ListedFile {
    /// Reads and parses the file. If it cannot be read, the result's diagnostics say why.
    pub fn read(&self) -> ParsedFile {
        let path = self.path.clone();
        let bytes = match &self.state {
            State::Readable(version) if version.size > MAX_FILE_BYTES as u64 => {
                return ParsedFile::too_large(path);
            }
            State::Readable(version) => {
                File::open(&path).and_then(|file| read_to_limit(file, version.size))
            }
            State::StandardInput => read_to_limit(io::stdin().lock(), 0),
            State::Unreadable(message, help) => return ParsedFile::failed(path, message, help),
            State::Ignored(message, help) => return ParsedFile::ignored(path, message, help),
        };
        match bytes {
            Ok(bytes) => ParsedFile::parse(path, &bytes),
            Err(error) => {
                let state = State::from_io_error(&error);
                Self { path, state }.read()
            }
        }
    }
}

/// Reads at most one byte more than a file may have, so that the parser can tell it is too large.
pub(crate) fn read_to_limit(reader: impl Read, expected_size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(expected_size as usize + 1);
    reader
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
