//! The files of a release, which `integration/run` has had `release/build` make.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::helm::assert_equals_install;
use crate::package::assert_runs_standalone;
use crate::support::{refusal_of, stdout_of};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn dist() -> PathBuf {
    std::env::var_os("PILOTLIGHT_DIST")
        .expect("integration/run builds the release")
        .into()
}

/// Returns the file whose name has this after the version.
fn released(suffix: &str) -> PathBuf {
    dist().join(format!("pilotlight-{VERSION}{suffix}"))
}

fn script(name: &str) -> Command {
    Command::new(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("release")
            .join(name),
    )
}

fn unpack(archive: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    stdout_of(
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&folder),
    );
    folder
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Returns the file of an OCI layout that a descriptor points to.
fn blob(layout: &Path, descriptor: &Value) -> PathBuf {
    let digest = descriptor["digest"].as_str().unwrap();
    layout.join("blobs").join(digest.replace(':', "/"))
}

/// Returns the image index that is the only entry of an OCI layout.
fn image_index(layout: &Path) -> Value {
    let entries = read_json(&layout.join("index.json"))["manifests"].take();
    assert_eq!(entries.as_array().unwrap().len(), 1, "{entries}");
    read_json(&blob(layout, &entries[0]))
}

#[test]
fn only_the_versions_own_tag_passes() {
    stdout_of(script("check-tag").arg(format!("v{VERSION}")));
    for tag in [VERSION, &format!("v{VERSION}-rc.1"), "v99.0.0"] {
        let said = refusal_of(script("check-tag").arg(tag));
        assert!(said.contains(&format!("whose tag is v{VERSION}")), "{said}");
    }
}

#[test]
fn every_file_has_a_checksum_that_fits() {
    let mut check = Command::new("sha256sum");
    let said = stdout_of(check.args(["--check", "SHA256SUMS"]).current_dir(dist()));
    let suffixes = ["-image.tar", ".tgz", "-linux-amd64", "-linux-arm64"];
    let lines = suffixes.map(|suffix| format!("pilotlight-{VERSION}{suffix}: OK\n"));
    assert_eq!(said, lines.concat());
    assert_eq!(fs::read_dir(dist()).unwrap().count(), suffixes.len() + 1);
}

#[test]
fn both_binaries_are_static_and_run() {
    for (emulator, suffix) in [
        ("qemu-x86_64", "-linux-amd64"),
        ("qemu-aarch64", "-linux-arm64"),
    ] {
        let headers = stdout_of(Command::new("readelf").arg("-l").arg(released(suffix)));
        assert!(
            headers.contains("LOAD") && !headers.contains("INTERP"),
            "{headers}"
        );
        let mut emulated = Command::new(emulator);
        let printed = stdout_of(emulated.arg(released(suffix)).arg("install"));
        assert!(
            printed == include_str!("../deploy/pilotlight.yaml"),
            "{suffix}"
        );
    }
}

#[test]
fn the_image_has_each_architectures_binary_and_nothing_else() {
    let layout = unpack(&released("-image.tar"));
    let index = image_index(layout.path());
    let mut architectures = Vec::new();
    for entry in index["manifests"].as_array().unwrap() {
        let architecture = entry["platform"]["architecture"].as_str().unwrap();
        architectures.push(architecture);
        assert_eq!(entry["platform"]["os"], "linux");
        let manifest = read_json(&blob(layout.path(), entry));
        let config = read_json(&blob(layout.path(), &manifest["config"]));
        assert_eq!(config["architecture"], architecture);
        assert_eq!(config["config"]["User"], "65532:65532");
        assert_eq!(config["config"]["Entrypoint"], json!(["/pilotlight"]));

        assert_eq!(manifest["layers"].as_array().unwrap().len(), 1);
        let root = unpack(&blob(layout.path(), &manifest["layers"][0]));
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
        let program = root.path().join("pilotlight");
        let binary = released(&format!("-linux-{architecture}"));
        assert!(fs::read(&program).unwrap() == fs::read(binary).unwrap());
        if (architecture == "arm64") == cfg!(target_arch = "aarch64") {
            assert_runs_standalone(&program);
        }
    }
    assert_eq!(architectures, ["amd64", "arm64"]);

    let pushed = TempDir::new().unwrap();
    let repository = format!("oci:{}", pushed.path().display());
    stdout_of(script("push-image").arg(dist()).arg(repository));
    assert_eq!(image_index(pushed.path()), index);
}

#[test]
fn the_packaged_chart_gives_the_objects_that_install_prints() {
    assert_equals_install(&released(".tgz"), "a", &json!({"machines": true}));
}
