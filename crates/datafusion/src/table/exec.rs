//! The plan node that scans a Forebay table or a cache.
//!
//! A Forebay table has partitions and so has a DataFusion plan, so here the plan's are called
//! *tasks*. Of `n` tasks, each reads every `n`th partition of the table:
//!
//! 1. It gets the table's partitions from a [`SnapshotSource`]. For an empty cache, that means
//!    waiting for the fill.
//! 2. It combines the query's filters with the current values of the enabled dynamic filters.
//! 3. It streams its partitions one after another, with the projection, filter and limit applied. A top-k's
//!    filter tightens meanwhile, and the scan [follows it](super::cutoff).
//! 4. It drops the rows that the [lookups of joins](super::join_lookups) do not find.
//!
//! A task does not wait for the disk on the runtime's thread. The store's threads load spilled
//! chunks, and wake it.

use super::cutoff::CutoffWatch;
use super::field_projection::FieldProjection;
use super::filter;
use super::join_lookups::JoinLookups;
use super::selectivity::{share_passing_text_filters, tests_text};
use super::snapshot::{TableSnapshot, decoded_bytes, with_total_bytes};
use crate::error::failure;
use crate::field_path::FieldPath;
use crate::list_items::with_own_items;
use crate::pool::{account_of, note_large_batch};
use crate::replacement::PlanRef;
use crate::streams::{BatchStream, batches, leaf_properties};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{
    ColumnStatistics, Statistics, stats::Precision, tree_node::TreeNodeRecursion,
};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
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
    projection::ProjectionExec,
};
use forebay::{ErrorKind, Filter, ScanCounters};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt};
use std::{collections::HashMap, fmt, sync::Arc};

/// Where a scan gets the partitions to read.
pub trait SnapshotSource: fmt::Debug + Send + Sync {
    /// Returns the partitions. Every task of a scan calls this, and all must get the same snapshot.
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

/// Scans a table's partitions, with a projection, filters and a limit.
#[derive(Clone, Debug)]
pub struct ScanExec {
    source: Arc<dyn SnapshotSource>,
    table_schema: SchemaRef,
    /// The table's columns, or fields within them, that the scan returns.
    columns: Vec<FieldPath>,
    /// The filters that the scan applies exactly, each with DataFusion's form of it for `EXPLAIN`.
    filters: Vec<(Arc<dyn PhysicalExpr>, Filter)>,
    /// The dynamic filters that DataFusion has offered. Not all of them are safe to apply.
    offered_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// The offered filters that have been found safe. They only save work: the scan may drop a row
    /// that fails one, and need not.
    dynamic_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// The dynamic filter of a top-k, if one has been found safe. It tightens while the scan runs.
    cutoff: Option<Arc<DynamicFilterPhysicalExpr>>,
    /// The most rows that each task returns.
    limit: Option<usize>,
    statistics: Arc<Statistics>,
    /// The share of a sample that passes the filters on text, if that is known.
    text_selectivity: Option<f64>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    /// A scan of all rows and columns. It has a task for each of the table's `partitions`, up to
    /// `tasks`.
    pub fn new(
        source: Arc<dyn SnapshotSource>,
        schema: SchemaRef,
        statistics: Statistics,
        partitions: usize,
        tasks: usize,
    ) -> Self {
        Self {
            source,
            columns: (0..schema.fields().len()).map(FieldPath::of_column).collect(),
            properties: properties(schema.clone(), partitions.min(tasks).max(1)),
            table_schema: schema,
            filters: Vec::new(),
            offered_filters: Vec::new(),
            dynamic_filters: Vec::new(),
            cutoff: None,
            limit: None,
            statistics: Arc::new(statistics),
            text_selectivity: None,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// Tries the filters that it will be [narrowed](Self::narrow) by on some of its rows, for a better estimate.
    pub async fn sampled(self, snapshot: &TableSnapshot, filters: &[Expr]) -> Self {
        let sampled = share_passing_text_filters(snapshot, &self.table_schema, filters);
        Self { text_selectivity: sampled.await, ..self }
    }

    /// The statistics of the rows that pass `filters`, which are planned as `predicates`.
    fn estimate(
        &self,
        filters: &[Expr],
        predicates: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Statistics> {
        let is_sampled = |it| self.text_selectivity.is_some() && tests_text(it, &self.table_schema);
        let others = filters.iter().zip(predicates).filter(|(filter, _)| !is_sampled(filter));
        let others = Vec::from_iter(others.map(|(_, predicate)| predicate));
        let mut statistics = Statistics::clone(&self.statistics);
        if !others.is_empty() {
            // Borrow the estimate of a `FilterExec`, so that the planner chooses the same joins as
            // it would if the filter were a node of its own.
            let filter = FilterExec::try_new(conjunction(others), Arc::new(self.clone()))?;
            let estimate = StatisticsContext::new().compute(&filter, &StatisticsArgs::new());
            statistics = estimate.map_or(statistics, Arc::unwrap_or_clone);
        }
        if let Some(share) = self.text_selectivity {
            let columns = statistics.column_statistics.iter_mut();
            let counts = columns.flat_map(|it| [&mut it.byte_size, &mut it.null_count]);
            for count in counts.chain([&mut statistics.num_rows, &mut statistics.total_byte_size]) {
                *count = count.with_estimated_selectivity(share);
            }
        }
        Ok(statistics.to_inexact())
    }

    /// Applies the projection, filters and limit that `TableProvider::scan` was given.
    pub fn narrow(
        mut self,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let predicates =
            filters.iter().map(|it| filter::physical_predicate(&self.table_schema, it));
        let predicates: Vec<_> = predicates.collect::<Result<_>>()?;
        let planned = predicates
            .iter()
            .map(|it| Some((it.clone(), filter::exact_filter(&self.table_schema, it)?)));
        let Some(planned) = planned.collect::<Option<Vec<_>>>() else {
            // The optimiser has rewritten a filter since we claimed it, into a form that the scan
            // cannot apply. DataFusion no longer applies it either, so add a node that does.
            return filter_above_scan(Arc::new(self), filters, projection);
        };
        let mut statistics = if planned.is_empty() {
            Statistics::clone(&self.statistics)
        } else {
            self.estimate(filters, predicates)?
        };
        if let Some(columns) = projection {
            self.columns = columns.iter().copied().map(FieldPath::of_column).collect();
            self.properties = properties(self.table_schema.project(columns)?.into(), self.tasks());
        }
        statistics = with_total_bytes(statistics.project(projection));
        if limit.is_some() {
            statistics = statistics.with_fetch(limit, 0, 1)?.to_inexact();
        }
        Ok(Arc::new(Self { filters: planned, limit, statistics: Arc::new(statistics), ..self }))
    }

    /// The same scan, returning these columns and fields instead.
    fn returning(&self, columns: Vec<FieldPath>, fields: Vec<Field>) -> Self {
        let known =
            HashMap::<_, _>::from_iter(self.columns.iter().zip(&self.statistics.column_statistics));
        let rows = self.statistics.num_rows;
        let statistics_of = |(path, field)| match known.get(path) {
            Some(&known) => known.clone(),
            None => {
                let bytes = rows.get_value().and_then(|&rows| decoded_bytes(field, rows));
                ColumnStatistics::new_unknown()
                    .with_byte_size(bytes.map_or(Precision::Absent, Precision::Inexact))
            }
        };
        let statistics = with_total_bytes(Statistics {
            num_rows: rows,
            total_byte_size: self.statistics.total_byte_size.to_inexact(),
            column_statistics: columns.iter().zip(&fields).map(statistics_of).collect(),
        });
        let schema = Schema::new_with_metadata(fields, self.table_schema.metadata().clone());
        let properties = properties(schema.into(), self.tasks());
        Self { columns, statistics: Arc::new(statistics), properties, ..self.clone() }
    }

    /// Returns the same scan, using those of the offered dynamic filters that have these ids.
    pub fn with_dynamic_filters_enabled(&self, of_joins: &[u64], of_top_k: Option<u64>) -> Self {
        let offered = |ids: &[u64]| {
            let has_id = |it: &&Arc<dyn PhysicalExpr>| {
                it.expression_id().is_some_and(|id| ids.contains(&id))
            };
            Vec::from_iter(self.offered_filters.iter().filter(has_id).cloned())
        };
        let cutoff = offered(of_top_k.as_slice()).pop().and_then(|it| Arc::downcast(it).ok());
        Self { dynamic_filters: offered(of_joins), cutoff, ..self.clone() }
    }

    /// Reads every `step`th partition of `source`, starting at `first`, and records the metrics
    /// under `task`. The source need not be the scan's own.
    pub fn read(
        &self,
        source: Arc<dyn SnapshotSource>,
        (first, step): (usize, usize),
        task: usize,
        context: &Arc<TaskContext>,
    ) -> BatchStream {
        let this = self.clone();
        let snapshot = source.snapshot(context);
        let record_progress = self.progress_recorder(task);
        let baseline = BaselineMetrics::new(&self.metrics, task);
        let batch_size = context.session_config().batch_size();
        let account = account_of(context).cloned();
        let rows = async_try_stream(move |mut output| async move {
            let snapshot = snapshot.await?;
            let (filter, mut lookups) = this.current_filter()?;
            let failed = |error: forebay::Error| {
                if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Io) {
                    source.discard_unreadable(&snapshot);
                }
                failure(error)
            };
            let mut rows_left = this.limit;
            let mut cutoff = this.cutoff.clone().map(CutoffWatch::new);
            for partition in snapshot.partitions.iter().skip(first).step_by(step) {
                let scan = partition.scan().columns(this.columns.iter().map(FieldPath::to_column));
                let scan = scan.filter(filter.clone()).batch_size(batch_size);
                let scan = if let Some(rows) = rows_left { scan.limit(rows) } else { scan };
                let mut stream = scan.stream().map_err(failed)?;
                let mut recorded = ScanCounters::default();
                cutoff.iter_mut().for_each(CutoffWatch::start_over);
                loop {
                    if let Some(condition) = cutoff.as_mut().and_then(CutoffWatch::tightened) {
                        stream.hint(Filter::all(this.supported(&condition?))).map_err(failed)?;
                    }
                    let batch = stream.next().await;
                    // Record after every batch, since a query with a limit may never poll again.
                    record_progress(recorded, stream.counters());
                    recorded = stream.counters();
                    let Some(batch) = batch.transpose().map_err(failed)? else { break };
                    rows_left = rows_left.map(|rows| rows - batch.num_rows());
                    let batch = with_own_items(lookups.apply(batch)?)?;
                    baseline.record_output(batch.num_rows());
                    account.iter().for_each(|account| note_large_batch(account, &batch));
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
        parts.extend(self.dynamic_filters.iter().map(|hint| format!("hint={hint}")));
        parts.extend(self.cutoff.iter().map(|hint| format!("hint={hint}")));
        parts.extend(self.limit.map(|limit| format!("limit={limit}")));
        parts
    }

    fn tasks(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// The query's filters together with the current values of the dynamic ones. A hash join has
    /// finished its filter before it polls its probe side, so once is enough.
    fn current_filter(&self) -> Result<(Filter, JoinLookups)> {
        let mut lookups = JoinLookups::default();
        let mut parts: Vec<_> = self.filters.iter().map(|(_, filter)| filter.clone()).collect();
        for hint in self
            .dynamic_filters
            .iter()
            .filter_map(|it| it.downcast_ref::<DynamicFilterPhysicalExpr>())
        {
            let current = hint.current()?;
            parts.extend(self.supported(&current));
            for part in split_conjunction(&current) {
                lookups.offer(part, &self.schema());
            }
        }
        Ok((Filter::all(parts), lookups))
    }

    /// The parts of a condition on the scan's output that it can test.
    fn supported(&self, condition: &Arc<dyn PhysicalExpr>) -> Vec<Filter> {
        filter::supported_conjuncts(&self.table_schema, &self.columns, condition)
    }

    /// Returns a function that adds the difference between two readings of a scan's counters to the
    /// metrics of `task`.
    fn progress_recorder(&self, task: usize) -> impl Fn(ScanCounters, ScanCounters) + Send + use<> {
        let metric = || MetricBuilder::new(&self.metrics).with_type(MetricType::Summary);
        let [skipped, read, disk] = ["segments_skipped", "segments_read", "disk_bytes_read"]
            .map(|name| metric().counter(name, task));
        let decoding = metric().subset_time("decode_time", task);
        move |before, now| {
            skipped.add((now.segments_skipped - before.segments_skipped) as usize);
            // A segment that was begun may count as skipped after a hint.
            read.add(now.segments_read.saturating_sub(before.segments_read) as usize);
            disk.add((now.disk_bytes_read - before.disk_bytes_read) as usize);
            decoding.add_duration(now.decode_time - before.decode_time);
        }
    }
}

/// Applies filters and a projection in a `FilterExec`, above a scan of all rows and columns.
pub fn filter_above_scan(
    whole: PlanRef,
    filters: &[Expr],
    projection: Option<&Vec<usize>>,
) -> Result<PlanRef> {
    let predicates = filters.iter().map(|it| filter::physical_predicate(&whole.schema(), it));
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

    /// Drops the dynamic filters, since each describes one run of its operator and is wrong for the
    /// next.
    fn reset_state(self: Arc<Self>) -> Result<PlanRef> {
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Arc::new(Self {
            dynamic_filters: Vec::new(),
            cutoff: None,
            metrics,
            ..Self::clone(&self)
        }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.dynamic_filters, visit)
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<PlanRef>> {
        // A dynamic filter names the scan's columns by their positions, which would change.
        if !self.offered_filters.is_empty() {
            return Ok(None);
        }
        let Some(FieldProjection { paths, fields, expressions }) =
            FieldProjection::of(projection, &self.columns, &self.table_schema)?
        else {
            return Ok(None);
        };
        let scan = Arc::new(self.returning(paths, fields));
        Ok(Some(Arc::new(ProjectionExec::try_new(expressions, scan)?)))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<PlanRef>> {
        let filters = offered.parent_filters.iter().map(|offer| offer.filter.clone());
        let dynamic_filters: Vec<_> =
            filters.filter(|it| it.is::<DynamicFilterPhysicalExpr>()).collect();
        // Claim none of them, so that the operators above still check every row.
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        // A dynamic filter is meant for the rows that come out of the limit. Applied before it, it
        // would change which rows those are.
        if dynamic_filters.is_empty() || self.limit.is_some() {
            return Ok(answer);
        }
        let offered_filters = [self.offered_filters.clone(), dynamic_filters].concat();
        Ok(answer.with_updated_node(Arc::new(Self { offered_filters, ..self.clone() })))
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
        // Guess that the tasks share the rows evenly.
        let tasks = self.tasks();
        let mut share = Statistics::clone(&whole).to_inexact();
        share.num_rows = share.num_rows.map(|rows| rows / tasks);
        share.total_byte_size = share.total_byte_size.map(|bytes| bytes / tasks);
        Ok(Arc::new(share))
    }

    fn execute(&self, task: usize, context: Arc<TaskContext>) -> Result<BatchStream> {
        Ok(self.read(self.source.clone(), (task, self.tasks()), task, &context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
