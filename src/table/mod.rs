//! Datasets of Arrow record batches.

mod batches;
mod exchange;
mod format;
mod handle;
mod loan;
mod notes;
mod pieces;
mod scan;
mod structs;
mod writer;

pub use batches::{BatchStream, Batches};
pub(crate) use format::TableFormat;
pub use handle::{ColumnSize, Table, TablePartition};
pub use scan::Scan;
pub(crate) use structs::schema_of;
pub use writer::TableWriter;
