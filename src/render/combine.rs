//! Folds the contents of configs into one, each over those before it.

use std::collections::HashSet;

use crate::ignition::Entry;
use crate::model::{Config, Content, KernelType, Os, Overlap};

pub(super) fn contents<'a>(configs: impl Iterator<Item = &'a Config>, overlap: Overlap) -> Content {
    let mut all = Content::default();
    for config in configs {
        if overlap == Overlap::Replaced {
            withdraw(&mut all, config);
        }
        absorb(&mut all, config);
    }
    finished(all)
}

/// One more config over a result, by Ignition's rules in either dialect.
pub(super) fn last(mut all: Content, config: &Config) -> Content {
    absorb(&mut all, config);
    finished(all)
}

fn absorb(all: &mut Content, config: &Config) {
    let Content {
        ignition,
        os: child,
        absent,
        unit_states,
        reboot,
    } = &config.content;
    all.ignition.absorb(ignition);
    os(&mut all.os, child);
    all.absent.extend(absent.clone());
    all.unit_states.extend(unit_states.clone());
    all.reboot.required |= reboot.required;
    all.reboot.reasons.extend_from_slice(&reboot.reasons);
    all.reboot.entries.extend(reboot.entries.iter().cloned());
}

fn finished(mut all: Content) -> Content {
    // People expect a managed file to replace the image's; Ignition would stop the boot instead.
    for file in all.ignition.files_mut() {
        if file
            .contents
            .as_ref()
            .is_some_and(|contents| contents.source.is_some())
        {
            file.overwrite.get_or_insert(true);
        }
    }
    all
}

/// Removes every trace of the files and units that `config` is about to set.
fn withdraw(all: &mut Content, config: &Config) {
    let mut paths = HashSet::new();
    let mut units = HashSet::new();
    for (entry, _) in &config.entries {
        all.reboot.entries.remove(entry);
        match entry {
            Entry::Path(path) => {
                all.absent.remove(path);
                paths.insert(path);
            }
            Entry::Unit(name) => {
                all.unit_states.remove(name);
                units.insert(name);
            }
            _ => {}
        }
    }
    all.ignition
        .files_mut()
        .retain(|file| !paths.contains(&file.path));
    all.ignition
        .units_mut()
        .retain(|unit| !units.contains(&unit.name));
}

fn os(all: &mut Os, child: &Os) {
    let Os {
        kernel_arguments,
        extensions,
        fips,
        kernel_type,
        image,
        extensions_image,
    } = child;
    all.kernel_arguments.extend_from_slice(kernel_arguments);
    all.extensions.extend_from_slice(extensions);
    all.fips |= fips;
    // Tools write `default` where they mean "no opinion", so it does not undo a choice.
    if *kernel_type != KernelType::Default {
        all.kernel_type = *kernel_type;
    }
    all.image = image.clone().or(all.image.take());
    all.extensions_image = extensions_image.clone().or(all.extensions_image.take());
}
