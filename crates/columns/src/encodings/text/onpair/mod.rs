//! OnPair: text as a series of codes, each of which stands for a *token* of 1 to 16 bytes.
//!
//! It suits text whose strings differ but share parts, such as URLs, names and comments. There are
//! at most 4,096 tokens, so a code takes at most 12 bits. No token spans two strings, so any row
//! can be decoded without the others.
//!
//! ```text
//! prefixed  the tokens; empty if they are the column's shared table
//! lengths   of each string, in codes
//! ints      the codes, string after string
//! ```
//!
//! [`encoder`] decides whether to use it, and has the `onpair` crate find the tokens. The rest is
//! ours: [`tokens`] stores them, and [`parser`] turns text into codes with the help of [`matcher`].
//!
//! Reading collects the codes of the selected rows a block at a time, and copies each code's token.
//! A filter decodes the rows and tests them.

mod encoder;
mod matcher;
mod parser;
mod tokens;

pub use self::encoder::{OnPairEncoder, parsing_bound, training_bound};
use self::tokens::{BLOCK_TEXT_BYTES, CodeStarts, TokenTable};
use super::decoded::PADDING;
use super::{DecodedStrings, FlatReader};
use crate::encodings::ints::{self, IntList, ReadContext};
use crate::encodings::lengths::Lengths;
use crate::error::Result;
use crate::kernels::BLOCK;
use crate::selection::Selection;
use crate::wire::{Cursor, MAX_DECODED, corrupt, ensure};

/// An open list of strings in the OnPair encoding.
pub struct OnPairReader {
    tokens: TokenTable,
    /// How many codes each string has.
    lengths: Lengths,
    codes: IntList,
    /// Whether the text is known to be all ASCII. Only an open that validates finds that out.
    pub is_ascii: bool,
}

impl OnPairReader {
    /// Opens a list of `rows` strings, whose id has already been read. When validating, checks that
    /// every code has a token.
    pub(super) fn open(rows: usize, context: ReadContext, cursor: &mut Cursor) -> Result<Self> {
        let own = cursor.length_prefixed()?;
        let table = if own.is_empty() { context.table } else { Some(&own) };
        let table = table.ok_or_else(|| corrupt("its shared table is missing"))?;
        let tokens = cursor.read_other(table, TokenTable::read)?;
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
        let mut offsets = extents.offsets;
        // The first `text_len` bytes of `padded` are the text of the first `expanded` codes.
        let mut padded = Vec::new();
        let mut text_len = 0;
        let mut expanded = 0;
        // The first `buffered` of `codes` have been read, and wait to be expanded.
        let mut codes = [0; BLOCK];
        let mut buffered = 0;
        let mut starts: CodeStarts = [0; _];
        // The offsets count codes at first. Each is converted to bytes once the code that it points
        // to has been expanded.
        let mut unconverted = &mut offsets[..];
        for mut run in extents.runs {
            while !run.is_empty() {
                // Read as much as fits the buffer, without crossing a block of the stored codes.
                let taken = run.len().min(BLOCK - buffered).min(BLOCK - run.start % BLOCK);
                self.codes.read_u16(run.start, &mut codes[buffered..buffered + taken]);
                run.start += taken;
                buffered += taken;
                // Short runs of selected rows are gathered, and expanded together.
                if buffered < BLOCK && run.is_empty() && expanded + buffered < total {
                    continue;
                }
                if text_len + BLOCK_TEXT_BYTES > padded.capacity() {
                    // Guess the size of the rest from the bytes per code so far, and add a 32nd, so
                    // that the buffer seldom has to grow again.
                    let rest = (total - expanded) * text_len / expanded.max(1) * 33 / 32;
                    padded.reserve_exact(text_len + rest + BLOCK_TEXT_BYTES - padded.len());
                }
                padded.resize(text_len + BLOCK_TEXT_BYTES, 0);
                let window = padded.last_chunk_mut().expect("it has just grown");
                self.tokens.expand(&codes[..buffered], window, &mut starts);
                let reached =
                    unconverted.partition_point(|&code| code as usize <= expanded + buffered);
                let convertible = unconverted.split_off_mut(..reached).unwrap_or_default();
                codes_to_byte_offsets(convertible, expanded as u32, text_len as u32, &starts);
                text_len += usize::from(starts[buffered]);
                expanded += std::mem::take(&mut buffered);
            }
        }
        padded.resize(text_len + PADDING, 0);
        padded.shrink_to_fit();
        DecodedStrings { offsets, padded }
    }
}

/// Converts `offsets` from codes to bytes. They point into a block whose first code has the offset
/// `code`, and whose text starts at `byte`.
#[inline(never)]
fn codes_to_byte_offsets(offsets: &mut [u32], code: u32, byte: u32, starts: &CodeStarts) {
    for offset in offsets {
        *offset = byte + u32::from(starts[(*offset - code) as usize % starts.len()]);
    }
}
