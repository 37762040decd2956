//! Gives a plan with wide rows smaller batches.
//!
//! DataFusion counts a batch in rows, and no pool is told of those between its operators. With 2,000 columns, or
//! with 16 KB of text in a row, one of its usual batches takes 128 MB.

use crate::list_items::has_lists;
use crate::parquet_readers::columns_read;
use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::BatchStream;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ExecutionOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::{memory::MemorySourceConfig, source::DataSourceExec};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{memory::LazyMemoryExec, streaming::StreamingTableExec};
use datafusion::physical_plan::{metrics::SplitMetrics, stream::BatchSplitStream};
use forebay::{KIB, MIB};
use std::{collections::HashSet, sync::Arc};

/// A batch may take so much, which holds a usual one of most tables.
const BATCH_BYTES: usize = 4 * MIB;
/// That is raised to a large limit divided by the first of these, and lowered to a small one divided by the second.
const LARGE_LIMIT_DIVISOR: usize = 64;
const SMALL_LIMIT_DIVISOR: usize = 16;
/// Smaller batches would save next to nothing, and each costs time in every operator.
const LEAST_BATCH_BYTES: usize = 256 * KIB;
/// A guess at a value whose width varies.
const VARIABLE_WIDTH_BYTES: usize = 40;
/// Bytes of a file that may belong to columns that are not read, such as images, make a row at most this wide.
const MAX_DOUBTFUL_ROW_BYTES: usize = 4 * KIB;

/// A guess at the size of a row, from its types alone.
pub fn guessed_row_bytes(schema: &Schema) -> usize {
    schema.fields().iter().map(|field| guessed_bytes(field.data_type())).sum()
}

fn guessed_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeBinary(bytes) => *bytes as usize,
        DataType::FixedSizeList(item, items) => *items as usize * guessed_bytes(item.data_type()),
        DataType::Struct(fields) => fields.iter().map(|it| guessed_bytes(it.data_type())).sum(),
        // One item, which may itself be wide.
        DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
            guessed_bytes(item.data_type()).max(VARIABLE_WIDTH_BYTES)
        }
        other => other.primitive_width().unwrap_or(VARIABLE_WIDTH_BYTES),
    }
}

/// How many rows the plan's batches should have, if that is fewer than `batch_size` and the user has not set that.
pub fn batch_rows_within(limit: usize, plan: &PlanRef, config: &ConfigOptions) -> Option<usize> {
    let usual = ExecutionOptions::default().batch_size;
    if config.execution.batch_size != usual {
        return None;
    }
    let batch_bytes = BATCH_BYTES
        .clamp(limit / LARGE_LIMIT_DIVISOR, limit / SMALL_LIMIT_DIVISOR)
        .max(LEAST_BATCH_BYTES);
    let rows = fewest_rows(plan, batch_bytes, usual.get(), &StatisticsContext::new());
    (rows < usual.get()).then_some(rows.max(1))
}

/// Lowers `rows` until no node's batches are likely to be larger than `batch_bytes`.
fn fewest_rows(
    plan: &PlanRef,
    batch_bytes: usize,
    mut rows: usize,
    statistics: &StatisticsContext,
) -> usize {
    let children = plan.children();
    for child in &children {
        rows = fewest_rows(child, batch_bytes, rows, statistics);
    }
    let mut row_bytes = guessed_row_bytes(&plan.schema()).max(1);
    if let Some(read) = files_of(plan).and_then(columns_read) {
        row_bytes = row_bytes.max(guessed_row_bytes(&read));
    }
    if children.is_empty() {
        row_bytes = row_bytes.max(known_row_bytes(plan, statistics));
    } else if batch_bytes / row_bytes >= rows {
        return rows;
    }
    let known = statistics.compute(&**plan, &StatisticsArgs::new()).ok();
    let all_rows = known.and_then(|it| it.num_rows.get_value().copied());
    let fitting = batch_bytes / row_bytes;
    if all_rows.is_some_and(|all_rows| all_rows <= fitting) { rows } else { rows.min(fitting) }
}

fn files_of(plan: &PlanRef) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// The mean size of a row of a `source`, as far as its statistics show. No other node knows how long its values are.
pub fn known_row_bytes(source: &PlanRef, statistics: &StatisticsContext) -> usize {
    let known = statistics.compute(&**source, &StatisticsArgs::new()).ok();
    let flat = known.and_then(|known| {
        let sizes = known.column_statistics.iter().filter_map(|it| it.byte_size.get_value());
        sizes.copied().fold(0, usize::saturating_add).checked_div(*known.num_rows.get_value()?)
    });
    flat.unwrap_or(0).saturating_add(files_of(source).map_or(0, nested_row_bytes))
}

/// Statistics do not say how large a file's nested columns are. So if any is read, this guesses that it has the bytes that they leave unexplained.
fn nested_row_bytes(files: &FileScanConfig) -> usize {
    let Some(projection) = files.file_source.projection() else { return 0 };
    let table = files.file_source.table_schema().table_schema();
    let is_nested = |column: &usize| table.field(*column).data_type().is_nested();
    if !projection.column_indices().iter().any(is_nested) {
        return 0;
    }
    let whole = projection.iter().filter_map(|it| Some(it.expr.downcast_ref::<Column>()?.index()));
    let whole: HashSet<_> = whole.collect();
    let reads_all = (0..table.fields().len()).filter(is_nested).all(|it| whole.contains(&it));

    let files = files.file_groups.iter().flat_map(|group| group.iter());
    let sizes = files.filter_map(|file| {
        let known = file.statistics.as_ref()?;
        let others = known.column_statistics.iter().filter_map(|it| it.byte_size.get_value());
        let bytes = others.copied().fold(file.object_meta.size as usize, usize::saturating_sub);
        Some((bytes, *known.num_rows.get_value()?))
    });
    let (bytes, rows) = sizes.fold((0, 0), |all, one| (all.0 + one.0, one.1.saturating_add(all.1)));
    (bytes / rows.max(1)).min(if reads_all { usize::MAX } else { MAX_DOUBTFUL_ROW_BYTES })
}

/// Changes the nodes whose size of batches was fixed when they were planned. The others find it in their context.
pub fn with_batches_of(rows: usize, plan: PlanRef) -> Result<PlanRef> {
    let change = |node: PlanRef| {
        Ok(if let Some(filter) = node.downcast_ref::<FilterExec>() {
            Transformed::yes(Arc::new(filter.with_batch_size(rows)?) as _)
        } else if node.is::<LazyMemoryExec>()
            || node.is::<StreamingTableExec>()
            || slices_lists(&node)
        {
            Transformed::yes(ReplacementExec::disguised(node, Box::new(SplitBatches { rows })))
        } else {
            Transformed::no(node)
        })
    };
    plan.transform_up(change).data()
}

/// Whether it scans lists on the heap. DataFusion cuts up their batches itself, but only a replacement's output gets
/// [its own items](crate::list_items).
fn slices_lists(node: &PlanRef) -> bool {
    let source = node.downcast_ref().map(DataSourceExec::data_source);
    source.is_some_and(|it| it.is::<MemorySourceConfig>()) && has_lists(node.schema().fields())
}

/// Runs a source, such as `range`, and cuts up its batches.
#[derive(Clone, Debug)]
struct SplitBatches {
    rows: usize,
}

impl Replacement for SplitBatches {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let metrics = SplitMetrics::new(&task.metrics, task.partition);
        let source = task.stock.execute(task.partition, task.context)?;
        Ok(Box::pin(BatchSplitStream::new(source, self.rows, metrics)))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(self.clone())
    }
}
