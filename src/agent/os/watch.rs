//! Tells when any of a set of paths may have changed.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};

use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::write::TEMPORARY;
use super::{Root, split};

/// Resolved paths that a decision rests on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::agent) struct Interest {
    pub paths: BTreeSet<String>,
    /// Directories in which any name matters.
    pub listed: BTreeSet<String>,
    /// Among the paths, the files whose contents do not matter.
    pub unread: BTreeSet<String>,
}

pub(in crate::agent) struct Watch {
    watcher: Option<RecommendedWatcher>,
    /// The three sets of the interest, as this process sees them.
    wanted: Arc<Mutex<[HashSet<PathBuf>; 3]>>,
    /// Each with its inode and birth, since a watch does not pass to the directory that replaces it.
    directories: BTreeSet<(String, u64, Option<std::time::SystemTime>)>,
    has_warned: bool,
}

impl Watch {
    pub fn new(wake: SyncSender<()>) -> Self {
        let wanted = Arc::<Mutex<[HashSet<PathBuf>; 3]>>::default();
        let filter = wanted.clone();
        let handle = move |event: notify::Result<Event>| {
            let (Ok(event), [paths, listed, unread]) = (
                event,
                &*filter.lock().unwrap_or_else(PoisonError::into_inner),
            ) else {
                return;
            };
            let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
            let is_listed = |path: &PathBuf| {
                !path.ends_with(TEMPORARY)
                    && path.parent().is_some_and(|parent| listed.contains(parent))
            };
            let matters = |path: &PathBuf| {
                paths.contains(path) && !(is_write && unread.contains(path)) || is_listed(path)
            };
            if event.need_rescan() || event.paths.iter().any(matters) {
                _ = wake.try_send(());
            }
        };
        let watcher = RecommendedWatcher::new(
            handle,
            Config::default().with_event_kinds(EventKindMask::CORE),
        );
        let watcher = watcher
            .inspect_err(|error| {
                tracing::warn!("cannot watch files ({error}); only the sweep finds drift")
            })
            .ok();
        Self {
            watcher,
            wanted,
            directories: BTreeSet::new(),
            has_warned: false,
        }
    }

    /// True if a directory is newly watched. It may have changed just before, so it needs one more look.
    pub fn follow(
        &mut self,
        root: &Root,
        Interest {
            mut paths,
            listed,
            unread,
        }: Interest,
    ) -> bool {
        let above = |path: &String| {
            path.match_indices('/')
                .map(|(end, _)| path[..end.max(1)].to_owned())
                .collect::<Vec<_>>()
        };
        paths.extend(
            paths
                .iter()
                .chain(&listed)
                .flat_map(above)
                .collect::<BTreeSet<_>>(),
        );
        let outside = |all: &BTreeSet<String>| all.iter().map(|path| root.outside(path)).collect();
        *self.wanted.lock().unwrap_or_else(PoisonError::into_inner) =
            [outside(&paths), outside(&listed), outside(&unread)];

        let parents: BTreeSet<&str> = paths
            .iter()
            .map(|path| split(path).0)
            .chain(listed.iter().map(String::as_str))
            .collect();
        let incarnation = |path: &str| {
            let inode = rustix::fs::fstat(root.directory(path).ok()??).ok()?.st_ino;
            Some((path.to_owned(), inode, root.birth(path)))
        };
        let before = std::mem::replace(
            &mut self.directories,
            parents.into_iter().filter_map(incarnation).collect(),
        );
        let Some(watcher) = &mut self.watcher else {
            return false;
        };
        for (gone, ..) in before.difference(&self.directories) {
            _ = watcher.unwatch(&root.outside(gone));
        }
        for (new, ..) in self.directories.difference(&before) {
            let outcome = watcher.watch(&root.outside(new), RecursiveMode::NonRecursive);
            if let Err(error) = &outcome
                && !self.has_warned
            {
                tracing::warn!("cannot watch {new} ({error}); only the sweep finds drift there");
            }
            self.has_warned = outcome.is_err();
        }
        !self.directories.is_subset(&before)
    }
}
