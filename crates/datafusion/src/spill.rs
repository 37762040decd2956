//! DataFusion's spill files, on chunks.

use crate::error::failure;
use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use forebay::{Account, Chunk, ChunkBuilder, KIB};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, stream};
use parking_lot::Mutex;
use std::task::{Poll, ready};
use std::{io, pin::Pin, sync::Arc};

/// A merge reserves four batches for each file, and pins a chunk of it.
const MERGE_FAN_IN: usize = 8;

/// Spill files made of chunks. They stay in memory while there is room, and otherwise have the
/// store's checksums, quota and clean-up.
#[derive(Debug)]
pub struct ForebaySpill {
    account: Account,
}

impl ForebaySpill {
    /// Charges each file to an account below `account`, named after what the file is for.
    pub fn new(account: &Account) -> Self {
        Self { account: account.clone() }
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
        Ok(Arc::new(File { account, chunks: Arc::default() }))
    }
}

#[derive(Clone)]
struct File {
    account: Account,
    /// All that has been flushed.
    chunks: Arc<Mutex<Vec<Chunk>>>,
}

impl SpillFile for File {
    fn size(&self) -> Option<u64> {
        Some(self.chunks.lock().iter().map(|chunk| chunk.len() as u64).sum())
    }

    /// Like a reader of a real file, it ends at the last flush, and goes on after a later one.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (chunks, mut next) = (self.chunks.clone(), 0);
        let mut loading: Option<BoxFuture<'static, forebay::Result<forebay::Pin>>> = None;
        Ok(Box::pin(stream::poll_fn(move |context| {
            if loading.is_none() {
                loading = chunks.lock().get(next).map(|chunk| chunk.pin_async().boxed());
            }
            let Some(load) = &mut loading else { return Poll::Ready(None) };
            let pin = ready!(load.poll_unpin(context));
            loading = None;
            next += usize::from(pin.is_ok());
            Poll::Ready(Some(pin.map(Bytes::from_owner).map_err(failure)))
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let chunk_bytes = (self.account.limit() / 512).clamp(16 * KIB, 256 * KIB);
        Ok(Box::new(Writer { file: self.clone(), open: None, chunk_bytes }))
    }
}

struct Writer {
    file: File,
    open: Option<ChunkBuilder>,
    chunk_bytes: usize,
}

impl Writer {
    fn append(&mut self, bytes: &[u8]) -> forebay::Result<usize> {
        let open = match &mut self.open {
            Some(open) => open,
            None => self.open.insert(self.file.account.chunk_builder(self.chunk_bytes)?),
        };
        let taken = bytes.len().min(self.chunk_bytes - open.len());
        open.extend_from_slice(&bytes[..taken])?;
        if open.len() == self.chunk_bytes {
            self.seal();
        }
        Ok(taken)
    }

    fn seal(&mut self) {
        let sealed = self.open.take().filter(|open| !open.is_empty()).map(ChunkBuilder::seal);
        self.file.chunks.lock().extend(sealed);
    }
}

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map_err(|error| io::Error::other(failure(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.seal();
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        self.seal();
        Ok(())
    }
}
