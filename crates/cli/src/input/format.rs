//! Tells a file's format. Parquet and Arrow show in the first bytes, so their extension does not
//! matter. Text has no such mark, and goes by its extension or by `--format`.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Result, bail};

use super::{args::TextFormat, source::ReaderAt};
use crate::extensions::Extensions;

/// How many bytes it takes to tell the formats apart.
const HEAD_BYTES: usize = 8;

/// How the message starts for a file of some other format.
const FOREIGN: &str = "it is not a Parquet or Arrow IPC file";
const IF_TEXT: &str = "if it is text, pass --format csv or --format jsonl";

/// A file format that the command can read.
#[derive(Clone, Copy)]
pub enum InputFormat {
    Parquet,
    IpcFile,
    IpcStream,
    Text(TextFormat),
}

impl InputFormat {
    /// Returns the format of `file`, which is called `name`.
    ///
    /// Fails for any other format. If it is one that users often have, such as a gzip archive, the
    /// message names it and says what to do.
    pub fn detect(file: &File, name: &Path) -> Result<Self> {
        let mut head = Vec::new();
        ReaderAt { file, position: 0 }.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        let text_format = text_format_of(name);
        // A header such as `PARENT` starts like a binary format, but only text goes on in print.
        let is_print = head.iter().all(|it| it.is_ascii_graphic() || it.is_ascii_whitespace());
        match head[..] {
            _ if is_print && let Some(format) = text_format => Ok(Self::Text(format)),
            [b'P', b'A', b'R', b'1', ..] => Ok(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Ok(Self::IpcFile),
            // This is the continuation marker that starts every message of a stream.
            [0xff, 0xff, 0xff, 0xff, ..] => Ok(Self::IpcStream),
            // Streams from before Arrow 0.15 have no marker, so this is a guess from their shape.
            // They start with two little-endian `u32`s, both multiples of 4: the length of the
            // schema message, and the small offset of its FlatBuffers root table.
            [length, _, _, 0, root @ 4..=64, 0, 0, 0] if length % 4 == 0 && root % 4 == 0 => {
                Ok(Self::IpcStream)
            }
            [b'P', b'A', b'R', b'E', ..] => bail!("it is encrypted Parquet; decrypt it first"),
            [b'F', b'E', b'A', b'1', ..] => bail!("it is Feather version 1; save it as version 2"),
            [b'P', b'K', 3, 4, ..] => bail!("{FOREIGN}, but a zip archive; unpack it first"),
            _ if let Some(format) = text_format => Ok(Self::Text(format)),
            [] => bail!("the file is empty"),
            [0x1f, 0x8b, ..] => bail!("{FOREIGN}, but a gzip archive; unpack it, or {IF_TEXT}"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                bail!("{FOREIGN}, but a zstd archive; unpack it, or {IF_TEXT}")
            }
            _ if head.len() < HEAD_BYTES => {
                bail!("{FOREIGN}, or it is truncated after its first bytes; {IF_TEXT}")
            }
            _ => bail!("{FOREIGN}; {IF_TEXT}"),
        }
    }
}

fn text_format_of(name: &Path) -> Option<TextFormat> {
    match Extensions::of(name).format.as_str() {
        "csv" | "tsv" | "psv" => Some(TextFormat::Csv),
        "jsonl" | "ndjson" | "json" => Some(TextFormat::Jsonl),
        _ => None,
    }
}
