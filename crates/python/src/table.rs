//! A cached table, and a scan of one.

use crate::batches::Batches;
use crate::capsule::{Capsule, export_schema};
use crate::errors::Result;
use crate::filter::{ColumnPath, Filter};
use crate::input::Input;
use crate::python_file::PythonFile;
use crate::table_file::write_header;
use crate::this_process::ThisProcess;
use forebay::TableWriter;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

/// A Python table is this one partition of a table of the library's.
pub const PARTITION: usize = 0;

/// A column's name, type, encodings and bytes.
type ColumnSize = (String, String, Vec<&'static str>, u64);

#[pyclass(frozen, module = "forebay._native")]
pub struct Table(ThisProcess<forebay::Table>);

impl Table {
    pub fn new(table: forebay::Table) -> Self {
        Self(ThisProcess::new(table))
    }
}

/// Writes all of `input`, and then makes its rows appear.
pub fn write_all(py: Python<'_>, input: Input<'_>, mut writer: TableWriter) -> Result<()> {
    let schema = writer.schema().clone();
    input.for_each("Caching", &schema, |batch| writer.write(batch))?;
    Ok(py.detach(|| writer.finish().map(drop))?)
}

#[pymethods]
impl Table {
    fn append(&self, py: Python<'_>, parts: Bound<'_, PyIterator>) -> Result<()> {
        let table = self.0.get()?;
        write_all(py, Input::open(parts)?, py.detach(|| table.appender(PARTITION))?)
    }

    fn scan(
        &self,
        py: Python<'_>,
        columns: Option<Vec<ColumnPath>>,
        filter: Option<&Filter>,
        limit: Option<usize>,
        batch_rows: Option<usize>,
    ) -> Result<Scan> {
        let mut scan = self.0.get()?.scan();
        if let Some(rows) = batch_rows {
            scan = scan.batch_size(rows);
        }
        if let Some(columns) = columns {
            scan = scan.columns(columns);
        }
        if let Some(Filter(filter)) = filter {
            scan = scan.filter(filter.clone());
        }
        if let Some(limit) = limit {
            scan = scan.limit(limit);
        }
        // Opening it loads nothing, and finds any mistake now.
        py.detach(|| scan.clone().open().map(drop))?;
        Ok(Scan(ThisProcess::new(scan)))
    }

    fn export(&self, file: &Bound<'_, PyAny>) -> Result<()> {
        let table = self.0.get()?;
        PythonFile::with(file, "Exporting", |out| {
            let partition = table.partition(PARTITION)?;
            write_header(table.schema(), out)?;
            Ok(partition.export(out).map(drop)?)
        })
    }

    fn ticket(&self, py: Python<'_>) -> Result<Vec<u8>> {
        let table = self.0.get()?;
        Ok(py.detach(|| table.partition(PARTITION))?.ticket().to_bytes())
    }

    fn free(&self, py: Python<'_>) -> Result<()> {
        let table = self.0.get()?;
        py.detach(|| table.free());
        Ok(())
    }

    fn is_freed(&self) -> Result<bool> {
        Ok(self.0.get()?.is_freed())
    }

    /// Its rows, and its bytes in all, in memory and only on the disk.
    fn size(&self, py: Python<'_>) -> Result<(u64, u64, u64, u64)> {
        let table = self.0.get()?;
        let size = py.detach(|| table.check_live().map(|()| table.size()))?;
        Ok((size.rows, size.cached_bytes, size.memory_bytes, size.disk_only_bytes))
    }

    fn column_sizes(&self, py: Python<'_>) -> Result<Vec<ColumnSize>> {
        let table = self.0.get()?;
        let columns = py.detach(|| table.column_sizes()).into_iter().zip(table.schema().fields());
        Ok(columns
            .map(|(size, field)| {
                (size.name, field.data_type().to_string(), size.encodings, size.bytes)
            })
            .collect())
    }

    fn column_names(&self) -> Result<Vec<&String>> {
        Ok(self.0.get()?.schema().fields().iter().map(|field| field.name()).collect())
    }

    fn schema_capsule<'py>(&self, py: Python<'py>) -> Result<Capsule<'py>> {
        export_schema(py, self.0.get()?.schema())
    }
}

/// The settings of a scan, which can be opened any number of times.
#[pyclass(frozen, module = "forebay._native")]
pub struct Scan(ThisProcess<forebay::Scan>);

#[pymethods]
impl Scan {
    fn open(&self, py: Python<'_>) -> Result<Batches> {
        let scan = self.0.get()?;
        let batches = py.detach(|| scan.clone().open())?;
        Ok(Batches::new(batches.schema().clone(), batches))
    }
}
