//! Datasets of an engine's own bytes and records. None of them needs Arrow.

mod blobs;

pub(crate) use blobs::BlobFormat;
pub use blobs::{Blob, BlobChunks, BlobReader, BlobWriter, Blobs};
