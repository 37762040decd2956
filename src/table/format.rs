//! How a table is laid out in segments.
//!
//! A segment has one *piece* for each column. A large piece has a chunk to itself, so a scan loads
//! only the columns that it needs. Small pieces share a chunk, since each chunk has a cost. A
//! table of entries or tokens that several segments use is a shared chunk of each.

use super::{compaction_state::CompactionState, exchange, rewrite::rewrite};
use crate::arrow::schema::{Fields, SchemaRef};
use crate::cache::{
    Dataset, DatasetFormat, ImportedSegment, PartitionDraft, PartitionSnapshot, Segment,
};
use crate::error::{Error, Result};
use crate::pool::Sizing;
use bytemuck::{Pod, Zeroable};
use forebay_columns::{
    Encoding, Layout, any_field, is_ordered_dictionary, same_dictionaries_ordered,
};
use std::sync::{Arc, atomic::AtomicUsize};
use std::{fmt, ops::Range};

/// The most rows in a segment.
pub(super) const SEGMENT_ROWS: usize = 1 << 16;
/// The rows that a compact segment is cut at: one block of 1,024 short of that. Packed values would
/// otherwise fill whole pages exactly, and each piece's header would take a page more.
pub(super) const COMPACT_ROWS: usize = SEGMENT_ROWS - 1024;
/// Pieces smaller than this share a chunk.
pub(super) const SMALL_PIECE: usize = 16 << 10;
/// The largest chunk that pieces share.
pub(super) const SHARED_CHUNK: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct TableFormat {
    pub(super) schema: SchemaRef,
    pub(super) layout: Layout,
    /// Bytes of this table's pins in callers' batches.
    pub(super) loaned: Arc<AtomicUsize>,
    /// Whether changes apply the default policy of compaction.
    pub(super) compacts: bool,
    pub(super) compaction: Arc<CompactionState>,
    /// For a table of structs that keeps enums as text: its columns with those enums as unions,
    /// whose members are the variants that can be read back.
    pub(crate) readable_variants: Option<Fields>,
}

impl TableFormat {
    pub fn new(schema: SchemaRef, layout: Layout, compacts: bool) -> Self {
        Self {
            schema,
            layout,
            loaned: Arc::default(),
            compacts,
            compaction: Arc::default(),
            readable_variants: None,
        }
    }

    /// The most rows, and bytes of Arrow data, in a segment. A plain scan pins that much at a time.
    pub(super) fn segment_size(&self) -> (usize, usize) {
        if self.layout == Layout::Plain {
            (SEGMENT_ROWS, 8 << 20)
        } else {
            (COMPACT_ROWS, 16 << 20)
        }
    }

    /// The bytes of a full segment under this limit, however many writers there are.
    pub(super) fn full_bytes(&self, limit: usize) -> usize {
        Sizing(limit).segment(1, self.segment_size().1)
    }

    /// The dataset must be a table.
    pub(super) fn of(dataset: &Dataset) -> &Self {
        dataset.format(&"a table").expect("checked when the handle was made")
    }
}

impl PartialEq for TableFormat {
    fn eq(&self, other: &Self) -> bool {
        (&self.schema, self.layout) == (&other.schema, other.layout)
            && same_dictionaries_ordered(self.schema.fields(), other.schema.fields())
    }
}

impl DatasetFormat for TableFormat {
    fn heap_bytes(&self) -> usize {
        let metadata =
            self.schema.metadata().iter().map(|(key, value)| key.len() + value.len() + 96);
        let variants = self.readable_variants.as_ref().map_or(0, Fields::size);
        self.schema.fields().size() + metadata.sum::<usize>() + variants
    }

    fn description(&self) -> String {
        exchange::describe(self)
    }

    fn validate(&self, segment: &ImportedSegment) -> Result<Vec<u8>> {
        exchange::validate(self, segment)
    }

    fn fullness(&self, segment: &Segment, limit: usize) -> f64 {
        let by_bytes = Remarks::weight(segment) as f64 / self.full_bytes(limit) as f64;
        by_bytes.max(segment.rows as f64 / self.segment_size().0 as f64)
    }

    fn can_delete(&self) -> bool {
        true
    }

    fn rewrite(&self, held: &PartitionSnapshot, rows: Range<u64>) -> Result<PartitionDraft> {
        rewrite(held, rows, held.partition.dataset().account())
    }

    fn failure(&self) -> Option<Error> {
        self.compaction.failure()
    }
}

impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let fields = self.schema.fields();
        write!(f, "a {} table of (", format!("{:?}", self.layout).to_lowercase())?;
        for (position, field) in fields.iter().take(SHOWN).enumerate() {
            let (comma, nullable) =
                (if position > 0 { ", " } else { "" }, if field.is_nullable() { "?" } else { "" });
            write!(f, "{comma}{:?} {}{nullable}", field.name(), field.data_type())?;
            if any_field(field, is_ordered_dictionary) {
                f.write_str(" ordered")?;
            }
        }
        f.write_str(if fields.len() > SHOWN { ", ...)" } else { ")" })
    }
}

/// Where one column's piece is, and what it refers to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub chunk: u32,
    offset: u16,
    /// `u16::MAX` for the whole chunk.
    len: u16,
    /// The chunk of its shared table, counted from the segment's last as 1; 0 for none.
    pub table: u16,
    /// The position of its base column less its own; 0 for none.
    pub base: i16,
}

impl Place {
    pub fn whole(chunk: usize) -> Self {
        Self { chunk: chunk as u32, len: u16::MAX, ..Self::zeroed() }
    }

    pub fn within(chunk: usize, offset: usize, len: usize) -> Self {
        debug_assert!(len < SMALL_PIECE && offset + len <= SHARED_CHUNK);
        Self { offset: offset as u16, len: len as u16, ..Self::whole(chunk) }
    }

    pub fn range(self, chunk_len: usize) -> std::ops::Range<usize> {
        let start = usize::from(self.offset);
        if self.len == u16::MAX { 0..chunk_len } else { start..start + usize::from(self.len) }
    }

    /// Its table among a segment's `chunks`. Nonsense gives an index past them.
    pub fn table_chunk(self, chunks: usize) -> Option<usize> {
        (self.table > 0).then(|| chunks.wrapping_sub(self.table.into()))
    }

    /// The base of this, the place of `column`. Nonsense gives a position past the schema's.
    pub fn base_column(self, column: usize) -> Option<usize> {
        (self.base != 0).then(|| column.wrapping_add_signed(self.base.into()))
    }
}

/// What a segment keeps in memory and does not export: the bytes of Arrow data that it stands for,
/// as a `u32`, then each column's encoding, and then any [`FloatMinimum`]s, by ascending column.
pub(super) struct Remarks(pub Vec<u8>);

/// The minimum in SQL's order of a float column whose stored lower bound is a negative NaN. A
/// column with nothing but negative NaNs and nulls has none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FloatMinimum {
    pub column: u64,
    pub key: i64,
}

impl Remarks {
    pub fn new(weight: usize) -> Self {
        Self(u32::try_from(weight).unwrap_or(u32::MAX).to_ne_bytes().into())
    }

    pub fn add(&mut self, encoding: Encoding) {
        self.0.push(encoding as u8);
    }

    /// Every column's encoding must have been added.
    pub fn add_float_minimums(&mut self, minimums: &[FloatMinimum]) {
        self.0.extend_from_slice(bytemuck::cast_slice(minimums));
    }

    /// The key of a column's [`FloatMinimum`], in a table of that many `columns`.
    pub fn float_minimum(segment: &Segment, column: usize, columns: usize) -> Option<i64> {
        let bytes = &segment.local_notes()[size_of::<u32>() + columns..];
        let (minimums, _) = bytes.as_chunks::<{ size_of::<FloatMinimum>() }>();
        let read = |bytes: &[u8]| bytemuck::pod_read_unaligned::<FloatMinimum>(bytes);
        let found =
            minimums.binary_search_by_key(&(column as u64), |bytes| read(bytes).column).ok()?;
        Some(read(&minimums[found]).key)
    }

    fn weight(segment: &Segment) -> u32 {
        nth(segment.local_notes(), 0)
    }

    pub fn encoding(segment: &Segment, column: usize) -> u8 {
        segment.local_notes()[size_of::<u32>() + column]
    }
}

pub(super) fn nth<T: Pod>(notes: &[u8], index: usize) -> T {
    bytemuck::pod_read_unaligned(&notes[index * size_of::<T>()..][..size_of::<T>()])
}
