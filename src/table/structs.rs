//! Serde structs as rows of a table.
//!
//! `serde_arrow` does the conversions: from a type to a schema, from structs to a batch, and from a
//! batch back to structs. The batches then go through the ordinary writer and scan, so such a table
//! is like any other. Before a write, `lossless.rs` refuses the structs that `serde_arrow` would
//! accept but not give back unchanged.

use super::lossless::{VariantMatch, check_rows};
use super::scan::Scan;
use super::writer::TableWriter;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::{FieldRef, Fields, Schema, SchemaRef};
use crate::error::{Error, ErrorKind, Result};
use serde::{Serialize, de::DeserializeOwned};
use serde_arrow::schema::{SchemaLike, TracingOptions};

/// How many structs are converted to a batch at a time. That batch is outside the budget, so it is
/// small.
const STRUCTS_PER_BATCH: usize = 1024;

fn mismatch(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::TypeMismatch,
        format!("a struct does not map to the table's columns: {cause}"),
    )
}

/// The schema of a table whose rows are `T`s. An enum whose variants have no data becomes a column
/// of text, and any other a union.
pub(crate) fn schema_of<T: DeserializeOwned>() -> Result<SchemaRef> {
    let options =
        TracingOptions::default().allow_null_fields(true).enums_without_data_as_strings(true);
    Ok(Schema::new(Vec::<FieldRef>::from_type::<T>(options).map_err(mismatch)?).into())
}

/// The columns of `T` with every enum as a union, if `schema` keeps some of them as text. A column
/// of text accepts any name, but the unions' members list the variants that `T` can read back.
pub(crate) fn readable_variants_of<T: DeserializeOwned>(schema: &Schema) -> Option<Fields> {
    let options = TracingOptions::default().allow_null_fields(true);
    // This fails only for an enum with more variants than a union can have.
    let fields = Fields::from(Vec::<FieldRef>::from_type::<T>(options).ok()?);
    (fields != *schema.fields()).then_some(fields)
}

impl TableWriter {
    /// Appends serde structs as rows, matching fields to columns by name.
    ///
    /// A field that a struct leaves out, as `skip_serializing_if` does, is stored as a null.
    ///
    /// # Errors
    ///
    /// Those of [`write`](Self::write), and [`ErrorKind::TypeMismatch`] if the columns
    /// cannot hold a struct as it is: a field has no column, a `Some` holds `None` or `()`, a
    /// number would become text, an integer would be rounded, or a variant would not read back.
    /// That abandons the partition, since the structs before it may have been written.
    ///
    /// ```
    /// #[derive(serde::Serialize, serde::Deserialize, PartialEq, Debug)]
    /// struct Order { id: u64, city: String }
    ///
    /// # let store = forebay::Store::builder().build()?;
    /// let orders = [Order { id: 1, city: "Quito".into() }];
    /// let table = store.dataset("orders").table_of::<Order>()?;
    /// table.get_or_compute(0, |writer| writer.write_structs(&orders))?;
    /// assert_eq!(table.scan().structs()?.collect::<Result<Vec<Order>, _>>()?, orders);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn write_structs<T: Serialize>(&mut self, structs: &[T]) -> Result<()> {
        for rows in structs.chunks(STRUCTS_PER_BATCH) {
            match self.to_batch(rows) {
                Ok(batch) => self.write(&batch)?,
                Err(error) => return self.abandon(error),
            }
        }
        Ok(())
    }

    /// Converts `rows` to a batch, after checking that it will hold them unchanged.
    fn to_batch<T: Serialize>(&self, rows: &[T]) -> Result<RecordBatch> {
        let columns = self.schema().fields();
        check_rows(rows, columns, VariantMatch::ByIndex).map_err(mismatch)?;
        if let Some(variants) = &self.format().readable_variants {
            check_rows(rows, variants, VariantMatch::ByName).map_err(mismatch)?;
        }
        serde_arrow::to_record_batch(columns, &rows).map_err(mismatch)
    }
}

impl Scan {
    /// As [`open`](Self::open), giving each row as a serde struct whose fields are the columns. The
    /// iterator is `Send` if `T` is.
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open). The iterator's items have the errors of
    /// [`Batches`](crate::Batches), and one [`ErrorKind::TypeMismatch`] in place of the rows of
    /// each batch that does not map to `T`.
    pub fn structs<T: DeserializeOwned>(self) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
        let to_structs =
            |batch: RecordBatch| serde_arrow::from_record_batch::<Vec<T>>(&batch).map_err(mismatch);
        Ok(self.open()?.flat_map(move |batch| {
            // A batch gives either its rows or one error, and both must be one type of iterator.
            let (rows, error) = match batch.and_then(to_structs) {
                Ok(rows) => (rows, None),
                Err(error) => (Vec::new(), Some(Err(error))),
            };
            rows.into_iter().map(Ok).chain(error)
        }))
    }
}
