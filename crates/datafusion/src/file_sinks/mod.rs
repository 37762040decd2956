//! Recognises DataFusion's *sinks* for files, which `COPY` and `INSERT` write through, and says what they may hold.

mod by_column;

pub use by_column::ByColumnSink;

use crate::replacement::PlanRef;
use crate::strands::leaf_columns;
use datafusion::common::parsers::CompressionTypeVariant;
use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::{csv::CsvSink, json::JsonSink, parquet::ParquetSink};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::physical_plan::{analyze::AnalyzeExec, scalar_subquery::ScalarSubqueryExec};
use datafusion_datasource::file_sink_config::FileSink;
use forebay::{KIB, MIB};

/// A Parquet row group may take the limit divided by this.
pub const ROW_GROUP_DIVISOR: usize = 16;
/// What the encoder of a Parquet column takes beside its values: a hash table, and 8 bytes for each row of a page.
pub const ENCODER_BYTES: usize = 330 * KIB;
/// So much of what encoders do not count goes without a charge. That covers a table of usual width.
const UNCHARGED_ENCODER_BYTES: usize = 8 * MIB;
/// The files that a query has open may take the limit divided by this.
pub const OPEN_FILES_DIVISOR: usize = 4;
/// The parts on their way to the object store may take the limit divided by this, before the input waits.
const PARTS_DIVISOR: usize = 32;
/// An upload sends at most so many at a time.
const MAX_PARTS_OF_A_FILE: usize = 8;

/// The node as its own type, if it writes files with one of DataFusion's sinks, or with ours.
pub fn as_file_writer(node: &PlanRef) -> Option<&DataSinkExec> {
    let is_known = |sink| as_file_sink(sink).is_some() || format!("{sink:?}") == "ArrowFileSink";
    node.downcast_ref::<DataSinkExec>().filter(|node| is_known(node.sink()))
}

/// The writer of files that a statement ends in, if it is one that writes them.
pub fn file_writer_of(plan: &PlanRef) -> Option<&DataSinkExec> {
    // DataFusion's planner puts these above a whole statement.
    if plan.is::<ScalarSubqueryExec>() || plan.is::<AnalyzeExec>() {
        return file_writer_of(plan.children().first()?);
    }
    as_file_writer(plan)
}

/// `None` for the sink of Arrow files too, which has no public type.
pub fn as_file_sink(sink: &dyn DataSink) -> Option<&dyn FileSink> {
    let parquet = sink.downcast_ref::<ParquetSink>().map(|it| it as &dyn FileSink);
    parquet
        .or(sink.downcast_ref::<CsvSink>().map(|it| it as _))
        .or(sink.downcast_ref::<JsonSink>().map(|it| it as _))
        .or(sink.downcast_ref::<ByColumnSink>().map(|it| it as _))
}

/// About what the compressor of each file takes at its usual level, if the sink writes CSV or JSON.
pub fn compressor_bytes(sink: &dyn DataSink) -> usize {
    let csv = sink.downcast_ref::<CsvSink>().map(|it| it.writer_options().compression);
    match csv.or(sink.downcast_ref::<JsonSink>().map(|it| it.writer_options().compression)) {
        None | Some(CompressionTypeVariant::UNCOMPRESSED) => 0,
        Some(CompressionTypeVariant::GZIP) => 512 * KIB,
        Some(CompressionTypeVariant::ZSTD) => 4 * MIB,
        Some(CompressionTypeVariant::BZIP2) => 8 * MIB,
        Some(CompressionTypeVariant::XZ) => 94 * MIB,
    }
}

/// What DataFusion's sink takes for one file beyond what it tells the pool, which is about half of what its encoders take.
pub fn uncounted_encoder_bytes(sink: &ParquetSink) -> usize {
    (leaf_columns(sink.schema().fields()) * ENCODER_BYTES).saturating_sub(UNCHARGED_ENCODER_BYTES)
}

/// How many files a sink fills in turn. One that has partition columns is given one partition after another.
pub fn files_in_turn(sink: &dyn FileSink, config: &ConfigOptions) -> usize {
    let files = sink.config();
    let is_single = |path| files.file_output_mode.single_file_output(path);
    if files.table_partition_cols.is_empty() && !files.table_paths.iter().any(is_single) {
        config.execution.minimum_parallel_output_files.get()
    } else {
        1
    }
}

/// How many parts may be on their way to the object store while the input is read.
pub fn allowed_parts(limit: usize, config: &ConfigOptions) -> usize {
    (limit / PARTS_DIVISOR).div_ceil(config.execution.objectstore_writer_buffer_size.max(1))
}

/// What the parts of a file take: those that are allowed, the one that stops the input, and the one that is being filled.
pub fn bytes_of_parts(limit: usize, config: &ConfigOptions) -> usize {
    let parts = (allowed_parts(limit, config) + 1).min(MAX_PARTS_OF_A_FILE) + 1;
    parts.saturating_mul(config.execution.objectstore_writer_buffer_size)
}
