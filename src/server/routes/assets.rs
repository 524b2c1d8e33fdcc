//! `GET /assets/NAME`: kernels and images for network boots, from the directory `--assets`.
//!
//! `open` decides which files may be served. tower-http's `ServeFile` streams the file or a range
//! of it, and reads on blocking threads, so a slow disk holds up no config.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{self, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use tower_http::services::ServeFile;

use super::log_request;
use crate::server::State;
use crate::server::error::HttpError;
use crate::server::request::truncate;
use crate::sys::disk::io_error_text;

const CHUNK_BYTES: usize = 128 << 10;

/// The years 1970 to 9999, in seconds. `ServeFile` panics on a file modified at any other time.
const HTTP_DATES: Range<i64> = 0..253_402_300_800;

/// A regular file that may be served.
pub(super) struct OpenFile {
    pub file: File,
    pub metadata: Metadata,
}

pub(super) async fn get_asset(
    extract::State(state): extract::State<Arc<State>>,
    request: Parts,
) -> Response {
    let response = match find_asset(&state, &request).await {
        Ok(file) => send(&file, &request).await.into_response(),
        Err(error) => error.into_response(),
    };
    log_request(&request, None, &response);
    response
}

/// Opens the asset that the request's path names.
async fn find_asset(state: &State, request: &Parts) -> Result<OpenFile, HttpError> {
    let Some(directory) = state.settings.assets.clone() else {
        return Err(not_found("the server has no --assets"));
    };
    let encoded_name = &request.uri.path()["/assets/".len()..];
    let name = percent_decode_str(encoded_name).decode_utf8_lossy();
    let name = name.into_owned();
    let opened = tokio::task::spawn_blocking(move || open(&directory, &name)).await;
    let file = opened.map_err(|error| read_error(&error.to_string()))??;
    file.ok_or_else(|| not_found("there is no such asset"))
}

fn not_found(reason: &'static str) -> HttpError {
    tracing::warn!("{reason}, so the network boot that asks for it stops");
    HttpError::not_found(reason)
}

/// Opens `name` if it is a regular file, is not hidden, and is inside `directory` once all links
/// have been followed. Returns None for any other name.
///
/// Fails, and logs why, if there may be such a file but the server cannot read it.
pub(super) fn open(directory: &Path, name: &str) -> Result<Option<OpenFile>, HttpError> {
    if is_forbidden(name) {
        return Ok(None);
    }
    let error = match open_inside(directory, name) {
        Ok(file) => return Ok(file),
        Err(error) => error,
    };
    if names_no_file(&error) {
        return Ok(None);
    }
    Err(read_error(&format!(
        "{:?} in {}: {}",
        truncate(name),
        directory.display(),
        error_text(&error)
    )))
}

/// Whether `name` can be served, and is not empty. Nothing is logged.
pub(crate) fn has_contents(directory: &Path, name: &str) -> bool {
    if is_forbidden(name) {
        return false;
    }
    matches!(open_inside(directory, name), Ok(Some(file)) if file.metadata.len() > 0)
}

fn is_forbidden(name: &str) -> bool {
    let mut parts = name.split('/');
    parts.any(|part| part.is_empty() || part.starts_with('.') || part.contains('\0'))
}

fn names_no_file(error: &io::Error) -> bool {
    let is_missing = matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename
    );
    // These are a link that leads in a circle, and a socket.
    is_missing || matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENXIO))
}

/// Fails unless this process can list the directory of assets.
pub(crate) fn require_readable_assets(directory: &Path) -> anyhow::Result<()> {
    if let Err(error) = std::fs::read_dir(directory) {
        let place = directory.display();
        anyhow::bail!("cannot read the directory {place}: {}", error_text(&error));
    }
    Ok(())
}

/// Says why the assets, or one of them, cannot be read, and what to do about a lack of permission.
fn error_text(error: &io::Error) -> String {
    let cause = io_error_text(error);
    if error.kind() != ErrorKind::PermissionDenied {
        return cause;
    }
    format!(
        "{cause}; the server's user must be able to read it, and under SELinux a container also \
         needs `chcon -R -t container_file_t` on the node's directory"
    )
}

fn open_inside(directory: &Path, name: &str) -> io::Result<Option<OpenFile>> {
    let directory = directory.canonicalize()?;
    let path = directory.join(name).canonicalize()?;
    if !path.starts_with(&directory) {
        return Ok(None);
    }
    // Without O_NONBLOCK, opening a pipe would wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)?;
    let metadata = file.metadata()?;
    Ok(metadata.is_file().then_some(OpenFile { file, metadata }))
}

/// Sends the range of the file that the request asks for, or else the whole file.
pub(super) async fn send(file: &OpenFile, request: &Parts) -> Result<Response, HttpError> {
    let size = file.metadata.len();
    if let Some(range) = requested_range(request, size) {
        let response = serve_file(file, &request.method, Some(&range)).await?;
        // `ServeFile` ignores `If-Range`, but a download must not resume with a newer file's bytes.
        let if_range = request.headers.get(header::IF_RANGE);
        if if_range.is_none() || if_range == response.headers().get(header::ETAG) {
            return Ok(if range.is_empty() {
                past_the_end(size)
            } else {
                response
            });
        }
    }
    serve_file(file, &request.method, None).await
}

async fn serve_file(
    file: &OpenFile,
    method: &Method,
    range: Option<&Range<u64>>,
) -> Result<Response, HttpError> {
    if !HTTP_DATES.contains(&file.metadata.mtime()) {
        return Err(read_error(
            "its time of modification is before 1970 or after 9999",
        ));
    }
    let mut request = Request::new(Body::empty());
    *request.method_mut() = method.clone();
    if let Some(range) = range {
        let bounds = format!("bytes={}-{}", range.start, range.end.saturating_sub(1));
        let bounds = HeaderValue::try_from(bounds).expect("digits are valid in a header");
        request.headers_mut().insert(header::RANGE, bounds);
    }
    // This path leads to the very file that was checked, even if it has been replaced since.
    let response = ServeFile::new(format!("/proc/self/fd/{}", file.file.as_raw_fd()))
        .with_buf_chunk_size(CHUNK_BYTES)
        .try_call(request)
        .await
        .map_err(|error| read_error(&io_error_text(&error)))?;
    Ok(response.map(Body::new))
}

fn read_error(cause: &str) -> HttpError {
    tracing::warn!("cannot send a file: {cause}");
    HttpError::unavailable("the file cannot be read; the server's log says why")
}

fn past_the_end(size: u64) -> Response {
    let error = HttpError::new(
        StatusCode::RANGE_NOT_SATISFIABLE,
        "the range is past the end of the file",
    );
    ([(header::CONTENT_RANGE, format!("bytes */{size}"))], error).into_response()
}

/// The one range that the request asks for, cut to the file's size. It is empty if it starts past
/// the end. Any other `Range` header is ignored, where `ServeFile` would refuse it.
fn requested_range(request: &Parts, size: u64) -> Option<Range<u64>> {
    let text = request.headers.get(header::RANGE)?.to_str().ok()?;
    let (first, last) = text.strip_prefix("bytes=")?.trim().split_once('-')?;
    match (first.parse::<u64>(), last.parse::<u64>()) {
        (Ok(first), Ok(last)) if first <= last => Some(first..size.min(last.saturating_add(1))),
        (Ok(first), Err(_)) if last.is_empty() => Some(first..size),
        (Err(_), Ok(count)) if first.is_empty() => Some(size.saturating_sub(count)..size),
        _ => None,
    }
}
