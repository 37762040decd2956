//! Datasets and their partitions: publishing, reading, changing, rebuilding and exporting them.
//!
//! This layer knows no format. Tables and records plug into it through [`DatasetFormat`] and
//! [`FormatWriter`]. From the outside in, the data is held like this:
//!
//! ```text
//! Catalog             a store's datasets, by name and by id
//!   Dataset           has a `Directory`: the current version of each partition, by index
//!     Version         one immutable state of a partition; a `Partition` is a handle on it
//!       TreeSlot      holds the tree, or nothing once the partition has been dropped
//!         SegmentTree       the segments in order, with counts of live rows
//!           SegmentEntry    a segment, and the rows that this version has deleted from it
//!             Segment       a few chunks, which the pool spills and loads
//! ```
//!
//! The directory and the segment trees are the dataset's [`index`], which can spill too.
//!
//! A writer fills a [`PartitionDraft`] and publishes it as a new version in one step. A reader
//! walks the version that it began with through a [`SegmentCursor`], and never waits for a writer.
//! It does wait for a rebuild, if that version has been dropped or is damaged.
//!
//! # Locks
//!
//! Each dataset has one mutex over its directory, and each version one over its slot. They
//! are held only briefly, and never while the user's code runs. Long work that must not run twice
//! at once (a computation, a rebuild, a change) is recorded under those mutexes and done outside
//! them. [`single_flight`] describes that, and who wakes whom.
//!
//! This layer's locks nest in only three places. Eviction locks the list of [`droppables`] and then a
//! slot. A lookup may lock the subtrees of a directory, one by one, under its dataset's mutex.
//! A thread that is about to wait locks the [wait graph](crate::pool::wait_graph), last of all.

mod async_calls;
mod catalog;
#[cfg(feature = "arrow")]
mod change;
mod cursor;
mod cursor_steps;
mod dataset;
mod directory;
mod draft;
mod droppables;
mod exchange;
mod format;
mod health;
mod hidden;
mod index;
mod keyed_counters;
mod partition;
mod partition_list;
mod pending_rows;
mod rebuild;
mod rebuild_function;
mod segment;
mod segment_page;
mod segment_tree;
mod single_flight;
mod typed;
mod version;

pub(crate) use async_calls::async_handles;
pub(crate) use catalog::{Catalog, DatasetSettings};
#[cfg(feature = "arrow")]
pub(crate) use change::{ChangedPartition, PendingChange};
#[cfg(feature = "arrow")]
pub(crate) use cursor::MissingTree;
pub(crate) use cursor::{Bookmark, PinnedSegment, Reached, SegmentCursor};
pub(crate) use cursor_steps::{CursorSteps, step_or_rebuild};
pub(crate) use dataset::WeakDataset;
pub use dataset::{Dataset, Size};
pub(crate) use draft::PartitionDraft;
pub(crate) use exchange::{ImportedSegment, ReceivedSegments, invalid_stream, quoted};
#[cfg(feature = "arrow")]
pub(crate) use exchange::{Piece, StreamForm};
pub(crate) use format::DatasetFormat;
pub use health::{DatasetSummary, Finding, FindingKind, Health};
pub use keyed_counters::KeyedCacheSummary;
pub(crate) use keyed_counters::KeyedCounters;
pub use partition::Partition;
pub(crate) use partition::{PartitionSnapshot, PinnedRow};
pub(crate) use partition_list::PartitionList;
#[cfg(feature = "arrow")]
pub(crate) use pending_rows::ChunkSelector;
pub(crate) use rebuild::StorageLevel;
pub(crate) use rebuild_function::RebuildFunction;
pub(crate) use segment::{Segment, SegmentChunks, SegmentEntry};
pub(crate) use segment_tree::SegmentTree;
pub(crate) use single_flight::{FlightGuard, Joined, SingleFlight};
pub use typed::PartitionWriter;
pub(crate) use typed::{FormatWriter, typed_handles};
