//! Builds the library's filters from Python's values.

use crate::capsule::import_stream;
use crate::errors::{Failure, Result};
use arrow_array::Scalar;
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use forebay::arrow::schema::TimeUnit;
use forebay::{Column, Literal, col};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyString};

/// A column's name or position, and the names that lead to a field within it.
#[derive(FromPyObject)]
pub struct ColumnPath(ColumnRoot, Vec<String>);

#[derive(FromPyObject)]
enum ColumnRoot {
    Named(String),
    Numbered(usize),
}

impl From<ColumnPath> for Column {
    fn from(ColumnPath(root, names): ColumnPath) -> Self {
        let root = match root {
            ColumnRoot::Named(name) => col(name),
            ColumnRoot::Numbered(position) => col(position),
        };
        names.into_iter().fold(root, Column::field)
    }
}

#[pyclass(frozen, module = "forebay._native")]
pub struct Filter(pub forebay::Filter);

#[pymethods]
impl Filter {
    /// `test` is the name of a method of the library's `Column` that takes one value.
    #[staticmethod]
    fn compare(column: ColumnPath, test: &str, value: &Bound<'_, PyAny>) -> Result<Self> {
        let (column, value) = (Column::from(column), literal(value)?);
        Ok(Self(match test {
            "eq" => column.eq(value),
            "ne" => column.ne(value),
            "lt" => column.lt(value),
            "le" => column.le(value),
            "gt" => column.gt(value),
            "ge" => column.ge(value),
            "starts_with" => column.starts_with(value),
            "ends_with" => column.ends_with(value),
            "contains" => column.contains(value),
            _ => return Err(Failure::invalid_input(format!("there is no test {test:?}"))),
        }))
    }

    /// `values` is an iterable, or an Arrow stream of one column.
    #[staticmethod]
    fn is_in(column: ColumnPath, values: &Bound<'_, PyAny>) -> Result<Self> {
        let values = match values.hasattr("__arrow_c_stream__")? {
            true => arrow_literals(values)?,
            false => values.try_iter()?.map(|value| literal(&value?)).collect::<Result<_>>()?,
        };
        Ok(Self(Column::from(column).is_in(values)))
    }

    #[staticmethod]
    fn is_null(column: ColumnPath) -> Self {
        Self(Column::from(column).is_null())
    }

    fn both(&self, other: &Self) -> Self {
        Self(self.0.clone().and(other.0.clone()))
    }

    fn negated(&self) -> Self {
        Self(!self.0.clone())
    }
}

/// The values in the first column of an Arrow stream.
fn arrow_literals(source: &Bound<'_, PyAny>) -> Result<Vec<Literal>> {
    let mut literals = Vec::new();
    let mut stream = import_stream(source)?;
    while let Some(batch) = stream.next_batch(source.py())? {
        let Some(values) = batch.columns().first() else { continue };
        literals
            .extend((0..values.len()).map(|row| Literal::from(Scalar::new(values.slice(row, 1)))));
    }
    Ok(literals)
}

fn literal(value: &Bound<'_, PyAny>) -> Result<Literal> {
    let decimal = value.py().import("decimal")?.getattr("Decimal")?;
    Ok(if value.is_none() {
        Literal::NULL
    } else if value.is_instance_of::<PyBool>() {
        value.extract::<bool>()?.into()
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>()?.into()
    } else if value.is_instance_of::<PyInt>() || value.is_instance(&decimal)? {
        Literal::number(&value.str()?.to_cow()?)?
    } else if value.is_instance_of::<PyString>() {
        value.extract::<String>()?.into()
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        bytes.as_bytes().into()
    } else if value.hasattr("__arrow_c_stream__")? {
        let only = <[_; 1]>::try_from(arrow_literals(value)?).map(|[only]| only);
        only.map_err(|_| {
            Failure::invalid_input("an Arrow value to compare with must have one row")
        })?
    } else {
        return time_literal(value);
    })
}

fn time_literal(value: &Bound<'_, PyAny>) -> Result<Literal> {
    let datetime = value.py().import("datetime")?;
    // pandas' subclasses of `datetime` and `timedelta` have nanoseconds beyond their microseconds.
    let nanoseconds = |name| value.getattr(name).and_then(|it| it.extract::<i64>()).unwrap_or(0);
    // A `datetime` is a `date` too, so it is asked for first.
    if value.is_instance(&datetime.getattr("datetime")?)? {
        let rest = TimeDelta::nanoseconds(nanoseconds("nanosecond"));
        if value.call_method0("utcoffset")?.is_none() {
            return Ok((value.extract::<NaiveDateTime>()? + rest).into());
        }
        let in_utc =
            value.call_method1("astimezone", (datetime.getattr("timezone")?.getattr("utc")?,))?;
        return Ok((in_utc.extract::<DateTime<FixedOffset>>()? + rest).into());
    }
    let duration = || {
        let micros = value.extract::<TimeDelta>().ok()?.num_microseconds()?;
        Some(match nanoseconds("nanoseconds") {
            0 => Literal::duration(micros, TimeUnit::Microsecond),
            rest => Literal::duration(
                micros.checked_mul(1000)?.checked_add(rest)?,
                TimeUnit::Nanosecond,
            ),
        })
    };
    let found = (value.extract::<NaiveDate>().ok().map(Literal::from))
        .or_else(|| value.extract::<NaiveTime>().ok().map(Literal::from))
        .or_else(duration)
        // NumPy's integers are no `int`s, but convert to one exactly.
        .or_else(|| value.extract::<i64>().ok().map(Literal::from));
    let why = || format!("a column cannot be compared with a value of {}", value.get_type());
    found.ok_or_else(|| Failure::Ours("TypeMismatchError", why()))
}

/// The schema metadata of an Arrow IPC file, in order and with repeated keys, which pyarrow would merge.
/// pyarrow's expressions are serialised as that. It is empty if `file` is no such file.
#[pyfunction]
pub fn ordered_metadata(file: &[u8]) -> Vec<(&str, &str)> {
    let entries = || {
        let (rest, trailer) = file.split_last_chunk()?;
        let footer_start =
            rest.len().checked_sub(arrow_ipc::reader::read_footer_length(*trailer).ok()?)?;
        let metadata =
            arrow_ipc::root_as_footer(&rest[footer_start..]).ok()?.schema()?.custom_metadata()?;
        metadata.iter().map(|entry| entry.key().zip(entry.value())).collect::<Option<Vec<_>>>()
    };
    entries().unwrap_or_default()
}
