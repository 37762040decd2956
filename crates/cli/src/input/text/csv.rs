//! CSV, and its kin with other delimiters.
//!
//! `csv-nose` finds the delimiter. It also guesses at headers and titles, but a wrong guess there
//! would lose rows in silence. So the first row is the header, and a file where that is in doubt is
//! refused with the option that settles it.

use std::{
    collections::HashSet,
    io::{Cursor, Read},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{
    ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader, StringArray, cast::AsArray,
};
use arrow_schema::{Schema, SchemaRef};
use csv::StringRecord;

use super::{
    TextSize,
    csv_rows::{self, CsvRows},
    decoding::{DecodedText, NAME_THE_ENCODING, UNREADABLE},
    shape::Columns,
    value_types::{Written, is_typed},
};
use crate::{extensions::Extensions, input::InputArgs};

/// The delimiters that are used without being asked for. The sniffer knows more, such as a space,
/// but those are more often a part of the values.
const USUAL_DELIMITERS: &[u8] = b",;\t|";
/// How much of a file the sniffer sees.
const SAMPLE_BYTES: u64 = 64 << 10;

/// What the survey found out about one file.
pub struct CsvLayout {
    pub names: Vec<String>,
    delimiter: u8,
    /// Whether every row ends in a delimiter, and so has one more field than there are columns.
    ends_in_delimiter: bool,
}

/// The options that say what a field's text means.
struct FieldRules {
    trim: bool,
    nulls: Vec<String>,
}

impl FieldRules {
    fn of(args: &InputArgs) -> Self {
        Self { trim: args.trim, nulls: args.nulls.clone() }
    }

    /// Returns the value of `field`, or `None` if that is null.
    fn value<'a>(&self, field: &'a str) -> Option<&'a str> {
        let value = if self.trim { field.trim() } else { field };
        (!value.is_empty() && !self.nulls.iter().any(|null| null == value)).then_some(value)
    }

    fn apply(&self, column: &ArrayRef) -> ArrayRef {
        // Arrow has already made the empty fields null.
        if !self.trim && self.nulls.is_empty() {
            return column.clone();
        }
        let values = column.as_string::<i32>().iter().map(|field| self.value(field?));
        Arc::new(StringArray::from_iter(values))
    }
}

/// Checks the file, and shows its values to `columns`.
pub fn survey(
    DecodedText(mut text): DecodedText,
    path: &Path,
    args: &InputArgs,
    columns: &mut Columns,
) -> Result<(CsvLayout, TextSize)> {
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample).context(UNREADABLE)?;
    let delimiter = args.delimiter.map_or_else(|| find_delimiter(path, &sample, args), Ok)?;
    let mut rows = CsvRows::new(Cursor::new(sample).chain(text), delimiter, args);
    let mut size = TextSize::default();
    if !rows.advance()? {
        return Ok((CsvLayout { names: Vec::new(), delimiter, ends_in_delimiter: false }, size));
    }

    let rules = FieldRules::of(args);
    let mut names = column_names(&rows.row, args)?;
    let last = names.len() - 1;
    let mut ends_in_delimiter = last > 0 && rows.row[last].is_empty();
    let mut types = columns.scalars_named(&names)?;
    let mut has_row = args.header == Some(false) || rows.advance()?;
    while has_row {
        rows.check_width(names.len())?;
        ends_in_delimiter &= rows.row[last].is_empty();
        for (field, types) in rows.row.iter().zip(&mut types) {
            if let Some(value) = rules.value(field) {
                types.add(value, Written::InCsv);
            }
        }
        size.rows += 1;
        has_row = rows.advance()?;
    }
    // With one column, a blank line is how some writers store a null.
    if let Some(line) = rows.blank_line().filter(|_| names.len() == 1) {
        bail!(
            "line {line} is blank, which may be a null or no row; write \"\" there, or remove it"
        );
    }
    size.bytes = rows.bytes_read();
    names.truncate(names.len() - usize::from(ends_in_delimiter));
    Ok((CsvLayout { names, delimiter, ends_in_delimiter }, size))
}

/// Reads a surveyed file. Every column of `schema` is a string.
pub fn read(
    DecodedText(text): DecodedText,
    layout: &CsvLayout,
    args: &InputArgs,
    schema: SchemaRef,
    batch_rows: usize,
) -> Result<Box<dyn RecordBatchReader>> {
    let mut fields = schema.fields().to_vec();
    if layout.ends_in_delimiter {
        fields.push(fields[0].clone());
    }
    let reader = arrow_csv::ReaderBuilder::new(Arc::new(Schema::new(fields)))
        .with_projection((0..schema.fields().len()).collect())
        .with_header(args.header != Some(false))
        .with_delimiter(layout.delimiter)
        .with_quote(csv_rows::quote(args))
        .with_batch_size(batch_rows)
        .build_buffered(text)?;
    let rules = FieldRules::of(args);
    let batches = reader.map(move |batch| {
        let (schema, columns, _) = batch?.into_parts();
        RecordBatch::try_new(schema, columns.iter().map(|column| rules.apply(column)).collect())
    });
    Ok(Box::new(RecordBatchIterator::new(batches, schema)))
}

/// Returns the delimiter of a file that starts with `sample`. Fails if another fits it better, or as
/// well: with `name;price,EUR` and `tea;1,5`, both the comma and the semicolon give two columns.
fn find_delimiter(path: &Path, sample: &[u8], args: &InputArgs) -> Result<u8> {
    if Extensions::of(path).format == "tsv" {
        return Ok(b'\t');
    }
    let sniffed = csv_nose::Sniffer::new().sniff_bytes(sample).ok().map(|it| it.dialect.delimiter);
    let found = sniffed.filter(|delimiter| USUAL_DELIMITERS.contains(delimiter)).unwrap_or(b',');
    for &other in USUAL_DELIMITERS.iter().filter(|&&other| other != found) {
        let rows = csv_rows::parser(sample, other, args).into_byte_records().flatten();
        let mut widths: Vec<_> = rows.map(|row| row.len()).collect();
        // A full sample may end within a row.
        if sample.len() as u64 == SAMPLE_BYTES && widths.len() > 1 {
            widths.pop();
        }
        widths.dedup();
        ensure!(
            !matches!(widths[..], [width] if width > 1),
            "its delimiter could be {:?} or {:?}; pass --delimiter",
            char::from(found),
            char::from(other)
        );
    }
    Ok(found)
}

/// Returns whether a field is more likely a value than a column's name.
fn looks_like_data(field: &str) -> bool {
    let has = |test: fn(char) -> bool| field.chars().any(test);
    is_typed(field) || (has(|c| c.is_ascii_digit()) && !has(char::is_alphabetic))
}

/// Returns the names that the first row gives. A column without one is named by its number.
fn column_names(first: &StringRecord, args: &InputArgs) -> Result<Vec<String>> {
    ensure!(
        !first.as_slice().contains('\0'),
        "it has null bytes; if it is text, {NAME_THE_ENCODING}"
    );
    if args.header.is_none() {
        if let Some(value) = first.iter().find(|value| looks_like_data(value)) {
            bail!("its first row has {value:?}, and may be data; pass --header yes or --header no");
        }
        let unnamed = first.iter().skip(1).filter(|name| name.is_empty()).count();
        ensure!(
            2 * unnamed < first.len(),
            "its first row looks like a title; pass --skip-lines, or --header yes if it is not"
        );
        ensure!(
            args.trim
                || first.len() == 1
                || !first.iter().skip(1).all(|name| name.starts_with(' ')),
            "a space follows each delimiter; pass --trim to drop those, or --header yes to keep them"
        );
    }
    let names = first.iter().zip(1..).map(|(name, number)| {
        let name = if args.trim { name.trim() } else { name };
        let is_named = !name.is_empty() && args.header != Some(false);
        if is_named { name.to_owned() } else { format!("column_{number}") }
    });
    let names: Vec<_> = names.collect();
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
        bail!("it has two columns {name:?}; rename one, or pass --skip-lines 1 --header no");
    }
    Ok(names)
}
