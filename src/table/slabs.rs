//! The rows of a wide table, encoded a few at a time until they make a segment.
//!
//! Staging holds Arrow's buffers, in which a null or a small number takes its full width. With
//! thousands of columns it is full after a few dozen rows, and a segment of those would be mostly
//! headers and notes. So a wide table's writer gathers its segments in two stages:
//!
//! 1. It *packs* some rows into a *slab*: a chunk that has each column quickly encoded, so that its
//!    size follows the values that are present. The rows come from staging, or straight from the
//!    caller's batch if that has more than staging would hold.
//! 2. When the slabs have a segment's worth of *encoded* data, it merges them a column at a time:
//!    decodes that column of each slab, stages the parts as one array, and encodes that in earnest.
//!
//! So only one column is ever on the heap at its full width. Slabs can spill, and a paused writer has
//! nothing of them to give back. Neither stage changes anything until it has succeeded.
//!
//! ```text
//! slab:     for each column, its length as a u32 and then its encoded bytes
//! ```

use super::format::TableFormat;
use super::staged_rows::SegmentSize;
use crate::account::{Account, Charge};
use crate::arrow::array::{Array, ArrayRef, new_empty_array};
use crate::arrow::data::ArrayData;
use crate::arrow::schema::{DataType, Field, FieldRef, Fields};
use crate::error::Result;
use crate::pool::Chunk;
use bytes::{Buf, Bytes};
use forebay_columns::{
    Decoder, EncodedColumn, Encoder, SearchEffort, Staging, aligned_copy, any_field, is_plain,
    validate,
};
use std::collections::VecDeque;
use std::ops::{Add, Range};
use std::slice;

/// A column with fewer bytes than this in a segment loses over a twentieth to its headers and notes.
const MIN_STORED_COLUMN_BYTES: usize = 1 << 10;
/// How many times smaller encoding is taken to make a column, before any has been encoded.
const ASSUMED_COMPRESSION: usize = 4;
/// About what a column takes in a slab even if it has no values. Merging leaves only one such header.
const COLUMN_HEADER_BYTES: usize = 12;
/// The slabs of a segment, all of which a merge pins, may have this many times its size with their headers.
const MAX_PINNED_SEGMENTS: usize = 3;
/// A segment may have this many values, null or not, for each byte of its size. A scan's decoders keep a
/// few bits for each, so they then take a few times that size.
const MAX_VALUES_PER_BYTE: usize = 16;
/// The most slabs in a segment, since each keeps a record in memory.
const MAX_SLABS: usize = 256;
/// A slab that is cut from a batch aims at this share of a segment, going by the slab before it.
const SLAB_TARGET_FULLNESS: f64 = 0.25;
/// An upper bound on the heap that a column's decoder or staging takes, apart from its values.
const COLUMN_WORK_BYTES: usize = 16 << 10;

/// The measures of one slab, or the sums of those of several.
#[derive(Clone, Copy, Default)]
pub(super) struct SlabSize {
    slabs: usize,
    pub rows: usize,
    /// The length of the chunk.
    pub stored_bytes: usize,
    /// That, less the columns' headers.
    payload_bytes: usize,
    /// The rows' size in Arrow's buffers.
    pub arrow_bytes: usize,
    /// The same, for the largest column.
    largest_column_bytes: usize,
    /// The rows of all columns, and of their children.
    values: usize,
    /// The largest share that a column takes of the scratch which a quick search may have. Past the
    /// whole of that, the merged column would stay plain, and could be many times its size in the slabs.
    scratch_share: f64,
}

struct Slab {
    chunk: Chunk,
    size: SlabSize,
    /// Covers this record, and as much spare capacity.
    _charge: Charge,
}

/// A writer's slabs, whose rows come before all that it has staged.
pub(super) struct Slabs {
    fields: Fields,
    account: Account,
    slabs: VecDeque<Slab>,
    total: SlabSize,
    /// Whether rows go into slabs. Otherwise staged rows make a segment by themselves.
    is_packing: bool,
    /// The fewest and the most rows to pack straight from a batch. The fewest are what staging holds.
    batch_rows: Range<usize>,
}

impl Slabs {
    /// `account` builds the slabs, and pays for the work.
    pub fn new(format: &TableFormat, account: Account) -> Self {
        let fields = format.stored_fields().clone();
        let expected_bytes = format.full_segment_bytes(account.limit()) / ASSUMED_COMPRESSION;
        let is_packing =
            format.is_wide() && expected_bytes < fields.len() * MIN_STORED_COLUMN_BYTES;
        let slabs = VecDeque::new();
        Self { fields, account, slabs, total: SlabSize::default(), is_packing, batch_rows: 0..0 }
    }

    pub fn is_empty(&self) -> bool {
        self.slabs.is_empty()
    }

    /// The size of the slab that was packed last.
    pub fn last_size(&self) -> SlabSize {
        self.slabs.back().map(|slab| slab.size).unwrap_or_default()
    }

    pub fn is_packing(&self) -> bool {
        self.is_packing
    }

    pub fn fill_a_segment(&self, segment: SegmentSize) -> bool {
        self.total.fullness(segment) >= 1.0
    }

    /// The weight of a partition's last segment, if it is made of staged rows with so much Arrow data.
    /// Where slabs would gather more, compaction must not take it for full, or small appends would
    /// never make a larger segment than staging holds.
    pub fn weight_of_last_rows(&self, arrow_bytes: usize) -> usize {
        if self.is_packing { arrow_bytes / ASSUMED_COMPRESSION } else { arrow_bytes }
    }

    /// Decides whether to pack from now on, given a wide table's segment that was made of staged
    /// rows alone. That is worthwhile if its columns were tiny, and two such would make a segment.
    pub fn reconsider(&mut self, written: WrittenSegment, segment: SegmentSize) {
        self.is_packing = written.stored_bytes < self.fields.len() * MIN_STORED_COLUMN_BYTES
            && 2 * written.stored_bytes.max(written.largest_column_bytes) <= segment.bytes
            && 2 * written.rows <= segment.rows;
    }

    /// Packs rows that were taken out of staging. If they would be more than a segment, it stops
    /// packing instead, and returns `false`.
    pub fn pack_staged(
        &mut self,
        columns: &[ArrayRef],
        rows: usize,
        segment: SegmentSize,
    ) -> Result<bool> {
        self.is_packing = self.pack(columns, 0..rows, segment)?;
        self.batch_rows.start = rows;
        Ok(self.is_packing)
    }

    /// Packs some of a batch's rows, from the first, and says how many. That is none unless it would
    /// be more than staging holds. Nothing may be staged.
    pub fn pack_from_batch(
        &mut self,
        columns: &[ArrayRef],
        rows: Range<usize>,
        segment: SegmentSize,
    ) -> Result<usize> {
        let count = rows.len().min(self.batch_rows.end);
        if !self.is_packing || count <= self.batch_rows.start {
            return Ok(0);
        }
        let is_packed = self.pack(columns, rows.start..rows.start + count, segment)?;
        Ok(if is_packed { count } else { 0 })
    }

    /// Adds a slab of these rows, unless they would be more than a segment.
    fn pack(
        &mut self,
        columns: &[ArrayRef],
        rows: Range<usize>,
        segment: SegmentSize,
    ) -> Result<bool> {
        let charge = self.account.charge(2 * size_of::<Slab>())?;
        let mut scratch = self.account.empty_charge();
        let mut builder = self.account.chunk_builder(columns.len() * COLUMN_HEADER_BYTES)?;
        let mut size = SlabSize { slabs: 1, rows: rows.len(), ..SlabSize::default() };
        for (field, column) in self.fields.iter().zip(columns) {
            // Staging leaves behind what the rows do not use, and makes an array that can be encoded.
            let mut staging = ColumnStaging::new(field);
            let Some(heap_bytes) =
                staging.cost(column, &rows).filter(|&bytes| bytes <= 2 * segment.bytes)
            else {
                return Ok(self.give_up_slab());
            };
            let staged_bytes = COLUMN_WORK_BYTES + 2 * heap_bytes;
            self.account.grow_charge(&mut scratch, staged_bytes)?;
            staging.push(column, rows.clone())?;
            let arrow_bytes = staging.0.bytes();
            let array = staging.finish()?;

            let scratch_bytes = Encoder::scratch_bound(&array, SearchEffort::Light);
            let most_scratch_bytes = self.account.limit() / 2;
            if scratch_bytes > most_scratch_bytes {
                return Ok(self.give_up_slab());
            }
            size.add_scratch(field, scratch_bytes, most_scratch_bytes);
            self.account.grow_charge(&mut scratch, staged_bytes + scratch_bytes)?;
            let more_segments = false;
            let encoded = Encoder::default().encode(&array, SearchEffort::Light, more_segments);
            size.add_column(&array, arrow_bytes, &encoded);
            if size.fullness(segment) > 1.0 {
                return Ok(self.give_up_slab());
            }
            builder.extend_from_slice(&(encoded.len() as u32).to_le_bytes())?;
            encoded.parts().try_for_each(|part| builder.extend_from_slice(part))?;
        }
        self.slabs.push_back(Slab { chunk: builder.seal(), size, _charge: charge });
        self.total = self.total + size;
        let growth = SLAB_TARGET_FULLNESS / size.fullness(segment);
        self.batch_rows.end = (rows.len() as f64 * growth) as usize;
        Ok(true)
    }

    /// The rows are unlike those before, so the next ones go through staging. Returns `false`.
    fn give_up_slab(&mut self) -> bool {
        self.batch_rows.end = 0;
        false
    }

    /// Pins the first slabs, as many as make one segment. There must be at least one.
    pub fn start_merge(&self, segment: SegmentSize) -> Result<Merge> {
        let totals = self.slabs.iter().scan(SlabSize::default(), |total, slab| {
            *total = *total + slab.size;
            Some(*total)
        });
        let count = totals.take_while(|total| total.fullness(segment) <= 1.0).count().max(1);
        let mut merge = Merge {
            fields: self.fields.clone(),
            account: self.account.clone(),
            readers: Vec::with_capacity(count),
            next_column: 0,
            scratch: self.account.empty_charge(),
        };
        for Slab { chunk, size, .. } in self.slabs.range(..count) {
            let unread = Bytes::from_owner(chunk.pin_on(self.account.terms())?);
            merge.readers.push(SlabReader { unread, size: *size });
        }
        merge.leave_out_overflows()?;
        Ok(merge)
    }

    /// Whether a merge of this size leaves no slab.
    pub fn are_all_in(&self, merged: SlabSize) -> bool {
        merged.slabs == self.slabs.len()
    }

    /// Frees the slabs of a merge whose segment has been written.
    pub fn finish_merge(&mut self, merged: SlabSize) {
        // A slab that makes a segment by itself has been encoded twice for nothing.
        self.is_packing &= merged.slabs > 1;
        self.slabs.drain(..merged.slabs);
        self.slabs.shrink_to_fit();
        self.total = self.slabs.iter().fold(SlabSize::default(), |total, slab| total + slab.size);
    }

    pub fn clear(&mut self) {
        self.slabs = VecDeque::new();
        self.total = SlabSize::default();
    }
}

/// What [`Slabs::reconsider`] goes by.
#[derive(Clone, Copy)]
pub(super) struct WrittenSegment {
    pub rows: usize,
    /// The length of its own chunks.
    pub stored_bytes: usize,
    /// The size of its largest column in Arrow's buffers.
    pub largest_column_bytes: usize,
}

impl SlabSize {
    /// About the most heap that packing or merging one of the columns takes, apart from a full search.
    pub fn column_heap_bytes(self) -> usize {
        /// The column is staged and copied, and has a quick encoder's scratch or a decoded part beside it.
        const COPIES: usize = 10;

        COPIES * self.largest_column_bytes
    }

    fn add_column(&mut self, array: &ArrayRef, arrow_bytes: usize, encoded: &EncodedColumn) {
        fn count_values(data: &ArrayData) -> usize {
            data.len() + data.child_data().iter().map(count_values).sum::<usize>()
        }
        let stored_bytes = size_of::<u32>() + encoded.len();
        self.stored_bytes += stored_bytes;
        self.payload_bytes += stored_bytes.saturating_sub(COLUMN_HEADER_BYTES);
        self.arrow_bytes += arrow_bytes;
        // Staging does not count an ordered dictionary's values, but a decoded column has them.
        self.largest_column_bytes = self.largest_column_bytes.max(arrow_bytes).max(encoded.len());
        let is_flat = array.data_type().is_primitive();
        self.values += if is_flat { array.len() } else { count_values(&array.to_data()) };
    }

    /// Notes that a quick search of a column takes `bytes` of scratch, and may take `most_bytes`.
    fn add_scratch(&mut self, field: &Field, bytes: usize, most_bytes: usize) {
        // A merge needs the part that does not follow the rows only once, so that is not summed.
        let no_rows = new_empty_array(field.data_type());
        let fixed_bytes = Encoder::scratch_bound(&no_rows, SearchEffort::Light).min(bytes);
        let share = (bytes - fixed_bytes) as f64 / (most_bytes - fixed_bytes).max(1) as f64;
        self.scratch_share = self.scratch_share.max(share);
    }

    /// The share of a segment that the slabs would take, by whichever limit they are nearest to.
    pub fn fullness(self, segment: SegmentSize) -> f64 {
        let used_of_most = [
            (self.slabs, MAX_SLABS),
            (self.rows, segment.rows),
            (self.stored_bytes, MAX_PINNED_SEGMENTS * segment.bytes),
            (self.payload_bytes, segment.bytes),
            (self.largest_column_bytes, segment.bytes),
            (self.values, MAX_VALUES_PER_BYTE * segment.bytes),
        ];
        let shares = used_of_most.into_iter().map(|(used, most)| used as f64 / most as f64);
        shares.fold(self.scratch_share, f64::max)
    }
}

impl Add for SlabSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            slabs: self.slabs + other.slabs,
            rows: self.rows + other.rows,
            stored_bytes: self.stored_bytes + other.stored_bytes,
            payload_bytes: self.payload_bytes + other.payload_bytes,
            arrow_bytes: self.arrow_bytes + other.arrow_bytes,
            largest_column_bytes: self.largest_column_bytes + other.largest_column_bytes,
            values: self.values + other.values,
            scratch_share: self.scratch_share + other.scratch_share,
        }
    }
}

/// Some pinned slabs, as an iterator over their merged columns. Each column is charged until the next
/// is asked for.
pub(super) struct Merge {
    fields: Fields,
    account: Account,
    readers: Vec<SlabReader>,
    next_column: usize,
    scratch: Charge,
}

impl Merge {
    pub fn size(&self) -> SlabSize {
        self.readers.iter().fold(SlabSize::default(), |total, reader| total + reader.size)
    }

    /// Leaves out the first slab that cannot join those before it, and all that follow. Finding that out
    /// beforehand costs a second decoding of a few columns, and spares encoding the others in vain.
    fn leave_out_overflows(&mut self) -> Result<()> {
        let fields = self.fields.clone();
        let mut readers = self.readers.clone();
        for field in &fields {
            if readers.len() > 1 && any_field(field, can_overflow) {
                let (_, joined) = self.stage_column(field, &mut readers)?;
                readers.truncate(joined);
            } else {
                readers.iter_mut().for_each(|reader| drop(reader.next_column()));
            }
        }
        self.readers.truncate(readers.len());
        Ok(())
    }

    /// Stages the next column of each reader, up to one that cannot join. Says how many have.
    fn stage_column(
        &mut self,
        field: &FieldRef,
        readers: &mut [SlabReader],
    ) -> Result<(ColumnStaging, usize)> {
        let mut staging = ColumnStaging::new(field);
        for (joined, reader) in readers.iter_mut().enumerate() {
            let SlabSize { rows, largest_column_bytes, .. } = reader.size;
            // A decoder may copy its bytes or decode a dictionary, beside the array that it makes.
            let part_bytes = COLUMN_WORK_BYTES + 3 * largest_column_bytes;
            let held_bytes = part_bytes + staging.most_heap_bytes(0);
            self.account.grow_charge(&mut self.scratch, held_bytes)?;
            let part = decode(reader.next_column(), field.data_type(), rows)?;
            let Some(added_bytes) = staging.cost(&part, &(0..rows)) else {
                return Ok((staging, joined));
            };
            let held_bytes = part_bytes + staging.most_heap_bytes(added_bytes);
            self.account.grow_charge(&mut self.scratch, held_bytes)?;
            staging.push(&part, 0..rows)?;
        }
        Ok((staging, readers.len()))
    }
}

impl Iterator for Merge {
    type Item = Result<ArrayRef>;

    fn next(&mut self) -> Option<Self::Item> {
        let field = self.fields.get(self.next_column)?.clone();
        self.next_column += 1;
        let mut readers = std::mem::take(&mut self.readers);
        let staged = self.stage_column(&field, &mut readers);
        self.readers = readers;
        Some(staged.and_then(|(staging, joined)| {
            // Columns of unequal lengths must never make a segment (S7).
            assert_eq!(joined, self.readers.len(), "slabs that overflow have been left out");
            staging.finish()
        }))
    }
}

/// Whether parts of the field's arrays may fail to join, even within a segment's size: because keys or
/// run ends would overflow, or ordered dictionaries do not merge.
fn can_overflow(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..))
}

#[derive(Clone)]
struct SlabReader {
    unread: Bytes,
    size: SlabSize,
}

impl SlabReader {
    fn next_column(&mut self) -> Bytes {
        let len = self.unread.get_u32_le() as usize;
        self.unread.split_to(len)
    }
}

/// Decodes a slab's column. Validating it costs little, and leaves nothing to vouch for.
fn decode(bytes: Bytes, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
    let bytes = if is_plain(&bytes) { aligned_copy(&bytes) } else { bytes };
    let validated = validate(data_type, rows, &bytes.into())?;
    Ok(Decoder::open(&validated.column)?.read(0..rows)?)
}

/// The staging of one column.
struct ColumnStaging(Staging);

impl ColumnStaging {
    fn new(field: &FieldRef) -> Self {
        Self(Staging::new(&Fields::from([field.clone()])))
    }

    /// An upper bound on the heap that these rows add. `None` if they cannot join those that are staged.
    fn cost(&self, column: &ArrayRef, rows: &Range<usize>) -> Option<usize> {
        self.0.cost_of_spans(slice::from_ref(column), slice::from_ref(rows))
    }

    /// The most heap that it takes with `added_bytes` more, since finishing may copy it.
    fn most_heap_bytes(&self, added_bytes: usize) -> usize {
        2 * (self.0.heap_bytes() + added_bytes)
    }

    fn push(&mut self, column: &ArrayRef, rows: Range<usize>) -> Result<()> {
        Ok(self.0.push(slice::from_ref(column), rows)?)
    }

    fn finish(mut self) -> Result<ArrayRef> {
        Ok(self.0.take().next().expect("it has one column")?)
    }
}
