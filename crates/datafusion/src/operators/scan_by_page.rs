//! Runs a scan of Parquet files with a [`ByPageReader`] for each partition, if a row group may be too large for DataFusion's.

use crate::parquet_readers::{ByPageReader, ParquetScan};
use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::BatchStream;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource,
};
use datafusion::datasource::source::{DataSource, DataSourceExec, OpenArgs};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::{PhysicalExpr, projection::ProjectionExprs};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SplitMetrics};
use datafusion::physical_plan::stream::BatchSplitStream;
use futures::FutureExt;
use std::any::Any;
use std::sync::{Arc, OnceLock};

/// It passes for DataFusion's scan, since programs look for that in their plans.
#[derive(Debug)]
pub struct ScanByPage {
    memory_limit: usize,
    /// The files of a run whose partitions may take each other's work.
    shared_files: OnceLock<Option<Arc<dyn Any + Send + Sync>>>,
}

impl ScanByPage {
    /// `None` if `node` is no such scan.
    pub fn in_place_of(node: &PlanRef, memory_limit: usize) -> Option<PlanRef> {
        ParquetScan::of(node.downcast_ref()?)?.share_to_enforce(memory_limit)?;
        let replacement = Self { memory_limit, shared_files: OnceLock::new() };
        Some(ReplacementExec::disguised(node.clone(), Box::new(replacement)))
    }
}

impl Replacement for ScanByPage {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let (partition, context) = (task.partition, task.context.clone());
        let config = task.node::<DataSourceExec>().data_source().downcast_ref::<FileScanConfig>();
        let mut config = config.expect("it scans files").clone();
        let Some(reader) = ByPageReader::new(&config, self.memory_limit, partition, &context)?
        else {
            return task.stock.execute(partition, context);
        };
        let settings = context.session_config();
        let shared =
            self.shared_files.get_or_init(|| config.create_sibling_state(settings.options()));
        let batch_rows = settings.batch_size();
        let splits = SplitMetrics::new(config.file_source.metrics(), partition);

        config.file_source = Arc::new(Source { stock: config.file_source, reader });
        let arguments = OpenArgs::new(partition, context).with_shared_state(shared.clone());
        Ok(Box::pin(BatchSplitStream::new(config.open_with_args(arguments)?, batch_rows, splits)))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self { memory_limit: self.memory_limit, shared_files: OnceLock::new() })
    }
}

/// What DataFusion's stream of files is given in order to open them with our reader. No planner sees it.
#[derive(Clone)]
struct Source {
    stock: Arc<dyn FileSource>,
    reader: Arc<ByPageReader>,
}

impl FileOpener for Source {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        Ok(self.reader.clone().open(file).boxed())
    }
}

impl FileSource for Source {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    /// The reader has found that size for itself.
    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn table_schema(&self) -> &TableSchema {
        self.stock.table_schema()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.stock.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.stock.metrics()
    }

    fn file_type(&self) -> &str {
        self.stock.file_type()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }
}
