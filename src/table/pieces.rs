//! From a column of a segment to the chunks that it needs, and from those to a decoder.

use super::loan::Lender;
use super::notes;
use crate::arrow::schema::Fields;
use crate::cache::Segment;
use crate::column::{Decoder, aligned_copy, borrows};
use crate::error::Result;
use crate::pool::Pin;
use bytes::Bytes;
use std::sync::Arc;

/// The chunks that must be pinned to open a column, in any order.
pub(super) fn chunks(segment: &Segment, column: usize) -> impl Iterator<Item = u32> {
    std::iter::once(notes::place(segment, column).chunk)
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
        let piece = if borrows(&pin[range.clone()]) {
            *loan = loan.take().or_else(|| self.lender.lend(pin));
            match loan {
                Some(loan) => loan.slice(range),
                None => {
                    pay(range.len())?;
                    aligned_copy(&pin[range])
                }
            }
        } else {
            Bytes::from_owner(pin.clone()).slice(range)
        };
        Decoder::open(fields[column].data_type(), self.segment.rows, piece)
    }
}
