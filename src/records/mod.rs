//! Datasets of an engine's own bytes and records. None of them needs Arrow.

mod blobs;
mod blocks;
mod exchange;
mod format;
mod lists;
mod pods;
mod read_back;
mod tag;
mod values;

pub use blobs::{Blob, BlobReader, BlobWriter, Blobs};
pub use blocks::{BlockStream, Blocks};
pub(crate) use format::RecordFormat;
pub use lists::{List, ListBlock, ListPartition, ListWriter, Lists};
pub use pods::{PodBlock, PodPartition, PodWriter, Pods};
pub use tag::Tag;
pub use values::{ValueBlock, ValuePartition, ValueWriter, Values};
