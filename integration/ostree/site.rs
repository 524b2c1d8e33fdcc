//! The site of `examples/pxe-fcos`, from which a guest is installed over the network.

use std::path::Path;

use serde_json::{Value, json};

use crate::fixtures::guest::{Guest, HOST, MAC, eventually_in_guest, shell_units};
use crate::fixtures::images::static_program;
use crate::support::fake_root::{FakeRoot, spec, with};
use crate::support::server::{Server, listening};
use crate::support::site::host;
use crate::support::{example, replace};

pub const NAME: &str = "worker-2";
pub const BOOT_ARGUMENTS: &str = "console=ttyS0 mitigations=off";

fn copy(from: &Path, to: &Path) {
    std::fs::copy(from, to).unwrap_or_else(|error| panic!("{from:?}: {error}"));
}

/// Makes the policy and the assets. `boot_files` has `kernel`, `initramfs.img` and `rootfs.img`.
pub fn new_site(boot_files: &Path) -> FakeRoot {
    let site = FakeRoot::new();
    for directory in ["assets/fcos/x86_64", "assets/agent", "assets/v1"] {
        site.directory(directory);
    }
    copy(&static_program(), &site.path("assets/agent/x86_64"));
    for name in ["kernel", "initramfs.img", "rootfs.img"] {
        let asset = site.path("assets/fcos/x86_64").join(name);
        copy(&boot_files.join(name), &asset);
    }
    let policy = example("pxe-fcos/manifests/policy.yaml");
    // Each test decides for itself how the OS is updated.
    let policy = std::fs::read_to_string(policy).unwrap();
    replace(
        &site.manifests().join("policy.yaml"),
        policy.replace("  osUpdates: Coordinated\n", ""),
    );
    site
}

/// Sets the guest's Host, which also gets the units of the tests' shell.
pub fn set_host(site: &FakeRoot, settings: Value) {
    let shell = spec(json!({"systemd": {"units": shell_units()}}));
    site.add(&host(NAME, with(settings, shell)));
}

/// Starts the server. Returns it and the URL of its boot script.
pub fn serve(site: &FakeRoot) -> (Server, String) {
    let assets = site.path("assets");
    let server = site.serve(&["--assets", assets.to_str().unwrap(), "--san", HOST]);
    let port = listening(&server.process, "http://").port();
    (server, format!("http://{HOST}:{port}/boot.ipxe"))
}

/// Like `serve`, and asks for the install.
pub fn offer_install(site: &FakeRoot) -> (Server, String) {
    let (server, script) = serve(site);
    site.operate(&["hosts", "install", NAME]);
    server.wait_for_status(&format!("/ipxe?mac={MAC}"), 200);
    (server, script)
}

pub fn wait_for_stage(site: &FakeRoot, stage: &str) {
    eventually_in_guest(&format!("the Host is {stage}"), || {
        let listing = site.operate(&["hosts", "-o", "json"]);
        let listing: Value = serde_json::from_str(&listing).unwrap();
        (listing["hosts"][0]["stage"] == stage).then_some(())
    });
}

/// Publishes an update graph with one edge, from the booted release to `image`.
pub fn offer_to_zincati(site: &FakeRoot, guest: &Guest, image: &str) {
    let booted = &guest.deployments()[0];
    let repository = image.split_once('@').unwrap().0;
    let digest = booted["container-image-reference-digest"].as_str().unwrap();
    let node = |age: u8, payload: &str| {
        let metadata = json!({
            "org.fedoraproject.coreos.scheme": "oci",
            "org.fedoraproject.coreos.releases.age_index": age.to_string(),
        });
        json!({"version": age.to_string(), "payload": payload, "metadata": metadata})
    };
    let nodes = [node(1, &format!("{repository}@{digest}")), node(2, image)];
    let graph = json!({"nodes": nodes, "edges": [[0, 1]]});
    replace(&site.path("assets/v1/graph"), graph.to_string());
}
