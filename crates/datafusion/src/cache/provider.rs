//! [`CachedTable`]: a cache as one of DataFusion's tables.
//!
//! Planning a scan has four outcomes:
//!
//! | The cache | The scan |
//! |---|---|
//! | Is full | Reads its rows, and has exact statistics |
//! | Is empty | Carries a plan to fill it, and fills it or joins a fill when it is executed |
//! | Must be bypassed, as after `uncache_table` | Is a scan of the plan behind the cache |
//! | Is the snapshot of a `DataFrame` | Waits for the only fill if that is still running, and reads its rows |
//!
//! No lock is held across a wait. Writes are forwarded to a [`WriteThrough`].

use super::blocking::start_and_wait;
use super::fill::{CacheScanSource, FillAttempt, FillPlan, SharedCache};
use super::source_files::{FilesVersion, without_listings};
use super::{CacheRegistry, Mutex, WriteThrough};
use crate::pool::account_of;
use crate::query::unless_aborted;
use crate::remote::{forget_listings, listing_urls, plan_with_versions};
use crate::replacement::PlanRef;
use crate::table::{ScanExec, TableSnapshot, pushdown_support};
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{
    Constraints, DFSchemaRef, Statistics, TableReference, exec_datafusion_err,
    not_impl_datafusion_err, plan_err,
};
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};
use forebay::{Account, Store};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The rows of a plan, kept in a store.
///
/// The cache of a table, a view or a plan is filled by the first query that reads it. A fill reads
/// the whole plan, whatever the query's filters and limit, and appears whole or not at all. Queries
/// that race share one fill, which is charged to the cache's account and cancelled only with the
/// last of them. If a spilled part is damaged, the scan that finds out fails, and the next query
/// fills it again. A write goes to the table behind the cache, and clears the cache. What that
/// table refuses is refused. If the plan reads tables of files, each query first looks whether any of those has been
/// added, changed or deleted, and then fills the cache again.
///
/// The cache that `DataFrame::cache` gives is a snapshot. It is filled once, [by that
/// call](crate::ForebayCache), so reading rows that were lost or cleared is an error.
///
/// Clones are the same cache, and its memory goes with the last of them.
#[derive(Clone, Debug)]
pub struct CachedTable {
    kind: CacheKind,
    cache: Arc<SharedCache>,
    /// The value of `listing_table_ignore_subdirectory` when the cache was made. That setting
    /// changes which rows a table of files has, so a session with another value bypasses the cache.
    ignores_subfolders: bool,
}

/// Where a cache's rows come from.
#[derive(Clone, Debug)]
enum CacheKind {
    /// This plan, which is run again whenever the cache is empty. The cache of a registered table
    /// or view also knows that table.
    Plan(Arc<LogicalPlan>, Option<Arc<SourceTable>>),
    /// One fill, which `DataFrame::cache` started. It is `None` once it has been cleared. The plan
    /// is not kept, so the rows cannot be read again.
    Snapshot(Arc<Mutex<Option<FillAttempt>>>),
}

/// The table that a cache stands in front of.
#[derive(Debug)]
struct SourceTable {
    table: Arc<dyn TableProvider>,
    /// Set by `uncache_table`. Views and prepared statements still have the cache in their plans,
    /// but writes to the table stop clearing it, so it must send their scans to the table.
    is_uncached: AtomicBool,
}

impl CachedTable {
    /// An empty cache of `plan`. Its account is named after `name`.
    ///
    /// # Errors
    ///
    /// The error of DataFusion's analyser, if the plan is invalid.
    pub fn new(store: &Store, name: &str, plan: LogicalPlan, state: &SessionState) -> Result<Self> {
        Self::of_plan(store, name, plan, None, state)
    }

    /// An empty cache in front of a registered table or view, to which it forwards writes.
    pub(crate) fn of_table(
        store: &Store,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        state: &SessionState,
    ) -> Result<Self> {
        let scan = LogicalPlanBuilder::scan(name.clone(), provider_as_source(table.clone()), None)?;
        let source = Arc::new(SourceTable { table, is_uncached: AtomicBool::new(false) });
        Self::of_plan(store, &name.to_string(), scan.build()?, Some(source), state)
    }

    fn of_plan(
        store: &Store,
        name: &str,
        plan: LogicalPlan,
        source: Option<Arc<SourceTable>>,
        state: &SessionState,
    ) -> Result<Self> {
        let cache = SharedCache::new(store, name, result_schema(&plan, state)?)?;
        let plan = Arc::new(plan);
        if let Some(registry) = state.config().get_extension::<CacheRegistry>() {
            registry.add(&cache, &plan);
        }
        Ok(Self {
            kind: CacheKind::Plan(plan, source),
            cache,
            ignores_subfolders: ignores_subfolders(state),
        })
    }

    /// Runs the plan now, and blocks until its rows are stored. If the plan seems to be waiting for
    /// the caller, this returns early, and the fill goes on in the background.
    pub(super) fn snapshot(store: &Store, plan: LogicalPlan, state: &SessionState) -> Result<Self> {
        let cache = SharedCache::new(store, "a DataFrame", result_schema(&plan, state)?)?;
        let ignores_subfolders = ignores_subfolders(state);
        let writer = cache.clone();
        let state = state.clone();
        let attempt = start_and_wait(async move {
            let plan = bounded_plan(&plan, &state, &writer).await?;
            writer.write(plan, state.task_ctx()).await.map(Arc::new)
        })?;
        if let Some(Err(error)) = attempt.peek().cloned() {
            // Drop the other reference to the error, so that the caller gets it as it was raised.
            drop(attempt);
            return Err(Arc::try_unwrap(error).unwrap_or_else(DataFusionError::Shared));
        }
        Ok(Self {
            kind: CacheKind::Snapshot(Arc::new(Some(attempt).into())),
            cache,
            ignores_subfolders,
        })
    }

    /// Fills the cache now, unless it is full. Queries that are planned afterwards have exact
    /// statistics.
    ///
    /// # Errors
    ///
    /// `find_root` gives:
    ///
    /// - `ResourcesExhausted` if memory and disk have no room for the rows or the plan's operators.
    /// - `External`, holding a [`forebay::Error`], if the session's account is aborted or the disk
    ///   fails.
    /// - `Plan` if the plan's rows never end.
    /// - `Execution` if this is a snapshot that has been cleared.
    /// - Whatever planning or running the plan gives.
    pub async fn fill(&self, session: &dyn Session) -> Result<()> {
        let plan = match &self.kind {
            CacheKind::Snapshot(attempt) => return self.snapshot_rows(attempt).await.map(drop),
            CacheKind::Plan(..) if self.is_bypassed_by(session) => return Ok(()),
            CacheKind::Plan(plan, _) => plan,
        };
        let context = session.task_ctx();
        let filling = async {
            let Contents::Missing(fill_plan) = self.contents(plan, session).await? else {
                return Ok(());
            };
            let attempt = self.cache.clone().fill(fill_plan, context.clone());
            attempt.await.map(drop).map_err(DataFusionError::Shared)
        };
        unless_aborted(filling, account_of(&context).unwrap_or(self.account())).await
    }

    /// Whether the cache has its rows, so that a query would not have to wait for a fill unless its files have changed.
    pub fn is_filled(&self) -> bool {
        self.rows().is_some()
    }

    /// Frees the rows, so that the next query reads the plan again, or fails if this is a snapshot.
    /// Queries under way finish.
    pub fn clear(&self) {
        match &self.kind {
            CacheKind::Plan(..) => self.cache.slot.latest().clear(),
            CacheKind::Snapshot(attempt) => {
                // Freeing chunks may do I/O, so the rows are dropped after the lock is released.
                let _rows = attempt.lock().take();
            }
        }
    }

    /// The account that the rows are charged to.
    pub fn account(&self) -> &Account {
        &self.cache.account
    }

    /// Frees the rows for good. Whatever still reads this cache reads its table.
    pub(crate) fn retire(&self) {
        if let CacheKind::Plan(_, Some(source)) = &self.kind {
            source.is_uncached.store(true, Relaxed);
        }
        self.clear();
    }

    /// The table behind the cache, if it was made by `cache_table`.
    pub(crate) fn source(&self) -> Option<&Arc<dyn TableProvider>> {
        let CacheKind::Plan(_, source) = &self.kind else { return None };
        Some(&source.as_ref()?.table)
    }

    /// The plan that fills `table`, if that is a cache and no snapshot.
    pub(crate) fn plan_behind(table: &dyn TableProvider) -> Option<Arc<LogicalPlan>> {
        let CacheKind::Plan(plan, _) = &table.downcast_ref::<Self>()?.kind else { return None };
        Some(plan.clone())
    }

    /// Where writes go, if there is a table behind the cache.
    pub(super) fn write_through(&self) -> Option<WriteThrough> {
        Some(WriteThrough::to(self.source()?.clone()).also_clearing(&self.cache))
    }

    /// Where writes go, or the error for a cache that has no table behind it.
    fn write_target(&self) -> Result<WriteThrough> {
        self.write_through().ok_or_else(|| {
            not_impl_datafusion_err!(
                "the {} has no table behind it to change: for rows that can change, use a `ForebayTable`",
                self.account().path()
            )
        })
    }

    /// Whether a session must read the plan itself, because the cache might give it other rows.
    fn is_bypassed_by(&self, session: &dyn Session) -> bool {
        let CacheKind::Plan(_, source) = &self.kind else { return false };
        source.as_ref().is_some_and(|source| source.is_uncached.load(Relaxed))
            || ignores_subfolders(session) != self.ignores_subfolders
    }

    /// The rows, if they are there without waiting.
    fn rows(&self) -> Option<Arc<TableSnapshot>> {
        match &self.kind {
            CacheKind::Plan(..) => self.cache.slot.latest().rows(),
            CacheKind::Snapshot(attempt) => attempt.lock().as_ref()?.peek()?.clone().ok(),
        }
    }

    /// Waits for the only fill of a snapshot.
    async fn snapshot_rows(
        &self,
        attempt: &Mutex<Option<FillAttempt>>,
    ) -> Result<Arc<TableSnapshot>> {
        let attempt = attempt.lock().clone().ok_or_else(|| {
            exec_datafusion_err!("the {} has been cleared: cache it again", self.account().path())
        })?;
        attempt.await.map_err(DataFusionError::Shared)
    }

    /// The rows of the plan's files as they are now, or else a plan to fill the cache with those.
    async fn contents(
        &self,
        logical_plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Contents> {
        let urls = listing_urls(logical_plan, Self::plan_behind);
        let files_version = || FilesVersion::of(logical_plan, Self::plan_behind, session);
        let planning = async {
            let slot = self.cache.slot.of(files_version().await?);
            if let Some(rows) = slot.rows() {
                return Ok(Contents::Rows(rows));
            }
            // Read the epoch first, so that a clear during the planning marks this plan as stale.
            let epoch = slot.epoch();
            forget_listings(session.runtime_env(), urls.iter().map(|url| url.prefix()));
            let lists_afresh = if urls.is_empty() { None } else { without_listings(session)? };
            let session = lists_afresh.as_ref().map_or(session, |state| state);
            let plan = bounded_plan(logical_plan, session, &self.cache).await?;
            // If the files have changed meanwhile, the plan may read some of another version. This lets its slot go.
            self.cache.slot.of(files_version().await?);
            Ok(Contents::Missing(FillPlan { plan, slot, epoch }))
        };
        plan_with_versions(&urls, session, planning).await
    }
}

enum Contents {
    Rows(Arc<TableSnapshot>),
    Missing(FillPlan),
}

fn ignores_subfolders(session: &dyn Session) -> bool {
    session.config_options().execution.listing_table_ignore_subdirectory
}

/// The schema of a plan's rows. Coercion can make it differ from the plan's own.
fn result_schema(plan: &LogicalPlan, state: &SessionState) -> Result<SchemaRef> {
    let analysed =
        state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
    Ok(analysed.schema().inner().clone())
}

/// Makes the physical plan of a fill, and fails if its rows never end.
async fn bounded_plan(
    plan: &LogicalPlan,
    session: &dyn Session,
    cache: &SharedCache,
) -> Result<PlanRef> {
    let plan = session.create_physical_plan(plan).await?;
    if plan.boundedness().is_unbounded() {
        return plan_err!("cannot fill the {}, whose rows never end", cache.account.path());
    }
    Ok(plan)
}

/// Applies a scan's filters, projection and limit to `plan`, for a query that bypasses the cache.
pub(super) fn apply_scan_arguments(
    plan: &LogicalPlan,
    projection: Option<&Vec<usize>>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<LogicalPlan> {
    let mut plan = LogicalPlanBuilder::from(plan.clone());
    if let Some(filter) = conjunction(filters.iter().cloned().map(unnormalize_col)) {
        plan = plan.filter(filter)?;
    }
    if let Some(columns) = projection {
        plan = plan.select(columns.iter().copied())?;
    }
    if limit.is_some() {
        plan = plan.limit(0, limit)?;
    }
    plan.build()
}

// Two methods keep their defaults on purpose. Forwarding `get_logical_plan` would make the planner
// inline the view behind the cache, and never read the cache. `scan_with_args` calls `scan`.
#[async_trait]
impl TableProvider for CachedTable {
    fn schema(&self) -> SchemaRef {
        self.cache.schema.clone()
    }

    fn table_type(&self) -> TableType {
        self.source().map_or(TableType::Temporary, |source| source.table_type())
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.source()?.constraints()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.source()?.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.source()?.get_column_default(column)
    }

    fn statistics(&self) -> Option<Statistics> {
        match self.rows() {
            Some(rows) => Some(rows.statistics.clone()),
            None => self.source()?.statistics(),
        }
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(pushdown_support(&self.cache.schema, filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let tasks = session.config().target_partitions();
        let scan_of = |rows_source, rows: &TableSnapshot| {
            ScanExec::new(
                rows_source,
                self.schema(),
                rows.statistics.clone(),
                rows.partitions.len(),
                tasks,
            )
        };
        let scan = match &self.kind {
            CacheKind::Plan(plan, _) if self.is_bypassed_by(session) => {
                let uncached = apply_scan_arguments(plan, projection, filters, limit)?;
                return session.create_physical_plan(&uncached).await;
            }
            CacheKind::Snapshot(attempt) => {
                let rows = self.snapshot_rows(attempt).await?;
                scan_of(Arc::new(rows.clone()), &rows).sampled(&rows, filters).await
            }
            CacheKind::Plan(plan, _) => match self.contents(plan, session).await? {
                Contents::Rows(rows) => {
                    scan_of(CacheScanSource::ready(&self.cache, rows.clone()), &rows)
                        .sampled(&rows, filters)
                        .await
                }
                Contents::Missing(fill_plan) => {
                    let estimate = StatisticsContext::new()
                        .compute(&*fill_plan.plan, &StatisticsArgs::new())?;
                    // The rows may come from another query's fill, of a source that has changed since.
                    let estimate = Arc::unwrap_or_clone(estimate).to_inexact();
                    let partitions = fill_plan.plan.output_partitioning().partition_count();
                    ScanExec::new(
                        CacheScanSource::needing_fill(&self.cache, fill_plan),
                        self.schema(),
                        estimate,
                        partitions,
                        tasks,
                    )
                }
            },
        };
        scan.narrow(projection, filters, limit)
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: PlanRef,
        op: InsertOp,
    ) -> Result<PlanRef> {
        self.write_target()?.insert_into(session, input, op).await
    }

    async fn delete_from(&self, session: &dyn Session, filters: Vec<Expr>) -> Result<PlanRef> {
        self.write_target()?.delete_from(session, filters).await
    }

    async fn update(
        &self,
        session: &dyn Session,
        values: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<PlanRef> {
        self.write_target()?.update(session, values, filters).await
    }

    async fn truncate(&self, session: &dyn Session) -> Result<PlanRef> {
        self.write_target()?.truncate(session).await
    }

    async fn merge_into(
        &self,
        session: &dyn Session,
        input: PlanRef,
        schema: DFSchemaRef,
        on: Expr,
        clauses: Vec<MergeIntoClause>,
    ) -> Result<PlanRef> {
        self.write_target()?.merge_into(session, input, schema, on, clauses).await
    }
}
