//! [`TableFormat`]: what makes a dataset a table, and how large its segments are.
//!
//! The cache keeps one format for each dataset, and calls it through [`DatasetFormat`] for whatever
//! depends on the content of a segment. The rest of this module gets it back with
//! [`TableFormat::of`].
//!
//! A table's segment consists of:
//!
//! - **Chunks**, which can spill. They hold one encoded column for each [flat column](crate::flat_schema);
//!   `chunk_packer.rs` says how those are laid out.
//! - **Notes**, which are in the index: where each column is, and its statistics (`notes.rs`).
//! - **Local notes**, which are there too but are not exported (`local_notes.rs`).

use super::export_form::with_dictionaries_inlined;
use super::local_notes::LocalNotes;
use super::migration::write_whole_structs_anew;
use super::{compaction_state::CompactionState, exchange, rewrite::rewrite};
use crate::account::Account;
use crate::arrow::schema::{Fields, SchemaRef};
use crate::cache::{
    Dataset, DatasetFormat, ImportedSegment, PartitionDraft, PartitionSnapshot, ReceivedSegments,
    Segment, StreamForm,
};
use crate::error::{Error, Result};
use crate::flat_schema::FlatSchema;
use crate::pool::{Pin, Sizing};
use forebay_columns::{Layout, any_field, is_ordered_dictionary, same_dictionaries_ordered};
use std::sync::{Arc, atomic::AtomicUsize};
use std::{fmt, ops::Range};

/// The most rows in any segment.
pub(super) const MAX_SEGMENT_ROWS: usize = 1 << 16;
/// A compact table's segment is cut so many rows short of the most, which is one block of values.
/// Bit-packed values would otherwise fill whole pages exactly, and each column's header would take
/// one page more.
const COMPACT_ROWS_SHORT: usize = 1024;
/// The most Arrow data in a plain table's segment. It is the lower of the two limits because a scan
/// pins that much at a time, whereas a compact segment shrinks when it is encoded.
const MAX_PLAIN_BYTES: usize = 8 << 20;
/// The most Arrow data that is encoded into one segment of a compact table.
const MAX_COMPACT_BYTES: usize = 16 << 20;

/// The first version of the export stream that has the encodings `template` and `zstd`.
const VERSION_WITH_LOG_ENCODINGS: u32 = 2;
/// The first in which each field of a struct is a column.
const VERSION_WITH_FLAT_STRUCTS: u32 = 3;

/// With fewer columns than this, their headers and notes are a small part of even the smallest segment.
const MIN_WIDE_COLUMNS: usize = 32;

/// A table's schema and settings, with the little state that all of its partitions share.
#[derive(Clone)]
pub(crate) struct TableFormat {
    pub(super) schema: SchemaRef,
    /// The columns that segments have.
    pub(super) flat: Arc<FlatSchema>,
    pub(super) layout: Layout,
    /// The bytes of this table's chunks that callers' batches keep pinned; see `loan.rs`.
    pub(super) loaned_bytes: Arc<AtomicUsize>,
    /// Whether each change is followed by the default policy of compaction.
    pub(super) compacts_automatically: bool,
    pub(super) compaction: Arc<CompactionState>,
    /// Set for a table of structs that stores some enums as text. It is the table's columns with
    /// those enums as unions, whose members name the variants that can be read back. A writer uses
    /// it to refuse any other variant.
    pub(crate) readable_variants: Option<Fields>,
}

impl TableFormat {
    pub fn new(schema: SchemaRef, layout: Layout, compacts_automatically: bool) -> Self {
        Self {
            flat: Arc::new(FlatSchema::new(&schema)),
            schema,
            layout,
            loaned_bytes: Arc::default(),
            compacts_automatically,
            compaction: Arc::default(),
            readable_variants: None,
        }
    }

    /// The format of `dataset`. Panics unless it is a table.
    pub(super) fn of(dataset: &Dataset) -> &Self {
        dataset.format(&"a table").expect("checked when the handle was made")
    }

    /// A field for each column of a segment.
    pub(super) fn stored_fields(&self) -> &Fields {
        self.flat.stored().fields()
    }

    /// Whether its writers may gather a segment in [slabs](super::slabs). Such a segment's limit is on
    /// its encoded size, so it can stand for far more Arrow data than any other.
    pub(super) fn is_wide(&self) -> bool {
        self.layout == Layout::Compact && self.stored_fields().len() >= MIN_WIDE_COLUMNS
    }

    /// The most rows that a writer puts in a segment, under this memory limit.
    pub(super) fn max_segment_rows(&self, memory_limit: usize) -> usize {
        if self.layout == Layout::Plain {
            return MAX_SEGMENT_ROWS;
        }
        Sizing(memory_limit).encoded_rows().min(MAX_SEGMENT_ROWS) - COMPACT_ROWS_SHORT
    }

    /// The most Arrow data that a writer puts in a segment, however large the budget is.
    pub(super) fn max_segment_bytes(&self) -> usize {
        if self.layout == Layout::Plain { MAX_PLAIN_BYTES } else { MAX_COMPACT_BYTES }
    }

    /// The Arrow data in a *full* segment, which is what a writer makes under this memory limit.
    pub(super) fn full_segment_bytes(&self, memory_limit: usize) -> usize {
        let writers = 1;
        Sizing(memory_limit).segment(writers, self.max_segment_bytes())
    }
}

/// Formats are equal if they store the same rows in the same way.
impl PartialEq for TableFormat {
    fn eq(&self, other: &Self) -> bool {
        self.schema == other.schema
            && self.layout == other.layout
            // Arrow's comparison of schemas ignores whether a dictionary is ordered.
            && same_dictionaries_ordered(self.schema.fields(), other.schema.fields())
    }
}

impl DatasetFormat for TableFormat {
    fn heap_bytes(&self) -> usize {
        /// An allowance for what a map takes for one entry, apart from the text of its two strings.
        const METADATA_ENTRY_BYTES: usize = 96;

        let metadata = self.schema.metadata().iter();
        let metadata_bytes: usize =
            metadata.map(|(key, value)| key.len() + value.len() + METADATA_ENTRY_BYTES).sum();
        let variants_bytes = self.readable_variants.as_ref().map_or(0, Fields::size);
        self.schema.fields().size() + self.flat.heap_bytes() + metadata_bytes + variants_bytes
    }

    fn description(&self) -> String {
        exchange::describe(self)
    }

    fn stream_version(&self) -> u32 {
        match self.layout {
            _ if self.flat.has_structs() => VERSION_WITH_FLAT_STRUCTS,
            Layout::Compact => VERSION_WITH_LOG_ENCODINGS,
            _ => 1,
        }
    }

    fn needs_migration(&self, stream_version: u32) -> bool {
        self.flat.has_structs() && stream_version < VERSION_WITH_FLAT_STRUCTS
    }

    fn migrate(
        &self,
        segments: &mut ReceivedSegments,
        draft: PartitionDraft,
    ) -> Result<PartitionDraft> {
        write_whole_structs_anew(&self.schema, segments, draft)
    }

    fn validate(&self, segment: &ImportedSegment) -> Result<Vec<u8>> {
        exchange::validate(self, segment)
    }

    fn fullness(&self, segment: &Segment, limit: usize) -> f64 {
        // A writer cuts a segment at whichever of the two limits it reaches first.
        let by_bytes =
            LocalNotes::of(segment).weight() as f64 / self.full_segment_bytes(limit) as f64;
        let by_rows = segment.rows as f64 / self.max_segment_rows(limit) as f64;
        by_bytes.max(by_rows)
    }

    fn can_delete(&self) -> bool {
        true
    }

    fn rewrite(&self, snapshot: &PartitionSnapshot, rows: Range<u64>) -> Result<PartitionDraft> {
        rewrite(snapshot, rows, snapshot.partition.dataset().account())
    }

    fn stream_form(
        &self,
        segment: &Segment,
        pins: &[Pin],
        account: &Account,
    ) -> Result<Option<StreamForm>> {
        // An export adds no lasting data, so it may use the headroom.
        with_dictionaries_inlined(self.stored_fields(), segment, pins, &account.for_reclaiming())
    }

    fn failure(&self) -> Option<Error> {
        self.compaction.failure()
    }
}

/// For error messages, as in `a compact table of ("id" Int64, "city" Utf8?)`.
impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_COLUMNS_SHOWN: usize = 16;

        let fields = self.schema.fields();
        write!(f, "a {} table of (", self.layout.name())?;
        for (position, field) in fields.iter().take(MAX_COLUMNS_SHOWN).enumerate() {
            let separator = if position > 0 { ", " } else { "" };
            let nullable = if field.is_nullable() { "?" } else { "" };
            write!(f, "{separator}{:?} {}{nullable}", field.name(), field.data_type())?;
            if any_field(field, is_ordered_dictionary) {
                f.write_str(" ordered")?;
            }
        }
        f.write_str(if fields.len() > MAX_COLUMNS_SHOWN { ", ...)" } else { ")" })
    }
}
