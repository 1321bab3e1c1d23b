//! A Bloom filter that says which blocks of entries cannot hold a piece of text.

/// With the rest of its row, this fills one page of the database.
const BYTES: usize = 3840;

pub struct Trigrams(pub Box<[u8; BYTES]>);

impl Default for Trigrams {
    fn default() -> Self {
        Self(Box::new([0; BYTES]))
    }
}

impl Trigrams {
    pub fn add(&mut self, text: &str) {
        bits(text).for_each(|bit| self.0[bit / 8] |= 1 << (bit % 8));
    }
}

/// Part of the stored format. Ignores the case of ASCII letters, as SQLite's LIKE does.
pub fn bits(text: &str) -> impl Iterator<Item = usize> {
    text.as_bytes().windows(3).map(|three| {
        let letter = |at: usize| three[at].to_ascii_lowercase();
        let number = u32::from_le_bytes([letter(0), letter(1), letter(2), 0]);
        ((u64::from(number.wrapping_mul(0x9e37_79b1)) * (BYTES as u64 * 8)) >> 32) as usize
    })
}

pub fn has_all(stored: &[u8], wanted: &[usize]) -> bool {
    let is_set = |bit: &usize| {
        stored
            .get(bit / 8)
            .is_none_or(|byte| byte & 1 << (bit % 8) != 0)
    };
    wanted.iter().all(is_set)
}
