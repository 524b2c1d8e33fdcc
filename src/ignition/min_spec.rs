//! Works out the oldest spec that can express each part of a config.
//!
//! A value that has no effect, such as `resize: false`, requires no particular spec.

use super::config::{ResourceRole, non_empty, verification_hash};
use super::schema::{Clevis, Filesystem, Luks, Partition, Passwd, Proxy, Resource, Storage};
use super::{Config, Spec, list, url};
use crate::document::{FieldPath, Report};

/// The setuid, setgid and sticky bits.
const SPECIAL_MODE_BITS: i64 = 0o7000;

/// The value at `path` can be expressed only in `spec` or a newer one.
pub(super) struct SpecRequirement {
    pub path: FieldPath,
    pub spec: Spec,
}

impl Config {
    /// Returns a requirement for each value that spec 2.2 cannot express.
    pub(super) fn spec_requirements(&self) -> Vec<SpecRequirement> {
        let mut collector = Collector::default();
        // This report gets no findings. It only keeps track of the current path.
        let at = &mut Report::default();
        self.for_each_resource(at, |at, resource, role| {
            collector.resource(at, resource, role)
        });
        if let Some(proxy) = &self.schema.ignition.proxy {
            collector.proxy(at, proxy);
        }
        at.field("storage", &self.schema.storage, |at, storage| {
            collector.storage(at, storage)
        });
        if self.source_spec >= Spec::V3_6 {
            for path in self.special_mode_fields() {
                let spec = Spec::V3_6;
                collector.requirements.push(SpecRequirement { path, spec });
            }
        }
        at.field("passwd", &self.schema.passwd, |at, passwd| {
            collector.passwd(at, passwd)
        });
        let (wanted, unwanted) = self.kernel_arguments();
        if !wanted.is_empty() || !unwanted.is_empty() {
            collector.require(at, "kernelArguments", Spec::V3_3);
        }
        collector.requirements
    }

    /// Reports the values that need a newer spec than the one that the config was written in.
    pub(super) fn check_values_fit_source_spec(&self, report: &mut Report) {
        let source_spec = self.source_spec;
        let here = report.here.clone();
        for SpecRequirement { path, spec } in self.spec_requirements() {
            if spec > source_spec.max(Spec::V3_0) {
                let message = format!("spec {source_spec} does not allow this value");
                let help = format!("raise the config's version to {spec}");
                let finding = report.error("", message, help);
                finding.path = here.join(&path.0);
            }
        }
        if source_spec >= Spec::V3_6 {
            return;
        }
        for path in self.special_mode_fields() {
            let message = format!(
                "Ignition drops the setuid, setgid and sticky bits \
                 of a config of spec {source_spec}"
            );
            let help = "raise the config's version to 3.6.0 (in Butane, fcos 1.7.0), \
                        or remove the bits";
            let finding = report.strict("", message, help);
            finding.path = here.join(&path.0);
        }
    }

    /// Returns the `mode` fields that have any of `SPECIAL_MODE_BITS`.
    fn special_mode_fields(&self) -> Vec<FieldPath> {
        let is_special = |mode: Option<i64>| mode.is_some_and(|mode| mode & SPECIAL_MODE_BITS != 0);
        let mut fields = Vec::new();
        for (index, file) in self.files().iter().enumerate() {
            if is_special(file.mode) {
                fields.push(FieldPath::new("storage.files").index(index).key("mode"));
            }
        }
        for (index, directory) in self.directories().iter().enumerate() {
            if is_special(directory.mode) {
                fields.push(
                    FieldPath::new("storage.directories")
                        .index(index)
                        .key("mode"),
                );
            }
        }
        fields
    }
}

/// Collects requirements. Each method looks at one part of a config, whose path is `at.here`.
#[derive(Default)]
struct Collector {
    requirements: Vec<SpecRequirement>,
}

impl Collector {
    fn require(&mut self, at: &Report, key: &'static str, spec: Spec) {
        let path = at.here.clone().key(key);
        self.requirements.push(SpecRequirement { path, spec });
    }

    fn resource(&mut self, at: &Report, resource: &Resource, role: ResourceRole) {
        let source = resource.source.as_deref().unwrap_or_default();
        if url::has_scheme(source, "gs") {
            self.require(at, "source", Spec::V3_2);
        }
        if url::has_scheme(source, "arn") {
            self.require(at, "source", Spec::V3_4);
        }
        if verification_hash(resource).is_some_and(|hash| hash.starts_with("sha256-")) {
            self.require(at, "verification.hash", Spec::V3_1);
        }
        if !list(&resource.http_headers).is_empty() {
            self.require(at, "httpHeaders", Spec::V3_1);
        }
        let is_config_or_ca = role.is_config() || role == ResourceRole::CaCertificate;
        if is_config_or_ca && non_empty(&resource.compression).is_some() {
            self.require(at, "compression", Spec::V3_1);
        }
    }

    fn proxy(&mut self, at: &Report, proxy: &Proxy) {
        if non_empty(&proxy.http_proxy).is_some()
            || non_empty(&proxy.https_proxy).is_some()
            || !list(&proxy.no_proxy).is_empty()
        {
            self.require(at, "ignition.proxy", Spec::V3_1);
        }
    }

    fn storage(&mut self, at: &mut Report, storage: &Storage) {
        at.each("disks", &storage.disks, |at, disk| {
            at.each("partitions", &disk.partitions, |at, partition| {
                self.partition(at, partition)
            });
        });
        at.each("filesystems", &storage.filesystems, |at, filesystem| {
            self.filesystem(at, filesystem)
        });
        at.each("luks", &storage.luks, |at, luks| self.luks(at, luks));
    }

    fn partition(&mut self, at: &Report, partition: &Partition) {
        // Spec 2.2 counts in sectors, whose size only the node knows.
        if partition.size_mib.is_some() {
            self.require(at, "sizeMiB", Spec::V3_0);
        }
        if partition.start_mib.is_some() {
            self.require(at, "startMiB", Spec::V3_0);
        }
        if partition.should_exist == Some(false) {
            self.require(at, "shouldExist", Spec::V3_0);
        }
        if partition.wipe_partition_entry == Some(true) {
            self.require(at, "wipePartitionEntry", Spec::V3_0);
        }
        if partition.resize == Some(true) {
            self.require(at, "resize", Spec::V3_2);
        }
    }

    fn filesystem(&mut self, at: &Report, filesystem: &Filesystem) {
        let format = non_empty(&filesystem.format);
        if format.is_none() {
            self.require(at, "format", Spec::V3_0);
        }
        if !list(&filesystem.mount_options).is_empty() {
            self.require(at, "mountOptions", Spec::V3_1);
        }
        if format == Some("none") {
            self.require(at, "format", Spec::V3_3);
        }
    }

    fn luks(&mut self, at: &mut Report, luks: &Luks) {
        self.require(at, "", Spec::V3_2);
        if luks.discard == Some(true) {
            self.require(at, "discard", Spec::V3_4);
        }
        if !list(&luks.open_options).is_empty() {
            self.require(at, "openOptions", Spec::V3_4);
        }
        if let Some(cex) = &luks.cex
            && cex.enabled == Some(true)
        {
            self.require(at, "cex", Spec::V3_5);
        }
        at.field("clevis", &luks.clevis, |at, clevis| self.clevis(at, clevis));
    }

    fn clevis(&mut self, at: &mut Report, clevis: &Clevis) {
        at.each("tang", &clevis.tang, |at, tang| {
            if non_empty(&tang.advertisement).is_some() {
                self.require(at, "advertisement", Spec::V3_4);
            }
        });
        if let Some(custom) = &clevis.custom
            && let Some(pin) = non_empty(&custom.pin)
            && !["tpm2", "tang", "sss"].contains(&pin)
        {
            self.require(at, "custom.pin", Spec::V3_6);
        }
    }

    fn passwd(&mut self, at: &mut Report, passwd: &Passwd) {
        at.each("users", &passwd.users, |at, user| {
            if user.should_exist == Some(false) {
                self.require(at, "shouldExist", Spec::V3_2);
            }
        });
        at.each("groups", &passwd.groups, |at, group| {
            if group.should_exist == Some(false) {
                self.require(at, "shouldExist", Spec::V3_2);
            }
        });
    }
}
