//! A queue that one thread can read while another writes it.
//!
//! Rows are in sealed blocks, which the pool spills by itself, and after those in one open block on
//! the heap. The writer takes the open block away while it pushes. The reader takes it only when no
//! sealed one is left, which keeps the order and lets it see a single row at once.
//!
//! One lock guards the list of blocks, and nothing is copied, spilled or freed under it. That is why
//! the list is not a [`BlockRun`](super::run::BlockRun), whose calls allocate and wait for the disk.
//!
//! The writer never waits for the reader. The reader waits when there are no rows: a thread on a
//! condition variable, and a stream by leaving its waker. Every change that the writer makes wakes
//! both kinds.
//!
//! When either end fails, panics or is dropped early, it poisons the shared contents as well as its
//! own. That frees the rows, and tells the other end.

use super::batch::{Batch, OpenBlock};
use super::memory::{BufferMemory, MemoryNeeds};
use super::poison::Poisonable;
use crate::account::{Account, Charge};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Fetch, Reporting, Terms};
use crate::sync::{Condvar, Mutex, Wait, blocking};
use futures_core::Stream;
use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, sync::Arc};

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
    let memory = QueueMemory { index_charge: memory.block_account().empty_charge(), memory };
    let contents = QueueContents { sealed: VecDeque::new(), open: None, finished: None };
    let shared = Arc::new(SharedQueue {
        contents: Mutex::new(Poisonable::new(contents)),
        changed: Condvar::default(),
        reader_waker: Mutex::new(None),
    });
    let writer = QueueWriter {
        shared: shared.clone(),
        schema: schema.clone(),
        memory: Poisonable::new(memory),
    };
    Ok((writer, QueueReader { shared, schema, loading: Poisonable::new(None) }))
}

/// What the two ends share.
struct SharedQueue<B: Batch> {
    contents: Mutex<Poisonable<QueueContents<B>>>,
    /// Notified after each change of `contents`, for a reader that blocks.
    changed: Condvar,
    /// A stream sets this before it looks at `contents`, and the writer takes it after it has
    /// changed them, so no change is missed. The two locks are never held together.
    reader_waker: Mutex<Option<Waker>>,
}

struct QueueContents<B: Batch> {
    sealed: VecDeque<SealedBlock>,
    /// The newest rows. `None` if there are none, or while the writer is pushing.
    open: Option<Box<OpenBlock<B>>>,
    /// The writer leaves the queue's memory here when it finishes, since the reader still needs it.
    finished: Option<QueueMemory>,
}

struct SealedBlock {
    chunk: Chunk,
    rows: usize,
}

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

impl<B: Batch> SharedQueue<B> {
    /// Runs `change` under the lock, and then wakes the reader.
    fn lock_and_wake<R>(&self, change: impl FnOnce(&mut Poisonable<QueueContents<B>>) -> R) -> R {
        let mut contents = self.contents.lock();
        let outcome = change(&mut contents);
        self.changed.notify_all(&contents);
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

    /// The next rows, or `None` at the end. A sealed block stays in `loading` until it has been
    /// read, so that a poll which is abandoned loses nothing.
    fn read(
        &self,
        loading: &mut Option<LoadingBlock>,
        schema: &B::Schema,
        wait: Wait<'_>,
    ) -> Poll<Result<Option<B>>> {
        loop {
            if let Some(LoadingBlock { fetch, block }) = loading {
                let pins = ready!(fetch.pins(Terms::default(), wait))?;
                let batch = B::read_block(&pins[0], schema, block.rows);
                drop(pins);
                *loading = None;
                return Poll::Ready(batch.map(Some));
            }
            if let Wait::Wake(waker) = wait {
                // Cloning and dropping a waker run the caller's code, so both are outside the lock.
                let waker = waker.clone();
                let previous = self.reader_waker.lock().replace(waker);
                drop(previous);
            }
            let mut guard = self.contents.lock();
            let contents = guard.get_mut()?;
            if let Some(block) = contents.sealed.pop_front() {
                drop(guard);
                *loading = Some(LoadingBlock { fetch: Fetch::new([&block.chunk]), block });
            } else if let Some(open) = contents.open.take() {
                drop(guard);
                return Poll::Ready(open.into_rows(schema).map(|rows| Some(rows.batch)));
            } else if contents.finished.is_some() {
                return Poll::Ready(Ok(None));
            } else if let Wait::Block = wait {
                drop(self.changed.wait(guard));
            } else {
                return Poll::Pending;
            }
        }
    }
}

/// The writing end of a [`queue`]. Dropping it before it is [finished](Self::finish) frees the
/// queue's rows, and the reader gets [`ErrorKind::Freed`].
pub struct QueueWriter<B: Batch> {
    shared: Arc<SharedQueue<B>>,
    schema: B::Schema,
    memory: Poisonable<QueueMemory>,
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

    /// Lets the reader end after the last row.
    ///
    /// # Errors
    ///
    /// The error that has poisoned the queue, or [`ErrorKind::Freed`] if the reader has been dropped.
    pub fn finish(mut self) -> Result<()> {
        let mut memory = Some(self.memory.take()?);
        self.shared.change(|contents| contents.finished = memory.take())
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
        schema: &B::Schema,
        shared: &SharedQueue<B>,
    ) -> Result<()> {
        self.memory.block_account().check_aborted()?;
        let mut guard = shared.contents.lock();
        let contents = guard.get_mut()?;
        let mut open = contents.open.take();
        // The reader only lowers this, so it stays an upper bound after the lock is released.
        let mut sealed_blocks = contents.sealed.len();
        drop(guard);

        let mut start = 0;
        while start < batch.rows() {
            let mut block = open.take().unwrap_or_else(|| OpenBlock::new(schema));
            let rows: Vec<_> = (start..batch.rows()).take(self.memory.max_block_rows()).collect();
            if let Some(fit) = block.fit(batch, &rows, &mut self.memory, Reporting::Always)? {
                block.append(batch, None, &fit)?;
                open = Some(block);
                start += fit.count;
                continue;
            }
            self.charge_index(sealed_blocks + 1)?;
            let rows = block.rows();
            let chunk = block.into_chunk(schema, &self.memory)?.seal();
            let mut sealed = Some(SealedBlock { chunk, rows });
            sealed_blocks = shared.change(|contents| {
                contents.sealed.extend(sealed.take());
                contents.sealed.len()
            })?;
        }
        shared.change(|contents| contents.open = open.take())
    }

    /// Charges for a list of so many blocks, which doubles as it grows.
    fn charge_index(&mut self, blocks: usize) -> Result<()> {
        self.memory.live_blocks = blocks;
        // If this is refused, the index competes for ordinary memory.
        self.memory.try_cover_index()?;
        let bytes = (2 * blocks).max(MIN_INDEX_CAPACITY) * size_of::<SealedBlock>();
        self.memory.block_account().grow_charge(&mut self.index_charge, bytes)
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
/// - [`ErrorKind::Freed`] if the writer was dropped unfinished, or the writer's error if it failed.
pub struct QueueReader<B: Batch> {
    shared: Arc<SharedQueue<B>>,
    schema: B::Schema,
    /// This ends after the last item.
    loading: Poisonable<Option<LoadingBlock>>,
}

impl<B: Batch> QueueReader<B> {
    /// The same rows as a `Stream`, which leaves disk reads to the store's threads.
    pub fn into_stream(self) -> QueueStream<B> {
        QueueStream(self)
    }

    /// The next item, for the iterator and the stream alike.
    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<B>>> {
        if self.loading.has_ended() {
            return Poll::Ready(None);
        }
        // After a panic this stays poisoned, so that the next item is an error and not the end.
        let polled = self.loading.run_and_report(
            |loading| Ok(self.shared.read(loading, &self.schema, wait)?),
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
        if !self.loading.has_ended() {
            self.loading.end();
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
        self.0.advance(Wait::Wake(context.waker()))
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
