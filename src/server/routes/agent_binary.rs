//! `/agent/<arch>`: this program, for the machines. One in `--assets` goes before the server's own file.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::StatusCode;
use axum::response::Response;
use tokio::sync::Mutex;

use super::{assets, logged, parameter, refusal};
use crate::boot::ipxe;
use crate::server::State;
use crate::sys::disk;

/// Inode, size and time of change.
type Stamp = (u64, u64, i64, i64);

pub(crate) struct Programs {
    assets: Option<PathBuf>,
    /// By architecture.
    hashes: Mutex<HashMap<&'static str, (Stamp, Arc<str>)>>,
}

pub(crate) struct Program {
    file: File,
    metadata: Metadata,
    pub sha512: Arc<str>,
}

impl Programs {
    pub fn new(assets: Option<PathBuf>) -> Self {
        Self {
            assets,
            hashes: Mutex::default(),
        }
    }

    pub async fn open(&self, architecture: &'static str) -> Option<Program> {
        let given = self
            .assets
            .as_ref()
            .and_then(|assets| assets::open(assets, &format!("agent/{architecture}")));
        let is_own = given.is_none();
        let (file, metadata) = given.or_else(|| {
            let own = File::open("/proc/self/exe")
                .ok()
                .filter(|_| architecture == std::env::consts::ARCH)?;
            own.metadata().ok().map(|metadata| (own, metadata))
        })?;
        let stamp = (
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        );
        let mut hashes = self.hashes.lock().await;
        if hashes
            .get(architecture)
            .is_none_or(|(known, _)| *known != stamp)
        {
            if is_own && !crate::sys::glibc::is_static() {
                tracing::warn!(
                    "this build is not static, so as an agent it needs a glibc as new as the one it was built on; \
                     put one from `cargo static` at agent/{architecture} in --assets"
                );
            }
            hashes.insert(
                architecture,
                (
                    stamp,
                    tokio::task::block_in_place(|| disk::sha512(&file))
                        .ok()?
                        .into(),
                ),
            );
        }
        Some(Program {
            sha512: hashes.get(architecture)?.1.clone(),
            file,
            metadata,
        })
    }
}

pub(crate) async fn answer(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
) -> Response {
    let (request, _) = request.into_parts();
    let architecture = ipxe::architecture(&request.uri.path()["/agent/".len()..]);
    let program =
        futures::future::OptionFuture::from(architecture.map(|it| state.programs.open(it)))
            .await
            .flatten();
    let response = match (program, parameter(&request, "sha512")) {
        (Some(program), wanted)
            if wanted
                .as_ref()
                .is_none_or(|wanted| program.sha512.starts_with(wanted)) =>
        {
            assets::send(program.file, &program.metadata, &request.headers)
        }
        (_, Some(_)) => refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            "this server has another build than the config names",
        ),
        _ => refusal(
            StatusCode::NOT_FOUND,
            "there is no agent for this architecture",
        ),
    };
    logged(&request, None, response)
}
