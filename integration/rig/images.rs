//! Container images, built by buildah in a store of the test's own. No registry is asked.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{replace, stdout_of};

pub struct Images(TempDir);

pub fn static_program() -> PathBuf {
    std::env::var_os("PILOTLIGHT_STATIC")
        .expect("integration/run builds the static program")
        .into()
}

impl Images {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn buildah(&self) -> Command {
        let mut command = Command::new("buildah");
        command
            .arg("--root")
            .arg(self.0.path().join("store"))
            .arg("--runroot")
            .arg(self.0.path().join("run"));
        command.arg("--storage-driver=vfs");
        command
    }

    /// The Dockerfile's last stage, around the static program of the tests.
    pub fn build_ours(&self, name: &str) {
        let whole = include_str!("../../Dockerfile");
        self.build(
            name,
            &whole[whole.rfind("FROM ").unwrap()..],
            (&static_program(), "pilotlight"),
        );
    }

    /// It sleeps.
    pub fn build_idle(&self, name: &str) {
        let recipe = "FROM scratch\nCOPY --from=build /busybox /\nENTRYPOINT [\"/busybox\", \"sleep\", \"inf\"]\n";
        self.build(name, recipe, (Path::new("/bin/busybox"), "busybox"));
    }

    /// The file is all that the stage `build` has.
    fn build(&self, name: &str, recipe: &str, (file, as_name): (&Path, &str)) {
        let context = TempDir::new_in(&self.0).unwrap();
        replace(&context.path().join("Dockerfile"), recipe);
        std::fs::copy(file, context.path().join(as_name)).unwrap();
        let stage = format!("--build-context=build={}", context.path().display());
        stdout_of(
            self.buildah()
                .args([
                    "build",
                    "--isolation=chroot",
                    "--pull-never",
                    &stage,
                    "--tag",
                    name,
                ])
                .arg(context.path()),
        );
    }

    /// As `ctr images import` reads it.
    pub fn save(&self, name: &str, path: &Path) {
        stdout_of(self.buildah().args([
            "push",
            name,
            &format!("docker-archive:{}:{name}", path.display()),
        ]));
    }
}
