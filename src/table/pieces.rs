//! From a column of a segment to the chunks that it needs, and from those to a decoder.

use super::format::Place;
use super::loan::Lender;
use super::notes;
use crate::arrow::schema::Fields;
use crate::cache::Segment;
use crate::error::Result;
use crate::pool::Pin;
use bytes::Bytes;
use forebay_columns::{Decoder, StoredColumn, aligned_copy, is_plain};
use std::sync::Arc;

/// The chunks that must be pinned to open a column, in any order and perhaps with repeats.
pub(super) fn chunks(segment: &Segment, column: usize) -> impl Iterator<Item = u32> + use<> {
    let (place, count) = (notes::place(segment, column), segment.chunks.len());
    let base = place.base_column(column).map(|base| notes::place(segment, base));
    let of = move |place: Place| [Some(place.chunk), place.table_chunk(count).map(|at| at as u32)];
    [Some(place), base].into_iter().flatten().flat_map(of).flatten()
}

/// A column's piece with all that it refers to. `chunk` gives one of the segment's `chunks`.
/// `None` if a place makes no sense, which none does in a segment that was published.
pub(super) fn stored<'a>(
    column: usize,
    fields: &Fields,
    chunks: usize,
    place: impl Fn(usize) -> Place,
    chunk: impl Fn(usize) -> Option<&'a Pin>,
) -> Option<StoredColumn> {
    let bytes = |index| chunk(index).map(|pin| Bytes::from_owner(pin.clone()));
    let alone = |place: Place| {
        let whole = bytes(place.chunk as usize)?;
        let range = Some(place.range(whole.len())).filter(|range| range.end <= whole.len())?;
        let table = match place.table_chunk(chunks) {
            Some(index) => Some(bytes(index)?),
            None => None,
        };
        Some(StoredColumn { bytes: whole.slice(range), table, base: None })
    };
    let mut stored = alone(place(column))?;
    if let Some(base) = place(column).base_column(column) {
        let data_type = fields.get(base)?.data_type().clone();
        let place = Some(place(base)).filter(|place| place.base == 0)?;
        stored.base = Some(Box::new((data_type, alone(place)?)));
    }
    Some(stored)
}

/// Some chunks of one segment, in memory.
pub(super) struct Pins {
    segment: Arc<Segment>,
    /// Ascending. Each has a pin, and a loan once a plain piece of it has been opened.
    chunks: Vec<u32>,
    pins: Vec<Pin>,
    loans: Vec<Option<Bytes>>,
    lender: Arc<Lender>,
}

impl Pins {
    pub fn new(
        segment: Arc<Segment>,
        chunks: Vec<u32>,
        pins: Vec<Pin>,
        lender: Arc<Lender>,
    ) -> Self {
        Self { segment, chunks, loans: vec![None; pins.len()], pins, lender }
    }

    /// Opens a column of a table that has these `fields`. Its [`chunks`] must be among the pins.
    /// `pay` is asked before a piece is copied to the heap. The decoder's own heap is not paid for.
    pub fn open(
        &mut self,
        column: usize,
        fields: &Fields,
        pay: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Decoder> {
        let place = notes::place(&self.segment, column);
        let at = self.chunks.partition_point(|&chunk| chunk < place.chunk);
        let (pin, loan) = (&self.pins[at], &mut self.loans[at]);
        let range = place.range(pin.len());
        let stored = if is_plain(&pin[range.clone()]) {
            *loan = loan.take().or_else(|| self.lender.lend(pin));
            StoredColumn::from(match loan {
                Some(loan) => loan.slice(range),
                None => {
                    pay(range.len())?;
                    aligned_copy(&pin[range])
                }
            })
        } else {
            let place = |column| notes::place(&self.segment, column);
            let pin = |index| Some(&self.pins[self.chunks.binary_search(&(index as u32)).ok()?]);
            stored(column, fields, self.segment.chunks.len(), place, pin).expect("they are pinned")
        };
        Ok(Decoder::open(fields[column].data_type(), self.segment.rows, stored)?)
    }
}
