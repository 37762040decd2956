//! Partitions of raw bytes.

use crate::cache::{Cursor, Dataset, Draft, Format, Partition};
use crate::error::{Error, Result};
use crate::pool::{ChunkBuilder, Pin};
use crate::sync::{Wait, blocking};
use futures_core::Stream;
use std::task::{Context, Poll};
use std::{fmt, io, ops::Deref};

/// The largest chunk of a blob.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq)]
pub(crate) struct BlobFormat;

impl Format for BlobFormat {
    fn heap_bytes(&self) -> usize {
        0
    }

    fn description(&self) -> String {
        "blob".into()
    }

    fn validate(&self, segment: &crate::cache::Arrival, _: &mut [u8]) -> Result<()> {
        match segment.chunks {
            [chunk] if chunk.len() == segment.rows && segment.notes.is_empty() => Ok(()),
            _ => Err(crate::cache::invalid("a segment is not one chunk with a byte for each row")),
        }
    }
}

impl fmt::Display for BlobFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("raw bytes")
    }
}

/// A dataset whose partitions are raw bytes, of any length.
///
/// ```
/// use std::io::Read;
///
/// # let store = forebay::Store::builder().build()?;
/// let shuffle = store.blobs("shuffle")?;
/// let blob = shuffle.get_or_compute(0, |writer| writer.append(b"computed once"))?;
///
/// let mut text = String::new();
/// blob.reader()?.read_to_string(&mut text)?;
/// assert_eq!(text, "computed once");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Blobs(Dataset);

impl Blobs {
    /// Starts a partition. Fails if the dataset has been freed.
    pub fn writer(&self, index: usize) -> Result<BlobWriter> {
        self.0.draft(index).map(BlobWriter::new)
    }

    /// Looks a partition up, without loading any of it. Fails if it is not there.
    pub fn partition(&self, index: usize) -> Result<Blob> {
        self.0.get(index).map(Blob)
    }

    /// Looks a partition up, and if it is missing has `compute` write it.
    ///
    /// Of several callers that miss, one computes and the others block. If it fails or panics,
    /// only that caller is told, nothing is published, and the next one computes. Computations
    /// that need each other's partitions in a cycle deadlock.
    pub fn get_or_compute(
        &self,
        index: usize,
        compute: impl FnOnce(&mut BlobWriter) -> Result<()>,
    ) -> Result<Blob> {
        let partition = self.0.get_or_compute(index, |draft| {
            let mut writer = BlobWriter::new(draft);
            compute(&mut writer)?;
            Ok(writer.finish()?.0)
        });
        partition.map(Blob)
    }
}

impl TryFrom<Dataset> for Blobs {
    type Error = Error;

    fn try_from(dataset: Dataset) -> Result<Self> {
        dataset.format::<BlobFormat>(&BlobFormat)?;
        Ok(Self(dataset))
    }
}

impl Deref for Blobs {
    type Target = Dataset;

    fn deref(&self) -> &Dataset {
        &self.0
    }
}

/// Writes one partition of bytes, which appears when it is [finished](Self::finish).
/// Dropping it frees what was written.
pub struct BlobWriter {
    draft: Draft,
    open: Option<ChunkBuilder>,
    chunk_bytes: usize,
}

impl BlobWriter {
    fn new(draft: Draft) -> Self {
        Self { chunk_bytes: 1 << draft.segment_bytes(CHUNK_BYTES).ilog2(), draft, open: None }
    }

    /// Appends bytes. May spill, and block on that.
    ///
    /// Fails if neither memory nor disk has room, or the dataset has been freed. The partition
    /// is then abandoned, and every later call gives the same error.
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        if let Some(open) = &mut self.open
            && bytes.len() < open.capacity().min(self.chunk_bytes) - open.len()
        {
            return open.extend_from_slice(bytes);
        }
        self.draft.attempt(|draft| {
            let mut capacity = bytes.len().min(self.chunk_bytes);
            while !bytes.is_empty() {
                let mut open =
                    self.open.take().map_or_else(|| draft.account().chunk_builder(capacity), Ok)?;
                let (now, later) = bytes.split_at(bytes.len().min(self.chunk_bytes - open.len()));
                open.extend_from_slice(now)?;
                if open.len() == self.chunk_bytes {
                    draft.push(open.len(), vec![open.seal()], &[])?;
                } else {
                    self.open = Some(open);
                }
                (bytes, capacity) = (later, self.chunk_bytes);
            }
            Ok(())
        })
    }

    /// Makes the partition appear, whole, in place of any that had its index.
    /// Fails if a write did, or the dataset has been freed.
    pub fn finish(mut self) -> Result<Blob> {
        if let Some(open) = self.open {
            self.draft.push(open.len(), vec![open.seal()], &[])?;
        }
        self.draft.publish(&[]).map(Blob)
    }
}

impl io::Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One partition of raw bytes. [`rows`](Partition::rows) is its length.
#[derive(Clone, Debug)]
pub struct Blob(Partition);

impl Blob {
    /// Its bytes in order, a chunk at a time and without a copy. Spilled chunks are read ahead.
    pub fn chunks(&self) -> Result<BlobChunks> {
        let account = self.dataset().account();
        Cursor::new(account, std::slice::from_ref(self), (), account).map(BlobChunks)
    }

    /// Its bytes as a `Read` and `BufRead`, which keeps one chunk pinned.
    pub fn reader(&self) -> Result<BlobReader> {
        Ok(BlobReader { chunks: self.chunks()?, current: Ok(None), consumed: 0 })
    }
}

impl Deref for Blob {
    type Target = Partition;

    fn deref(&self) -> &Partition {
        &self.0
    }
}

/// The chunks of a [`Blob`], as an iterator that blocks on the disk or a `Stream` that does not.
/// An error is the last item.
pub struct BlobChunks(Cursor<()>);

impl BlobChunks {
    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<Pin>>> {
        self.0.next(wait).map_ok(|mut pinned| pinned.pins.remove(0))
    }

    /// The `Stream` form. With no threads in the store, it reads the disk in `poll_next`.
    pub fn into_stream(self) -> impl Stream<Item = Result<Pin>> + Send + Unpin {
        struct Chunks(BlobChunks);

        impl Stream for Chunks {
            type Item = Result<Pin>;

            fn poll_next(
                mut self: std::pin::Pin<&mut Self>,
                context: &mut Context<'_>,
            ) -> Poll<Option<Self::Item>> {
                self.0.advance(Wait::Wake(context.waker()))
            }
        }
        Chunks(self)
    }
}

impl Iterator for BlobChunks {
    type Item = Result<Pin>;

    fn next(&mut self) -> Option<Self::Item> {
        blocking(|wait| self.advance(wait))
    }
}

/// Reads a [`Blob`]. After an error every read gives it again, so it never looks like the end.
pub struct BlobReader {
    chunks: BlobChunks,
    current: Result<Option<Pin>>,
    consumed: usize,
}

impl io::BufRead for BlobReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if let Ok(current) = &mut self.current
            && current.as_ref().is_none_or(|pin| self.consumed >= pin.len())
        {
            *current = None;
            (self.current, self.consumed) = (self.chunks.next().transpose(), 0);
        }
        let current = self.current.as_ref().map_err(Error::clone)?;
        Ok(current.as_ref().map_or(&[], |pin| &pin[self.consumed..]))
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
