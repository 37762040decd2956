//! Reading and writing Forebay's tables from DataFusion.

mod exec;
mod filter;
mod provider;
mod snapshot;
mod write;

pub use exec::{ScanExec, SnapshotSource, filter_above_scan};
pub use filter::{exact, predicate, pushdown_support};
pub use provider::ForebayTable;
pub use snapshot::{TableSnapshot, decoded_bytes, merge_statistics, partition_statistics};
pub use write::{conform, count_schema, counted, unblocked, write_partition};
