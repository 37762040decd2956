//! Filling a cache once, however many scans want it.
//!
//! Each attempt writes a table of its own, which nobody else can see until all of it is there.
//! Two runs of a plan put the rows in different partitions, so attempts must never be mixed.

use super::slot::{Epoch, FillLookup, FillSlot};
use crate::error::failure;
use crate::query::charged_context;
use crate::stand_in::PlanRef;
use crate::table::{SnapshotSource, TableSnapshot, write_partition};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::execute_stream_partitioned;
use forebay::{Account, Store};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryFutureExt};
use std::sync::{Arc, OnceLock};

type Outcome = Result<Arc<TableSnapshot>, Arc<DataFusionError>>;
pub type Attempt = Shared<BoxFuture<'static, Outcome>>;

/// What all handles on one cache share.
#[derive(Debug)]
pub struct Cache {
    store: Store,
    pub account: Account,
    pub schema: SchemaRef,
    pub slot: FillSlot<TableSnapshot, Attempt>,
}

/// A plan that can fill a cache, and when its planning began.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub plan: PlanRef,
    pub epoch: Epoch,
}

impl Cache {
    pub fn new(store: &Store, name: &str, schema: SchemaRef) -> Result<Arc<Self>> {
        let account = store.account().child(format!("cache of {name}")).open().map_err(failure)?;
        Ok(Arc::new(Self { store: store.clone(), account, schema, slot: FillSlot::empty() }))
    }

    /// The rows, from the attempt that is over, the one under way, or a new one.
    pub async fn fill(self: Arc<Self>, recipe: Recipe, context: Arc<TaskContext>) -> Outcome {
        // An attempt belongs to all that wait for it. On the account of the query that began it,
        // it would fail them all with that query's abort or limit.
        let context = charged_context(context, &self.account)?;
        let cache = self.clone();
        let found = self.slot.find(recipe.epoch, |turn| {
            let attempt = async move {
                let written = cache.write(recipe.plan, context).await.map(Arc::new);
                cache.slot.finish(turn, written.as_ref().ok().cloned());
                written
            };
            // As a task of its own, it goes on even if a scan that waits is not polled.
            spawn(attempt).map_err(Arc::new).boxed().shared()
        });
        match found {
            FillLookup::Rows(rows) => Ok(rows),
            FillLookup::Attempt(attempt) => Attempt::clone(&attempt).await,
        }
    }

    /// Runs the plan, and keeps its rows in a table of their own.
    pub async fn write(&self, plan: PlanRef, context: Arc<TaskContext>) -> Result<TableSnapshot> {
        let dataset = self.store.unnamed_dataset().account(&self.account).without_headroom();
        let table = dataset.table(self.schema.clone()).map_err(failure)?;
        let streams = execute_stream_partitioned(plan, context)?;
        // All writers exist before any starts, since their number sets the size of a segment.
        let writers = (0..streams.len()).map(|index| table.writer(index));
        let writers: Vec<_> = writers.collect::<Result<_, _>>().map_err(failure)?;
        let tasks = writers.into_iter().zip(streams);
        try_join_all(tasks.map(|(writer, rows)| spawn(write_partition(writer, rows)))).await?;
        TableSnapshot::of(&table)
    }
}

/// Starts the task when it is first polled, and aborts it when dropped.
async fn spawn<T: Send + 'static>(
    task: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn(task)
        .await
        .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// One scan's use of a cache. All its tasks read one fill, whatever becomes of the cache.
#[derive(Debug)]
pub struct Use {
    cache: Arc<Cache>,
    rows: Rows,
}

#[derive(Debug)]
enum Rows {
    Ready(Arc<TableSnapshot>),
    /// A plan runs at most once, so the outcome is kept even if it is an error.
    Due(Recipe, OnceLock<Attempt>),
}

impl Use {
    pub fn ready(cache: &Arc<Cache>, snapshot: Arc<TableSnapshot>) -> Arc<Self> {
        Arc::new(Self { cache: cache.clone(), rows: Rows::Ready(snapshot) })
    }

    pub fn due(cache: &Arc<Cache>, recipe: Recipe) -> Arc<Self> {
        Arc::new(Self { cache: cache.clone(), rows: Rows::Due(recipe, OnceLock::new()) })
    }
}

impl SnapshotSource for Use {
    fn snapshot(
        &self,
        context: &Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Arc<TableSnapshot>>> {
        match &self.rows {
            Rows::Ready(snapshot) => snapshot.snapshot(context),
            Rows::Due(recipe, attempt) => {
                let fill =
                    || self.cache.clone().fill(recipe.clone(), context.clone()).boxed().shared();
                attempt.get_or_init(fill).clone().map_err(DataFusionError::Shared).boxed()
            }
        }
    }

    /// A fill whose disk copy is lost is forgotten whole, and the next query makes another.
    fn discard_unreadable(&self, snapshot: &Arc<TableSnapshot>) {
        self.cache.slot.forget(snapshot);
    }
}
