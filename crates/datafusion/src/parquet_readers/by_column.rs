//! Reads a row group a few columns at a time, if one pass over it would take more than the reader's share of the budget.
//!
//! DataFusion's own reader does all the reading, so that files are pruned, and adapted to the table, as in any other scan:
//!
//! 1. It is given the scan's predicate and limit, and asked only for the numbers of the rows.
//! 2. For the rows of one row group, it is run once for each few columns. All passes but the last go to spill files.
//! 3. The passes are read side by side, and the scan's projection is computed from them.

use super::inputs::SplitProjection;
use super::opening::{FileOpening, FileRows};
use super::passes::InputChunks;
use super::scan::ParquetScan;
use super::selections::selections;
use super::shared_file::SharedFile;
use crate::error::failure;
use crate::pool::{account_of, charge_what_is_spare};
use crate::streams::{batch_with_row_count, batches, keeping_alive, side_by_side};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetAccessPlan,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::error::Result;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::functions::core::file_row_index;
use datafusion::object_store::ObjectStore;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_plan::{SpillManager, metrics::SpillMetrics};
use forebay::{Reservation, without_blocking};
use futures::{StreamExt, TryStreamExt};
use std::{ops::Range, sync::Arc};

/// Reads the files of one partition of a scan.
pub struct ByColumnReader {
    source: ParquetSource,
    /// The scan's settings, without its files.
    config: FileScanConfig,
    /// The same without the limit, which has been applied when a pass starts.
    config_of_passes: FileScanConfig,
    projection: SplitProjection,
    inputs_schema: SchemaRef,
    output_schema: SchemaRef,
    share: usize,
    partition: usize,
    batch_rows: usize,
    store: Arc<dyn ObjectStore>,
    context: Arc<TaskContext>,
    spilled: SpillMetrics,
}

impl ByColumnReader {
    /// `None` if DataFusion's reader is sure to keep to its share of `memory_limit`, or there is nowhere to put a pass.
    pub fn new(
        config: &FileScanConfig,
        memory_limit: usize,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Arc<Self>>> {
        let runtime = context.runtime_env();
        let Some(scan) = ParquetScan::of_config(config) else { return Ok(None) };
        let share = scan
            .share_to_enforce(memory_limit)
            .filter(|_| runtime.disk_manager.tmp_files_enabled());
        let Some((share, whole)) = share.zip(scan.source.projection()) else { return Ok(None) };

        let table = scan.source.table_schema().table_schema();
        let projection = SplitProjection::of(whole, table, config.expr_adapter_factory.is_some())?;
        let inputs = ProjectionExprs::new(projection.inputs.clone());
        let mut config = config.clone();
        config.file_groups.clear();
        let mut config_of_passes = config.clone();
        config_of_passes.limit = None;
        Ok(Some(Arc::new(Self {
            source: scan.source.clone(),
            inputs_schema: Arc::new(inputs.project_schema(table)?),
            output_schema: Arc::new(whole.project_schema(table)?),
            batch_rows: config.batch_size.unwrap_or(context.session_config().batch_size()),
            store: runtime.object_store(&config.object_store_url)?,
            context: context.clone(),
            spilled: SpillMetrics::new(scan.source.metrics(), partition),
            config,
            config_of_passes,
            projection,
            share,
            partition,
        })))
    }

    /// Gives the rows that DataFusion's reader would, in the same order.
    pub async fn open(self: Arc<Self>, file: PartitionedFile) -> Result<FileRows> {
        let shared = self.share_file(&file)?;
        let source = self.source.clone().with_parquet_file_reader_factory(Arc::new(shared.clone()));
        let mut one_pass = self.start(&source, &self.config, file.clone())?;
        while shared.footer().is_none() && one_pass.step().await? {}
        // A file that its statistics rule out is never opened.
        let Some(footer) = shared.footer().cloned() else { return Ok(one_pass.into_rows()) };

        let chunks = InputChunks::of(&self.projection, footer.file_metadata().schema_descr());
        let fits = |group: &RowGroupMetaData| chunks.passes(group, self.share).len() <= 1;
        let charge = self.charge_footer(self.uncached_bytes(&footer)).await?;
        let schema = self.output_schema.clone();
        let rows = if footer.row_groups().iter().all(fits) || !can_number_rows(&footer) {
            one_pass.into_rows()
        } else {
            let numbers = self.row_numbers(&source, file.clone())?;
            LargeFile { reader: self, file, shared, footer, chunks, index_charge: None }
                .read(numbers)
        };
        Ok(keeping_alive(batches(schema, rows), charge).boxed())
    }

    /// Charges for a footer that is not in DataFusion's cache, which is charged as a whole.
    async fn charge_footer(&self, bytes: usize) -> Result<Option<Reservation>> {
        let Some(query) = account_of(&self.context).filter(|_| bytes > 0) else { return Ok(None) };
        let account = query.child("Parquet footer").open().map_err(failure)?;
        Ok(Some(charge_what_is_spare(&account, bytes).await))
    }

    /// Zero if it fits in that cache.
    fn uncached_bytes(&self, footer: &ParquetMetaData) -> usize {
        let cache_bytes = self.context.runtime_env().cache_manager.get_metadata_cache_limit();
        Some(footer.memory_size()).filter(|&bytes| bytes > cache_bytes).unwrap_or(0)
    }

    fn share_file(&self, file: &PartitionedFile) -> Result<SharedFile> {
        let default = DefaultParquetFileReaderFactory::new(self.store.clone());
        let factory = self.source.parquet_file_reader_factory();
        let factory = factory.map_or(&default as &dyn ParquetFileReaderFactory, |it| &**it);
        let options = &self.source.table_parquet_options().global;
        let footer_bytes = file.metadata_size_hint.or(options.metadata_size_hint);
        let metrics = self.source.metrics();
        factory
            .create_reader(self.partition, file.clone(), footer_bytes, metrics)
            .map(SharedFile::new)
    }

    fn start(
        &self,
        source: &dyn FileSource,
        config: &FileScanConfig,
        file: PartitionedFile,
    ) -> Result<FileOpening> {
        let source = source.with_batch_size(self.batch_rows);
        let reader = source.create_morselizer(self.store.clone(), config, self.partition)?;
        FileOpening::new(&*reader, file)
    }

    /// One column, with the position in the file of each row that the scan is to give.
    fn row_numbers(&self, source: &ParquetSource, file: PartitionedFile) -> Result<FileRows> {
        let options = self.context.session_config().options().clone();
        let number = ScalarFunctionExpr::try_new(
            file_row_index(),
            Vec::new(),
            &self.output_schema,
            options,
        )?;
        let source = projected(source, &[ProjectionExpr::new(Arc::new(number), "row")])?;
        Ok(self.start(&*source, &self.config, file)?.into_rows())
    }
}

/// Parquet's reader finds a row group's first row by its ordinal, which a file that was merged from others may repeat.
fn can_number_rows(footer: &ParquetMetaData) -> bool {
    let mut groups = footer.row_groups().iter().enumerate();
    groups.all(|(index, group)| group.ordinal().is_some_and(|it| usize::try_from(it) == Ok(index)))
}

fn projected(source: &ParquetSource, columns: &[ProjectionExpr]) -> Result<Arc<dyn FileSource>> {
    let source = source.try_pushdown_projection(&ProjectionExprs::new(columns.to_vec()))?;
    source.ok_or_else(|| internal_datafusion_err!("the reader of Parquet declined a projection"))
}

/// A file of which some row group needs several passes.
struct LargeFile {
    reader: Arc<ByColumnReader>,
    file: PartitionedFile,
    shared: SharedFile,
    footer: Arc<ParquetMetaData>,
    chunks: InputChunks,
    /// For the copy of the footer that has the offset index.
    index_charge: Option<Reservation>,
}

impl LargeFile {
    fn read(mut self, numbers: FileRows) -> FileRows {
        let rows = async_try_stream(|mut output| async move {
            let reader = self.reader.clone();
            let ByColumnReader { projection, inputs_schema, output_schema, .. } = &*reader;
            let name = self.file.object_meta.location.as_ref();
            let projector = rewrite_input_file_name_in_projection(projection.output.clone(), name)?
                .make_projector(inputs_schema)?;
            let mut selections = selections(numbers, &self.footer);
            while let Some((group, rows)) = selections.try_next().await? {
                let passes = self.passes(group, rows).await?;
                let mut inputs = side_by_side(inputs_schema.clone(), passes);
                while let Some(batch) = inputs.try_next().await? {
                    let (_, columns, rows) = projector.project_batch(&batch)?.into_parts();
                    output.emit(batch_with_row_count(output_schema, columns, rows)?).await;
                }
            }
            Ok(())
        });
        rows.boxed()
    }

    /// These rows of a row group, in a stream for each few inputs.
    async fn passes(&mut self, group: usize, rows: RowSelection) -> Result<Vec<FileRows>> {
        let mut plan = ParquetAccessPlan::new_none(self.footer.num_row_groups());
        plan.scan(group);
        if rows.skipped_row_count() > 0 {
            plan.scan_selection(group, rows);
            let added_bytes = self.shared.load_offset_index().await?;
            self.index_charge =
                self.reader.charge_footer(added_bytes).await?.or(self.index_charge.take());
        }
        let mut part = self.file.clone();
        (part.range, part.extensions) = Default::default();
        let part = part.with_extension(plan);

        let passes = self.chunks.passes(self.footer.row_group(group), self.reader.share);
        let mut streams = Vec::new();
        for (index, inputs) in passes.iter().enumerate() {
            let rows = self.pass(part.clone(), inputs.clone())?;
            let is_last = index + 1 == passes.len();
            streams.push(if is_last { rows } else { self.spilled(rows, inputs.clone()).await? });
        }
        Ok(streams)
    }

    fn pass(&self, part: PartitionedFile, inputs: Range<usize>) -> Result<FileRows> {
        let ByColumnReader { source, projection, config_of_passes, .. } = &*self.reader;
        // A new source has no predicate, and has metrics of its own. The scan's would grow with each pass.
        let source = ParquetSource::new(source.table_schema().clone())
            .with_table_parquet_options(source.table_parquet_options().clone())
            .with_parquet_file_reader_factory(Arc::new(self.shared.clone()));
        let source = projected(&source, &projection.inputs[inputs])?;
        Ok(self.reader.start(&*source, config_of_passes, part)?.into_rows())
    }

    /// Reads a pass to its end, which frees its reader, and gives its rows from a spill file.
    async fn spilled(&self, mut rows: FileRows, inputs: Range<usize>) -> Result<FileRows> {
        let ByColumnReader { inputs_schema, context, spilled, .. } = &*self.reader;
        let schema = Arc::new(inputs_schema.project(&Vec::from_iter(inputs))?);
        let files = SpillManager::new(context.runtime_env(), spilled.clone(), schema);
        let mut writer = files.create_in_progress_file("columns of a large row group")?;
        while let Some(batch) = rows.try_next().await? {
            writer.append_batch(&batch)?;
            tokio::task::consume_budget().await;
        }
        drop(rows);
        if let Some(query) = account_of(context) {
            // The reader's many small blocks would stay resident beside those of the next.
            without_blocking(|| query.note_freed_heap(self.reader.share / 2));
        }
        let Some(file) = writer.finish()? else { return internal_err!("a pass gave no rows") };
        Ok(files.read_spill_as_stream_unbuffered(file, None)?.boxed())
    }
}
