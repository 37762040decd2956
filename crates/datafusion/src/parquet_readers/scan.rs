//! What the readers of a scan are likely to take, as far as its plan shows, and how much each may take.

use crate::strands::leaf_columns;
use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use forebay::{KIB, MIB};

/// A guess at a decoded page of a large file, with its column's dictionary if that is not known.
pub(super) const PAGE_BYTES: usize = 256 * KIB;
/// What a column takes if its dictionary and its pages are as large as most writers let them be.
const LARGE_COLUMN_BYTES: usize = 2 * MIB;
/// Readers may take the limit divided by this.
pub const READERS_DIVISOR: usize = 2;
/// That is divided into at least so many shares, since a query may have several scans.
const LEAST_SHARES: usize = 2;
/// A reader may always take so much. Several passes would save little, and each costs time.
pub(super) const LEAST_SHARE_BYTES: usize = 16 * MIB;
/// The readers of each scan of Parquet take so much without a charge. That covers a table of usual width.
pub const UNCHARGED_READERS_BYTES: usize = 8 * MIB;
/// Pages that may be larger than [`PAGE_BYTES`] are measured and charged, unless they are within the share divided by this.
pub(super) const UNCHARGED_PAGES_DIVISOR: usize = 8;

/// The columns that a scan of files decodes. It may compute far fewer from them.
pub fn columns_read(scan: &FileScanConfig) -> Option<Schema> {
    let columns = scan.file_source.projection()?.column_indices();
    scan.file_source.table_schema().table_schema().project(&columns).ok()
}

/// Whether the scan has keys for encrypted files.
pub fn may_decrypt(source: &ParquetSource) -> bool {
    let crypto = &source.table_parquet_options().crypto;
    crypto.file_decryption.is_some() || crypto.factory_id.is_some()
}

/// A scan of Parquet files, which has a reader for each partition.
pub struct ParquetScan<'a> {
    pub config: &'a FileScanConfig,
    pub source: &'a ParquetSource,
    pub columns: Schema,
}

impl<'a> ParquetScan<'a> {
    /// `None` if it reads another format.
    pub fn of(scan: &'a DataSourceExec) -> Option<Self> {
        Self::of_config(scan.data_source().downcast_ref()?)
    }

    pub fn of_config(config: &'a FileScanConfig) -> Option<Self> {
        Some(Self {
            config,
            source: config.file_source.downcast_ref()?,
            columns: columns_read(config)?,
        })
    }

    /// How many partitions read. One that has no files takes some from the others, unless it has an order to preserve.
    pub fn readers(&self) -> usize {
        let groups = self.config.file_groups.iter();
        groups.filter(|files| !(files.is_empty() && self.config.preserve_order)).count()
    }

    /// How many readers there is room for. Those that need several passes would have room, but each
    /// also has a footer, and has batches and writers above it, that grow with the columns.
    pub fn fitting_readers(&self, limit: usize) -> usize {
        (limit / READERS_DIVISOR / self.pages_bytes()).max(1)
    }

    /// A guess at what one reader has decoded, if the files are large.
    pub fn reader_bytes(&self, limit: usize) -> usize {
        self.pages_bytes().min(share_among(LEAST_SHARES, limit))
    }

    /// The most that one reader may take. `None` if the files are too small to need more, or to have pages that matter.
    pub fn share_to_enforce(&self, limit: usize) -> Option<usize> {
        let (share, largest_file) = (self.share(limit), self.largest_file()?);
        // Statistics leave out the size of nested columns.
        let is_unknown = self.columns.fields().iter().any(|it| it.data_type().is_nested());
        let is_large = largest_file > share / UNCHARGED_PAGES_DIVISOR
            || largest_file + self.pages_bytes() > share;
        (is_large || is_unknown).then_some(share)
    }

    /// Whether a row group is likely enough to need spill files that room should be kept for those.
    pub fn may_need_passes(&self, limit: usize) -> bool {
        let (leaves, share) = (leaf_columns(self.columns.fields()), self.share(limit));
        let is_large = |file: usize| file.saturating_add(self.pages_bytes()) > share;
        leaves * LARGE_COLUMN_BYTES > share && self.largest_file().is_some_and(is_large)
    }

    fn share(&self, limit: usize) -> usize {
        share_among(self.readers().max(LEAST_SHARES), limit)
    }

    fn largest_file(&self) -> Option<usize> {
        let files = self.config.file_groups.iter().flat_map(|group| group.iter());
        files.map(stored_and_decoded_bytes).max()
    }

    fn pages_bytes(&self) -> usize {
        leaf_columns(self.columns.fields()).max(1) * PAGE_BYTES
    }
}

/// A small file may have large pages, if they compress well. Its statistics show that, if it has any.
fn stored_and_decoded_bytes(file: &PartitionedFile) -> usize {
    let columns = file.statistics.iter().flat_map(|it| &it.column_statistics);
    let decoded = columns.filter_map(|column| column.byte_size.get_value().copied());
    decoded.fold(file.object_meta.size as usize, usize::saturating_add)
}

fn share_among(readers: usize, limit: usize) -> usize {
    (limit / READERS_DIVISOR / readers).max(LEAST_SHARE_BYTES)
}
