//! From a column of a segment to the chunks that it needs, and from those chunks to a decoder.
//!
//! A scan first asks [`chunks_needed`] for each of its columns, which reads only the segment's
//! notes. Once the cursor has pinned those chunks, [`PinnedColumns`] opens a decoder on each
//! column:
//!
//! - An encoded column is read from its pinned chunks. The decoder holds pins of its own on them,
//!   and the arrays that it makes are on the heap.
//! - A plain column's arrays point straight into its bytes, and so outlive the scan. Those bytes
//!   are a loan of the chunk if the quota allows (`loan.rs`), and a copy on the heap if not.
//!
//! Nothing here loads a chunk. Only the charge for such a copy can block.
//!
//! This is the one place where a table vouches for stored bytes, so that they are decoded without
//! validation (S7 in `SAFETY.md`).

#![allow(unsafe_code)]

use super::loan::PinLender;
use super::location::ColumnLocation;
use super::notes;
use crate::arrow::schema::Fields;
use crate::cache::Segment;
use crate::error::Result;
use crate::pool::Pin;
use bytes::Bytes;
use forebay_columns::{Decoder, StoredColumn, TrustedColumn, aligned_copy, is_plain};
use std::sync::Arc;

/// The indexes of the chunks that must be pinned to open a column: its own, its base's, and those
/// of their shared tables. They come in any order, and perhaps with repeats.
pub(super) fn chunks_needed(segment: &Segment, column: usize) -> impl Iterator<Item = u32> + use<> {
    let chunk_count = segment.chunks.len();
    let own = notes::location(segment, column);
    let base = own.base_column(column).map(|base| notes::location(segment, base));
    let chunks_of = move |location: ColumnLocation| {
        [Some(location.chunk), location.shared_table_chunk(chunk_count).map(|index| index as u32)]
    };
    [Some(own), base].into_iter().flatten().flat_map(chunks_of).flatten()
}

/// Gathers a column's bytes, with its shared table and its base, from a segment of `chunk_count`
/// chunks. `location_of` gives any column's location, and `pin_of` the pin on a chunk by its index.
///
/// Returns `None` if a location points outside the segment, or at a base that has a base itself.
/// That can be only in an imported segment, whose validation relies on this check (S7).
pub(super) fn stored_column<'a>(
    column: usize,
    fields: &Fields,
    chunk_count: usize,
    location_of: impl Fn(usize) -> ColumnLocation,
    pin_of: impl Fn(usize) -> Option<&'a Pin>,
) -> Option<StoredColumn> {
    let chunk_bytes = |index| pin_of(index).map(|pin| Bytes::from_owner(pin.clone()));
    let without_base = |location: ColumnLocation| {
        let chunk = chunk_bytes(location.chunk as usize)?;
        let range = location.byte_range(chunk.len());
        if range.end > chunk.len() {
            return None;
        }
        let table = match location.shared_table_chunk(chunk_count) {
            Some(index) => Some(chunk_bytes(index)?),
            None => None,
        };
        Some(StoredColumn { bytes: chunk.slice(range), table, base: None })
    };
    let location = location_of(column);
    let mut stored = without_base(location)?;
    if let Some(base) = location.base_column(column) {
        // Look the field up first, since `location_of` may panic for a column that does not exist.
        let base_type = fields.get(base)?.data_type().clone();
        let base_location = location_of(base);
        if base_location.base_distance != 0 {
            return None;
        }
        stored.base = Some(Box::new((base_type, without_base(base_location)?)));
    }
    Some(stored)
}

/// The chunks of one segment that a scan needs, pinned in memory.
pub(super) struct PinnedColumns {
    segment: Arc<Segment>,
    /// The indexes of the pinned chunks, ascending. `pins` and `loans` have an element for each.
    chunk_indexes: Vec<u32>,
    pins: Vec<Pin>,
    /// A chunk's loan, once a plain column in it has been opened. The columns of a combined chunk
    /// share one loan, so the chunk counts once against the quota.
    loans: Vec<Option<Bytes>>,
    lender: Arc<PinLender>,
}

impl PinnedColumns {
    pub fn new(
        segment: Arc<Segment>,
        chunk_indexes: Vec<u32>,
        pins: Vec<Pin>,
        lender: Arc<PinLender>,
    ) -> Self {
        Self { segment, chunk_indexes, loans: vec![None; pins.len()], pins, lender }
    }

    /// Opens a column [lazily](Decoder::open_lazily). `fields` must be those of the segment's own table, and all the column's
    /// [`chunks_needed`] must be pinned.
    ///
    /// If the column has to be copied to the heap, `charge_copy` is called first with its size. The
    /// decoder's own heap is for the caller to charge.
    pub fn open(
        &mut self,
        column: usize,
        fields: &Fields,
        charge_copy: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Decoder> {
        let location = notes::location(&self.segment, column);
        let slot = self.chunk_indexes.partition_point(|&index| index < location.chunk);
        let pin = &self.pins[slot];
        let range = location.byte_range(pin.len());
        let stored = if is_plain(&pin[range.clone()]) {
            let loan = &mut self.loans[slot];
            if loan.is_none() {
                *loan = self.lender.lend(pin);
            }
            StoredColumn::from(match loan {
                Some(loan) => loan.slice(range),
                None => {
                    charge_copy(range.len())?;
                    aligned_copy(&pin[range])
                }
            })
        } else {
            let location_of = |column| notes::location(&self.segment, column);
            let pin_of =
                |index| Some(&self.pins[self.chunk_indexes.binary_search(&(index as u32)).ok()?]);
            stored_column(column, fields, self.segment.chunks.len(), location_of, pin_of)
                .expect("the segment is valid, and the column's chunks are pinned")
        };
        let data_type = fields[column].data_type();
        // SAFETY: the table's writer staged and encoded this column, with an encoder of its own, or
        // an import validated it, for these fields and this row count. Those and its location have
        // stayed in memory, and its chunks are sealed, and checksummed if they were on disk (S7).
        let trusted = unsafe { TrustedColumn::new_unchecked(data_type, self.segment.rows, stored) };
        Ok(Decoder::open_lazily(&trusted)?)
    }
}
