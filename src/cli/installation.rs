//! The flags that tell a one-off command which cluster or directory to look at.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tracing_subscriber::filter::LevelFilter;

use super::files_dir::FilesDir;
use super::kube_args::KubeArgs;
use super::runtime::run_command;
use crate::api::Dialect;
use crate::k8s::reader::ClusterReader;
use crate::store::hosts::HostStore;
use crate::store::state_dir;

#[derive(clap::Args)]
pub(super) struct Cluster {
    #[command(flatten)]
    pub access: KubeArgs,

    /// The API dialect [default: detected from the manifests or the installed CRDs]
    #[arg(long, value_enum, env = "PILOTLIGHT_API")]
    pub api: Option<Dialect>,
}

#[derive(clap::Args)]
pub(super) struct Installation {
    /// Use this directory of manifests instead of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", conflicts_with_all = ["kubeconfig", "context"])]
    pub dir: Option<PathBuf>,

    #[command(flatten)]
    pub files: FilesDir,

    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(clap::Args)]
pub(super) struct StateDir {
    /// The server's --state-dir [default: `state`, while a server is using it]
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_STATE_DIR", global = true)]
    pub state_dir: Option<PathBuf>,
}

impl StateDir {
    /// Opens the state of the server that serves these manifests. If there is none, the error says
    /// where it was looked for.
    pub fn host_store(&self, manifests: &Path) -> Result<HostStore> {
        let directory = state_dir::find(self.state_dir.as_deref(), manifests)?;
        Ok(HostStore::in_directory(directory))
    }

    /// Returns the directory of manifests of the server that is using this state now.
    pub fn served_manifests(&self) -> Option<PathBuf> {
        let directory = self.state_dir.as_deref();
        state_dir::served_manifests(directory.unwrap_or(Path::new(state_dir::DEFAULT)))
    }
}

/// The directory or the cluster that the flags name.
pub(super) enum Opened<'a> {
    Directory(&'a Path),
    Cluster(ClusterReader),
}

impl Cluster {
    /// Like `run`, for a command that has no `--dir`. Someone who has exported a directory may not
    /// expect it to reach whatever cluster their kubeconfig names.
    pub fn run_unless_directory<T>(
        &self,
        work: impl AsyncFnOnce(ClusterReader) -> Result<T>,
    ) -> Result<T> {
        let has_directory = std::env::var_os("PILOTLIGHT_DIR").is_some_and(|path| !path.is_empty());
        ensure!(
            !has_directory || self.access.names_a_cluster(),
            "PILOTLIGHT_DIR names a directory, and this command works only on a cluster; \
             use Git for a directory, or name the cluster with --kubeconfig or --context"
        );
        self.run(work)
    }

    /// Connects to the cluster, and runs `work` with a reader for it.
    pub fn run<T>(&self, work: impl AsyncFnOnce(ClusterReader) -> Result<T>) -> Result<T> {
        run_command(LevelFilter::ERROR, async {
            let client = self.access.options().read_only_client().await?;
            let reader = ClusterReader::new(client, self.api).await?;
            work(reader).await
        })
    }
}

impl Installation {
    /// Runs `work` on the directory if there is one, and else on the cluster.
    pub fn run<T>(&self, work: impl AsyncFnOnce(Opened<'_>) -> Result<T>) -> Result<T> {
        match &self.dir {
            Some(directory) => run_command(LevelFilter::ERROR, work(Opened::Directory(directory))),
            None => self
                .cluster
                .run(async |reader| work(Opened::Cluster(reader)).await),
        }
    }
}
