//! `/assets/…`: kernels and images, streamed from one directory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{self, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;

use super::{logged, refusal};
use crate::server::State;

/// Each is read on a thread of its own, so a slow disk holds up no config.
const CHUNK_BYTES: u64 = 128 << 10;

pub(crate) async fn answer(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
) -> Response {
    let (request, _) = request.into_parts();
    let name = percent_encoding::percent_decode_str(&request.uri.path()["/assets/".len()..])
        .decode_utf8_lossy()
        .into_owned();
    let absence = if state.settings.assets.is_some() {
        "there is no such asset"
    } else {
        "the server has no --assets"
    };
    let found =
        tokio::task::spawn_blocking(move || open(state.settings.assets.as_deref()?, &name)).await;
    let response = match found.ok().flatten() {
        Some((file, metadata)) => send(file, &metadata, &request.headers),
        None => {
            tracing::warn!("{absence}, so the network boot that asks for it stops");
            refusal(StatusCode::NOT_FOUND, absence)
        }
    };
    logged(&request, None, response)
}

/// Only a regular file that is in the directory once all links are followed, and that is not hidden.
pub(crate) fn open(directory: &Path, name: &str) -> Option<(File, std::fs::Metadata)> {
    if name
        .split('/')
        .any(|part| part.is_empty() || part.starts_with('.'))
    {
        return None;
    }
    let directory = directory.canonicalize().ok()?;
    let path = directory
        .join(name)
        .canonicalize()
        .ok()
        .filter(|path| path.starts_with(&directory))?;
    // Opening a pipe would wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
        .ok()?;
    file.metadata()
        .ok()
        .filter(|metadata| metadata.is_file())
        .map(|metadata| (file, metadata))
}

pub(crate) fn send(file: File, metadata: &std::fs::Metadata, headers: &HeaderMap) -> Response {
    let size = metadata.len();
    let tag = format!(
        "\"{:x}-{:x}.{:x}\"",
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec()
    );
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    // A download that is resumed must not be finished with the bytes of a newer file.
    let asked = text(header::RANGE)
        .filter(|_| text(header::IF_RANGE).is_none_or(|held| held == tag))
        .and_then(|text| range(text, size));
    let (status, part) = match asked {
        Some(part) if part.is_empty() => {
            let refused = refusal(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "the range is past the end",
            );
            return (
                [(header::CONTENT_RANGE, format!("bytes */{size}"))],
                refused,
            )
                .into_response();
        }
        Some(part) => (StatusCode::PARTIAL_CONTENT, part),
        None => (StatusCode::OK, 0..size),
    };
    let position = (status != StatusCode::OK).then(|| {
        [(
            header::CONTENT_RANGE,
            format!("bytes {}-{}/{size}", part.start, part.end - 1),
        )]
    });
    let about = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, (part.end - part.start).to_string()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::ETAG, tag),
    ];
    let next = async |(file, left): (Arc<File>, Range<u64>)| {
        if left.is_empty() {
            return Ok(None);
        }
        let end = left.end.min(left.start + CHUNK_BYTES);
        let read = move || {
            let mut chunk = vec![0; (end - left.start) as usize];
            file.read_exact_at(&mut chunk, left.start)
                .map(|()| Some((Bytes::from(chunk), (file, end..left.end))))
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(io::Error::other)?
    };
    (
        status,
        position,
        about,
        Body::from_stream(futures::stream::try_unfold((Arc::new(file), part), next)),
    )
        .into_response()
}

/// One range of bytes. Anything else may be answered with the whole, and is. An empty one cannot be satisfied.
fn range(text: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = text.strip_prefix("bytes=")?.trim().split_once('-')?;
    Some(match (first.parse::<u64>(), last.parse::<u64>()) {
        (Ok(first), Ok(last)) if first <= last => first..size.min(last.saturating_add(1)),
        (Ok(first), Err(_)) if last.is_empty() => first..size,
        (Err(_), Ok(count)) if first.is_empty() => size.saturating_sub(count)..size,
        _ => return None,
    })
}
