//! The server's and the controller's Deployments, the agent's DaemonSet, and how the server is reached.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{Expose, Installation, labels, name};

pub(super) const WEBHOOK_PORT: u16 = 9443;
const CERTS: &str = "/run/pilotlight";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
const NOBODY: u32 = 65532;
/// From a Service's port to its node port.
const NODE_PORTS: u16 = 10_000;

fn variable(name: &str, value: impl ToString) -> Value {
    json!({"name": name, "value": value.to_string()})
}

fn from_the_pod(name: &str, field: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": field}}})
}

fn push(list: &mut Value, item: Value) {
    *list = list
        .as_array()
        .into_iter()
        .flatten()
        .cloned()
        .chain([item])
        .collect();
}

/// A pod's spec with one container.
struct Pod(Value);

impl Pod {
    fn container(&mut self) -> &mut Value {
        &mut self.0["containers"][0]
    }

    fn port(mut self, name: &str, number: u16, variable_name: &str, value: String) -> Self {
        let mut port = json!({"name": name, "containerPort": number, "protocol": "TCP"});
        if self.0["hostNetwork"] == true {
            port["hostPort"] = number.into();
        }
        push(&mut self.container()["ports"], port);
        self.with(variable(variable_name, value))
    }

    fn listening(self, name: &str, number: u16, variable_name: &str) -> Self {
        self.port(name, number, variable_name, format!(":{number}"))
    }

    fn with(mut self, variable: Value) -> Self {
        push(&mut self.container()["env"], variable);
        self
    }

    fn mounting(mut self, name: &str, mut volume: Value, mut mount: Value) -> Self {
        (volume["name"], mount["name"]) = (name.into(), name.into());
        push(&mut self.0["volumes"], volume);
        push(&mut self.container()["volumeMounts"], mount);
        self
    }

    /// `host` is for a port that is not on the pod's address.
    fn probed(mut self, port: u16, host: Option<&str>) -> Self {
        let probes = [
            ("startupProbe", "/livez", 2, 300),
            ("livenessProbe", "/livez", 20, 3),
            ("readinessProbe", "/readyz", 5, 2),
        ];
        for (probe, path, period, failures) in probes {
            let mut get = json!({"path": path, "port": port});
            host.inspect(|host| get["host"] = (*host).into());
            self.container()[probe] = json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures});
        }
        self
    }

    fn on_the_hosts_network(mut self, is_so: bool) -> Self {
        if is_so {
            self.0["hostNetwork"] = true.into();
        }
        self
    }

    /// OpenShift chooses the user by itself.
    fn confined(mut self, user: Option<u32>) -> Self {
        let context = &mut self.container()["securityContext"];
        *context = json!({
            "runAsNonRoot": true,
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        });
        user.inspect(|id| {
            (context["runAsUser"], context["runAsGroup"]) = ((*id).into(), (*id).into())
        });
        self
    }

    /// Each on another node, and on the control plane if it can be: there may be no other nodes yet.
    fn spread(mut self, component: &str) -> Self {
        let on_the_control_plane =
            json!({"matchExpressions": [{"key": CONTROL_PLANE, "operator": "Exists"}]});
        let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels(component)}});
        const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
        self.0["affinity"] = json!({
            "nodeAffinity": {PREFERRED: [{"weight": 50, "preference": on_the_control_plane}]},
            "podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": apart}]},
        });
        self.0["tolerations"] = json!(
            [CONTROL_PLANE, MASTER]
                .map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}))
        );
        self
    }
}

impl Installation {
    pub(super) fn workloads(&self) -> Vec<Value> {
        let mut server = self
            .pod("server", "serve")
            .on_the_hosts_network(self.expose == Expose::Host);
        let mut ports = vec![("https", 22623)];
        server = self
            .with_the_ca(server)
            .listening("https", 22623, "PILOTLIGHT_LISTEN");
        // Without --url, machines come by the address of the node.
        server = server.with(from_the_pod("PILOTLIGHT_SAN", "status.hostIP"));
        if self.netboot {
            let assets = json!({"hostPath": {"path": "/var/lib/pilotlight-assets", "type": "DirectoryOrCreate"}});
            server = server
                .listening("http", 22624, "PILOTLIGHT_HTTP_LISTEN")
                .with(variable("PILOTLIGHT_ASSETS", "/assets"));
            server = server.mounting(
                "assets",
                assets,
                json!({"mountPath": "/assets", "readOnly": true}),
            );
            ports.push(("http", 22624));
        }
        // The admin port is open to the network for probes and metrics, and the page lists every machine.
        server = server.with(variable("PILOTLIGHT_FLEET_PAGE", "local"));
        let server = server
            .listening("admin", 22625, "PILOTLIGHT_ADMIN_LISTEN")
            .probed(22625, None)
            .confined(Some(NOBODY));
        let mut all = self.server(server, &ports);
        all.extend([
            self.deployment("controller", self.controller()),
            self.agent(),
        ]);
        all
    }

    /// OpenShift's own server has 22623 and 22624 on the same nodes.
    pub(super) fn drop_in_workloads(&self) -> Vec<Value> {
        let secret = |name: &str| json!({"secret": {"secretName": name}});
        let at = |path: &str| json!({"mountPath": path, "readOnly": true});
        let mut server = self
            .pod("server", "start")
            .on_the_hosts_network(self.expose == Expose::Host)
            .with(variable("PILOTLIGHT_APISERVER_URL", "auto"))
            .port("https", 22633, "PILOTLIGHT_SECURE_PORT", "22633".into())
            .port("http", 22634, "PILOTLIGHT_INSECURE_PORT", "22634".into())
            .listening("admin", 22635, "PILOTLIGHT_ADMIN_LISTEN")
            .mounting(
                "certs",
                secret("machine-config-server-tls"),
                at("/etc/ssl/mcs"),
            )
            .mounting(
                "token",
                secret("node-bootstrapper-token"),
                at("/etc/mcs/bootstrap-token"),
            )
            .probed(22635, None)
            .confined(None);
        server.0["nodeSelector"][MASTER] = "".into();
        self.server(server, &[("https", 22633)])
    }

    fn pod(&self, component: &str, command: &str) -> Pod {
        // With no limit on memory: the kernel must not end an agent in the middle of an update.
        let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}});
        Pod(json!({
            "serviceAccountName": name(component),
            "priorityClassName": if component == "agent" { "system-node-critical" } else { "system-cluster-critical" },
            "nodeSelector": {"kubernetes.io/os": "linux"},
            // A Service's variables would start with PILOTLIGHT_, like our own.
            "enableServiceLinks": false,
            "containers": [{"name": component, "image": self.image, "args": [command], "resources": resources}],
        }))
    }

    fn speaking(&self, pod: Pod) -> Pod {
        pod.with(variable(
            "PILOTLIGHT_API",
            self.dialect
                .to_possible_value()
                .unwrap_or_default()
                .get_name(),
        ))
    }

    fn with_the_ca(&self, pod: Pod) -> Pod {
        let pod = self
            .speaking(pod)
            .with(variable("PILOTLIGHT_SHARED_CA", true))
            .with(variable("PILOTLIGHT_CERTS_DIR", CERTS));
        let pod = self.url.iter().fold(pod, |pod, url| {
            pod.with(variable("PILOTLIGHT_URL", url.replace('$', "$$")))
        });
        pod.mounting(
            "certs",
            json!({"emptyDir": {"medium": "Memory"}}),
            json!({"mountPath": CERTS}),
        )
    }

    fn controller(&self) -> Pod {
        self.with_the_ca(self.pod("controller", "controller"))
            .with(from_the_pod("NODE_NAME", "spec.nodeName"))
            .with(from_the_pod("POD_NAME", "metadata.name"))
            .listening("webhook", WEBHOOK_PORT, "PILOTLIGHT_WEBHOOK_LISTEN")
            .listening("admin", 22626, "PILOTLIGHT_ADMIN_LISTEN")
            .probed(22626, None)
            .confined(Some(NOBODY))
    }

    fn deployment(&self, component: &str, pod: Pod) -> Value {
        // A new replica could not have the host's port while the old one does.
        let strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        let spec = json!({"replicas": 2, "strategy": strategy});
        self.namespaced(
            "apps/v1",
            "Deployment",
            component,
            with_pods(spec, component, pod.spread(component)),
        )
    }

    fn server(&self, pod: Pod, ports: &[(&str, u16)]) -> Vec<Value> {
        let budget = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels("server")}});
        let port = |(name, number): &(&str, u16)| {
            let mut port =
                json!({"name": name, "port": number, "targetPort": name, "protocol": "TCP"});
            if self.expose == Expose::NodePort {
                port["nodePort"] = (number + NODE_PORTS).into();
            }
            port
        };
        // The server sees each machine's own address, and answers only on nodes that its certificate names.
        let service = |kind: &str| {
            let ports = Value::from_iter(ports.iter().map(port));
            json!({"spec": {"type": kind, "externalTrafficPolicy": "Local", "selector": labels("server"), "ports": ports}})
        };
        let service = match self.expose {
            Expose::Host => None,
            Expose::NodePort => Some(service("NodePort")),
            Expose::Lb => Some(service("LoadBalancer")),
        };
        let mut all = vec![
            self.deployment("server", pod),
            self.namespaced(
                "policy/v1",
                "PodDisruptionBudget",
                "server",
                json!({"spec": budget}),
            ),
        ];
        all.extend(service.map(|service| self.namespaced("v1", "Service", "server", service)));
        all
    }

    fn agent(&self) -> Value {
        let root = json!({"mountPath": "/host", "mountPropagation": "HostToContainer"});
        let mut pod = self
            .speaking(self.pod("agent", "agent"))
            .on_the_hosts_network(true)
            .with(from_the_pod("NODE_NAME", "spec.nodeName"))
            .with(variable("PILOTLIGHT_ROOT", "/host"))
            .with(variable("PILOTLIGHT_ADMIN_LISTEN", "127.0.0.1:22627"))
            .mounting(
                "root",
                json!({"hostPath": {"path": "/", "type": "Directory"}}),
                root,
            )
            .probed(22627, Some("127.0.0.1"));
        pod.container()["securityContext"] =
            json!({"privileged": true, "runAsUser": 0, "readOnlyRootFilesystem": true});
        // systemctl will not talk to a systemd whose process it cannot see.
        pod.0["hostPID"] = true.into();
        pod.0["tolerations"] = json!([{"operator": "Exists"}]);
        pod.0["terminationGracePeriodSeconds"] = 600.into();
        let spec = json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "10%"}}});
        self.namespaced(
            "apps/v1",
            "DaemonSet",
            "agent",
            with_pods(spec, "agent", pod),
        )
    }
}

fn with_pods(mut spec: Value, component: &str, Pod(pod): Pod) -> Value {
    spec["selector"] = json!({"matchLabels": labels(component)});
    spec["template"] = json!({"metadata": {"labels": labels(component)}, "spec": pod});
    json!({"spec": spec})
}
