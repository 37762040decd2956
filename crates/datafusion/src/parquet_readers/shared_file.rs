//! A file that DataFusion's reader opens many times, though it is opened and its footer is parsed only once.

use crate::pool::GuessedCharge;
use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, future::BoxFuture, lock::Mutex};
use std::sync::{Arc, OnceLock};
use std::{fmt, ops::Range};

/// A row group's ordinal has 16 bits, with a sign.
pub const MAX_NUMBERED_ROW_GROUPS: usize = 1 << 15;

/// Clones share the file. As a factory it gives out a clone, whichever file is asked for.
#[derive(Clone)]
pub struct SharedFile {
    /// One task makes all the reads, in turn, so the lock is never waited for.
    reader: Arc<Mutex<Box<dyn AsyncFileReader + Send>>>,
    footer: Arc<OnceLock<Arc<ParquetMetaData>>>,
    /// Whether the offset index has been looked for. Some files have none.
    has_sought_index: bool,
    context: Arc<TaskContext>,
    charges: Arc<Mutex<Vec<GuessedCharge>>>,
}

impl SharedFile {
    pub fn new(reader: Box<dyn AsyncFileReader + Send>, context: Arc<TaskContext>) -> Self {
        Self {
            reader: Arc::new(Mutex::new(reader)),
            footer: Arc::default(),
            has_sought_index: false,
            context,
            charges: Arc::default(),
        }
    }

    /// `None` until a reader has asked for it.
    pub fn footer(&self) -> Option<&Arc<ParquetMetaData>> {
        self.footer.get()
    }

    /// Charges the query for `what` until the file is closed, as far as there is room to spare. Returns what there was no room for.
    pub async fn charge(&self, what: &str, bytes: usize) -> DataFusionResult<usize> {
        if bytes == 0 {
            return Ok(0);
        }
        let Some(charge) = GuessedCharge::new(&self.context, what, bytes).await? else {
            return Ok(0);
        };
        let unpaid = charge.unpaid_bytes();
        self.charges.lock().await.push(charge);
        Ok(unpaid)
    }

    /// Gives this and its later clones another footer.
    async fn replace_footer(&mut self, footer: ParquetMetaData) -> DataFusionResult<()> {
        self.charge("Parquet footer", footer.memory_size()).await?;
        self.footer = Arc::new(Arc::new(footer).into());
        Ok(())
    }

    /// Parquet's decoder finds a row group's first row by its ordinal, which a file that was merged from others may repeat.
    pub async fn number_row_groups(&mut self) -> DataFusionResult<()> {
        let Some(footer) = self.footer() else { return Ok(()) };
        let groups = footer.row_groups().iter().zip(0..=i16::MAX);
        if groups.clone().all(|(group, ordinal)| group.ordinal() == Some(ordinal)) {
            return Ok(());
        }
        let groups =
            groups.map(|(it, ordinal)| it.clone().into_builder().set_ordinal(ordinal).build());
        let groups = groups.collect::<Result<_>>()?;
        let numbered = ParquetMetaData::clone(footer).into_builder().set_row_groups(groups).build();
        self.replace_footer(numbered).await
    }

    /// If `rows` skips any, finds out where each page is, so that only theirs are fetched.
    pub async fn load_offset_index_for(&mut self, rows: &RowSelection) -> DataFusionResult<()> {
        let is_wanted = rows.skipped_row_count() > 0 && !self.has_sought_index;
        let Some(footer) = self.footer().filter(|it| is_wanted && it.offset_index().is_none())
        else {
            return Ok(());
        };
        let mut loader = ParquetMetaDataReader::new_with_metadata(ParquetMetaData::clone(footer))
            .with_offset_index_policy(PageIndexPolicy::Optional);
        loader.load_page_index(&mut *self).await?;
        self.has_sought_index = true;
        self.replace_footer(loader.finish()?).await
    }
}

impl AsyncFileReader for SharedFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async { self.reader.lock().await.get_bytes(range).await }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async { self.reader.lock().await.get_byte_ranges(ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let footer = async move {
            if let Some(footer) = self.footer() {
                return Ok(footer.clone());
            }
            let footer = self.reader.lock().await.get_metadata(options).await?;
            Ok(self.footer.get_or_init(|| footer).clone())
        };
        footer.boxed()
    }
}

impl ParquetFileReaderFactory for SharedFile {
    fn create_reader(
        &self,
        _partition: usize,
        _file: PartitionedFile,
        _footer_bytes: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> DataFusionResult<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }
}

impl fmt::Debug for SharedFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SharedFile").finish_non_exhaustive()
    }
}
