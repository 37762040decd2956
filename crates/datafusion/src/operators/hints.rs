//! Which dynamic filters a scan may drop rows by.
//!
//! DataFusion offers a scan some that are not safe for that. It carries a filter down by its
//! columns' names, so where a name repeats, the filter can reach the wrong column. An aggregate's
//! filter also ignores those of its functions that it cannot express.

use crate::{stand_in::PlanRef, table::ScanExec};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{
    coop::CooperativeExec, filter::FilterExec, joins::HashJoinExec, projection::ProjectionExec,
    repartition::RepartitionExec, replace_children_if_necessary,
};
use std::{collections::HashSet, sync::Arc};

/// Lets each scan use the filters of the hash joins that it is plainly the probe side of.
/// `sound` are the ids of those that have come as far as `plan`.
pub fn trust(plan: PlanRef, sound: &[u64]) -> Result<PlanRef> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(if sound.is_empty() { plan } else { Arc::new(scan.trusting(sound)) });
    }
    let sound = if is_transparent(&plan) { sound } else { &[] };
    let children = plan.children().into_iter().enumerate().map(|(side, child)| {
        let mut sound = sound.to_vec();
        if side == 1 && plan.downcast_ref().is_some_and(has_plain_keys) {
            sound.extend(
                plan.dynamic_expressions_produced().iter().filter_map(|it| it.expression_id()),
            );
        }
        trust(child.clone(), if names_differ([child]) { &sound } else { &[] })
    });
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

/// A join works out the bounds of its keys only if a scan takes its filter. With bounds it fails on
/// a dictionary of integers, which it takes for dense integers, so only the usual keys are let in.
fn has_plain_keys(join: &HashJoinExec) -> bool {
    let schema = join.left().schema();
    join.on().iter().all(|(key, _)| match key.data_type(&schema) {
        Ok(DataType::Dictionary(_, values)) => values.is_string(),
        Ok(DataType::RunEndEncoded(..)) | Err(_) => false,
        Ok(other) => !other.is_nested(),
    })
}

fn is_transparent(plan: &PlanRef) -> bool {
    let is_known = plan.is::<HashJoinExec>()
        || plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>();
    is_known && plan.fetch().is_none() && names_differ(plan.children())
}

fn names_differ<'a>(plans: impl IntoIterator<Item = &'a PlanRef>) -> bool {
    let (schemas, mut seen) =
        (Vec::from_iter(plans.into_iter().map(|it| it.schema())), HashSet::new());
    schemas.iter().flat_map(|schema| schema.fields()).all(|field| seen.insert(field.name()))
}
