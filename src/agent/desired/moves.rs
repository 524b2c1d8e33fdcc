//! People move a directory to another disk, and leave a link in its place. What is held in it has moved too.

use super::Layout;
use crate::agent::os::split;
use crate::agent::state::{AppliedState, Enforcement, FsEntry, ManagedPath};

impl Layout<'_> {
    /// The ledger with each path where it is now, if any has moved. This layout must be of an empty ledger.
    pub fn after_moves(&self, ledger: &AppliedState) -> Option<AppliedState> {
        let paths = &ledger.holdings.paths;
        let mut moved = None::<AppliedState>;
        // A directory that a config names is put back, with all in it.
        let is_pinned = |path: &str| {
            let mut above = path
                .match_indices('/')
                .map(|(end, _)| &path[..end])
                .chain([path]);
            above.any(|path| {
                paths.get(path).is_some_and(|held| {
                    held.care == Enforcement::Guarded
                        && held.node.is_directory()
                        && !self.disk(path).is_ok_and(|found| found.is_directory())
                })
            })
        };
        let mut last_parent = None;
        for (path, held) in paths {
            let is_replaced = held.node.is_directory()
                && self.disk(path).is_ok_and(|found| found.target().is_some());
            if !is_replaced && last_parent == Some(split(path).0) {
                continue;
            }
            let Ok(place) = (if is_replaced {
                self.follow(path)
            } else {
                self.locate(path)
            }) else {
                continue;
            };
            if place == *path {
                last_parent = Some(split(path).0);
            } else if !is_pinned(path)
                && !paths.contains_key(&place)
                && self.has_arrived(held, &place)
            {
                let paths = &mut moved.get_or_insert_with(|| ledger.clone()).holdings.paths;
                // The link is its maker's, and so is the directory that it leads to.
                paths
                    .remove(path)
                    .filter(|_| !is_replaced)
                    .map(|held| paths.insert(place, held));
            }
        }
        moved
    }

    fn has_arrived(&self, held: &ManagedPath, place: &str) -> bool {
        self.disk(place).is_ok_and(|found| {
            found.satisfies(&held.node)
                || matches!(
                    (&found, &held.node),
                    (FsEntry::Directory(_), FsEntry::Directory(_))
                )
        })
    }
}
