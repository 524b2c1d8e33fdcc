//! The formats for standing in for OpenShift's machine-config-server (MCS).
//!
//! That server adds CAs, a kubeconfig and files for OpenShift's daemon to every config; `McsCompat`
//! does the same. Before a cluster exists, it serves from a directory, whose layout is here too.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{CONFIG, GROUP, POOL, rendered_object};
use crate::api::lenient::{self, or_default};
use crate::api::{Dialect, Kind};
use crate::document::{Schema, to_yaml};
use crate::ignition::{self, Spec, inline, list};
use crate::model::Rendered;

/// The only dialect that the MCS has.
pub(crate) const DIALECT: Dialect = Dialect::OpenShift;
pub(crate) const CONTROLLER_CONFIG_NAME: &str = "machine-config-controller";
pub(crate) const NAMESPACE: &str = "openshift-machine-config-operator";
/// The ConfigMap with the API server's CA, and the key in it.
pub(crate) const CA_BUNDLE: (&str, &str) = ("kubeconfig-data", "ca-bundle.crt");
/// The pools that exist before the cluster does.
pub(crate) const BOOTSTRAP_POOLS: [&str; 2] = ["arbiter", "master"];

/// The file in which a machine is given its whole rendered object.
pub(crate) const WHOLE_CONFIG: &str = "/etc/mcs-machine-config-content.json";
/// The rendered object without its Ignition config. OpenShift's daemon applies it at first boot.
const ENCAPSULATED_CONFIG: &str = "/etc/ignition-machine-config-encapsulated.json";
/// The annotations that OpenShift's daemon gives to a new Node.
const NODE_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotations.json";
const KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
const KUBELET_CA: &str = "/etc/kubernetes/kubelet-ca.crt";
const CLOUD_CA: &str = "/etc/kubernetes/static-pod-resources/configmaps/cloud-config/ca-bundle.pem";
const MODE: i64 = 0o644;

/// OpenShift's ControllerConfig. We read its CAs, and never install its CRD.
pub(crate) const CONTROLLER_CONFIG: Kind = Kind {
    name: "ControllerConfig",
    plural: "controllerconfigs",
    short_names: &[],
    description: "",
    schema: Schema::Free,
    columns: &[],
    ..CONFIG
};

pub(crate) fn is_controller_config(api_version: &str, kind: &str) -> bool {
    kind == CONTROLLER_CONFIG.name && api_version == CONTROLLER_CONFIG.api_version()
}

/// The CAs in a ControllerConfig, each a PEM text encoded as base64.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ControllerConfigSpec {
    #[serde(rename = "kubeAPIServerServingCAData", deserialize_with = "or_default")]
    api_server_ca: String,
    #[serde(rename = "cloudProviderCAData", deserialize_with = "or_default")]
    cloud_ca: String,
}

/// What the MCS adds to the config of every pool. A clone is cheap.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct McsCompat(Arc<Additions>);

#[derive(PartialEq, Eq)]
struct Additions {
    ca_files: Vec<CaFile>,
    kubeconfig: Vec<u8>,
    /// The spec version of the empty config in `ENCAPSULATED_CONFIG`. None means the client's.
    encapsulated_spec: Option<Spec>,
}

#[derive(PartialEq, Eq)]
struct CaFile {
    path: String,
    pem: Vec<u8>,
}

impl McsCompat {
    /// Returns the additions for a running cluster, where a kubelet bootstraps with this token.
    pub fn for_cluster(
        controller_config: &Value,
        api_server: &str,
        api_server_ca: &[u8],
        token: &str,
    ) -> Result<Self, String> {
        let cluster = json!({
            "server": api_server,
            "certificate-authority-data": STANDARD.encode(api_server_ca),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "kubelet", "user": {"token": token}}],
            "contexts": [{"name": "kubelet", "context": {"cluster": "local", "user": "kubelet"}}],
            "current-context": "kubelet",
        });
        Ok(Self(Arc::new(Additions {
            ca_files: read_ca_files(controller_config)?,
            kubeconfig: to_yaml(&kubeconfig).into_bytes(),
            encapsulated_spec: None,
        })))
    }

    /// Returns the additions for a cluster that is being installed. `registry_cas` has each
    /// registry's name with its CA.
    pub fn for_bootstrap(
        controller_config: &Value,
        kubeconfig: Vec<u8>,
        registry_cas: Vec<(&str, Vec<u8>)>,
    ) -> Result<Self, String> {
        let mut ca_files = read_ca_files(controller_config)?;
        for (registry, pem) in registry_cas {
            let path = format!("/etc/docker/certs.d/{registry}/ca.crt");
            ca_files.push(CaFile { path, pem });
        }
        Ok(Self(Arc::new(Additions {
            ca_files,
            kubeconfig,
            // The newest spec that OpenShift's daemon, which reads that file, knows.
            encapsulated_spec: Some(Spec::V3_5),
        })))
    }

    /// Returns the rendered config with the additions, for a client of this spec version.
    pub fn config(&self, rendered: &Rendered, spec: Spec) -> ignition::Config {
        let mut config = rendered.ignition().clone();
        let mut object = stored_object(rendered).unwrap_or_else(|| rendered_object(rendered));
        let moved = take_unsupported_kernel_arguments(&mut config, spec);
        if !moved.is_empty() {
            let mut arguments = rendered.content.os.kernel_arguments.clone();
            arguments.extend(moved);
            object["spec"]["kernelArguments"] = arguments.into();
        }
        for ca_file in &self.0.ca_files {
            ca_file.add_to(&mut config);
        }

        let whole = object.to_string();
        let encapsulated_spec = self.0.encapsulated_spec.unwrap_or(spec);
        object["spec"]["config"] = json!({"ignition": {"version": encapsulated_spec.as_str()}});
        let encapsulated = object.to_string();
        let annotations = node_annotations(rendered.name()).to_string();
        put_file(&mut config, NODE_ANNOTATIONS, annotations.as_bytes());
        put_file(&mut config, KUBECONFIG, &self.0.kubeconfig);
        put_file(&mut config, WHOLE_CONFIG, whole.as_bytes());
        put_file(&mut config, ENCAPSULATED_CONFIG, encapsulated.as_bytes());
        config
    }
}

impl CaFile {
    /// Adds the file. If the config has the path already, only its contents are replaced.
    fn add_to(&self, config: &mut ignition::Config) {
        let mut files = config.files_mut().iter_mut();
        match files.find(|file| file.path == self.path) {
            Some(file) => file.contents = Some(inline::resource(&self.pem)),
            None => put_file(config, &self.path, &self.pem),
        }
    }
}

fn put_file(config: &mut ignition::Config, path: &str, contents: &[u8]) {
    config.put_file(inline::file(path, MODE, inline::resource(contents)));
}

/// Returns the object that the rendered config was read from, if there is one and it has a spec.
fn stored_object(rendered: &Rendered) -> Option<Value> {
    let object: Value = serde_json::from_str(&rendered.stored.as_ref()?.0).ok()?;
    object.get("spec")?.is_object().then_some(object)
}

/// Ignition before 3.3 cannot add kernel arguments, but OpenShift's daemon can, at first boot. For
/// such a client, removes the arguments from the config and returns them. The daemon cannot remove
/// arguments, so a config that removes any is left as it is.
fn take_unsupported_kernel_arguments(config: &mut ignition::Config, spec: Spec) -> Vec<String> {
    if spec >= Spec::V3_3 {
        return Vec::new();
    }
    config
        .schema
        .kernel_arguments
        .take_if(|arguments| list(&arguments.should_not_exist).is_empty())
        .and_then(|arguments| arguments.should_exist)
        .unwrap_or_default()
}

fn node_annotations(rendered_name: &str) -> Value {
    json!({
        format!("{GROUP}/currentConfig"): rendered_name,
        format!("{GROUP}/desiredConfig"): rendered_name,
        format!("{GROUP}/firstPivotConfig"): rendered_name,
        format!("{GROUP}/state"): "Done",
    })
}

/// Returns a file for each CA that the ControllerConfig has.
fn read_ca_files(controller_config: &Value) -> Result<Vec<CaFile>, String> {
    let spec: ControllerConfigSpec = lenient::spec(controller_config);
    let mut files = Vec::new();
    for (field, encoded, path) in [
        ("kubeAPIServerServingCAData", spec.api_server_ca, KUBELET_CA),
        ("cloudProviderCAData", spec.cloud_ca, CLOUD_CA),
    ] {
        if encoded.is_empty() {
            continue;
        }
        let unwrapped: String = encoded.split_ascii_whitespace().collect();
        let pem = STANDARD
            .decode(unwrapped)
            .map_err(|_| format!("spec.{field} of the ControllerConfig is not base64"))?;
        files.push(CaFile {
            path: path.to_owned(),
            pem,
        });
    }
    Ok(files)
}

/// Returns the path of a pool in a bootstrap directory.
pub(crate) fn pool_file(pool: &str) -> PathBuf {
    format!("machine-pools/{pool}.yaml").into()
}

/// Returns the path of a rendered config in a bootstrap directory.
pub(crate) fn config_file(name: &str) -> PathBuf {
    format!("machine-configs/{name}.yaml").into()
}

/// Returns the path of the ControllerConfig in a bootstrap directory.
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

/// Returns a pool's files in a bootstrap directory, in the order in which to write them. The pool
/// comes last, since it names the rendered config.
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
