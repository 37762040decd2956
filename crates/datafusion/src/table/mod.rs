//! Reads and writes Forebay's tables from DataFusion.
//!
//! [`ForebayTable`] (`provider`) is the table that SQL sees. Planning a scan takes a
//! [`TableSnapshot`] of its partitions and statistics (`snapshot`), and translates the query's
//! conditions into Forebay's filters (`filter`). [`ScanExec`] (`exec`) then reads the partitions,
//! and `write` stores a stream in one. The caches use the same scan and the same writer.

mod cutoff;
mod exec;
mod field_projection;
mod filter;
mod join_lookups;
mod key_bitmap;
mod provider;
mod selectivity;
mod snapshot;
mod write;

pub use exec::{ScanExec, SnapshotSource, filter_above_scan};
pub use filter::{exact_filter, exact_filter_of_columns, physical_predicate, pushdown_support};
pub use join_lookups::{JoinLookups, is_join_lookup};
pub use key_bitmap::{KeyBitmap, KeyBitmapLookup};
pub use provider::ForebayTable;
pub use selectivity::{SAMPLE_ROWS, share_passing, tests_text};
pub use snapshot::{TableSnapshot, decoded_bytes, merge_statistics, partition_statistics};
pub use write::{
    cast_to_schema, change_plan, count_schema, open_writers, run_blocking, write_partition,
    write_table,
};
