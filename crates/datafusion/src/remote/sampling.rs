//! Estimating how many of a remote table's rows pass a filter on text, from its first rows, if those are cached.
//!
//! A declared cache does the same, for the reasons in `table::selectivity`. Here the filter is DataFusion's own node, so
//! the estimate is made before the planning, and [`SampledFilters`] gives it to that node before joins are ordered.

use super::file_request::parquet_source;
use super::rule::remote_scan_of;
use super::scope::{QueryFiles, Scope, is_remote};
use crate::replacement::PlanRef;
use crate::table::{
    SAMPLE_ROWS, exact_filter_of_columns, physical_predicate, share_passing, tests_text,
};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{listing::ListingTable, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use futures::TryStreamExt;
use std::{collections::BTreeSet, sync::Arc};

/// Samples the filters of the query that is being planned, if it has a join that could gain by that.
pub async fn sample_filters(plan: &LogicalPlan, session: &dyn Session) -> Result<()> {
    let Some(query) = QueryFiles::in_planning().filter(|query| query.is_cached) else {
        return Ok(());
    };
    let (mut filters, mut has_join) = (Vec::new(), false);
    plan.apply_with_subqueries(|node| {
        has_join |= matches!(node, LogicalPlan::Join(_));
        if let LogicalPlan::Filter(filter) = node {
            filters.push(filter.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    for filter in filters.iter().filter(|_| has_join) {
        if let Some(share) = sample(filter, &query, session).await
            && let Ok(predicate) =
                physical_predicate(filter.input.schema().inner(), &filter.predicate)
        {
            query.sampled_shares.lock().insert(predicate, share);
        }
    }
    Ok(())
}

/// The share of the first rows that pass those of the filter's conditions that are plain comparisons.
async fn sample(filter: &Filter, query: &Arc<QueryFiles>, session: &dyn Session) -> Option<f64> {
    let LogicalPlan::TableScan(scan) = &*filter.input else { return None };
    let table = source_as_provider(&scan.source).ok()?;
    table
        .downcast_ref::<ListingTable>()?
        .table_paths()
        .first()
        .filter(|url| is_remote(url.as_ref()))?;
    let schema = table.schema();
    let is_plain = |it: &&Expr| {
        physical_predicate(&schema, it)
            .is_ok_and(|it| exact_filter_of_columns(&schema, &it).is_some())
    };
    let conditions = split_conjunction(&filter.predicate).into_iter().filter(is_plain).cloned();
    let conditions = conjunction(conditions).filter(|it| tests_text(it, &schema))?;
    let columns = conditions.column_refs().into_iter().map(|it| schema.index_of(it.name()).ok());
    let columns = Vec::from_iter(columns.collect::<Option<BTreeSet<_>>>()?);

    let plan = table.scan(session, Some(&columns), &scan.filters, Some(SAMPLE_ROWS)).await.ok()?;
    parquet_source(remote_scan_of(&plan)?)?;
    let mut rows = Scope::Sampling(query.clone()).stream(plan.execute(0, session.task_ctx()).ok()?);
    share_passing(&conditions, &rows.try_next().await.ok()??)
}

/// The rule that gives filters on remote files their sampled estimates. It must come before joins are ordered.
#[derive(Debug)]
pub struct SampledFilters;

impl PhysicalOptimizerRule for SampledFilters {
    fn optimize(&self, plan: PlanRef, _: &ConfigOptions) -> Result<PlanRef> {
        let Some(query) = QueryFiles::in_planning() else { return Ok(plan) };
        let estimate = |node: PlanRef| {
            if let Some(filter) = node.downcast_ref::<FilterExec>()
                && remote_scan_of(filter.input()).is_some()
                && let Some(share) = query.sampled_shares.lock().get(filter.predicate())
            {
                let percent = (share * 100.).ceil() as u8;
                return Ok(Transformed::yes(Arc::new(
                    filter.clone().with_default_selectivity(percent)?,
                ) as _));
            }
            Ok(Transformed::no(node))
        };
        plan.transform_up(estimate).data()
    }

    fn name(&self) -> &str {
        "forebay_sampled_filters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
