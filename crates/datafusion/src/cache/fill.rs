//! Filling a cache once, however many scans want it.
//!
//! Each attempt writes a table of its own, which nobody else can see until all of it is there.
//! Two runs of a plan put the rows in different partitions, so attempts must never be mixed.

use crate::error::failure;
use crate::stand_in::Plan;
use crate::table::{Origin, Snapshot, write_partition};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use forebay::{Account, ErrorKind, Store};
use futures::future::{BoxFuture, Shared, WeakShared, try_join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

type Outcome = BoxFuture<'static, Result<Arc<Snapshot>, Arc<DataFusionError>>>;

/// Where one cache's rows are kept.
#[derive(Debug)]
pub struct Slot {
    pub store: Store,
    pub account: Account,
    pub schema: SchemaRef,
    contents: Mutex<Contents>,
    /// How often it has been cleared. It changes only under the lock.
    clears: AtomicU64,
}

/// A plan that can fill a cache. It may have fixed its list of files, so it is out of date if the
/// cache has been cleared since planning began.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub plan: Plan,
    pub clears: u64,
}

#[derive(Debug, Default)]
enum Contents {
    #[default]
    Empty,
    /// An attempt, and what it knows itself by. It is cancelled when nobody waits for it.
    Filling(WeakShared<Outcome>, Arc<()>),
    Full(Arc<Snapshot>),
}

impl Slot {
    pub fn new(store: &Store, name: &str, schema: SchemaRef) -> Result<Arc<Self>> {
        let account = store.account().child(format!("cache of {name}")).open().map_err(failure)?;
        let (contents, clears) = Default::default();
        Ok(Arc::new(Self { store: store.clone(), account, schema, contents, clears }))
    }

    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        let Contents::Full(snapshot) = &*self.contents.lock() else { return None };
        Some(snapshot.clone())
    }

    /// Forgets the rows. An attempt under way serves those who wait for it, and is not kept.
    pub fn clear(&self) {
        self.replace_if(Contents::Empty, |_| {
            self.clears.fetch_add(1, SeqCst);
            true
        });
    }

    pub fn clears(&self) -> u64 {
        self.clears.load(SeqCst)
    }

    /// The rows, from the attempt that is over, the one under way, or a new one that follows `recipe`.
    pub fn fill(self: &Arc<Self>, recipe: Recipe, context: Arc<TaskContext>) -> Shared<Outcome> {
        let mut contents = self.contents.lock();
        let joined = match &*contents {
            Contents::Full(snapshot) => {
                Some(futures::future::ok(snapshot.clone()).boxed().shared())
            }
            Contents::Filling(attempt, _) => attempt.upgrade(),
            Contents::Empty => None,
        };
        joined.unwrap_or_else(|| {
            let (slot, token) = (self.clone(), Arc::new(()));
            let attempt = slot.attempt(recipe.plan, context, token.clone());
            // As a task of its own, it goes on even if a scan that waits is not polled.
            let attempt = async { join(SpawnedTask::spawn(attempt)).await.map_err(Arc::new) };
            let attempt = attempt.boxed().shared();
            if recipe.clears == self.clears() {
                let weak = attempt.downgrade().expect("it has not been polled");
                *contents = Contents::Filling(weak, token);
            }
            attempt
        })
    }

    async fn attempt(
        self: Arc<Self>,
        plan: Plan,
        context: Arc<TaskContext>,
        token: Arc<()>,
    ) -> Result<Arc<Snapshot>> {
        let written = self.write(plan, context).await.map(Arc::new);
        let next = written.as_ref().map_or(Contents::Empty, |rows| Contents::Full(rows.clone()));
        self.replace_if(
            next,
            |now| matches!(now, Contents::Filling(_, it) if Arc::ptr_eq(it, &token)),
        );
        written
    }

    async fn write(&self, plan: Plan, context: Arc<TaskContext>) -> Result<Snapshot> {
        let dataset = self.store.unnamed_dataset().account(&self.account);
        let table = dataset.table(self.schema.clone()).map_err(failure)?;
        let streams = execute_stream_partitioned(plan, context)?;
        // All writers exist before any starts, since their number sets the size of a segment.
        let writers = (0..streams.len()).map(|index| table.writer(index));
        let writers: Vec<_> = writers.collect::<Result<_, _>>().map_err(failure)?;
        let tasks = writers.into_iter().zip(streams);
        try_join_all(
            tasks.map(|(writer, rows)| join(SpawnedTask::spawn(write_partition(writer, rows)))),
        )
        .await?;
        Snapshot::of(&table)
    }

    fn replace_if(&self, mut next: Contents, test: impl FnOnce(&Contents) -> bool) {
        let mut contents = self.contents.lock();
        if test(&contents) {
            std::mem::swap(&mut *contents, &mut next);
        }
        // Freeing chunks may do I/O.
        drop(contents);
    }
}

async fn join<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// One scan's use of a cache. All its tasks read one fill, whatever becomes of the cache.
#[derive(Debug)]
pub struct Use {
    slot: Arc<Slot>,
    rows: Rows,
}

#[derive(Debug)]
enum Rows {
    Ready(Arc<Snapshot>),
    /// A plan runs at most once, so the outcome is kept even if it is an error.
    Due(Recipe, Arc<OnceLock<Shared<Outcome>>>),
}

impl Use {
    pub fn ready(slot: &Arc<Slot>, snapshot: Arc<Snapshot>) -> Arc<Self> {
        Arc::new(Self { slot: slot.clone(), rows: Rows::Ready(snapshot) })
    }

    pub fn due(slot: &Arc<Slot>, recipe: Recipe) -> Arc<Self> {
        Arc::new(Self { slot: slot.clone(), rows: Rows::Due(recipe, Arc::default()) })
    }
}

impl Origin for Use {
    fn snapshot(&self, context: &Arc<TaskContext>) -> BoxFuture<'static, Result<Arc<Snapshot>>> {
        match &self.rows {
            Rows::Ready(snapshot) => snapshot.snapshot(context),
            Rows::Due(recipe, outcome) => {
                let (slot, recipe, context) = (self.slot.clone(), recipe.clone(), context.clone());
                let outcome = outcome.clone();
                let fill = async move {
                    let attempt = outcome.get_or_init(|| slot.fill(recipe, context)).clone();
                    attempt.await
                };
                fill.map_err(DataFusionError::Shared).boxed()
            }
        }
    }

    /// A fill whose disk copy is lost is forgotten whole, and the next query makes another.
    fn failed(&self, snapshot: &Arc<Snapshot>, error: &forebay::Error) {
        if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Io) {
            let is_it =
                |now: &Contents| matches!(now, Contents::Full(it) if Arc::ptr_eq(it, snapshot));
            self.slot.replace_if(Contents::Empty, is_it);
        }
    }
}
