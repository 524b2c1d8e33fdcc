//! A cluster on which `pilotlight install` has been applied. No kubelet runs its pods, so they are played by processes.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::free_port;
use super::kubernetes::Cluster;
use crate::support::server::{Process, Server};
use crate::support::{eventually, pilotlight, replace, stdout_of};

pub const NAMESPACE: &str = "pilotlight-system";

impl Cluster {
    /// The objects that `install` prints.
    pub fn installation(&self, flags: &[&str]) -> Vec<Value> {
        replace(
            &self.file("install.yaml"),
            stdout_of(pilotlight().arg("install").args(flags)),
        );
        let json = stdout_of(
            self.kubectl(&["create", "--dry-run=client", "-o", "json", "-f"])
                .arg(self.file("install.yaml")),
        );
        serde_json::Deserializer::from_str(&json)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    }

    /// In one go. There is no network for Services, so the webhook's leads to this port of loopback.
    pub fn apply_installation(&self, flags: &[&str], how: &[&str]) -> String {
        let mut objects = self.installation(flags);
        for object in objects
            .iter_mut()
            .filter(|object| object["metadata"]["name"] == "pilotlight-webhook")
        {
            match object["kind"] == "Service" {
                true => {
                    object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"})
                }
                false => {
                    object["webhooks"][0]["clientConfig"]["service"]["port"] =
                        self.webhook_port().into()
                }
            }
        }
        replace(
            &self.file("install.json"),
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        let said = stdout_of(self.kubectl(how).arg("-f").arg(self.file("install.json")));
        self.wait_for_definitions();
        said
    }

    fn webhook_port(&self) -> u16 {
        let path = self.file("webhook-port");
        if !path.exists() {
            replace(&path, free_port().to_string());
        }
        std::fs::read_to_string(path).unwrap().parse().unwrap()
    }

    /// As the service account has it in a pod on this node.
    pub fn kubeconfig_of(&self, namespace: &str, component: &str, node: &str) -> PathBuf {
        let account = format!("pilotlight-{component}");
        let pod = format!("{component}-on-{node}");
        let spec = json!({"nodeName": node, "serviceAccountName": account, "containers": [{"name": "a", "image": "a"}]});
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": account, "uid": "1", "controller": true});
        let metadata = json!({"name": pod, "namespace": namespace, "ownerReferences": [owner]});
        self.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        let token = self.run(&[
            "-n",
            namespace,
            "create",
            "token",
            &account,
            "--bound-object-kind=Pod",
            "--bound-object-name",
            &pod,
        ]);
        let mut kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(self.kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["token"] = token.trim().into();
        kubeconfig["contexts"][0]["context"]["namespace"] = namespace.into();
        replace(&self.file(&pod), kubeconfig.to_string());
        self.file(&pod)
    }

    /// The command of a workload such as `deployment/pilotlight-server`, with its variables, but on loopback and in a scratch directory.
    pub fn command_of(&self, namespace: &str, workload: &str, node: &str) -> Command {
        let workload: Value =
            serde_json::from_str(&self.run(&["-n", namespace, "get", workload, "-o", "json"]))
                .unwrap();
        let container = &workload["spec"]["template"]["spec"]["containers"][0];
        let mut command = pilotlight();
        command.args(
            container["args"]
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap()),
        );
        for variable in container["env"].as_array().unwrap() {
            let name = variable["name"].as_str().unwrap();
            let value = match (
                name,
                variable["valueFrom"]["fieldRef"]["fieldPath"].as_str(),
            ) {
                ("PILOTLIGHT_WEBHOOK_LISTEN", _) => format!("127.0.0.1:{}", self.webhook_port()),
                _ if name.ends_with("_LISTEN") => "127.0.0.1:0".to_owned(),
                _ if name.ends_with("_PORT") => "0".to_owned(),
                ("PILOTLIGHT_CERTS_DIR", _) => "certs".to_owned(),
                ("PILOTLIGHT_ROOT" | "PILOTLIGHT_ASSETS", _) => ".".to_owned(),
                (_, Some("status.hostIP")) => "127.0.0.1".to_owned(),
                (_, Some(_)) => node.to_owned(),
                (_, None) => variable["value"].as_str().unwrap().to_owned(),
            };
            command.env(name, value);
        }
        let kubeconfig = self.kubeconfig_of(namespace, container["name"].as_str().unwrap(), node);
        command
            .env("PILOTLIGHT_KUBECONFIG", kubeconfig)
            .env("PILOTLIGHT_BIND_ADDRESS", "127.0.0.1");
        command
    }

    pub fn installed_controller(&self) -> Process {
        let controller = Process::start(&mut self.command_of(
            NAMESPACE,
            "deployment/pilotlight-controller",
            "elsewhere",
        ));
        controller.wait_for_log("listening on webhook port");
        controller
    }

    pub fn installed_server(&self, flags: &[&str]) -> Server {
        Server::start(
            self.command_of(NAMESPACE, "deployment/pilotlight-server", "elsewhere")
                .args(flags),
        )
        .ready()
    }

    pub fn wait_for_definitions(&self) {
        eventually("the CRDs are served", || {
            self.output(&["wait", "--for=condition=Established", "crd", "--all"])
                .status
                .success()
                .then_some(())
        });
    }
}
