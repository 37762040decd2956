//! Putting a [`RemoteScanExec`] in the place of each scan of remote files, once the plan is finished.

use super::exec::RemoteScanExec;
use super::reader::ScanRequest;
use super::scope::{QueryFiles, is_remote};
use crate::replacement::PlanRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::{filter::FilterExec, sorts::sort::SortExec};

/// The settings of `node`, if it is DataFusion's scan of remote files.
pub fn remote_scan_of(node: &PlanRef) -> Option<&FileScanConfig> {
    let config: &FileScanConfig =
        node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()?;
    is_remote(config.object_store_url.as_ref()).then_some(config)
}

/// Changes nothing unless a query that has the cache is being planned.
pub fn cache_remote_scans(plan: PlanRef) -> Result<PlanRef> {
    let Some(query) = QueryFiles::in_planning().filter(|query| query.is_cached) else {
        return Ok(plan);
    };
    let mut top_k_filters = Vec::new();
    let replace = |node: PlanRef| {
        if node.is::<SortExec>() {
            let filters = node.dynamic_expressions_produced();
            top_k_filters.extend(filters.iter().filter_map(|filter| filter.expression_id()));
        }
        let filter = node.downcast_ref::<FilterExec>();
        let config = remote_scan_of(filter.map_or(&node, FilterExec::input));
        let Some(config) = config.filter(|config| filter.is_none() || can_filter_first(config))
        else {
            return Ok(Transformed::no(node));
        };
        let is_top_k_filter = |id| top_k_filters.contains(&id);
        let feeds_top_k = match config.file_source.filter() {
            Some(predicate) => {
                predicate.exists(|it| Ok(it.expression_id().is_some_and(is_top_k_filter)))?
            }
            None => false,
        };
        let request = ScanRequest {
            config: config.clone(),
            filter: filter.cloned(),
            query: query.clone(),
            safe_filter_ids: Vec::new(),
            feeds_top_k,
        };
        Ok(Transformed::new(RemoteScanExec::plan(node, request), true, TreeNodeRecursion::Jump))
    };
    plan.transform_down(replace).data()
}

/// Whether a filter above the scan could as well come before its projection and its limit.
fn can_filter_first(config: &FileScanConfig) -> bool {
    let projection = config.file_source.projection();
    config.limit.is_none()
        && projection.is_some_and(|it| !it.iter().any(|it| is_volatile(&it.expr)))
}
