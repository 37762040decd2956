//! Reading past the caches, for queries that ask where a row is in its file.

use super::CachedTable;
use super::provider::narrowed;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;

/// The functions that only a scan of files can work out.
const FILE_FUNCTIONS: [&str; 2] = ["file_row_index", "input_file_name"];

/// Whether a plan calls one of the functions that a cache has no answer to.
pub fn asks_about_files(plan: &LogicalPlan) -> Result<bool> {
    let is_file_function = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(call) if FILE_FUNCTIONS.contains(&call.name())))
    };
    let search = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| match expr.exists(is_file_function)? {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        })
    })?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// Has a query that [asks about files](asks_about_files) read the tables behind its caches.
#[derive(Debug)]
pub struct BypassCaches;

impl AnalyzerRule for BypassCaches {
    fn name(&self) -> &str {
        "forebay_bypass_caches"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !asks_about_files(&plan)? {
            return Ok(plan);
        }
        plan.transform_down_with_subqueries(scan_the_source).data()
    }
}

fn scan_the_source(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &plan
        && let Ok(table) = source_as_provider(&scan.source)
        && let Some(source) = table.downcast_ref().and_then(CachedTable::source)
    {
        let source = provider_as_source(source.clone());
        let whole = LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()?;
        // The scans of a prepared statement have been through the optimiser already.
        return narrowed(&whole, scan.projection.as_ref(), &scan.filters, scan.fetch)
            .map(Transformed::yes);
    }
    Ok(Transformed::no(plan))
}
