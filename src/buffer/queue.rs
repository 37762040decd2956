//! A queue that one thread can read while another writes it.
//!
//! Rows are in sealed blocks, and after those in one open block. The writer takes the open block
//! away while it pushes. The reader takes it only when no sealed one is left, which keeps the
//! order and lets it see a single row at once. Nothing is copied, spilled or freed under the lock.

use super::attempt::{attempt, fail_on_panic};
use super::batch::{Batch, Open};
use super::room::{Needs, Room};
use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Fetch, Reporting, Terms};
use crate::sync::{Condvar, Mutex, Wait, blocking};
use futures_core::Stream;
use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem, sync::Arc};

/// Opens a first-in, first-out queue below `account`, and sets its minimum aside.
///
/// The writer never waits for the reader: rows that are not read in time spill. The queue holds
/// no revocable memory, since all but its newest rows are in blocks that spill by themselves.
/// Fails if there is no room for the minimum, which the error states.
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
pub fn queue<B: Batch>(
    account: &Account,
    schema: B::Schema,
) -> Result<(QueueWriter<B>, QueueReader<B>)> {
    // One open block is the writer's, and the reader may be finishing another.
    let needs =
        Needs { overhead: B::overhead(&schema), staged_blocks: 3, table_row_bytes: 0, fixed: 0 };
    let mut room = Room::admit(account, "queue", needs)?;
    room.grant().hold_firm();
    let memory = Memory { index: room.account().empty_charge(), room };
    let state = Mutex::new(Ok(State { blocks: VecDeque::new(), open: None, finished: None }));
    let shared = Arc::new(Shared { state, changed: Condvar::default(), waker: Mutex::new(None) });
    let writer =
        QueueWriter { end: End(shared.clone()), schema: schema.clone(), memory: Ok(memory) };
    Ok((writer, QueueReader { end: Some(End(shared)), schema, due: None }))
}

struct Shared<B: Batch> {
    /// An error takes the place of the rows, and so frees them.
    state: Mutex<Result<State<B>>>,
    changed: Condvar,
    /// Set before the reader looks at `state`, and taken after the writer has changed it.
    waker: Mutex<Option<Waker>>,
}

struct State<B: Batch> {
    blocks: VecDeque<Sealed>,
    open: Option<Box<Open<B>>>,
    /// The writer leaves the queue's memory here when it finishes.
    finished: Option<Memory>,
}

/// A block, and its number of rows.
type Sealed = (Chunk, usize);

struct Memory {
    index: Charge,
    room: Room,
}

/// One side's hold on the queue.
struct End<B: Batch>(Arc<Shared<B>>);

impl<B: Batch> End<B> {
    /// Changes the state, and then wakes the reader.
    fn tell<R>(&self, change: impl FnOnce(&mut Result<State<B>>) -> R) -> R {
        let mut state = self.0.state.lock();
        let outcome = change(&mut state);
        self.0.changed.notify_all(&state);
        drop(state);
        let waker = self.0.waker.lock().take();
        waker.into_iter().for_each(Waker::wake);
        outcome
    }

    fn change<R>(&self, change: impl FnOnce(&mut State<B>) -> R) -> Result<R> {
        self.tell(|state| state.as_mut().map(change).map_err(|error| error.clone()))
    }

    /// Frees the rows. Only the first failure is kept.
    fn fail(&self, error: Error) {
        drop(self.tell(|state| state.is_ok().then(|| mem::replace(state, Err(error)))));
    }
}

/// The writing end of a [`queue`]. Dropping it before it is [finished](Self::finish) frees the
/// queue's rows, and the reader gets [`ErrorKind::Freed`].
pub struct QueueWriter<B: Batch> {
    end: End<B>,
    schema: B::Schema,
    memory: Result<Memory>,
}

impl<B: Batch> QueueWriter<B> {
    /// Copies a batch of any size, which the reader can see once this returns. May spill, and
    /// block on that.
    ///
    /// A batch of another schema is refused and changes nothing. Any other failure (a row too
    /// large, a full disk, an abort, a reader that has gone) frees all that the queue holds. The
    /// reader and every later call get that error too. After a panic they get
    /// [`ErrorKind::External`].
    pub fn push(&mut self, batch: &B) -> Result<()> {
        batch.check(&self.schema)?;
        let push = |memory: &mut Memory| memory.push(batch, &self.schema, &self.end);
        // The reader must hear of a panic too, or it would wait for rows that cannot come.
        fail_on_panic(
            &mut self.memory,
            |memory| attempt(memory, push),
            |_, error| self.end.fail(error),
        )
        .inspect_err(|error| self.end.fail(error.clone()))
    }

    /// Lets the reader end after the last row. Fails if the queue has failed.
    pub fn finish(mut self) -> Result<()> {
        let ended = Err(Error::new(ErrorKind::Freed, "the queue has been finished"));
        let mut memory = Some(mem::replace(&mut self.memory, ended)?);
        self.end.change(|state| state.finished = memory.take())
    }
}

impl<B: Batch> Drop for QueueWriter<B> {
    fn drop(&mut self) {
        if self.memory.is_ok() {
            self.end
                .fail(Error::new(ErrorKind::Freed, "the queue's writer was dropped unfinished"));
        }
    }
}

impl Memory {
    fn push<B: Batch>(&mut self, batch: &B, schema: &B::Schema, end: &End<B>) -> Result<()> {
        self.room.account().check_aborted()?;
        let (mut open, mut waiting) = match &mut *end.0.state.lock() {
            Ok(state) => (state.open.take(), state.blocks.len()),
            Err(error) => return Err(error.clone()),
        };
        let mut start = 0;
        while start < batch.rows() {
            let mut block = open.take().unwrap_or_else(|| Open::new(schema));
            let rows: Vec<_> = (start..batch.rows()).take(self.room.block_rows()).collect();
            if let Some(fit) = block.fit(batch, &rows, &mut self.room, Reporting::Always)? {
                block.append(batch, None, &fit)?;
                (open, start) = (Some(block), start + fit.rows);
                continue;
            }
            self.room.blocks = waiting + 1;
            self.room.try_cover_index()?;
            let entries = (2 * self.room.blocks).max(4);
            self.room.account().grow_charge(&mut self.index, entries * size_of::<Sealed>())?;
            let rows = block.rows();
            let mut sealed = Some((block.into_block(schema, &self.room)?.seal(), rows));
            waiting = end.change(|state| {
                state.blocks.extend(sealed.take());
                state.blocks.len()
            })?;
        }
        end.change(|state| state.open = open.take())
    }
}

/// The reading end of a [`queue`]: the rows in the order that they were pushed, cut into batches
/// of at most a block. Each is a copy, and the caller's. An error is the last item.
///
/// `next` blocks until there are rows or the writer has ended, and on one read if they were
/// spilled. Dropping the reader frees the queue's rows, and the writer gets [`ErrorKind::Freed`].
pub struct QueueReader<B: Batch> {
    /// `None` after the last item.
    end: Option<End<B>>,
    schema: B::Schema,
    /// The block that is being loaded.
    due: Option<(Fetch, Sealed)>,
}

impl<B: Batch> QueueReader<B> {
    /// The same rows as a `Stream`, which leaves disk reads to the store's threads.
    pub fn into_stream(self) -> QueueStream<B> {
        QueueStream(self)
    }

    fn advance(&mut self, wait: Wait<'_>) -> Poll<Option<Result<B>>> {
        let item = ready!(fail_on_panic(self, |reader| reader.read(wait), Self::fail)).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.close(item.as_ref().and_then(|item| item.as_ref().err()).cloned());
        }
        Poll::Ready(item)
    }

    fn read(&mut self, wait: Wait<'_>) -> Poll<Result<Option<B>>> {
        let Some(End(shared)) = &self.end else { return Poll::Ready(Ok(None)) };
        loop {
            if let Some((fetch, (_, rows))) = &mut self.due {
                let batch =
                    B::read(&ready!(fetch.pins(Terms::default(), wait))?[0], &self.schema, *rows);
                self.due = None;
                return Poll::Ready(batch.map(Some));
            }
            if let Wait::Wake(waker) = wait {
                let mut waker = Some(waker.clone());
                mem::swap(&mut waker, &mut shared.waker.lock());
            }
            let mut guard = shared.state.lock();
            let state = guard.as_mut().map_err(|error| error.clone())?;
            if let Some(sealed) = state.blocks.pop_front() {
                drop(guard);
                self.due = Some((Fetch::new([&sealed.0]), sealed));
            } else if let Some(open) = state.open.take() {
                drop(guard);
                return Poll::Ready(open.into_rows(&self.schema).map(|rows| Some(rows.batch)));
            } else if state.finished.is_some() {
                return Poll::Ready(Ok(None));
            } else if let Wait::Block = wait {
                drop(shared.changed.wait(guard));
            } else {
                return Poll::Pending;
            }
        }
    }

    /// Fails the queue and stays on it, so that the next read gives the error and not the end.
    fn fail(&mut self, error: Error) {
        let due = self.due.take();
        if let Some(end) = &self.end {
            end.fail(error);
        }
        // Last, since freeing a block can panic again.
        drop(due);
    }

    fn close(&mut self, cause: Option<Error>) {
        self.due = None;
        if let Some(end) = self.end.take() {
            let gone = || Error::new(ErrorKind::Freed, "the queue's reader has gone");
            end.fail(cause.unwrap_or_else(gone));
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
        self.close(None);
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
