//! Keeps DataFusion's spill files in chunks.
//!
//! A file is a list of chunks. Its writer fills one chunk at a time, and appends it to the list
//! when it is full or flushed. The store writes a chunk to disk only when it needs the memory. A
//! reader pins one chunk after another, and hands out its bytes without a copy.
//!
//! The list has a lock, which is held only to read or extend it. A writer may wait, after a
//! [hand-off](crate::hand_off), while the store evicts to make room. A reader never blocks: the store's threads load a spilled chunk, and wake
//! it.

use crate::allowance::{SpillAllowance, SpillClaim};
use crate::error::failure;
use crate::hand_off::request_memory;
use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use forebay::{Account, Chunk, ChunkBuilder, KIB};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, stream};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};
use std::{io, pin::Pin};

/// The most files that are merged at once. A merge reserves four batches for each file and pins a
/// chunk of it, so many files would need too much memory.
const MERGE_FAN_IN: usize = 8;
/// The description with which `RepartitionExec` creates its files. DataFusion tells a factory
/// nothing else about a file, so there is no typed way to recognise them.
const EXCHANGE_FILE_DESCRIPTION: &str = "SpillPool";
/// A chunk's size is the account's limit divided by this, within the two bounds below. Every open
/// writer and reader holds one chunk in memory, so a small limit needs small chunks.
const CHUNK_SIZE_DIVISOR: usize = 512;
const MIN_CHUNK_BYTES: usize = 16 * KIB;
const MAX_CHUNK_BYTES: usize = 256 * KIB;

/// Spill files made of chunks. They stay in memory while there is room, and otherwise have the
/// store's checksums, quota and clean-up.
#[derive(Debug)]
pub struct ForebaySpill {
    account: Account,
    allowance: SpillAllowance,
}

impl ForebaySpill {
    /// Charges each file to an account below `account`, named after what the file is for.
    pub fn new(account: &Account) -> Self {
        Self { account: account.clone(), allowance: SpillAllowance::default() }
    }

    /// Also counts the files against a session's spill limit.
    pub(crate) fn with_allowance(self, allowance: SpillAllowance) -> Self {
        Self { allowance, ..self }
    }

    /// The settings of a disk manager that uses these files, and merges at most 8 at once.
    pub fn disk_manager(self) -> DiskManagerBuilder {
        DiskManagerBuilder::default()
            .with_temp_file_factory(Arc::new(self))
            .with_max_spill_merge_fan_in(MERGE_FAN_IN)
    }
}

impl TempFileFactory for ForebaySpill {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        let account =
            self.account.child(format!("file for {description}")).open().map_err(failure)?;
        let contents = FileContents {
            account,
            chunks: Mutex::default(),
            claim: self.allowance.claim(),
            reader_reports_errors: description == EXCHANGE_FILE_DESCRIPTION,
            write_error: OnceLock::new(),
        };
        Ok(Arc::new(ChunkFile(Arc::new(contents))))
    }
}

/// The handle on a spill file that DataFusion holds.
struct ChunkFile(Arc<FileContents>);

/// What a file shares with its writer and its readers.
struct FileContents {
    account: Account,
    /// The sealed chunks, in order. The chunk that the writer is filling is not among them.
    chunks: Mutex<Vec<Chunk>>,
    claim: SpillClaim,
    /// Whether a failed write should seem to succeed, and fail the reader instead.
    ///
    /// When a write fails, `RepartitionExec` abandons the file without closing it, and its reader
    /// then waits on that file for ever. Failing the read ends the query.
    reader_reports_errors: bool,
    /// The error that readers get after the last chunk, if `reader_reports_errors` hid one.
    write_error: OnceLock<Arc<DataFusionError>>,
}

impl SpillFile for ChunkFile {
    fn size(&self) -> Option<u64> {
        Some(self.0.chunks.lock().iter().map(|chunk| chunk.len() as u64).sum())
    }

    /// Like a reader of a real file, the stream ends at the last flush, and gives more if it is
    /// polled again after a later one.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let file = self.0.clone();
        let mut next_chunk = 0;
        let mut loading: Option<BoxFuture<'static, forebay::Result<forebay::Pin>>> = None;
        Ok(Box::pin(stream::poll_fn(move |context| {
            if loading.is_none() {
                loading = file.chunks.lock().get(next_chunk).map(|chunk| chunk.pin_async().boxed());
            }
            let Some(load) = &mut loading else {
                return Poll::Ready(file.write_error.get().map(|error| Err(error.into())));
            };
            let pin = ready!(load.poll_unpin(context));
            loading = None;
            // After a failed load, the next poll tries the same chunk again.
            next_chunk += usize::from(pin.is_ok());
            Poll::Ready(Some(pin.map(Bytes::from_owner).map_err(failure)))
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let chunk_bytes =
            (self.0.account.limit() / CHUNK_SIZE_DIVISOR).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        Ok(Box::new(ChunkFileWriter { file: self.0.clone(), open: None, chunk_bytes }))
    }
}

struct ChunkFileWriter {
    file: Arc<FileContents>,
    /// The chunk that is being filled. It is allocated at the first write after a seal.
    open: Option<ChunkBuilder>,
    chunk_bytes: usize,
}

impl ChunkFileWriter {
    /// Appends as much of `bytes` as the open chunk has room for, and returns that count.
    fn append(&mut self, bytes: &[u8]) -> Result<usize> {
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let builder = request_memory(|| self.file.account.chunk_builder(self.chunk_bytes));
                self.open.insert(builder.map_err(failure)?)
            }
        };
        let taken = bytes.len().min(self.chunk_bytes - open.len());
        self.file.claim.grow(taken)?;
        open.extend_from_slice(&bytes[..taken]).map_err(failure)?;
        if open.len() == self.chunk_bytes {
            self.seal();
        }
        Ok(taken)
    }

    /// Adds the open chunk to the file, where readers can see it and the store can spill it.
    fn seal(&mut self) {
        let sealed = self.open.take().filter(|open| !open.is_empty()).map(ChunkBuilder::seal);
        self.file.chunks.lock().extend(sealed);
    }
}

impl io::Write for ChunkFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Bytes have been lost, so discard the rest: a reader must not see data after a gap.
        if self.file.write_error.get().is_some() {
            return Ok(bytes.len());
        }
        match self.append(bytes) {
            Err(error) if self.file.reader_reports_errors => {
                self.file.write_error.get_or_init(|| Arc::new(error));
                Ok(bytes.len())
            }
            outcome => outcome.map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.seal();
        Ok(())
    }
}

impl SpillWriter for ChunkFileWriter {
    fn finish(&mut self) -> Result<()> {
        self.seal();
        Ok(())
    }
}
