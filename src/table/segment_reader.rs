//! [`SegmentReader`]: filtering and decoding one pinned segment at a time.
//!
//! Scans, fetches, edits and compactions all read in the same way:
//!
//! 1. [`open`](SegmentReader::open) takes a segment whose chunks the cursor has pinned. It masks
//!    out the deleted rows, and evaluates the filter on the rest. The rows that remain are
//!    *selected*.
//! 2. If any are, it opens a decoder on each output column. The pins that no decoder holds are then
//!    released.
//! 3. Each call of [`read`](SegmentReader::read) decodes the next few selected rows, and no others.
//!    After the last of them the decoders are dropped, and their pins with them.
//!
//! The decoders and the masks are on the heap, and are charged to the scan's account. That charge
//! is the only thing here that can block. A reader belongs to one caller and has no lock.

use super::batch_lid::BatchLid;
use super::format::TableFormat;
use super::kernel_fallback;
use super::loan::PinLender;
use super::local_notes::LocalNotes;
use super::pinned_columns::PinnedColumns;
use super::request::ScanRequest;
use crate::account::{Account, Charge};
use crate::arrow::array::RecordBatch;
use crate::arrow::buffer::{BooleanBuffer, BooleanBufferBuilder};
use crate::arrow::schema::Fields;
use crate::cache::{Dataset, PinnedSegment, SegmentEntry};
use crate::error::Result;
use crate::filter::{ColumnSource, span_of_first_set_bits};
use forebay_columns::{BLOCK_ROWS, Decoder, count_ones};
use std::collections::{HashMap, hash_map::Entry};
use std::ops::Range;
use std::sync::Arc;

/// A batch has at most about this many times the Arrow data that a writer stages at once.
const BATCH_SEGMENTS: usize = 2;
/// A smaller batch would lose too large a share of its rows.
const MIN_ROWS_TO_END_AT_A_BLOCK: usize = 4 * BLOCK_ROWS;

/// Turns pinned segments into batches. One reader serves all the segments of a scan in turn.
pub(super) struct SegmentReader {
    lender: Arc<PinLender>,
    /// The open columns, by their position in the table. It is empty between segments.
    decoders: HashMap<usize, Decoder, foldhash::fast::RandomState>,
    /// The row offsets that reading has not passed yet.
    unread: Range<usize>,
    /// Which rows are selected, with a bit for each from the start of `unread`. `None` if all are.
    selection: Option<BooleanBuffer>,
    /// How many selected rows have not been read yet.
    rows_left: usize,
    /// The Arrow data that a batch should stay within.
    max_batch_bytes: usize,
    /// The rows of the open segment that make so much.
    max_batch_rows: usize,
    /// The account that `scratch` is charged to.
    payer: Account,
    /// Covers the decoders, the masks, and any plain columns that had to be copied.
    scratch: Charge,
    lid: BatchLid,
}

impl SegmentReader {
    pub fn new(table: &Dataset, payer: &Account) -> Self {
        Self {
            lender: PinLender::new(table),
            decoders: HashMap::default(),
            unread: 0..0,
            selection: None,
            rows_left: 0,
            max_batch_bytes: BATCH_SEGMENTS
                * TableFormat::of(table).full_segment_bytes(table.account().limit()),
            max_batch_rows: usize::MAX,
            payer: payer.clone(),
            scratch: payer.empty_charge(),
            lid: BatchLid::default(),
        }
    }

    /// How many selected rows of the open segment have not been read yet.
    pub fn rows_left(&self) -> usize {
        self.rows_left
    }

    /// How many rows of the open segment to read at a time, if `wanted` is the most. It is fewer if the
    /// rows are very wide, since the budget does not cover a batch. It is a little fewer if the batch would
    /// end within a block, which the next would then have to unpack again.
    pub fn batch_rows(&self, wanted: usize) -> usize {
        let rows = wanted.min(self.max_batch_rows);
        match &self.selection {
            Some(selection) if (MIN_ROWS_TO_END_AT_A_BLOCK..self.rows_left).contains(&rows) => {
                let end = self.unread.start + span_of_first_set_bits(selection, rows).end;
                count_ones(&selection.slice(0, end - end % BLOCK_ROWS - self.unread.start))
            }
            _ => rows,
        }
    }

    /// The row offset that reading has got to. All selected rows before it have been read.
    pub fn next_row_offset(&self) -> usize {
        self.unread.start
    }

    /// What [`close`](Self::close) would refund.
    pub fn charged_bytes(&self) -> usize {
        self.scratch.bytes()
    }

    /// Starts on a segment that was pinned for `request`, and selects its live rows that pass the
    /// filter. The previous segment must have been read to its end.
    pub fn open(&mut self, request: &mut ScanRequest, pinned: PinnedSegment) -> Result<()> {
        let PinnedSegment { entry, pins, rows: live_ranks, .. } = pinned;
        let (offsets, live_mask) = live_rows(&entry, live_ranks);
        let segment = entry.segment;
        let row_width = LocalNotes::of(&segment).row_width() * request.output_columns.len()
            / request.table_fields.len().max(1);
        self.max_batch_rows =
            self.max_batch_bytes.checked_div(row_width).unwrap_or(usize::MAX).max(1);
        // Ask the request again what it told the cursor, to learn which chunk each pin is on.
        let filter = request.filter_for(&segment).expect("the segment was not skipped");
        let chunk_indexes = request.chunks_for(&segment, &filter);
        let mask_bytes = request.filter.mask_bytes(offsets.len())
            + live_mask.as_ref().map_or(0, |mask| mask.inner().len());
        let mut opener = ColumnOpener {
            columns: PinnedColumns::new(segment, chunk_indexes, pins, self.lender.clone()),
            table_fields: &request.table_fields,
            heap_bytes: mask_bytes,
            reader: self,
        };
        let (selection, selected_rows) =
            request.filter.evaluate(filter, &mut opener, &offsets, live_mask)?;
        if selected_rows > 0 {
            for &column in &request.output_columns {
                opener.decoder(column)?.finish_opening();
            }
        }
        let heap_bytes = opener.heap_bytes + opener.reader.decoder_bytes();
        self.payer.resize_charge(&mut self.scratch, heap_bytes)?;
        self.unread = offsets;
        self.selection = selection;
        self.rows_left = selected_rows;
        if selected_rows == 0 {
            self.decoders.clear();
        }
        Ok(())
    }

    /// Replaces the selection with the rows at these offsets, which must be live and strictly
    /// ascending. The segment must have just been opened, with no filter.
    pub fn select(&mut self, row_offsets: impl Iterator<Item = u32>) {
        let mut selection = BooleanBufferBuilder::new(self.unread.len());
        for offset in row_offsets {
            let skipped = offset as usize - self.unread.start - selection.len();
            selection.append_n(skipped, false);
            selection.append(true);
        }
        let selection = selection.finish();
        self.rows_left = selection.count_set_bits();
        self.selection = Some(selection);
    }

    /// The row offsets of the next `max_rows` selected rows, or of all that are left.
    pub fn selected_offsets(&self, max_rows: usize) -> Vec<u32> {
        let count = max_rows.min(self.rows_left);
        let start = self.unread.start;
        let mut offsets = Vec::with_capacity(count);
        match &self.selection {
            Some(selection) => {
                offsets.extend(selection.set_indices().take(count).map(|bit| (start + bit) as u32))
            }
            None => offsets.extend((start..start + count).map(|offset| offset as u32)),
        }
        offsets
    }

    /// Decodes the next `max_rows` selected rows, or all that are left if those are fewer.
    pub fn read(&mut self, request: &ScanRequest, max_rows: usize) -> Result<RecordBatch> {
        let count = max_rows.min(self.rows_left);
        let (offsets, mask) = self.next_rows(count);
        let read_column = |column: &usize| {
            let decoder = self.decoders.get_mut(column).expect("opened with the segment");
            let data_type = request.table_fields[*column].data_type();
            match &mask {
                Some(mask) if kernel_fallback::is_needed(data_type) => {
                    let selected = mask.set_slices().map(|(start, end)| start..end);
                    kernel_fallback::concat_ranges(&decoder.read(offsets.clone())?, selected)
                }
                Some(mask) => Ok(decoder.read_selected(offsets.clone(), mask)?),
                None => Ok(decoder.read(offsets.clone())?),
            }
        };
        let columns = request.output_columns.iter().map(read_column).collect::<Result<_>>()?;
        self.lid.raise();
        self.unread.start = offsets.end;
        self.rows_left -= count;
        if self.rows_left == 0 {
            self.decoders.clear();
        }
        request.assemble_batch(columns, count)
    }

    /// Lets go of the segment, and refunds all that the reader has charged.
    pub fn close(&mut self) {
        self.decoders = HashMap::default();
        self.selection = None;
        self.rows_left = 0;
        self.lid = BatchLid::default();
        self.scratch.shrink_to(0);
    }

    /// Splits the next `count` selected rows off the selection. Returns a range of row offsets that
    /// has them, and a bit for each row of that range unless all of those are selected.
    fn next_rows(&mut self, count: usize) -> (Range<usize>, Option<BooleanBuffer>) {
        let start = self.unread.start;
        let Some(selection) = &mut self.selection else { return (start..start + count, None) };
        let span = if count == self.rows_left {
            0..selection.len()
        } else {
            span_of_first_set_bits(selection, count)
        };
        let mask = selection.slice(span.start, span.len());
        *selection = selection.slice(span.end, selection.len() - span.end);
        // Decoding a whole range is faster than decoding under a mask that is all ones.
        let has_gaps = mask.len() > count;
        (start + span.start..start + span.end, has_gaps.then_some(mask))
    }

    /// The heap that the decoders and their map take.
    fn decoder_bytes(&self) -> usize {
        self.decoders.capacity() * size_of::<(usize, Decoder)>()
            + self.decoders.values().map(Decoder::heap_bytes).sum::<usize>()
    }
}

/// Finds some of a segment's live rows, given their *ranks*: their numbers among its live rows.
///
/// Returns a range of row offsets whose live rows are exactly those, and a bit for each row of that
/// range that says whether it is live. There are no bits if the segment has no deleted rows.
fn live_rows(entry: &SegmentEntry, ranks: Range<usize>) -> (Range<usize>, Option<BooleanBuffer>) {
    let Some(deleted) = &entry.deleted else { return (ranks, None) };
    let stored_rows = entry.segment.rows;
    let offset_of = |rank| entry.row_offsets([rank]).next().expect("one for each rank") as usize;
    let start = if ranks.start == 0 { 0 } else { offset_of(ranks.start) };
    let end = if ranks.end == entry.rows() { stored_rows } else { offset_of(ranks.end) };
    let mut live = BooleanBufferBuilder::new(stored_rows);
    live.append_n(stored_rows, true);
    deleted.rows.iter().for_each(|offset| live.set_bit(offset as usize, false));
    (start..end, Some(live.finish().slice(start, end - start)))
}

/// Opens each column of a segment when it is first asked for, and leaves its decoder in the reader.
/// So a column is never opened if earlier conditions have already ruled out every row.
struct ColumnOpener<'a> {
    columns: PinnedColumns,
    table_fields: &'a Fields,
    /// The heap that the masks need, and the columns that have been copied so far.
    heap_bytes: usize,
    reader: &'a mut SegmentReader,
}

impl ColumnSource for ColumnOpener<'_> {
    fn decoder(&mut self, column: usize) -> Result<&mut Decoder> {
        let SegmentReader { decoders, payer, scratch, .. } = &mut *self.reader;
        Ok(match decoders.entry(column) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let mut charge_copy = |bytes| {
                    self.heap_bytes += bytes;
                    payer.grow_charge(scratch, self.heap_bytes)
                };
                vacant.insert(self.columns.open(column, self.table_fields, &mut charge_copy)?)
            }
        })
    }
}
