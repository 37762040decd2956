//! Keeps a sink's input from running ahead of its object store, or of its compression.

use crate::file_reads::ChargedRegistry;
use crate::file_sinks::{allowed_parts, as_file_sink, files_in_turn};
use crate::query::copy_context;
use crate::slice_sizes::bytes_of_rows;
use crate::streams::{BatchStream, batches};
use crate::uploads::PartsInFlight;
use datafusion::arrow::{array::RecordBatch, datatypes::Field};
use datafusion::datasource::file_format::{csv::CsvSink, json::JsonSink};
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, runtime_env::RuntimeEnv};
use forebay::KIB;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use std::sync::Arc;

/// DataFusion turns so many batches into CSV or JSON ahead of each file's writer, whatever their size.
const QUEUED_BATCHES: usize = 100;
/// Text is up to about so many times as large as Arrow's arrays, unless its values are tiny.
const TEXT_GROWTH: usize = 3;
/// What even a boolean or a null takes as text, beside the name that JSON gives it.
const LEAST_TEXT_BYTES: usize = 8;
/// Those queues may take the limit divided by this.
const QUEUES_DIVISOR: usize = 12;
/// A smaller batch would not be worth the task that DataFusion starts for it.
const MIN_SLICE_BYTES: usize = 32 * KIB;

/// How fast a sink is given its rows.
#[derive(Clone)]
pub struct Pace {
    /// The sink must run in this, so that its uploads are counted.
    pub sink_context: Arc<TaskContext>,
    parts: PartsInFlight,
    allowed_parts: usize,
    /// For a sink of text, about the most that it is given at a time.
    slice_bytes: Option<usize>,
    /// The least that a row counts as in that.
    least_row_bytes: usize,
}

impl Pace {
    pub fn new(sink: &dyn DataSink, context: &TaskContext, limit: usize) -> Self {
        let config = context.session_config();
        let parts = PartsInFlight::default();
        let mut runtime = RuntimeEnv::clone(&context.runtime_env());
        let stores = ChargedRegistry::for_writer(runtime.object_store_registry, parts.clone());
        runtime.object_store_registry = Arc::new(stores);

        let text_sink =
            as_file_sink(sink).filter(|_| sink.is::<CsvSink>() || sink.is::<JsonSink>());
        let slice_bytes = text_sink.map(|sink| {
            if !sink.config().table_partition_cols.is_empty() {
                // The less that a file takes, the more can be open.
                return MIN_SLICE_BYTES;
            }
            let of_a_file = limit / QUEUES_DIVISOR / files_in_turn(sink, config.options());
            (of_a_file / QUEUED_BATCHES / TEXT_GROWTH).max(MIN_SLICE_BYTES)
        });
        let name_bytes = |field: &Field| if sink.is::<JsonSink>() { field.name().len() } else { 0 };
        let fields = sink.schema().flattened_fields().into_iter();
        let least_text_bytes: usize = fields.map(|it| name_bytes(it) + LEAST_TEXT_BYTES).sum();
        Self {
            least_row_bytes: least_text_bytes / TEXT_GROWTH,
            sink_context: copy_context(context, config.clone(), runtime),
            parts,
            allowed_parts: allowed_parts(limit, config.options()),
            slice_bytes,
        }
    }

    /// The most that waits ahead of one file's writer.
    pub fn queued_bytes(&self) -> usize {
        self.slice_bytes.unwrap_or(0) * QUEUED_BATCHES * TEXT_GROWTH
    }

    fn bytes_of(&self, batch: &RecordBatch) -> usize {
        bytes_of_rows(batch).max(batch.num_rows() * self.least_row_bytes)
    }

    /// The same rows, at this pace.
    pub fn of_stream(&self, rows: BatchStream) -> BatchStream {
        let in_slices = self.clone();
        let whole = Self { slice_bytes: None, ..self.clone() };
        // A sink deals its batches out among its files, so a small input would get more files if it were sliced.
        let mut whole_bytes_left = self.queued_bytes() / TEXT_GROWTH;
        let schema = rows.schema();
        let paced = rows.map_ok(move |batch| {
            if whole_bytes_left > 0 {
                whole_bytes_left = whole_bytes_left.saturating_sub(whole.bytes_of(&batch));
            }
            if whole_bytes_left > 0 { &whole } else { &in_slices }.of_batch(batch)
        });
        batches(schema, paced.try_flatten())
    }

    /// Gives a batch in slices, each when the object store is ready. An empty one is kept, since a sink makes a file for it.
    pub fn of_batch(&self, batch: RecordBatch) -> impl Stream<Item = Result<RecordBatch>> + use<> {
        let rows = batch.num_rows();
        let slices = self.slice_bytes.map_or(1, |bytes| self.bytes_of(&batch).div_ceil(bytes));
        let step = rows.div_ceil(slices.max(1)).max(1);
        let (parts, allowed_parts) = (self.parts.clone(), self.allowed_parts);
        stream::iter((0..rows.max(1)).step_by(step)).then(move |start| {
            let (parts, slice) = (parts.clone(), batch.slice(start, step.min(rows - start)));
            async move {
                parts.until_at_most(allowed_parts).await;
                Ok(slice)
            }
        })
    }
}
