//! Reads an edge list from text.

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{BufRead, BufReader, Read};

/// Keeps a file with no line ends from being read onto the heap.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Calls `each` with every source and target, in order. Stops at a bad line, and gives its number.
pub fn read(text: impl Read, mut each: impl FnMut(u64, u64) -> Result<()>) -> Result<()> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(text));
    let (mut bytes, mut first) = (Vec::new(), true);
    for number in 1u64.. {
        bytes.clear();
        if text.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let whole = String::from_utf8_lossy(&bytes);
        ensure!(
            bytes.len() < MAX_LINE_BYTES && !whole.trim().contains('\r'),
            "line {number}: expected LF or CRLF at its end, and within 1 MiB"
        );
        let line = whole.split_once('#').map_or(&*whole, |(line, _comment)| line);
        let line = line.trim_start().trim_end_matches(is_separator);
        if line.is_empty() || (std::mem::take(&mut first) && is_header(line)) {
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

/// A header names two columns at least. With a number in it, it is more likely a damaged edge.
fn is_header(line: &str) -> bool {
    let is_name = |field: &str| {
        let field = field.trim_start_matches(['-', '+', '.']);
        !field.is_empty() && !field.starts_with(char::is_numeric)
    };
    let (source, _, rest) = split_field(line);
    is_name(source) && is_name(split_field(rest).0) && !line.contains('\0')
}

/// The first field without its quotes, the separator after it, and the rest. Two commas or
/// semicolons have an empty field between them, while any run of blanks is one space.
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

fn parse(line: &str) -> Result<(u64, u64)> {
    let (source, first, rest) = split_field(line);
    let (target, second, rest) = split_field(rest);
    let edge = (vertex("source", source)?, vertex("target", target)?);

    let (weight, third, extra) = split_field(rest);
    let decimal_comma = third == ',' && second != ',' && !extra.contains(is_separator);
    ensure!(extra.is_empty() || decimal_comma, "has more than a source, a target and a weight");
    // "1,000;2" and "1;2,000" are not edges from 1 with a weight.
    let after_comma = if first == ',' { target } else { weight };
    if !weight.is_empty()
        && (first == ',') != (second == ',')
        && after_comma.len() == 3
        && after_comma.bytes().all(|byte| byte.is_ascii_digit())
    {
        bail!("the comma before {after_comma} may group digits; write ids without one");
    }
    Ok(edge)
}

fn vertex(role: &str, field: &str) -> Result<u64> {
    ensure!(!field.is_empty(), "the {role} is missing");
    (field.trim().parse().ok()).with_context(|| {
        let shown: String = field.chars().take(40).collect();
        format!("the {role} {shown:?} is not a whole number from 0 to {}", u64::MAX)
    })
}
