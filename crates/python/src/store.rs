//! A store, and the calls that make tables and sorts in it.

use crate::batches::Batches;
use crate::errors::{Failure, Result};
use crate::filter::ColumnPath;
use crate::input::Input;
use crate::python_file::PythonFile;
use crate::table::{PARTITION, Table, write_all};
use crate::table_file::read_header;
use crate::this_process::ThisProcess;
use arrow_schema::SchemaRef;
use bytesize::ByteSize;
use forebay::buffer::{SortKey, Sorter};
use forebay::{Scope, Ticket};
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::{num::NonZero, thread};

fn parse_size(text: &str) -> Result<u64> {
    let size = text.parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| Failure::invalid_input(format!("{text:?} is not a size such as \"256MiB\"")))
}

struct OpenStore {
    store: forebay::Store,
    /// Has every table, and frees them when it drops. It is `None` once the store is closed.
    tables: Mutex<Option<Scope>>,
}

impl OpenStore {
    /// Call this without the GIL, since making a table can wait for the disk.
    fn with_scope<T>(&self, work: impl FnOnce(&Scope) -> forebay::Result<T>) -> Result<T> {
        let scope = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(work(scope.as_ref().ok_or_else(|| Failure::freed("the store has been closed"))?)?)
    }

    fn new_table(&self, schema: SchemaRef) -> Result<forebay::Table> {
        self.with_scope(|scope| scope.unnamed_dataset().table(schema))
    }
}

#[pyclass(frozen, module = "forebay._native")]
pub struct Store(ThisProcess<OpenStore>);

#[pymethods]
impl Store {
    #[new]
    fn new(
        memory: Option<&str>,
        spill_dirs: Vec<PathBuf>,
        disk_quota: Option<&str>,
    ) -> Result<Self> {
        let mut builder =
            spill_dirs.into_iter().fold(forebay::Store::builder(), |it, dir| it.spill_dir(dir));
        if let Some(memory) = memory {
            builder = builder.memory(parse_size(memory)?.try_into().unwrap_or(usize::MAX));
        }
        if let Some(quota) = disk_quota {
            builder = builder.disk_quota(parse_size(quota)?);
        }
        let store = builder.build()?;
        let tables = Mutex::new(Some(store.scope("tables")?));
        Ok(Self(ThisProcess::new(OpenStore { store, tables })))
    }

    fn warnings(&self) -> Result<Vec<String>> {
        Ok(self.0.get()?.store.warnings())
    }

    fn cache(&self, py: Python<'_>, parts: Bound<'_, PyIterator>) -> Result<Table> {
        let store = self.0.get()?;
        let input = Input::open(parts)?;
        let schema = input.schema();
        let table = py.detach(|| store.new_table(schema))?;
        write_all(py, input, py.detach(|| table.writer(PARTITION))?)?;
        Ok(Table::new(table))
    }

    /// Each key is a column, whether it descends, and whether its nulls come first.
    fn sort(
        &self,
        py: Python<'_>,
        parts: Bound<'_, PyIterator>,
        keys: Vec<(ColumnPath, bool, bool)>,
    ) -> Result<Batches> {
        let store = self.0.get()?;
        let input = Input::open(parts)?;
        let schema = input.schema();
        let keys = keys.into_iter().map(|(column, is_descending, has_nulls_first)| {
            let key = if is_descending {
                SortKey::descending(column)
            } else {
                SortKey::ascending(column)
            };
            if has_nulls_first { key.nulls_first() } else { key }
        });
        let mut sorter = py.detach(|| -> Result<_> {
            let account = store.with_scope(|scope| Ok(scope.account().clone()))?;
            let threads = thread::available_parallelism().map_or(1, NonZero::get);
            Ok(Sorter::builder(&account).threads(threads).batches(schema.clone(), keys)?)
        })?;
        input.for_each("Sorting", &schema, |batch| sorter.push(batch))?;
        Ok(Batches::new(schema, py.detach(|| sorter.finish())?))
    }

    fn import_table(&self, file: &Bound<'_, PyAny>) -> Result<Table> {
        let store = self.0.get()?;
        PythonFile::with(file, "Importing", |input| {
            let table = store.new_table(read_header(input)?)?;
            table.import(PARTITION, input)?;
            Ok(Table::new(table))
        })
    }

    fn resolve(&self, py: Python<'_>, ticket: &[u8]) -> Result<Table> {
        let store = &self.0.get()?.store;
        let partition = py.detach(|| store.resolve(&Ticket::from_bytes(ticket)?))?;
        Ok(Table::new(partition.dataset().clone().try_into()?))
    }

    fn stats(&self, py: Python<'_>) -> Result<HashMap<&'static str, u64>> {
        let store = &self.0.get()?.store;
        let stats = py.detach(|| store.stats());
        Ok(HashMap::from([
            ("limit", stats.limit as u64),
            ("used", stats.used as u64),
            ("peak", stats.peak as u64),
            ("disk_bytes", stats.disk_bytes),
            ("disk_bytes_read", stats.disk_bytes_read),
            ("disk_bytes_written", stats.disk_bytes_written),
        ]))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        let tables = &self.0.get()?.tables;
        py.detach(|| drop(tables.lock().unwrap_or_else(PoisonError::into_inner).take()));
        Ok(())
    }
}
