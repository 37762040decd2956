//! Strings as they are, with bit-packed lengths in place of Arrow's offsets or views.
//!
//! ```text
//! bit-packed    the length of each string
//! count         their sum
//! bytes         the strings, end to end
//! ```

use std::ops::Range;

use bytes::Bytes;

use super::Plan;
use super::bit_packed::{self, Packing};
use crate::column::kernels::BLOCK;
use crate::column::piece::Encoding;
use crate::column::strings::{MAX_TEXT, Rules, Strings, Text};
use crate::column::wire::{Cursor, corrupt, count_bytes, ensure, put_count};
use crate::error::Result;

pub struct Verbatim<'a> {
    strings: &'a Strings<'a>,
    rows: Option<Vec<u32>>,
    lengths: Packing<Vec<u32>>,
    text: usize,
}

impl<'a> Verbatim<'a> {
    /// The given rows of `strings`, or all of them. No string may be 4 GiB long.
    pub fn new(strings: &'a Strings<'a>, rows: Option<Vec<u32>>) -> Self {
        let picked = pick(strings, rows.as_deref());
        let lengths: Vec<u32> = picked.map(|string| string.len() as u32).collect();
        Self { strings, rows, text: total(&lengths), lengths: Packing::new(lengths) }
    }

    pub fn lengths(&self) -> &Packing<Vec<u32>> {
        &self.lengths
    }
}

fn pick<'a>(strings: &'a Strings, rows: Option<&'a [u32]>) -> impl Iterator<Item = &'a [u8]> {
    (0..rows.map_or(strings.len(), <[u32]>::len))
        .map(move |index| strings.get(rows.map_or(index, |rows| rows[index] as usize)))
}

impl Plan for Verbatim<'_> {
    fn encoding(&self) -> Encoding {
        Encoding::PackedLengths
    }

    fn size(&self) -> usize {
        self.lengths.size() + count_bytes(self.text) + self.text
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.lengths.write(out);
        put_count(out, self.text);
        pick(self.strings, self.rows.as_deref()).for_each(|string| out.extend_from_slice(string));
    }
}

pub fn total(lengths: &[u32]) -> usize {
    lengths.iter().map(|&length| length as usize).sum()
}

/// Bit-packed lengths, and the place in their text where the last read ended.
pub struct Lengths {
    packed: bit_packed::Reader,
    row: usize,
    byte: usize,
}

impl Lengths {
    pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        Ok(Self { packed: bit_packed::Reader::open(rows, cursor)?, row: 0, byte: 0 })
    }

    /// Every length and their sum, if they keep to `rules`.
    pub fn validate(&self, rules: Rules) -> Result<(Vec<u32>, usize)> {
        ensure(self.packed.all_below(MAX_TEXT + 1), "a length is negative or too large")?;
        let lengths = self.packed.read(0..self.packed.len(), |length| length as u32);
        rules.check_lengths(&lengths).map(|text| (lengths, text))
    }

    /// The length of each of `rows`, and the bytes of the text that they cover.
    pub fn read(&mut self, rows: Range<usize>) -> (Vec<u32>, Range<usize>) {
        if rows.start < self.row {
            (self.row, self.byte) = (0, 0);
        }
        for first in (self.row..rows.start).step_by(8 * BLOCK) {
            let skipped = first..rows.start.min(first + 8 * BLOCK);
            self.byte += total(&self.packed.read(skipped, |length| length as u32));
        }
        let lengths = self.packed.read(rows.clone(), |length| length as u32);
        let bytes = self.byte..self.byte + total(&lengths);
        (self.row, self.byte) = (rows.end, bytes.end);
        (lengths, bytes)
    }

    pub fn heap_bytes(&self) -> usize {
        self.packed.heap_bytes()
    }
}

pub struct Reader {
    lengths: Lengths,
    text: Bytes,
}

impl Reader {
    pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let lengths = Lengths::open(rows, cursor)?;
        let text = cursor.count()?;
        Ok(Self { lengths, text: cursor.bytes(text)? })
    }

    /// The length of each string, if the strings keep to `rules`.
    pub fn validate(&self, rules: Rules) -> Result<Vec<u32>> {
        let (lengths, text) = self.lengths.validate(rules)?;
        ensure(text == self.text.len(), "its lengths do not add up to its text")?;
        rules.check_text(&lengths, &self.text).map(|()| lengths)
    }

    pub fn read(&mut self, rows: Range<usize>) -> Result<Text> {
        let (lengths, bytes) = self.lengths.read(rows);
        let bytes = self.text.get(bytes).ok_or_else(|| corrupt("its lengths exceed its text"))?;
        Ok(Text { lengths, bytes: bytes.to_vec() })
    }

    pub fn heap_bytes(&self) -> usize {
        self.lengths.heap_bytes()
    }
}
