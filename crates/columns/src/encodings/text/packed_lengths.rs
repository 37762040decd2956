//! The packed-lengths encoding: strings as they are, with encoded lengths in place of Arrow's
//! offsets or views.
//!
//! It suits strings that neither repeat nor share parts, such as hashes, and lists that are too
//! short to repay OnPair's tokens. The saving is in the 4 to 16 bytes that Arrow spends on each
//! row. It is chosen when both of the other encodings are larger.
//!
//! ```text
//! lengths   of each string, in bytes
//! bytes     the strings, end to end
//! ```
//!
//! Reading copies the bytes of each run of selected rows. A filter decodes the rows and tests them.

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

/// Encodes `strings`. `lengths` are their lengths, already encoded, and `text` is the sum of those.
pub(super) fn encode(strings: PickedStrings, lengths: &[u8], text: usize) -> Vec<u8> {
    let mut out = Encoding::PackedLengths.start();
    out.reserve_exact(lengths.len() + text);
    out.extend_from_slice(lengths);
    strings.iter().for_each(|string| out.extend_from_slice(string));
    out
}

/// An open list of strings in the packed-lengths encoding.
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
