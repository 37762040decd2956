//! Makes a query read past the caches if it asks which file a row came from.
//!
//! `input_file_name()` and `file_row_index()` are answered by a scan of files, and a cache keeps
//! neither. So an analyser rule replaces each cached table in such a query with the table behind
//! it.

use super::CachedTable;
use super::provider::apply_scan_arguments;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;

/// The names of the functions that only a scan of files can evaluate.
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

/// The rule that makes a query that [asks about files](asks_about_files) skip its caches.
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

/// Replaces a scan of a cached table with the same scan of the table behind it.
fn scan_the_source(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::TableScan(scan) = &plan
        && let Ok(table) = source_as_provider(&scan.source)
        && let Some(source) = table.downcast_ref().and_then(CachedTable::source)
    {
        let source = provider_as_source(source.clone());
        let whole = LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()?;
        // A prepared statement has been optimised already, so its scan may have a projection,
        // filters and a limit to keep.
        return apply_scan_arguments(&whole, scan.projection.as_ref(), &scan.filters, scan.fetch)
            .map(Transformed::yes);
    }
    Ok(Transformed::no(plan))
}
