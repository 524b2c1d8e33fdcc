//! The flags by which a command that ends is told which installation to ask.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing_subscriber::filter::LevelFilter;

use super::runtime::briefly;
use crate::api::Dialect;
use crate::k8s::kubernetes;
use crate::k8s::reader::ClusterReader;
use crate::store::hosts::HostStore;
use crate::store::state_dir;

#[derive(clap::Args)]
pub(super) struct Cluster {
    #[command(flatten)]
    pub access: kubernetes::KubeArgs,

    /// The dialect [default: that of the manifests, or of the installed CRDs]
    #[arg(long, value_enum, env = "PILOTLIGHT_API")]
    pub api: Option<Dialect>,
}

#[derive(clap::Args)]
pub(super) struct Installation {
    /// A directory of manifests, in place of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", conflicts_with_all = ["kubeconfig", "context"])]
    pub dir: Option<PathBuf>,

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
    /// The state of the server of these manifests. Fails, and says where it has looked, if that is not there.
    pub fn records_of(&self, manifests: &Path) -> Result<HostStore> {
        Ok(HostStore::in_directory(state_dir::find(
            self.state_dir.as_deref(),
            manifests,
        )?))
    }
}

pub(super) enum Opened<'a> {
    Directory(&'a Path),
    Cluster(ClusterReader),
}

impl Cluster {
    pub fn run<T>(&self, work: impl AsyncFnOnce(ClusterReader) -> Result<T>) -> Result<T> {
        briefly(LevelFilter::ERROR, async {
            work(ClusterReader::new(self.access.readers_client().await?, self.api).await?).await
        })
    }
}

impl Installation {
    pub fn run<T>(&self, work: impl AsyncFnOnce(Opened<'_>) -> Result<T>) -> Result<T> {
        match &self.dir {
            Some(directory) => briefly(LevelFilter::ERROR, work(Opened::Directory(directory))),
            None => self
                .cluster
                .run(async |reader| work(Opened::Cluster(reader)).await),
        }
    }
}
