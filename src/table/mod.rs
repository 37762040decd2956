//! Datasets of Arrow record batches.

mod batches;
mod change;
mod compaction;
mod compaction_state;
mod edit;
mod exchange;
mod fetch;
mod format;
mod handle;
mod loan;
mod lossless;
mod notes;
mod pick;
mod pieces;
mod policy;
mod reading;
mod rewrite;
mod scan;
mod segments;
mod statistics;
mod structs;
mod writer;

pub use batches::{BatchStream, Batches, ScanCounters};
pub use compaction::Compacted;
pub use edit::Edit;
pub(crate) use format::TableFormat;
pub use handle::{ColumnSize, Table, TablePartition};
pub use scan::Scan;
pub use statistics::{ColumnStatistics, Extreme};
pub(crate) use structs::{readable_variants_of, schema_of};
pub use writer::TableWriter;
