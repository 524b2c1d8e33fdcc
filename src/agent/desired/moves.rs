//! Notices managed paths that someone has moved.
//!
//! People move a directory to another disk, and leave a link in its place. The managed files in it
//! have then not drifted. They only have other resolved paths.

use super::Planner;
use crate::agent::os::parent;
use crate::agent::state::{AppliedState, Enforcement, ManagedPath};

impl Planner<'_> {
    /// Returns the applied state with each path where it is now, or None if no path has moved.
    ///
    /// This planner must have been created with an empty applied state, so that it sees the disk.
    pub fn after_moves(&self, applied: &AppliedState) -> Option<AppliedState> {
        let paths = &applied.managed.paths;
        let mut updated: Option<AppliedState> = None;
        // The last directory that was found in its place. Its other paths need no lookup.
        let mut unmoved_parent = None;
        for (path, managed) in paths {
            let has_become_link = managed.wanted.is_directory()
                && self
                    .on_disk(path)
                    .is_ok_and(|found| found.target().is_some());
            let new_path = if has_become_link {
                self.resolve(path)
            } else if unmoved_parent == Some(parent(path)) {
                continue;
            } else {
                self.resolve_parent(path)
            };
            let Ok(new_path) = new_path else {
                continue;
            };
            if new_path == *path {
                unmoved_parent = Some(parent(path));
                continue;
            }
            let has_moved = !self.will_be_restored(path, applied)
                && !paths.contains_key(&new_path)
                && self.is_found_at(&new_path, managed);
            if has_moved {
                let updated = updated.get_or_insert_with(|| applied.clone());
                updated.managed.paths.remove(path);
                // The link belongs to whoever made it, and so does the directory that it leads to.
                if !has_become_link {
                    updated.managed.paths.insert(new_path, managed.clone());
                }
            }
        }
        updated
    }

    /// Returns true if the path is, or is below, a directory that the config names and that is
    /// gone. The agent puts such a directory back, with everything in it.
    fn will_be_restored(&self, path: &str, applied: &AppliedState) -> bool {
        let ancestors = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        ancestors.chain([path]).any(|path| {
            let is_named_directory = applied.managed.paths.get(path).is_some_and(|managed| {
                managed.enforcement == Enforcement::Exact && managed.wanted.is_directory()
            });
            is_named_directory && !self.on_disk(path).is_ok_and(|found| found.is_directory())
        })
    }

    fn is_found_at(&self, path: &str, managed: &ManagedPath) -> bool {
        self.on_disk(path).is_ok_and(|found| {
            found.satisfies(&managed.wanted)
                || (found.is_directory() && managed.wanted.is_directory())
        })
    }
}
