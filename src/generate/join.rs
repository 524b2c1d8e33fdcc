//! Generates a pool's join config: the kubelet, the container runtime, and what they need in order
//! to join a kubeadm cluster. It is an ordinary config, which merges before all others of the pool.
//!
//! Every byte here is part of a rendered name, so changing one reboots every node that has joined.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster_info::{CLUSTER_INFO_MAP, ClusterInfo, KUBELET_CONFIG_MAP};
use super::literal;
use crate::api::lite::as_stored;
use crate::boot::additions::selinux_relabel_line;
use crate::document::FieldPath;
use crate::ignition::schema::{File, Resource, Unit, Verification};
use crate::ignition::{self, inline};
use crate::model::base::{
    BOOTC_TIMER_DROP_IN, BOOTSTRAP_KUBECONFIG, CA_CERTIFICATE, CNI_ARCHIVE, CNI_DROP_IN,
    CNI_SCRIPT, CNI_SOURCE, CONTAINERD, CONTAINERD_DROP_IN, CONTAINERD_SCRIPT, CRIO,
    DOWNLOAD_SCRIPT, KUBELET, KUBELET_ALIAS, KUBELET_CONFIG, KUBELET_DROP_IN, KUBELET_SOURCE,
    KUBELET_UNIT, KUBELET_UNIT_FILE, LOCKSMITH_DROP_IN, MODULES, NEVER_START, NO_ZRAM, SYSCTLS,
    ZINCATI, ZRAM_CONFIG,
};
use crate::model::{
    Config, Content, Diagnostic, DialectRules, Download, Join, Labels, Origin, Policy, Runtime,
};

/// The field of a PoolPolicy that diagnostics about the join config point to.
const JOIN_FIELD: &str = "spec.join";

const KERNEL_SETTINGS: &str = "net.ipv4.ip_forward = 1\n\
                               net.bridge.bridge-nf-call-iptables = 1\n\
                               net.bridge.bridge-nf-call-ip6tables = 1\n";

/// The `resolv.conf` for pods. Where systemd-resolved runs, this links to its list of upstream
/// servers, since pods cannot reach the stub resolver that `/etc/resolv.conf` names.
const POD_RESOLV_CONF: &str = "/run/pilotlight-resolv.conf";

/// Where containerd and CRI-O look for CNI plugins.
const CNI_DIRECTORY: &str = "/opt/cni/bin";
/// The config that Flatcar's containerd comes with.
const FLATCAR_CONTAINERD: &str = "/usr/share/containerd/config.toml";
/// The config that containerd reads. It is made from ours at each start.
const CONTAINERD_IN_USE: &str = "/run/pilotlight-containerd.toml";

/// The path and the text of a generated file.
type TextFile = (&'static str, String);

/// Generates the join config of the policy's pool. Fails if one of kubeadm's ConfigMaps is missing
/// from `cluster_info`, is unusable, or has copies that differ.
pub(crate) fn generate(
    policy: &Policy,
    join: &Join,
    cluster_info: &[&ClusterInfo],
    rules: &DialectRules,
) -> Result<Arc<Config>, Diagnostic> {
    let mut ca_copies = Vec::new();
    let mut kubelet_copies = Vec::new();
    for info in cluster_info {
        match info {
            ClusterInfo::CaCertificate(pem) => ca_copies.push(pem.as_ref()),
            ClusterInfo::Kubelet(config) => kubelet_copies.push(config.as_ref()),
            ClusterInfo::Token(..) | ClusterInfo::Unknown => {}
        }
    }
    let has_no_copies = ca_copies.is_empty() && kubelet_copies.is_empty();
    let ignition = if has_no_copies && cluster_info.contains(&&ClusterInfo::Unknown) {
        let mut ignition = build_ignition(join, "", &json!({}), rules);
        // The checks of the kubelet's settings would take a made-up file for the cluster's.
        ignition
            .files_mut()
            .retain(|file| file.path != KUBELET_CONFIG);
        ignition
    } else {
        let ca =
            agreed_value(&ca_copies).ok_or_else(|| missing_config_map(policy, CLUSTER_INFO_MAP))?;
        let kubelet = agreed_value(&kubelet_copies)
            .ok_or_else(|| missing_config_map(policy, KUBELET_CONFIG_MAP))?;
        build_ignition(join, ca, kubelet, rules)
    };
    let mut entries = Vec::new();
    for (entry, _) in ignition.entries() {
        entries.push((entry, FieldPath::new(JOIN_FIELD)));
    }
    let mut content = Content {
        ignition,
        ..Content::default()
    };
    if !rules.supports_ignition {
        let reboot_reason = "the kubelet and its runtime read these at their start";
        content = as_stored(&content, reboot_reason);
    }
    let origin = Origin {
        name: format!("00-{}-join", policy.origin.name),
        ..policy.origin.clone()
    };
    Ok(Arc::new(Config {
        origin,
        labels: Labels::new(),
        priority: 0,
        content,
        entries,
        ..Config::default()
    }))
}

/// Whether a join config was generated from the cluster's ConfigMaps.
pub(crate) fn has_cluster_info(config: &Config) -> bool {
    let files = config.content.ignition.files();
    files.iter().any(|file| file.path == KUBELET_CONFIG)
}

/// Returns the value of the copies, if there are any and all have the same one.
fn agreed_value<'a, T: PartialEq>(copies: &[Option<&'a T>]) -> Option<&'a T> {
    let (first, others) = copies.split_first()?;
    if others.iter().any(|other| other != first) {
        return None;
    }
    *first
}

fn missing_config_map(policy: &Policy, (namespace, name): (&str, &str)) -> Diagnostic {
    let message = format!("`join` needs the ConfigMap {namespace}/{name}, as kubeadm writes it");
    let is_in_cluster = policy.origin.file.is_none();
    let help = if is_in_cluster {
        "kubeadm makes it; does the cluster have it, and may the controller watch it?".to_owned()
    } else {
        let command = format!("kubectl -n {namespace} get configmap {name} -o yaml");
        format!("put one copy among the manifests: {command}")
    };
    Diagnostic::error(message, help).at(policy.origin.location(&FieldPath::new(JOIN_FIELD)))
}

fn build_ignition(
    join: &Join,
    ca_pem: &str,
    kubelet: &Value,
    rules: &DialectRules,
) -> ignition::Config {
    let mut text_files: Vec<TextFile> = vec![
        (CA_CERTIFICATE, ca_pem.to_owned()),
        (
            KUBELET_CONFIG,
            kubelet_config(kubelet.clone(), join.runtime),
        ),
        (MODULES, "overlay\nbr_netfilter\n".to_owned()),
        (SYSCTLS, KERNEL_SETTINGS.to_owned()),
        (ZINCATI, "[updates]\nenabled = false\n".to_owned()),
        (LOCKSMITH_DROP_IN, NEVER_START.to_owned()),
        (BOOTC_TIMER_DROP_IN, NEVER_START.to_owned()),
    ];
    let uses_systemd_cgroups = kubelet["cgroupDriver"] == "systemd";
    text_files.extend(match join.runtime {
        Runtime::Crio => crio_files(uses_systemd_cgroups),
        Runtime::Containerd => containerd_files(uses_systemd_cgroups),
    });

    if kubelet["failSwapOn"] != false {
        text_files.push((ZRAM_CONFIG, NO_ZRAM.to_owned()));
    }
    let restore_command = format!("[Service]\nExecStart=\n{}", kubelet_command(join));
    text_files.push((KUBELET_DROP_IN, restore_command));
    if join.cni_plugins.is_some() {
        text_files.push((CNI_DROP_IN, cni_drop_in(rules)));
        text_files.push((CNI_SCRIPT, include_str!("unpack-cni-plugins.sh").to_owned()));
    }

    let mut ignition = ignition::Config::default();
    let mut unit = Unit::new(KUBELET_UNIT.to_owned());
    unit.enabled = Some(true);
    let remote_files = remote_files(join);
    if rules.supports_ignition {
        unit.contents = Some(kubelet_unit(join, rules));
        for file in &remote_files {
            ignition.files_mut().push(file.to_ignition());
        }
    } else {
        // This dialect has only text files. So the unit is a file, and a script does the downloads.
        text_files.push((KUBELET_UNIT_FILE, kubelet_unit(join, rules)));
        for file in &remote_files {
            let Download { source, hash } = file.download;
            text_files.push((file.source_path, format!("{hash}\n{source}\n")));
        }
        if !remote_files.is_empty() {
            text_files.push((DOWNLOAD_SCRIPT, include_str!("download.sh").to_owned()));
        }
    }
    for (path, text) in &text_files {
        ignition
            .files_mut()
            .push(inline::text_file(path, 0o644, text));
    }
    ignition.units_mut().push(unit);
    ignition
}

/// Adapts the cluster's KubeletConfiguration to our machines. It is written in one fixed form, so
/// that a new comment or order of keys in the ConfigMap changes nothing.
fn kubelet_config(mut config: Value, runtime: Runtime) -> String {
    config["containerRuntimeEndpoint"] = json!(match runtime {
        Runtime::Containerd => "unix:///run/containerd/containerd.sock",
        Runtime::Crio => "unix:///run/crio/crio.sock",
    });
    if !config["authentication"].is_object() {
        config["authentication"] = json!({});
    }
    // kubeadm writes the path that the CA has on the control plane.
    config["authentication"]["x509"] = json!({"clientCAFile": CA_CERTIFICATE});
    // The default directory is below /usr, which is read-only.
    if config["volumePluginDir"].as_str().is_none_or(str::is_empty) {
        config["volumePluginDir"] = json!("/var/lib/kubelet/volumeplugins");
    }
    if config["resolvConf"].is_null() {
        config["resolvConf"] = json!(POD_RESOLV_CONF);
    }
    literal(config)
}

fn crio_files(uses_systemd_cgroups: bool) -> Vec<TextFile> {
    let cgroup_settings = if uses_systemd_cgroups {
        "cgroup_manager = \"systemd\"\nconmon_cgroup = \"system.slice\"\n"
    } else {
        "cgroup_manager = \"cgroupfs\"\nconmon_cgroup = \"pod\"\n"
    };
    vec![(CRIO, format!("[crio.runtime]\n{cgroup_settings}"))]
}

fn containerd_files(uses_systemd_cgroups: bool) -> Vec<TextFile> {
    // containerd 2 still reads version 2. A table for runc replaces its defaults, so the runtime's
    // type is given too.
    let cri = r#"plugins."io.containerd.grpc.v1.cri""#;
    let config = format!(
        "version = 2\n\
         oom_score = -999\n\
         \n\
         [{cri}]\n\
         # The next line takes effect where the OS's own config has it.\n\
         #enable_selinux = true\n\
         \n\
         [{cri}.containerd.runtimes.runc]\n\
         runtime_type = \"io.containerd.runc.v2\"\n\
         \n\
         [{cri}.containerd.runtimes.runc.options]\n\
         SystemdCgroup = {uses_systemd_cgroups}\n"
    );
    // Each OS keeps containerd's config at another path, and some turn the CRI off there.
    let drop_in = format!(
        "[Service]\n\
         ExecStartPre=/bin/sh {CONTAINERD_SCRIPT} {CONTAINERD} {FLATCAR_CONTAINERD} \
             {CONTAINERD_IN_USE}\n\
         ExecStart=\n\
         ExecStart=containerd --config {CONTAINERD_IN_USE}\n"
    );
    let script = include_str!("containerd-config.sh").to_owned();
    vec![
        (CONTAINERD, config),
        (CONTAINERD_DROP_IN, drop_in),
        (CONTAINERD_SCRIPT, script),
    ]
}

/// Returns the text of `kubelet.service`.
fn kubelet_unit(join: &Join, rules: &DialectRules) -> String {
    let runtime = match join.runtime {
        Runtime::Crio => "crio.service",
        Runtime::Containerd => "containerd.service",
    };
    let mut prepare_program = String::new();
    if join.kubelet.is_some() {
        prepare_program += &download_lines(KUBELET_SOURCE, KUBELET, rules);
        prepare_program += &selinux_relabel_line(KUBELET);
    }
    let command = kubelet_command(join);
    format!(
        "[Unit]\n\
         Description=Kubernetes node agent\n\
         Wants=network-online.target {runtime}\n\
         After=network-online.target nss-lookup.target {runtime}\n\
         StartLimitIntervalSec=0\n\
         \n\
         [Service]\n\
         ExecStartPre=/bin/mkdir -p /etc/kubernetes/kubelet.conf.d /etc/kubernetes/manifests\n\
         ExecStartPre=/bin/sh -c 'f=/run/systemd/resolve/resolv.conf; \
             [ -e $$f ] || f=/etc/resolv.conf; ln -sf $$f {POD_RESOLV_CONF}'\n\
         {prepare_program}\
         {command}\
         Restart=always\n\
         RestartSec=10\n\
         \n\
         [Install]\n\
         WantedBy=multi-user.target\n\
         Alias={KUBELET_ALIAS}\n"
    )
}

/// Returns the line of a unit that runs the kubelet.
fn kubelet_command(join: &Join) -> String {
    let program = match join.kubelet {
        Some(_) => KUBELET,
        None => "kubelet",
    };
    format!(
        "ExecStart={program} --config={KUBELET_CONFIG} \
             --config-dir=/etc/kubernetes/kubelet.conf.d \
             --bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG} \
             --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_EXTRA_ARGS\n"
    )
}

/// Returns the drop-in that unpacks the CNI plugins before the kubelet starts.
fn cni_drop_in(rules: &DialectRules) -> String {
    let download = download_lines(CNI_SOURCE, CNI_ARCHIVE, rules);
    format!(
        "[Service]\n\
         {download}\
         ExecStartPre=/bin/sh {CNI_SCRIPT} {CNI_ARCHIVE} {CNI_DIRECTORY}\n"
    )
}

/// Returns the lines of a unit that download a file. There are none if Ignition does that.
fn download_lines(source_path: &str, path: &str, rules: &DialectRules) -> String {
    if rules.supports_ignition {
        return String::new();
    }
    format!(
        "ExecStartPre=/bin/sh {DOWNLOAD_SCRIPT} {source_path} {path}\n\
         TimeoutStartSec=15min\n"
    )
}

/// A file that the policy has downloaded.
struct RemoteFile<'a> {
    download: &'a Download,
    path: &'static str,
    mode: i64,
    /// Where its hash and URL are kept, in a dialect that cannot make Ignition download it.
    source_path: &'static str,
}

fn remote_files(join: &Join) -> Vec<RemoteFile<'_>> {
    let kubelet = join.kubelet.iter().map(|download| RemoteFile {
        download,
        path: KUBELET,
        mode: 0o755,
        source_path: KUBELET_SOURCE,
    });
    let plugins = join.cni_plugins.iter().map(|download| RemoteFile {
        download,
        path: CNI_ARCHIVE,
        mode: 0o644,
        source_path: CNI_SOURCE,
    });
    kubelet.chain(plugins).collect()
}

impl RemoteFile<'_> {
    /// Returns the entry by which Ignition downloads the file.
    fn to_ignition(&self) -> File {
        let contents = Resource {
            source: Some(self.download.source.clone()),
            verification: Some(Verification {
                hash: Some(self.download.hash.clone()),
            }),
            ..Resource::default()
        };
        inline::file(self.path, self.mode, contents)
    }
}
