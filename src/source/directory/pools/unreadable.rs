//! Tracks the files that cannot be read, and answers which objects they may be hiding.
//!
//! An object that is missing from the manifests was either deleted on purpose or sits in a file
//! that no longer parses. Only in the first case may a pool lose it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::manifests::file::ParsedFile;
use crate::model::{Diagnostic, Location, Origin};

/// Remembers which files have been readable.
#[derive(Default)]
pub(super) struct FileHistory {
    /// For each file that was readable at some time, whether it then held objects for pilotlight.
    had_objects: HashMap<Arc<Path>, bool>,
}

impl FileHistory {
    /// Records the directory's current files, and returns those that are unreadable.
    pub fn update(&mut self, files: &[Arc<ParsedFile>]) -> UnreadableFiles {
        let capacity = HashMap::with_capacity(files.len());
        let history = std::mem::replace(&mut self.had_objects, capacity);
        let mut unreadable = UnreadableFiles::default();
        for file in files {
            let had_objects = history.get(&file.path).copied();
            let was_emptied = had_objects == Some(true) && !file.has_manifests;
            let error = match file.error() {
                Some(error) => error.clone(),
                None if was_emptied => emptied_error(file),
                None => {
                    self.had_objects
                        .insert(file.path.clone(), file.has_objects());
                    continue;
                }
            };
            if let Some(had_objects) = had_objects {
                self.had_objects.insert(file.path.clone(), had_objects);
            } else if !file.has_only_hosts() && unreadable.never_read.is_none() {
                unreadable.never_read = Some(error.clone());
            }
            unreadable.errors.insert(file.path.clone(), error);
            unreadable.files.push(file.clone());
        }
        unreadable
    }
}

fn emptied_error(file: &ParsedFile) -> Diagnostic {
    let error = Diagnostic::error(
        "the file no longer contains a manifest",
        "restore it, or delete it",
    );
    error.at(Location::in_file(&file.path, None))
}

/// The files whose contents are unknown at present. Most methods return the error of the file that
/// they find, which becomes the reason why a pool is held.
#[derive(Default)]
pub(super) struct UnreadableFiles {
    files: Vec<Arc<ParsedFile>>,
    errors: HashMap<Arc<Path>, Diagnostic>,
    /// The error of the first file that has never been readable, and so may hold anything.
    never_read: Option<Diagnostic>,
}

impl UnreadableFiles {
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.errors.values()
    }

    /// Finds the file that an object came from, if that file is unreadable.
    pub fn find_source(&self, object: &Origin) -> Option<&Diagnostic> {
        self.errors.get(object.file.as_ref()?)
    }

    /// Finds a file that may hold an object with this name or of this kind.
    pub fn find_mention(&self, word: &str) -> Option<&Diagnostic> {
        if let Some(error) = &self.never_read {
            return Some(error);
        }
        let file = self.files.iter().find(|file| file.mentions(word))?;
        self.errors.get(&file.path)
    }

    /// Finds the first file, by path, that may hold anything but Hosts.
    pub fn find_not_only_hosts(&self) -> Option<&Diagnostic> {
        let files = self.files.iter().filter(|file| !file.has_only_hosts());
        let first_path = files.map(|file| &file.path).min()?;
        self.errors.get(first_path)
    }

    /// Compares the objects that something was made from `before` with those it has `now`. Finds a
    /// file that one of them came from, or that may hold one that has disappeared.
    pub fn find_hidden_input(&self, before: &[Origin], now: &[Origin]) -> Option<&Diagnostic> {
        let mut inputs = before.iter().chain(now);
        if let Some(error) = inputs.find_map(|input| self.find_source(input)) {
            return Some(error);
        }
        // A built-in object has no file, so it does not count as the same object.
        let is_still_in_a_file = |old: &Origin| {
            now.iter()
                .any(|new| new.kind == old.kind && new.name == old.name && new.file.is_some())
        };
        before
            .iter()
            .filter(|old| old.file.is_some() && !is_still_in_a_file(old))
            .find_map(|old| self.find_mention(&old.name))
    }

    pub fn may_hold_a_policy(&self) -> bool {
        self.files.iter().any(|file| file.may_contain_policy())
    }
}
