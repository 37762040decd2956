//! Jobs: small programs that use the store as an engine would, and check what they get.
//!
//! A job is a future that [pauses](Run::pause) before each call to the store, so whoever polls it decides
//! how its calls fall among those of others. It ends with the store's first error, and panics at a wrong
//! row. Between calls it keeps no pin or batch, so all that it holds then is the library's doing.

/// Has an idle buffer answer any revocation, as its driver would.
macro_rules! answer_revocation {
    ($run:expr, $buffer:expr) => {{
        $run.pause().await;
        match &mut $buffer {
            Form::Blocking(it) => it.answer_revocation()?,
            Form::Async(it) => $run.send(it.answer_revocation()).await?,
        }
    }};
}

/// Finishes a writer or a buffer, if both its forms give the same for that.
macro_rules! finish {
    ($run:expr, $object:expr) => {{
        $run.pause().await;
        match $object {
            Form::Blocking(it) => it.finish()?,
            Form::Async(it) => it.finish().await?,
        }
    }};
}

mod join;
mod keyed_buffers;
mod ordered_buffers;
mod records;
mod tables;

pub use tables::cache_rows;

use super::shapes::{Rows, Shape};
use super::task::Task;
use crate::arrow::array::RecordBatch;
use crate::buffer::Records;
use crate::{
    Account, AccountUsage, Async, DatasetBuilder, ErrorKind, Result, Store, Table, machine,
};
use fastrand::Rng;
use futures_lite::future::{poll_once, yield_now};
use futures_lite::{Stream, StreamExt};
use std::cell::{Cell, RefCell};
use std::{fmt, rc::Rc, sync::Arc, time::Duration};

/// The manual allows the index of a buffer's blocks the limit divided by this.
const BUFFER_INDEX_DIVISOR: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobKind {
    Scan,
    Fetch,
    Export,
    Write,
    Change,
    Blob,
    Lists,
    Values,
    Queue,
    Shuffle,
    Join,
    Sort,
    Group,
}

impl JobKind {
    pub const ALL: [Self; 13] = {
        use JobKind::*;
        [Scan, Fetch, Export, Write, Change, Blob, Lists, Values, Queue, Shuffle, Join, Sort, Group]
    };

    pub fn is_buffer(self) -> bool {
        matches!(self, Self::Queue | Self::Shuffle | Self::Join | Self::Sort | Self::Group)
    }

    /// Whether it only reads a table, which it can then share with others.
    pub fn reads_table(self) -> bool {
        matches!(self, Self::Scan | Self::Fetch | Self::Export)
    }
}

/// What a job is to do. Every run of it makes the same choices.
#[derive(Clone)]
pub struct Job {
    pub kind: JobKind,
    pub rows: Arc<Rows>,
    /// A table of the rows. A job that reads one and is given none writes its own.
    pub table: Option<Table>,
    seed: u64,
}

impl Job {
    pub fn new(rng: &mut Rng, kind: JobKind, rows: Arc<Rows>) -> Self {
        Self { kind, rows, table: None, seed: rng.u64(..) }
    }

    pub fn draw(rng: &mut Rng, kind: JobKind, bytes: usize) -> Self {
        // These two fill a budget at little cost in time, so they are drawn more often.
        let shapes = [&Shape::ALL[..], &[Shape::Bulky, Shape::Bulky, Shape::Huge]].concat();
        let shape = rng.choice(shapes).unwrap();
        let rows = Arc::new(Rows::draw(rng, shape, bytes));
        Self::new(rng, kind, rows)
    }

    pub fn writes_table(&self) -> bool {
        use JobKind::*;
        matches!(self.kind, Write | Change) || (self.kind.reads_table() && self.table.is_none())
    }

    /// Starts a run, in an account of its own below `parent`.
    pub fn start(&self, store: &Store, parent: &Account) -> (Rc<Run>, Task) {
        let mut rng = Rng::with_seed(self.seed);
        let run = Rc::new(Run {
            job: self.clone(),
            store: store.clone(),
            account: parent.child("job").open().unwrap(),
            is_async: rng.bool(),
            timing: RefCell::new(rng.fork()),
            calls: Cell::new(0),
            refusals: Cell::new(0),
            is_admitted: Cell::new(false),
            awaits_a_pin: Cell::new(false),
            callers_bytes: Cell::new(0),
        });
        (run.clone(), Task::new(async move { run.work(&mut rng).await }))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {} {:?} rows", self.kind, self.rows.len(), self.rows.shape)
    }
}

/// A writer or a buffer, as a blocking job or an async one has it.
enum Form<T: Send + 'static> {
    Blocking(T),
    Async(Async<T>),
}

/// One run of a job: what it works with, and what its driver can see of it.
pub struct Run {
    pub job: Job,
    store: Store,
    pub account: Account,
    /// Whether it uses futures and streams, and not the calls that block.
    pub is_async: bool,
    /// For choices whose number follows the store's timing, and which must not shift the job's others.
    timing: RefCell<Rng>,
    /// How many times it has paused.
    pub calls: Cell<usize>,
    /// How many times its buffer has been refused its minimum.
    pub refusals: Cell<usize>,
    pub is_admitted: Cell<bool>,
    /// Whether it awaits a call whose result is a pin, which is the caller's as soon as that call ends.
    pub awaits_a_pin: Cell<bool>,
    /// The memory that is by design the caller's to give up: a buffer's minimum, or a dataset's index.
    pub callers_bytes: Cell<usize>,
}

impl Run {
    /// Drops its task, wherever that has got to. Its account must then hold nothing.
    pub fn close(self: Rc<Self>, task: Task) {
        drop(task);
        let Self { job, account, .. } = Rc::into_inner(self).expect("its task has gone");
        account.close().unwrap_or_else(|error| panic!("{job:?} leaves something: {error}"));
    }

    /// What its buffer must keep in order to finish: the minimum that it was admitted with, and what
    /// it has set aside since for its index, and for rows that are larger than a block.
    pub fn buffers_minimum(&self) -> usize {
        if !self.is_admitted.get() {
            // Its future may have been granted the minimum, and not have been polled since.
            return self.account.used();
        }
        let at_admission = self.callers_bytes.get();
        let usage = self.account.usage();
        let AccountUsage { used, evictable, revocable, .. } = usage.accounts()[0];
        let kept = at_admission.max(used - evictable - revocable.saturating_sub(at_admission));
        if self.rows().may_pass_minimum() {
            return kept;
        }
        kept.min(at_admission + self.account.limit() / BUFFER_INDEX_DIVISOR)
    }

    async fn work(&self, rng: &mut Rng) -> Result<()> {
        let of_records = rng.u8(..3) == 0;
        match self.job.kind {
            JobKind::Scan | JobKind::Write => tables::scan(self, rng).await,
            JobKind::Fetch => tables::fetch(self, rng).await,
            JobKind::Export => tables::export(self, rng).await,
            JobKind::Change => tables::change(self, rng).await,
            JobKind::Blob => records::blob(self, rng).await,
            JobKind::Lists => records::lists(self, rng).await,
            JobKind::Values => records::values(self, rng).await,
            JobKind::Queue if of_records => ordered_buffers::queue::<Records>(self, rng).await,
            JobKind::Queue => ordered_buffers::queue::<RecordBatch>(self, rng).await,
            JobKind::Shuffle if of_records => ordered_buffers::shuffle::<Records>(self, rng).await,
            JobKind::Shuffle => ordered_buffers::shuffle::<RecordBatch>(self, rng).await,
            JobKind::Join if of_records => join::join::<Records>(self, rng).await,
            JobKind::Join => join::join::<RecordBatch>(self, rng).await,
            JobKind::Sort if of_records => keyed_buffers::sort_records(self, rng).await,
            JobKind::Sort => keyed_buffers::sort_batches(self, rng).await,
            JobKind::Group if of_records => keyed_buffers::group_records(self, rng).await,
            JobKind::Group => keyed_buffers::group_batches(self, rng).await,
        }
    }

    fn rows(&self) -> &Rows {
        &self.job.rows
    }

    /// Lets others run.
    async fn pause(&self) {
        self.calls.set(self.calls.get() + 1);
        yield_now().await;
    }

    /// Pauses now and then, in a loop whose calls are too many and too small to pause at each.
    async fn pause_sometimes(&self) {
        if self.one_in(self.rows().len().div_ceil(16)) {
            self.pause().await;
        }
    }

    fn one_in(&self, odds: usize) -> bool {
        self.timing.borrow_mut().usize(..odds) == 0
    }

    /// `object`, or its async form if the job uses those.
    fn form_of<T: Send>(&self, object: T, into_async: fn(T) -> Async<T>) -> Form<T> {
        if self.is_async { Form::Async(into_async(object)) } else { Form::Blocking(object) }
    }

    /// Awaits a future, or now and then drops it if its first poll does not end it.
    async fn await_or_cancel<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        if !self.one_in(4) {
            return Some(future.await);
        }
        let outcome = poll_once(future).await;
        if outcome.is_none() {
            machine::count("call cancelled");
            yield_now().await;
        }
        outcome
    }

    /// Makes a call that puts rows in. They must get there even if its future is dropped.
    async fn send(&self, call: impl Future<Output = Result<()>>) -> Result<()> {
        self.await_or_cancel(call).await.unwrap_or(Ok(()))
    }

    /// Makes a call that takes rows out. If its future is dropped, the next must give those rows.
    async fn receive<T>(&self, mut call: impl AsyncFnMut() -> T) -> T {
        loop {
            if let Some(outcome) = self.await_or_cancel(call()).await {
                return outcome;
            }
        }
    }

    async fn next<S: Stream + Unpin>(&self, stream: &mut S) -> Option<S::Item> {
        self.receive(async || stream.next().await).await
    }

    /// Makes a buffer. While others hold too much for its minimum, it pauses and tries again.
    async fn admit<B>(&self, make: impl Fn(&Account) -> Result<B>) -> Result<B> {
        loop {
            self.pause().await;
            let outcome = if self.is_async {
                let patient = self.account.with_admission_timeout(Duration::from_secs(5));
                let account = if self.one_in(2) { &patient } else { &self.account };
                account.admit_async(&make).await
            } else {
                make(&self.account)
            };
            if matches!(&outcome, Err(error) if error.kind() == ErrorKind::OutOfMemory) {
                machine::count("admission refused");
                self.refusals.set(self.refusals.get() + 1);
            } else {
                self.is_admitted.set(outcome.is_ok());
                self.callers_bytes.set(self.account.used());
                return outcome;
            }
        }
    }

    fn dataset(&self) -> DatasetBuilder<'_> {
        self.store.unnamed_dataset().account(&self.account)
    }

    /// Notes what the job's datasets keep in memory. It must have no writer or scan open.
    fn note_datasets(&self) {
        let usage = self.account.usage();
        let bytes = usage.accounts()[0].used - usage.accounts()[0].evictable;
        self.callers_bytes.set(self.callers_bytes.get().max(bytes));
    }
}
