//! Walks directories to find manifest files, without reading them.
//!
//! Links are followed. A file that several links lead to is listed once. A path that may hide
//! manifests, such as an unreadable folder, is listed too, so that it gets a diagnostic.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::host_files::is_host_file;
use super::io_error_text;
use super::listing::{FileId, FileVersion, identity};
use super::raw_config::has_raw_config_suffix;

/// How many files and folders one search may visit. `docs/reference.md` states this limit.
const MAX_ENTRIES: usize = 100_000;

const MANIFEST_SUFFIXES: [&str; 5] = [".yaml", ".yml", ".json", ".bu", ".ign"];

/// A path that a search has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ListedFile {
    pub path: Arc<Path>,
    pub state: State,
}

/// Whether a listed file can be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum State {
    Readable(FileVersion),
    StandardInput,
    /// The path gets an error with this message and help.
    Unreadable(String, &'static str),
    /// The path is ignored, and gets a warning with this message and help.
    Ignored(&'static str, &'static str),
}

impl State {
    pub(super) fn from_io_error(error: &io::Error) -> Self {
        let message = format!("this path cannot be read: {}", io_error_text(error));
        let help = match error.kind() {
            io::ErrorKind::NotFound => "check the path; if it is a link, check its target",
            _ => "check its permissions",
        };
        Self::Unreadable(message, help)
    }
}

impl ListedFile {
    pub(super) fn is_readable(&self) -> bool {
        matches!(self.state, State::Readable(_))
    }
}

/// Lists the manifest files below a directory, sorted by name.
pub(crate) fn list(directory: &Path) -> Vec<ListedFile> {
    let mut search = Search::default();
    search.add_directory(directory);
    search.files
}

/// Returns the first path that is a directory with no manifest in it, as a mount point is before
/// its volume is mounted.
pub(crate) fn first_empty_directory(paths: &[PathBuf]) -> Option<&Path> {
    paths
        .iter()
        .map(PathBuf::as_path)
        .find(|path| path.is_dir() && !list(path).iter().any(ListedFile::is_readable))
}

/// An entry of a directory.
struct Child {
    name: OsString,
    /// Set for a regular file. Asking its open directory saves the kernel a walk of the whole path.
    metadata: Option<Metadata>,
}

impl Child {
    fn of(entry: &DirEntry) -> Self {
        Self {
            name: entry.file_name(),
            metadata: entry.metadata().ok().filter(Metadata::is_file),
        }
    }
}

/// A search in progress.
#[derive(Default)]
pub(super) struct Search {
    pub files: Vec<ListedFile>,
    /// What has been visited, since links may lead to one file twice, or in a circle. A folder's
    /// name is part of the key wherever that name can choose a pool.
    visited: HashSet<(FileId, Option<OsString>)>,
    entry_count: usize,
}

impl Search {
    /// Adds a path that the user named. Such a file is read whatever its suffix is.
    pub fn add_named_path(&mut self, path: &Path) {
        if path == Path::new("-") {
            self.push(Path::new("<stdin>"), State::StandardInput);
            return;
        }
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => self.add_directory(path),
            Ok(metadata) => self.add_file(path, &metadata),
            Err(error) => self.push(path, State::from_io_error(&error)),
        }
    }

    fn add_directory(&mut self, path: &Path) {
        let mut children = match self.visit_directory(path) {
            Ok(children) => children,
            Err(error) => {
                self.push(path, State::from_io_error(&error));
                return;
            }
        };
        self.entry_count += children.len();
        if self.entry_count > MAX_ENTRIES {
            let message =
                format!("there are more than the limit of {MAX_ENTRIES} files and folders");
            let help = "name a folder that contains only manifests";
            self.push(path, State::Unreadable(message, help));
            return;
        }
        children.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        for child in children {
            if self.entry_count > MAX_ENTRIES {
                break;
            }
            self.add_directory_entry(path, child);
        }
    }

    /// Returns the directory's children, or none if it has been visited under this name already.
    fn visit_directory(&mut self, path: &Path) -> io::Result<Vec<Child>> {
        let metadata = fs::metadata(path)?;
        let name = path.file_name().map(OsString::from);
        let is_first_visit = self.visited.insert((identity(&metadata), name));
        let mut children = Vec::new();
        if is_first_visit {
            for entry in fs::read_dir(path)?.take(MAX_ENTRIES + 1) {
                children.push(Child::of(&entry?));
            }
        }
        Ok(children)
    }

    fn add_directory_entry(&mut self, directory: &Path, child: Child) {
        let path = &directory.join(&child.name);
        let name = child.name.to_string_lossy().to_lowercase();
        // Hidden names cover editors' swap files, `.git`, and a ConfigMap volume's `..data`.
        if name.starts_with('.') || name == "lost+found" || name.starts_with("kustomization.") {
            return;
        }
        let is_manifest = has_manifest_suffix(&name);
        let metadata = match child.metadata.map_or_else(|| fs::metadata(path), Ok) {
            Ok(metadata) => metadata,
            Err(error) => {
                // A dangling link with no file suffix may have led to a folder of manifests.
                let may_be_folder = !name.trim_end_matches(".d").contains('.');
                let state = if is_manifest || may_be_folder {
                    State::from_io_error(&error)
                } else {
                    State::Ignored(
                        "the target of this link does not exist",
                        "fix it, or remove it",
                    )
                };
                self.push(path, state);
                return;
            }
        };
        if metadata.is_dir() {
            self.add_directory(path);
        } else if is_manifest && metadata.is_file() {
            self.add_file(path, &metadata);
        } else if is_manifest {
            let message = "this is not a regular file".to_owned();
            self.push(path, State::Unreadable(message, "remove it"));
        } else if name.strip_suffix(".txt").is_some_and(has_manifest_suffix) {
            let help = "if it is a manifest, take `.txt` off its name";
            self.push(path, State::Ignored("a .txt file is ignored", help));
        }
    }

    fn add_file(&mut self, path: &Path, metadata: &Metadata) {
        let version = FileVersion::from_metadata(metadata);
        // A Butane or Ignition file takes its pool from its folder's name. Two pools share such a
        // file by a link, so it is listed once for each folder. Two Hosts share one likewise.
        let owner = if !has_raw_config_suffix(path) {
            None
        } else if is_host_file(path) {
            path.file_name().map(OsString::from)
        } else {
            path.parent().and_then(Path::file_name).map(OsString::from)
        };
        let is_first_visit = self.visited.insert((version.id, owner));
        if is_first_visit {
            self.push(path, State::Readable(version));
        }
    }

    fn push(&mut self, path: &Path, state: State) {
        self.files.push(ListedFile {
            path: path.into(),
            state,
        });
    }
}

fn has_manifest_suffix(lower_case_name: &str) -> bool {
    MANIFEST_SUFFIXES
        .iter()
        .any(|suffix| lower_case_name.ends_with(suffix))
}
