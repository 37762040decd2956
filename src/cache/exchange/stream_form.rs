//! [`StreamForm`]: a segment as a stream has it, described by where its bytes are stored.
//!
//! A format may store a segment otherwise than a stream holds it. It then lists the pieces of the
//! stream's chunks, and the export copies those straight to its sink. No chunk is built, so this
//! works in a store that has no room for new data.

use crate::account::Charge;
use crate::cache::Segment;
use std::ops::Range;

/// The notes and chunks that a stream has for one segment.
pub struct StreamForm {
    /// `None` if they are the segment's.
    pub(crate) notes: Option<Vec<u8>>,
    /// The pieces of each chunk that is the segment's alone.
    pub(crate) own: Vec<Vec<Piece>>,
    /// The shared chunks, which follow those, as indexes into the segment's chunks.
    pub(crate) shared: Vec<usize>,
    /// Pays for all of this.
    pub(crate) _charge: Option<Charge>,
}

impl StreamForm {
    pub(super) fn as_stored(segment: &Segment) -> Self {
        let own_count = segment.chunks.own.len();
        let own = (0..own_count).map(|chunk| vec![Piece::whole(segment, chunk)]).collect();
        let shared = (own_count..segment.chunks.len()).collect();
        Self { notes: None, own, shared, _charge: None }
    }
}

/// Consecutive bytes of a chunk in a stream.
#[cfg_attr(not(feature = "arrow"), expect(dead_code, reason = "only tables rearrange segments"))]
pub(crate) enum Piece {
    /// A range of the segment's chunk with this index.
    Stored {
        chunk: usize,
        range: Range<usize>,
    },
    Literal(Vec<u8>),
    /// So many bytes of padding.
    Zeros(usize),
}

impl Piece {
    pub fn whole(segment: &Segment, chunk: usize) -> Self {
        Self::Stored { chunk, range: 0..segment.chunks[chunk].len() }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Stored { range, .. } => range.len(),
            Self::Literal(bytes) => bytes.len(),
            Self::Zeros(len) => *len,
        }
    }

    pub fn total_len(pieces: &[Self]) -> usize {
        pieces.iter().map(Self::len).sum()
    }
}
