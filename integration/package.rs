//! The ways in which people get the program: the image, and `cargo install`.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::rig::images::Images;
use crate::support::server::Server;
use crate::support::stdout_of;

/// With no checkout in reach.
fn works_by_itself(program: &Path) {
    let home = TempDir::new().unwrap();
    let run = |arguments: &[&str]| {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&home).args(arguments);
        command
    };
    stdout_of(&mut run(&["init", "manifests"]));
    let mut serve = run(&[
        "serve",
        "--listen=127.0.0.1:0",
        "--admin-listen=127.0.0.1:0",
        "--dir",
    ]);
    let server = Server::start(serve.arg(home.path().join("manifests"))).ready();
    let token = stdout_of(run(&["token", "worker"]).current_dir(&server.process.scratch));
    assert!(
        server
            .get(&format!("/config/worker?token={}", token.trim()))
            .text()
            .contains("/etc/motd")
    );
    assert!(stdout_of(&mut run(&["install"])) == include_str!("../deploy/pilotlight.yaml"));
}

fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(arguments);
    // ring is built again, with all that uses it, whenever one of these differs from the last build's.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name == "CARGO_MANIFEST_DIR")
    {
        command.env_remove(name);
    }
    command
        .arg("--target-dir")
        .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    command
}

/// Unoptimised, so that it shares the dependencies of the tests.
fn installs(source: &[&str]) {
    let root = TempDir::new().unwrap();
    stdout_of(
        cargo(&["install", "--locked", "--debug"])
            .args(source)
            .arg("--root")
            .arg(root.path()),
    );
    works_by_itself(&root.path().join("bin/pilotlight"));
}

#[test]
fn cargo_installs_it_from_git_and_from_its_package() {
    installs(&["--git", concat!("file://", env!("CARGO_MANIFEST_DIR"))]);

    stdout_of(&mut cargo(&[
        "package",
        "--locked",
        "--allow-dirty",
        "--no-verify",
    ]));
    let unpacked = TempDir::new().unwrap();
    let name = concat!("pilotlight-", env!("CARGO_PKG_VERSION"));
    let archive =
        Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(format!("package/{name}.crate"));
    stdout_of(
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&unpacked),
    );
    installs(&["--path", unpacked.path().join(name).to_str().unwrap()]);
}

#[test]
fn the_image_is_one_static_program_that_serves() {
    let images = Images::new();
    images.build_ours("localhost/pilotlight");
    let container =
        stdout_of(
            images
                .buildah()
                .args(["from", "--pull-never", "localhost/pilotlight"]),
        );
    let root = stdout_of(images.buildah().args(["mount", container.trim()]));
    let files: Vec<_> = std::fs::read_dir(root.trim())
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(files.len() == 1, "{files:?}");
    assert!(
        stdout_of(Command::new("ldd").arg(&files[0])).contains("statically linked"),
        "{files:?}"
    );
    works_by_itself(&files[0]);
    let settings = "{{.OCIv1.Config.User}} {{.OCIv1.Config.Entrypoint}}";
    assert_eq!(
        stdout_of(
            images
                .buildah()
                .args(["inspect", "--format", settings, container.trim()])
        )
        .trim(),
        "65532:65532 [/pilotlight]"
    );
}
