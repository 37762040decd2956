//! A file that DataFusion's reader opens many times, though it is opened and its footer is parsed only once.

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::arrow::{arrow_reader::ArrowReaderOptions, async_reader::AsyncFileReader};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, future::BoxFuture, lock::Mutex};
use std::sync::{Arc, OnceLock};
use std::{fmt, ops::Range};

/// Clones share the file. As a factory it gives out a clone, whichever file is asked for.
#[derive(Clone)]
pub struct SharedFile {
    /// One task makes all the reads, in turn, so the lock is never waited for.
    reader: Arc<Mutex<Box<dyn AsyncFileReader + Send>>>,
    footer: Arc<OnceLock<Arc<ParquetMetaData>>>,
    /// Whether the offset index has been looked for. Some files have none.
    has_sought_index: bool,
}

impl SharedFile {
    pub fn new(reader: Box<dyn AsyncFileReader + Send>) -> Self {
        Self {
            reader: Arc::new(Mutex::new(reader)),
            footer: Arc::default(),
            has_sought_index: false,
        }
    }

    /// `None` until a reader has asked for it.
    pub fn footer(&self) -> Option<&Arc<ParquetMetaData>> {
        self.footer.get()
    }

    /// Gives this and its later clones a footer that says where each page is, so that a reader of some rows fetches only their pages.
    /// Returns the size of that footer if it is a new one, and otherwise zero.
    pub async fn load_offset_index(&mut self) -> Result<usize> {
        let lacks_index = |footer: &&Arc<ParquetMetaData>| footer.offset_index().is_none();
        let Some(footer) = self.footer().filter(lacks_index).filter(|_| !self.has_sought_index)
        else {
            return Ok(0);
        };
        let mut loader = ParquetMetaDataReader::new_with_metadata(ParquetMetaData::clone(footer))
            .with_offset_index_policy(PageIndexPolicy::Optional);
        loader.load_page_index(&mut *self).await?;
        let indexed = loader.finish()?;
        let bytes = indexed.memory_size();
        self.footer = Arc::new(Arc::new(indexed).into());
        self.has_sought_index = true;
        Ok(bytes)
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
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }
}

impl fmt::Debug for SharedFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SharedFile").finish_non_exhaustive()
    }
}
