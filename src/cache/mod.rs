//! Datasets, partitions and segments. This layer knows no format.

mod catalog;
#[cfg(feature = "arrow")]
mod change;
mod cursor;
mod dataset;
mod draft;
mod droppables;
mod exchange;
mod health;
mod partition;
mod rebuild;
mod rebuild_function;
mod segment;
mod segment_tree;
mod single_flight;
mod typed;
mod wait_graph;

pub(crate) use catalog::{Catalog, DatasetSettings};
#[cfg(feature = "arrow")]
pub(crate) use change::{ChangedPartition, PendingChange};
pub(crate) use cursor::{ChunkSelector, PinnedSegment, SegmentCursor};
pub use dataset::{Dataset, Size};
pub(crate) use dataset::{DatasetFormat, WeakDataset};
pub(crate) use draft::PartitionDraft;
pub(crate) use exchange::{ImportedSegment, invalid_stream, quoted};
pub use health::{DatasetSummary, Finding, FindingKind, Health};
pub use partition::Partition;
pub(crate) use partition::PartitionSnapshot;
#[cfg(test)]
pub(crate) use partition::VERSION_BYTES;
pub(crate) use rebuild::StorageLevel;
pub(crate) use rebuild_function::RebuildFunction;
pub(crate) use segment::{Segment, SegmentChunks, SegmentEntry};
pub(crate) use segment_tree::SegmentTree;
#[cfg(feature = "arrow")]
pub(crate) use single_flight::{FlightGuard, SingleFlight};
pub use typed::PartitionWriter;
pub(crate) use typed::{FormatWriter, typed_handles};
