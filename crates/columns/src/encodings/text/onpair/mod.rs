//! Text as codes of at most 12 bits, each for a token of 1 to 16 bytes (OnPair).
//!
//! ```text
//! run       the tokens; empty if they are the column's shared table
//! lengths   of each string, in codes
//! ints      the codes, string after string
//!
//! tokens:   count     1 to 4,096
//!           for each, a byte whose high half says how many bytes it shares with the token before,
//!           and whose low half is one less than how many follow; then those that follow
//! ```
//!
//! The `onpair` crate finds the tokens. The format, its parser and its reader are ours.

mod matcher;
mod parser;
mod trainer;

pub use self::trainer::{OnPairEncoder, scratch_bound};
use super::decoded::PADDING;
use super::{DecodedStrings, FlatReader};
use crate::encodings::ints::{self, IntList, ReadContext};
use crate::encodings::lengths::Lengths;
use crate::error::Result;
use crate::kernels::BLOCK;
use crate::selection::Selection;
use crate::wire::{Cursor, MAX_DECODED, corrupt, ensure, put_count};

const MAX_TOKENS: usize = 1 << 12;
const MAX_TOKEN_SIZE: usize = 16;
/// Room for the text of a block of codes.
const WINDOW: usize = (BLOCK + 1) * MAX_TOKEN_SIZE;
const _: () = assert!(::onpair::MAX_TOKEN_SIZE <= MAX_TOKEN_SIZE);

/// Where the text of each of a block of codes starts. The length is a power of two, for masking.
type Starts = [u16; 2 * BLOCK];

/// Sorted tokens as they are stored.
fn write_tokens(tokens: &[&[u8]]) -> Vec<u8> {
    let (mut table, mut previous) = (Vec::new(), &[][..]);
    put_count(&mut table, tokens.len());
    for &token in tokens {
        let stem = &token[..token.len() - 1];
        let shared = stem.iter().zip(previous).take_while(|(a, b)| a == b).count();
        table.push((shared << 4 | (stem.len() - shared)) as u8);
        table.extend_from_slice(&token[shared..]);
        previous = token;
    }
    table
}

/// Each token padded, so that it is copied in one move, and their lengths. There is a power of two
/// of each, so that a masked code is always within them.
struct Tokens {
    count: usize,
    padded: Vec<[u8; MAX_TOKEN_SIZE]>,
    lengths: Vec<u8>,
}

impl Tokens {
    fn read(cursor: &mut Cursor) -> Result<Self> {
        let count = cursor.count()?;
        ensure((1..=MAX_TOKENS).contains(&count), "it has no tokens, or too many")?;
        let slots = count.next_power_of_two();
        cursor.count_heap(slots * (MAX_TOKEN_SIZE + 1))?;
        let (mut padded, mut lengths) = (vec![[0; MAX_TOKEN_SIZE]; slots], vec![0; slots]);
        let (mut token, mut before) = ([0; MAX_TOKEN_SIZE], 0);
        for code in 0..count {
            let header = usize::from(cursor.byte()?);
            let (shared, own) = (header >> 4, (header & 0xf) + 1);
            ensure(shared <= before, "a token shares more bytes than the one before has")?;
            let rest = token.get_mut(shared..shared + own);
            rest.ok_or_else(|| corrupt("a token is too long"))?.copy_from_slice(cursor.slice(own)?);
            before = shared + own;
            (padded[code], lengths[code]) = (token, before as u8);
        }
        Ok(Self { count, padded, lengths })
    }

    /// Writes the text of these codes, and in `starts` where each starts and the last one ends.
    #[inline(never)]
    fn expand(&self, codes: &[u16], text: &mut [u8; WINDOW], starts: &mut Starts) {
        let mask = self.padded.len() - 1;
        let (padded, lengths) = (&self.padded[..=mask], &self.lengths[..=mask]);
        let token =
            |code: u16| (padded[usize::from(code) & mask], lengths[usize::from(code) & mask]);
        let mut end = 0;
        let mut write = |(token, length): ([u8; MAX_TOKEN_SIZE], u8), start: &mut u16| {
            let at = end % (BLOCK * MAX_TOKEN_SIZE);
            text[at..at + MAX_TOKEN_SIZE].copy_from_slice(&token);
            *start = end as u16;
            end += usize::from(length);
        };
        // Several are read before any is written, so that no load waits for a store's address.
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

    /// Checks that each code has a token, counts their text, and says whether it is all ASCII.
    fn check(&self, codes: &IntList, count: usize, cursor: &mut Cursor) -> Result<bool> {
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

pub struct OnPairReader {
    tokens: Tokens,
    lengths: Lengths,
    codes: IntList,
    /// Whether opening has checked the text, and found it all ASCII.
    pub is_ascii: bool,
}

impl OnPairReader {
    pub(super) fn open(rows: usize, context: ReadContext, cursor: &mut Cursor) -> Result<Self> {
        let own = cursor.length_prefixed()?;
        let table = if own.is_empty() { context.table } else { Some(&own) };
        let table = table.ok_or_else(|| corrupt("its shared table is missing"))?;
        let tokens = cursor.read_other(table, Tokens::read)?;
        let lengths = Lengths::open(rows, context.valid, cursor)?;
        let count = lengths.total();
        ensure(count <= MAX_DECODED / 2, "it has too many codes")?;
        let codes = ints::open_standalone(count, cursor)?;
        let is_ascii = cursor.is_validating() && tokens.check(&codes, count, cursor)?;
        Ok(Self { tokens, lengths, codes, is_ascii })
    }
}

impl FlatReader for OnPairReader {
    fn read(&self, selection: &Selection) -> DecodedStrings {
        let extents = self.lengths.extents(selection);
        let total = extents.total();
        let (mut offsets, mut padded, mut len) = (extents.offsets, Vec::new(), 0);
        let (mut codes, mut starts, mut waiting, mut done) = ([0; BLOCK], [0; 2 * BLOCK], 0, 0);
        // Offsets count codes until their block has been expanded, and then bytes.
        let mut unknown = &mut offsets[..];
        for mut run in extents.runs {
            while !run.is_empty() {
                let taken = run.len().min(BLOCK - waiting).min(BLOCK - run.start % BLOCK);
                self.codes.read_u16(run.start, &mut codes[waiting..waiting + taken]);
                (run.start, waiting) = (run.start + taken, waiting + taken);
                if waiting < BLOCK && run.is_empty() && done + waiting < total {
                    continue;
                }
                if len + WINDOW > padded.capacity() {
                    // The rest is likely to be a little under this.
                    let rest = (total - done) * len / done.max(1) * 33 / 32;
                    padded.reserve_exact(len + rest + WINDOW - padded.len());
                }
                padded.resize(len + WINDOW, 0);
                let window = padded.last_chunk_mut().expect("it has just grown");
                self.tokens.expand(&codes[..waiting], window, &mut starts);
                let reached = unknown.partition_point(|&code| code as usize <= done + waiting);
                let known = unknown.split_off_mut(..reached).unwrap_or_default();
                to_bytes(known, done as u32, len as u32, &starts);
                len += usize::from(starts[waiting]);
                done += std::mem::take(&mut waiting);
            }
        }
        padded.resize(len + PADDING, 0);
        padded.shrink_to_fit();
        DecodedStrings { offsets, padded }
    }
}

/// Turns offsets in codes into offsets in bytes, for a block that starts at this code and byte.
#[inline(never)]
fn to_bytes(offsets: &mut [u32], code: u32, byte: u32, starts: &Starts) {
    for offset in offsets {
        *offset = byte + u32::from(starts[(*offset - code) as usize % starts.len()]);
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
        let tokens = Tokens::read(&mut cursor).unwrap();
        assert_eq!(cursor.heap_bytes(), size_of_val(&*tokens.padded) + tokens.lengths.len());
        let is_ascii = |code: u8| tokens.check(&open_ints(vec![1, 2 * code], 1), 1, &mut cursor);
        assert_eq!([1, 2].map(is_ascii).map(Result::unwrap), [true, false]);
    }
}
