//! Keeps a join partitioned if its rows are then grouped by the key of a whole table, as in "orders for each customer".
//!
//! A session shares larger build sides than DataFusion would, which spares an exchange and hands their keys to a scan.
//! Here neither pays: a whole table's keys drop few rows, and the grouping needs that very exchange. With a shared
//! build side, every partition would first make a group for every key.

use crate::replacement::PlanRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, stats::Precision};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, expressions::Column};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext, replace_children_if_necessary};
use datafusion::physical_plan::{aggregates::AggregateExec, projection::ProjectionExec};
use std::sync::Arc;

/// A physical optimiser rule, which must run before DataFusion's `JoinSelection`.
#[derive(Debug)]
pub struct GroupedJoins;

impl PhysicalOptimizerRule for GroupedJoins {
    fn optimize(&self, plan: PlanRef, config: &ConfigOptions) -> Result<PlanRef> {
        let least_rows = config.optimizer.hash_join_single_partition_threshold_rows;
        let change = |node: PlanRef| {
            let grouping = node.downcast_ref::<AggregateExec>();
            let Some(grouping) = grouping.filter(|it| it.group_expr().is_single()) else {
                return Ok(Transformed::no(node));
            };
            let [(key, _)] = grouping.group_expr().expr() else { return Ok(Transformed::no(node)) };
            match partitioned_by(key, grouping.input(), least_rows)? {
                Some(input) => {
                    replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
                }
                None => Ok(Transformed::no(node)),
            }
        };
        plan.transform_up(change).data()
    }

    fn name(&self) -> &str {
        "forebay_grouped_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The same plan with a partitioned join, if it is such a join, perhaps below projections, and `key` is its key.
fn partitioned_by(
    key: &Arc<dyn PhysicalExpr>,
    plan: &PlanRef,
    least_rows: usize,
) -> Result<Option<PlanRef>> {
    let Some(column) = index_of(key) else { return Ok(None) };
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let input =
            partitioned_by(&projection.expr()[column].expr, projection.input(), least_rows)?;
        return input.map(|it| replace_children_if_necessary(plan.clone(), vec![it])).transpose();
    }
    let join = plan.downcast_ref::<HashJoinExec>();
    let Some(join) = join.filter(|it| *it.partition_mode() == PartitionMode::Auto) else {
        return Ok(None);
    };
    let Some([keyed, other]) = sides_by_key(join, column) else { return Ok(None) };
    // A count is no longer exact once a filter or a join has dropped rows.
    let Precision::Exact(keys) = rows_of(keyed)? else { return Ok(None) };
    let is_build_side = rows_of(other)?.get_value().is_some_and(|&rows| keys <= rows);
    let partitioned =
        || join.builder().with_partition_mode(PartitionMode::Partitioned).build_exec();
    (is_build_side && keys >= least_rows).then(partitioned).transpose()
}

/// The input whose key is this column of the join's output, and then the other. `None` if the join may put nulls there.
fn sides_by_key(join: &HashJoinExec, column: usize) -> Option<[&PlanRef; 2]> {
    let [(left_key, right_key)] = join.on() else { return None };
    let column = join.projection.as_ref().map_or(column, |kept| kept[column]);
    let in_right = column.checked_sub(join.left().schema().fields().len());
    match (join.join_type(), in_right) {
        (JoinType::Inner | JoinType::Left, None) => {
            (index_of(left_key) == Some(column)).then_some([join.left(), join.right()])
        }
        (JoinType::Inner | JoinType::Right, Some(column)) => {
            (index_of(right_key) == Some(column)).then_some([join.right(), join.left()])
        }
        _ => None,
    }
}

fn index_of(expression: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    expression.downcast_ref().map(Column::index)
}

fn rows_of(plan: &PlanRef) -> Result<Precision<usize>> {
    Ok(StatisticsContext::new().compute(&**plan, &StatisticsArgs::new())?.num_rows)
}
