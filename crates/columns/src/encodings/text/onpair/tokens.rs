//! OnPair's table of tokens: how it is stored, and how codes are expanded with it.
//!
//! A token's code is its position in the table. The tokens are sorted, so each is stored as what it
//! adds to a prefix of the one before:
//!
//! ```text
//! count             tokens: 1 to 4,096
//! for each token:   u8      high half: the leading bytes that it shares with the token before
//!                           low half: one less than the number of bytes that follow
//!                   bytes   the rest of the token
//! ```
//!
//! In memory every token is padded to 16 bytes. Expanding a code is then one copy of a fixed size,
//! after which the output advances by the token's real length.

use crate::encodings::ints::IntList;
use crate::encodings::text::decoded::LOW_BYTES;
use crate::error::Result;
use crate::kernels::BLOCK;
use crate::wire::{Cursor, ensure, put_count};

/// The most bits in a code.
pub const CODE_BITS: u32 = 12;
/// The most tokens in a table.
pub const MAX_TOKENS: usize = 1 << CODE_BITS;
/// The most bytes in a token.
pub const MAX_TOKEN_SIZE: usize = 16;
// The tokens that the `onpair` crate finds must fit the format.
const _: () = assert!(::onpair::MAX_TOKEN_SIZE <= MAX_TOKEN_SIZE);

/// Room for the text of a block of codes, and for the padding that is copied after the last.
pub const BLOCK_TEXT_BYTES: usize = (BLOCK + 1) * MAX_TOKEN_SIZE;

/// Where the text of each code of a block starts, and then where the last one ends.
///
/// Only `BLOCK + 1` are used. The length is a power of two, so that an index can be masked and
/// needs no bounds check.
pub type CodeStarts = [u16; 2 * BLOCK];

/// Returns the stored form of `tokens`, which is smallest if they are sorted.
pub fn write_tokens(tokens: &[&[u8]]) -> Vec<u8> {
    let mut table = Vec::new();
    let mut previous = &[][..];
    put_count(&mut table, tokens.len());
    for &token in tokens {
        // The last byte is never shared, because the format stores at least one for each token.
        let stem = &token[..token.len() - 1];
        let shared = stem.iter().zip(previous).take_while(|(a, b)| a == b).count();
        table.push((shared << 4 | (stem.len() - shared)) as u8);
        table.extend_from_slice(&token[shared..]);
        previous = token;
    }
    table
}

/// The tokens of a list, ready for decoding.
///
/// Both vectors have a length that is a power of two, so a code that is masked needs no bounds
/// check.
pub struct TokenTable {
    /// The number of real tokens. The slots after those are empty.
    count: usize,
    /// Each token, followed by arbitrary bytes.
    padded: Vec<[u8; MAX_TOKEN_SIZE]>,
    lengths: Vec<u8>,
}

impl TokenTable {
    /// Reads a stored table, and counts its heap.
    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        let count = cursor.count()?;
        ensure((1..=MAX_TOKENS).contains(&count), "it has no tokens, or too many")?;
        let slots = count.next_power_of_two();
        cursor.count_heap(slots * (MAX_TOKEN_SIZE + 1))?;
        let mut padded = vec![[0; MAX_TOKEN_SIZE]; slots];
        let mut lengths = vec![0; slots];
        // Each token is built over the one before, which leaves their shared prefix in place.
        let mut token = 0;
        let mut previous_len = 0;
        for code in 0..count {
            let header = usize::from(cursor.byte()?);
            let (shared, own) = (header >> 4, (header & 0xf) + 1);
            ensure(shared <= previous_len, "a token shares more bytes than the one before has")?;
            ensure(shared + own <= MAX_TOKEN_SIZE, "a token is too long")?;
            token = (token & LOW_BYTES[shared]) | (cursor.low_bytes(own)? << (8 * shared));
            previous_len = shared + own;
            padded[code] = token.to_le_bytes();
            lengths[code] = previous_len as u8;
        }
        Ok(Self { count, padded, lengths })
    }

    /// The tokens, in the order of their codes.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let all = self.padded.iter().zip(&self.lengths).take(self.count);
        all.map(|(token, &length)| &token[..length.into()])
    }

    /// Writes the text of at most a block of `codes` to `text`, and their offsets in it to
    /// `starts`.
    #[inline(never)]
    pub fn expand(
        &self,
        codes: &[u16],
        text: &mut [u8; BLOCK_TEXT_BYTES],
        starts: &mut CodeStarts,
    ) {
        let mask = self.padded.len() - 1;
        let (padded, lengths) = (&self.padded[..=mask], &self.lengths[..=mask]);
        let token =
            |code: u16| (padded[usize::from(code) & mask], lengths[usize::from(code) & mask]);
        let mut end = 0;
        let mut write = |(token, length): ([u8; MAX_TOKEN_SIZE], u8), start: &mut u16| {
            // The remainder changes nothing, but it spares a bounds check.
            let at = end % (BLOCK * MAX_TOKEN_SIZE);
            text[at..at + MAX_TOKEN_SIZE].copy_from_slice(&token);
            *start = end as u16;
            end += usize::from(length);
        };
        // Load four tokens before storing any. Each store's address depends on the lengths before
        // it, and a load that follows a store may have to wait until that address is known.
        let (groups, rest) = codes.as_chunks();
        for (&[a, b, c, d], starts) in groups.iter().zip(starts.as_chunks_mut::<4>().0) {
            let (a, b, c, d) = (token(a), token(b), token(c), token(d));
            write(a, &mut starts[0]);
            write(b, &mut starts[1]);
            write(c, &mut starts[2]);
            write(d, &mut starts[3]);
        }
        for (&code, start) in rest.iter().zip(&mut starts[codes.len() - rest.len()..]) {
            write(token(code), start);
        }
        starts[codes.len()] = end as u16;
    }

    /// Validates the first `count` of `codes`: checks that each has a token, and counts the size of
    /// their text against the cursor's limit. Returns whether that text is all ASCII.
    pub fn check(&self, codes: &IntList, count: usize, cursor: &mut Cursor) -> Result<bool> {
        // One sum gives both answers. A token weighs its length, plus this if it is not ASCII. The
        // reader allows too few codes for the lengths alone to add up to it.
        const NOT_ASCII: u64 = 1 << 32;
        ensure(codes.all_below(count, self.count), "a code has no token")?;
        let weigh = |(token, &length): (&[u8; MAX_TOKEN_SIZE], &u8)| {
            u64::from(length) + if token[..length.into()].is_ascii() { 0 } else { NOT_ASCII }
        };
        let weights: Vec<u64> = self.padded.iter().zip(&self.lengths).map(weigh).collect();
        let mut total = 0;
        codes.for_each_block(0..count, |codes: &[u16]| {
            total += codes.iter().map(|&code| weights[code as usize]).sum::<u64>();
        });
        cursor.count_decoded((total % NOT_ASCII) as usize).map(|()| total < NOT_ASCII)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{tests::open_ints, wire::Trust};
    use bytes::Bytes;

    #[test]
    fn tokens_report_their_heap_and_whether_the_codes_are_all_ascii() {
        let table = Bytes::from(write_tokens(&[b"a", b"b", b"\xff"]));
        let mut cursor = Cursor::new(&table, Trust::Unknown);
        let tokens = TokenTable::read(&mut cursor).unwrap();
        assert_eq!(cursor.heap_bytes(), size_of_val(&*tokens.padded) + tokens.lengths.len());
        let is_ascii = |code: u8| tokens.check(&open_ints(vec![1, 2 * code], 1), 1, &mut cursor);
        assert_eq!([1, 2].map(is_ascii).map(Result::unwrap), [true, false]);
    }
}
