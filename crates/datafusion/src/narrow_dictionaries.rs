//! Keeps dictionaries with keys of 8 or 16 bits from overflowing within a query.
//!
//! pandas and others choose the narrowest key for each file. DataFusion's operators merge batches from several
//! files, and fail if those have more values together than the key can number. Almost every operator merges, so:
//!
//! 1. Each scan's narrow dictionaries are unpacked into their values, and the plan's types are worked out again.
//! 2. The result is packed into the types that the query declares, in batches that are small enough for them.
//!
//! This comes after the optimiser, so that what it pushes into a scan is what it would have pushed anyway.

use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batch_with_row_count, batches};
use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::{can_cast_types, cast, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{self, Expr, LogicalPlan, LogicalPlanBuilder, Union};
use datafusion::optimizer::{AnalyzerRule, analyzer::type_coercion::TypeCoercion};
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use futures::{TryStreamExt, stream};
use std::sync::Arc;

type PlannerRef = Arc<dyn QueryPlanner + Send + Sync>;

/// Plans with another planner, and with narrow dictionaries unpacked.
#[derive(Debug)]
pub struct UnpackingPlanner(pub PlannerRef);

impl UnpackingPlanner {
    async fn plan_unpacked(&self, query: &LogicalPlan, session: &dyn Session) -> Result<PlanRef> {
        let unpacked = query.clone().transform_up(unpack_scan).data()?;
        let unpacked = TypeCoercion::new().analyze(unpacked, session.config_options())?;
        let plan = self.0.create_physical_plan(&unpacked, session).await?;
        packed(plan, query.schema().inner())
    }
}

#[async_trait]
impl QueryPlanner for UnpackingPlanner {
    async fn create_physical_plan(
        &self,
        query: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<PlanRef> {
        // If it cannot be planned that way, as when a function takes only dictionaries, it runs as it was written.
        if should_unpack(query)?
            && let Ok(plan) = self.plan_unpacked(query, session).await
        {
            return Ok(plan);
        }
        self.0.create_physical_plan(query, session).await
    }
}

/// The type of the values, if this is a narrow dictionary that Arrow can unpack and pack. An ordered one would
/// lose its order that way.
fn values_if_narrow(field: &Field) -> Option<&DataType> {
    let data_type = field.data_type();
    let DataType::Dictionary(keys, values) = data_type else { return None };
    if field.dict_is_ordered() == Some(true) {
        return None;
    }
    let is_flat = values.is_primitive() || values.is_string() || values.is_binary();
    (keys.primitive_width()? <= 2 && is_flat && can_cast_types(values, data_type)).then_some(values)
}

fn should_unpack(query: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::*;
    let scans_narrow_keys = |node: &LogicalPlan| {
        let mut fields = node.schema().fields().iter();
        Ok(matches!(node, TableScan(_)) && fields.any(|it| values_if_narrow(it).is_some()))
    };
    let merges_batches = |node: &LogicalPlan| {
        Ok(!matches!(node, TableScan(_) | Projection(_) | SubqueryAlias(_) | Limit(_)))
    };
    let depends_on_types = |node: &LogicalPlan| {
        // These write to a table or a file, or have types that cannot be worked out again.
        let mut depends = matches!(
            node,
            Dml(_) | Copy(_) | Ddl(_) | Explain(_) | Analyze(_) | Extension(_) | RecursiveQuery(_)
        );
        node.apply_expressions(|expression| {
            depends |= expression.exists(|it| Ok(shows_a_type(it)))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(depends)
    };
    Ok(query.exists(scans_narrow_keys)?
        && query.exists(merges_batches)?
        && !query.exists(depends_on_types)?)
}

/// Whether it is `arrow_typeof` or one of its kin.
fn shows_a_type(expression: &Expr) -> bool {
    matches!(expression, Expr::ScalarFunction(call) if call.name().starts_with("arrow_"))
}

/// Puts casts above a scan, and brings any other node's schema up to date with its inputs.
fn unpack_scan(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let unpacked = match node {
        LogicalPlan::TableScan(_) => {
            let schema = node.schema().clone();
            let columns = schema.iter().map(|(table, field)| {
                let column = Expr::from((table, field));
                match values_if_narrow(field) {
                    Some(values) => logical_expr::cast(column, values.clone())
                        .alias_qualified(table.cloned(), field.name()),
                    None => column,
                }
            });
            LogicalPlanBuilder::from(node).project(columns)?.build()?
        }
        // It would keep its schema, since it has as many columns as before.
        LogicalPlan::Union(union) => {
            LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs)?)
        }
        other => other.recompute_schema()?,
    };
    Ok(Transformed::yes(unpacked))
}

/// The rows of `plan`, with the types of `declared`.
fn packed(plan: PlanRef, declared: &SchemaRef) -> Result<PlanRef> {
    let columns = declared.fields().iter().enumerate().map(|(index, field)| {
        let column = Arc::new(Column::new(plan.schema().field(index).name(), index));
        let expression = CastExpr::new_with_target_field(column, field.clone(), None);
        ProjectionExpr::new(Arc::new(expression), field.name())
    });
    let casts = ProjectionExec::try_new(Vec::from_iter(columns), plan)?;
    Ok(ReplacementExec::plan(Arc::new(casts), Box::new(Packing)))
}

/// Runs in place of a projection that only casts each column.
#[derive(Debug)]
struct Packing;

impl Replacement for Packing {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let input = task.execute_input()?;
        let schema = task.stock.schema();
        let own_schema = schema.clone();
        let pack = move |batch: RecordBatch| {
            let mut parts = Vec::new();
            let outcome = pack_in_parts(&batch, &own_schema, &mut parts);
            stream::iter(parts.into_iter().map(Ok).chain(outcome.err().map(Err)))
        };
        Ok(batches(schema, input.map_ok(pack).try_flatten()))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self)
    }
}

/// Halves the batch until each part has few enough values for its keys.
fn pack_in_parts(
    batch: &RecordBatch,
    schema: &SchemaRef,
    parts: &mut Vec<RecordBatch>,
) -> Result<()> {
    let rows = batch.num_rows();
    let columns = batch.columns().iter().zip(schema.fields());
    match columns.map(|(column, field)| cast(column, field.data_type())).collect() {
        Err(ArrowError::DictionaryKeyOverflowError) if rows > 1 => {
            // Copies, since a slice of a list would still have all the items cast.
            [0..rows / 2, rows / 2..rows].into_iter().try_for_each(|half| {
                let half = UInt64Array::from_iter_values(half.map(|row| row as u64));
                pack_in_parts(&take_record_batch(batch, &half)?, schema, parts)
            })
        }
        columns => {
            parts.push(batch_with_row_count(schema, columns?, rows)?);
            Ok(())
        }
    }
}
