//! Datasets, partitions and segments. This layer knows no format.

mod body;
mod catalog;
mod cursor;
mod dataset;
mod draft;
mod droppables;
mod exchange;
mod partition;
mod rebuild;
mod typed;

pub(crate) use body::{Chunks, Segment};
pub(crate) use catalog::{Catalog, Settings};
pub(crate) use cursor::{Cursor, Pinned, Select};
pub use dataset::{Dataset, Size};
pub(crate) use dataset::{Format, WeakDataset};
pub(crate) use draft::Draft;
pub(crate) use exchange::{Arrival, invalid, quoted};
pub use partition::Partition;
pub(crate) use rebuild::Level;
pub use typed::PartitionWriter;
pub(crate) use typed::{OpenWriter, typed_handles};
