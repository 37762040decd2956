//! What a scan needs of each segment, and one segment while it is read.

use super::loan::Lender;
use super::notes::Notes;
use super::pick;
use super::pieces::{self, Pins};
use crate::account::Account;
use crate::account::Charge;
use crate::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use crate::arrow::buffer::{BooleanBuffer, BooleanBufferBuilder};
use crate::arrow::schema::{Fields, SchemaRef};
use crate::cache::{ChunkSelector, Dataset, PinnedSegment, Segment, SegmentEntry};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{ColumnSource, ScanFilter, SegmentFilter};
use forebay_columns::Decoder;
use std::collections::{HashMap, hash_map::Entry};
use std::ops::Range;
use std::sync::Arc;

/// The columns and rows that a scan wants.
pub(super) struct Request {
    /// Of the whole table.
    pub fields: Fields,
    /// The columns to return, by position in the table, and their schema.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    pub filter: ScanFilter,
}

impl Request {
    /// `None` if statistics show that no row passes.
    fn remainder(&self, segment: &Segment) -> Option<SegmentFilter> {
        let notes = Notes::new(segment.notes(), self.fields.len());
        self.filter
            .for_segment(segment.rows, |at| notes.statistics(at, self.fields[at].data_type()))
    }

    fn chunks_for(&self, segment: &Segment, remainder: &SegmentFilter) -> Vec<u32> {
        let columns = remainder.columns().into_iter().chain(self.columns.iter().copied());
        let mut chunks: Vec<_> =
            columns.flat_map(|column| pieces::chunks(segment, column)).collect();
        chunks.sort_unstable();
        chunks.dedup();
        chunks
    }

    pub fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options).map_err(|cause| {
            Error::new(ErrorKind::Corrupt, format!("a segment does not match its table: {cause}"))
        })
    }
}

impl ChunkSelector for Request {
    fn chunks(&self, segment: &Segment) -> Option<Vec<u32>> {
        Some(self.chunks_for(segment, &self.remainder(segment)?))
    }
}

/// Reads one segment at a time.
pub(super) struct Reader {
    lender: Arc<Lender>,
    /// By column. Empty between segments.
    decoders: HashMap<usize, Decoder, foldhash::fast::RandomState>,
    /// The rows that are left, a bit for each unless all are wanted, and how many are.
    rows: Range<usize>,
    keep: Option<BooleanBuffer>,
    left: usize,
    /// Pays for `scratch`: the decoders, their copies and the masks.
    payer: Account,
    scratch: Charge,
}

impl Reader {
    pub fn new(table: &Dataset, payer: &Account) -> Self {
        Self {
            lender: Lender::new(table),
            decoders: HashMap::default(),
            rows: 0..0,
            keep: None,
            left: 0,
            payer: payer.clone(),
            scratch: payer.empty_charge(),
        }
    }

    /// The wanted rows of the segment that have not been read.
    pub fn left(&self) -> usize {
        self.left
    }

    /// Starts on a segment that the request selected, and finds the rows that pass its filter.
    /// The columns to return are opened only if some do.
    pub fn open(&mut self, request: &mut Request, pinned: PinnedSegment) -> Result<()> {
        let PinnedSegment { entry, pins, rows, .. } = pinned;
        let ((rows, live), segment) = (live_rows(&entry, rows), entry.segment);
        let remainder = request.remainder(&segment).expect("the segment was not skipped");
        let chunks = request.chunks_for(&segment, &remainder);
        let mut opener = Opener {
            pins: Pins::new(segment, chunks, pins, self.lender.clone()),
            fields: &request.fields,
            heap: request.filter.mask_bytes(rows.len())
                + live.as_ref().map_or(0, |it| it.inner().len()),
            reader: self,
        };
        let (keep, left) = request.filter.evaluate(remainder, &mut opener, &rows, live)?;
        if left > 0 {
            request.columns.iter().try_for_each(|&column| opener.decoder(column).map(drop))?;
        }
        let heap = opener.heap + opener.reader.decoder_bytes();
        self.payer.resize_charge(&mut self.scratch, heap)?;
        (self.rows, self.keep, self.left) = (rows, keep, left);
        if left == 0 {
            self.decoders.clear();
        }
        Ok(())
    }

    /// Wants only the rows at these places, in a segment that has just been opened. They ascend.
    pub fn choose(&mut self, places: impl Iterator<Item = u32>) {
        let mut keep = BooleanBufferBuilder::new(self.rows.len());
        for place in places {
            keep.append_n(place as usize - self.rows.start - keep.len(), false);
            keep.append(true);
        }
        let keep = keep.finish();
        (self.left, self.keep) = (keep.count_set_bits(), Some(keep));
    }

    /// Where the wanted rows that are left are in the segment.
    pub fn places(&self) -> Vec<u32> {
        let (start, mut places) = (self.rows.start, Vec::with_capacity(self.left));
        match &self.keep {
            Some(keep) => places.extend(keep.set_indices().map(|row| (start + row) as u32)),
            None => places.extend((start..start + self.left).map(|row| row as u32)),
        }
        places
    }

    /// The next wanted rows: `most`, or all that are left if that is fewer.
    pub fn read(&mut self, request: &Request, most: usize) -> Result<RecordBatch> {
        let count = most.min(self.left);
        let (span, keep) = match &mut self.keep {
            None => (0..count, None),
            Some(keep) => {
                let span = if count == self.left { 0..keep.len() } else { span_of(keep, count) };
                let bits = keep.slice(span.start, span.len());
                *keep = keep.slice(span.end, keep.len() - span.end);
                (span, Some(bits).filter(|bits| bits.len() > count))
            }
        };
        let rows = self.rows.start + span.start..self.rows.start + span.end;
        let read = |column: &usize| {
            let decoder = self.decoders.get_mut(column).expect("opened with the segment");
            match &keep {
                Some(keep) if pick::is_needed(request.fields[*column].data_type()) => pick::ranges(
                    &decoder.read(rows.clone())?,
                    keep.set_slices().map(|(start, end)| start..end),
                ),
                Some(keep) => Ok(decoder.read_selected(rows.clone(), keep)?),
                None => Ok(decoder.read(rows.clone())?),
            }
        };
        let columns = request.columns.iter().map(read).collect::<Result<_>>()?;
        (self.rows.start, self.left) = (rows.end, self.left - count);
        if self.left == 0 {
            self.decoders.clear();
        }
        request.batch(columns, count)
    }

    /// Lets go of the segment, and refunds everything.
    pub fn close(&mut self) {
        (self.decoders, self.keep, self.left) = (HashMap::default(), None, 0);
        self.scratch.shrink_to(0);
    }

    fn decoder_bytes(&self) -> usize {
        self.decoders.capacity() * size_of::<(usize, Decoder)>()
            + self.decoders.values().map(Decoder::heap_bytes).sum::<usize>()
    }
}

/// The part of a segment that has the live rows of these ranks, and a bit for each row of that part
/// unless all are live.
fn live_rows(entry: &SegmentEntry, ranks: Range<usize>) -> (Range<usize>, Option<BooleanBuffer>) {
    let Some(deleted) = &entry.deleted else { return (ranks, None) };
    let place = |rank| entry.row_offsets([rank]).sum::<u32>() as usize;
    let end = if ranks.end == entry.rows() { entry.segment.rows } else { place(ranks.end) };
    let rows = if ranks.start == 0 { 0 } else { place(ranks.start) }..end;
    let mut live = BooleanBufferBuilder::new(entry.segment.rows);
    live.append_n(entry.segment.rows, true);
    deleted.rows.iter().for_each(|place| live.set_bit(place as usize, false));
    (rows.clone(), Some(live.finish().slice(rows.start, rows.len())))
}

/// From the first set bit to just after the `count`-th. There must be that many, and at least one.
fn span_of(bits: &BooleanBuffer, count: usize) -> Range<usize> {
    let (start, mut left) = (bits.set_indices().next().unwrap_or(0), count);
    for (at, mut word) in bits.bit_chunks().iter_padded().enumerate() {
        if word.count_ones() as usize >= left {
            (1..left).for_each(|_| word &= word - 1);
            return start..at * 64 + word.trailing_zeros() as usize + 1;
        }
        left -= word.count_ones() as usize;
    }
    start..bits.len()
}

/// Opens the columns of a segment as they are needed. The pins of the rest go when it drops.
struct Opener<'a> {
    pins: Pins,
    fields: &'a Fields,
    /// The masks, and the pieces that have been copied.
    heap: usize,
    reader: &'a mut Reader,
}

impl ColumnSource for Opener<'_> {
    fn decoder(&mut self, column: usize) -> Result<&mut Decoder> {
        let Reader { decoders, payer, scratch, .. } = &mut *self.reader;
        Ok(match decoders.entry(column) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                place.insert(self.pins.open(column, self.fields, &mut |bytes| {
                    self.heap += bytes;
                    payer.grow_charge(scratch, self.heap)
                })?)
            }
        })
    }
}
