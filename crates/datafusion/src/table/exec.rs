//! The plan node that scans a table.

use super::filter;
use super::snapshot::{TableSnapshot, with_total_bytes};
use crate::error::failure;
use crate::stand_in::PlanRef;
use crate::streams::{BatchStream, batches, leaf_properties};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Statistics, tree_node::TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs, StatisticsContext,
    apply_expression_roots,
    coop::make_cooperative,
    filter::{FilterExec, FilterExecBuilder},
};
use forebay::{ErrorKind, Filter, ScanCounters};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt};
use std::{fmt, sync::Arc};

/// Where a scan gets its partitions.
pub trait SnapshotSource: fmt::Debug + Send + Sync {
    /// Must give every task of a scan the same.
    fn snapshot(
        &self,
        context: &Arc<TaskContext>,
    ) -> BoxFuture<'static, Result<Arc<TableSnapshot>>>;

    /// Called when a scan finds part of `snapshot` damaged or lost on disk.
    fn discard_unreadable(&self, _snapshot: &Arc<TableSnapshot>) {}
}

impl SnapshotSource for Arc<TableSnapshot> {
    fn snapshot(&self, _: &Arc<TaskContext>) -> BoxFuture<'static, Result<Arc<TableSnapshot>>> {
        future::ok(self.clone()).boxed()
    }
}

/// Of `n` tasks, each reads every `n`th partition of the table.
#[derive(Clone, Debug)]
pub struct ScanExec {
    origin: Arc<dyn SnapshotSource>,
    table_schema: SchemaRef,
    columns: Vec<usize>,
    filters: Vec<(Arc<dyn PhysicalExpr>, Filter)>,
    /// Dynamic filters on the output, which are not used until they are trusted.
    offered: Vec<Arc<dyn PhysicalExpr>>,
    /// Those that are. A row that fails one may be left out, and need not be.
    hints: Vec<Arc<dyn PhysicalExpr>>,
    /// For each task.
    limit: Option<usize>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// A scan of all rows and columns, by as many tasks as there are partitions, up to `tasks`.
    pub fn new(
        origin: Arc<dyn SnapshotSource>,
        schema: SchemaRef,
        statistics: Statistics,
        partitions: usize,
        tasks: usize,
    ) -> Self {
        Self {
            origin,
            columns: (0..schema.fields().len()).collect(),
            properties: properties(schema.clone(), partitions.min(tasks).max(1)),
            table_schema: schema,
            filters: Vec::new(),
            offered: Vec::new(),
            hints: Vec::new(),
            limit: None,
            statistics: Arc::new(statistics),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Takes what a provider's `scan` was given.
    pub fn narrow(
        mut self,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let predicates = filters.iter().map(|it| filter::predicate(&self.table_schema, it));
        let predicates: Vec<_> = predicates.collect::<Result<_>>()?;
        let planned =
            predicates.iter().map(|it| Some((it.clone(), filter::exact(&self.table_schema, it)?)));
        let Some(planned) = planned.collect::<Option<Vec<_>>>() else {
            // The optimiser has rewritten a filter since it was claimed.
            return filter_above_scan(Arc::new(self), filters, projection);
        };
        let mut statistics = Statistics::clone(&self.statistics);
        if !planned.is_empty() {
            // The planner then sees what it would if the filter were a node of its own.
            let predicate = conjunction(predicates);
            let filter = FilterExec::try_new(predicate, Arc::new(self.clone()))?;
            let estimate = StatisticsContext::new().compute(&filter, &StatisticsArgs::new());
            statistics = estimate.map_or(statistics, Arc::unwrap_or_clone).to_inexact();
        }
        if let Some(columns) = projection {
            self.columns.clone_from(columns);
            self.properties = properties(self.table_schema.project(columns)?.into(), self.tasks());
        }
        statistics = with_total_bytes(statistics.project(projection));
        if limit.is_some() {
            statistics = statistics.with_fetch(limit, 0, 1)?.to_inexact();
        }
        Ok(Arc::new(Self { filters: planned, limit, statistics: Arc::new(statistics), ..self }))
    }

    /// The same scan, using those of the dynamic filters offered that have these ids.
    pub fn trusting(&self, ids: &[u64]) -> Self {
        let mut hints = self.offered.clone();
        hints.retain(|hint| hint.expression_id().is_some_and(|id| ids.contains(&id)));
        Self { hints, ..self.clone() }
    }

    /// Reads every `step`th partition of an origin from the `first`, and counts it for `task`.
    pub fn read(
        &self,
        origin: Arc<dyn SnapshotSource>,
        (first, step): (usize, usize),
        task: usize,
        context: &Arc<TaskContext>,
    ) -> BatchStream {
        let (this, snapshot) = (self.clone(), origin.snapshot(context));
        let (meter, baseline) = (self.meter(task), BaselineMetrics::new(&self.metrics, task));
        let batch_size = context.session_config().batch_size();
        let rows = async_try_stream(move |mut output| async move {
            let (snapshot, filter) = (snapshot.await?, this.filter()?);
            let failed = |error: forebay::Error| {
                if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Io) {
                    origin.discard_unreadable(&snapshot);
                }
                failure(error)
            };
            let mut left = this.limit;
            for partition in snapshot.partitions.iter().skip(first).step_by(step) {
                let scan = partition.scan().columns(this.columns.iter().copied());
                let scan = scan.filter(filter.clone()).batch_size(batch_size);
                let scan = if let Some(rows) = left { scan.limit(rows) } else { scan };
                let (mut stream, mut counted) =
                    (scan.stream().map_err(failed)?, Default::default());
                loop {
                    let batch = stream.next().await;
                    meter(std::mem::replace(&mut counted, stream.counters()), stream.counters());
                    let Some(batch) = batch.transpose().map_err(failed)? else { break };
                    left = left.map(|rows| rows - batch.num_rows());
                    baseline.record_output(batch.num_rows());
                    output.emit(batch).await;
                }
            }
            Ok(())
        });
        make_cooperative(batches(self.schema(), rows))
    }

    /// The scan's projection, filters and limit, each as `EXPLAIN` shows it.
    pub fn explain_parts(&self) -> Vec<String> {
        let schema = self.schema();
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let mut parts = vec![format!("projection=[{}]", names.join(", "))];
        parts.extend(self.filters.iter().map(|(predicate, _)| format!("filter={predicate}")));
        parts.extend(self.hints.iter().map(|hint| format!("hint={hint}")));
        parts.extend(self.limit.map(|limit| format!("limit={limit}")));
        parts
    }

    fn tasks(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// The filters, with what the hints say by now. A join's are final before it reads any rows.
    fn filter(&self) -> Result<Filter> {
        let mut parts: Vec<_> = self.filters.iter().map(|(_, filter)| filter.clone()).collect();
        for hint in
            self.hints.iter().filter_map(|it| it.downcast_ref::<DynamicFilterPhysicalExpr>())
        {
            parts.extend(filter::parts(&self.table_schema, &self.columns, &hint.current()?));
        }
        Ok(Filter::all(parts))
    }

    /// Adds a scan's progress to the metrics of a task.
    fn meter(&self, task: usize) -> impl Fn(ScanCounters, ScanCounters) + Send + use<> {
        let metric = || MetricBuilder::new(&self.metrics).with_type(MetricType::Summary);
        let [skipped, read, disk] = ["segments_skipped", "segments_read", "disk_bytes_read"]
            .map(|name| metric().counter(name, task));
        let decoding = metric().subset_time("decode_time", task);
        move |before, now| {
            skipped.add((now.segments_skipped - before.segments_skipped) as usize);
            read.add((now.segments_read - before.segments_read) as usize);
            disk.add((now.disk_bytes_read - before.disk_bytes_read) as usize);
            decoding.add_duration(now.decode_time - before.decode_time);
        }
    }
}

/// Leaves filters and a projection to DataFusion, over a scan of all rows and columns.
pub fn filter_above_scan(
    whole: PlanRef,
    filters: &[Expr],
    projection: Option<&Vec<usize>>,
) -> Result<PlanRef> {
    let predicates = filters.iter().map(|it| filter::predicate(&whole.schema(), it));
    let filter =
        FilterExecBuilder::new(conjunction(predicates.collect::<Result<Vec<_>>>()?), whole);
    Ok(Arc::new(filter.apply_projection(projection.cloned())?.build()?))
}

fn properties(schema: SchemaRef, tasks: usize) -> Arc<PlanProperties> {
    Arc::new(leaf_properties(schema, tasks).with_scheduling_type(SchedulingType::Cooperative))
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = vec![format!("tasks={}", self.tasks())];
        parts.extend(self.explain_parts());
        match format {
            DisplayFormatType::TreeRender => f.write_str(&parts.join("\n")),
            _ => write!(f, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ForebayScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&PlanRef> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PlanRef>) -> Result<PlanRef> {
        Ok(self)
    }

    /// A hint describes one run of its join, and would be wrong for the next.
    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Arc::new(Self { hints: Vec::new(), metrics, ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.hints, visit)
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<PlanRef>> {
        let filters = offered.parent_filters.iter().map(|offer| offer.filter.clone());
        let hints: Vec<_> = filters.filter(|it| it.is::<DynamicFilterPhysicalExpr>()).collect();
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        // A hint is for the rows that come out of the limit, and must not choose them.
        if hints.is_empty() || self.limit.is_some() {
            return Ok(answer);
        }
        let offered = [self.offered.clone(), hints].concat();
        Ok(answer.with_updated_node(Arc::new(Self { offered, ..self.clone() })))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let whole = self.statistics.clone();
        if args.partition().is_none() || self.tasks() == 1 {
            return Ok(whole);
        }
        let (mut share, tasks) = (Statistics::clone(&whole).to_inexact(), self.tasks());
        share.num_rows = share.num_rows.map(|rows| rows / tasks);
        share.total_byte_size = share.total_byte_size.map(|bytes| bytes / tasks);
        Ok(Arc::new(share))
    }

    fn execute(&self, task: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        Ok(self.read(self.origin.clone(), (task, self.tasks()), task, &context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
