//! How much memory a query is guaranteed: about what its operators need in order to spill, and what its
//! batches take on their way from one operator to the next.

use super::batch_size::{guessed_row_bytes, known_row_bytes};
use crate::file_sinks::{
    ROW_GROUP_DIVISOR, as_file_sink, as_file_writer, bytes_of_parts, file_writer_of,
    uncounted_encoder_bytes,
};
use crate::parquet_readers::{ParquetScan, READERS_DIVISOR, UNCHARGED_READERS_BYTES};
use crate::remote::RemoteScanExec;
use crate::replacement::{PlanRef, ReplacementExec, stock_node_of};
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ExecutionPlanProperties, StatisticsArgs, StatisticsContext, repartition::RepartitionExec,
};
use forebay::{KIB, MIB};

/// One partition of an operator that only passes batches on.
const BATCHES_BYTES: usize = MIB;
/// One of an operator that has a buffer of Forebay's or a small hash table, or that merges batches by their keys.
const BUFFER_BYTES: usize = 5 * MIB;
/// One of an aggregate that merges its spill files, with a batch from each.
const MERGE_BYTES: usize = 16 * MIB;
/// About the most that a Parquet row group of DataFusion's own million rows takes.
const MAX_ROW_GROUP_BYTES: usize = 128 * MIB;
/// An operator needs at most so much for each row that it is estimated to get.
const BYTES_PER_ROW: usize = 512;
/// What any operator that keeps rows is given, however few it expects.
const LEAST_BYTES: usize = 256 * KIB;

/// How many partitions of a plan run at a time, unless an engine divides them among tasks.
const ALL_PARTITIONS: usize = usize::MAX;
/// A sink of files has two batches waiting, one that it encodes, and the encoded copy.
const BATCHES_IN_A_SINK: usize = 4;

/// The batches in flight are charged at most the limit divided by this, and so are the parts of uploads.
const IN_FLIGHT_DIVISOR: usize = 5;
/// So much of what is in flight goes uncharged, so that small budgets lose nothing to a guess. The queries that are open share it.
pub const UNCHARGED_IN_FLIGHT_BYTES: usize = 4 * MIB;
/// So much does in any company, so that a small query with no operator that keeps rows never waits.
pub const LEAST_UNCHARGED_BYTES: usize = 256 * KIB;

/// What a query is estimated to need.
#[derive(Clone, Copy)]
pub struct Needs {
    operators: usize,
    /// For the batches, decoded pages and parts of uploads that no operator tells the pool about.
    pub in_flight: usize,
}

/// What is set aside for a query before it starts.
pub struct Minimum {
    /// It leaves a quarter of the limit, so that small queries can start beside the largest.
    pub total: usize,
    /// The part that is charged at once, for the batches in flight.
    pub in_flight: usize,
}

impl Needs {
    pub fn of(plan: &PlanRef, limit: usize, config: &ConfigOptions) -> Self {
        let statistics = StatisticsContext::new();
        let operators =
            sum_of_needs(plan, &statistics).saturating_add(room_for_passes(plan, limit));
        let batch_rows = config.execution.batch_size.get();
        let in_flight = estimate_in_flight(plan, limit, batch_rows, ALL_PARTITIONS);
        let needs = Self { operators, in_flight };
        let Some(writer) = file_writer_of(plan) else { return needs };
        needs.with_writer(writer, estimated_rows(writer.input(), &statistics), limit, config)
    }

    /// Adds what it takes to write so many `rows` to files.
    fn with_writer(
        self,
        writer: &DataSinkExec,
        rows: usize,
        limit: usize,
        config: &ConfigOptions,
    ) -> Self {
        let row_bytes = guessed_row_bytes(writer.sink().schema()).max(BYTES_PER_ROW);
        let at_most = rows.saturating_mul(row_bytes);
        // The rows are sorted by the partition columns, which the sink of Arrow files does not show.
        let sink = as_file_sink(writer.sink());
        let may_sort = sink.is_none_or(|sink| !sink.config().table_partition_cols.is_empty());
        let sorter = if may_sort { BUFFER_BYTES.min(at_most.max(LEAST_BYTES)) } else { 0 };
        let row_group = (limit / ROW_GROUP_DIVISOR).min(MAX_ROW_GROUP_BYTES) + BUFFER_BYTES;

        let parts = bytes_of_parts(limit, config).min(at_most);
        let encoders = writer.sink().downcast_ref().map_or(0, uncounted_encoder_bytes).min(at_most);
        let in_flight = self.in_flight + encoders + parts.min(limit / IN_FLIGHT_DIVISOR);
        let in_flight = in_flight.min(most_in_flight(limit));
        // These count with the operators, so that few such queries run at once.
        let uncharged_parts = (self.in_flight + parts).saturating_sub(in_flight);
        let own = sorter + row_group.min(at_most) + uncharged_parts;
        Self { operators: self.operators.saturating_add(own), in_flight }
    }

    /// The minimum under this `limit`, if so much of the batches goes `uncharged`.
    pub fn minimum(self, limit: usize, uncharged: usize) -> Minimum {
        let in_flight = self.in_flight.saturating_sub(uncharged);
        Minimum { total: self.operators.saturating_add(in_flight).min(limit / 4 * 3), in_flight }
    }
}

/// What a plan is charged for the memory that no operator tells the pool about, if it runs alone, and so many `partitions` at a time.
pub fn charge_in_flight(
    plan: &PlanRef,
    limit: usize,
    batch_rows: usize,
    partitions: usize,
) -> usize {
    estimate_in_flight(plan, limit, batch_rows, partitions)
        .saturating_sub(UNCHARGED_IN_FLIGHT_BYTES)
}

/// What the largest charges for batches and readers come to. It is less than the largest minimum, of which it is a part.
fn most_in_flight(limit: usize) -> usize {
    limit / IN_FLIGHT_DIVISOR + limit / READERS_DIVISOR
}

fn estimate_in_flight(plan: &PlanRef, limit: usize, batch_rows: usize, partitions: usize) -> usize {
    let statistics = StatisticsContext::new();
    let batches = bytes_of_batches(plan, batch_rows, &statistics)
        .saturating_mul(width_factor(plan, &statistics));
    let readers = bytes_of_readers(plan, limit, partitions);
    batches.min(limit / IN_FLIGHT_DIVISOR) + readers.min(limit / READERS_DIVISOR)
}

/// How many times wider the rows of any of the plan's sources are than their types suggest.
fn width_factor(plan: &PlanRef, statistics: &StatisticsContext) -> usize {
    let below = plan.children().into_iter().map(|child| width_factor(child, statistics)).max();
    below.unwrap_or_else(|| {
        let factor =
            known_row_bytes(plan, statistics).checked_div(guessed_row_bytes(&plan.schema()));
        factor.unwrap_or(1).max(1)
    })
}

/// What the readers of the plan's Parquet files have decoded, beyond what goes uncharged.
fn bytes_of_readers(plan: &PlanRef, limit: usize, partitions: usize) -> usize {
    if let Some(remote) = plan.downcast_ref::<RemoteScanExec>() {
        return bytes_of_readers(remote.planned(), limit, partitions);
    }
    let own = plan.downcast_ref().and_then(ParquetScan::of).map_or(0, |scan| {
        let rows = scan.config.statistics().num_rows.get_value().copied().unwrap_or(usize::MAX);
        let all_values = rows.saturating_mul(guessed_row_bytes(&scan.columns));
        let pages = scan.reader_bytes(limit) * scan.readers().min(partitions);
        pages.min(all_values).saturating_sub(UNCHARGED_READERS_BYTES)
    });
    let children = plan.children().into_iter();
    children
        .map(|child| bytes_of_readers(child, limit, partitions))
        .fold(own, usize::saturating_add)
}

/// For the spill files of the plan's readers of Parquet.
fn room_for_passes(plan: &PlanRef, limit: usize) -> usize {
    if let Some(remote) = plan.downcast_ref::<RemoteScanExec>() {
        return room_for_passes(remote.planned(), limit);
    }
    let scan = plan.downcast_ref().and_then(ParquetScan::of);
    let own =
        scan.filter(|it| it.may_need_passes(limit)).map_or(0, |it| it.readers() * BUFFER_BYTES);
    own + plan.children().into_iter().map(|child| room_for_passes(child, limit)).sum::<usize>()
}

fn estimated_rows(plan: &PlanRef, statistics: &StatisticsContext) -> usize {
    let estimate = statistics.compute(&**plan, &StatisticsArgs::new()).ok();
    estimate.and_then(|it| it.num_rows.get_value().copied()).unwrap_or(usize::MAX)
}

/// One batch from each partition of each node, and those that a sink of files holds.
fn bytes_of_batches(plan: &PlanRef, batch_rows: usize, statistics: &StatisticsContext) -> usize {
    // A grouping makes a row for each of its sets out of each that it is given.
    let stock = stock_node_of(plan);
    let sets =
        stock.downcast_ref::<AggregateExec>().map_or(1, |it| it.group_expr().groups().len().max(1));
    let (source, batches) = match as_file_writer(plan) {
        Some(writer) => (writer.input(), BATCHES_IN_A_SINK),
        None => (plan, plan.output_partitioning().partition_count() * sets),
    };
    let own = batch_rows
        .saturating_mul(batches)
        .min(estimated_rows(source, statistics))
        .saturating_mul(guessed_row_bytes(&source.schema()));
    let children = plan.children().into_iter();
    children
        .map(|child| bytes_of_batches(child, batch_rows, statistics))
        .fold(own, usize::saturating_add)
}

fn sum_of_needs(plan: &PlanRef, statistics: &StatisticsContext) -> usize {
    let children = plan.children();
    let below =
        children.iter().map(|child| sum_of_needs(child, statistics)).fold(0, usize::saturating_add);
    let (Some(input), Some(bytes)) = (children.first(), need_of_one_partition(plan)) else {
        return below;
    };
    let partitions = plan
        .output_partitioning()
        .partition_count()
        .max(input.output_partitioning().partition_count());
    // A join keeps its first input, and any other operator has only one.
    let rows = estimated_rows(input, statistics);
    below.saturating_add(
        (partitions * bytes).min(rows.saturating_mul(BYTES_PER_ROW).max(LEAST_BYTES)),
    )
}

fn need_of_one_partition(plan: &PlanRef) -> Option<usize> {
    if let Some(replaced) = plan.downcast_ref::<ReplacementExec>() {
        // A grouping's last stage needs a buffer, and a hash table for the groups that it is working on.
        let aggregate = replaced.stock().downcast_ref::<AggregateExec>();
        let is_last_stage = aggregate.is_some_and(|it| *it.mode() != AggregateMode::Partial);
        Some(if is_last_stage { MERGE_BYTES } else { BUFFER_BYTES })
    } else if plan.is::<HashJoinExec>() || plan.is::<SortPreservingMergeExec>() {
        Some(BUFFER_BYTES)
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let is_partial = *aggregate.mode() == AggregateMode::Partial;
        let has_groups = !aggregate.group_expr().is_empty();
        has_groups.then_some(if is_partial { BUFFER_BYTES } else { MERGE_BYTES })
    } else {
        plan.is::<RepartitionExec>().then_some(BATCHES_BYTES)
    }
}
