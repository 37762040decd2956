//! A stable external sort.
//!
//! ```text
//! batches --> rows --> records --> arena --(full or revoked)--> runs --> merge --> rows --> batches
//!                                    '-----------(the last records)--------^
//! ```
//!
//! Everything below `batches` sees only records, whose keys compare as bytes.

mod arena;
#[cfg(feature = "arrow")]
mod batches;
mod merge;
mod order;
mod records;
#[cfg(feature = "arrow")]
mod rows;
mod runs;
mod stages;

#[cfg(feature = "arrow")]
pub use batches::{SortKey, SortedBatches, Sorter};
pub use records::{RecordSorter, SortedRecords, SorterBuilder};
