//! Reading and writing Forebay's tables from DataFusion.

mod exec;
mod filter;
mod provider;
mod snapshot;
mod write;

pub use exec::{Origin, ScanExec, filtered};
pub use filter::{exact, predicate, pushdown};
pub use provider::ForebayTable;
pub use snapshot::{Snapshot, decoded_bytes, merged, statistics};
pub use write::{conform, count_schema, counted, unblocked, write_partition};
