//! [`ForebayCache`]: the hook through which `DataFrame::cache` stores its rows in Forebay.
//!
//! DataFusion gives the hook a `DataFrame`'s plan, and makes the new `DataFrame` from the plan that
//! it returns. We run the plan into a [`CachedTable`], and return a scan of that. The hook is
//! synchronous, so it blocks its thread while the plan runs, as `blocking` describes.

use super::CachedTable;
use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{SessionState, session_state::CacheFactory};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE};
use forebay::Store;
use std::{collections::HashSet, sync::Arc};

/// Makes `DataFrame::cache` give a [`CachedTable`] in a store, with the rows as they are at that
/// call. The cache is freed with the last `DataFrame`, view and query that uses it.
///
/// DataFusion gives a cache factory no way to wait, so the call blocks its task until the rows
/// have been read. On a multi-threaded runtime the other tasks go on meanwhile. If the read
/// seems to be waiting for its caller, because nothing at all has run for a while, the call returns
/// and the read finishes in the background.
#[derive(Debug)]
pub struct ForebayCache {
    store: Store,
}

impl ForebayCache {
    /// A factory that caches in `store`, to give to `SessionStateBuilder::with_cache_factory`.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }
}

impl CacheFactory for ForebayCache {
    fn create(&self, plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
        scan_of_cache(plan, |plan| Ok(Arc::new(CachedTable::snapshot(&self.store, plan, state)?)))
    }
}

/// Calls `cache` to make a table of the rows of `plan`. Returns a plan that reads that table, and
/// has the same column names as `plan`.
pub fn scan_of_cache(
    plan: LogicalPlan,
    cache: impl Fn(LogicalPlan) -> Result<Arc<dyn TableProvider>>,
) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    let scan =
        |plan| LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(cache(plan)?), None);
    let mut names = HashSet::new();
    if columns.iter().all(|column| names.insert(column.name())) {
        return scan(plan)?.build();
    }
    // A join's columns may differ only in their qualifiers, as `a.id` and `b.id` do, and a table's
    // columns have none. So store each under its full name, and restore it above the scan.
    let stored = columns.iter().map(|it| Expr::Column(it.clone()).alias(it.quoted_flat_name()));
    let restored = columns.iter().map(|it| {
        let stored = Expr::Column(Column::from_name(it.quoted_flat_name()));
        stored.alias_qualified(it.relation.clone(), it.name())
    });
    scan(LogicalPlanBuilder::from(plan).project(stored)?.build()?)?.project(restored)?.build()
}
