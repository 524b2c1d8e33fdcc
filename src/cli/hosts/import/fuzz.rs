//! The fuzz target for the CSV files of `hosts import`. It writes no file.

use std::path::Path;

use super::merge;
use super::rows::{self, Errors};
use crate::document::edit;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;

/// Each valid row becomes one Host of its name, which a second import leaves as it is. Every error
/// is safe to print.
pub(crate) fn csv(bytes: &[u8]) {
    let mut errors = Errors::new(Path::new("machines.csv"));
    for (name, row) in rows::read(bytes, &[], &mut errors) {
        let text = merge::new_manifest(&name, "worker", &row.cells);
        let file = ParsedFile::parse(Path::new("host.yaml").into(), text.as_bytes(), None);
        let loaded = LoadedManifests::from_files([&file].into_iter(), None);
        let diagnostics = &loaded.manifests.diagnostics;
        errors.all.extend(diagnostics.errors().cloned());
        if diagnostics.has_errors() || file.error().is_some() {
            continue;
        }
        let documents = edit::values(&text).expect("a new Host is YAML");
        assert_eq!(documents.len(), 1, "{text}");
        assert_eq!(documents[0]["metadata"]["name"], name, "{text}");
        let mut again = documents[0].clone();
        assert!(merge::update(&mut again, &row.cells).is_ok(), "{text}");
        assert!(edit::is_same(&documents[0], &again), "{text}\n{again}");
    }
    for error in errors.all {
        let shown = format!("{error:#}");
        assert!(!shown.contains('\u{1b}'), "a terminal would obey {error:?}");
    }
}
