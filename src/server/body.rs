//! Response bodies that are ready to send.
//!
//! A body is a list of `Bytes`. Bodies share the pieces that they have in common, and sending one
//! copies none of them.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::HeaderValue;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use crate::ignition::inline;

/// A body that many clients get, in both content encodings.
pub(super) struct CachedBody {
    pub plain: Payload,
    /// Made when a client first accepts gzip, since Ignition never does.
    gzipped: OnceCell<Payload>,
}

impl CachedBody {
    /// This hashes the whole body, so call it on a blocking thread.
    pub fn new(pieces: Vec<Bytes>) -> Self {
        Self {
            plain: Payload::new(pieces),
            gzipped: OnceCell::new(),
        }
    }

    /// Returns None if the task that compresses the body could not run.
    pub async fn gzipped(&self) -> Option<&Payload> {
        let pieces = self.plain.pieces.clone();
        let compress = move || Payload::new(vec![inline::gzip(&pieces.concat()).into()]);
        self.gzipped
            .get_or_try_init(|| tokio::task::spawn_blocking(compress))
            .await
            .ok()
    }
}

/// The bytes of a body in one content encoding, and their ETag.
pub(super) struct Payload {
    pieces: Arc<[Bytes]>,
    etag: HeaderValue,
}

impl Payload {
    fn new(pieces: Vec<Bytes>) -> Self {
        Self {
            etag: etag(&pieces),
            pieces: pieces.into(),
        }
    }

    /// The ETag depends on the content alone, so that replicas agree on it.
    pub fn etag(&self) -> &HeaderValue {
        &self.etag
    }

    /// Makes a payload of `pieces`, which must depend on nothing but this payload and `difference`.
    ///
    /// The new ETag comes from this payload's ETag and `difference`, so a request for one machine's
    /// config does not hash the whole config again.
    pub fn derive(&self, pieces: Vec<Bytes>, difference: &[u8]) -> Self {
        Self {
            pieces: pieces.into(),
            etag: etag(&[self.etag().as_bytes(), difference]),
        }
    }

    /// Makes a payload that has `ending` in place of this payload's last byte.
    pub fn with_ending(&self, ending: Bytes) -> Self {
        let mut pieces = self.pieces.to_vec();
        if let Some(last) = pieces.last_mut() {
            last.truncate(last.len().saturating_sub(1));
        }
        pieces.push(ending.clone());
        self.derive(pieces, &ending)
    }

    /// Returns a body for hyper. It drops `guard` once the last byte is written or the client left.
    pub fn stream<G>(&self, guard: G) -> PayloadStream<G> {
        PayloadStream {
            pieces: self.pieces.clone(),
            next: 0,
            guard: Some(guard),
        }
    }
}

fn etag(pieces: &[impl AsRef<[u8]>]) -> HeaderValue {
    let mut hash = Sha256::new();
    for piece in pieces {
        hash.update(piece);
    }
    let digits = hex::encode(&hash.finalize()[..16]);
    HeaderValue::try_from(format!("\"{digits}\"")).expect("hex digits are valid in a header")
}

/// Hands a payload to hyper, one piece for each frame.
pub(super) struct PayloadStream<G> {
    pieces: Arc<[Bytes]>,
    next: usize,
    guard: Option<G>,
}

/// A body's last piece, which carries the guard.
///
/// hyper drops a body once it has queued the frames, but keeps each frame until it is written.
struct GuardedBytes<G> {
    piece: Bytes,
    _guard: G,
}

impl<G> AsRef<[u8]> for GuardedBytes<G> {
    fn as_ref(&self) -> &[u8] {
        &self.piece
    }
}

impl<G: Send + Unpin + 'static> hyper::body::Body for PayloadStream<G> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(mut piece) = self.pieces.get(self.next).cloned() else {
            return Poll::Ready(None);
        };
        self.next += 1;
        if self.is_end_stream() {
            piece = Bytes::from_owner(GuardedBytes {
                piece,
                _guard: self.guard.take(),
            });
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.next == self.pieces.len()
    }

    fn size_hint(&self) -> SizeHint {
        let remaining: usize = self.pieces[self.next..].iter().map(Bytes::len).sum();
        SizeHint::with_exact(remaining as u64)
    }
}
