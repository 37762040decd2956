//! Spill buffers for operators. One that was admitted finishes, as long as the disk has room.

mod grant;
mod records;
mod run;
mod sort;

pub(crate) use grant::{Grant, Minimum, block_bytes};
pub(crate) use records::{RecordReader, RecordWriter};
pub(crate) use run::{BLOCK_INDEX_BYTES, Block, Run};
pub use sort::{RecordSorter, SortedRecords, SorterBuilder};
#[cfg(feature = "arrow")]
pub use sort::{SortKey, SortedBatches, Sorter};
