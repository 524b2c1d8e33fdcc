//! A pool's base: the kubelet, the container runtime and what they need, as one ordinary config.
//!
//! Every byte here is in a rendered name, so a change to one reboots every node that has joined.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster_info::ClusterInfo;
use super::literal;
use crate::boot::additions::label_as_program;
use crate::document::FieldPath;
use crate::ignition::schema::{File, Resource, Unit, Verification};
use crate::ignition::{self, inline};
use crate::model::base::*;
use crate::model::{
    Config, Content, Diagnostic, DialectRules, Join, Labels, Origin, Policy, Runtime,
};

const KERNEL_SETTINGS: &str = "net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\nnet.bridge.bridge-nf-call-ip6tables = 1\n";
/// A link to systemd-resolved's own list where that runs, since pods cannot reach the stub in `/etc/resolv.conf`.
const RESOLVERS: &str = "/run/pilotlight-resolv.conf";

pub(crate) fn generate(
    policy: &Policy,
    join: &Join,
    facts: &[&ClusterInfo],
    rules: &DialectRules,
) -> Result<Arc<Config>, Diagnostic> {
    let place = FieldPath::of("spec.join");
    let lacks = |is_authority| {
        let (message, help) = ClusterInfo::remedy(is_authority, policy.origin.file.is_none());
        Diagnostic::error(message, help).at(policy.origin.place(&place))
    };
    let authorities = facts.iter().filter_map(|fact| {
        if let ClusterInfo::Authority(it) = fact {
            Some(it)
        } else {
            None
        }
    });
    let kubelets = facts.iter().filter_map(|fact| {
        if let ClusterInfo::Kubelet(it) = fact {
            Some(it)
        } else {
            None
        }
    });
    let authority = only(authorities).ok_or_else(|| lacks(true))?;
    let kubelet = only(kubelets).ok_or_else(|| lacks(false))?;

    let mut texts = vec![
        (AUTHORITY, authority.clone()),
        (
            KUBELET_CONFIG,
            kubelet_config(kubelet.clone(), join.runtime),
        ),
        (MODULES, "overlay\nbr_netfilter\n".to_owned()),
        (SYSCTLS, KERNEL_SETTINGS.to_owned()),
        (ZINCATI, "[updates]\nenabled = false\n".to_owned()),
    ];
    texts.extend(runtime_files(
        join.runtime,
        kubelet["cgroupDriver"] == "systemd",
    ));
    let mut ignition = ignition::Config::default();
    let mut unit = Unit::new(KUBELET_UNIT.to_owned());
    unit.enabled = Some(true);
    if rules.holds_ignition {
        unit.contents = Some(kubelet_unit(join, false));
        ignition.files_mut().extend(
            join.kubelet
                .as_ref()
                .map(|it| remote_kubelet(&it.source, &it.hash)),
        );
    } else {
        texts.push((
            KUBELET_UNIT_FILE,
            kubelet_unit(join, join.kubelet.is_some()),
        ));
        texts.extend(join.kubelet.iter().flat_map(|it| {
            let script = include_str!("fetch-kubelet.sh").to_owned();
            [
                (KUBELET_SOURCE, format!("{}\n{}\n", it.hash, it.source)),
                (KUBELET_FETCH, script),
            ]
        }));
    }
    ignition.files_mut().extend(
        texts
            .iter()
            .map(|(path, text)| inline::text_file(path, 0o644, text)),
    );
    ignition.units_mut().push(unit);

    let entries = ignition
        .entries()
        .into_iter()
        .map(|(entry, _)| (entry, place.clone()))
        .collect();
    let origin = Origin {
        name: format!("00-{}-join", policy.origin.name),
        ..policy.origin.clone()
    };
    let mut content = Content {
        ignition,
        ..Content::default()
    };
    if !rules.holds_ignition {
        content = crate::api::lite::as_stored(
            &content,
            "the kubelet and its runtime read these at their start",
        );
    }
    Ok(Arc::new(Config {
        origin,
        labels: Labels::new(),
        priority: 0,
        content,
        entries,
    }))
}

/// Copies must agree.
fn only<'a, T: PartialEq>(mut all: impl Iterator<Item = &'a Option<T>>) -> Option<&'a T> {
    let first = all.next()?;
    first.as_ref().filter(|_| all.all(|other| other == first))
}

/// The cluster's own, in one spelling, so that a new comment or order there is no change.
fn kubelet_config(mut config: Value, runtime: Runtime) -> String {
    config["containerRuntimeEndpoint"] = json!(match runtime {
        Runtime::Containerd => "unix:///run/containerd/containerd.sock",
        Runtime::Crio => "unix:///run/crio/crio.sock",
    });
    // kubeadm writes the place that the CA has on the control plane.
    let authentication = config["authentication"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    config["authentication"] = authentication.into();
    config["authentication"]["x509"] = json!({"clientCAFile": AUTHORITY});
    // The default is below /usr, which cannot be written.
    if config["volumePluginDir"].as_str().is_none_or(str::is_empty) {
        config["volumePluginDir"] = json!("/var/lib/kubelet/volumeplugins");
    }
    if config["resolvConf"].is_null() {
        config["resolvConf"] = json!(RESOLVERS);
    }
    literal(config)
}

fn runtime_files(runtime: Runtime, uses_systemd: bool) -> Vec<(&'static str, String)> {
    if runtime == Runtime::Crio {
        let (manager, conmon) = if uses_systemd {
            ("systemd", "system.slice")
        } else {
            ("cgroupfs", "pod")
        };
        return vec![(
            CRIO,
            format!(
                "[crio.runtime]\ncgroup_manager = \"{manager}\"\nconmon_cgroup = \"{conmon}\"\n"
            ),
        )];
    }
    // containerd 2 still reads version 2. A table for runc replaces its defaults, so the type is given too.
    let runc = r#"plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc"#;
    let config = format!(
        "version = 2\n\n[{runc}]\nruntime_type = \"io.containerd.runc.v2\"\n\n[{runc}.options]\nSystemdCgroup = {uses_systemd}\n"
    );
    // Each system has its own config in another place, and some turn the CRI off there.
    let drop_in = format!("[Service]\nExecStart=\nExecStart=containerd --config {CONTAINERD}\n");
    vec![(CONTAINERD, config), (CONTAINERD_DROP_IN, drop_in)]
}

fn kubelet_unit(join: &Join, fetches: bool) -> String {
    let runtime = if join.runtime == Runtime::Crio {
        "crio.service"
    } else {
        "containerd.service"
    };
    let program = if join.kubelet.is_some() {
        KUBELET
    } else {
        "kubelet"
    };
    let label = if join.kubelet.is_some() {
        label_as_program(KUBELET)
    } else {
        String::new()
    };
    let fetch = match fetches {
        true => format!(
            "ExecStartPre=/bin/sh {KUBELET_FETCH} {KUBELET_SOURCE} {KUBELET}\nTimeoutStartSec=15min\n"
        ),
        false => String::new(),
    };
    format!(
        "[Unit]\nDescription=Kubernetes node agent\nWants=network-online.target {runtime}\n\
         After=network-online.target nss-lookup.target {runtime}\nStartLimitIntervalSec=0\n\n[Service]\n\
         ExecStartPre=/bin/mkdir -p /etc/kubernetes/kubelet.conf.d /etc/kubernetes/manifests\n\
         ExecStartPre=/bin/sh -c 'f=/run/systemd/resolve/resolv.conf; [ -e $$f ] || f=/etc/resolv.conf; ln -sf $$f {RESOLVERS}'\n{fetch}{label}\
         ExecStart={program} --config={KUBELET_CONFIG} --config-dir=/etc/kubernetes/kubelet.conf.d \
         --bootstrap-kubeconfig={BOOTSTRAP_KUBECONFIG} --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_EXTRA_ARGS\n\
         Restart=always\nRestartSec=10\n\n[Install]\nWantedBy=multi-user.target\n"
    )
}

fn remote_kubelet(source: &str, hash: &str) -> File {
    let verification = Some(Verification {
        hash: Some(hash.to_owned()),
    });
    inline::file(
        KUBELET,
        0o755,
        Resource {
            source: Some(source.to_owned()),
            verification,
            ..Resource::default()
        },
    )
}
