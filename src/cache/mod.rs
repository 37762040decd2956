//! Datasets, partitions and segments. This layer knows no format.

mod catalog;
mod cursor;
mod dataset;
mod draft;
mod exchange;
mod partition;

pub(crate) use catalog::{Catalog, Settings};
pub(crate) use cursor::{Cursor, Pinned, Select};
pub(crate) use dataset::Format;
pub use dataset::{Dataset, Size};
pub(crate) use draft::Draft;
pub(crate) use exchange::{Arrival, invalid, quoted};
pub use partition::Partition;
pub(crate) use partition::Segment;
