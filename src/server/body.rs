//! Ready bytes of one config in one spec.
//!
//! A pool's specs differ in a few places only. So each body is a few pieces, and the pieces that
//! the specs have in common are kept once.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

pub(super) struct Body {
    pieces: Arc<[Bytes]>,
}

impl Body {
    /// Bodies for texts that are alike from their version on, such as the specs of one major version.
    pub fn sharing(texts: &[String]) -> Vec<Self> {
        let parts: Vec<(&[u8], &[u8])> =
            texts.iter().map(|text| text.as_bytes().split_at(after_version(text))).collect();
        let Some(&(_, first)) = parts.first() else { return Vec::new() };
        let start = parts.iter().map(|(_, rest)| common_start(first, rest)).min().unwrap_or(0);
        let end = parts.iter().map(|(_, rest)| common_end(&first[start..], &rest[start..])).min().unwrap_or(0);
        let mut kept: Vec<Bytes> = Vec::new();
        let mut keep = |piece: &[u8]| match kept.iter().find(|other| **other == *piece) {
            Some(same) => same.clone(),
            None => kept.push_mut(Bytes::copy_from_slice(piece)).clone(),
        };
        let body = |(head, rest): (&[u8], &[u8])| {
            let pieces = [head, &rest[..start], &rest[start..rest.len() - end], &rest[rest.len() - end..]];
            Self { pieces: pieces.into_iter().filter(|piece| !piece.is_empty()).map(&mut keep).collect() }
        };
        parts.into_iter().map(body).collect()
    }

    pub fn stream(&self) -> Stream {
        Stream { pieces: self.pieces.clone(), next: 0 }
    }
}

fn after_version(text: &str) -> usize {
    const KEY: &str = r#""version":""#;
    text.find(KEY).map_or(0, |start| text.len().min(start + KEY.len() + "3.0.0".len()))
}

/// Whole blocks are compared, which is many times faster; the few bytes left over are not shared.
const BLOCK: usize = 256;

fn common_start(a: &[u8], b: &[u8]) -> usize {
    a.chunks(BLOCK).zip(b.chunks(BLOCK)).take_while(|(a, b)| a == b).map(|(block, _)| block.len()).sum()
}

fn common_end(a: &[u8], b: &[u8]) -> usize {
    a.rchunks(BLOCK).zip(b.rchunks(BLOCK)).take_while(|(a, b)| a == b).map(|(block, _)| block.len()).sum()
}

pub(super) struct Stream {
    pieces: Arc<[Bytes]>,
    next: usize,
}

impl hyper::body::Body for Stream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = self.pieces.get(self.next).cloned();
        self.next += usize::from(piece.is_some());
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.next == self.pieces.len()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.pieces[self.next..].iter().map(|piece| piece.len() as u64).sum())
    }
}
