//! Datasets of an engine's own bytes and records. None of them needs Arrow.
//!
//! There are four formats, built on two layouts of a chunk:
//!
//! | Format | A record is | Layout |
//! |---|---|---|
//! | [`Pods`] | A plain value of one size | The records end to end; see `pods` |
//! | [`Blobs`] | A byte | As `Pods<u8>` |
//! | [`Lists`] | A plain header and a slice of plain items | Items, headers, offsets; see `lists` |
//! | [`Values`] | Any serde value | As `Lists<(), u8>`, with the encoded value as the items |
//!
//! In all four a segment is exactly one chunk, and no record spans two. A writer fills one chunk at
//! a time and adds it to a draft partition (`writer`, `open_segment`). A reader gets *blocks*, each a
//! pinned chunk seen as records (`blocks`), or copies of a few records (`copying_reader`).
//!
//! All of them [take turns](crate::pool::Stepper): between calls, others can take their memory back.
//! Publishing and rebuilding are left to `cache`.

mod async_calls;
mod blobs;
mod blocks;
mod copying_reader;
mod exchange;
mod format;
mod lists;
mod open_segment;
mod pods;
mod read_back;
mod tag;
mod values;
mod writer;

pub use blobs::{Blob, BlobReader, BlobWriter, Blobs};
pub use blocks::{BlockStream, Blocks};
pub(crate) use format::RecordFormat;
pub use lists::{List, ListBlock, ListPartition, ListWriter, Lists};
pub use pods::{PodBlock, PodPartition, PodWriter, Pods};
pub use tag::Tag;
pub use values::{ValueBlock, ValuePartition, ValueWriter, Values};
