//! Finds the files that a network boot needs and that are not there.

use std::collections::BTreeSet;

use super::inputs::for_architecture;
use crate::model::Boot;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// Where a boot file is.
pub(crate) enum BootFile<'a> {
    /// A name below `--assets`.
    Asset(&'a str),
    Url(&'a str),
}

/// Returns the files for which `may_exist` says no. If the machine's architecture is not known, the
/// one with the fewest missing files is taken.
pub(crate) fn missing_files(
    boot: &Boot,
    known_architecture: Option<&str>,
    mut may_exist: impl FnMut(BootFile<'_>) -> bool,
) -> Vec<String> {
    let known = known_architecture.filter(|name| ARCHITECTURES.contains(name));
    let mut by_architecture = Vec::new();
    for architecture in ARCHITECTURES {
        if known.is_some_and(|known| known != architecture) {
            continue;
        }
        let mut missing = Vec::new();
        for file in files_of(boot, architecture) {
            if !may_exist(BootFile::new(&file)) {
                missing.push(file);
            }
        }
        if missing.is_empty() {
            return missing;
        }
        by_architecture.push(missing);
    }
    let fewest = by_architecture.into_iter().min_by_key(Vec::len);
    fewest.unwrap_or_default()
}

/// Returns the names below `--assets` that any of these settings need, and for which `has_asset` says
/// no. A file at a URL is taken to exist.
pub(crate) fn missing_assets(
    settings: impl IntoIterator<Item = Boot>,
    mut has_asset: impl FnMut(&str) -> bool,
) -> BTreeSet<String> {
    let mut missing = BTreeSet::new();
    // A policy may leave the kernel to its Hosts.
    for boot in settings.into_iter().filter(|boot| !boot.kernel.is_empty()) {
        missing.extend(missing_files(&boot, None, |file| match file {
            BootFile::Asset(name) => has_asset(name),
            BootFile::Url(_) => true,
        }));
    }
    missing
}

/// Says that a network boot needs these files.
pub(crate) fn describe_missing_assets(names: &BTreeSet<String>) -> String {
    let names = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
    let names = names.escape_debug();
    format!("a network boot will fail, since --assets lacks {names}")
}

/// Returns each name below `--assets` that these settings give for any architecture.
pub(crate) fn named_assets(settings: impl IntoIterator<Item = Boot>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for boot in settings {
        for file in ARCHITECTURES.iter().flat_map(|name| files_of(&boot, name)) {
            if let BootFile::Asset(name) = BootFile::new(&file) {
                names.insert(name.to_owned());
            }
        }
    }
    names
}

fn files_of(boot: &Boot, architecture: &str) -> impl Iterator<Item = String> {
    let files = [&boot.kernel].into_iter().chain(&boot.initrd);
    let files = files.chain(&boot.rootfs).chain(&boot.install_image);
    files.map(move |file| for_architecture(file, architecture))
}

impl<'a> BootFile<'a> {
    fn new(file: &'a str) -> Self {
        if file.contains("://") {
            Self::Url(file)
        } else {
            Self::Asset(file.trim_start_matches('/'))
        }
    }
}
