//! Strings as they are, with encoded lengths in place of Arrow's offsets or views.
//!
//! ```text
//! lengths   of each string, in bytes
//! bytes     the strings, end to end
//! ```

use bytes::Bytes;

use super::decoded::PADDING;
use super::{DecodedStrings, FlatReader};
use crate::encodings::Encoding;
use crate::encodings::ints::ReadContext;
use crate::encodings::lengths::Lengths;
use crate::error::Result;
use crate::selection::Selection;
use crate::strings::PickedStrings;
use crate::wire::Cursor;

/// `lengths` are those of the strings, encoded, and `text` is their sum.
pub(super) fn encode(strings: PickedStrings, lengths: &[u8], text: usize) -> Vec<u8> {
    let mut out = Encoding::PackedLengths.start();
    out.reserve_exact(lengths.len() + text);
    out.extend_from_slice(lengths);
    strings.iter().for_each(|string| out.extend_from_slice(string));
    out
}

pub struct PackedLengthsReader {
    lengths: Lengths,
    text: Bytes,
}

impl PackedLengthsReader {
    pub(super) fn open(rows: usize, context: ReadContext, cursor: &mut Cursor) -> Result<Self> {
        let lengths = Lengths::open(rows, context.valid, cursor)?;
        cursor.count_decoded(lengths.total())?;
        Ok(Self { text: cursor.bytes(lengths.total())?, lengths })
    }
}

impl FlatReader for PackedLengthsReader {
    fn read(&self, selection: &Selection) -> DecodedStrings {
        let extents = self.lengths.extents(selection);
        let mut padded = Vec::with_capacity(extents.total() + PADDING);
        extents.runs.into_iter().for_each(|run| padded.extend_from_slice(&self.text[run]));
        padded.extend_from_slice(&[0; PADDING]);
        DecodedStrings { offsets: extents.offsets, padded }
    }
}
