//! One partition of a scan of remote files. For each file:
//!
//! 1. It is checked that the version which the query reads is the one that it was planned for.
//! 2. A Parquet row group is read from [our columns](super::columns) if the cache has all that are needed, or has their
//!    bytes and an earlier query has scanned the file. So no fetch is ever made for their sake, and one pass over a lake encodes nothing.
//! 3. All other rows, in their order, are left to DataFusion's own reader, whose fetches go through the cache.
//!
//! Whatever goes wrong in step 2 before a row is decoded only sends those rows to step 3.

use super::columns::FileColumns;
use super::file_request::{FileRequest, ScanExpressions, parquet_source};
use super::scope::{QueryFiles, Scope};
use super::version_check::VersionCheck;
use crate::parquet_readers::{ByPageReader, FileOpening};
use crate::pool::account_of;
use crate::streams::{BatchStream, Output, batch_with_row_count, batches};
use datafusion::arrow::{array::RecordBatch, datatypes::SchemaRef};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetAccessPlan,
};
use datafusion::datasource::physical_plan::{
    FileScanConfig, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::error::Result;
use datafusion::execution::{TaskContext, async_try_stream};
use datafusion::object_store::ObjectStore;
use datafusion::parquet::arrow::{arrow_reader::RowSelection, async_reader::AsyncFileReader};
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};
use datafusion_datasource::morsel::Morselizer;
use forebay::encoded::SelectedRows;
use forebay_objects::ObjectVersion;
use futures::TryStreamExt;
use parking_lot::Mutex;
use std::{collections::VecDeque, iter, ops::Range, sync::Arc};

/// The files, or parts of files, that have not been started.
pub type FileQueue = Arc<Mutex<VecDeque<PartitionedFile>>>;

/// What all partitions of one scan are to do.
#[derive(Clone, Debug)]
pub struct ScanRequest {
    pub config: FileScanConfig,
    /// The filter above DataFusion's scan, which is ours to apply.
    pub filter: Option<FilterExec>,
    pub query: Arc<QueryFiles>,
    /// The dynamic filters by which rows may be dropped.
    pub safe_filter_ids: Vec<u64>,
    /// DataFusion's reader then takes the best row groups first, and skips most of the others, which ours cannot match.
    pub feeds_top_k: bool,
}

#[derive(Clone)]
struct CacheMetrics {
    hits: Count,
    misses: Count,
    bytes_saved: Count,
    bytes_fetched: Count,
    encoded_row_groups: Count,
}

pub struct FileReader {
    pub batch_rows: usize,
    request: Arc<ScanRequest>,
    query: Arc<QueryFiles>,
    schema: SchemaRef,
    partition: usize,
    context: Arc<TaskContext>,
    store: Arc<dyn ObjectStore>,
    /// `None` if the store has no cache in front of it.
    versions: Option<VersionCheck>,
    stock: Box<dyn Morselizer>,
    /// What runs that reader, if a row group may be too large for it.
    by_page: Option<Arc<ByPageReader>>,
    /// `None` unless these are Parquet files that DataFusion reads in its usual way.
    parquet: Option<ParquetSource>,
    /// `None` if no row may come from our columns.
    expressions: Option<ScanExpressions>,
    metrics: CacheMetrics,
}

impl FileReader {
    pub fn new(
        request: Arc<ScanRequest>,
        schema: SchemaRef,
        partition: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        let (config, runtime) = (&request.config, context.runtime_env());
        let store = runtime.object_store(&config.object_store_url)?;
        let batch_rows = config.batch_size.unwrap_or(context.session_config().batch_size());
        let source = config.file_source.with_batch_size(batch_rows);
        let parquet = parquet_source(config).cloned();
        let expressions = parquet.as_ref().filter(|_| !request.feeds_top_k).and_then(|parquet| {
            ScanExpressions::of(config, parquet, request.filter.as_ref(), &request.safe_filter_ids)
        });
        let query = request.query.for_run(context);
        let versions = query.snapshot(&runtime, config.object_store_url.as_ref()).map(|snapshot| {
            VersionCheck {
                query: query.clone(),
                snapshot,
                runtime,
                source: source.clone(),
                is_usual_parquet: parquet.is_some(),
            }
        });
        let by_page = match account_of(context) {
            Some(query) => ByPageReader::new(config, query.limit(), partition, context)?,
            None => None,
        };
        let counter = |name| {
            MetricBuilder::new(source.metrics())
                .with_type(MetricType::Summary)
                .counter(name, partition)
        };
        Ok(Self {
            metrics: CacheMetrics {
                hits: counter("cache_hits"),
                misses: counter("cache_misses"),
                bytes_saved: counter("bytes_saved"),
                bytes_fetched: counter("bytes_fetched"),
                encoded_row_groups: counter("encoded_row_groups"),
            },
            stock: source.create_morselizer(store.clone(), config, partition)?,
            by_page,
            context: context.clone(),
            batch_rows,
            request,
            query,
            versions,
            schema,
            partition,
            store,
            parquet,
            expressions,
        })
    }

    pub fn read(self, files: FileQueue) -> BatchStream {
        let (schema, metrics) = (self.schema.clone(), self.metrics.clone());
        let scope = Scope::Scanning(
            self.query.clone(),
            Arc::new(move |traffic| {
                metrics.hits.add(traffic.hits as usize);
                metrics.misses.add(traffic.misses as usize);
                metrics.bytes_saved.add(traffic.bytes_saved as usize);
                metrics.bytes_fetched.add(traffic.bytes_fetched as usize);
            }),
        );
        let rows = async_try_stream(move |mut output| async move {
            let next_file = || files.lock().pop_front();
            while let Some(mut file) = next_file() {
                let upcoming = |count| files.lock().iter().take(count).cloned().collect();
                let version = match &self.versions {
                    Some(versions) => versions.check(&mut file, upcoming).await?,
                    None => None,
                };
                match self.open_columns(&file, version).await {
                    Some((request, columns)) => {
                        self.read_row_groups(file, request, columns, &mut output).await?
                    }
                    None => self.read_with_stock(file, &mut output).await?,
                }
            }
            Ok(())
        });
        batches(schema, scope.stream(rows))
    }

    /// `None` if none of the file's rows may come from our columns.
    async fn open_columns(
        &self,
        file: &PartitionedFile,
        version: Option<Arc<ObjectVersion>>,
    ) -> Option<(FileRequest, FileColumns)> {
        let (version, expressions, source) =
            (version?, self.expressions.as_ref()?, self.parquet.as_ref()?);
        let default = DefaultParquetFileReaderFactory::new(self.store.clone());
        let factory = source
            .parquet_file_reader_factory()
            .map_or(&default as &dyn ParquetFileReaderFactory, |it| &**it);
        let footer_bytes =
            file.metadata_size_hint.or(source.table_parquet_options().global.metadata_size_hint);
        // DataFusion's reader would count the same file again.
        let unshown = ExecutionPlanMetricsSet::new();
        let mut reader: Box<dyn AsyncFileReader> =
            factory.create_reader(self.partition, file.clone(), footer_bytes, &unshown).ok()?;
        let request = FileRequest::new(expressions, file, &mut reader).await.ok()??;
        // A scan with a limit would wait for a whole row group to be encoded.
        let may_encode =
            self.request.config.limit.is_none() && self.query.is_later_use(&version).await;
        let payer = account_of(&self.context).filter(|_| may_encode).cloned();
        let columns = FileColumns::new(
            version,
            reader,
            request.metadata.clone(),
            [&request.tested_columns[..], &request.other_columns].concat(),
            payer,
        );
        Some((request, columns))
    }

    async fn read_row_groups(
        &self,
        file: PartitionedFile,
        mut request: FileRequest,
        mut columns: FileColumns,
        output: &mut Output,
    ) -> Result<()> {
        let groups = Vec::from_iter(
            request.row_groups.iter().map(|&group| (group, columns.can_serve(group))),
        );
        if groups.iter().all(|(_, can_serve)| !can_serve) {
            return self.read_with_stock(file, output).await;
        }
        let metadata = request.metadata.metadata().clone();
        for run in groups.chunk_by(|(_, is_ours), (_, is_next_ours)| !is_ours && !is_next_ours) {
            let mut left = ParquetAccessPlan::new_none(metadata.num_row_groups());
            run.iter().for_each(|&(group, _)| left.scan(group));
            if let [(group, true)] = *run {
                let rows = metadata.row_group(group).num_rows() as usize;
                let rows_read =
                    self.read_from_columns(group, &mut request, &mut columns, output).await?;
                if rows_read == rows {
                    self.metrics.bytes_saved.add(columns.bytes_in_file(group));
                    continue;
                }
                left.scan_selection(
                    group,
                    RowSelection::from_consecutive_ranges(iter::once(rows_read..rows), rows),
                );
            }
            self.read_with_stock(file.clone().with_extension(left), output).await?;
        }
        Ok(())
    }

    /// Returns how many of the row group's first rows it has dealt with.
    async fn read_from_columns(
        &self,
        group: usize,
        request: &mut FileRequest,
        columns: &mut FileColumns,
        output: &mut Output,
    ) -> Result<usize> {
        let mut rows_read = 0;
        if columns.encode_missing(group).await.is_ok() {
            for piece in columns.pieces(group) {
                let Some(mut selected) = self.select(group, &piece, request, columns).await else {
                    break;
                };
                self.metrics.encoded_row_groups.add(usize::from(piece.start == 0));
                while let Some(batch) = request.read(&mut selected, self.batch_rows)? {
                    output.emit(self.with_own_schema(batch)?).await;
                }
                rows_read = piece.end;
                // A filter that passes nothing must not keep the thread.
                tokio::task::consume_budget().await;
            }
        }
        Ok(rows_read)
    }

    /// Filters a piece, and gets its other columns only if any row passes. `None` if it is left to DataFusion's reader.
    async fn select(
        &self,
        group: usize,
        piece: &Range<usize>,
        request: &mut FileRequest,
        columns: &mut FileColumns,
    ) -> Option<SelectedRows> {
        let tested = columns.get(group, piece, &request.tested_columns).await?;
        let mut selected = request.select(piece.len(), tested)?;
        if !selected.is_empty() {
            let others = columns.get(group, piece, &request.other_columns).await?;
            request.scan.open(&mut selected, others).ok()?;
            self.metrics.hits.add(request.other_columns.len());
        }
        self.metrics.hits.add(request.tested_columns.len());
        Some(selected)
    }

    async fn read_with_stock(&self, file: PartitionedFile, output: &mut Output) -> Result<()> {
        let mut rows = match &self.by_page {
            Some(reader) => reader.clone().open(file).await?,
            None => FileOpening::new(&*self.stock, file)?.into_rows(),
        };
        while let Some(batch) = rows.try_next().await? {
            output.emit(self.filtered(batch)?).await;
        }
        Ok(())
    }

    fn filtered(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(filter) = &self.request.filter else { return Ok(batch) };
        let passing = batch_filter(&batch, filter.predicate())?;
        self.with_own_schema(match filter.projection() {
            Some(columns) => passing.project(columns)?,
            None => passing,
        })
    }

    /// A file's fields may differ from the table's in their metadata, and in whether they may be null.
    fn with_own_schema(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (_, columns, rows) = batch.into_parts();
        batch_with_row_count(&self.schema, columns, rows)
    }
}
