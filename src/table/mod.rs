//! Tables: datasets of Arrow record batches.
//!
//! The cache layer keeps partitions, versions and segments, and knows nothing of what is in them.
//! `forebay_columns` turns one Arrow array into bytes and back, and knows nothing of memory or
//! disks. This module joins the two, and charges the budget for the work in between.
//!
//! ```text
//! write:  batches -> TableWriter -> SegmentWriter -> ChunkPacker -> a segment
//!                    stages rows    encodes columns  fills chunks
//!
//! read:   a segment -> SegmentCursor -> SegmentReader   -> batches
//!                      pins chunks      filters, decodes
//! ```
//!
//! | Files | Job |
//! |---|---|
//! | `handle`, `statistics` | The public handles, and what they can tell without loading a chunk |
//! | `format`, `location`, `notes`, `local_notes` | What a table and each of its segments consist of |
//! | `writer`, `write_steps`, `staged_rows`, `slabs`, `segment_writer`, `shared_tables`, `chunk_packer` | Writing |
//! | `scan`, `batches`, `scan_steps`, `fetch` | Starting a read, and driving it |
//! | `request`, `segment_reader`, `pinned_columns`, `loan`, `kernel_fallback` | Reading one segment |
//! | `change`, `edit`, `key_set` | Appending, deleting and replacing rows |
//! | `compaction`, `compaction_policy`, `compaction_state`, `rewrite` | Rewriting segments |
//! | `async_calls` | The async forms |
//! | `exchange`, `export_form`, `migration` | Export and import |
//! | `structs`, `lossless` | Serde structs as rows |
//!
//! A row has two numbers. Its *position* counts the live rows of its partition, or of the whole
//! table. Its *row offset* counts all the rows of its segment, deleted or not.
//!
//! Segments never change, and each reader or writer belongs to one caller, so this module has only
//! one lock of its own, in `compaction_state`. Changes wait for each other on the dataset's change
//! lock, which is the cache's. Readers wait for neither.

mod async_calls;
mod batch_lid;
mod batches;
mod change;
mod chunk_packer;
mod compaction;
mod compaction_policy;
mod compaction_state;
mod edit;
mod exchange;
mod export_form;
mod fetch;
mod format;
mod handle;
mod kernel_fallback;
mod key_set;
mod loan;
mod local_notes;
mod location;
mod lossless;
mod migration;
mod notes;
mod piece;
mod pinned_columns;
mod request;
mod rewrite;
mod scan;
mod scan_steps;
mod segment_reader;
mod segment_writer;
mod shared_tables;
mod slabs;
mod staged_rows;
mod statistics;
mod structs;
mod write_steps;
mod writer;

pub use batches::{BatchStream, Batches};
pub use compaction::Compacted;
pub use edit::Edit;
pub(crate) use format::TableFormat;
pub use handle::{ColumnSize, Table, TablePartition};
pub use scan::Scan;
pub use scan_steps::ScanCounters;
pub use statistics::{ColumnStatistics, Extreme};
pub(crate) use structs::{readable_variants_of, schema_of};
pub use writer::TableWriter;
