//! Ready bytes of one config in one spec.
//!
//! A pool's specs differ in a few places only. So each body is a few pieces, and the pieces that
//! the specs have in common are kept once.

use std::convert::Infallible;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::HeaderValue;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use crate::ignition::inline;

pub(super) struct Body {
    pub plain: Encoded,
    /// Made when first asked for, since Ignition never does.
    gzipped: OnceCell<Encoded>,
}

/// A body in one content encoding.
pub(super) struct Encoded {
    pieces: Arc<[Bytes]>,
    pub tag: HeaderValue,
}

impl Body {
    /// Bodies for texts that are alike from their version on, such as the specs of one major version.
    pub fn sharing(texts: &[String]) -> Vec<Self> {
        let parts: Vec<(&[u8], &[u8])> = texts
            .iter()
            .map(|text| text.as_bytes().split_at(after_version(text)))
            .collect();
        let Some(&(_, first)) = parts.first() else {
            return Vec::new();
        };
        let start = parts
            .iter()
            .map(|(_, rest)| common_start(first, rest))
            .min()
            .unwrap_or(0);
        let end = parts
            .iter()
            .map(|(_, rest)| common_end(&first[start..], &rest[start..]))
            .min()
            .unwrap_or(0);
        let mut kept: Vec<(Bytes, [u8; 32])> = Vec::new();
        let mut keep = |piece: &[u8]| match kept.iter().find(|(other, _)| **other == *piece) {
            Some(same) => same.clone(),
            None => kept
                .push_mut((Bytes::copy_from_slice(piece), Sha256::digest(piece).into()))
                .clone(),
        };
        let body = |(head, rest): (&[u8], &[u8])| {
            let pieces = [
                head,
                &rest[..start],
                &rest[start..rest.len() - end],
                &rest[rest.len() - end..],
            ];
            let (pieces, digests): (Vec<_>, Vec<_>) = pieces
                .into_iter()
                .filter(|piece| !piece.is_empty())
                .map(&mut keep)
                .unzip();
            Self {
                plain: Encoded {
                    pieces: pieces.into(),
                    tag: tag(digests.as_flattened()),
                },
                gzipped: OnceCell::new(),
            }
        };
        parts.into_iter().map(body).collect()
    }

    pub async fn gzipped(&self) -> Option<&Encoded> {
        let pieces = self.plain.pieces.clone();
        let compress = move || {
            let packed = inline::gzip(&pieces.concat());
            Encoded {
                tag: tag(&packed),
                pieces: [packed.into()].into(),
            }
        };
        self.gzipped
            .get_or_try_init(|| tokio::task::spawn_blocking(compress))
            .await
            .ok()
    }
}

impl Encoded {
    pub fn whole(&self) -> Vec<u8> {
        self.pieces.concat()
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    /// These bytes of it, without a copy.
    pub fn slice(&self, range: Range<usize>) -> impl Iterator<Item = Bytes> {
        let placed = self.pieces.iter().scan(0, |end, piece| {
            Some((std::mem::replace(end, *end + piece.len()), piece))
        });
        placed.filter_map(move |(start, piece)| {
            let within =
                range.start.saturating_sub(start)..range.end.saturating_sub(start).min(piece.len());
            (!within.is_empty()).then(|| piece.slice(within))
        })
    }

    /// A body that follows from this one and from `own` alone, so that a tag of the two is its tag.
    pub fn derived(&self, own: Bytes, pieces: impl FnOnce(Bytes) -> Vec<Bytes>) -> Self {
        Self {
            tag: tag(&[self.tag.as_bytes(), &own].concat()),
            pieces: pieces(own).into(),
        }
    }

    /// `witness` is dropped when the last byte has been written, or the client has gone.
    pub fn stream<W>(&self, witness: W) -> Stream<W> {
        Stream {
            pieces: self.pieces.clone(),
            next: 0,
            witness: Some(witness),
        }
    }
}

/// From the bytes alone, so that replicas agree on it.
fn tag(bytes: &[u8]) -> HeaderValue {
    HeaderValue::try_from(format!("\"{}\"", hex::encode(&Sha256::digest(bytes)[..16])))
        .expect("hex digits are fit for a header")
}

fn after_version(text: &str) -> usize {
    const KEY: &str = r#""version":""#;
    text.find(KEY)
        .map_or(0, |start| text.len().min(start + KEY.len() + "3.0.0".len()))
}

/// Whole blocks are compared, which is many times faster; the few bytes left over are not shared.
const BLOCK: usize = 256;

fn common_start(a: &[u8], b: &[u8]) -> usize {
    a.chunks(BLOCK)
        .zip(b.chunks(BLOCK))
        .take_while(|(a, b)| a == b)
        .map(|(block, _)| block.len())
        .sum()
}

fn common_end(a: &[u8], b: &[u8]) -> usize {
    a.rchunks(BLOCK)
        .zip(b.rchunks(BLOCK))
        .take_while(|(a, b)| a == b)
        .map(|(block, _)| block.len())
        .sum()
}

pub(super) struct Stream<W> {
    pieces: Arc<[Bytes]>,
    next: usize,
    witness: Option<W>,
}

/// hyper drops a body once it has queued the frames, but keeps each frame until it is written.
struct Witnessed<W> {
    piece: Bytes,
    _witness: W,
}

impl<W> AsRef<[u8]> for Witnessed<W> {
    fn as_ref(&self) -> &[u8] {
        &self.piece
    }
}

impl<W: Send + Unpin + 'static> hyper::body::Body for Stream<W> {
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
            piece = Bytes::from_owner(Witnessed {
                piece,
                _witness: self.witness.take(),
            });
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.next == self.pieces.len()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(
            self.pieces[self.next..]
                .iter()
                .map(|piece| piece.len() as u64)
                .sum(),
        )
    }
}
