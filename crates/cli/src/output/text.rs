//! Writes CSV or JSON Lines, plain or compressed.

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use arrow_array::{ArrayRef, RecordBatch, cast::AsArray, make_array, types::Float64Type};
use arrow_data::ArrayData;
use arrow_json::writer::LineDelimited;
use arrow_schema::{DataType, Field, SchemaRef};

use super::{BatchWriter, Sink};
use crate::nested::{cast_or_fail, convert_batch, map_leaf_types};

/// A writer of either text format.
pub struct TextWriter {
    /// `None` for JSON Lines.
    csv: Option<arrow_csv::WriterBuilder>,
    /// The schema in which dates and times are strings already. See [`print`].
    printed: SchemaRef,
    sink: Compressor,
    /// One batch's text. Arrow's writers flush after each batch, which would harm the compression.
    text: Vec<u8>,
}

impl TextWriter {
    /// Writes the header. Fails if a column is nested.
    pub fn csv(sink: Compressor, schema: &SchemaRef, delimiter: u8) -> Result<Self> {
        if let Some(field) = schema.fields().iter().find(|it| it.data_type().is_nested()) {
            bail!("column {:?} is nested, which CSV cannot hold; write JSON Lines", field.name());
        }
        ensure!(!schema.fields().is_empty(), "CSV cannot hold rows that have no columns");
        let mut writer = Self::json_lines(sink, schema)?;
        let builder = arrow_csv::WriterBuilder::new().with_delimiter(delimiter);
        let header = RecordBatch::new_empty(writer.printed.clone());
        builder.clone().build(writer.sink.writer()).write(&header)?;
        Ok(Self { csv: Some(builder.with_header(false)), ..writer })
    }

    /// Fails if a column has a union.
    pub fn json_lines(sink: Compressor, schema: &SchemaRef) -> Result<Self> {
        let refuse_union = |field: &Field| {
            ensure!(!matches!(field.data_type(), DataType::Union(..)), "JSON cannot hold a union");
            Ok(())
        };
        let printed = map_leaf_types(schema, refuse_union, |leaf| {
            let values = value_type(leaf.data_type());
            Ok(if values.is_temporal() { DataType::Utf8 } else { values.clone() })
        })?;
        Ok(Self { csv: None, printed, sink, text: Vec::new() })
    }
}

impl BatchWriter for TextWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = convert_batch(batch, &self.printed, print)?;
        self.text.clear();
        if let Some(builder) = &self.csv {
            builder.clone().build(&mut self.text).write(&batch)?;
        } else {
            for (field, column) in self.printed.fields().iter().zip(batch.columns()) {
                // Arrow would write a null instead.
                ensure!(
                    is_finite(&column.to_data())?,
                    "column {:?} has a NaN or an infinity, which JSON cannot hold",
                    field.name()
                );
            }
            let builder = arrow_json::WriterBuilder::new().with_explicit_nulls(true);
            builder.build::<_, LineDelimited>(&mut self.text).write(&batch)?;
        }
        Ok(self.sink.writer().write_all(&self.text)?)
    }

    fn finish(self: Box<Self>) -> Result<Sink> {
        Ok(self.sink.finish()?)
    }
}

fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// Unpacks a dictionary, and prints dates and times. Arrow's writers would put an error's text in
/// place of one that they cannot print.
fn print(leaf: ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let values = cast_or_fail(&leaf, value_type(leaf.data_type()))?;
    match *values.data_type() {
        // In the column's own zone, an offset with seconds would be rounded to minutes.
        DataType::Timestamp(unit, Some(_)) => {
            let in_utc = cast_or_fail(&values, &DataType::Timestamp(unit, Some("+00:00".into())))?;
            cast_or_fail(&in_utc, target)
        }
        DataType::Duration(_) => {
            let texts = cast_or_fail(&values, target)?;
            let is_too_long = texts.as_string::<i32>().iter().any(|it| it == Some("<invalid>"));
            ensure!(!is_too_long, "a duration is too long to print");
            Ok(texts)
        }
        _ => cast_or_fail(&values, target),
    }
}

/// Returns whether every float in `array` is finite, at any depth.
fn is_finite(array: &ArrayData) -> Result<bool> {
    if array.data_type().is_floating() {
        let floats = cast_or_fail(&make_array(array.clone()), &DataType::Float64)?;
        return Ok(floats.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite));
    }
    array.child_data().iter().try_fold(true, |so_far, child| Ok(so_far && is_finite(child)?))
}

/// A sink, behind the compression that its name asks for.
pub enum Compressor {
    None(Sink),
    Gzip(flate2::write::GzEncoder<Sink>),
    Bzip2(bzip2::write::BzEncoder<Sink>),
    Zstd(zstd::Encoder<'static, Sink>),
}

impl Compressor {
    pub fn new(sink: Sink, extension: Option<&str>) -> Result<Self> {
        Ok(match extension {
            None => Self::None(sink),
            Some("gz") => Self::Gzip(flate2::write::GzEncoder::new(sink, Default::default())),
            Some("bz2") => Self::Bzip2(bzip2::write::BzEncoder::new(sink, Default::default())),
            Some("zst" | "zstd") => {
                let mut encoder = zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
            Some(other) => bail!(".{other} cannot be written; use .gz, .zst or .bz2"),
        })
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::None(sink) => sink,
            Self::Gzip(encoder) => encoder,
            Self::Bzip2(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }

    fn finish(self) -> io::Result<Sink> {
        match self {
            Self::None(sink) => Ok(sink),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
