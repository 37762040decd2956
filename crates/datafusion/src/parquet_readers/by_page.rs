//! Opens a file with DataFusion's reader if that keeps to its share of the budget, and otherwise reads it page by page.
//!
//! Either way DataFusion's reader prunes the file and adapts the scan's expressions to it, as in any other scan. For a large
//! file it is then asked only for the numbers of the rows, which it can give without fetching any column.

use super::adapted::{Adapted, Listener};
use super::large_file::{LargeFile, Settings};
use super::leaves::{leaves_of, strands_used};
use super::opening::{FileOpening, FileRows};
use super::scan::{
    LEAST_SHARE_BYTES, ParquetScan, UNCHARGED_PAGES_DIVISOR, UNCHARGED_READERS_BYTES,
};
use super::shared_file::{MAX_NUMBERED_ROW_GROUPS, SharedFile};
use super::sizes::GroupSizes;
use super::spilled_passes::PassSpiller;
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetFileMetrics,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::functions::core::file_row_index;
use datafusion::object_store::ObjectStore;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{ScalarFunctionExpr, expressions::lit};
use datafusion::physical_plan::metrics::SpillMetrics;
use std::sync::Arc;

/// Reads the files of one partition of a scan.
pub struct ByPageReader {
    source: ParquetSource,
    /// The scan's settings, without its files.
    config: FileScanConfig,
    projection: ProjectionExprs,
    settings: Arc<Settings>,
    /// The most that it may take.
    share: usize,
    /// What the plan has allowed for its pages.
    planned_bytes: usize,
    partition: usize,
    store: Arc<dyn ObjectStore>,
    context: Arc<TaskContext>,
}

impl ByPageReader {
    /// `None` if DataFusion's reader is sure to keep to its share of `memory_limit`.
    pub fn new(
        config: &FileScanConfig,
        memory_limit: usize,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Option<Arc<Self>>> {
        let Some(scan) = ParquetScan::of_config(config) else { return Ok(None) };
        let (source, runtime) = (scan.source, context.runtime_env());
        let Some((share, projection)) =
            scan.share_to_enforce(memory_limit).zip(source.projection())
        else {
            return Ok(None);
        };
        let table = source.table_schema();
        let settings = Settings {
            output_schema: Arc::new(projection.project_schema(table.table_schema())?),
            virtual_columns: table.virtual_columns().to_vec(),
            batch_rows: config.batch_size.unwrap_or(context.session_config().batch_size()),
            limit: config.limit,
            reorders_filters: source.table_parquet_options().global.reorder_filters,
            spiller: runtime.disk_manager.tmp_files_enabled().then(|| PassSpiller {
                context: context.clone(),
                metrics: SpillMetrics::new(source.metrics(), partition),
                pass_bytes: share / 2,
            }),
        };
        let mut config = config.clone();
        config.file_groups.clear();
        Ok(Some(Arc::new(Self {
            source: source.clone(),
            projection: projection.clone(),
            settings: Arc::new(settings),
            share,
            planned_bytes: scan.reader_bytes(memory_limit),
            store: runtime.object_store(&config.object_store_url)?,
            context: context.clone(),
            config,
            partition,
        })))
    }

    /// Gives the rows that DataFusion's reader would, in the same order.
    pub async fn open(self: Arc<Self>, file: PartitionedFile) -> Result<FileRows> {
        let mut shared = self.share_file(&file)?;
        let mut stock = self.start(&self.source_of(&shared), &self.config, file.clone())?;
        while shared.footer().is_none() && stock.step().await? {}
        // A file that its statistics rule out is never opened.
        let Some(footer) = shared.footer().cloned() else { return Ok(stock.into_rows()) };
        let cache_bytes = self.context.runtime_env().cache_manager.get_metadata_cache_limit();
        // DataFusion's cache is charged as a whole.
        if footer.memory_size() > cache_bytes {
            shared.charge("Parquet footer", footer.memory_size()).await?;
        }

        let all_leaves = Vec::from_iter(0..footer.file_metadata().schema_descr().num_columns());
        if self.fits_at_once(&footer, &all_leaves, self.share)
            && self.group_with_large_pages(&footer, &all_leaves).is_none()
        {
            return Ok(stock.into_rows());
        }
        let Some(scan) = self.adapt_to(&file, &shared).await? else { return Ok(stock.into_rows()) };
        let stored = scan.schema.fields().len() - self.settings.virtual_columns.len();
        let columns = &scan.schema.fields()[..stored];
        let strands = strands_used(&scan.projection, columns)?;
        let tested = strands_used(scan.filter.as_slice(), columns)?;
        let leaves = leaves_of(&[&strands[..], &tested].concat());
        let share = self.charge_large_pages(&footer, &leaves, &shared).await?;
        if self.fits_at_once(&footer, &leaves, share)
            || footer.num_row_groups() > MAX_NUMBERED_ROW_GROUPS
        {
            return Ok(stock.into_rows());
        }

        shared.number_row_groups().await?;
        let name = file.object_meta.location.as_ref();
        let large = LargeFile {
            settings: self.settings.clone(),
            file: shared,
            share,
            given_schema: file.arrow_schema.clone(),
            metrics: ParquetFileMetrics::new(self.partition, name, self.source.metrics()),
            scan,
            strands,
        };
        let numbers = self.row_numbers(&large, file)?;
        Ok(large.read(numbers))
    }

    /// Whether DataFusion's reader is sure to read these `leaves` within `share`.
    fn fits_at_once(&self, footer: &ParquetMetaData, leaves: &[usize], share: usize) -> bool {
        let mut groups = footer.row_groups().iter().map(GroupSizes::new);
        groups.all(|group| group.at_once(leaves, self.settings.batch_rows) <= share as f64)
    }

    /// The row group whose pages may be largest, if that is much more than the plan has been charged.
    fn group_with_large_pages<'a>(
        &self,
        footer: &'a ParquetMetaData,
        leaves: &[usize],
    ) -> Option<GroupSizes<'a>> {
        let allowed = self.planned_bytes + self.share / UNCHARGED_PAGES_DIVISOR;
        let groups = footer.row_groups().iter().map(GroupSizes::new);
        let groups = groups.map(|group| (group.decoded(leaves) as usize, group));
        groups.filter(|(bytes, _)| *bytes > allowed).max_by_key(|it| it.0).map(|it| it.1)
    }

    /// Returns what the reader may take. That is less than its share if there was no room to pay for its pages.
    async fn charge_large_pages(
        &self,
        footer: &ParquetMetaData,
        leaves: &[usize],
        file: &SharedFile,
    ) -> Result<usize> {
        let Some(mut group) = self.group_with_large_pages(footer, leaves) else {
            return Ok(self.share);
        };
        group.measure_pages(leaves, file.clone()).await?;
        let bytes = (group.decoded(leaves) as usize).min(self.share);
        let prepaid = self.planned_bytes.saturating_sub(UNCHARGED_READERS_BYTES);
        let unpaid = file.charge("Parquet pages", bytes.saturating_sub(prepaid)).await?;
        Ok(if unpaid == 0 { self.share } else { (bytes - unpaid).max(LEAST_SHARE_BYTES) })
    }

    /// `None` if the scan's filter now rules the file out.
    async fn adapt_to(
        &self,
        file: &PartitionedFile,
        shared: &SharedFile,
    ) -> Result<Option<Adapted>> {
        let options = self.source.table_parquet_options();
        let filter = self.source.filter().filter(|_| options.global.pushdown_filters);
        let is_filter = filter.is_some();
        // A new source has metrics of its own. Without a predicate, it would not adapt a file that matches the table.
        let source = ParquetSource::new(self.source.table_schema().clone())
            .with_table_parquet_options(options.clone())
            .with_parquet_file_reader_factory(Arc::new(shared.clone()))
            .with_predicate(filter.unwrap_or_else(|| lit(true)));
        let source = projected(&source, &self.projection)?;
        let mut config = self.config.clone();
        let factory = config.expr_adapter_factory.take();
        let listener = Arc::new(Listener::new(factory, self.source.filter().is_some()));
        config.expr_adapter_factory = Some(listener.clone());
        let reader = self.start(&*source, &config, file.clone())?;
        listener.listen_to(reader, self.projection.as_ref().len(), is_filter).await
    }

    /// One column, with the position in the file of each row that pruning leaves.
    fn row_numbers(&self, large: &LargeFile, file: PartitionedFile) -> Result<FileRows> {
        let options = self.context.session_config().options().clone();
        let schema = &self.settings.output_schema;
        let number = ScalarFunctionExpr::try_new(file_row_index(), Vec::new(), schema, options)?;
        // To test rows it would fetch whole chunks. So the filter is left to us, and with it the limit, which counts the rows that pass.
        let source = self.source_of(&large.file).with_pushdown_filters(false);
        let source = projected(
            &source,
            &ProjectionExprs::new([ProjectionExpr::new(Arc::new(number), "row")]),
        )?;
        let mut config = self.config.clone();
        config.limit = config.limit.filter(|_| large.scan.filter.is_none());
        Ok(self.start(&*source, &config, file)?.into_rows())
    }

    fn source_of(&self, file: &SharedFile) -> ParquetSource {
        self.source.clone().with_parquet_file_reader_factory(Arc::new(file.clone()))
    }

    fn share_file(&self, file: &PartitionedFile) -> Result<SharedFile> {
        let default = DefaultParquetFileReaderFactory::new(self.store.clone());
        let factory = self.source.parquet_file_reader_factory();
        let factory = factory.map_or(&default as &dyn ParquetFileReaderFactory, |it| &**it);
        let options = &self.source.table_parquet_options().global;
        let footer_bytes = file.metadata_size_hint.or(options.metadata_size_hint);
        let metrics = self.source.metrics();
        let reader = factory.create_reader(self.partition, file.clone(), footer_bytes, metrics)?;
        Ok(SharedFile::new(reader, self.context.clone()))
    }

    fn start(
        &self,
        source: &dyn FileSource,
        config: &FileScanConfig,
        file: PartitionedFile,
    ) -> Result<FileOpening> {
        let source = source.with_batch_size(self.settings.batch_rows);
        let reader = source.create_morselizer(self.store.clone(), config, self.partition)?;
        FileOpening::new(&*reader, file)
    }
}

fn projected(source: &ParquetSource, columns: &ProjectionExprs) -> Result<Arc<dyn FileSource>> {
    let source = source.try_pushdown_projection(columns)?;
    source.ok_or_else(|| internal_datafusion_err!("the reader of Parquet declined a projection"))
}
