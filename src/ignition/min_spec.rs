//! Which spec each part of a config needs. A value that asks for nothing, as `resize: false`, needs none.

use super::config::{Role, filled};
use super::schema::{Luks, Resource, Storage};
use super::{Config, Spec, list, url};
use crate::document::{FieldPath, Report};

pub(super) struct Need {
    pub path: FieldPath,
    pub spec: Spec,
}

#[derive(Default)]
struct Needs(Vec<Need>);

impl Needs {
    fn note(&mut self, applies: bool, at: &Report, key: &'static str, spec: Spec) {
        if applies {
            self.0.push(Need {
                path: at.here.clone().key(key),
                spec,
            });
        }
    }
}

impl Config {
    pub(super) fn needs(&self) -> Vec<Need> {
        let mut needs = Needs::default();
        let at = &mut Report::default();
        self.each_resource(at, |at, resource, role| {
            of_resource(resource, role, at, &mut needs)
        });
        if let Some(proxy) = &self.schema.ignition.proxy {
            let is_set = filled(&proxy.http_proxy)
                .or(filled(&proxy.https_proxy))
                .is_some();
            needs.note(
                is_set || !list(&proxy.no_proxy).is_empty(),
                at,
                "ignition.proxy",
                Spec::V3_1,
            );
        }
        at.field("storage", &self.schema.storage, |at, storage| {
            of_storage(storage, at, &mut needs)
        });
        if self.written >= Spec::V3_6 {
            needs.0.extend(self.special_modes().map(|path| Need {
                path,
                spec: Spec::V3_6,
            }));
        }
        at.field("passwd", &self.schema.passwd, |at, passwd| {
            let mut removal = |at: &Report, exists| {
                needs.note(exists == Some(false), at, "shouldExist", Spec::V3_2)
            };
            at.each("users", &passwd.users, |at, user| {
                removal(at, user.should_exist)
            });
            at.each("groups", &passwd.groups, |at, group| {
                removal(at, group.should_exist)
            });
        });
        if let Some(arguments) = &self.schema.kernel_arguments {
            let is_set = !list(&arguments.should_exist).is_empty()
                || !list(&arguments.should_not_exist).is_empty();
            needs.note(is_set, at, "kernelArguments", Spec::V3_3);
        }
        needs.0
    }

    /// Refuses values that the config's own version does not have.
    pub(super) fn refuse_later_values(&self, report: &mut Report) {
        let written = self.written;
        let here = report.here.clone();
        for Need { path, spec } in self
            .needs()
            .into_iter()
            .filter(|need| need.spec > written.max(Spec::V3_0))
        {
            let message = format!("spec {written} does not allow this value");
            report
                .error("", message, format!("raise the config's version to {spec}"))
                .path = here.join(&path.0);
        }
        for path in self.special_modes().filter(|_| written < Spec::V3_6) {
            let message = format!(
                "Ignition drops the setuid, setgid and sticky bits of a config of spec {written}"
            );
            report
                .strict("", message, "raise the config's version to 3.6.0 (in Butane, fcos 1.7.0), or remove the bits")
                .path = here.join(&path.0);
        }
    }

    fn special_modes(&self) -> impl Iterator<Item = FieldPath> {
        let files = self
            .files()
            .iter()
            .map(|file| ("storage.files", file.mode))
            .enumerate();
        let directories = self
            .directories()
            .iter()
            .map(|directory| ("storage.directories", directory.mode))
            .enumerate();
        let special = files
            .chain(directories)
            .filter(|(_, (_, mode))| mode.is_some_and(|mode| mode & 0o7000 != 0));
        special.map(|(index, (entries, _))| FieldPath::of(entries).index(index).key("mode"))
    }
}

fn of_resource(resource: &Resource, role: Role, at: &Report, needs: &mut Needs) {
    let source = resource.source.as_deref().unwrap_or_default();
    let hash = resource
        .verification
        .as_ref()
        .and_then(|verification| verification.hash.as_deref());
    let is_reference = matches!(role, Role::Merged | Role::Authority | Role::Replacement);
    needs.note(url::has_scheme(source, "gs"), at, "source", Spec::V3_2);
    needs.note(url::has_scheme(source, "arn"), at, "source", Spec::V3_4);
    needs.note(
        hash.is_some_and(|hash| hash.starts_with("sha256-")),
        at,
        "verification.hash",
        Spec::V3_1,
    );
    needs.note(
        !list(&resource.http_headers).is_empty(),
        at,
        "httpHeaders",
        Spec::V3_1,
    );
    needs.note(
        is_reference && filled(&resource.compression).is_some(),
        at,
        "compression",
        Spec::V3_1,
    );
}

fn of_storage(storage: &Storage, at: &mut Report, needs: &mut Needs) {
    at.each("disks", &storage.disks, |at, disk| {
        at.each("partitions", &disk.partitions, |at, partition| {
            // Spec 2.2 counts in sectors, whose size only the machine knows.
            needs.note(partition.size_mib.is_some(), at, "sizeMiB", Spec::V3_0);
            needs.note(partition.start_mib.is_some(), at, "startMiB", Spec::V3_0);
            needs.note(
                partition.should_exist == Some(false),
                at,
                "shouldExist",
                Spec::V3_0,
            );
            needs.note(
                partition.wipe_partition_entry == Some(true),
                at,
                "wipePartitionEntry",
                Spec::V3_0,
            );
            needs.note(partition.resize == Some(true), at, "resize", Spec::V3_2);
        });
    });
    at.each("filesystems", &storage.filesystems, |at, filesystem| {
        needs.note(
            filled(&filesystem.format).is_none(),
            at,
            "format",
            Spec::V3_0,
        );
        needs.note(
            !list(&filesystem.mount_options).is_empty(),
            at,
            "mountOptions",
            Spec::V3_1,
        );
        needs.note(
            filled(&filesystem.format) == Some("none"),
            at,
            "format",
            Spec::V3_3,
        );
    });
    at.each("luks", &storage.luks, |at, luks| of_luks(luks, at, needs));
}

fn of_luks(luks: &Luks, at: &mut Report, needs: &mut Needs) {
    needs.note(true, at, "", Spec::V3_2);
    needs.note(luks.discard == Some(true), at, "discard", Spec::V3_4);
    needs.note(
        !list(&luks.open_options).is_empty(),
        at,
        "openOptions",
        Spec::V3_4,
    );
    needs.note(
        luks.cex
            .as_ref()
            .is_some_and(|cex| cex.enabled == Some(true)),
        at,
        "cex",
        Spec::V3_5,
    );
    at.field("clevis", &luks.clevis, |at, clevis| {
        at.each("tang", &clevis.tang, |at, tang| {
            needs.note(
                filled(&tang.advertisement).is_some(),
                at,
                "advertisement",
                Spec::V3_4,
            );
        });
        let pin = clevis
            .custom
            .as_ref()
            .and_then(|custom| filled(&custom.pin));
        needs.note(
            pin.is_some_and(|pin| !["tpm2", "tang", "sss"].contains(&pin)),
            at,
            "custom.pin",
            Spec::V3_6,
        );
    });
}
