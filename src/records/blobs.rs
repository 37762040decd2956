//! Partitions of raw bytes.
//!
//! A blob is stored as `Pods<u8>` would be, so its writer and its blocks are those of `pods`. This
//! file adds `io::Write` and `io::Read` on top.

use super::blocks::Blocks;
use super::format::RecordFormat;
use super::pods::{PodBlock, PodWriter};
use crate::account::Account;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::{Error, Result};
use std::io;

/// A dataset whose partitions are raw bytes, of any length.
///
/// ```
/// use std::io::Read;
///
/// # let store = forebay::Store::builder().build()?;
/// let shuffle = store.blobs("shuffle")?;
/// let blob = shuffle.get_or_compute(0, |writer| writer.extend_from_slice(b"computed once"))?;
///
/// let mut text = String::new();
/// blob.reader()?.read_to_string(&mut text)?;
/// assert_eq!(text, "computed once");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Blobs(Dataset);

typed_handles!([] Blobs, BlobWriter, Blob);

/// Writes one partition of bytes, which appears when it is [finished](Self::finish).
/// Dropping it frees what was written.
pub struct BlobWriter(pub(super) PodWriter<u8>);

impl BlobWriter {
    /// Appends bytes. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// Those of [`PodWriter::extend_from_slice`].
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.extend_from_slice(bytes)
    }

    pub(super) fn account(&self) -> &Account {
        self.0.account()
    }

    /// Publishes the partition, whole, in place of any that had its index.
    ///
    /// # Errors
    ///
    /// Those of [`PodWriter::finish`].
    pub fn finish(self) -> Result<Blob> {
        self.close().map(Blob)
    }
}

impl FormatWriter for BlobWriter {
    fn check(format: &dyn DatasetFormat) -> Result<(), String> {
        RecordFormat::blobs().check(format)
    }

    fn open(draft: PartitionDraft) -> Self {
        Self(PodWriter::open(draft))
    }

    fn close(self) -> Result<Partition> {
        self.0.close()
    }
}

impl io::Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One partition of raw bytes. [`rows`](Partition::rows) is its length.
pub struct Blob(Partition);

impl Blob {
    /// Its bytes in order, a pinned block at a time and without a copy.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the budget has no room for the iterator
    /// itself. Nothing is loaded yet; see [`Blocks`] for how a step fails.
    pub fn blocks(&self) -> Result<Blocks<PodBlock<u8>>> {
        Blocks::new(self, PodBlock::new)
    }

    /// Its bytes as a `Read` and `BufRead`, which keeps one chunk pinned.
    ///
    /// # Errors
    ///
    /// Those of [`blocks`](Self::blocks). A read fails as a step of [`Blocks`] does.
    pub fn reader(&self) -> Result<BlobReader> {
        Ok(BlobReader { blocks: self.blocks()?, current: Ok(None), consumed: 0 })
    }
}

/// Reads a [`Blob`]. After an error every read gives it again, so it never looks like the end.
#[derive(Debug)]
pub struct BlobReader {
    blocks: Blocks<PodBlock<u8>>,
    /// The block being read, which is `None` before the first and after the last, or the error that
    /// ended the reading.
    current: Result<Option<PodBlock<u8>>>,
    /// How many bytes of the current block have been read.
    consumed: usize,
}

impl io::BufRead for BlobReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if let Ok(current) = &mut self.current
            && current.as_ref().is_none_or(|block| self.consumed >= block.len())
        {
            // Unpin the finished block first, so that its memory can serve the next one.
            *current = None;
            self.current = self.blocks.next().transpose();
            self.consumed = 0;
        }
        let current = self.current.as_ref().map_err(Error::clone)?;
        Ok(current.as_ref().map_or(&[], |block| &block[self.consumed..]))
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed = self.consumed.saturating_add(bytes);
    }
}

impl io::Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = io::BufRead::fill_buf(self)?.read(buffer)?;
        self.consumed += read;
        Ok(read)
    }
}
