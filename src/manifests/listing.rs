//! Tells from file metadata whether manifests have changed, and whether one is still being written.

use std::fs::{self, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::open_writers::has_writer;
use super::search::{ListedFile, Search};

/// A file counts as finished once it has not changed for this long and no writer has it open.
pub(crate) const DEBOUNCE: Duration = Duration::from_millis(400);

/// A file's device and inode, which are the same by whatever name or link it is reached.
pub(crate) type FileId = (u64, u64);

/// A directory's inode and creation time. A directory that replaces another often gets its inode.
pub(crate) type DirId = (FileId, Option<SystemTime>);

/// The metadata that changes whenever a file's contents may have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    pub id: FileId,
    pub(super) size: u64,
    /// The modification time, in seconds and nanoseconds.
    modified: (i64, i64),
    /// The inode's change time. It is needed because `cp -p` and rsync set the modification time.
    changed: (i64, i64),
    /// A hash of the versions of the files that this file embeds, once those are known.
    pub embedded: u64,
}

impl FileVersion {
    pub(super) fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            id: identity(metadata),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            embedded: 0,
        }
    }
}

/// The manifest files below some paths at one moment. Two listings differ if any file has changed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct DirListing {
    files: Vec<ListedFile>,
    roots: Vec<Root>,
    embedded_paths: Vec<PathBuf>,
    embedded_versions: u64,
}

/// One of the paths that a listing was made from.
#[derive(Clone, PartialEq, Eq)]
struct Root {
    /// `None` if the path does not exist.
    id: Option<DirId>,
    has_files: bool,
}

impl DirListing {
    /// Lists the paths. `embedded` has the files that their Butane embedded when it was last read.
    pub fn new(paths: &[PathBuf], embedded: &[PathBuf]) -> Self {
        let embedded_versions = hash_versions(embedded);
        let mut search = Search::default();
        let mut roots = Vec::new();
        for path in paths {
            let count_before = search.files.len();
            search.add_named_path(path);
            roots.push(Root {
                id: dir_id(path),
                has_files: search.files.len() > count_before,
            });
        }
        Self {
            files: search.files,
            roots,
            embedded_paths: embedded.to_vec(),
            embedded_versions,
        }
    }

    /// Returns a manifest or an embedded file that is not finished yet.
    pub fn file_being_written(&self) -> Option<&Path> {
        let readable = self.files.iter().filter(|file| file.is_readable());
        let manifests = readable.map(|file| &*file.path);
        let embedded = self.embedded_paths.iter().map(PathBuf::as_path);
        manifests
            .chain(embedded)
            .find(|path| is_being_written(path))
    }

    /// Whether a directory that had files has been replaced by an empty one, as when a volume is
    /// unmounted. That must not be taken for the removal of every config.
    pub fn lost_a_directory_since(&self, earlier: &Self) -> bool {
        let mut pairs = self.roots.iter().zip(&earlier.roots);
        pairs.any(|(now, before)| before.has_files && !now.has_files && now.id != before.id)
    }
}

/// Returns a hash that changes whenever one of the files may have changed. It is 0 for no files.
pub(crate) fn hash_versions(paths: &[PathBuf]) -> u64 {
    if paths.is_empty() {
        return 0;
    }
    let mut versions = Vec::new();
    for path in paths {
        let metadata = fs::metadata(path).ok();
        versions.push(metadata.as_ref().map(FileVersion::from_metadata));
    }
    BuildHasherDefault::<DefaultHasher>::new().hash_one(versions)
}

/// Whether the kernel says that one of the files is open for writing.
pub(crate) fn any_has_writer(paths: &[PathBuf]) -> bool {
    paths
        .iter()
        .any(|path| path.is_file() && has_writer(path) == Some(true))
}

/// Returns the id of the directory that is at this path now.
pub(crate) fn dir_id(path: &Path) -> Option<DirId> {
    let metadata = fs::metadata(path).ok()?;
    Some((identity(&metadata), metadata.created().ok()))
}

/// Returns the file's device and inode.
pub(crate) fn identity(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

fn is_being_written(path: &Path) -> bool {
    let Ok(metadata) = fs::metadata(path) else {
        return false;
    };
    if !metadata.is_file() {
        return false;
    }
    let Ok(modified) = metadata.modified() else {
        return false;
    };
    let is_recent = modified.elapsed().is_ok_and(|age| age < DEBOUNCE);
    match has_writer(path) {
        Some(true) => true,
        Some(false) => {
            // A script that appends with `>>` closes the file after each part, so more may come.
            // A file that was last written just as it was created was written in one part.
            let created = metadata.created();
            let was_written_at_once =
                created.is_ok_and(|created| modified < created + DEBOUNCE / 8);
            is_recent && !was_written_at_once
        }
        None => is_recent,
    }
}
