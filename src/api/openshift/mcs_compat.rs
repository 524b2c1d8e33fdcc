//! What OpenShift's machine-config-server adds to a config, and the directory that it bootstraps from.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{CONFIG, GROUP, POOL, rendered_object};
use crate::api::{Dialect, Kind};
use crate::document::{Schema, to_yaml};
use crate::ignition::{self, Spec, inline, list};
use crate::manifests::loaded::LoadedManifests;
use crate::model::Rendered;

pub(crate) const DIALECT: Dialect = Dialect::OpenShift;
pub(crate) const CONTROLLER_CONFIG_NAME: &str = "machine-config-controller";
pub(crate) const NAMESPACE: &str = "openshift-machine-config-operator";
/// The ConfigMap with the API server's CA, and the key in it.
pub(crate) const CA_BUNDLE: (&str, &str) = ("kubeconfig-data", "ca-bundle.crt");
/// The pools that exist before the cluster does.
pub(crate) const BOOTSTRAP_POOLS: [&str; 2] = ["arbiter", "master"];

/// Where a machine gets its rendered object, as from OpenShift's server.
pub(crate) const WHOLE_CONFIG: &str = "/etc/mcs-machine-config-content.json";

const MODE: i64 = 0o644;
const CAS: [(&str, &str); 2] = [
    (
        "kubeAPIServerServingCAData",
        "/etc/kubernetes/kubelet-ca.crt",
    ),
    (
        "cloudProviderCAData",
        "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem",
    ),
];

/// Only read, and never defined by us.
pub(crate) const CONTROLLER_CONFIG: Kind = Kind {
    name: "ControllerConfig",
    plural: "controllerconfigs",
    short_names: &[],
    about: "",
    shape: Schema::Free,
    columns: &[],
    ..CONFIG
};

pub(crate) fn is_controller_config(api_version: &str, kind: &str) -> bool {
    kind == CONTROLLER_CONFIG.name && api_version == CONTROLLER_CONFIG.api_version()
}

/// The additions that are the same for every pool. A clone is cheap.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct McsCompat(Arc<Additions>);

#[derive(PartialEq, Eq)]
struct Additions {
    /// Paths with contents.
    authorities: Vec<(String, Vec<u8>)>,
    kubeconfig: Vec<u8>,
    /// The spec of the empty config in the encapsulated file, where it is not the one asked for.
    encapsulated_spec: Option<Spec>,
}

impl McsCompat {
    pub fn for_cluster(
        controller_config: &Value,
        api_server: &str,
        authority: &[u8],
        token: &str,
    ) -> Result<Self, String> {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": {"server": api_server, "certificate-authority-data": STANDARD.encode(authority)}}],
            "users": [{"name": "kubelet", "user": {"token": token}}],
            "contexts": [{"name": "kubelet", "context": {"cluster": "local", "user": "kubelet"}}],
            "current-context": "kubelet",
        });
        let kubeconfig = to_yaml(&kubeconfig).into_bytes();
        Ok(Self(Arc::new(Additions {
            authorities: authorities(controller_config)?,
            kubeconfig,
            encapsulated_spec: None,
        })))
    }

    pub fn for_bootstrap(
        controller_config: &Value,
        kubeconfig: Vec<u8>,
        registries: Vec<(&str, Vec<u8>)>,
    ) -> Result<Self, String> {
        let mut authorities = authorities(controller_config)?;
        authorities.extend(
            registries
                .into_iter()
                .map(|(registry, pem)| (format!("/etc/docker/certs.d/{registry}/ca.crt"), pem)),
        );
        // The newest that OpenShift's daemon, which reads this file, knows.
        Ok(Self(Arc::new(Additions {
            authorities,
            kubeconfig,
            encapsulated_spec: Some(Spec::V3_5),
        })))
    }

    /// The config for a client of this spec.
    pub fn config(&self, rendered: &Rendered, spec: Spec) -> ignition::Config {
        let mut config = rendered.ignition().clone();
        let stored = rendered
            .stored
            .as_ref()
            .and_then(|stored| serde_json::from_str(&stored.0).ok());
        let mut object: Value = stored
            .filter(|object: &Value| object["spec"].is_object())
            .unwrap_or_else(|| rendered_object(rendered));
        // An old Ignition cannot add arguments, but the daemon can at first boot. It cannot remove any.
        let movable = config
            .schema
            .kernel_arguments
            .take_if(|arguments| spec < Spec::V3_3 && list(&arguments.should_not_exist).is_empty());
        if let Some(moved) = movable
            .and_then(|arguments| arguments.should_exist)
            .filter(|moved| !moved.is_empty())
        {
            object["spec"]["kernelArguments"] =
                [rendered.content.os.kernel_arguments.clone(), moved]
                    .concat()
                    .into();
        }
        for (path, pem) in &self.0.authorities {
            match config
                .files_mut()
                .iter_mut()
                .find(|file| file.path == *path)
            {
                Some(file) => file.contents = Some(inline::resource(pem)),
                None => config.put_file(inline::file(path, MODE, inline::resource(pem))),
            }
        }
        let configs = ["currentConfig", "desiredConfig", "firstPivotConfig"]
            .map(|key| (key, rendered.name()));
        let annotations: Value = configs
            .into_iter()
            .chain([("state", "Done")])
            .map(|(key, value)| (format!("{GROUP}/{key}"), value))
            .collect();
        let whole = object.to_string();
        object["spec"]["config"] =
            json!({"ignition": {"version": self.0.encapsulated_spec.unwrap_or(spec).as_str()}});
        for (path, contents) in [
            (
                "/etc/machine-config-daemon/node-annotations.json",
                annotations.to_string().as_bytes(),
            ),
            ("/etc/kubernetes/kubeconfig", &self.0.kubeconfig),
            (WHOLE_CONFIG, whole.as_bytes()),
            (
                "/etc/ignition-machine-config-encapsulated.json",
                object.to_string().as_bytes(),
            ),
        ] {
            config.put_file(inline::file(path, MODE, inline::resource(contents)));
        }
        config
    }
}

fn authorities(controller_config: &Value) -> Result<Vec<(String, Vec<u8>)>, String> {
    let present = CAS.iter().filter_map(|(field, path)| {
        Some((field, path, controller_config["spec"][field].as_str()?))
    });
    let decode = |(field, path, text): (&&str, &&str, &str)| {
        let pem = STANDARD.decode(text.split_ascii_whitespace().collect::<String>());
        Ok((
            (*path).to_owned(),
            pem.map_err(|_| format!("spec.{field} of the ControllerConfig is not base64"))?,
        ))
    };
    present
        .filter(|(.., text)| !text.is_empty())
        .map(decode)
        .collect()
}

pub(crate) fn pool_file(pool: &str) -> PathBuf {
    format!("machine-pools/{pool}.yaml").into()
}

pub(crate) fn config_file(name: &str) -> PathBuf {
    format!("machine-configs/{name}.yaml").into()
}

pub(crate) fn controller_config_file() -> PathBuf {
    format!("controller-config/{CONTROLLER_CONFIG_NAME}.yaml").into()
}

/// Returns a ControllerConfig that adds nothing, for manifests that have none.
pub(crate) fn empty_controller_config() -> Value {
    json!({
        "apiVersion": CONTROLLER_CONFIG.api_version(),
        "kind": CONTROLLER_CONFIG.name,
        "metadata": {"name": CONTROLLER_CONFIG_NAME},
        "spec": {},
    })
}

/// The ControllerConfig among the manifests, or else one that adds nothing.
pub(crate) fn controller_config(inventory: &LoadedManifests) -> Result<Value, Value> {
    inventory
        .controller_config
        .clone()
        .ok_or_else(empty_controller_config)
}

/// A pool's files in a bootstrap directory. The pool comes last, since it names the other.
pub(crate) fn bootstrap_files(rendered: &Rendered) -> [(PathBuf, Value); 2] {
    let configuration = json!({"configuration": {"name": rendered.name()}});
    let pool = json!({
        "apiVersion": POOL.api_version(),
        "kind": POOL.name,
        "metadata": {"name": rendered.pool()},
        "spec": configuration,
        "status": configuration,
    });
    [
        (config_file(rendered.name()), rendered_object(rendered)),
        (pool_file(rendered.pool()), pool),
    ]
}
