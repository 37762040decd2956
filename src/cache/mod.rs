//! Datasets, partitions and segments. This layer knows no format.

mod body;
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
mod typed;
mod wait_graph;

pub(crate) use body::Body;
pub(crate) use catalog::{Catalog, Settings};
#[cfg(feature = "arrow")]
pub(crate) use change::{Change, Changed};
pub(crate) use cursor::{Cursor, Pinned, Select};
pub use dataset::{Dataset, Size};
pub(crate) use dataset::{Format, WeakDataset};
pub(crate) use draft::Draft;
pub(crate) use exchange::{Arrival, invalid, quoted};
pub use health::{DatasetSummary, Finding, FindingKind, Health};
pub(crate) use partition::Held;
pub use partition::Partition;
#[cfg(test)]
pub(crate) use partition::VERSION_BYTES;
pub(crate) use rebuild::Level;
pub(crate) use rebuild_function::RebuildFunction;
pub(crate) use segment::{Chunks, Entry, Segment};
pub use typed::PartitionWriter;
pub(crate) use typed::{OpenWriter, typed_handles};
pub(crate) use wait_graph::Holder;
