//! The form that a table's segment has in an export stream.
//!
//! A stored segment differs from that in one way: an ordered dictionary's values may be in a shared
//! table, whereas a stream has them within each segment's column. Such a segment's columns are laid
//! out anew, with the values put back. Nothing is decoded or copied here.

use super::chunk_packer::ColumnPlacer;
use super::location::ColumnLocation;
use super::notes::{location, set_locations};
use crate::account::Account;
use crate::arrow::schema::{DataType, Fields};
use crate::cache::{Piece, Segment, StreamForm};
use crate::error::Result;
use crate::pool::Pin;
use bytes::Bytes;
use forebay_columns::{SharedValues, is_plain};

/// An upper bound on the heap for one column, apart from an inlined one's head: its location, its
/// entries in the lists of chunks, and up to four pieces, in vectors that may be half empty.
const COLUMN_BYTES: usize = size_of::<ColumnLocation>()
    + 2 * (size_of::<Vec<Piece>>() + size_of::<usize>() + 4 * size_of::<Piece>());

/// `segment` in a form that shares no dictionary's values. `None` if it shares none as it is. `pins`
/// has all of its chunks, in order.
pub(super) fn with_dictionaries_inlined(
    fields: &Fields,
    segment: &Segment,
    pins: &[Pin],
    account: &Account,
) -> Result<Option<StreamForm>> {
    let chunk_bytes = |index: usize| Bytes::from_owner(pins[index].clone());
    let stored_at = |column| {
        let location = location(segment, column);
        let chunk = location.chunk as usize;
        (chunk, location.byte_range(pins[chunk].len()))
    };
    let shared_table = |column| location(segment, column).shared_table_chunk(pins.len());
    let inlined = |column: usize| {
        let is_dictionary = matches!(fields[column].data_type(), DataType::Dictionary(..));
        let table = shared_table(column).filter(|_| is_dictionary)?;
        let (chunk, range) = stored_at(column);
        let stored = chunk_bytes(chunk).slice(range);
        let [head, _, keys] = SharedValues::inlined(&stored, segment.rows, &chunk_bytes(table))?;
        Some((head, table, keys.len()))
    };
    let head_bytes: usize = (0..fields.len()).filter_map(inlined).map(|(it, ..)| it.len()).sum();
    if head_bytes == 0 {
        return Ok(None);
    }

    let charge =
        account.charge(segment.notes().len() + head_bytes + fields.len() * COLUMN_BYTES)?;
    let mut placer = ColumnPlacer::new(fields.len());
    let mut own: Vec<Vec<Piece>> = Vec::new();
    let mut shared = Vec::new();
    for column in 0..fields.len() {
        let (chunk, range) = stored_at(column);
        let is_plain = is_plain(&pins[chunk][range.clone()]);
        let (pieces, table) = match inlined(column) {
            Some((head, values, keys_len)) => {
                // The keys are the end of the stored column.
                let keys = Piece::Stored { chunk, range: range.end - keys_len..range.end };
                (vec![Piece::Literal(head.to_vec()), Piece::whole(segment, values), keys], None)
            }
            None => (vec![Piece::Stored { chunk, range }], shared_table(column)),
        };
        shared.extend(table);
        let len = Piece::total_len(&pieces);
        let base = location(segment, column).base_column(column);
        let place = placer.place(len, is_plain, base, table.is_some());
        if place.chunk == own.len() {
            own.push(Vec::new());
        }
        own[place.chunk].push(Piece::Zeros(place.padding));
        own[place.chunk].extend(pieces);
    }
    // Locations count the shared tables from the end.
    shared.reverse();
    let mut notes = segment.notes().to_vec();
    set_locations(&mut notes, &placer.into_locations());
    Ok(Some(StreamForm { notes: Some(notes), own, shared, _charge: Some(charge) }))
}
