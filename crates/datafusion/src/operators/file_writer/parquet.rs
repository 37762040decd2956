//! What a sink of Parquet files holds, and the sinks that stand in for one that would hold too much. Its options cannot be changed.

use super::SinkVisibility;
use crate::file_sinks::{
    ByColumnSink, ENCODER_BYTES, OPEN_FILES_DIVISOR, ROW_GROUP_DIVISOR, files_in_turn,
    uncounted_encoder_bytes,
};
use crate::replacement::PlanRef;
use crate::strands::leaf_columns;
use crate::workspace::WorkspaceFactory;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::{MaxRowGroupBytes, TableParquetOptions};
use datafusion::common::{internal_datafusion_err, stats::Precision};
use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::{ParquetFormat, ParquetSink};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use datafusion_datasource::file_sink_config::FileSink;
use forebay::{KIB, MIB};
use futures::FutureExt;
use std::sync::{Arc, Weak};

/// The writer that encodes columns in parallel fills one row group of a file while it stores another.
const PARALLEL_ROW_GROUPS: usize = 2;
/// With partition columns, row groups are no larger than this, so that many files can be open.
const MAX_PARTITIONED_ROW_GROUP_BYTES: usize = 64 * MIB;
/// High guesses at an encoded value of text, and at one of bytes or a list, where statistics do not tell.
const TEXT_BYTES: usize = 256;
const BLOB_BYTES: usize = 16 * KIB;
/// After a join, statistics can give a column far too few bytes for its rows.
const LEAST_VARIABLE_BYTES: usize = 32;

/// About what a footer takes on the heap for each column of a small file.
const FOOTER_BYTES_PER_COLUMN: usize = 2 * KIB;
/// The footers that nobody can ask for may take the limit divided by this.
const FOOTERS_DIVISOR: usize = 32;

/// The node with a sink that suits the budget, or `None` if its own does.
pub fn with_fitting_sink(
    node: &DataSinkExec,
    workspaces: &WorkspaceFactory,
    config: &ConfigOptions,
) -> Result<Option<PlanRef>> {
    let Some(sink) = node.sink().downcast_ref::<ParquetSink>() else { return Ok(None) };
    let limit = workspaces.account.limit();
    let share_of_a_file = limit / OPEN_FILES_DIVISOR / files_in_turn(sink, config);
    let all_encoders = encoders_bytes(sink) + uncounted_encoder_bytes(sink);
    if all_encoders > share_of_a_file && ByColumnSink::can_replace(sink) {
        let order = node.sort_order();
        let sink = Arc::new(ByColumnSink::new(sink, order.as_ref(), workspaces.clone())?);
        return Ok(Some(Arc::new(DataSinkExec::new(node.input().clone(), sink, order.clone()))));
    }

    let mut max_bytes = limit / ROW_GROUP_DIVISOR;
    let mut allowed_bytes = share_of_a_file;
    if !sink.config().table_partition_cols.is_empty() {
        max_bytes = max_bytes.min(MAX_PARTITIONED_ROW_GROUP_BYTES);
        allowed_bytes = max_bytes;
    }
    if row_groups_bytes(node, sink)? <= allowed_bytes {
        return Ok(None);
    }
    // Only the writer that encodes one column after another can end a row group by its size.
    let mut options = sink.parquet_options().clone();
    options.global.allow_single_file_parallelism = false;
    let max_bytes = MaxRowGroupBytes::try_new(max_bytes).ok();
    options.global.max_row_group_bytes = options.global.max_row_group_bytes.or(max_bytes);
    with_new_sink(node, sink, options).map(Some)
}

/// About the most that the node's `sink` holds of one open file, apart from the buffer of its upload.
pub fn open_file_bytes(node: &DataSinkExec, sink: &ParquetSink) -> Result<usize> {
    Ok(row_groups_bytes(node, sink)?.saturating_add(encoders_bytes(sink)))
}

fn encoders_bytes(sink: &ParquetSink) -> usize {
    leaf_columns(sink.config().output_schema().fields()) * ENCODER_BYTES
}

/// About the most that the row groups of one open file take.
fn row_groups_bytes(node: &DataSinkExec, sink: &ParquetSink) -> Result<usize> {
    let options = &sink.parquet_options().global;
    let known = StatisticsContext::new().compute(&**node.input(), &StatisticsArgs::new())?;
    let all_rows = known.num_rows.get_value().copied().filter(|&rows| rows > 0);
    let mut row_bytes = 0_usize;
    for (field, column) in node.input().schema().fields().iter().zip(&known.column_statistics) {
        let mean = column.byte_size.get_value().zip(all_rows).map(|(bytes, rows)| bytes / rows);
        let width = field.data_type().primitive_width();
        let bytes = width.or(mean.map(|mean| mean.max(LEAST_VARIABLE_BYTES)));
        row_bytes += bytes.unwrap_or_else(|| high_guess_at(field.data_type()));
    }

    let mut rows = options.max_row_group_size.saturating_mul(PARALLEL_ROW_GROUPS);
    if let Precision::Exact(all_rows) = known.num_rows {
        rows = rows.min(all_rows);
    }
    let max_bytes = options.max_row_group_bytes.filter(|_| !options.allow_single_file_parallelism);
    Ok(rows.saturating_mul(row_bytes).min(max_bytes.map_or(usize::MAX, |bytes| bytes.get())))
}

fn high_guess_at(data_type: &DataType) -> usize {
    match data_type {
        DataType::Null | DataType::Boolean => 1,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => TEXT_BYTES,
        DataType::Dictionary(_, values) => high_guess_at(values),
        DataType::Struct(fields) => fields.iter().map(|it| high_guess_at(it.data_type())).sum(),
        other => other.primitive_width().unwrap_or(BLOB_BYTES),
    }
}

/// The same node, with a sink like `sink` that has these options and has written nothing.
fn with_new_sink(
    node: &DataSinkExec,
    sink: &ParquetSink,
    options: TableParquetOptions,
) -> Result<PlanRef> {
    // Only the format can work out the order that a sink records in its files. It neither uses the session nor waits.
    let format = ParquetFormat::new().with_options(options);
    let session = SessionStateBuilder::new().build();
    let (input, order) = (node.input().clone(), node.sort_order().clone());
    let planned = format.create_writer_physical_plan(input, &session, sink.config().clone(), order);
    planned.now_or_never().ok_or_else(|| internal_datafusion_err!("planning a sink had to wait"))?
}

/// A `ParquetSink` keeps the footer of every file that it has written, for its method `written`. Once those are many,
/// and if nobody can call that, each round of partitions gets a new sink, which is dropped with its footers.
pub struct SinkRenewal {
    planned_node: Weak<dyn ExecutionPlan>,
    visibility: SinkVisibility,
    /// How many more files the planned sink may write.
    files_left: usize,
}

impl SinkRenewal {
    pub fn new(planned_node: &PlanRef, visibility: SinkVisibility, limit: usize) -> Self {
        let columns = leaf_columns(planned_node.children()[0].schema().fields()).max(1);
        let files_left = limit / FOOTERS_DIVISOR / (columns * FOOTER_BYTES_PER_COLUMN);
        Self { planned_node: Arc::downgrade(planned_node), visibility, files_left }
    }

    pub fn count_files(&mut self, files: usize) {
        self.files_left = self.files_left.saturating_sub(files);
    }

    /// The node whose sink should write the next round, if that is not `node`.
    pub fn stand_in_for(&self, node: &DataSinkExec) -> Result<Option<DataSinkExec>> {
        let is_visible = match self.visibility {
            SinkVisibility::Shared => true,
            SinkVisibility::ThroughPlan => self.planned_node.strong_count() > 0,
            SinkVisibility::Hidden => false,
        };
        match node.sink().downcast_ref::<ParquetSink>() {
            Some(sink) if self.files_left == 0 && !is_visible => {
                let renewed = with_new_sink(node, sink, sink.parquet_options().clone())?;
                Ok(renewed.downcast_ref().cloned())
            }
            _ => Ok(None),
        }
    }
}
