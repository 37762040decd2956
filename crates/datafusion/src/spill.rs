//! DataFusion's spill files, on chunks.

use crate::allowance::{SpillAllowance, SpillClaim};
use crate::error::failure;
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

/// A merge reserves four batches for each file, and pins a chunk of it.
const MERGE_FAN_IN: usize = 8;
/// What `RepartitionExec` says that its files are for.
const EXCHANGE_FILE: &str = "SpillPool";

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

    pub(crate) fn within(self, allowance: SpillAllowance) -> Self {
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
        let contents = Contents {
            account,
            chunks: Mutex::default(),
            claim: self.allowance.claim(),
            reader_reports_errors: description == EXCHANGE_FILE,
            write_error: OnceLock::new(),
        };
        Ok(Arc::new(File(Arc::new(contents))))
    }
}

struct File(Arc<Contents>);

/// What a file shares with its writer and its readers.
struct Contents {
    account: Account,
    /// All that has been flushed.
    chunks: Mutex<Vec<Chunk>>,
    claim: SpillClaim,
    /// An exchange abandons a file whose write fails without closing it, and its reader then waits
    /// on that file for ever. So such a write seems to succeed, and the read fails instead.
    reader_reports_errors: bool,
    write_error: OnceLock<Arc<DataFusionError>>,
}

impl SpillFile for File {
    fn size(&self) -> Option<u64> {
        Some(self.0.chunks.lock().iter().map(|chunk| chunk.len() as u64).sum())
    }

    /// Like a reader of a real file, it ends at the last flush, and goes on after a later one.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (file, mut next) = (self.0.clone(), 0);
        let mut loading: Option<BoxFuture<'static, forebay::Result<forebay::Pin>>> = None;
        Ok(Box::pin(stream::poll_fn(move |context| {
            if loading.is_none() {
                loading = file.chunks.lock().get(next).map(|chunk| chunk.pin_async().boxed());
            }
            let Some(load) = &mut loading else {
                return Poll::Ready(file.write_error.get().map(|error| Err(error.into())));
            };
            let pin = ready!(load.poll_unpin(context));
            loading = None;
            next += usize::from(pin.is_ok());
            Poll::Ready(Some(pin.map(Bytes::from_owner).map_err(failure)))
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        let chunk_bytes = (self.0.account.limit() / 512).clamp(16 * KIB, 256 * KIB);
        Ok(Box::new(Writer { file: self.0.clone(), open: None, chunk_bytes }))
    }
}

struct Writer {
    file: Arc<Contents>,
    open: Option<ChunkBuilder>,
    chunk_bytes: usize,
}

impl Writer {
    /// Appends as much as the open chunk takes, and says how much that was.
    fn append(&mut self, bytes: &[u8]) -> Result<usize> {
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let builder = self.file.account.chunk_builder(self.chunk_bytes);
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

    fn seal(&mut self) {
        let sealed = self.open.take().filter(|open| !open.is_empty()).map(ChunkBuilder::seal);
        self.file.chunks.lock().extend(sealed);
    }
}

impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Nothing may follow a gap.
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

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        self.seal();
        Ok(())
    }
}
