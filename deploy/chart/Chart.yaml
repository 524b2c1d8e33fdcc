# deploy/update generates this file from Cargo.toml.
apiVersion: v2
name: pilotlight
description: "Machines boot into the right configuration and stay on it: an Ignition server, a rollout controller and a node agent for MachineConfig manifests"
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
