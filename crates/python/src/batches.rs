//! Batches on their way to Python: a running scan or sort, and one batch of it.

use crate::capsule::{Capsule, export_batch, export_schema, export_stream};
use crate::errors::{Failure, Result};
use crate::this_process::ThisProcess;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::SchemaRef;
use pyo3::prelude::*;
use std::iter;
use std::sync::{Arc, Mutex, PoisonError};

type Source = Box<dyn Iterator<Item = forebay::Result<RecordBatch>> + Send>;

enum Reading {
    Open(Source),
    Ended,
    /// It has been closed, or has failed, before its last row.
    Stopped,
}

/// A scan or a sort, which its Python object and any Arrow streams of it read from in turn. The lock is
/// never taken with the GIL held, since a read can wait for the disk.
struct Reader(ThisProcess<Mutex<Reading>>);

impl Reader {
    fn next(&self) -> Result<Option<RecordBatch>> {
        let mut reading = self.0.get()?.lock().unwrap_or_else(PoisonError::into_inner);
        let next = match &mut *reading {
            Reading::Open(source) => source.next().transpose(),
            Reading::Ended => return Ok(None),
            Reading::Stopped => {
                return Err(Failure::freed(
                    "these batches were closed, or failed, before their end",
                ));
            }
        };
        match next {
            Ok(Some(_)) => {}
            Ok(None) => *reading = Reading::Ended,
            Err(_) => *reading = Reading::Stopped,
        }
        Ok(next?)
    }
}

/// Batches that can be read once.
#[pyclass(frozen, module = "forebay._native")]
pub struct Batches {
    schema: SchemaRef,
    reader: Arc<Reader>,
}

impl Batches {
    pub fn new(
        schema: SchemaRef,
        source: impl Iterator<Item = forebay::Result<RecordBatch>> + Send + 'static,
    ) -> Self {
        let reading = Mutex::new(Reading::Open(Box::new(source)));
        Self { schema, reader: Arc::new(Reader(ThisProcess::new(reading))) }
    }
}

#[pymethods]
impl Batches {
    fn next_batch(&self, py: Python<'_>) -> Result<Option<Batch>> {
        Ok(py.detach(|| self.reader.next())?.map(Batch))
    }

    fn close(&self, py: Python<'_>) -> Result<()> {
        let reading = self.reader.0.get()?;
        py.detach(|| {
            let mut reading = reading.lock().unwrap_or_else(PoisonError::into_inner);
            if let Reading::Open(_) = *reading {
                *reading = Reading::Stopped;
            }
        });
        Ok(())
    }

    fn schema_capsule<'py>(&self, py: Python<'py>) -> Result<Capsule<'py>> {
        export_schema(py, &self.schema)
    }

    fn stream_capsule<'py>(&self, py: Python<'py>) -> Result<Capsule<'py>> {
        let reading = self.reader.0.get()?;
        // An empty stream would look like a table with no rows, as when a notebook's cell is run again.
        if py.detach(|| {
            matches!(*reading.lock().unwrap_or_else(PoisonError::into_inner), Reading::Ended)
        }) {
            return Err(Failure::freed(
                "these batches have been read. To keep them, use Store.cache",
            ));
        }
        let reader = self.reader.clone();
        let batches = iter::from_fn(move || reader.next().map_err(Failure::into_arrow).transpose());
        export_stream(py, RecordBatchIterator::new(batches, self.schema.clone()))
    }
}

#[pyclass(frozen, module = "forebay._native")]
pub struct Batch(RecordBatch);

#[pymethods]
impl Batch {
    fn num_rows(&self) -> usize {
        self.0.num_rows()
    }

    fn column_names(&self) -> Vec<&String> {
        self.0.schema_ref().fields().iter().map(|field| field.name()).collect()
    }

    fn array_capsules<'py>(&self, py: Python<'py>) -> Result<(Capsule<'py>, Capsule<'py>)> {
        export_batch(py, &self.0)
    }

    fn stream_capsule<'py>(&self, py: Python<'py>) -> Result<Capsule<'py>> {
        export_stream(py, RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema()))
    }
}
