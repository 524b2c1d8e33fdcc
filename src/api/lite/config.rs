//! MachineConfig.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::entries::{self, Entries, FileState};
use super::{GROUP, VERSION};
use crate::api::Kind;
use crate::api::meta::{self, ObjectParser, Parsed};
use crate::document::{Field as F, Level, Node, Report, Schema, quoted};
use crate::model::{Config, Strictness};

const FORBIDDEN_DIRECTORIES: [&str; 13] = [
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib/systemd",
    "/lib/systemd",
    "/etc/kubernetes",
    "/etc/cni",
    "/var/lib/kubelet",
    "/var/lib/etcd",
    "/proc",
    "/sys",
    "/dev",
];
const FORBIDDEN_UNITS: [&str; 6] = [
    "kubelet.service",
    "containerd.service",
    "docker.service",
    "cri-o.service",
    "crio.service",
    "etcd.service",
];

pub(crate) const DEFAULT_PRIORITY: i64 = 50;

pub(crate) const CONFIG: Kind = Kind {
    group: GROUP,
    version: VERSION,
    name: "MachineConfig",
    plural: "machineconfigs",
    short_names: &["mc"],
    about: "Files and units for the machines in the pools that select it.",
    shape: Schema::Object(&meta::manifest(&[
        F::new("priority", Schema::Range(0, 99999))
            .default("50")
            .about("Where configs overlap, the higher one wins."),
        entries::FILES,
        entries::SYSTEMD,
        entries::REBOOT.about("Whether a change to this config's entries needs a reboot."),
    ])),
    status: &[],
    columns: &[("Priority", "integer", ".spec.priority")],
};

#[derive(Default, Deserialize)]
struct ConfigSpec {
    priority: i64,
    #[serde(flatten)]
    entries: Entries,
}

pub(crate) fn read_config(node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Config> {
    let (mut reading, spec) = ObjectParser::start::<ConfigSpec>(&CONFIG, node, file);
    reading.check_name(Level::Warning);
    let is_identified = reading.is_identified();
    let (content, entries) = reading.report.within("spec", |report| {
        report.past_blanks(|report| {
            check_what_users_may_write(&spec.entries, report);
            spec.entries.to_model(report)
        })
    });
    let diagnostics = reading.diagnostics(|field| spec.entries.entry_at(field), Strictness::Strict);
    let object = Config {
        origin: reading.origin,
        labels: reading.labels,
        priority: spec.priority,
        content,
        entries,
    };
    Parsed {
        object,
        diagnostics,
        is_identified,
    }
}

pub(crate) fn check_what_users_may_write(entries: &Entries, report: &mut Report) {
    const HELP: &str = "remove it, or use OpenShift's dialect; Lite's leaves the system's binaries and Kubernetes alone";
    report.each("files", &entries.files, |report, file| {
        if let Some(directory) = FORBIDDEN_DIRECTORIES
            .iter()
            .find(|directory| Path::new(&file.path).starts_with(directory))
        {
            report.error(
                "path",
                format!("a config may not change anything in {directory}"),
                HELP,
            );
        }
        if file.state == FileState::Present && file.content.is_none() {
            report.error(
                "content",
                "`content` is missing",
                "for an empty file write `content: \"\"`; to delete one, `state: absent`",
            );
        }
    });
    report.within("systemd", |report| {
        report.each("units", &entries.systemd.units, |report, unit| {
            if FORBIDDEN_UNITS.contains(&unit.name.as_str()) {
                report.error(
                    "name",
                    format!("a config may not manage {}", quoted(&unit.name)),
                    HELP,
                );
            }
        });
    });
}
