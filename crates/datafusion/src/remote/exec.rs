//! The plan node that scans remote files through the cache.
//!
//! It stands for DataFusion's scan, and for the filter above that if there is one, so that rows can be dropped before
//! they are decoded. It has their properties and statistics, and the scan's metrics.

use super::reader::{FileQueue, FileReader, ScanRequest};
use crate::replacement::PlanRef;
use crate::streams::{BatchStream, batches, coalesced};
use datafusion::common::{Statistics, tree_node::TreeNodeRecursion};
use datafusion::datasource::source::DataSource;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs, StatisticsContext,
    apply_expression_roots, coop::make_cooperative,
};
use futures::TryStreamExt;
use parking_lot::Mutex;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// Scans remote files through their cache.
#[derive(Debug)]
pub struct RemoteScanExec {
    /// The top one of the nodes that it stands for.
    planned: PlanRef,
    request: Arc<ScanRequest>,
    /// The files of a run whose partitions may take each other's work.
    shared_files: OnceLock<Option<FileQueue>>,
}

impl RemoteScanExec {
    pub(super) fn plan(planned: PlanRef, request: ScanRequest) -> PlanRef {
        Arc::new(Self { planned, request: Arc::new(request), shared_files: OnceLock::new() })
    }

    /// Returns the same scan, which may drop the rows that fail the dynamic filters with these ids.
    pub fn with_dynamic_filters_enabled(&self, ids: &[u64]) -> PlanRef {
        let request =
            ScanRequest { safe_filter_ids: ids.to_vec(), ..ScanRequest::clone(&self.request) };
        Self::plan(self.planned.clone(), request)
    }

    /// The top one of DataFusion's nodes that it stands for.
    pub(crate) fn planned(&self) -> &PlanRef {
        &self.planned
    }

    /// Whether it stands for a filter too.
    pub fn has_filter(&self) -> bool {
        self.request.filter.is_some()
    }

    /// Whether its files are few for their size, so that a join's long list of keys repays being prepared for each.
    pub(crate) fn takes_long_lists(&self) -> bool {
        const FILES_OF_ANY_SIZE: u64 = 4;
        const BYTES_PER_FURTHER_FILE: u64 = 16 << 20;

        let files = self.request.config.file_groups.iter().flat_map(|group| group.iter());
        let (count, bytes) =
            files.fold((0, 0), |(count, bytes), file| (count + 1, bytes + file.effective_size()));
        count <= FILES_OF_ANY_SIZE + bytes / BYTES_PER_FURTHER_FILE
    }

    fn files_of(&self, partition: usize, context: &TaskContext) -> FileQueue {
        let config = &self.request.config;
        let shared = self.shared_files.get_or_init(|| {
            // DataFusion's own queue is private, and says only that there may be one.
            config.create_sibling_state(context.session_config().options())?;
            let all = config.file_groups.iter().flat_map(|group| group.iter().cloned());
            Some(Arc::new(Mutex::new(config.file_source.reorder_files(all.collect()).into())))
        });
        let own = || Arc::new(Mutex::new(config.file_groups[partition].iter().cloned().collect()));
        shared.clone().unwrap_or_else(own)
    }
}

impl DisplayAs for RemoteScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let is_tree = format == DisplayFormatType::TreeRender;
        if !is_tree {
            write!(f, "{}: ", self.name())?;
        }
        if let Some(filter) = &self.request.filter {
            write!(f, "filter={}{}", filter.predicate(), if is_tree { "\n" } else { ", " })?;
        }
        DataSource::fmt_as(&self.request.config, format, f)
    }
}

impl ExecutionPlan for RemoteScanExec {
    fn name(&self) -> &str {
        "ForebayRemoteScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.planned.properties()
    }

    fn children(&self) -> Vec<&PlanRef> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PlanRef>) -> Result<PlanRef> {
        Ok(self)
    }

    /// A dynamic filter describes one run of its join, and is wrong for the next.
    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        Ok(self.with_dynamic_filters_enabled(&[]))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let filter = self.request.filter.iter().map(|filter| filter.predicate());
        apply_expression_roots(filter, visit)?
            .visit_sibling(|| self.request.config.apply_expressions(visit))
    }

    fn fetch(&self) -> Option<usize> {
        self.planned.fetch()
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(&*self.planned, args)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        let files = self.files_of(partition, &context);
        let reader = FileReader::new(self.request.clone(), self.schema(), partition, &context)?;
        let batch_rows = reader.batch_rows;
        let mut rows = make_cooperative(reader.read(files));
        if self.has_filter() || self.fetch().is_some() {
            rows = coalesced(rows, batch_rows, self.fetch());
        }
        let baseline = BaselineMetrics::new(self.request.config.file_source.metrics(), partition);
        Ok(batches(
            self.schema(),
            rows.inspect_ok(move |batch| baseline.record_output(batch.num_rows())),
        ))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.request.config.file_source.metrics().clone_inner())
    }
}
