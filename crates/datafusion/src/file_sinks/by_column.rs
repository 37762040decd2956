//! A sink of Parquet files for rows with very many columns.
//!
//! Parquet's usual writer encodes all the columns of a row group side by side, and takes a third of a megabyte for each of
//! them. Smaller row groups do not help with that, and make the footer as large as the data. So this one writes a row group in two passes:
//!
//! 1. Its rows go into a temporary table, which can spill. That has a column for each [strand](crate::strands) of a nested one.
//! 2. That is read back a few columns at a time, and their chunks are encoded and appended to the file.

use super::{ENCODER_BYTES, MAX_PARTS_OF_A_FILE, ROW_GROUP_DIVISOR, allowed_parts};
use crate::slice_sizes::{bytes_of_values, columns_within};
use crate::strands::{leaf_columns, split_columns};
use crate::streams::spawn;
use crate::workspace::{RowWriter, StoredRows, Workspace, WorkspaceFactory};
use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::sink::DataSink;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::{ObjectStore, buffered::BufWriter};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowWriter, ArrowWriterOptions, compute_leaves,
};
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::physical_expr::{LexRequirement, PhysicalSortRequirement, expressions::Column};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use datafusion_datasource::file_sink_config::{FileSink, FileSinkConfig};
use datafusion_datasource::write::{SharedBuffer, demux::DemuxedStreamReceiver, get_writer_schema};
use futures::{TryStreamExt, stream};
use std::{fmt, io, mem, ops::Range, slice, sync::Arc};
use tokio::{io::AsyncWriteExt, sync::mpsc::Receiver};

/// It writes what `like` would, in row groups that are limited by their largest column and not by their whole size.
#[derive(Debug)]
pub struct ByColumnSink {
    like: ParquetSink,
    layout: Arc<Layout>,
    workspaces: WorkspaceFactory,
    metrics: ExecutionPlanMetricsSet,
}

/// What is the same for each file.
#[derive(Debug)]
struct Layout {
    schema: SchemaRef,
    /// That of the temporary table.
    strands: SchemaRef,
    /// How many of each strand's first leaves are keys that an earlier one has too.
    repeated_leaves: Vec<usize>,
    of_file: ArrowWriterOptions,
    /// Without the metadata of the file, which is large, and would be copied for every few columns.
    of_columns: WriterProperties,
    max_rows: usize,
    /// The user's limit on a whole row group. Ours on a column comes from the budget.
    max_bytes: usize,
}

impl ByColumnSink {
    /// Whether it knows all of that sink's options.
    pub fn can_replace(sink: &ParquetSink) -> bool {
        let options = sink.parquet_options();
        options.crypto == Default::default() && !options.global.content_defined_chunking.enabled
    }

    pub fn new(
        like: &ParquetSink,
        order: Option<&LexRequirement>,
        workspaces: WorkspaceFactory,
    ) -> Result<Self> {
        let (config, mut options) = (like.config(), like.parquet_options().clone());
        let schema = get_writer_schema(config);
        let skips_arrow_metadata = options.global.skip_arrow_metadata;
        if !skips_arrow_metadata {
            options.arrow_schema(config.output_schema());
        }
        let properties = || WriterPropertiesBuilder::try_from(&options);
        let order = order.map(|order| sorting_columns(order, &schema)).filter(|it| !it.is_empty());
        let of_file = ArrowWriterOptions::new()
            .with_properties(properties()?.set_sorting_columns(order).build())
            .with_skip_arrow_metadata(skips_arrow_metadata);
        let of_columns = properties()?.set_key_value_metadata(None).build();

        // A session's own limit on row groups only stands for memory, which they do not take here.
        let limits = [workspaces.account.limit(), workspaces.store.account().limit()];
        let is_users = |bytes: &usize| !limits.map(|it| it / ROW_GROUP_DIVISOR).contains(bytes);
        let max_bytes = of_columns.max_row_group_bytes().filter(is_users).unwrap_or(usize::MAX);
        let max_rows = of_columns.max_row_group_row_count().unwrap_or(usize::MAX);
        let (strands, repeated_leaves) = split_columns(RecordBatch::new_empty(schema.clone()))?;
        let strands = strands.schema();
        Ok(Self {
            like: ParquetSink::new(config.clone(), like.parquet_options().clone()),
            layout: Arc::new(Layout {
                schema,
                strands,
                repeated_leaves,
                of_file,
                of_columns,
                max_rows,
                max_bytes,
            }),
            workspaces,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

/// The leading keys of an order that are flat columns of the file. Parquet numbers those among the leaves of its schema.
fn sorting_columns(order: &LexRequirement, file: &SchemaRef) -> Vec<SortingColumn> {
    let in_file = |key: &PhysicalSortRequirement| {
        let (index, field) = file.column_with_name(key.expr.downcast_ref::<Column>()?.name())?;
        let options = key.options.filter(|_| !field.data_type().is_nested())?;
        let column_idx = leaf_columns(&file.fields()[..index]).try_into().ok()?;
        Some(SortingColumn {
            column_idx,
            descending: options.descending,
            nulls_first: options.nulls_first,
        })
    };
    order.iter().map_while(in_file).collect()
}

impl DisplayAs for ByColumnSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("Forebay")?;
        }
        self.like.fmt_as(format, f)
    }
}

#[async_trait]
impl DataSink for ByColumnSink {
    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn schema(&self) -> &SchemaRef {
        self.like.schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, context).await
    }
}

#[async_trait]
impl FileSink for ByColumnSink {
    fn config(&self) -> &FileSinkConfig {
        self.like.config()
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        context: &Arc<TaskContext>,
        divider: SpawnedTask<Result<()>>,
        mut files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let options = context.session_config().options();
        let buffer_bytes = options.execution.objectstore_writer_buffer_size;
        // A row group is uploaded while the input is not being read, so pacing that does not limit its parts.
        let parts =
            allowed_parts(self.workspaces.account.limit(), options).clamp(1, MAX_PARTS_OF_A_FILE);
        let write = |(path, rows)| {
            let name = format!("ForebayParquetSink[{path}]");
            let output = BufWriter::with_capacity(store.clone(), path, buffer_bytes)
                .with_max_concurrency(parts);
            let (layout, workspaces) = (self.layout.clone(), self.workspaces.clone());
            let context = context.clone();
            spawn(async move {
                let workspace = workspaces.open_named(name.clone(), &context)?;
                let encoders = MemoryConsumer::new(name).register(context.memory_pool());
                let batch_rows = context.session_config().batch_size();
                FileEncoder { layout, workspace, encoders, batch_rows }.write(rows, output).await
            })
        };
        // Every file must be written at the same time, since their rows come in turn.
        let files = stream::poll_fn(|waker| files.poll_recv(waker).map(|file| file.map(Ok)));
        let sizes: Vec<_> =
            files.map_ok(write).try_buffer_unordered(usize::MAX).try_collect().await?;
        divider
            .join_unwind()
            .await
            .map_err(|it| DataFusionError::ExecutionJoin(Box::new(it)))??;

        let counter = |name| MetricBuilder::new(&self.metrics).global_counter(name);
        let rows = sizes.iter().map(|size| size.rows).sum();
        counter("rows_written").add(rows);
        counter("bytes_written").add(sizes.iter().map(|size| size.bytes).sum());
        Ok(rows as u64)
    }
}

struct FileSize {
    rows: usize,
    bytes: usize,
}

/// A row group whose rows are being stored.
struct RowGroup {
    table: RowWriter,
    rows: usize,
    /// The size of each column, as Arrow's arrays.
    column_bytes: Vec<usize>,
}

/// The file as Parquet's writer sees it, and where its bytes go from there.
struct Output {
    file: SerializedFileWriter<SharedBuffer>,
    encoded: SharedBuffer,
    upload: BufWriter,
}

async fn pass_on(encoded: &SharedBuffer, upload: &mut BufWriter) -> Result<()> {
    let bytes = mem::take(&mut *encoded.buffer.lock().await);
    Ok(upload.put(bytes.into()).await?)
}

/// Writes one file.
struct FileEncoder {
    layout: Arc<Layout>,
    workspace: Workspace,
    encoders: MemoryReservation,
    batch_rows: usize,
}

impl FileEncoder {
    /// The most that the columns that are encoded together may take.
    fn pass_bytes(&self) -> usize {
        self.workspace.account.limit() / ROW_GROUP_DIVISOR
    }

    async fn write(self, mut input: Receiver<RecordBatch>, upload: BufWriter) -> Result<FileSize> {
        let Layout { schema, of_file, max_rows, max_bytes, .. } = &*self.layout;
        let encoded = SharedBuffer::new(0);
        let writer =
            ArrowWriter::try_new_with_options(encoded.clone(), schema.clone(), of_file.clone());
        let mut output = Output { file: writer?.into_serialized_writer()?.0, encoded, upload };

        let mut open_group = None;
        let mut all_rows = 0;
        while let Some(batch) = input.recv().await {
            let (mut batch, _) = split_columns(batch)?;
            all_rows += batch.num_rows();
            while batch.num_rows() > 0 {
                let mut group = match open_group.take() {
                    Some(group) => group,
                    None => self.new_row_group().await?,
                };
                let rows = batch.slice(0, batch.num_rows().min(max_rows - group.rows));
                batch = batch.slice(rows.num_rows(), batch.num_rows() - rows.num_rows());
                group.table.push(&rows).await?;
                group.rows += rows.num_rows();
                for (bytes, values) in group.column_bytes.iter_mut().zip(rows.columns()) {
                    *bytes += bytes_of_values(values);
                }
                let is_full = group.rows == *max_rows
                    || group.column_bytes.iter().any(|&bytes| bytes >= self.pass_bytes())
                    || group.column_bytes.iter().sum::<usize>() >= *max_bytes;
                if is_full {
                    self.append(group, &mut output).await?;
                } else {
                    open_group = Some(group);
                }
            }
        }
        if let Some(group) = open_group {
            self.append(group, &mut output).await?;
        }

        output.file.finish()?;
        pass_on(&output.encoded, &mut output.upload).await?;
        output.upload.shutdown().await?;
        Ok(FileSize { rows: all_rows, bytes: output.file.bytes_written() })
    }

    async fn new_row_group(&self) -> Result<RowGroup> {
        let schema = &self.layout.strands;
        let table = self.workspace.writer(schema.clone()).await?;
        Ok(RowGroup { table, rows: 0, column_bytes: vec![0; schema.fields().len()] })
    }

    async fn append(&self, group: RowGroup, output: &mut Output) -> Result<()> {
        let stored = group.table.finish().await?;
        let mut row_group = output.file.next_row_group()?;
        for columns in self.passes(&group.column_bytes) {
            for encoder in self.encode(&stored, columns).await? {
                encoder.close()?.append_to_row_group(&mut row_group)?;
                pass_on(&output.encoded, &mut output.upload).await?;
            }
            self.encoders.free();
        }
        row_group.close()?;
        Ok(())
    }

    /// Divides the columns into those that are encoded together.
    fn passes(&self, column_bytes: &[usize]) -> Vec<Range<usize>> {
        let with_encoders = |(column, values_bytes): (usize, &usize)| {
            values_bytes
                + leaf_columns(&self.layout.strands.fields()[column..=column]) * ENCODER_BYTES
        };
        columns_within(self.pass_bytes(), column_bytes.iter().enumerate().map(with_encoders))
    }

    /// Returns an encoder for each leaf of these columns, which has been given all its values.
    async fn encode(
        &self,
        stored: &StoredRows,
        columns: Range<usize>,
    ) -> Result<Vec<ArrowColumnWriter>> {
        // The more columns a batch leaves out, the more rows it can have.
        let batch_rows = self.batch_rows * (self.layout.strands.fields().len() / columns.len());
        let mut batches = stored.read_columns(columns.clone(), batch_rows);
        let schema = batches.schema();
        // The file's own writer would make the encoders of all its columns at once.
        let options = ArrowWriterOptions::new()
            .with_properties(self.layout.of_columns.clone())
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(io::sink(), schema.clone(), options)?;
        let mut encoders = writer.into_serialized_writer()?.1.create_column_writers(0)?;
        let strands = schema.fields().iter().zip(&self.layout.repeated_leaves[columns]);
        let mut is_new = strands.clone().flat_map(|(field, &repeated)| {
            (0..leaf_columns(slice::from_ref(field))).map(move |leaf| leaf >= repeated)
        });
        encoders.retain(|_| is_new.next() == Some(true));

        while let Some(batch) = batches.try_next().await? {
            let mut leaves = Vec::new();
            for ((field, &repeated), values) in strands.clone().zip(batch.columns()) {
                leaves.extend(compute_leaves(field, values)?.into_iter().skip(repeated));
            }
            for (encoder, leaf) in encoders.iter_mut().zip(&leaves) {
                encoder.write(leaf)?;
            }
            self.encoders.try_resize(encoders.iter().map(|it| it.memory_size()).sum())?;
        }
        Ok(encoders)
    }
}
