//! Copying a segment into the form that an export stream has.
//!
//! A stored segment differs from that in one way: an ordered dictionary's values may be in a shared
//! table, whereas a stream has them within each segment's column. Such a segment is copied with the
//! values put back. Nothing is decoded, but building the copy may evict, and block on the disk.

use super::chunk_packer::ChunkPacker;
use super::format::TableFormat;
use super::notes::{location, set_locations};
use crate::arrow::schema::DataType;
use crate::cache::{Dataset, PartitionDraft, Segment};
use crate::error::Result;
use crate::pool::{Pin, Terms};
use bytes::Bytes;
use forebay_columns::SharedValues;

/// A draft with a copy of `segment` that shares no dictionary's values. `None` if the segment itself
/// shares none. `pins` has all of its chunks, in order.
pub(super) fn with_dictionaries_inlined(
    table: &Dataset,
    segment: &Segment,
    pins: &[Pin],
    terms: Terms,
) -> Result<Option<PartitionDraft>> {
    let fields = TableFormat::of(table).schema.fields();
    let chunk_bytes = |index: usize| Bytes::from_owner(pins[index].clone());
    let column_bytes = |column| {
        let location = location(segment, column);
        let chunk = chunk_bytes(location.chunk as usize);
        chunk.slice(location.byte_range(chunk.len()))
    };
    let shared_table = |column| location(segment, column).shared_table_chunk(pins.len());
    let inlined = |column: usize| {
        let is_dictionary = matches!(fields[column].data_type(), DataType::Dictionary(..));
        let values = chunk_bytes(shared_table(column).filter(|_| is_dictionary)?);
        SharedValues::inlined(&column_bytes(column), segment.rows, &values)
    };
    if !(0..fields.len()).any(|column| inlined(column).is_some()) {
        return Ok(None);
    }

    let mut draft = table.scratch_draft().on_terms(terms);
    let account = draft.account().clone();
    // The copy's notes and locations are on the heap until it has been pushed.
    let _notes_charge = account.charge(2 * segment.notes().len())?;
    let mut packer = ChunkPacker::new(&account, fields.len());
    for column in 0..fields.len() {
        let base = location(segment, column).base_column(column);
        if let Some([head, values, keys]) = inlined(column) {
            packer.add(&[&head, &values, &keys], base, None)?;
        } else {
            // Only a writer's segments get here, and their tables are all among the shared chunks.
            let chunks = &segment.chunks;
            let shared =
                shared_table(column).map(|at| chunks.shared[at - chunks.own.len()].clone());
            packer.add(&[&column_bytes(column)], base, shared)?;
        }
    }
    let (chunks, locations) = packer.finish();
    let mut notes = segment.notes().to_vec();
    set_locations(&mut notes, &locations);
    draft.push_segment(segment.rows, chunks, &notes, segment.local_notes())?;
    Ok(Some(draft))
}
