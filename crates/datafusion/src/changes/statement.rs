//! Runs one `DELETE` or `UPDATE`.
//!
//! The statement poses as a table whose only row is the number of rows changed, since a table's
//! `scan` is a hook that DataFusion's planner calls without an extension planner. If the target is
//! a cached table, the statement goes to the table behind it. If it is a Forebay table:
//!
//! 1. The conditions that Forebay's scan can apply become its filter.
//! 2. The scan runs as one edit of the table, on a thread that may block. For each batch,
//!    DataFusion evaluates the other conditions, and the rows that pass are deleted.
//! 3. An update also appends those rows with their new values.
//!
//! The edit takes effect whole when the scan ends, or not at all.

use crate::cache::WriteThrough;
use crate::replacement::PlanRef;
use crate::table::{
    ForebayTable, cast_to_schema, change_plan, count_schema, exact_filter, physical_predicate,
    run_blocking,
};
use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, TableType, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use forebay::{Edit, Filter, Table};
use std::sync::Arc;

/// A `DELETE` or an `UPDATE`. Its expressions name the table's columns without a qualifier.
#[derive(Debug)]
pub struct ChangeStatement {
    pub target: WriteThrough,
    /// A row is changed if it meets all of these.
    pub conditions: Vec<Expr>,
    /// For an update, the new value of every column.
    pub values: Option<Vec<Expr>>,
}

#[async_trait]
impl TableProvider for ChangeStatement {
    fn schema(&self) -> SchemaRef {
        count_schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<PlanRef> {
        let plan = self.target.plan_and_clear(self.plan(session)).await?;
        // A query such as `count(*)` over the result asks for no columns.
        match projection.is_some_and(Vec::is_empty) {
            true => Ok(Arc::new(ProjectionExec::try_new([] as [ProjectionExpr; 0], plan)?)),
            false => Ok(plan),
        }
    }
}

impl ChangeStatement {
    /// Plans the write itself, without the clearing of caches.
    async fn plan(&self, session: &dyn Session) -> Result<PlanRef> {
        let table = self.target.source();
        // The optimiser never sees these expressions, and some functions, such as `now()`, can be
        // evaluated only once they have been simplified.
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(table.schema().try_into()?))
            .with_config_options(session.config().options().clone())
            .with_query_execution_start_time(session.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let simplify = |all: &Vec<Expr>| {
            all.iter().map(|it| simplifier.simplify(it.clone())).collect::<Result<Vec<_>>>()
        };
        let conditions = simplify(&self.conditions)?;
        let values = self.values.as_ref().map(simplify).transpose()?;

        let Some(ours) = table.downcast_ref::<ForebayTable>() else {
            let Some(values) = values else { return table.delete_from(session, conditions).await };
            let schema = table.schema();
            let names = schema.fields().iter().map(|field| field.name().clone());
            // `TableProvider::update` expects only the columns that are assigned something new.
            let is_assignment = |(name, value): &(String, Expr)| {
                value.try_as_col().is_none_or(|it| it.name != *name)
            };
            let assignments = names.zip(values).filter(is_assignment).collect();
            return table.update(session, assignments, conditions).await;
        };
        let table_edit = Arc::new(TableEdit::new(session, &table.schema(), conditions, values)?);
        let table = ours.table().clone();
        change_plan(move || table_edit.clone().run(table.clone()))
    }
}

/// A statement, compiled for a Forebay table.
struct TableEdit {
    /// The conditions that the scan applies itself.
    filter: Filter,
    /// The columns that the scan returns: all for an update, and otherwise those of `residual`.
    columns: Vec<usize>,
    /// The other conditions, over those columns.
    residual: Arc<dyn PhysicalExpr>,
    /// For an update, the new value of every column.
    values: Option<Vec<Arc<dyn PhysicalExpr>>>,
}

impl TableEdit {
    fn new(
        session: &dyn Session,
        schema: &SchemaRef,
        conditions: Vec<Expr>,
        values: Option<Vec<Expr>>,
    ) -> Result<Self> {
        let mut filters = Vec::new();
        let mut residual = Vec::new();
        for condition in conditions.into_iter().flat_map(split_conjunction_owned) {
            let predicate = physical_predicate(schema, &condition).ok();
            match predicate.and_then(|predicate| exact_filter(schema, &predicate)) {
                Some(filter) => filters.push(filter),
                None => residual.push(condition),
            }
        }
        let residual = conjunction(residual).unwrap_or(lit(true));
        let used = residual.column_refs();
        let is_needed = |index: &usize| {
            values.is_some() || used.iter().any(|it| it.name == *schema.field(*index).name())
        };
        let columns: Vec<_> = (0..schema.fields().len()).filter(is_needed).collect();
        let names = DFSchema::try_from(schema.project(&columns)?)?;
        let physical = |expr| session.create_physical_expr(expr, &names);
        let values = values.map(|all| all.into_iter().map(physical).collect()).transpose()?;
        Ok(Self { filter: Filter::all(filters), columns, residual: physical(residual)?, values })
    }

    /// Makes the change, and returns the number of rows changed. If this future is dropped while
    /// the scan still has batches to give, nothing changes.
    async fn run(self: Arc<Self>, table: Table) -> Result<u64> {
        // A blocking task cannot be cancelled. So it checks before each batch that this future,
        // which owns `awaited`, still exists.
        let awaited = Arc::new(());
        let is_awaited = Arc::downgrade(&awaited);
        let change = run_blocking(move || {
            let scan = table.scan().columns(self.columns.clone()).filter(self.filter.clone());
            scan.edit(|batch, edit| match is_awaited.strong_count() {
                0 => Err(forebay::Error::external("the statement was cancelled")),
                _ => self.edit_batch(table.schema(), batch, edit),
            })
        });
        change.await
    }

    /// Deletes the rows of `batch` that meet the residual condition. An update appends their new
    /// versions.
    fn edit_batch(
        &self,
        schema: &SchemaRef,
        batch: &RecordBatch,
        edit: &mut Edit,
    ) -> forebay::Result<()> {
        let evaluate = || -> Result<(BooleanArray, Option<RecordBatch>)> {
            let chosen = self.residual.evaluate(batch)?.into_array(batch.num_rows())?;
            let chosen = cast(&chosen, &DataType::Boolean)?.as_boolean().clone();
            let Some(values) = self.values.as_ref().filter(|_| chosen.true_count() > 0) else {
                return Ok((chosen, None));
            };
            let old = filter_record_batch(batch, &chosen)?;
            let new = values.iter().map(|it| it.evaluate(&old)?.into_array(old.num_rows()));
            let new = cast_to_schema(schema, &new.collect::<Result<Vec<_>>>()?, old.num_rows())?;
            Ok((chosen, Some(new)))
        };
        let (chosen, new) = evaluate().map_err(forebay::Error::external)?;
        edit.delete(&chosen)?;
        new.map_or(Ok(()), |rows| edit.append(&rows))
    }
}
