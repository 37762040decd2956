//! A cache as one of DataFusion's tables.

use super::blocking::run_now;
use super::fill::{Attempt, Cache, Recipe, Use};
use super::{CacheRegistry, Mutex, WriteThrough};
use crate::pool::account_of;
use crate::query::unless_aborted;
use crate::stand_in::PlanRef;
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
/// table refuses is refused.
///
/// The cache that `DataFrame::cache` gives is a snapshot. It is filled once, [by that
/// call](crate::ForebayCache), so reading rows that were lost or cleared is an error.
///
/// Clones are the same cache, and its memory goes with the last of them.
#[derive(Clone, Debug)]
pub struct CachedTable {
    contents: Contents,
    cache: Arc<Cache>,
    /// The value of the one setting that changes which rows a table has, when this was made.
    ignores_subfolders: bool,
}

#[derive(Clone, Debug)]
enum Contents {
    /// The rows of this plan, read again whenever the cache is empty.
    Plan(Arc<LogicalPlan>, Option<Arc<Source>>),
    /// The outcome of the only fill, until it is cleared. The plan is not kept.
    Snapshot(Arc<Mutex<Option<Attempt>>>),
}

/// The table that a cache stands in front of.
#[derive(Debug)]
struct Source {
    table: Arc<dyn TableProvider>,
    /// Set by `uncache_table`. Views and prepared statements still have the cache in their plans,
    /// but writes to the table no longer come to clear it, so it must send their scans to the table.
    is_uncached: AtomicBool,
}

impl CachedTable {
    /// An empty cache of `plan`. The name is for the ledger.
    ///
    /// # Errors
    ///
    /// If the plan is invalid.
    pub fn new(store: &Store, name: &str, plan: LogicalPlan, state: &SessionState) -> Result<Self> {
        Self::of_plan(store, name, plan, None, state)
    }

    pub(crate) fn of_table(
        store: &Store,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        state: &SessionState,
    ) -> Result<Self> {
        let scan = LogicalPlanBuilder::scan(name.clone(), provider_as_source(table.clone()), None)?;
        let source = Arc::new(Source { table, is_uncached: AtomicBool::new(false) });
        Self::of_plan(store, &name.to_string(), scan.build()?, Some(source), state)
    }

    fn of_plan(
        store: &Store,
        name: &str,
        plan: LogicalPlan,
        source: Option<Arc<Source>>,
        state: &SessionState,
    ) -> Result<Self> {
        let cache = Cache::new(store, name, result_schema(&plan, state)?)?;
        let plan = Arc::new(plan);
        if let Some(registry) = state.config().get_extension::<CacheRegistry>() {
            registry.add(&cache, &plan);
        }
        Ok(Self {
            contents: Contents::Plan(plan, source),
            cache,
            ignores_subfolders: ignores_subfolders(state),
        })
    }

    /// Runs the plan now, blocking, and keeps its rows.
    pub(super) fn snapshot(store: &Store, plan: LogicalPlan, state: &SessionState) -> Result<Self> {
        let cache = Cache::new(store, "a DataFrame", result_schema(&plan, state)?)?;
        let ignores_subfolders = ignores_subfolders(state);
        let (writer, state) = (cache.clone(), state.clone());
        let attempt = run_now(async move {
            let plan = bounded_plan(&plan, &state, &writer).await?;
            writer.write(plan, state.task_ctx()).await.map(Arc::new)
        })?;
        if let Some(Err(error)) = attempt.peek().cloned() {
            drop(attempt);
            return Err(Arc::try_unwrap(error).unwrap_or_else(DataFusionError::Shared));
        }
        Ok(Self {
            contents: Contents::Snapshot(Arc::new(Some(attempt).into())),
            cache,
            ignores_subfolders,
        })
    }

    /// Fills it now, unless it is filled. Queries that are planned afterwards have exact
    /// statistics.
    ///
    /// # Errors
    ///
    /// As running the plan does, if memory and disk have no room, if the session's account is
    /// aborted, or if this is a snapshot that has been cleared.
    pub async fn fill(&self, session: &dyn Session) -> Result<()> {
        let plan = match &self.contents {
            _ if self.is_filled() => return Ok(()),
            Contents::Snapshot(attempt) => return self.snapshot_rows(attempt).await.map(drop),
            Contents::Plan(..) if self.is_bypassed_by(session) => return Ok(()),
            Contents::Plan(plan, _) => plan,
        };
        let context = session.task_ctx();
        let filling = async {
            let attempt =
                self.cache.clone().fill(self.recipe(plan, session).await?, context.clone());
            attempt.await.map(drop).map_err(DataFusionError::Shared)
        };
        unless_aborted(filling, account_of(&context).unwrap_or(self.account())).await
    }

    /// Whether it has its rows.
    pub fn is_filled(&self) -> bool {
        self.rows().is_some()
    }

    /// Frees the rows, so that the next query reads the plan again, or fails if this is a snapshot.
    /// Queries under way finish.
    pub fn clear(&self) {
        match &self.contents {
            Contents::Plan(..) => self.cache.slot.clear(),
            Contents::Snapshot(attempt) => {
                // Freeing chunks may do I/O, so the rows outlive the lock.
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
        if let Contents::Plan(_, Some(source)) = &self.contents {
            source.is_uncached.store(true, Relaxed);
        }
        self.clear();
    }

    pub(crate) fn source(&self) -> Option<&Arc<dyn TableProvider>> {
        let Contents::Plan(_, source) = &self.contents else { return None };
        Some(&source.as_ref()?.table)
    }

    pub(super) fn plan(&self) -> Option<&Arc<LogicalPlan>> {
        let Contents::Plan(plan, _) = &self.contents else { return None };
        Some(plan)
    }

    /// Where writes go, if there is a table behind the cache.
    pub(super) fn write_through(&self) -> Option<WriteThrough> {
        Some(WriteThrough::to(self.source()?.clone()).also_clearing(&self.cache))
    }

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
        let Contents::Plan(_, source) = &self.contents else { return false };
        source.as_ref().is_some_and(|source| source.is_uncached.load(Relaxed))
            || ignores_subfolders(session) != self.ignores_subfolders
    }

    fn rows(&self) -> Option<Arc<TableSnapshot>> {
        match &self.contents {
            Contents::Plan(..) => self.cache.slot.rows(),
            Contents::Snapshot(attempt) => attempt.lock().as_ref()?.peek()?.clone().ok(),
        }
    }

    async fn snapshot_rows(&self, attempt: &Mutex<Option<Attempt>>) -> Result<Arc<TableSnapshot>> {
        let attempt = attempt.lock().clone().ok_or_else(|| {
            exec_datafusion_err!("the {} has been cleared: cache it again", self.account().path())
        })?;
        attempt.await.map_err(DataFusionError::Shared)
    }

    async fn recipe(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Recipe> {
        let epoch = self.cache.slot.epoch();
        Ok(Recipe { plan: bounded_plan(plan, session, &self.cache).await?, epoch })
    }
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

async fn bounded_plan(plan: &LogicalPlan, session: &dyn Session, cache: &Cache) -> Result<PlanRef> {
    let plan = session.create_physical_plan(plan).await?;
    if plan.boundedness().is_unbounded() {
        return plan_err!("cannot fill the {}, whose rows never end", cache.account.path());
    }
    Ok(plan)
}

/// What a scan of a plan's rows gives, with no cache in between.
pub(super) fn narrowed(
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

// Two methods keep their defaults. `get_logical_plan` would have the planner read the view behind
// the cache, and `scan_with_args` calls `scan`.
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
        let scan_of = |origin, rows: &TableSnapshot| {
            let (statistics, partitions) = (rows.statistics.clone(), rows.partitions.len());
            ScanExec::new(origin, self.schema(), statistics, partitions, tasks)
        };
        let scan = match (&self.contents, self.rows()) {
            (Contents::Plan(plan, _), _) if self.is_bypassed_by(session) => {
                let uncached = narrowed(plan, projection, filters, limit)?;
                return session.create_physical_plan(&uncached).await;
            }
            (Contents::Snapshot(attempt), _) => {
                let rows = self.snapshot_rows(attempt).await?;
                scan_of(Arc::new(rows.clone()), &rows)
            }
            (Contents::Plan(..), Some(rows)) => {
                scan_of(Use::ready(&self.cache, rows.clone()), &rows)
            }
            (Contents::Plan(plan, _), None) => {
                let recipe = self.recipe(plan, session).await?;
                let guess =
                    StatisticsContext::new().compute(&*recipe.plan, &StatisticsArgs::new())?;
                // The rows may come from another query's fill, of a source that has changed since.
                let guess = Arc::unwrap_or_clone(guess).to_inexact();
                let partitions = recipe.plan.output_partitioning().partition_count();
                ScanExec::new(
                    Use::due(&self.cache, recipe),
                    self.schema(),
                    guess,
                    partitions,
                    tasks,
                )
            }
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
