//! One `DELETE` or `UPDATE`, as a table whose one row is the count.

use crate::cache::WriteThrough;
use crate::stand_in::PlanRef;
use crate::table::{ForebayTable, conform, count_schema, counted, exact, predicate, unblocked};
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

/// Its expressions name the table's columns without a qualifier.
#[derive(Debug)]
pub struct Statement {
    pub target: WriteThrough,
    pub conditions: Vec<Expr>,
    /// For an update, the new value of every column.
    pub values: Option<Vec<Expr>>,
}

#[async_trait]
impl TableProvider for Statement {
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
        let plan = self.target.clearing(self.plan(session)).await?;
        match projection.is_some_and(Vec::is_empty) {
            true => Ok(Arc::new(ProjectionExec::try_new([] as [ProjectionExpr; 0], plan)?)),
            false => Ok(plan),
        }
    }
}

impl Statement {
    async fn plan(&self, session: &dyn Session) -> Result<PlanRef> {
        let table = self.target.source();
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(table.schema().try_into()?))
            .with_config_options(session.config().options().clone())
            .with_query_execution_start_time(session.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let simplify = |all: &Vec<Expr>| {
            all.iter().map(|it| simplifier.simplify(it.clone())).collect::<Result<Vec<_>>>()
        };
        let (conditions, values) =
            (simplify(&self.conditions)?, self.values.as_ref().map(simplify).transpose()?);

        let Some(ours) = table.downcast_ref::<ForebayTable>() else {
            let Some(values) = values else { return table.delete_from(session, conditions).await };
            let named = Vec::from_iter(
                table.schema().fields().iter().map(|it| it.name().clone()).zip(values),
            );
            let changes = |(name, value): &(String, Expr)| {
                value.try_as_col().is_none_or(|it| it.name != *name)
            };
            return table
                .update(session, named.into_iter().filter(changes).collect(), conditions)
                .await;
        };
        let work = Arc::new(Work::new(session, &table.schema(), conditions, values)?);
        let table = ours.table().clone();
        counted(move || work.clone().run(table.clone()))
    }
}

struct Work {
    /// The conditions that the scan applies, and the columns that it returns.
    filter: Filter,
    columns: Vec<usize>,
    /// The other conditions, and an update's values, over those columns.
    rest: Arc<dyn PhysicalExpr>,
    values: Option<Vec<Arc<dyn PhysicalExpr>>>,
}

impl Work {
    fn new(
        session: &dyn Session,
        schema: &SchemaRef,
        conditions: Vec<Expr>,
        values: Option<Vec<Expr>>,
    ) -> Result<Self> {
        let (mut filters, mut rest) = (Vec::new(), Vec::new());
        for condition in conditions.into_iter().flat_map(split_conjunction_owned) {
            match predicate(schema, &condition).ok().and_then(|it| exact(schema, &it)) {
                Some(filter) => filters.push(filter),
                None => rest.push(condition),
            }
        }
        let rest = conjunction(rest).unwrap_or(lit(true));
        let used = rest.column_refs();
        let is_needed = |at: &usize| {
            values.is_some() || used.iter().any(|it| it.name == *schema.field(*at).name())
        };
        let columns: Vec<_> = (0..schema.fields().len()).filter(is_needed).collect();
        let names = DFSchema::try_from(schema.project(&columns)?)?;
        let physical = |expr| session.create_physical_expr(expr, &names);
        let values = values.map(|all| all.into_iter().map(physical).collect()).transpose()?;
        Ok(Self { filter: Filter::all(filters), columns, rest: physical(rest)?, values })
    }

    /// If this is dropped while it scans, nothing changes.
    async fn run(self: Arc<Self>, table: Table) -> Result<u64> {
        let awaited = Arc::new(());
        let is_awaited = Arc::downgrade(&awaited);
        let change = unblocked(move || {
            let scan = table.scan().columns(self.columns.clone()).filter(self.filter.clone());
            scan.edit(|batch, edit| match is_awaited.strong_count() {
                0 => Err(forebay::Error::external("the statement was cancelled")),
                _ => self.edit(table.schema(), batch, edit),
            })
        });
        change.await
    }

    fn edit(
        &self,
        schema: &SchemaRef,
        batch: &RecordBatch,
        edit: &mut Edit,
    ) -> forebay::Result<()> {
        let evaluate = || -> Result<(BooleanArray, Option<RecordBatch>)> {
            let chosen = self.rest.evaluate(batch)?.into_array(batch.num_rows())?;
            let chosen = cast(&chosen, &DataType::Boolean)?.as_boolean().clone();
            let Some(values) = self.values.as_ref().filter(|_| chosen.true_count() > 0) else {
                return Ok((chosen, None));
            };
            let old = filter_record_batch(batch, &chosen)?;
            let new = values.iter().map(|it| it.evaluate(&old)?.into_array(old.num_rows()));
            Ok((chosen, Some(conform(schema, &new.collect::<Result<Vec<_>>>()?, old.num_rows())?)))
        };
        let (chosen, new) = evaluate().map_err(forebay::Error::external)?;
        edit.delete(&chosen)?;
        new.map_or(Ok(()), |rows| edit.append(&rows))
    }
}
