//! Fills a cache once, however many scans want it.
//!
//! 1. A scan that finds the cache empty plans the cache's query, as a [`FillPlan`].
//! 2. When the scan is executed, it asks the cache's [`FillSlot`] for the rows. It joins the
//!    attempt that is under way, or starts one with its own plan.
//! 3. An attempt is a spawned task, which writes each of the plan's partitions to a new table. When
//!    it ends, it leaves the result in the fill slot and wakes every scan that waits. If all those
//!    scans are dropped first, the task is aborted.
//!
//! Nobody sees an attempt's table until all of it is there. Two runs of a plan can put the rows in
//! different partitions, so the partitions of two attempts must never be mixed.
//!
//! Neither an attempt nor a scan that waits for it blocks its thread.

use super::slot::{Epoch, FillLookup, FillSlot, VersionedSlot};
use super::source_files::FilesVersion;
use crate::error::failure;
use crate::query::charged_context;
use crate::replacement::PlanRef;
use crate::streams::spawn;
use crate::table::{SnapshotSource, TableSnapshot, write_table};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use forebay::{Account, Store};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use std::sync::{Arc, OnceLock};

type FillOutcome = Result<Arc<TableSnapshot>, Arc<DataFusionError>>;
/// One try at filling a cache, which any number of scans can wait for.
pub type FillAttempt = Shared<BoxFuture<'static, FillOutcome>>;
pub type CacheSlot = Arc<FillSlot<TableSnapshot, FillAttempt>>;

/// What all handles on one cache share.
#[derive(Debug)]
pub struct SharedCache {
    store: Store,
    /// Pays for the rows, and for the operators that produce them during a fill.
    pub account: Account,
    pub schema: SchemaRef,
    pub slot: VersionedSlot<FilesVersion, TableSnapshot, FillAttempt>,
}

/// A physical plan that can fill a slot, and the slot's epoch when its planning began.
#[derive(Clone, Debug)]
pub struct FillPlan {
    pub plan: PlanRef,
    pub slot: CacheSlot,
    pub epoch: Epoch,
}

impl SharedCache {
    pub fn new(store: &Store, name: &str, schema: SchemaRef) -> Result<Arc<Self>> {
        let account = store.account().child(format!("cache of {name}")).open().map_err(failure)?;
        let slot = VersionedSlot::new(FilesVersion::default());
        Ok(Arc::new(Self { store: store.clone(), account, schema, slot }))
    }

    /// Returns the cache's rows. If it has none, waits for the attempt under way, or starts one.
    pub async fn fill(
        self: Arc<Self>,
        fill_plan: FillPlan,
        context: Arc<TaskContext>,
    ) -> FillOutcome {
        // An attempt serves every query that waits for it. If it were charged to the query that
        // began it, that query's abort or limit would fail them all.
        let context = charged_context(context, &self.account)?;
        let lookup = fill_plan.slot.clone().find(fill_plan.epoch, |attempt_id| {
            let attempt = async move {
                let written = self.write(fill_plan.plan, context).await.map(Arc::new);
                fill_plan.slot.finish(attempt_id, written.as_ref().ok().cloned());
                written
            };
            // As a task of its own, the attempt goes on even if the scan that began it is not
            // polled.
            spawn(attempt).map_err(Arc::new).boxed().shared()
        });
        match lookup {
            FillLookup::Rows(rows) => Ok(rows),
            FillLookup::Attempt(attempt) => FillAttempt::clone(&attempt).await,
        }
    }

    /// Runs the plan, and keeps its rows in a new table, with a partition for each of the plan's.
    pub async fn write(&self, plan: PlanRef, context: Arc<TaskContext>) -> Result<TableSnapshot> {
        // A cache's rows are never deleted, so the store need keep no disk space for compacting it.
        let dataset = self.store.unnamed_dataset().account(&self.account).without_headroom();
        let table = dataset.table(self.schema.clone()).map_err(failure)?;
        write_table(&table, plan, context).await?;
        TableSnapshot::of(&table)
    }
}

/// One scan's source of a cache's rows. All the scan's tasks read the same fill, even if the cache
/// is cleared or filled again meanwhile.
#[derive(Debug)]
pub struct CacheScanSource {
    cache: Arc<SharedCache>,
    rows: ScanRows,
}

#[derive(Debug)]
enum ScanRows {
    /// The cache was full when the scan was planned.
    Ready(Arc<TableSnapshot>),
    /// The cache was empty, so the first task to run asks for a fill, and the others share its
    /// outcome. Even an error is kept, because a physical plan can run only once.
    NeedsFill(FillPlan, OnceLock<FillAttempt>),
}

impl CacheScanSource {
    pub fn ready(cache: &Arc<SharedCache>, snapshot: Arc<TableSnapshot>) -> Arc<Self> {
        Arc::new(Self { cache: cache.clone(), rows: ScanRows::Ready(snapshot) })
    }

    pub fn needing_fill(cache: &Arc<SharedCache>, fill_plan: FillPlan) -> Arc<Self> {
        Arc::new(Self {
            cache: cache.clone(),
            rows: ScanRows::NeedsFill(fill_plan, OnceLock::new()),
        })
    }
}

impl SnapshotSource for CacheScanSource {
    fn snapshot(
        &self,
        context: &Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Arc<TableSnapshot>>> {
        match &self.rows {
            ScanRows::Ready(snapshot) => snapshot.snapshot(context),
            ScanRows::NeedsFill(fill_plan, attempt) => {
                let fill =
                    || self.cache.clone().fill(fill_plan.clone(), context.clone()).boxed().shared();
                attempt.get_or_init(fill).clone().map_err(DataFusionError::Shared).boxed()
            }
        }
    }

    /// Forgets the whole fill, so that the next query makes another.
    fn discard_unreadable(&self, snapshot: &Arc<TableSnapshot>) {
        self.cache.slot.latest().forget(snapshot);
    }
}
