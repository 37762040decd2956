//! One block of the zstd encoding, and the bytes within its frame. Those are, for each string:
//!
//! ```text
//! u8        if the form has SHARES_PREFIXES: one more than the leading bytes that it shares with the string before
//! u32       if the form has HAS_LENGTHS: how many bytes follow
//! bytes     the rest of the string
//! u8        otherwise 0, which is then nowhere else in the block
//! ```
//!
//! A zero at the end costs almost nothing, since zstd matches it along with the text. A length differs from row to row
//! and breaks those matches, so only strings that hold a zero have one.

use std::ops::Range;

use ::zstd::bulk::Decompressor;
use ::zstd::zstd_safe::{MAGICNUMBER, find_frame_compressed_size};
use bytes::Bytes;

use crate::encodings::mask::RowMask;
use crate::encodings::text::DecodedStrings;
use crate::encodings::text::decoded::{PADDING, copy_padded};
use crate::error::Result;
use crate::kernels::with_simd;
use crate::wire::{Cursor, MAX_DECODED, ensure};

/// The bits of a block's form.
pub const SHARES_PREFIXES: u8 = 1;
pub const HAS_LENGTHS: u8 = 2;

/// The longest shared prefix, so that one more fits in a byte.
const MAX_PREFIX: usize = u8::MAX as usize - 1;
/// The most bytes that a string takes in a frame besides its text.
pub const MAX_ROW_OVERHEAD: usize = 1 + size_of::<u32>();

/// Replaces `contents` with what the frame of these strings holds, and returns the form. That has `prefixes`, which
/// is [`SHARES_PREFIXES`] or 0.
pub fn lay_out<'a>(
    strings: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    prefixes: u8,
    contents: &mut Vec<u8>,
) -> u8 {
    write_rows(strings.clone(), prefixes, contents);
    if memchr::memchr_iter(0, contents).count() == strings.len() {
        return prefixes;
    }
    write_rows(strings, prefixes | HAS_LENGTHS, contents);
    prefixes | HAS_LENGTHS
}

fn write_rows<'a>(strings: impl Iterator<Item = &'a [u8]>, form: u8, out: &mut Vec<u8>) {
    out.clear();
    let mut previous: &[u8] = &[];
    for string in strings {
        let mut rest = string;
        if form & SHARES_PREFIXES != 0 {
            let shared = shared_prefix(previous, string);
            out.push(shared as u8 + 1);
            rest = &string[shared..];
            previous = string;
        }
        if form & HAS_LENGTHS != 0 {
            out.extend_from_slice(&(rest.len() as u32).to_le_bytes());
            out.extend_from_slice(rest);
        } else {
            out.extend_from_slice(rest);
            out.push(0);
        }
    }
}

/// How many leading bytes two strings share, up to [`MAX_PREFIX`].
pub fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let a = &a[..a.len().min(MAX_PREFIX)];
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

pub struct Block {
    /// Its rows, among those of the list.
    pub rows: Range<usize>,
    pub text_bytes: usize,
    form: u8,
    frame: Bytes,
}

impl Block {
    /// Reads the block that has the first of the `remaining` rows.
    pub fn read(remaining: Range<usize>, cursor: &mut Cursor) -> Result<Self> {
        let rows = cursor.count()?;
        ensure((1..=remaining.len()).contains(&rows), "a block has no rows, or too many")?;
        let text_bytes = cursor.count()?;
        ensure(
            text_bytes.saturating_add(rows) <= MAX_DECODED,
            "it decodes to more than a segment may hold",
        )?;
        let form = cursor.byte()?;
        ensure(form <= SHARES_PREFIXES | HAS_LENGTHS, "a block's form is unknown")?;
        let frame = cursor.length_prefixed()?;
        if cursor.is_validating() {
            // Another crate may have zstd built with the decoders of its early formats, which are not for hostile input.
            let is_one_frame = frame.starts_with(&MAGICNUMBER.to_le_bytes())
                && find_frame_compressed_size(&frame) == Ok(frame.len());
            ensure(is_one_frame, "a block is not one zstd frame")?;
        }
        Ok(Self { rows: remaining.start..remaining.start + rows, text_bytes, form, frame })
    }

    /// Appends its strings to `out`. `None` if the frame does not hold exactly those, and `out` is then of no use.
    pub fn unpack_to(&self, out: &mut DecodedStrings) -> Option<()> {
        let most_bytes = self.text_bytes + self.rows.len() * MAX_ROW_OVERHEAD;
        let mut contents = Vec::with_capacity(most_bytes + PADDING);
        let len =
            Decompressor::new().ok()?.decompress_to_buffer(&self.frame, &mut contents).ok()?;
        contents.extend_from_slice(&[0; PADDING]);

        let start = out.bytes().len();
        let end = start + self.text_bytes;
        let rows_before = out.len();
        out.padded.reserve_exact(end + PADDING - out.padded.len());
        out.padded.resize(end + PADDING, 0);
        let mut writer = RowWriter { contents: &contents, out, previous: start..start, end };
        let shares_prefixes = self.form & SHARES_PREFIXES != 0;
        let read = match (self.form & HAS_LENGTHS != 0, shares_prefixes) {
            (true, _) => writer.rows_with_lengths(self.rows.len(), shares_prefixes),
            (false, true) => writer.terminated_rows::<true>(len, self.rows.len()),
            (false, false) => writer.terminated_rows::<false>(len, self.rows.len()),
        }?;
        let is_exact = read == len && writer.previous.end == end;
        (is_exact && out.len() == rows_before + self.rows.len()).then_some(())
    }
}

/// Copies the strings of a frame into room that has been made for them.
struct RowWriter<'a> {
    /// Followed by [`PADDING`].
    contents: &'a [u8],
    out: &'a mut DecodedStrings,
    /// Where the last string is in `out`.
    previous: Range<usize>,
    /// Where that room ends.
    end: usize,
}

impl RowWriter<'_> {
    /// Copies the rows in the first `len` bytes, and returns how many bytes they took.
    fn terminated_rows<const SHARES: bool>(&mut self, len: usize, rows: usize) -> Option<usize> {
        let contents = self.contents;
        let zeros = with_simd(
            #[inline(always)]
            || {
                RowMask::from_flags(
                    len,
                    #[inline(always)]
                    |bytes, flags| {
                        let pairs = flags.iter_mut().zip(&contents[bytes]);
                        pairs.for_each(|(flag, &byte)| *flag = u8::from(byte == 0));
                    },
                )
            },
        );
        if zeros.count() != rows {
            return None;
        }
        let mut start = 0;
        let mut is_sound = true;
        zeros.for_each_inside(0..len, |zero| {
            let prefix = if SHARES { usize::from(contents[start]).checked_sub(1) } else { Some(0) };
            let rest = start + usize::from(SHARES)..zero;
            is_sound &= prefix.and_then(|prefix| self.push(prefix, rest)).is_some();
            start = zero + 1;
        });
        is_sound.then_some(start)
    }

    /// Copies so many rows, and returns how many bytes they took.
    fn rows_with_lengths(&mut self, rows: usize, shares_prefixes: bool) -> Option<usize> {
        let mut at = 0;
        for _ in 0..rows {
            let mut prefix = 0;
            if shares_prefixes {
                prefix = usize::from(*self.contents.get(at)?).checked_sub(1)?;
                at += 1;
            }
            let len = u32::from_le_bytes(*self.contents.get(at..)?.first_chunk()?) as usize;
            let start = at + size_of::<u32>();
            at = start.checked_add(len).filter(|&end| end <= self.contents.len() - PADDING)?;
            self.push(prefix, start..at)?;
        }
        Some(at)
    }

    /// Adds the string that is `prefix` bytes of the one before, and then `rest` of the contents.
    #[inline(always)]
    fn push(&mut self, prefix: usize, rest: Range<usize>) -> Option<()> {
        let start = self.previous.end;
        let end = start + prefix + rest.len();
        if prefix > self.previous.len() || end > self.end {
            return None;
        }
        let text = &mut self.out.padded;
        let from = self.previous.start;
        if prefix > 0 {
            // As `copy_padded` does, within one buffer.
            text.copy_within(from..from + PADDING, start);
            if prefix > PADDING {
                text.copy_within(from + PADDING..from + prefix, start + PADDING);
            }
        }
        copy_padded(&self.contents[rest.start..], rest.len(), &mut text[start + prefix..]);
        self.out.offsets.push(end as u32);
        self.previous = start..end;
        Some(())
    }
}
