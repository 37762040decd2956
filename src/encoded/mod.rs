//! Columns in a table's encodings, each as bytes of its own, which a [keyed cache](crate::KeyedCache) can keep.
//!
//! `forebay-datafusion` of the same version builds on this. It is not public API.
//!
//! A [`ColumnWriter`] makes the bytes, and a [`ColumnScan`] filters and decodes those of several columns that have
//! the same rows. The bytes may have been in a folder that outlives the process, so a scan validates what it opens.
//! Nothing here blocks, or charges an account.

mod scan;
#[cfg(test)]
mod tests;
mod value;
mod writer;

pub use scan::{ColumnScan, SelectedRows};
pub use value::has_nan;
pub use writer::ColumnWriter;
