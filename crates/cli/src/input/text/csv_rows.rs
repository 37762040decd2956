//! Splits CSV into rows for the survey, and refuses what the parser would let through at their cost.
//!
//! The parser makes the best of any bytes. A stray quote takes all the lines up to the next quote
//! into one field, and a blank line is passed over. So [`QuoteCheck`] watches the bytes go by.

use std::io::{self, Read, Take};

use anyhow::{Context, Result, bail, ensure};
use csv::{ErrorKind, StringRecord};

use super::decoding::{MAX_ROW_BYTES, NAME_THE_ENCODING, UNREADABLE};
use crate::input::InputArgs;

/// UTF-8 never has this byte, so as the quote it turns quoting off.
const NO_QUOTE: u8 = 0xff;
const IF_NOT_QUOTED: &str = "if quotes are plain characters here, pass --no-quotes";

/// Returns the byte that quotes a field.
pub fn quote(args: &InputArgs) -> u8 {
    if args.no_quotes { NO_QUOTE } else { b'"' }
}

/// Returns a parser that takes the first row like any other, and rows of any width.
pub fn parser<R: Read>(text: R, delimiter: u8, args: &InputArgs) -> csv::Reader<R> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .quote(quote(args))
        .from_reader(text)
}

/// A reader of one row at a time.
pub struct CsvRows<R> {
    parser: csv::Reader<Take<QuoteCheck<R>>>,
    pub row: StringRecord,
    skipped_lines: u64,
}

impl<R: Read> CsvRows<R> {
    pub fn new(text: R, delimiter: u8, args: &InputArgs) -> Self {
        let checked = QuoteCheck {
            text,
            delimiter,
            quote: quote(args),
            trim: args.trim,
            place: Place::RowStart,
            previous: 0,
            line: args.skip_lines + 1,
            quote_line: 0,
            has_row: false,
            blank_line: None,
            fault: None,
        };
        let parser = parser(checked.take(0), delimiter, args);
        Self { parser, row: StringRecord::new(), skipped_lines: args.skip_lines }
    }

    /// Reads the next row into `self.row`. Returns `false` at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let line = self.skipped_lines + self.parser.position().line();
        self.parser.get_mut().set_limit(MAX_ROW_BYTES);
        let outcome = self.parser.read_record(&mut self.row);
        ensure!(
            self.parser.get_ref().limit() > 0,
            "the row near line {line} is over {} MiB; {IF_NOT_QUOTED}",
            MAX_ROW_BYTES >> 20
        );
        if let Some(fault) = &self.check().fault {
            bail!("{fault}; {IF_NOT_QUOTED}");
        }
        outcome.or_else(|error| match error.into_kind() {
            ErrorKind::Io(error) => Err(error).context(UNREADABLE),
            _ => bail!("the row near line {line} is not UTF-8; {NAME_THE_ENCODING}"),
        })
    }

    /// Fails unless the row has so many fields.
    pub fn check_width(&self, columns: usize) -> Result<()> {
        if self.row.len() == columns {
            return Ok(());
        }
        let line = self.skipped_lines + self.parser.position().line() - 1;
        if self.row.len() == 1 && self.row[0].trim().is_empty() {
            bail!("line {line} has only spaces; remove it");
        }
        bail!(
            "the row near line {line} has {} fields, and the first has {columns}; pass \
             --skip-lines if the file starts with a title, or --delimiter if that was misjudged",
            self.row.len()
        )
    }

    /// Returns the first blank line that follows a row, among those read so far.
    pub fn blank_line(&self) -> Option<u64> {
        self.check().blank_line
    }

    pub fn bytes_read(&self) -> u64 {
        self.parser.position().byte()
    }

    fn check(&self) -> &QuoteCheck<R> {
        self.parser.get_ref().get_ref()
    }
}

/// Where in a row the next byte is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    RowStart,
    FieldStart,
    /// After spaces that `--trim` will drop.
    Padding,
    Unquoted,
    Quoted,
    /// After a quote that ends the field, unless another follows.
    AfterQuote,
}

/// Passes text on unchanged, and notes the first quote that breaks RFC 4180 and the first blank line.
struct QuoteCheck<R> {
    text: R,
    delimiter: u8,
    quote: u8,
    trim: bool,
    place: Place,
    previous: u8,
    line: u64,
    /// Where the latest quoted field began.
    quote_line: u64,
    has_row: bool,
    blank_line: Option<u64>,
    fault: Option<String>,
}

impl<R> QuoteCheck<R> {
    fn see(&mut self, byte: u8) {
        let ends_line = byte == b'\r' || (byte == b'\n' && self.previous != b'\r');
        self.place = match self.place {
            Place::Quoted if byte == self.quote => Place::AfterQuote,
            Place::Quoted => Place::Quoted,
            Place::RowStart if ends_line && self.has_row => {
                self.blank_line.get_or_insert(self.line);
                Place::RowStart
            }
            _ if matches!(byte, b'\r' | b'\n') => Place::RowStart,
            _ if byte == self.delimiter => Place::FieldStart,
            Place::Unquoted => Place::Unquoted,
            Place::AfterQuote if byte == self.quote => Place::Quoted,
            Place::AfterQuote => self.fail("is closed in the middle of a field"),
            Place::Padding if byte == self.quote => {
                self.quote_line = self.line;
                self.fail("follows a space, and so does not open a field")
            }
            _ if byte == self.quote => {
                self.quote_line = self.line;
                Place::Quoted
            }
            _ if byte == b' ' && self.trim => Place::Padding,
            _ => Place::Unquoted,
        };
        self.has_row |= self.place != Place::RowStart;
        self.line += u64::from(ends_line);
        self.previous = byte;
    }

    fn fail(&mut self, cause: &str) -> Place {
        self.fault.get_or_insert_with(|| format!("a quote on line {} {cause}", self.quote_line));
        Place::Unquoted
    }
}

impl<R: Read> Read for QuoteCheck<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.text.read(buffer)?;
        buffer[..read].iter().for_each(|&byte| self.see(byte));
        if read == 0 && self.place == Place::Quoted {
            self.fail("is never closed, so the file may be truncated");
        }
        Ok(read)
    }
}
