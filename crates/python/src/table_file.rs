//! The header that Python's `export` puts before the library's stream. `docs/formats.md` specifies it.
//!
//! The library imports into a table that exists already. This header has the schema to make one from.

use crate::errors::{Failure, Result};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{Schema, SchemaRef};
use std::io::{Read, Write};
use std::panic;

const MAGIC: &[u8; 8] = b"FOREBAYT";
/// The same limit as the stream has for its description.
const MAX_SCHEMA_BYTES: usize = 16 << 20;

pub fn write_header(schema: &Schema, out: &mut impl Write) -> Result<()> {
    let encoded = StreamWriter::try_new(Vec::new(), schema).and_then(StreamWriter::into_inner);
    let encoded = encoded.map_err(|error| Failure::invalid_input(error.to_string()))?;
    if encoded.len() > MAX_SCHEMA_BYTES {
        return Err(Failure::Ours("TooLargeError", "the table's schema takes over 16 MiB".into()));
    }
    let header = [&MAGIC[..], &(encoded.len() as u32).to_le_bytes(), &encoded].concat();
    out.write_all(&header).map_err(|error| Failure::Ours("IoError", error.to_string()))
}

pub fn read_header(input: &mut impl Read) -> Result<SchemaRef> {
    let mut read = |bytes: &mut [u8]| {
        input.read_exact(bytes).map_err(|_| Failure::corrupt("the exported table is cut short"))
    };
    let mut magic = [0; MAGIC.len()];
    read(&mut magic)?;
    if magic != *MAGIC {
        return Err(Failure::corrupt(
            "it is not a table that Table.export wrote. For other data, use Store.cache",
        ));
    }
    let damaged = || Failure::corrupt("the exported table's schema is damaged");
    let mut len = [0; size_of::<u32>()];
    read(&mut len)?;
    let len = Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= MAX_SCHEMA_BYTES);
    let mut encoded = vec![0; len.ok_or_else(damaged)?];
    read(&mut encoded)?;
    // Arrow panics at a type that it does not know.
    let schema =
        panic::catch_unwind(|| Some(StreamReader::try_new(&encoded[..], None).ok()?.schema()));
    schema.ok().flatten().ok_or_else(damaged)
}
