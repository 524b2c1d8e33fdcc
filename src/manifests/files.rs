//! Finds and reads the manifest files below a path.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::file::ParsedFile;
use super::loaded::LoadedManifests;
use crate::api::Dialect;
use crate::document::MAX_FILE_BYTES;
use crate::model::{Diagnostics, Manifests};

/// `docs/reference.md` states it.
const MAX_ENTRIES: usize = 100_000;

/// A file that has not changed for this long, and that nobody has open for writing, counts as finished.
pub(crate) const QUIET: Duration = Duration::from_millis(400);

/// Reads manifests from files and folders; `-` is standard input.
///
/// Folders are searched at any depth for `.yaml`, `.yml`, `.json`, `.bu` and `.ign` files. Hidden files, kinds of
/// other programs, `kustomization.yaml` and rendered objects are passed over. If anything is wrong,
/// the error holds every fault that was found.
pub fn read_manifests<P: AsRef<Path>>(
    paths: impl IntoIterator<Item = P>,
) -> Result<Manifests, Diagnostics> {
    let manifests = read_inventory(paths, None).warn_of_unselected().manifests;
    if manifests.diagnostics.has_errors() {
        Err(manifests.diagnostics)
    } else {
        Ok(manifests)
    }
}

pub(crate) fn read_inventory<P: AsRef<Path>>(
    paths: impl IntoIterator<Item = P>,
    dialect: Option<Dialect>,
) -> LoadedManifests {
    LoadedManifests::of(read_all(paths).iter(), dialect)
}

pub(crate) fn read_all<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<ParsedFile> {
    let mut search = Search::default();
    paths
        .into_iter()
        .for_each(|path| search.given(path.as_ref()));
    without_embedded(search.found.iter().map(ListedFile::read).collect())
}

/// A file that Butane embeds is contents for a machine, whatever it looks like.
pub(crate) fn without_embedded<F: Borrow<ParsedFile>>(mut files: Vec<F>) -> Vec<F> {
    let embedding = files.iter().map(F::borrow);
    let others =
        embedding.flat_map(|file| file.embedded.iter().filter(|path| **path != *file.path));
    let embedded: HashSet<PathBuf> = others.cloned().collect();
    files.retain(|file| !embedded.contains(&*file.borrow().path));
    files
}

/// Differs whenever one of them may.
pub(crate) fn stamp_of_all(paths: &[PathBuf]) -> u64 {
    let stamps: Vec<_> = paths
        .iter()
        .map(|path| fs::metadata(path).ok().map(|it| FileVersion::of(&it)))
        .collect();
    if paths.is_empty() {
        0
    } else {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(stamps)
    }
}

pub(crate) fn any_has_writer(paths: &[PathBuf]) -> bool {
    paths
        .iter()
        .any(|path| path.is_file() && super::open_writers::has_writer(path) == Some(true))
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
    let is_recent = modified.elapsed().is_ok_and(|age| age < QUIET);
    match super::open_writers::has_writer(path) {
        Some(true) => true,
        // A script that appends with `>>` closes the file after each part. A file written as it was made has no parts.
        Some(false) => {
            is_recent
                && !metadata
                    .created()
                    .is_ok_and(|created| modified < created + QUIET / 8)
        }
        None => is_recent,
    }
}

/// The first of these paths that is a directory with no manifest in it, as a mount point is before its volume comes.
pub(crate) fn first_empty_directory(paths: &[PathBuf]) -> Option<&Path> {
    let has_a_manifest = |path: &Path| {
        list(path)
            .iter()
            .any(|file| matches!(file.state, State::Readable(_)))
    };
    paths
        .iter()
        .map(PathBuf::as_path)
        .find(|path| path.is_dir() && !has_a_manifest(path))
}

/// The files below some paths at one moment, for telling whether they have changed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct DirListing {
    files: Vec<ListedFile>,
    /// Of each path: which it is, and whether it holds any manifest.
    given: Vec<(Option<DirId>, bool)>,
    embedded: (Vec<PathBuf>, u64),
}

impl DirListing {
    /// `embedded` is what the last reading has shown.
    pub fn of(paths: &[PathBuf], embedded: &[PathBuf]) -> Self {
        let mut search = Search::default();
        let mut look = |path: &PathBuf| {
            let before = search.found.len();
            search.given(path);
            (incarnation(path), search.found.len() > before)
        };
        let embedded = (embedded.to_vec(), stamp_of_all(embedded));
        Self {
            given: paths.iter().map(&mut look).collect(),
            files: search.found,
            embedded,
        }
    }

    /// A manifest, or a file that one embeds, that is not finished yet.
    pub fn file_being_written(&self) -> Option<&Path> {
        let readable = self
            .files
            .iter()
            .filter(|file| matches!(file.state, State::Readable(_)));
        let embedded = self.embedded.0.iter().map(PathBuf::as_path);
        readable
            .map(|file| &*file.path)
            .chain(embedded)
            .find(|path| is_being_written(path))
    }

    /// As when a volume is unmounted, which must not be taken for the removal of every config.
    pub fn has_lost_a_directory_of(&self, earlier: &Self) -> bool {
        self.given
            .iter()
            .zip(&earlier.given)
            .any(|((now, is_filled), (then, was_filled))| *was_filled && !is_filled && now != then)
    }
}

/// What is below a directory, in the order of names.
pub(crate) fn list(directory: &Path) -> Vec<ListedFile> {
    let mut search = Search::default();
    search.directory(directory);
    search.found
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ListedFile {
    pub path: Arc<Path>,
    pub state: State,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum State {
    Readable(FileVersion),
    StandardInput,
    /// With the reason and the remedy, as below.
    Unreadable(String, &'static str),
    PassedOver(&'static str, &'static str),
}

/// Differs whenever the contents may. The change time is there because `cp -p` and rsync set the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    pub identity: Identity,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    /// Of the files that it embeds, once those are known.
    pub embedded: u64,
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        Self {
            identity: identity(metadata),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
            embedded: 0,
        }
    }
}

/// Device and inode: the file itself, by whatever name or link it is reached.
pub(crate) type Identity = (u64, u64);

/// Tells a directory from the one that replaced it, which often gets the same inode.
pub(crate) type DirId = (Identity, Option<SystemTime>);

pub(crate) fn incarnation(path: &Path) -> Option<DirId> {
    fs::metadata(path)
        .ok()
        .map(|metadata| (identity(&metadata), metadata.created().ok()))
}

pub(crate) fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

impl ListedFile {
    pub fn read(&self) -> ParsedFile {
        let path = self.path.clone();
        let bytes = match &self.state {
            State::Readable(stamp) if stamp.size > MAX_FILE_BYTES as u64 => {
                return ParsedFile::too_large(path);
            }
            State::Readable(stamp) => {
                File::open(&path).and_then(|file| read_to_limit(file, stamp.size))
            }
            State::StandardInput => read_to_limit(io::stdin().lock(), 0),
            State::Unreadable(message, help) => return ParsedFile::failed(path, message, help),
            State::PassedOver(message, help) => {
                return ParsedFile::passed_over(path, message, help);
            }
        };
        match bytes {
            Ok(bytes) => ParsedFile::of(path, &bytes),
            Err(error) => Self {
                path,
                state: unreadable(&error),
            }
            .read(),
        }
    }
}

pub(crate) fn read_to_limit(reader: impl Read, expected: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(expected as usize + 1);
    reader
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map(|_| bytes)
}

fn unreadable(error: &io::Error) -> State {
    let help = match error.kind() {
        io::ErrorKind::NotFound => "check the path; if it is a link, check where it leads",
        _ => "check its permissions",
    };
    State::Unreadable(
        format!("this path cannot be read: {}", super::io_error_text(error)),
        help,
    )
}

#[derive(Default)]
struct Search {
    found: Vec<ListedFile>,
    /// Links may lead to one file twice, or in a circle.
    seen: HashSet<(Identity, Option<OsString>)>,
    entries: usize,
}

impl Search {
    /// A path that the user named is read whatever it is called.
    fn given(&mut self, path: &Path) {
        if path == Path::new("-") {
            return self.add(Path::new("<stdin>"), State::StandardInput);
        }
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => self.directory(path),
            Ok(metadata) => self.file(path, &metadata),
            Err(error) => self.add(path, unreadable(&error)),
        }
    }

    fn directory(&mut self, path: &Path) {
        let listing = fs::metadata(path).and_then(|metadata| {
            match self
                .seen
                .insert((identity(&metadata), path.file_name().map(Into::into)))
            {
                true => fs::read_dir(path)?
                    .take(MAX_ENTRIES + 1)
                    .map(|entry| Ok(entry?.path()))
                    .collect(),
                false => Ok(Vec::new()),
            }
        });
        let mut children: Vec<PathBuf> = match listing {
            Ok(children) => children,
            Err(error) => return self.add(path, unreadable(&error)),
        };
        self.entries += children.len();
        if self.entries > MAX_ENTRIES {
            let message =
                format!("there are more than the limit of {MAX_ENTRIES} files and folders");
            return self.add(
                path,
                State::Unreadable(message, "name a folder that holds only manifests"),
            );
        }
        children.sort();
        for child in children {
            if self.entries <= MAX_ENTRIES {
                self.entry(&child);
            }
        }
    }

    fn entry(&mut self, path: &Path) {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        // This covers editors' swap files, `.git`, and the `..data` folders behind a ConfigMap's links.
        if name.starts_with('.') || name == "lost+found" || name.starts_with("kustomization.") {
            return;
        }
        let is_manifest = |name: &str| {
            [".yaml", ".yml", ".json", ".bu", ".ign"]
                .iter()
                .any(|suffix| name.ends_with(suffix))
        };
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => self.directory(path),
            Ok(metadata) if is_manifest(&name) && metadata.is_file() => self.file(path, &metadata),
            Ok(_) if is_manifest(&name) => self.add(
                path,
                State::Unreadable("this is not a regular file".into(), "remove it"),
            ),
            Ok(_) if name.strip_suffix(".txt").is_some_and(is_manifest) => {
                self.add(
                    path,
                    State::PassedOver(
                        "a .txt file is passed over",
                        "if it is a manifest, take `.txt` off its name",
                    ),
                );
            }
            Ok(_) => {}
            // A dangling link with no file's suffix may have led to a folder of manifests.
            Err(error) if is_manifest(&name) || !name.trim_end_matches(".d").contains('.') => {
                self.add(path, unreadable(&error))
            }
            Err(_) => self.add(
                path,
                State::PassedOver("this link leads nowhere", "mend it, or remove it"),
            ),
        }
    }

    fn file(&mut self, path: &Path, metadata: &Metadata) {
        let stamp = FileVersion::of(metadata);
        // These take their pool from their folder, so a link from another is how two pools share one.
        let is_bare = path.extension().is_some_and(|suffix| {
            ["bu", "ign"]
                .iter()
                .any(|it| suffix.eq_ignore_ascii_case(it))
        });
        let folder = path.parent().and_then(Path::file_name).filter(|_| is_bare);
        if self.seen.insert((stamp.identity, folder.map(Into::into))) {
            self.add(path, State::Readable(stamp));
        }
    }

    fn add(&mut self, path: &Path, state: State) {
        self.found.push(ListedFile {
            path: path.into(),
            state,
        });
    }
}
