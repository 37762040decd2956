//! Turning staged columns into one segment of a draft.
//!
//! [`SegmentWriter::write`] takes these steps:
//!
//! 1. For each column, work out its statistics, and encode it.
//! 2. In a compact table, store some columns against others, where that makes them smaller.
//! 3. Copy the encoded columns into chunks, and push those onto the draft with their notes.
//!
//! Encoding needs scratch memory on the heap, which is charged before it is used. A writer waits its
//! turn for that, so that other scans and writers do not change the size of its data. If it cannot
//! have the scratch even alone, it searches less hard, and in the end leaves the column plain. So a
//! tight budget costs compression, and not the write.
//!
//! A segment writer belongs to one table writer, and has no lock. Any charge may evict, and block
//! on the disk.

use super::chunk_packer::ChunkPacker;
use super::format::TableFormat;
use super::local_notes::{FloatMinimum, LocalNotesWriter};
use super::location::ColumnLocation;
use super::notes::NotesWriter;
use super::shared_tables::SharedTables;
use super::slabs::Merge;
use crate::account::{Account, Charge};
use crate::arrow::array::{Array, ArrayRef};
use crate::cache::PartitionDraft;
use crate::error::{ErrorKind, Result};
use crate::memory::lid_above;
use crate::pool::Chunk;
use bytes::Bytes;
use forebay_columns::{
    CrossColumnEncoder, EncodedColumn, Encoder, Encoding, Layout, SearchEffort, SharedValues,
    is_ordered_dictionary, least_above_negative_nans,
};
use std::sync::Arc;

/// Between segments, encoders keep dictionaries and tokens to use again. An encoder may do so only
/// while the others keep less than the memory limit divided by this.
const RETAINED_SHARE_DIVISOR: usize = 16;

/// How much of the scratch stays resident from one column of a segment to the next. A search of numbers uses less.
const MAX_KEPT_SCRATCH_BYTES: usize = 8 << 20;

/// An upper bound on the heap that one encoded column takes, apart from its encoded bytes.
const ENCODED_COLUMN_OVERHEAD: usize = size_of::<(EncodedColumn, ColumnLocation)>() + 256;

/// What a [`SegmentWriter`] must know about a segment, besides its columns.
#[derive(Clone, Copy)]
pub(super) struct SegmentInfo {
    pub rows: usize,
    /// The bytes of Arrow data that the segment stands for; see `local_notes.rs`.
    pub weight: usize,
    /// The Arrow data of an average row, or 0; see `local_notes.rs`.
    pub row_width: usize,
    /// Whether another segment will follow. Only then is it worth keeping tables to share with it.
    pub more_follow: bool,
}

/// What it means if scratch that only makes the data smaller is refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScratchPolicy {
    /// The segment fails, and the writer tries it again in its turn.
    Needed,
    /// The encoder does without.
    Optional,
}

/// The columns of one segment.
pub(super) enum SegmentColumns {
    /// All are on the heap. The caller keeps their size charged, for the encoded columns.
    Staged(Vec<ArrayRef>),
    /// They are made one at a time.
    Merged(Merge),
}

/// What writing a segment came to.
pub(super) struct Encoded {
    /// The length of its encoded columns.
    pub stored_bytes: usize,
    /// An upper bound on the heap that was used and freed, apart from the columns that were given.
    pub freed_heap_bytes: usize,
}

/// Encodes the segments of one partition, and keeps what they can share from one to the next.
pub(super) struct SegmentWriter {
    /// One for each column, or none at all.
    encoders: Vec<Encoder>,
    cross_column: CrossColumnEncoder,
    /// The heap that all of this takes while no encoder has retained anything.
    base_bytes: usize,
    /// Covers `base_bytes`, and what the encoders have retained.
    charge: Charge,
}

impl SegmentWriter {
    /// Its encoders start with the `tables` that those of the partition's last segment writer had.
    pub fn new(draft: &PartitionDraft, tables: &mut SharedTables) -> Result<Self> {
        let column_count = TableFormat::of(draft.dataset()).stored_fields().len();
        let base_bytes = Self::base_bytes(column_count);
        let mut writer = Self {
            charge: draft.account().charge(base_bytes)?,
            encoders: std::iter::repeat_with(Encoder::default).take(column_count).collect(),
            cross_column: CrossColumnEncoder::default(),
            base_bytes,
        };
        let restored = tables.restore(&mut writer.encoders, &mut writer.charge);
        restored.inspect_err(|_| tables.release_heap_copies())?;
        Ok(writer)
    }

    /// What one with encoders takes before they have retained anything.
    pub fn base_bytes(column_count: usize) -> usize {
        column_count * size_of::<Encoder>() + CrossColumnEncoder::heap_bound(column_count)
    }

    /// One that leaves every column plain, and so does without the memory of encoders.
    pub fn without_encoders(draft: &PartitionDraft) -> Self {
        let charge = draft.account().empty_charge();
        Self {
            encoders: Vec::new(),
            cross_column: CrossColumnEncoder::default(),
            base_bytes: 0,
            charge,
        }
    }

    /// All that it is charged between segments.
    pub fn heap_bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// Encodes `columns`, and adds them to the draft as one segment. After a failure it can be tried
    /// again.
    pub fn write(
        &mut self,
        draft: &mut PartitionDraft,
        tables: &mut SharedTables,
        columns: SegmentColumns,
        SegmentInfo { rows, weight, row_width, more_follow }: SegmentInfo,
        policy: ScratchPolicy,
    ) -> Result<Encoded> {
        let account = draft.account().clone();
        let TableFormat { flat, layout, .. } = TableFormat::of(draft.dataset());
        let schema = flat.stored();
        let layout = if self.encoders.is_empty() { &Layout::Plain } else { layout };
        let column_count = schema.fields().len();
        let overhead_bytes =
            column_count * ENCODED_COLUMN_OVERHEAD + NotesWriter::heap_bytes(column_count);
        let mut output_charge = account.charge(overhead_bytes)?;
        // A location numbers the shared tables with a `u16`, so a wider table does without them.
        let may_share = more_follow && column_count <= u16::MAX.into();

        let mut scratch =
            Scratch { account: &account, charge: account.empty_charge(), most_bytes: 0, policy };
        let is_output_paid_for = matches!(columns, SegmentColumns::Staged(_));
        let columns: Box<dyn Iterator<Item = Result<ArrayRef>>> = match columns {
            SegmentColumns::Merged(merge) => Box::new(merge),
            SegmentColumns::Staged(columns) => {
                if *layout == Layout::Compact {
                    scratch.cover_most_for(&columns)?;
                }
                Box::new(columns.into_iter().map(Ok))
            }
        };

        let lid = lid_above(scratch.charge.bytes().min(MAX_KEPT_SCRATCH_BYTES));
        let mut notes = NotesWriter::new(column_count);
        let mut encoded_columns = Vec::with_capacity(column_count);
        let mut value_tables = Vec::with_capacity(column_count);
        let mut float_minimums = Vec::new();
        let mut output_bytes = overhead_bytes;
        for ((column, array), field) in columns.enumerate().zip(schema.fields()) {
            let array = array?;
            let statistics = notes.add_statistics(&array);
            if statistics.has_negative_nan(array.data_type())
                && let Some(key) = least_above_negative_nans(&array)
            {
                float_minimums.push(FloatMinimum { column: column as u64, key });
            }
            let with_shared_values = if *layout == Layout::Compact && is_ordered_dictionary(field) {
                encode_sharing_values(&mut scratch, tables, column, &array, may_share)?
            } else {
                None
            };
            let (encoded, value_table) = match with_shared_values {
                Some((keys, values)) => (keys, Some(values)),
                None => (self.encode(&mut scratch, column, &array, *layout, may_share)?, None),
            };
            if !is_output_paid_for {
                // A plain column keeps its array, with the spare capacity.
                let is_plain = encoded.encoding == Encoding::Plain;
                output_bytes +=
                    if is_plain { array.get_array_memory_size() } else { encoded.len() };
                account.grow_charge(&mut output_charge, output_bytes)?;
            }
            encoded_columns.push(encoded);
            value_tables.push(value_table);
        }

        if *layout == Layout::Compact
            && let Some(scratch_bytes) = self.cross_column.scratch_bound(rows, column_count)
            && scratch.cover(scratch_bytes)?
        {
            self.cross_column.apply(schema.fields(), rows, &mut encoded_columns);
        }

        let freed_heap_bytes = scratch.most_bytes + output_bytes;
        drop((lid, scratch));

        let mut packer = ChunkPacker::new(&account, column_count);
        let mut local_notes = LocalNotesWriter::new(weight, row_width);
        let stored_bytes = encoded_columns.iter().map(EncodedColumn::len).sum();
        // Each column is dropped as soon as it has been copied, to free its heap.
        for (column, encoded) in encoded_columns.into_iter().enumerate() {
            local_notes.add_encoding(encoded.encoding);
            let table = match value_tables[column].take() {
                Some(values) => Some(values),
                None if self.encoders.is_empty() => None,
                None => tables.chunk_for(column, &encoded, &self.encoders[column])?,
            };
            packer.add(&Vec::from_iter(encoded.parts()), encoded.base, table)?;
        }
        let (chunks, locations) = packer.finish();
        let local_notes = local_notes.finish(&float_minimums);
        draft.push_segment(rows, chunks, &notes.finish(&locations), &local_notes)?;
        Ok(Encoded { stored_bytes, freed_heap_bytes })
    }

    /// Encodes one column, searching as hard as the budget has scratch for. The column stays plain
    /// if there is none, or if that is the table's layout.
    fn encode(
        &mut self,
        scratch: &mut Scratch<'_>,
        column: usize,
        array: &dyn Array,
        layout: Layout,
        may_share: bool,
    ) -> Result<EncodedColumn> {
        let account = scratch.account;
        let effort = match layout {
            Layout::Compact => {
                scratch.best_effort(|effort| Encoder::scratch_bound(array, effort))?
            }
            _ => None,
        };
        let Some(effort) = effort else { return scratch.leave_plain(array) };
        let encoder = &mut self.encoders[column];
        let charged_for_others = self.charge.bytes() - encoder.heap_bytes();
        let retained_by_others = charged_for_others - self.base_bytes;
        let may_retain = retained_by_others < account.limit() / RETAINED_SHARE_DIVISOR;
        let encoded = encoder.encode(array, effort, may_share && may_retain);
        scratch.end_use();
        let charged =
            account.resize_charge(&mut self.charge, charged_for_others + encoder.heap_bytes());
        charged.inspect_err(|_| {
            *encoder = Encoder::default();
            self.charge.shrink_to(charged_for_others);
        })?;
        Ok(encoded)
    }
}

/// Encodes the keys of an ordered dictionary, and gives them with a shared table that has its values:
/// the column's last one if that has the same, or else a new one if `may_start_table`. `None` if the
/// values are to stay within the column.
fn encode_sharing_values(
    scratch: &mut Scratch<'_>,
    tables: &mut SharedTables,
    column: usize,
    array: &dyn Array,
    may_start_table: bool,
) -> Result<Option<(EncodedColumn, Arc<Chunk>)>> {
    let Some(shared) = SharedValues::of(array) else { return Ok(None) };
    let table = match tables.last_values(column) {
        Some((chunk, stored))
            if stored.plain_bytes == shared.plain_bytes()
                && (stored.is_plain || scratch.cover(shared.comparing_bound())?)
                && shared.are_in(Bytes::from_owner(chunk.pin_on(scratch.account.terms())?)) =>
        {
            chunk
        }
        _ if may_start_table => {
            let values = shared.values();
            let more_segments = false;
            let encoded =
                match scratch.best_effort(|effort| Encoder::scratch_bound(values, effort))? {
                    Some(effort) => Encoder::default().encode(values, effort, more_segments),
                    None => scratch.leave_plain(values)?,
                };
            scratch.end_use();
            tables.store_values(column, &encoded, shared.plain_bytes())?
        }
        _ => return Ok(None),
    };
    let effort = scratch.best_effort(|effort| shared.keys_scratch_bound(effort))?;
    let keys = effort.map(|effort| shared.encode_keys(effort));
    scratch.end_use();
    Ok(keys.map(|keys| (keys, table)))
}

/// The charge for the scratch of one segment's work that only makes the data smaller.
struct Scratch<'a> {
    account: &'a Account,
    charge: Charge,
    /// The most that has been asked for, within [`max_bytes`](Self::max_bytes).
    most_bytes: usize,
    policy: ScratchPolicy,
}

impl Scratch<'_> {
    /// Work that would need more than this is not done.
    fn max_bytes(&self) -> usize {
        self.account.limit() / 2
    }

    /// Asks at once for the most that any of these columns will need, so that a refusal comes before
    /// any work has been done.
    fn cover_most_for(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if self.policy == ScratchPolicy::Needed {
            let bounds = columns.iter().map(|it| Encoder::scratch_bound(it, SearchEffort::Full));
            let most = self.max_bytes();
            self.cover(bounds.filter(|&bytes| bytes <= most).max().unwrap_or(0))?;
        }
        Ok(())
    }

    /// The hardest search whose scratch it can cover, given the bound for each.
    fn best_effort(
        &mut self,
        bound: impl Fn(SearchEffort) -> usize,
    ) -> Result<Option<SearchEffort>> {
        for effort in [SearchEffort::Full, SearchEffort::Light] {
            if self.cover(bound(effort))? {
                return Ok(Some(effort));
            }
        }
        Ok(None)
    }

    fn leave_plain(&self, array: &dyn Array) -> Result<EncodedColumn> {
        // Even a plain column needs a little scratch, for its headers. That is not optional.
        let _scratch = self.account.charge(EncodedColumn::plain_scratch_bound(array))?;
        Ok(EncodedColumn::plain(array))
    }

    /// Optional scratch is given up between its uses, so that it takes no room from what is needed.
    fn end_use(&mut self) {
        if self.policy == ScratchPolicy::Optional {
            self.charge.shrink_to(0);
        }
    }

    /// Has the charge cover the next piece of work, and says whether that may go ahead.
    fn cover(&mut self, bytes: usize) -> Result<bool> {
        self.end_use();
        if bytes <= self.charge.bytes() {
            return Ok(true);
        }
        if bytes > self.max_bytes() {
            return Ok(false);
        }
        self.most_bytes = self.most_bytes.max(bytes);
        if self.policy == ScratchPolicy::Needed {
            return self.account.grow_charge(&mut self.charge, bytes).map(|()| true);
        }
        match self.account.grow_charge_if_spare(&mut self.charge, bytes) {
            // Any other failure, such as a full disk, is an error.
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}
