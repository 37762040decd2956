//! Reading and writing Forebay's tables from DataFusion.

mod exec;
mod filter;
mod provider;
mod snapshot;
mod write;

pub use exec::{Origin, ScanExec};
pub use filter::pushdown;
pub use provider::ForebayTable;
pub use snapshot::{Snapshot, decoded_bytes};
pub use write::write_partition;
