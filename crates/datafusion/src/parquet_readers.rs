//! What DataFusion's readers of Parquet files keep beside the column chunks that they have fetched.
//!
//! Each has a decoded page, a dictionary and a decompressor for every column that it reads, and tells no pool of them.

use crate::file_sinks::leaf_columns;
use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use forebay::KIB;

/// A guess at what a reader takes for each column of a large file.
const COLUMN_BYTES: usize = 256 * KIB;
/// Readers may take the limit divided by this.
pub const READERS_DIVISOR: usize = 2;

/// The columns that a scan of files decodes. It may compute far fewer from them.
pub fn columns_read(scan: &FileScanConfig) -> Option<Schema> {
    let columns = scan.file_source.projection()?.column_indices();
    scan.file_source.table_schema().table_schema().project(&columns).ok()
}

/// A scan of Parquet files, which has a reader for each partition.
pub struct ParquetScan<'a> {
    pub config: &'a FileScanConfig,
    pub columns: Schema,
}

impl<'a> ParquetScan<'a> {
    /// `None` if it reads another format.
    pub fn of(scan: &'a DataSourceExec) -> Option<Self> {
        let (config, _) = scan.downcast_to_file_source::<ParquetSource>()?;
        Some(Self { config, columns: columns_read(config)? })
    }

    /// A guess at what one reader takes, if the files are large.
    pub fn reader_bytes(&self) -> usize {
        leaf_columns(self.columns.fields()).max(1) * COLUMN_BYTES
    }

    /// How many partitions read. One that has no files takes some from the others, unless it has an order to preserve.
    pub fn readers(&self) -> usize {
        let groups = self.config.file_groups.iter();
        groups.filter(|files| !(files.is_empty() && self.config.preserve_order)).count()
    }
}
