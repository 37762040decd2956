//! A scratch file for the finished pages of the row group that is being written.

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

use crate::system_error::ScratchFailed;

const KEEP_PAGES: &str = "keep the output's pages";

/// All columns share the one file, since a table can have more columns than we have descriptors.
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
    /// The pages that have yet to be taken back.
    waiting: usize,
    has_failed: bool,
}

impl ScratchPages {
    /// Makes an unnamed file in `dir`.
    pub fn new(dir: &Path) -> anyhow::Result<Self> {
        let file =
            tempfile::tempfile_in(dir).with_context(|| ScratchFailed::new(KEEP_PAGES, dir))?;
        let file = PageFile { file, end: 0, waiting: 0, has_failed: false };
        Ok(Self { dir: dir.to_owned(), file: Arc::new(Mutex::new(file)) })
    }

    /// Names the scratch folder in the writer's `error`, if that is where it failed.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        if lock(&self.file).has_failed {
            error.context(ScratchFailed::new(KEEP_PAGES, &self.dir))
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
    fn append(&mut self, page: &[u8]) -> io::Result<u64> {
        let offset = self.end;
        self.file.write_all_at(page, offset).inspect_err(|_| self.has_failed = true)?;
        self.end += page.len() as u64;
        self.waiting += 1;
        Ok(offset)
    }

    fn take(&mut self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut page = vec![0; len];
        self.file.read_exact_at(&mut page, offset).inspect_err(|_| self.has_failed = true)?;
        self.waiting -= 1;
        // The next row group reuses the space, so the file never outgrows one.
        if self.waiting == 0 {
            self.end = 0;
        }
        Ok(page)
    }
}

/// The pages of one column chunk. A key is an index into `extents`.
struct ColumnPages {
    file: Arc<Mutex<PageFile>>,
    /// The offset and the length of each.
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
