//! What only a boot changes: kernel arguments, the image, the kernel and extensions.
//!
//! The commands are worked out from what is booted, so a machine that has it all already gets none.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::grub;
use super::prepare::Unreconcilable;
use crate::agent::os::deployments::{self, Deployment, Deployments, Manager};
use crate::agent::os::{Root, command};
use crate::agent::state::{Staging, SystemChanges};
use crate::ignition::{Entry, sha256};
use crate::model::KernelType;
use crate::plan::declared::System;

pub(crate) const ZINCATI: &str = "/etc/zincati/config.d/90-pilotlight.toml";
const ZINCATI_OFF: &str =
    "# Written by pilotlight, since the pool names its own image.\n[updates]\nenabled = false\n";

const STOCK_KERNEL: [&str; 5] = [
    "kernel",
    "kernel-core",
    "kernel-modules",
    "kernel-modules-core",
    "kernel-modules-extra",
];
/// The first package of each tells that it is booted.
const KERNELS: [(KernelType, &[&str]); 2] = [
    (
        KernelType::Realtime,
        &[
            "kernel-rt-core",
            "kernel-rt-modules",
            "kernel-rt-modules-extra",
        ],
    ),
    (
        KernelType::LargePages,
        &[
            "kernel-64k-core",
            "kernel-64k-modules",
            "kernel-64k-modules-core",
            "kernel-64k-modules-extra",
        ],
    ),
];
/// Any other extension is the package of its name.
const EXTENSIONS: [(&str, &[&str]); 5] = [
    ("kerberos", &["krb5-workstation", "libkadm5"]),
    ("kernel-devel", &["kernel-devel", "kernel-headers"]),
    ("sandboxed-containers", &["kata-containers"]),
    (
        "ipsec",
        &[
            "NetworkManager-libreswan",
            "libreswan",
            "openvswitch3.5-ipsec",
        ],
    ),
    ("two-node-ha", &["pacemaker", "pcs", "fence-agents-all"]),
];

#[derive(Default)]
pub(crate) struct SystemPlan {
    pub changes: SystemChanges,
    pub staging: Option<Staging>,
    /// The settings that the next boot changes.
    pub settings: Vec<&'static str>,
    pub notes: Vec<String>,
}

/// The files that follow from the settings.
pub(crate) fn files(root: &Root, wanted: &System) -> Result<Vec<(Entry, &'static str, String)>> {
    let setting = |name: &str| Entry::Setting(name.to_owned());
    Ok(if root.is_ostree() {
        // Red Hat's own systems have no Zincati, and a node that is taken over there must not be written to.
        let has_zincati = !matches!(
            root.os_release("ID").as_deref(),
            Some("rhcos" | "scos" | "rhel" | "centos")
        );
        Vec::from_iter(
            wanted
                .image
                .as_ref()
                .filter(|_| has_zincati)
                .map(|_| (setting("osImageURL"), ZINCATI, ZINCATI_OFF.to_owned())),
        )
    } else if grub::is_used(root) && !root.is_live() {
        let text = grub::drop_in(wanted).map_err(|error| Unreconcilable(error.to_string()))?;
        Vec::from_iter(text.map(|text| (setting("kernelArguments"), grub::DROP_IN, text)))
    } else {
        Vec::new()
    })
}

/// The kernel, and GRUB before it, move quotes about.
fn bare(argument: &str) -> String {
    argument.replace('"', "")
}

pub(crate) fn among(arguments: &[String], argument: &str) -> bool {
    arguments.iter().any(|each| bare(each) == bare(argument))
}

/// Tells one boot configuration from another.
pub(crate) fn identity(root: &Root, deployments: Option<&Deployments>) -> Option<String> {
    deployments
        .map(|it| it.booted.id.clone())
        .or_else(|| Some(sha256(root.text("/proc/cmdline")?.as_bytes())))
}

pub(crate) fn extension_packages(wanted: &System) -> BTreeSet<String> {
    let packages = |name: &String| {
        let known = EXTENSIONS.iter().find(|(known, _)| known == name);
        known.map_or_else(
            || vec![name.clone()],
            |(_, packages)| packages.iter().map(|it| (*it).to_owned()).collect(),
        )
    };
    wanted.extensions.iter().flat_map(packages).collect()
}

pub(crate) fn kernel_packages(kernel: KernelType) -> &'static [&'static str] {
    KERNELS
        .iter()
        .find(|(each, _)| *each == kernel)
        .map_or(&[], |(_, packages)| packages)
}

/// What the booted system lacks of the settings.
pub(crate) fn unmet(root: &Root, wanted: &System, booted: Option<&Deployment>) -> Vec<String> {
    let mut unmet = Vec::new();
    if let Some(line) = root.kernel_arguments().filter(|_| !root.is_live()) {
        let say = |verb, argument: &String| {
            format!(
                "the kernel was booted {verb} {}",
                Entry::KernelArgument(argument.clone())
            )
        };
        unmet.extend(
            wanted
                .kernel_arguments
                .iter()
                .filter(|it| !among(&line, it))
                .map(|it| say("without the", it)),
        );
        unmet.extend(
            wanted
                .unwanted_arguments
                .iter()
                .filter(|it| among(&line, it))
                .map(|it| say("with the", it)),
        );
    }
    if let Some(booted) = booted {
        unmet.extend(
            wanted
                .image
                .iter()
                .filter(|image| !booted.runs(image))
                .map(|image| format!("the booted image is not {image}")),
        );
        let mut packages = extension_packages(wanted);
        packages.extend(
            kernel_packages(wanted.kernel_type)
                .iter()
                .map(|it| (*it).to_owned()),
        );
        unmet.extend(
            packages
                .difference(&booted.packages)
                .map(|package| format!("the booted deployment lacks the package {package}")),
        );
    }
    unmet
}

/// `deployments` are those of an ostree machine that is not live, or why they cannot be had.
pub(crate) fn plan(
    root: &Root,
    wanted: &System,
    held: &SystemChanges,
    deployments: Option<Result<Deployments>>,
) -> Result<SystemPlan> {
    if wanted.fips && !root.is_in_fips_mode() {
        return Err(Unreconcilable(
            "the config sets fips, and the kernel does not run in FIPS mode; only provisioning turns that on".into(),
        )
        .into());
    }
    if let Some(both) = wanted
        .kernel_arguments
        .iter()
        .find(|it| among(&wanted.unwanted_arguments, it))
    {
        return Err(Unreconcilable(format!(
            "the {} is both asked for and in shouldNotExist",
            Entry::KernelArgument(both.clone())
        ))
        .into());
    }
    let mut plan = SystemPlan {
        changes: held.clone(),
        ..SystemPlan::default()
    };
    let (delete, append) = arguments(root, wanted, &mut plan.changes);
    let has_arguments = !delete.is_empty() || !append.is_empty();
    let beyond = [
        ("osImageURL", wanted.image.is_some()),
        ("kernelType", wanted.kernel_type != KernelType::Default),
        ("extensions", !wanted.extensions.is_empty()),
    ];
    let beyond: Vec<&str> = beyond
        .into_iter()
        .filter_map(|(name, is_set)| is_set.then_some(name))
        .collect();
    plan.settings
        .extend(has_arguments.then_some("kernelArguments"));
    if root.is_live() {
        let passed_over = [plan.settings, beyond].concat().join(", ");
        let note = format!(
            "a live system takes {passed_over} only from its network boot, so that is left as it is"
        );
        let notes = Vec::from_iter((!passed_over.is_empty()).then_some(note));
        return Ok(SystemPlan {
            changes: held.clone(),
            notes,
            ..SystemPlan::default()
        });
    }
    let cannot = |what: &str, why: &str| {
        Err(Unreconcilable(format!("this machine cannot take {what}: {why}")).into())
    };
    match deployments {
        Some(_)
            if !has_arguments
                && beyond.is_empty()
                && held.origin.is_none()
                && held.packages.is_empty() => {}
        Some(deployments) => {
            let deployments = deployments?;
            let (commands, reverse_commands) = match deployments.manager {
                Manager::RpmOstree => {
                    by_rpm_ostree(wanted, &deployments.booted, &delete, &append, &mut plan)?
                }
                Manager::Bootc => by_bootc(root, wanted, &deployments.booted, held, &mut plan)?,
            };
            let from = Some(deployments.booted.id);
            plan.staging = (!plan.settings.is_empty()).then(|| Staging {
                commands,
                reverse_commands,
                from,
                ..Staging::default()
            });
        }
        None if !beyond.is_empty() => {
            return cannot(
                &beyond.join(", "),
                "that needs a system booted by ostree, with rpm-ostree or bootc",
            );
        }
        None if has_arguments && !grub::is_used(root) => {
            return cannot("kernelArguments", "it has neither ostree nor Debian's GRUB");
        }
        None => {}
    }
    Ok(plan)
}

/// Gives those to delete and those to append. Ours are kept together and in order, since that can matter.
fn arguments(
    root: &Root,
    wanted: &System,
    changes: &mut SystemChanges,
) -> (Vec<String>, Vec<String>) {
    let Some(line) = root.kernel_arguments() else {
        // With no kernel to ask, the last config stands for it.
        let new = (
            wanted.kernel_arguments.clone(),
            wanted.unwanted_arguments.clone(),
        );
        let old = (
            std::mem::replace(&mut changes.added_arguments, new.0.clone()),
            std::mem::replace(&mut changes.removed_arguments, new.1.clone()),
        );
        return if old == new {
            Default::default()
        } else {
            ([old.0, new.1].concat(), [old.1, new.0].concat())
        };
    };
    let mut base = line.clone();
    let mut ours = Vec::new();
    for argument in &changes.added_arguments {
        if let Some(place) = base.iter().rposition(|each| bare(each) == bare(argument)) {
            base.remove(place);
            ours.push(argument.clone());
        }
    }
    let mut delete: Vec<String> = base
        .iter()
        .filter(|it| among(&wanted.unwanted_arguments, it))
        .cloned()
        .collect();
    let taken = changes
        .removed_arguments
        .iter()
        .filter(|it| !among(&base, it))
        .cloned();
    let (still_removed, mut append): (Vec<_>, Vec<_>) =
        taken.partition(|it| among(&wanted.unwanted_arguments, it));
    base.extend(append.iter().cloned());
    changes.removed_arguments = [still_removed, delete.clone()].concat();
    // Among arguments of one name the last counts, as with `console`. So the machine's own do only if they end the same.
    let namesakes = |all: &[String], of: &str| {
        Vec::from_iter(
            all.iter()
                .map(|it| bare(it))
                .filter(|it| it.split('=').next() == bare(of).split('=').next()),
        )
    };
    // What is ours stays ours: a second copy may be coreos-installer's, which lasts for one boot.
    let is_there = |argument: &str| {
        let wanted = namesakes(&wanted.kernel_arguments, argument);
        namesakes(&base, argument).ends_with(&wanted) && namesakes(&ours, argument) != wanted
    };
    changes.added_arguments = wanted
        .kernel_arguments
        .iter()
        .filter(|it| !is_there(it))
        .cloned()
        .collect();
    if ours != changes.added_arguments {
        delete.extend(ours);
        append.extend(changes.added_arguments.iter().cloned());
    }
    (delete, append)
}

type Commands = Vec<Vec<String>>;

fn words(first: &[&str], rest: impl IntoIterator<Item = String>) -> Vec<String> {
    first
        .iter()
        .map(|word| (*word).to_owned())
        .chain(rest)
        .collect()
}

/// What to follow from the next boot on, if that changes. `spell` gives an image as the manager takes it.
fn new_origin(
    wanted: &System,
    booted: &Deployment,
    plan: &mut SystemPlan,
    spell: fn(&str) -> String,
) -> Option<String> {
    let origin = match &wanted.image {
        Some(image) if booted.runs(image) => None,
        Some(image) => {
            plan.changes.origin = plan.changes.origin.take().or(booted.origin.clone());
            Some(spell(image))
        }
        None => plan
            .changes
            .origin
            .take()
            .filter(|origin| Some(origin) != booted.origin.as_ref()),
    };
    origin.inspect(|_| plan.settings.push("osImageURL"))
}

fn by_rpm_ostree(
    wanted: &System,
    booted: &Deployment,
    delete: &[String],
    append: &[String],
    plan: &mut SystemPlan,
) -> Result<(Commands, Commands)> {
    let option =
        |name: &'static str| move |value: &dyn AsRef<str>| format!("--{name}={}", value.as_ref());
    let discard = words(&["rpm-ostree", "cleanup", "--pending"], []);
    let mut commands = vec![discard.clone()];
    let origin = new_origin(wanted, booted, plan, |image| {
        format!("ostree-unverified-registry:{image}")
    });

    let held = std::mem::take(&mut plan.changes.packages);
    let new_kernel = kernel_packages(wanted.kernel_type);
    let mut packages = extension_packages(wanted);
    let old_kernel = KERNELS
        .iter()
        .map(|(_, packages)| *packages)
        .find(|packages| booted.packages.contains(packages[0]));
    // A kernel that someone else swapped in stays, unless the config names another.
    let old_kernel = old_kernel
        .filter(|old| held.contains(old[0]) || !new_kernel.is_empty())
        .unwrap_or_default();
    let swaps = old_kernel != new_kernel;
    if wanted.kernel_type == KernelType::LargePages && std::env::consts::ARCH != "aarch64" {
        return Err(Unreconcilable(
            "this machine cannot take kernelType 64k-pages, which is for aarch64".into(),
        )
        .into());
    }
    plan.settings.extend(swaps.then_some("kernelType"));
    if !old_kernel.is_empty() && (swaps || origin.is_some()) {
        let reset = words(
            &["rpm-ostree", "override", "reset"],
            STOCK_KERNEL.map(str::to_owned),
        );
        commands.push(
            [
                reset,
                old_kernel
                    .iter()
                    .map(|it| option("uninstall")(it))
                    .collect(),
            ]
            .concat(),
        );
    }
    // Zincati is being turned off, but is the registered driver until it has restarted.
    commands.extend(origin.iter().map(|origin| {
        words(
            &["rpm-ostree", "rebase", "--experimental", "--bypass-driver"],
            [origin.clone()],
        )
    }));
    let edits = delete
        .iter()
        .map(|it| option("delete-if-present")(it))
        .chain(append.iter().map(|it| option("append")(it)));
    commands.extend(Some(words(&["rpm-ostree", "kargs"], edits)).filter(|words| words.len() > 2));
    if !new_kernel.is_empty() && (swaps || origin.is_some()) {
        let remove = words(
            &["rpm-ostree", "override", "remove"],
            STOCK_KERNEL.map(str::to_owned),
        );
        commands.push(
            [
                remove,
                new_kernel.iter().map(|it| option("install")(it)).collect(),
            ]
            .concat(),
        );
    }

    let is_kernel = |package: &str| {
        KERNELS
            .iter()
            .any(|(_, packages)| packages.contains(&package))
    };
    let uninstall: Vec<String> = held
        .iter()
        .filter(|it| !packages.contains(*it) && !is_kernel(it) && booted.packages.contains(*it))
        .cloned()
        .collect();
    let install: Vec<String> = packages.difference(&booted.packages).cloned().collect();
    if wanted.extensions_image.is_some() && (!install.is_empty() || swaps && !new_kernel.is_empty())
    {
        let remedy =
            "packages come from the machine's own repositories, so add one in /etc/yum.repos.d";
        return Err(Unreconcilable(format!(
            "this machine cannot take baseOSExtensionsContainerImage: {remedy}"
        ))
        .into());
    }
    plan.settings
        .extend((!install.is_empty() || !uninstall.is_empty()).then_some("extensions"));
    commands
        .extend((!uninstall.is_empty()).then(|| words(&["rpm-ostree", "uninstall"], uninstall)));
    commands.extend(
        (!install.is_empty())
            .then(|| words(&["rpm-ostree", "install", "--allow-inactive"], install)),
    );
    packages.extend(new_kernel.iter().map(|it| (*it).to_owned()));
    plan.changes.packages = packages
        .into_iter()
        .filter(|it| held.contains(it) || !booted.packages.contains(it))
        .collect();
    Ok((commands, vec![discard]))
}

fn by_bootc(
    root: &Root,
    wanted: &System,
    booted: &Deployment,
    held: &SystemChanges,
    plan: &mut SystemPlan,
) -> Result<(Commands, Commands)> {
    let cannot = |what: &str| {
        Unreconcilable(format!(
            "this machine cannot take {what}: it has only this bootc; build that into the image"
        ))
    };
    ensure!(
        wanted.kernel_type == KernelType::Default,
        cannot("kernelType")
    );
    ensure!(wanted.extensions.is_empty(), cannot("extensions"));
    // bootc cannot discard what it has staged, so going back stages what is booted.
    let mut commands = Vec::new();
    let mut reverse = Vec::new();
    let has_arguments = !plan.settings.is_empty();
    if let Some(origin) = new_origin(wanted, booted, plan, str::to_owned) {
        commands.push(words(&["bootc", "switch"], [origin]));
        reverse.extend(
            booted
                .origin
                .clone()
                .map(|origin| words(&["bootc", "switch"], [origin])),
        );
    }
    if has_arguments {
        ensure!(
            plan.changes.removed_arguments.is_empty() && deployments::bootc_sets_arguments(root),
            cannot("these kernelArguments")
        );
        let set = |arguments: &[String]| {
            let options =
                (!arguments.is_empty()).then(|| format!("--options={}", arguments.join(" ")));
            words(
                &[
                    "bootc",
                    "loader-entries",
                    "set-options-for-source",
                    "--source=pilotlight",
                ],
                options,
            )
        };
        commands.push(set(&plan.changes.added_arguments));
        reverse.push(set(&held.added_arguments));
    }
    Ok((commands, reverse))
}

/// What a Debian-style machine has to run once its drop-in has changed.
pub(crate) fn update_grub(root: &Root) -> Result<Staging> {
    command::find(root, grub::PROGRAM)?;
    let commands = vec![vec![grub::PROGRAM.to_owned()]];
    Ok(Staging {
        reverse_commands: commands.clone(),
        commands,
        from: identity(root, None),
        ..Staging::default()
    })
}
