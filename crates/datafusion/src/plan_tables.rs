//! Finding the tables that a logical plan reads.

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use std::sync::Arc;

/// Given a table that is a cache, returns the plan that fills it.
pub type PlanBehind = fn(&dyn TableProvider) -> Option<Arc<LogicalPlan>>;

/// The tables that `plan` reads, directly or through views and caches, with repeats.
pub fn tables_read(plan: &LogicalPlan, plan_behind: PlanBehind) -> Vec<Arc<dyn TableProvider>> {
    let mut tables = Vec::new();
    let search = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
        {
            for behind in [table.get_logical_plan().as_deref(), plan_behind(&*table).as_deref()]
                .into_iter()
                .flatten()
            {
                tables.extend(tables_read(behind, plan_behind));
            }
            tables.push(table);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    search.expect("the visitor never fails");
    tables
}

/// Whether `table` is among those that `plan` reads, directly or through views and caches.
pub fn reads_table(
    plan: &LogicalPlan,
    table: &Arc<dyn TableProvider>,
    plan_behind: PlanBehind,
) -> bool {
    tables_read(plan, plan_behind).iter().any(|read| Arc::ptr_eq(read, table))
}
