//! A queue that one thread can read while another writes it.
//!
//! Rows are in sealed blocks, which the pool spills by itself, and after those in one open block on
//! the heap. The writer takes the open block away while it pushes. The reader takes it only when no
//! sealed one is left, which keeps the order and lets it see a single row at once.
//!
//! One lock guards the list of blocks, and nothing is copied, spilled or freed under it. That is why
//! the list is not a [`BlockRun`](super::run::BlockRun), whose calls allocate and wait for the disk.
//!
//! When the list outgrows the queue's guarantee, the writer takes it away too, and *pages it out* to a
//! [`SpilledList`] on the disk. The reader takes that over whole, and the writer starts another. So
//! from the oldest to the newest, rows are in the reader's list, the writer's, the sealed blocks and
//! the open block.
//!
//! The writer never waits for the reader. The reader waits when there are no rows, or while they are
//! being paged out. It leaves a waker, which for a thread unblocks it. Every change that the writer
//! makes wakes that, and so does an abort of the account.
//!
//! When either end fails, panics or is dropped early, it poisons the shared contents as well as its
//! own. That frees the rows, and tells the other end.

use super::batch::{Batch, BlockSchema, FittingRows, OpenBlock};
use super::memory::{BufferMemory, MemoryNeeds, OversizeAttempt};
use super::poison::Poisonable;
use crate::account::{AbortFuture, Account, Charge};
use crate::error::{Error, ErrorKind, Result};
use crate::offload::Async;
use crate::pool::{Fetch, Offloader, SpilledList, SpilledListReader, TaggedChunk, Terms};
use crate::sync::{Mutex, ThreadWaker, Wait, blocking, outside_attempt, without_blocking};
use futures_core::Stream;
use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem, sync::Arc};

/// The staged rows that the minimum covers, in blocks. One open block is the writer's, and the
/// reader may be turning another into a batch.
const STAGED_BLOCKS: usize = 3;
/// The capacity that a `VecDeque` starts with.
const MIN_INDEX_CAPACITY: usize = 4;

/// Opens a first-in, first-out queue below `account`, and sets its minimum aside.
///
/// The writer never waits for the reader: rows that are not read in time spill. The queue holds
/// no revocable memory, since all but its newest rows are in blocks that spill by themselves.
///
/// ```
/// use forebay::buffer::{Records, queue};
///
/// # let store = forebay::Store::builder().build()?;
/// let (mut writer, mut reader) = queue::<Records>(store.account(), ())?;
/// writer.push(&["ash"].into_iter().collect())?;
/// assert_eq!(reader.next().unwrap()?.get(0), Some(&b"ash"[..]));
/// writer.finish()?;
/// assert!(reader.next().is_none());
/// # Ok::<(), forebay::Error>(())
/// ```
///
/// # Errors
///
/// [`ErrorKind::TooLarge`] or [`ErrorKind::OutOfMemory`] if the queue is
/// [not admitted](crate::buffer#admission). The message states its minimum.
pub fn queue<B: Batch>(
    account: &Account,
    schema: B::Schema,
) -> Result<(QueueWriter<B>, QueueReader<B>)> {
    let needs = MemoryNeeds {
        block_overhead: B::block_overhead(&schema),
        staged_blocks: STAGED_BLOCKS,
        table_row_bytes: 0,
        fixed_bytes: 0,
    };
    let mut memory = BufferMemory::admit(account, "queue", needs)?;
    memory.grant().make_irrevocable();
    let schema = BlockSchema::<B>::new(schema, &mut memory);
    let memory = QueueMemory { index_charge: memory.block_account().empty_charge(), memory };
    let contents = QueueContents {
        paged_out: None,
        is_paging_out: false,
        sealed: VecDeque::new(),
        open: None,
        finished: None,
    };
    let shared = Arc::new(SharedQueue {
        contents: Mutex::new(Poisonable::new(contents)),
        reader_waker: Mutex::new(None),
    });
    let progress = ReadProgress {
        loading: None,
        paged_out: None,
        // Not the queue's own account, whose guarantee would then last as long as the reader.
        aborted: AbortFuture::new(account),
        thread_waker: Arc::default(),
    };
    let writer = QueueWriter {
        shared: shared.clone(),
        schema: schema.clone(),
        memory: Poisonable::new(memory),
        offloader: account.offloader(),
    };
    Ok((writer, QueueReader { shared, schema, progress: Poisonable::new(progress) }))
}

/// What the two ends share.
struct SharedQueue<B: Batch> {
    contents: Mutex<Poisonable<QueueContents<B>>>,
    /// The reader sets this before it looks at `contents`, and the writer takes it after it has
    /// changed them, so no change is missed. The two locks are never held together.
    reader_waker: Mutex<Option<Waker>>,
}

struct QueueContents<B: Batch> {
    /// Blocks that are older than those in `sealed`.
    paged_out: Option<SpilledList>,
    /// Whether the writer has taken `paged_out` and `sealed` away.
    is_paging_out: bool,
    sealed: VecDeque<SealedBlock>,
    /// The newest rows. `None` if there are none, or while the writer is pushing.
    open: Option<Box<OpenBlock<B>>>,
    /// The writer leaves the queue's memory here when it finishes, since the reader still needs it.
    finished: Option<QueueMemory>,
}

/// A block, whose tag is its number of rows.
type SealedBlock = TaggedChunk;

struct QueueMemory {
    /// Covers the capacity of the list of sealed blocks.
    index_charge: Charge,
    memory: BufferMemory,
}

/// A sealed block that the reader has taken off the list, and is waiting to pin.
struct LoadingBlock {
    fetch: Fetch,
    block: SealedBlock,
}

impl LoadingBlock {
    fn new(block: SealedBlock) -> Self {
        Self { fetch: Fetch::new([&block.chunk]), block }
    }
}

/// What the reader finds in the shared contents.
enum OldestRows<B: Batch> {
    PagedOut(SpilledList),
    Sealed(SealedBlock),
    Open(Box<OpenBlock<B>>),
    NotYet,
    Finished,
}

impl<B: Batch> QueueContents<B> {
    fn take_oldest(&mut self) -> OldestRows<B> {
        if self.is_paging_out {
            OldestRows::NotYet
        } else if let Some(list) = self.paged_out.take() {
            OldestRows::PagedOut(list)
        } else if let Some(block) = self.sealed.pop_front() {
            OldestRows::Sealed(block)
        } else if let Some(open) = self.open.take() {
            OldestRows::Open(open)
        } else if self.finished.is_some() {
            OldestRows::Finished
        } else {
            OldestRows::NotYet
        }
    }
}

/// What the reader keeps between its calls.
struct ReadProgress {
    loading: Option<LoadingBlock>,
    /// The blocks that come after `loading`, and before all that are in the shared contents.
    paged_out: Option<SpilledListReader>,
    aborted: AbortFuture,
    /// What a reader that blocks sleeps on.
    thread_waker: Arc<ThreadWaker>,
}

impl ReadProgress {
    /// Fails if the account has been aborted. Otherwise an abort will wake `waker`.
    fn listen_for_abort(&mut self, waker: &Waker) -> Result<()> {
        match std::pin::Pin::new(&mut self.aborted).poll(&mut Context::from_waker(waker)) {
            Poll::Ready(error) => Err(error),
            Poll::Pending => Ok(()),
        }
    }

    /// The rows of the next block that the reader has taken over, or `None` if it has no more.
    fn read_taken_block<B: Batch>(
        &mut self,
        schema: &BlockSchema<B>,
        wait: Wait<'_>,
    ) -> Poll<Result<Option<B>>> {
        if self.loading.is_none()
            && let Some(list) = &mut self.paged_out
        {
            self.loading = ready!(list.next(wait))?.map(LoadingBlock::new);
        }
        let Some(LoadingBlock { fetch, block }) = &mut self.loading else {
            self.paged_out = None;
            return Poll::Ready(Ok(None));
        };
        let pins = ready!(fetch.pins(Terms::default(), wait))?;
        let batch = schema.read_block(&pins[0], block.tag as usize);
        drop(pins);
        self.loading = None;
        Poll::Ready(batch.map(Some))
    }
}

impl<B: Batch> SharedQueue<B> {
    /// Runs `change` under the lock, and then wakes the reader.
    fn lock_and_wake<R>(&self, change: impl FnOnce(&mut Poisonable<QueueContents<B>>) -> R) -> R {
        let mut contents = self.contents.lock();
        let outcome = change(&mut contents);
        drop(contents);
        // A waker is the caller's code, so it runs under neither lock.
        let waker = self.reader_waker.lock().take();
        if let Some(waker) = waker {
            waker.wake();
        }
        outcome
    }

    /// Changes the contents and wakes the reader, or gives the error that has poisoned them.
    ///
    /// `change` must borrow what it adds, and `take` it. A value that it owned would be freed under
    /// the lock if it was never called.
    fn change<R>(&self, change: impl FnOnce(&mut QueueContents<B>) -> R) -> Result<R> {
        self.lock_and_wake(|contents| contents.get_mut().map(change))
    }

    /// Wakes the reader, and frees the rows outside the lock. Only the first error is kept.
    fn poison(&self, error: &Error) {
        drop(self.lock_and_wake(|contents| contents.poison(error)));
    }

    /// The next rows, or `None` at the end. A sealed block stays in `progress` until it has been
    /// read, so that a poll which is abandoned loses nothing.
    fn read(
        &self,
        progress: &mut ReadProgress,
        schema: &BlockSchema<B>,
        wait: Wait<'_>,
    ) -> Poll<Result<Option<B>>> {
        let waker = match wait {
            Wait::Wake(waker) => waker,
            Wait::Block => &Waker::from(progress.thread_waker.clone()),
        };
        progress.listen_for_abort(waker)?;
        if progress.paged_out.is_some() {
            // The writer's failure must not wait until all of that list has been read.
            self.contents.lock().get()?;
        }
        loop {
            // A failure of the writer frees what the blocks share, and is then the error to give.
            let block = ready!(progress.read_taken_block(schema, wait))
                .map_err(|error| self.contents.lock().get().err().unwrap_or(error));
            if let Some(block) = block? {
                return Poll::Ready(Ok(Some(block)));
            }
            // Cloning and dropping a waker run the caller's code, so both are outside the lock.
            let new_waker = waker.clone();
            let previous = self.reader_waker.lock().replace(new_waker);
            drop(previous);

            let next = self.contents.lock().get_mut()?.take_oldest();
            match (next, wait) {
                (OldestRows::PagedOut(list), _) => {
                    progress.paged_out = Some(SpilledListReader::new(list));
                }
                (OldestRows::Sealed(block), _) => progress.loading = Some(LoadingBlock::new(block)),
                (OldestRows::Open(open), _) => {
                    return Poll::Ready(open.into_rows(schema).map(|rows| Some(rows.batch)));
                }
                (OldestRows::Finished, _) => return Poll::Ready(Ok(None)),
                (OldestRows::NotYet, Wait::Wake(_)) => return Poll::Pending,
                (OldestRows::NotYet, Wait::Block) => {
                    progress.thread_waker.block_until(None);
                    progress.listen_for_abort(waker)?;
                }
            }
        }
    }
}

/// The writing end of a [`queue`]. Dropping it before it is [finished](Self::finish) frees the
/// queue's rows, and the reader gets [`ErrorKind::Freed`].
pub struct QueueWriter<B: Batch> {
    shared: Arc<SharedQueue<B>>,
    schema: BlockSchema<B>,
    memory: Poisonable<QueueMemory>,
    offloader: Offloader,
}

impl<B: Batch> QueueWriter<B> {
    /// Copies a batch of any size, which the reader can see once this returns. May spill, and
    /// block on that.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] refuses a batch of another schema, and changes nothing.
    ///
    /// These [poison](crate::buffer#failures) the queue, so the reader gets them too:
    ///
    /// - [`ErrorKind::TooLarge`] if a row is too large for the limit.
    /// - [`ErrorKind::OutOfMemory`] if a row is larger than a block, and others hold the memory that
    ///   it needs.
    /// - [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if spilling fails.
    /// - [`ErrorKind::Aborted`] if the account has been aborted.
    /// - [`ErrorKind::Freed`] if the reader has been dropped, or the reader's error if it failed.
    pub fn push(&mut self, batch: &B) -> Result<()> {
        batch.check_schema(&self.schema)?;
        self.memory.run_and_report(
            |memory| memory.push(batch, &self.schema, &self.shared),
            // The reader must hear even of a panic, or it would wait for rows that cannot come.
            |error| self.shared.poison(error),
        )
    }

    /// As [`push`](Self::push), if the whole batch fits in the open block, and then does not block.
    /// On `false` nothing has changed.
    pub(super) fn try_push_to_open_block(&mut self, batch: &B) -> Result<bool> {
        batch.check_schema(&self.schema)?;
        let push = || {
            self.memory.run_and_report(
                |memory| memory.try_push_to_open_block(batch, &self.schema, &self.shared),
                |error| self.shared.poison(error),
            )
        };
        without_blocking(push).0
    }

    /// Lets the reader end after the last row.
    ///
    /// # Errors
    ///
    /// The error that has poisoned the queue, [`ErrorKind::Aborted`] if the account has been aborted,
    /// or [`ErrorKind::Freed`] if the reader has been dropped.
    pub fn finish(mut self) -> Result<()> {
        self.memory.run_and_report(
            |queue| queue.memory.grant().check_aborted(),
            |error| self.shared.poison(error),
        )?;
        let mut memory = Some(self.memory.take()?);
        self.shared.change(|contents| contents.finished = memory.take())
    }
}

impl<B: Batch + 'static> QueueWriter<B> {
    /// The same writer, for async code.
    pub fn into_async(self) -> Async<Self> {
        let offloader = self.offloader.clone();
        Async::new(self, offloader)
    }
}

impl<B: Batch> Drop for QueueWriter<B> {
    fn drop(&mut self) {
        if !self.memory.has_ended() {
            let message = "the queue's writer was dropped unfinished";
            self.shared.poison(&Error::new(ErrorKind::Freed, message));
        }
    }
}

impl QueueMemory {
    /// Copies a checked batch to the open block, and hands each block to the reader as it fills.
    fn push<B: Batch>(
        &mut self,
        batch: &B,
        schema: &BlockSchema<B>,
        shared: &SharedQueue<B>,
    ) -> Result<()> {
        self.memory.grant().check_aborted()?;
        let mut guard = shared.contents.lock();
        let contents = guard.get_mut()?;
        let mut open = contents.open.take();
        // The reader only lowers this, so it stays an upper bound after the lock is released.
        let mut sealed_blocks = contents.sealed.len();
        drop(guard);

        let mut start = 0;
        while start < batch.rows() {
            let mut block = open.take().unwrap_or_else(|| OpenBlock::new(schema, &self.memory));
            let rows: Vec<_> = (start..batch.rows()).take(self.memory.max_block_rows()).collect();
            if let Some(fit) = block.fit(batch, &rows, &mut self.memory, OversizeAttempt::Last)? {
                self.stage(&mut block, batch, &fit)?;
                open = Some(block);
                start += fit.count;
                continue;
            }
            if !self.try_charge_index(sealed_blocks + 1)? {
                self.page_out_index(shared)?;
            }
            let rows = block.rows();
            let chunk = block.into_chunk(&self.memory)?.seal();
            let mut sealed = Some(SealedBlock { chunk, tag: rows as u64 });
            sealed_blocks = shared.change(|contents| {
                contents.sealed.extend(sealed.take());
                contents.sealed.len()
            })?;
        }
        shared.change(|contents| contents.open = open.take())
    }

    fn try_push_to_open_block<B: Batch>(
        &mut self,
        batch: &B,
        schema: &BlockSchema<B>,
        shared: &SharedQueue<B>,
    ) -> Result<bool> {
        // An ordered dictionary that was refused memory here would be copied whole into the block.
        if !(1..=self.memory.max_block_rows()).contains(&batch.rows()) || schema.must_share() {
            return Ok(false);
        }
        self.memory.grant().check_aborted()?;
        let open = shared.contents.lock().get_mut()?.open.take();
        let mut block = open.unwrap_or_else(|| OpenBlock::new(schema, &self.memory));
        let rows = Vec::from_iter(0..batch.rows());
        // A large first row may be refused its memory, which a whole push then asks for again.
        let fit = block.fit(batch, &rows, &mut self.memory, OversizeAttempt::First).ok().flatten();
        let fit = fit.filter(|fit| fit.count == rows.len());
        if let Some(fit) = &fit {
            self.stage(&mut block, batch, fit)?;
        }
        let mut open = Some(block).filter(|block| block.rows() > 0);
        shared.change(|contents| contents.open = open.take())?;
        Ok(fit.is_some())
    }

    /// Copies rows that fit to the open block.
    fn stage<B: Batch>(
        &mut self,
        block: &mut OpenBlock<B>,
        batch: &B,
        fit: &FittingRows,
    ) -> Result<()> {
        block.append(batch, None, fit)?;
        self.memory.note_staged(block.heap_bytes());
        Ok(())
    }

    /// Charges for a list of so many blocks, which doubles as it grows. On `false` the list must be
    /// paged out.
    fn try_charge_index(&mut self, blocks: usize) -> Result<bool> {
        // The list keeps its capacity as it is read, so the guarantee does too.
        self.memory.indexed_blocks = self.memory.indexed_blocks.max(blocks);
        self.resize_index_charge()?;
        self.memory.try_cover_index()
    }

    fn resize_index_charge(&mut self) -> Result<()> {
        let capacity = (2 * self.memory.indexed_blocks).max(MIN_INDEX_CAPACITY);
        let bytes = capacity * size_of::<SealedBlock>();
        self.memory.block_account().resize_charge(&mut self.index_charge, bytes)
    }

    /// Spills the sealed blocks, and moves their list to the disk.
    #[cold]
    fn page_out_index<B: Batch>(&mut self, shared: &SharedQueue<B>) -> Result<()> {
        let account = self.memory.block_account();
        // The reader can go on during this, which is the long part.
        account.spill()?;
        let (list, mut sealed) = shared.change(|contents| {
            contents.is_paging_out = true;
            (contents.paged_out.take(), mem::take(&mut contents.sealed))
        })?;
        let mut list = list.unwrap_or_else(|| account.spilled_list());
        let spilled = sealed.iter().take_while(|block| block.chunk.is_only_on_disk()).count();
        list.append(sealed.drain(..spilled))?;
        sealed.shrink_to_fit();
        // One more, for the block that is about to be sealed.
        self.memory.indexed_blocks = sealed.len() + 1;

        let mut list = Some(list);
        shared.change(|contents| {
            contents.paged_out = list.take();
            contents.sealed = mem::take(&mut sealed);
            contents.is_paging_out = false;
        })?;
        self.resize_index_charge()
    }
}

/// The reading end of a [`queue`]: the rows in the order that they were pushed, cut into batches
/// of at most a block. Each is a copy, and the caller's.
///
/// `next` blocks until there are rows or the writer has ended, and on one read if they were
/// spilled. Dropping the reader frees the queue's rows, and the writer gets [`ErrorKind::Freed`].
///
/// # Errors
///
/// An error is the last item, and [poisons](crate::buffer#failures) the queue for the writer too:
///
/// - [`ErrorKind::Io`] or [`ErrorKind::Corrupt`] if spilled rows cannot be read.
/// - [`ErrorKind::Aborted`] if the account has been aborted, which also ends a wait for rows.
/// - [`ErrorKind::Freed`] if the writer was dropped unfinished, or the writer's error if it failed.
pub struct QueueReader<B: Batch> {
    shared: Arc<SharedQueue<B>>,
    schema: BlockSchema<B>,
    /// This ends after the last item.
    progress: Poisonable<ReadProgress>,
}

impl<B: Batch> QueueReader<B> {
    /// The same rows as a `Stream`, which leaves disk reads to the store's threads.
    pub fn into_stream(self) -> QueueStream<B> {
        QueueStream(self)
    }

    /// The next item, for the iterator and the stream alike.
    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<B>>> {
        if self.progress.has_ended() {
            return Poll::Ready(None);
        }
        // After a panic this stays poisoned, so that the next item is an error and not the end.
        let polled = self.progress.run_and_report(
            // A read cannot be tried again, so it must not give up. A stream has workers load for it.
            |progress| Ok(outside_attempt(|| self.shared.read(progress, &self.schema, wait))?),
            |error| self.shared.poison(error),
        );
        let last_item = match polled {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(Some(batch))) => return Poll::Ready(Some(Ok(batch))),
            Ok(Poll::Ready(None)) => None,
            Err(error) => Some(Err(error)),
        };
        self.close();
        Poll::Ready(last_item)
    }

    /// Frees all that the queue holds, and tells a writer that is still there.
    fn close(&mut self) {
        if !self.progress.has_ended() {
            self.progress.end();
            self.shared.poison(&Error::new(ErrorKind::Freed, "the queue's reader has gone"));
        }
    }
}

impl<B: Batch> Iterator for QueueReader<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        blocking(|wait| self.advance(wait))
    }
}

impl<B: Batch> Drop for QueueReader<B> {
    fn drop(&mut self) {
        self.close();
    }
}

/// A [`QueueReader`] as a `Stream`. Dropping a pending `next` loses no row.
pub struct QueueStream<B: Batch>(QueueReader<B>);

impl<B: Batch> Stream for QueueStream<B> {
    type Item = Result<B>;

    fn poll_next(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<B>>> {
        // After a failure, this leaves freeing the spilled rows to another thread.
        without_blocking(|| self.0.advance(Wait::Wake(context.waker()))).0
    }
}

impl<B: Batch> Drop for QueueStream<B> {
    fn drop(&mut self) {
        without_blocking(|| self.0.close());
    }
}

impl<B: Batch> fmt::Debug for QueueWriter<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueWriter").finish_non_exhaustive()
    }
}

impl<B: Batch> fmt::Debug for QueueReader<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueReader").finish_non_exhaustive()
    }
}

impl<B: Batch> fmt::Debug for QueueStream<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueueStream").field(&self.0).finish()
    }
}
