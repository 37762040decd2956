//! Taking a statement's meaning from its plan, before the optimiser loses some of it.

use super::statement::Statement;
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
    pub(crate) fn clearing(caches: Arc<CacheRegistry>) -> Self {
        Self { caches }
    }

    fn rewrite(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Dml(dml) = &plan else { return Ok(Transformed::no(plan)) };
        let Ok(table) = source_as_provider(&dml.target) else { return Ok(Transformed::no(plan)) };
        let is_ours = table.is::<ForebayTable>() || table.is::<CachedTable>();
        let target = WriteThrough::to(table).also_clearing_readers_in(&self.caches);

        if is_ours && matches!(dml.op, WriteOp::Delete | WriteOp::Update) {
            let statement = statement(dml, target)?;
            // A prepared statement comes here again, with its values.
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

/// The conditions and values of a `DELETE` or an `UPDATE`. Fails if they are not all that it means.
fn statement(dml: &DmlStatement, target: WriteThrough) -> Result<Statement> {
    let refuse = || {
        not_impl_err!(
            "a Forebay table or a cached table takes no {} with a subquery, a join or a limit",
            dml.op.name().to_uppercase()
        )
    };
    let (mut values, mut rest) = match (&dml.op, &*dml.input) {
        (WriteOp::Update, LogicalPlan::Projection(top)) => (Some(top.expr.clone()), &*top.input),
        (WriteOp::Update, _) => return refuse(),
        (_, input) => (None, input),
    };
    let mut conditions = Vec::new();
    loop {
        rest = match rest {
            LogicalPlan::Filter(filter) => {
                conditions.push(filter.predicate.clone());
                &filter.input
            }
            // The optimiser has seen a prepared statement, and named its common expressions.
            LogicalPlan::Projection(named) => {
                for expr in conditions.iter_mut().chain(values.iter_mut().flatten()) {
                    *expr = inlined(expr.clone(), named)?;
                }
                &named.input
            }
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                break conditions.extend(scan.filters.clone());
            }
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
    let plain = |all: Vec<Expr>| {
        all.into_iter().map(|it| unnormalize_col(it.unalias_nested().data)).collect()
    };
    Ok(Statement { target, conditions: plain(conditions), values: values.map(plain) })
}

/// The same expression, over the projection's input.
fn inlined(expr: Expr, named: &Projection) -> Result<Expr> {
    let inline = |it: Expr| {
        let at =
            it.try_as_col().and_then(|it| named.schema.index_of_column_by_name(None, &it.name));
        Ok(at.map_or(Transformed::no(it), |at| Transformed::yes(named.expr[at].clone())))
    };
    expr.transform_up(inline).data()
}
