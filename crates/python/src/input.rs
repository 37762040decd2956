//! Reads a Python source a batch at a time, for a writer or a sorter.

use crate::capsule::{ImportedStream, import_stream};
use crate::errors::{Failure, Result};
use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use std::time::{Duration, Instant};

/// A larger batch is taken in slices, so that Ctrl-C need not wait for all of it.
const MAX_ROWS_AT_ONCE: usize = 1 << 16;
/// Work that ends sooner than this shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// A count on standard error, drawn only if that is a terminal, and erased when it drops.
pub struct Progress {
    bar: ProgressBar,
    /// When the work began, until the count is first shown.
    quiet_since: Option<Instant>,
}

impl Progress {
    /// `template` is indicatif's.
    pub fn new(template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, quiet_since: Some(Instant::now()) }
    }

    pub fn add(&mut self, count: usize) {
        if self.quiet_since.take_if(|start| start.elapsed() >= QUIET_TIME).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(count as u64);
    }
}

/// A series of objects that each have `__arrow_c_stream__`, read as one stream.
pub struct Input<'py> {
    parts: Bound<'py, PyIterator>,
    stream: ImportedStream,
}

impl<'py> Input<'py> {
    pub fn open(mut parts: Bound<'py, PyIterator>) -> Result<Self> {
        let first = parts.next().ok_or_else(|| {
            Failure::invalid_input(
                "the input has no batches, and so no schema. Give an empty table instead",
            )
        })?;
        Ok(Self { stream: import_stream(&first?)?, parts })
    }

    /// That of its first part.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema.clone()
    }

    /// Gives all the rows to `consume`, without the GIL. `task` names the work on a terminal, and
    /// `schema` is that of the table or the sort that they go to.
    pub fn for_each(
        self,
        task: &str,
        schema: &Schema,
        mut consume: impl FnMut(&RecordBatch) -> forebay::Result<()> + Send,
    ) -> Result<()> {
        let Self { mut parts, mut stream } = self;
        let py = parts.py();
        let mut progress = Progress::new(&format!("{task}: {{human_pos}} rows in {{elapsed}}"));
        loop {
            check_meanings(&stream.schema, schema)?;
            while let Some(batch) = stream.next_batch(py)? {
                for start in (0..batch.num_rows().max(1)).step_by(MAX_ROWS_AT_ONCE) {
                    let slice = batch.slice(start, MAX_ROWS_AT_ONCE.min(batch.num_rows() - start));
                    py.detach(|| consume(&slice))?;
                    progress.add(slice.num_rows());
                    py.check_signals()?;
                }
            }
            drop(stream);
            let Some(part) = parts.next() else { return Ok(()) };
            stream = import_stream(&part?)?;
        }
    }
}

/// Fails if a field's metadata gives its values another meaning than they have in `target`.
///
/// The library compares only names and types. But Polars keeps the members of an `Enum` in the metadata,
/// and reads any other value as a null, and an extension type is known only by its metadata.
fn check_meanings(found: &Schema, target: &Schema) -> Result<()> {
    let meaning = |field: &Field| {
        let members = field.metadata().iter().find(|(key, _)| key.starts_with("_PL_ENUM"));
        (members.map(|(_, members)| members.clone()), field.extension_type_name().map(String::from))
    };
    for (found, target) in found.flattened_fields().into_iter().zip(target.flattened_fields()) {
        if found.name() == target.name() && meaning(found) != meaning(target) {
            let name = found.name();
            let message =
                format!("{name:?} has another Enum or extension type than in the earlier rows");
            return Err(Failure::Ours("TypeMismatchError", message));
        }
    }
    Ok(())
}
