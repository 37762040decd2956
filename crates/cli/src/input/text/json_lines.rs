//! JSON Lines: one object on each line.
//!
//! Arrow's own inference sees numbers only after they have become floats, and so cannot tell whether
//! digits were lost. The survey therefore looks at each value as it is written.

use std::{
    borrow::Cow,
    fmt,
    io::{BufRead, Read},
};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{
    TextSize,
    decoding::{DecodedText, MAX_ROW_BYTES, NAME_THE_ENCODING, UNREADABLE},
    shape::{Columns, Object, Shape},
    surrogates::UnescapedPairs,
    value_types::Written,
};
use crate::input::InputArgs;

/// How deep lists and objects may lie within a row.
const MAX_DEPTH: usize = 32;

/// Checks the file, and shows its values to `columns`.
pub fn survey(
    DecodedText(mut text): DecodedText,
    args: &InputArgs,
    columns: &mut Columns,
) -> Result<TextSize> {
    let (mut size, mut bytes) = (TextSize::default(), Vec::new());
    for number in args.skip_lines + 1.. {
        bytes.clear();
        let read = text.by_ref().take(MAX_ROW_BYTES).read_until(b'\n', &mut bytes);
        let read = read.context(UNREADABLE)? as u64;
        if read == 0 {
            break;
        }
        ensure!(read < MAX_ROW_BYTES, "line {number} is over {} MiB", MAX_ROW_BYTES >> 20);
        let line = str::from_utf8(&bytes)
            .map_err(|_| anyhow!("line {number} is not UTF-8; {NAME_THE_ENCODING}"))?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let members = serde_json::from_str(line.trim_ascii_end()).map_err(|error| {
            // The parser has seen one line, so its own position would mislead.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line").map_or(&*message, |(cause, _)| cause);
            anyhow!("line {number} is not one whole JSON object, as JSON Lines requires: {cause}")
        })?;
        let Columns { root, count } = columns;
        add_members(members, root, count, 0).with_context(|| format!("line {number}"))?;
        size = TextSize { rows: size.rows + 1, bytes: size.bytes + read };
    }
    Ok(size)
}

/// Reads a surveyed file. Every leaf of `schema` is a string.
pub fn read(
    DecodedText(text): DecodedText,
    schema: SchemaRef,
    batch_rows: usize,
) -> Result<Box<dyn RecordBatchReader>> {
    // Strict mode fails at a key that the survey did not see, where otherwise it would be dropped.
    let builder = arrow_json::ReaderBuilder::new(schema).with_strict_mode(true);
    Ok(Box::new(
        builder
            .with_coerce_primitive(true)
            .with_batch_size(batch_rows)
            .build(UnescapedPairs::new(text))?,
    ))
}

fn add_members(
    Members(members): Members,
    object: &mut Object,
    count: &mut usize,
    depth: usize,
) -> Result<()> {
    let mut positions = Vec::with_capacity(members.len());
    for (Key(key), value) in members {
        let position = object.position_of(&key, count)?;
        positions.push(position);
        add_value(value.get(), &mut object.0[position], count, depth)
            .with_context(|| format!("key {key:?}"))?;
    }
    positions.sort_unstable();
    match positions.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(anyhow!("an object has key {:?} twice", object.name(pair[0]))),
        None => Ok(()),
    }
}

/// `json` has been checked to be one value.
fn add_value(json: &str, shape: &mut Shape, count: &mut usize, depth: usize) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
    match json.as_bytes()[0] {
        b'n' => {}
        b'{' => add_members(serde_json::from_str(json)?, shape.as_object()?, count, depth + 1)?,
        b'[' => {
            let items = shape.as_list()?;
            for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                add_value(item.get(), items, count, depth + 1)?;
            }
        }
        b'"' => shape.as_scalar()?.add(&json[1..json.len() - 1], Written::InJsonString),
        _ => shape.as_scalar()?.add(json, Written::BareInJson),
    }
    Ok(())
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members, in their order and with their values unparsed.
struct Members<'a>(Vec<(Key<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> de::Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: de::MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
