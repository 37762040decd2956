//! Partitions of raw bytes.
//!
//! A blob is stored as `Pods<u8>` would be, so its writer and its blocks are those of `pods`. This
//! file adds `io::Write` and `io::Read` on top.

use super::blocks::Blocks;
use super::copying_reader::{CopyingReader, READ_BUFFER_BYTES};
use super::format::RecordFormat;
use super::pods::{PodBlock, PodWriter};
use crate::account::Account;
use crate::cache::{
    Dataset, DatasetFormat, FormatWriter, Partition, PartitionDraft, typed_handles,
};
use crate::error::Result;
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
/// Dropping it frees what was written. Any number can be open at once, as with [`PodWriter`].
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

    /// Its bytes as a `Read` and `BufRead`, with a buffer of 4 KiB. Between calls others can take its
    /// block back, so any number can be open at once.
    ///
    /// # Errors
    ///
    /// Those of [`blocks`](Self::blocks). A read fails as a step of [`Blocks`] does.
    pub fn reader(&self) -> Result<BlobReader> {
        let source = CopyingReader::new(self)?;
        Ok(BlobReader(io::BufReader::with_capacity(
            READ_BUFFER_BYTES,
            UnbufferedReader(Ok(source)),
        )))
    }
}

/// Reads a [`Blob`]. After an error every read gives it again, so it never looks like the end.
pub struct BlobReader(io::BufReader<UnbufferedReader>);

/// The blob's bytes, or the error that ended the reading.
struct UnbufferedReader(Result<CopyingReader>);

impl io::Read for UnbufferedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let source = self.0.as_mut().map_err(|error| error.clone())?;
        let copied = source.copy_next(|block| {
            let len = block.unread.len().min(buffer.len());
            buffer[..len].copy_from_slice(&block.pin[block.unread.start..][..len]);
            len
        });
        Ok(copied.inspect_err(|error| self.0 = Err(error.clone()))?)
    }
}

impl io::BufRead for BlobReader {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    #[inline]
    fn consume(&mut self, bytes: usize) {
        // `BufReader` adds before it clamps.
        self.0.consume(bytes.min(READ_BUFFER_BYTES));
    }
}

impl io::Read for BlobReader {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl std::fmt::Debug for BlobReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BlobReader").finish_non_exhaustive()
    }
}
