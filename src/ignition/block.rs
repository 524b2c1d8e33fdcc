//! Text, sixteen bytes at a time. Data URLs are most of a config, and a build for size does not vectorise loops.

use wide::u8x16;

pub(super) const BYTES: usize = 16;

/// Each question is answered for every byte, as a mask.
#[derive(Clone, Copy)]
pub(super) struct Block(u8x16);

impl Block {
    /// Past the text's end it holds `z`, which needs no escape and is no hex digit.
    #[inline(always)]
    pub fn at(text: &[u8], start: usize) -> Self {
        let rest = text.get(start..).unwrap_or_default();
        Self(u8x16::from_array(
            rest.first_chunk().copied().unwrap_or_else(|| padded(rest)),
        ))
    }

    #[inline(always)]
    pub fn is(self, byte: u8) -> u8x16 {
        self.0.simd_eq(u8x16::splat(byte))
    }

    #[inline(always)]
    pub fn within(self, first: u8, last: u8) -> u8x16 {
        let distance = self.0 - u8x16::splat(first);
        distance.min(u8x16::splat(last - first)).simd_eq(distance)
    }
}

#[cold]
fn padded(rest: &[u8]) -> [u8; BYTES] {
    let mut bytes = [b'z'; BYTES];
    bytes[..rest.len()].copy_from_slice(rest);
    bytes
}

/// The place of the first byte that is marked in the block at some start.
#[inline(always)]
pub(super) fn position(text: &[u8], marks: impl Fn(usize) -> u8x16) -> Option<usize> {
    let mut start = 0;
    while start < text.len() {
        match marks(start).to_bitmask() {
            0 => start += BYTES,
            marked => return Some(start + marked.trailing_zeros() as usize),
        }
    }
    None
}

/// Four blocks share a loop, since the processor cannot foresee where one ends.
#[inline(always)]
pub(super) fn each_place(text: &[u8], byte: u8, mut visit: impl FnMut(usize)) {
    for start in (0..text.len()).step_by(4 * BYTES) {
        let mut marked = 0;
        for offset in [0, BYTES, 2 * BYTES, 3 * BYTES] {
            marked |= u64::from(Block::at(text, start + offset).is(byte).to_bitmask()) << offset;
        }
        while marked != 0 {
            visit(start + marked.trailing_zeros() as usize);
            marked &= marked - 1;
        }
    }
}
