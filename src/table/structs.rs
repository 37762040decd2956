//! Serde structs as rows of a table.

use super::lossless::{VariantMatch, check_rows};
use super::scan::Scan;
use super::writer::TableWriter;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::{FieldRef, Fields, Schema, SchemaRef};
use crate::error::{Error, ErrorKind, Result};
use serde::{Serialize, de::DeserializeOwned};
use serde_arrow::schema::{SchemaLike, TracingOptions};

/// Structs that are turned into one batch at a time.
const BATCH_ROWS: usize = 1024;

fn mismatch(cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::TypeMismatch,
        format!("a struct does not map to the table's columns: {cause}"),
    )
}

pub(crate) fn schema_of<T: DeserializeOwned>() -> Result<SchemaRef> {
    let options =
        TracingOptions::default().allow_null_fields(true).enums_without_data_as_strings(true);
    Ok(Schema::new(Vec::<FieldRef>::from_type::<T>(options).map_err(mismatch)?).into())
}

/// The columns of `T` with every enum as a union, if `schema` keeps some of them as text.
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
    /// Fails as [`write`](Self::write) does, or with [`ErrorKind::TypeMismatch`] if the columns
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
        for rows in structs.chunks(BATCH_ROWS) {
            match self.to_batch(rows) {
                Ok(batch) => self.write(&batch)?,
                Err(error) => return self.abandon(error),
            }
        }
        Ok(())
    }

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
    /// As [`open`](Self::open), giving each row as a serde struct whose fields are the columns. A
    /// batch that does not map to it is an error item. The iterator is `Send` if `T` is.
    pub fn structs<T: DeserializeOwned>(self) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
        Ok(self.open()?.flat_map(|batch| {
            let (rows, error) = match batch.and_then(|batch| {
                serde_arrow::from_record_batch::<Vec<T>>(&batch).map_err(mismatch)
            }) {
                Ok(rows) => (rows, None),
                Err(error) => (Vec::new(), Some(Err(error))),
            };
            rows.into_iter().map(Ok).chain(error)
        }))
    }
}
