//! Turns a file's bytes into UTF-8 text: unpacks them, decodes them, and drops the lines to skip.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use anyhow::{Context, Result, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{
    input::{InputArgs, source::ReaderAt},
    terminal::{Progress, printable},
};

/// The longest row. Without a limit, one stray quote would bring the rest of a file onto the heap.
pub const MAX_ROW_BYTES: u64 = 128 << 20;

/// What to add to a message about bytes that are not the text that they were taken for.
pub const NAME_THE_ENCODING: &str = "name its encoding, as in --encoding windows-1252";

/// The context of an error in reading the text.
pub const UNREADABLE: &str = "it is truncated or damaged";

/// `niffler` needs this many bytes to tell a compression. No compressed file is shorter.
const MAGIC_BYTES: usize = 5;
const BUFFER_BYTES: usize = 64 << 10;

/// A file's text. Bytes that are said to be UTF-8 are passed on unchecked, for the parser to refuse.
pub struct DecodedText(pub BufReader<Box<dyn Read>>);

impl DecodedText {
    pub fn new(file: File, args: &InputArgs) -> Result<Self> {
        Self::open(file, args, None)
    }

    /// Like [`Self::new`], and shows a bar for `task` as the file is read.
    pub fn with_progress(file: File, args: &InputArgs, task: &str) -> Result<Self> {
        Self::open(file, args, Some(Progress::start(printable(task))))
    }

    fn open(file: File, args: &InputArgs, progress: Option<Progress>) -> Result<Self> {
        let length = file.metadata()?.len();
        let bytes = unpack(BufReader::new(FileBytes { file, position: 0, length, progress }))?;
        let mut text = BufReader::with_capacity(BUFFER_BYTES, decode(BufReader::new(bytes), args)?);
        for _ in 0..args.skip_lines {
            if text.skip_until(b'\n')? == 0 {
                break;
            }
        }
        Ok(Self(text))
    }
}

fn unpack(mut bytes: BufReader<FileBytes>) -> Result<Box<dyn Read>> {
    let head = bytes.fill_buf()?;
    // `niffler` would take a header such as `BZ_ID` for bzip2.
    if head.len() < MAGIC_BYTES || (head.starts_with(b"BZ") && !head.starts_with(b"BZh")) {
        return Ok(Box::new(bytes));
    }
    match niffler::get_reader(Box::new(bytes)) {
        Err(niffler::Error::FeatureDisabled) => {
            bail!("it is compressed with xz; unpack it, or pipe it in through xzcat")
        }
        unpacked => Ok(unpacked?.0),
    }
}

fn decode(mut bytes: BufReader<Box<dyn Read>>, args: &InputArgs) -> Result<Box<dyn Read>> {
    let marked = Encoding::for_bom(bytes.fill_buf().context(UNREADABLE)?).map(|(it, _)| it);
    let encoding = marked.or(args.encoding).filter(|&it| it != encoding_rs::UTF_8);
    let mut builder = DecodeReaderBytesBuilder::new();
    let text = builder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(match encoding {
        Some(encoding) => Box::new(WithoutReplacements { text, encoding }),
        None => Box::new(text),
    })
}

/// Fails where the decoder has put U+FFFD in place of bytes that it could not read.
struct WithoutReplacements<R> {
    text: R,
    encoding: &'static Encoding,
}

impl<R: Read> Read for WithoutReplacements<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Given room, the decoder writes only whole characters.
        let read = self.text.read(buffer)?;
        if buffer[..read].windows(3).any(|bytes| bytes == "\u{fffd}".as_bytes()) {
            return Err(io::Error::other(format!("some bytes are not {}", self.encoding.name())));
        }
        Ok(read)
    }
}

struct FileBytes {
    file: File,
    position: u64,
    length: u64,
    progress: Option<Progress>,
}

impl Read for FileBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = ReaderAt { file: &self.file, position: self.position }.read(buffer)?;
        self.position += read as u64;
        if let Some(progress) = &self.progress {
            progress.set(self.position as f64 / self.length as f64);
        }
        Ok(read)
    }
}
