//! The analyser rule that takes over writes, before the optimiser loses part of their meaning.
//!
//! - A `DELETE` or an `UPDATE` of a Forebay table or a cached table becomes a scan of a
//!   [`ChangeStatement`], which holds its conditions and new values.
//! - Any other write keeps its plan. If it makes caches stale, its target is wrapped in a
//!   [`WriteThrough`] that clears them.

use super::statement::ChangeStatement;
use crate::cache::{CacheRegistry, CachedTable, WriteThrough};
use crate::table::ForebayTable;
use datafusion::common::not_impl_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, Projection, WriteOp, lit,
};
use datafusion::optimizer::AnalyzerRule;
use std::sync::Arc;

/// Lets `DELETE` and `UPDATE` change a [`ForebayTable`]. It goes last among the analyser's rules.
///
/// Without it they are refused. DataFusion gives a table only the conditions that are left in the
/// optimised plan, so `WHERE false`, a subquery or a `LIMIT` would all mean every row. The source of
/// a [`CachedTable`] gets its conditions from this rule too.
///
/// As [`with_forebay`](crate::SessionExt::with_forebay) installs it, it also has every write to a
/// table clear the session's caches of views that read that table.
#[derive(Debug, Default)]
pub struct ForebayChanges {
    caches: Arc<CacheRegistry>,
}

impl ForebayChanges {
    /// A rule that also makes each write clear those of `caches` that read its table.
    pub(crate) fn with_caches(caches: Arc<CacheRegistry>) -> Self {
        Self { caches }
    }

    fn rewrite(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Dml(dml) = &plan else { return Ok(Transformed::no(plan)) };
        let Ok(table) = source_as_provider(&dml.target) else { return Ok(Transformed::no(plan)) };
        let is_ours = table.is::<ForebayTable>() || table.is::<CachedTable>();
        let target = WriteThrough::to(table).also_clearing_readers_in(&self.caches);

        if is_ours && matches!(dml.op, WriteOp::Delete | WriteOp::Update) {
            let statement = read_statement(dml, target)?;
            // This is a `PREPARE`. Leave its parameters where `EXECUTE` can fill them in, after
            // which the plan comes through this rule again.
            if !plan.get_parameter_names()?.is_empty() {
                return Ok(Transformed::no(plan));
            }
            let source = provider_as_source(Arc::new(statement));
            return LogicalPlanBuilder::scan("change", source, None)?.build().map(Transformed::yes);
        }
        if !target.clears_anything() {
            return Ok(Transformed::no(plan));
        }
        let target = provider_as_source(Arc::new(target));
        Ok(Transformed::yes(LogicalPlan::Dml(DmlStatement { target, ..dml.clone() })))
    }
}

impl AnalyzerRule for ForebayChanges {
    fn name(&self) -> &str {
        "forebay_changes"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_down(|plan| self.rewrite(plan)).data()
    }
}

/// Extracts the conditions and new values of a `DELETE` or an `UPDATE`. Fails if its plan has
/// anything else that chooses rows, such as a join, a subquery or a limit.
fn read_statement(dml: &DmlStatement, target: WriteThrough) -> Result<ChangeStatement> {
    let refuse = || {
        not_impl_err!(
            "a Forebay table or a cached table takes no {} with a subquery, a join or a limit",
            dml.op.name().to_uppercase()
        )
    };
    // The plan of an update has a projection on top, with the new value of every column.
    let (mut values, mut node) = match (&dml.op, &*dml.input) {
        (WriteOp::Update, LogicalPlan::Projection(top)) => (Some(top.expr.clone()), &*top.input),
        (WriteOp::Update, _) => return refuse(),
        (_, input) => (None, input),
    };
    // Walk down to the table's scan, and collect the conditions on the way.
    let mut conditions = Vec::new();
    loop {
        node = match node {
            LogicalPlan::Filter(filter) => {
                conditions.push(filter.predicate.clone());
                &filter.input
            }
            // The optimiser has already run on a prepared statement, and may have moved common
            // subexpressions into a projection.
            LogicalPlan::Projection(projection) => {
                for expr in conditions.iter_mut().chain(values.iter_mut().flatten()) {
                    *expr = inline_projection(expr.clone(), projection)?;
                }
                &projection.input
            }
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                break conditions.extend(scan.filters.clone());
            }
            // The optimiser has found that no row can match.
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => {
                break conditions.push(lit(false));
            }
            _ => return refuse(),
        };
    }
    for expr in conditions.iter().chain(values.iter().flatten()) {
        let is_subquery = |it: &Expr| {
            Ok(matches!(
                it,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
            ))
        };
        if expr.exists(is_subquery)? {
            return refuse();
        }
    }
    let unqualified = |all: Vec<Expr>| {
        all.into_iter().map(|it| unnormalize_col(it.unalias_nested().data)).collect()
    };
    Ok(ChangeStatement {
        target,
        conditions: unqualified(conditions),
        values: values.map(unqualified),
    })
}

/// Rewrites an expression over a projection's output as one over its input.
fn inline_projection(expr: Expr, projection: &Projection) -> Result<Expr> {
    let inline = |it: Expr| {
        let index = it
            .try_as_col()
            .and_then(|it| projection.schema.index_of_column_by_name(None, &it.name));
        Ok(index
            .map_or(Transformed::no(it), |index| Transformed::yes(projection.expr[index].clone())))
    };
    expr.transform_up(inline).data()
}
