//! The ways in which people get the program: the image, and `cargo install`.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::fixtures::images::Images;
use crate::support::server::Server;
use crate::support::stdout_of;

/// Checks that the program serves a config with no checkout in reach.
pub fn assert_runs_standalone(program: &Path) {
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
    command
        .arg("--target-dir")
        .arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    command
}

/// The package is made from the working tree, and committed to a new repository. So one build shows
/// both that the package is complete and that an install from Git works.
#[test]
fn cargo_installs_its_package_from_git() {
    stdout_of(&mut cargo(&[
        "package",
        "--locked",
        "--allow-dirty",
        "--no-verify",
    ]));
    let name = concat!("pilotlight-", env!("CARGO_PKG_VERSION"));
    let archive =
        Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(format!("package/{name}.crate"));
    let unpacked = TempDir::new().unwrap();
    stdout_of(
        Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&unpacked),
    );

    let repository = unpacked.path().join(name);
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    for arguments in [
        &["init"][..],
        &["add", "."],
        &["commit", "--message=package"],
    ] {
        stdout_of(
            Command::new("git")
                .current_dir(&repository)
                .args(identity)
                .args(arguments),
        );
    }

    // A debug build shares the dependencies that the tests were built with.
    let url = format!("file://{}", repository.display());
    let root = TempDir::new().unwrap();
    stdout_of(
        cargo(&["install", "--locked", "--debug", "--git", &url])
            .arg("--root")
            .arg(root.path()),
    );
    assert_runs_standalone(&root.path().join("bin/pilotlight"));
}

#[test]
fn the_image_is_one_static_program_that_serves() {
    let images = Images::new();
    images.build_pilotlight("localhost/pilotlight");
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
    assert_runs_standalone(&files[0]);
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
