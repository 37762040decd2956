//! A stable external sort.
//!
//! ```text
//! batches --> rows --> records --> arena --(full or revoked)--> runs --> merge --> rows --> batches
//!                                    '-----------(the last records)--------^
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `records`, `batches` | The public sorters, of byte records and of Arrow batches |
//! | `merged`, `batch_builder` | The public merge of several sorters; making batches of records |
//! | `input`, `output` | A sort while it takes records and while it gives them, with its memory |
//! | `arena`, `entries` | The records in memory, and how they are sorted |
//! | `runs`, `merge` | The sorted runs that have left the arena, and their merge |
//!
//! Everything below `batches` sees only [records](super::record), whose keys compare as bytes. A
//! sorter belongs to one thread at a time, and is lent to others only while it is [idle](super::idle). If it is given more threads,
//! they only help to sort the arena, within one call.

mod arena;
#[cfg(feature = "arrow")]
mod batch_builder;
#[cfg(feature = "arrow")]
mod batches;
mod entries;
mod input;
mod merge;
#[cfg(feature = "arrow")]
mod merged;
mod output;
mod records;
mod runs;

#[cfg(feature = "arrow")]
pub use batches::{SortKey, SortedBatches, Sorter};
#[cfg(feature = "arrow")]
pub use merged::MergedBatches;
pub use records::{RecordSorter, SortedRecords, SorterBuilder};
