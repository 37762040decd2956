//! Tells a file's format from its first bytes, so that its extension does not matter.

use std::{fs::File, io::Read};

use anyhow::{Result, bail};

/// How many bytes it takes to tell the formats apart.
const HEAD_BYTES: usize = 8;

/// How the message starts for a file of some other format.
const FOREIGN: &str = "it is not a Parquet or Arrow IPC file";

/// A file format that the command can read.
pub enum InputFormat {
    Parquet,
    IpcFile,
    IpcStream,
}

impl InputFormat {
    /// Reads the first bytes of `file`, which must be positioned at its start.
    ///
    /// Fails for any other format. If it is one that users often have, such as a gzip archive, the
    /// message names it and says what to do.
    pub fn detect(file: &File) -> Result<Self> {
        let mut head = Vec::new();
        file.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        match head[..] {
            [] => bail!("the file is empty"),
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
            [0x1f, 0x8b, ..] => bail!("{FOREIGN}, but a gzip archive; unpack it first"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("{FOREIGN}, but a zstd archive; unpack it first"),
            [b'P', b'K', 3, 4, ..] => bail!("{FOREIGN}, but a zip archive; unpack it first"),
            _ if head.len() < HEAD_BYTES => {
                bail!("{FOREIGN}, or it is truncated after its first bytes")
            }
            _ => bail!("{FOREIGN}; convert it to one of them first"),
        }
    }
}
