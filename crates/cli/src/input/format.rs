//! Tells a file's format from its first bytes.

use std::{fs::File, io::Read};

use anyhow::{Result, bail};

/// The formats that can be read.
pub enum Format {
    Parquet,
    IpcFile,
    IpcStream,
}

impl Format {
    /// Fails for any other content, saying what it is where that can be told.
    pub fn detect(file: &File) -> Result<Self> {
        let mut head = Vec::new();
        file.take(8).read_to_end(&mut head)?;
        match head[..] {
            [] => bail!("the file is empty"),
            [b'P', b'A', b'R', b'1', ..] => Ok(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => Ok(Self::IpcFile),
            [0xff, 0xff, 0xff, 0xff, ..] => Ok(Self::IpcStream),
            // Streams from before Arrow 0.15 have no marker. They start with the schema's padded
            // length and the short, aligned offset of its root table.
            [length, _, _, 0, root @ 4..=64, 0, 0, 0] if length % 4 == 0 && root % 4 == 0 => {
                Ok(Self::IpcStream)
            }
            [b'P', b'A', b'R', b'E', ..] => bail!("it is encrypted Parquet; decrypt it first"),
            [b'F', b'E', b'A', b'1', ..] => bail!("it is Feather version 1; save it as version 2"),
            [0x1f, 0x8b, ..] => bail!("{FOREIGN}, but a gzip archive; unpack it first"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("{FOREIGN}, but a zstd archive; unpack it first"),
            [b'P', b'K', 3, 4, ..] => bail!("{FOREIGN}, but a zip archive; unpack it first"),
            _ if head.len() < 8 => bail!("{FOREIGN}, or it is truncated after its first bytes"),
            _ => bail!("{FOREIGN}; convert it to one of them first"),
        }
    }
}

const FOREIGN: &str = "it is not a Parquet or Arrow IPC file";
