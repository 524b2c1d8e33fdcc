//! `GET /agent/ARCH`: the pilotlight binary, which new machines run as their agent.
//!
//! The file `agent/ARCH` in `--assets` is served if it exists. Otherwise the server sends its own
//! executable, if that is for the same architecture.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use tokio::sync::Mutex;

use super::assets::{self, OpenFile};
use super::log_request;
use crate::boot::ipxe;
use crate::server::State;
use crate::server::error::HttpError;
use crate::server::request::query_value;
use crate::sys::{disk, glibc};

/// Finds the agent's binary for each architecture, and remembers its hash.
pub(in crate::server) struct AgentBinaries {
    assets: Option<PathBuf>,
    /// By architecture.
    hashes: Mutex<HashMap<&'static str, CachedHash>>,
}

pub(in crate::server) struct AgentBinary {
    file: OpenFile,
    /// In hex.
    pub sha512: Arc<str>,
}

struct CachedHash {
    version: FileVersion,
    sha512: Arc<str>,
}

/// The metadata that changes when a file is edited or replaced.
#[derive(PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    size: u64,
    ctime: i64,
    ctime_nanoseconds: i64,
}

impl FileVersion {
    fn new(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            ctime: metadata.ctime(),
            ctime_nanoseconds: metadata.ctime_nsec(),
        }
    }
}

impl AgentBinaries {
    pub fn new(assets: Option<PathBuf>) -> Self {
        Self {
            assets,
            hashes: Mutex::default(),
        }
    }

    /// Opens the binary for `architecture`, and hashes it if it has changed. None if there is none,
    /// or it cannot be read.
    pub async fn open(&self, architecture: &'static str) -> Option<AgentBinary> {
        let asset = match &self.assets {
            // `open` logs an error. The server's own file may not run there, so it is no substitute.
            Some(directory) => assets::open(directory, &format!("agent/{architecture}")).ok()?,
            None => None,
        };
        let is_server_executable = asset.is_none();
        let file = asset.or_else(|| open_server_executable(architecture))?;
        let version = FileVersion::new(&file.metadata);

        let mut hashes = self.hashes.lock().await;
        if let Some(cached) = hashes.get(architecture)
            && cached.version == version
        {
            let sha512 = cached.sha512.clone();
            return Some(AgentBinary { file, sha512 });
        }
        if is_server_executable && !glibc::is_static() {
            tracing::warn!(
                "this build is not static, so as an agent it needs a glibc as new as the one it \
                 was built on; put one from `cargo static` at agent/{architecture} in --assets"
            );
        }
        let sha512 =
            tokio::task::block_in_place(|| disk::hash_of::<sha2::Sha512>(&file.file)).ok()?;
        let sha512 = Arc::<str>::from(sha512);
        let cached = CachedHash {
            version,
            sha512: sha512.clone(),
        };
        hashes.insert(architecture, cached);
        Some(AgentBinary { file, sha512 })
    }
}

fn open_server_executable(architecture: &str) -> Option<OpenFile> {
    if architecture != std::env::consts::ARCH {
        return None;
    }
    let file = File::open("/proc/self/exe").ok()?;
    let metadata = file.metadata().ok()?;
    Some(OpenFile { file, metadata })
}

pub(super) async fn get_agent(
    extract::State(state): extract::State<Arc<State>>,
    request: Parts,
) -> Response {
    let response = match find_binary(&state, &request).await {
        Ok(binary) => assets::send(&binary.file, &request).await.into_response(),
        Err(error) => error.into_response(),
    };
    log_request(&request, None, &response);
    response
}

/// Opens the binary for the architecture in the path. The query may give the start of its hash.
async fn find_binary(state: &State, request: &Parts) -> Result<AgentBinary, HttpError> {
    let binary = match ipxe::architecture(&request.uri.path()["/agent/".len()..]) {
        Some(architecture) => state.agent_binaries.open(architecture).await,
        None => None,
    };
    let Some(hash_prefix) = query_value(request, "sha512") else {
        return binary
            .ok_or_else(|| HttpError::not_found("there is no agent for this architecture"));
    };
    match binary {
        Some(binary) if binary.sha512.starts_with(&hash_prefix) => Ok(binary),
        // Ignition retries a 503, and may then reach the replica that made its config.
        _ => Err(HttpError::unavailable(
            "this server has a different build from the one that the config names",
        )),
    }
}
