//! The arguments that name manifests to read: paths, or `--dir` as for the server.

use std::path::PathBuf;

use super::output;

#[derive(clap::Args)]
pub(super) struct ManifestPaths {
    /// Manifest files and directories; - is standard input [default: --dir, or else $PILOTLIGHT_DIR]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A directory of manifests, in place of PATH
    #[arg(long, value_name = "DIR", conflicts_with = "paths")]
    dir: Option<PathBuf>,
}

impl ManifestPaths {
    /// Returns at least one path, or exits. The variable is read here, because for clap it would
    /// conflict with PATH as `--dir` does.
    pub fn resolve(&self) -> Vec<PathBuf> {
        if !self.paths.is_empty() {
            return self.paths.clone();
        }
        let from_variable = std::env::var_os("PILOTLIGHT_DIR").filter(|dir| !dir.is_empty());
        match self.dir.clone().or(from_variable.map(PathBuf::from)) {
            Some(directory) => vec![directory],
            None => output::exit_with_usage_error("name the manifests, as PATH or with --dir"),
        }
    }
}
