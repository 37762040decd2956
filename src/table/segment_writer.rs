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
use crate::account::{Account, Charge};
use crate::arrow::array::{Array, ArrayRef};
use crate::cache::PartitionDraft;
use crate::error::{ErrorKind, Result};
use crate::pool::Chunk;
use bytes::Bytes;
use forebay_columns::{
    CrossColumnEncoder, EncodedColumn, Encoder, Layout, SearchEffort, least_above_negative_nans,
};
use std::sync::Arc;

/// Between segments, encoders keep dictionaries and tokens to use again. An encoder may do so only
/// while the others keep less than the memory limit divided by this.
const RETAINED_SHARE_DIVISOR: usize = 16;

/// An upper bound on the heap that one encoded column takes, apart from its encoded bytes.
const ENCODED_COLUMN_OVERHEAD: usize = size_of::<(EncodedColumn, ColumnLocation)>() + 256;

/// A shared table as its encoder has it on the heap, and the chunk that it was copied into.
type StoredTable = (Bytes, Arc<Chunk>);

/// What a [`SegmentWriter`] must know about a segment, besides its columns.
#[derive(Clone, Copy)]
pub(super) struct SegmentInfo {
    pub rows: usize,
    /// The bytes of Arrow data that the segment stands for; see `local_notes.rs`.
    pub weight: usize,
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

/// Encodes the segments of one partition, and keeps what they can share from one to the next.
pub(super) struct SegmentWriter {
    /// One for each column.
    encoders: Vec<Encoder>,
    /// For each column, the last shared table that it used.
    last_shared_tables: Vec<Option<StoredTable>>,
    cross_column: CrossColumnEncoder,
    /// The heap that all of this takes while no encoder has retained anything.
    base_bytes: usize,
    /// Covers `base_bytes`, and what the encoders have retained.
    charge: Charge,
}

impl SegmentWriter {
    pub fn new(draft: &PartitionDraft) -> Result<Self> {
        let column_count = TableFormat::of(draft.dataset()).schema.fields().len();
        let base_bytes = column_count * size_of::<(Encoder, Option<StoredTable>)>()
            + CrossColumnEncoder::heap_bound(column_count);
        Ok(Self {
            charge: draft.account().charge(base_bytes)?,
            encoders: std::iter::repeat_with(Encoder::default).take(column_count).collect(),
            last_shared_tables: vec![None; column_count],
            cross_column: CrossColumnEncoder::default(),
            base_bytes,
        })
    }

    /// All that it is charged between segments.
    pub fn heap_bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// Encodes `columns`, and adds them to the draft as one segment. The caller must keep their size
    /// charged until this returns, for the encoded columns. After a failure it can be tried again.
    pub fn write(
        &mut self,
        draft: &mut PartitionDraft,
        columns: Vec<ArrayRef>,
        SegmentInfo { rows, weight, more_follow }: SegmentInfo,
        policy: ScratchPolicy,
    ) -> Result<()> {
        let account = draft.account().clone();
        let column_count = self.encoders.len();
        let TableFormat { schema, layout, .. } = TableFormat::of(draft.dataset());
        let _overhead = account.charge(
            column_count * ENCODED_COLUMN_OVERHEAD + NotesWriter::heap_bytes(column_count),
        )?;
        // A location numbers the shared tables with a `u16`, so a wider table does without them.
        let may_share = more_follow && column_count <= u16::MAX.into();

        let mut scratch = Scratch { account: &account, charge: account.empty_charge(), policy };
        if *layout == Layout::Compact && policy == ScratchPolicy::Needed {
            // Ask for the most at once, so that a refusal comes before any work has been done.
            let bounds = columns.iter().map(|it| Encoder::scratch_bound(it, SearchEffort::Full));
            let most = scratch.max_bytes();
            scratch.cover(bounds.filter(|&bytes| bytes <= most).max().unwrap_or(0))?;
        }

        let mut notes = NotesWriter::new(column_count);
        let mut encoded_columns = Vec::with_capacity(column_count);
        let mut float_minimums = Vec::new();
        for (column, array) in columns.into_iter().enumerate() {
            let statistics = notes.add_statistics(&array);
            if statistics.has_negative_nan(array.data_type())
                && let Some(key) = least_above_negative_nans(&array)
            {
                float_minimums.push(FloatMinimum { column: column as u64, key });
            }
            encoded_columns.push(self.encode(&mut scratch, column, &array, *layout, may_share)?);
        }

        if *layout == Layout::Compact
            && let Some(scratch_bytes) = self.cross_column.scratch_bound(rows, column_count)
            && scratch.cover(scratch_bytes)?
        {
            self.cross_column.apply(schema.fields(), rows, &mut encoded_columns);
        }

        drop(scratch);

        let mut packer = ChunkPacker::new(&account, column_count);
        let mut local_notes = LocalNotesWriter::new(weight);
        // Each column is dropped as soon as it has been copied, to free its heap.
        for (column, encoded) in encoded_columns.into_iter().enumerate() {
            local_notes.add_encoding(encoded.encoding);
            packer.add(&encoded, self.shared_table_chunk(&account, column, &encoded)?)?;
        }
        let (chunks, locations) = packer.finish();
        let local_notes = local_notes.finish(&float_minimums);
        draft.push_segment(rows, chunks, &notes.finish(&locations), &local_notes)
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
        let efforts: &[_] = if layout == Layout::Compact {
            &[SearchEffort::Full, SearchEffort::Light]
        } else {
            &[]
        };
        for &effort in efforts {
            if !scratch.cover(Encoder::scratch_bound(array, effort))? {
                continue;
            }
            let encoder = &mut self.encoders[column];
            let charged_for_others = self.charge.bytes() - encoder.heap_bytes();
            let retained_by_others = charged_for_others - self.base_bytes;
            let may_retain = retained_by_others < account.limit() / RETAINED_SHARE_DIVISOR;
            let encoded = encoder.encode(array, effort, may_share && may_retain);
            let charged =
                account.resize_charge(&mut self.charge, charged_for_others + encoder.heap_bytes());
            charged.inspect_err(|_| {
                *encoder = Encoder::default();
                self.charge.shrink_to(charged_for_others);
            })?;
            return Ok(encoded);
        }
        // Even a plain column needs a little scratch, for its headers. That is not optional.
        let _scratch = account.charge(EncodedColumn::plain_scratch_bound(array))?;
        Ok(EncodedColumn::plain(array))
    }

    /// The chunk that has the shared table of `encoded`, if it has one. A table is copied into a
    /// chunk by the first segment that uses it, and the following segments share that chunk.
    fn shared_table_chunk(
        &mut self,
        account: &Account,
        column: usize,
        encoded: &EncodedColumn,
    ) -> Result<Option<Arc<Chunk>>> {
        let last = &mut self.last_shared_tables[column];
        // If ours is the only reference, the encoder has given the table up and nothing pays for
        // it.
        last.take_if(|(bytes, _)| bytes.is_unique());
        let Some(table) = &encoded.table else { return Ok(None) };
        // An encoder that uses a table again returns the very same bytes, so the address tells.
        if last.as_ref().is_none_or(|(bytes, _)| bytes.as_ptr() != table.as_ptr()) {
            *last = Some((table.clone(), account.chunk_from(table)?.into()));
        }
        Ok(last.as_ref().map(|(_, chunk)| chunk.clone()))
    }
}

/// The charge for the scratch of one segment's work that only makes the data smaller.
struct Scratch<'a> {
    account: &'a Account,
    charge: Charge,
    policy: ScratchPolicy,
}

impl Scratch<'_> {
    /// Work that would need more than this is not done.
    fn max_bytes(&self) -> usize {
        self.account.limit() / 2
    }

    /// Has the charge cover the next piece of work, and says whether that may go ahead.
    fn cover(&mut self, bytes: usize) -> Result<bool> {
        if self.policy == ScratchPolicy::Optional {
            self.charge.shrink_to(0);
        }
        if bytes <= self.charge.bytes() {
            return Ok(true);
        }
        if bytes > self.max_bytes() {
            return Ok(false);
        }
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
