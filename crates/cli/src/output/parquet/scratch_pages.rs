//! A scratch file for the finished pages of the Parquet row group that is being written.
//!
//! The `parquet` crate asks [`ScratchPages`] for a [`PageStore`] for each column chunk. It puts
//! each page there as it is finished, and takes them all back when it writes the row group. All
//! columns append to one file, since a table can have more columns than the process has
//! descriptors.
//!
//! The file is behind a mutex, held for each read or write, because the crate requires the page
//! stores to be `Send`. Only one thread writes an output, so nothing ever waits for it.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Context;
use bytes::Bytes;
use parquet::{
    arrow::arrow_writer::{PageKey, PageStore, PageStoreArgs, PageStoreFactory},
    errors::Result,
};

use crate::system_error::ScratchFileError;

/// What an error says that the command could not do.
const KEEP_PAGES: &str = "keep the output's pages";

/// The owner of the scratch file, which makes a [`ColumnPages`] for each column chunk.
#[derive(Debug)]
pub struct ScratchPages {
    dir: PathBuf,
    file: Arc<Mutex<PageFile>>,
}

#[derive(Debug)]
struct PageFile {
    file: File,
    /// Where the next page goes.
    end: u64,
    /// How many pages have been put in the file and not yet taken back.
    stored_pages: usize,
    /// Whether a read or a write has failed. The writer's error would not say which file it was.
    has_failed: bool,
}

impl ScratchPages {
    /// Makes an unnamed file in `dir`.
    pub fn new(dir: &Path) -> anyhow::Result<Self> {
        let file =
            tempfile::tempfile_in(dir).with_context(|| ScratchFileError::new(KEEP_PAGES, dir))?;
        let file = PageFile { file, end: 0, stored_pages: 0, has_failed: false };
        Ok(Self { dir: dir.to_owned(), file: Arc::new(Mutex::new(file)) })
    }

    /// Adds the scratch folder to the Parquet writer's `error`, if it was the scratch file that
    /// failed.
    pub fn add_scratch_context(&self, error: anyhow::Error) -> anyhow::Error {
        if lock(&self.file).has_failed {
            error.context(ScratchFileError::new(KEEP_PAGES, &self.dir))
        } else {
            error
        }
    }
}

impl PageStoreFactory for ScratchPages {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(ColumnPages { file: self.file.clone(), extents: Vec::new() }))
    }
}

fn lock(file: &Mutex<PageFile>) -> MutexGuard<'_, PageFile> {
    file.lock().expect("a panic ends the command")
}

impl PageFile {
    /// Writes `page` at the end of the file, and returns its offset.
    fn append(&mut self, page: &[u8]) -> io::Result<u64> {
        let offset = self.end;
        self.file.write_all_at(page, offset).inspect_err(|_| self.has_failed = true)?;
        self.end += page.len() as u64;
        self.stored_pages += 1;
        Ok(offset)
    }

    /// Reads a page back. Each page must be taken exactly once.
    fn take(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut page = vec![0; len];
        self.file.read_exact_at(&mut page, offset).inspect_err(|_| self.has_failed = true)?;
        self.stored_pages -= 1;
        // The row group has been written. The next one reuses the space, so the file never grows
        // larger than one row group.
        if self.stored_pages == 0 {
            self.end = 0;
        }
        Ok(page)
    }
}

/// The pages of one column chunk. A key is an index into `extents`.
struct ColumnPages {
    file: Arc<Mutex<PageFile>>,
    /// The offset and the length of each page in the file.
    extents: Vec<(u64, usize)>,
}

impl PageStore for ColumnPages {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        let key = PageKey::new(self.extents.len() as u64);
        self.extents.push((lock(&self.file).append(&page)?, page.len()));
        Ok(key)
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        let (offset, len) = self.extents[key.get() as usize];
        Ok(lock(&self.file).take(offset, len)?.into())
    }
}
