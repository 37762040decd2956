//! Has fewer of a plan's partitions read Parquet files, if they read very many columns.

use crate::parquet_readers::ParquetScan;
use crate::replacement::PlanRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use std::sync::Arc;

pub fn with_readers_within(limit: usize, plan: PlanRef) -> Result<PlanRef> {
    let change = |node: PlanRef| {
        let fewer = node.downcast_ref().and_then(|scan| with_fewer_readers(scan, limit));
        Ok(fewer.map_or(Transformed::no(node), Transformed::yes))
    };
    plan.transform_up(change).data()
}

/// The same scan with as many partitions, of which only the first have files.
fn with_fewer_readers(scan: &DataSourceExec, limit: usize) -> Option<PlanRef> {
    let parquet = ParquetScan::of(scan)?;
    let config = parquet.config;
    let readers = parquet.fitting_readers(limit);
    // The plan may rely on each partition's order, even where `preserve_order` is off, as it is below a merge with a limit.
    let is_ordered = config.preserve_order || !config.output_ordering.is_empty();
    let are_files_bound = is_ordered || config.output_partitioning.is_some();
    if are_files_bound || config.file_groups.len() <= readers {
        return None;
    }

    let mut groups = vec![FileGroup::default(); config.file_groups.len()];
    for (index, group) in config.file_groups.iter().enumerate() {
        group.iter().for_each(|file| groups[index % readers].push(file.clone()));
    }
    // Without an order to preserve, the idle partitions would take files from the others.
    let config = FileScanConfigBuilder::from(config.clone())
        .with_file_groups(groups)
        .with_preserve_order(true);
    Some(Arc::new(scan.clone().with_data_source(Arc::new(config.build()))))
}
