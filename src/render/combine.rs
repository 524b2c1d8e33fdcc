//! Merges the contents of configs into one. Each config overrides those before it.

use std::collections::HashSet;

use crate::ignition::{Entry, secret};
use crate::model::{Config, Content, KernelType, Os, Overlap};

/// Merges the configs in order. `overlap` says what happens to an entry that two of them set.
pub(super) fn merge_all<'a>(
    configs: impl Iterator<Item = &'a Config>,
    overlap: Overlap,
) -> Content {
    let configs: Vec<&Config> = configs.collect();
    let trimmed;
    let contents: Vec<&Content> = match overlap {
        Overlap::Merged => configs.iter().map(|config| &config.content).collect(),
        Overlap::Replaced => {
            trimmed = without_replaced_entries(&configs);
            trimmed.iter().collect()
        }
    };
    let mut merged = Content::default();
    merge_into(&mut merged, &contents);
    set_file_defaults(&mut merged);
    merged
}

/// Merges more content over a finished result. This follows Ignition's rules in either dialect.
pub(super) fn merge_one_more(merged: Content, later: &Content) -> Content {
    let mut merged = merge_content(merged, later);
    set_file_defaults(&mut merged);
    merged
}

/// Like `merge_one_more`, for content that is yet to be merged over a pool's.
pub(super) fn merge_content(mut merged: Content, later: &Content) -> Content {
    merge_into(&mut merged, &[later]);
    merged
}

fn merge_into(merged: &mut Content, later: &[&Content]) {
    let configs: Vec<_> = later.iter().map(|content| &content.ignition).collect();
    merged.ignition.merge_all_unchecked(&configs);
    for content in later {
        merge_all_but_ignition(merged, content);
    }
}

fn merge_all_but_ignition(merged: &mut Content, later: &Content) {
    let Content {
        ignition: _,
        os,
        absent,
        unit_states,
        reboot,
    } = later;
    merge_os(&mut merged.os, os);
    merged.absent.extend(absent.clone());
    merged.unit_states.extend(unit_states.clone());
    merged.reboot.required |= reboot.required;
    merged.reboot.reasons.extend_from_slice(&reboot.reasons);
    merged.reboot.entries.extend(reboot.entries.iter().cloned());
}

fn merge_os(merged: &mut Os, later: &Os) {
    let Os {
        kernel_arguments,
        extensions,
        fips,
        kernel_type,
        image,
        extensions_image,
    } = later;
    merged.kernel_arguments.extend_from_slice(kernel_arguments);
    merged.extensions.extend_from_slice(extensions);
    merged.fips |= fips;
    // Tools write `default` where they mean "no opinion", so it does not undo an earlier choice.
    if *kernel_type != KernelType::Default {
        merged.kernel_type = *kernel_type;
    }
    if image.is_some() {
        merged.image = image.clone();
    }
    if extensions_image.is_some() {
        merged.extensions_image = extensions_image.clone();
    }
}

/// Sets `overwrite` on each file that has contents and does not say. People expect a managed file
/// to replace the image's, where Ignition would stop the boot instead.
///
/// A file that is made from a secret, and has no mode, is for its owner alone.
fn set_file_defaults(merged: &mut Content) {
    for file in merged.ignition.files_mut() {
        let has_source = file
            .contents
            .as_ref()
            .is_some_and(|contents| contents.source.is_some());
        if has_source && file.overwrite.is_none() {
            file.overwrite = Some(true);
        }
        if file.mode.is_none() && secret::is_in_file(file) {
            file.mode = Some(0o600);
        }
    }
}

/// Returns each config's content, with no trace of the files and units that a later config sets.
fn without_replaced_entries(configs: &[&Config]) -> Vec<Content> {
    let mut entries = HashSet::new();
    let mut paths = HashSet::new();
    let mut units = HashSet::new();
    let mut contents = Vec::new();
    for config in configs.iter().rev() {
        let mut content = config.content.clone();
        let reboot_entries = &mut content.reboot.entries;
        reboot_entries.retain(|entry| !entries.contains(entry));
        content.absent.retain(|path, _| !paths.contains(path));
        content.unit_states.retain(|name, _| !units.contains(name));
        let ignition = &mut content.ignition;
        ignition
            .files_mut()
            .retain(|file| !paths.contains(&file.path));
        ignition
            .units_mut()
            .retain(|unit| !units.contains(&unit.name));
        contents.push(content);

        for (entry, _) in &config.entries {
            entries.insert(entry);
            match entry {
                Entry::Path(path) => _ = paths.insert(path),
                Entry::Unit(name) => _ = units.insert(name),
                _ => {}
            }
        }
    }
    contents.reverse();
    contents
}
