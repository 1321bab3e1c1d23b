//! Finding any of several texts in one pass that reads only a sample of the input.
//!
//! Credentials are long. If the shortest has 40 bytes, any match covers one of the four-byte
//! pieces that begin at every 37th byte, so only those pieces are looked up.

const PIECE: usize = 4;
/// Longer strides gain nothing, since each cache line is read anyway.
const LONGEST_STRIDE: usize = 64;
const WORDS: usize = 512;

#[derive(Clone)]
pub struct Sieve {
    /// Shortens a piece to the shortest needle.
    mask: u32,
    stride: usize,
    /// By a piece's hash, whether `pieces` may have it.
    seen: Box<[u64; WORDS]>,
    /// Sorted, so that of equal pieces the one of the earliest match comes first.
    pieces: Vec<Piece>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Piece {
    bytes: u32,
    /// How far into the stride the needle would begin.
    start: usize,
    needle: usize,
}

/// A word of `seen`, and two bits in it. With one, chance alone would stop the search too often.
#[inline]
fn hash(piece: u32) -> (usize, u64) {
    let hash = u64::from(piece).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = 1 << (hash >> 32 & 63) | 1 << (hash >> 40 & 63);
    ((hash >> (64 - WORDS.ilog2())) as usize, bits)
}

#[inline]
fn piece(text: &[u8], mask: u32) -> u32 {
    let short = || {
        text.iter()
            .rfold(0, |piece, byte| piece << 8 | u32::from(*byte))
    };
    text.first_chunk()
        .map_or_else(short, |piece| u32::from_le_bytes(*piece))
        & mask
}

impl Sieve {
    /// No needle may be empty.
    pub fn new<'a>(needles: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let shortest = needles.clone().map(<[u8]>::len).min().unwrap_or(usize::MAX);
        let width = shortest.min(PIECE);
        let mut sieve = Self {
            mask: u32::MAX >> (8 * (PIECE - width)),
            stride: (shortest - width + 1).min(LONGEST_STRIDE),
            seen: Box::new([0; _]),
            pieces: Vec::new(),
        };
        for (needle, text) in needles.enumerate() {
            for (offset, start) in (0..sieve.stride).rev().enumerate() {
                let bytes = piece(&text[offset..], sieve.mask);
                let (word, bits) = hash(bytes);
                sieve.seen[word] |= bits;
                sieve.pieces.push(Piece {
                    bytes,
                    start,
                    needle,
                });
            }
        }
        sieve.pieces.sort_unstable();
        sieve
    }

    /// Where the earliest match begins, and the number of the first needle that matches there.
    pub fn find<'a>(
        &self,
        text: &[u8],
        needle: impl Fn(usize) -> &'a [u8],
    ) -> Option<(usize, usize)> {
        let mut from = 0;
        while let Some((start, bytes)) = self.next_candidate(text, from) {
            let first = self.pieces.partition_point(|piece| piece.bytes < bytes);
            let found = self.pieces[first..]
                .iter()
                .take_while(|piece| piece.bytes == bytes)
                .map(|piece| (start + piece.start, piece.needle))
                .find(|(at, number)| text[*at..].starts_with(needle(*number)));
            if found.is_some() {
                return found;
            }
            from = start + self.stride;
        }
        None
    }

    /// The start of the next stride whose piece may be a needle's, and that piece.
    // Inlined, this loop runs out of registers.
    #[inline(never)]
    fn next_candidate(&self, text: &[u8], mut from: usize) -> Option<(usize, u32)> {
        let (seen, stride, mask) = (&*self.seen, self.stride, self.mask);
        loop {
            let bytes = piece(text.get(from + stride - 1..)?, mask);
            let (word, bits) = hash(bytes);
            if seen[word] & bits == bits {
                return Some((from, bytes));
            }
            from += stride;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_finds_what_a_search_of_every_place_does(
            needles in prop::collection::vec("[ab]{1,9}|[ab]{66,80}", 0..4),
            parts in prop::collection::vec(("[abc]{0,70}", 0..8usize), 0..4),
        ) {
            let text: String = parts.iter().flat_map(|(filler, pick)| [filler.as_str(), needles.get(*pick).map_or("", String::as_str)]).collect();
            let expected = (0..text.len()).find_map(|at| {
                Some((at, needles.iter().position(|needle| text[at..].starts_with(needle))?))
            });
            let sieve = Sieve::new(needles.iter().map(String::as_bytes));
            prop_assert_eq!(sieve.find(text.as_bytes(), |number| needles[number].as_bytes()), expected);
        }
    }
}
