//! Reads an edge list from text, one line at a time.
//!
//! A line has a source, a target and an optional weight, separated by blanks, commas or semicolons.
//! The reader accepts what spreadsheets and graph collections export: a byte-order mark, UTF-16,
//! quoted fields, a header, and `#` comments. A line that could mean two things is an error, since
//! a wrong guess would silently change the ranks. Nothing here uses Forebay.

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{BufRead, BufReader, Read};

/// A longer line is an error, so that a file with no line ends is not read whole onto the heap.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Calls `each` with the source and target of every edge, in order. Stops at the first error, which
/// for a bad line gives the line's number.
pub fn read(text: impl Read, mut each: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(text));
    let mut bytes = Vec::new();
    let mut may_be_header = true;
    for number in 1u64.. {
        bytes.clear();
        if text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let whole = String::from_utf8_lossy(&bytes);
        // A CR inside a line means that CR alone ends this file's lines, so it all looks like one.
        ensure!(
            bytes.len() < MAX_LINE_BYTES && !whole.trim().contains('\r'),
            "line {number}: expected LF or CRLF at its end, and within 1 MiB"
        );
        let line = whole.split_once('#').map_or(&*whole, |(line, _comment)| line);
        let line = line.trim_start().trim_end_matches(is_separator);
        if line.is_empty() {
            continue;
        }
        // Only the first line that has anything on it can be a header.
        if std::mem::take(&mut may_be_header) && is_header(line) {
            continue;
        }
        let (source, target) = parse(line).with_context(|| format!("line {number}"))?;
        each(source, target)?;
    }
    Ok(())
}

fn is_separator(letter: char) -> bool {
    letter == ',' || letter == ';' || letter.is_whitespace()
}

/// Whether a line starts with two column names. If either field is a number, the line is more
/// likely a damaged edge, which should be reported and not skipped.
fn is_header(line: &str) -> bool {
    let is_name = |field: &str| {
        let field = field.trim_start_matches(['-', '+', '.']);
        !field.is_empty() && !field.starts_with(char::is_numeric)
    };
    let (source, _, rest) = split_field(line);
    is_name(source) && is_name(split_field(rest).0) && !line.contains('\0')
}

/// Splits off the first field. Returns it without its quotes, the separator after it, and the rest.
///
/// Two commas or semicolons have an empty field between them, while any run of blanks counts as one
/// space.
fn split_field(text: &str) -> (&str, char, &str) {
    let quoted = (text.strip_prefix('"').and_then(|text| text.split_once('"')))
        .filter(|(_, rest)| rest.is_empty() || rest.starts_with(is_separator));
    let (field, rest) =
        quoted.unwrap_or_else(|| text.split_at(text.find(is_separator).unwrap_or(text.len())));
    let rest = rest.trim_start();
    match rest.chars().next() {
        Some(separator @ (',' | ';')) => (field, separator, rest[1..].trim_start()),
        _ => (field, ' ', rest),
    }
}

/// Returns the source and target on a line. The weight is looked at only to catch ambiguous lines.
fn parse(line: &str) -> Result<(u64, u64)> {
    let (source, after_source, rest) = split_field(line);
    let (target, after_target, rest) = split_field(rest);
    let edge = (parse_vertex("source", source)?, parse_vertex("target", target)?);

    let (weight, after_weight, extra) = split_field(rest);
    // In "1;2;0,5" the last comma is a decimal point, and does not start a fourth field.
    let has_decimal_comma =
        after_weight == ',' && after_target != ',' && !extra.contains(is_separator);
    ensure!(extra.is_empty() || has_decimal_comma, "has more than a source, a target and a weight");
    // "1,000;2" and "1;2,000" are probably not edges from 1 with a weight. Where just one of the
    // two separators is a comma, and three digits follow it, it may be a thousands separator.
    let after_comma = if after_source == ',' { target } else { weight };
    if !weight.is_empty()
        && (after_source == ',') != (after_target == ',')
        && after_comma.len() == 3
        && after_comma.bytes().all(|byte| byte.is_ascii_digit())
    {
        bail!("the comma before {after_comma} may group digits; write ids without one");
    }
    Ok(edge)
}

/// Parses a vertex's id. `role` says which end of the edge it is, for the error.
fn parse_vertex(role: &str, field: &str) -> Result<u64> {
    ensure!(!field.is_empty(), "the {role} is missing");
    (field.trim().parse().ok()).with_context(|| {
        let shown: String = field.chars().take(40).collect();
        format!("the {role} {shown:?} is not a whole number from 0 to {}", u64::MAX)
    })
}
