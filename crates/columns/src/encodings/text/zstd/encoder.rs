//! Encodes strings with zstd, after a trial on some of them.

use std::ops::Range;

use ::zstd::bulk::Compressor;
use ::zstd::zstd_safe::compress_bound;

use super::block::{MAX_ROW_OVERHEAD, SHARES_PREFIXES, lay_out, shared_prefix};
use crate::encodings::Encoding;
use crate::strings::PickedStrings;
use crate::wire::{put_bytes, put_count, put_length_prefixed};

const KIB: usize = 1024;

/// The next levels take up to twice as long, and on logs and identifiers they save nothing.
const LEVEL: i32 = 1;
/// A block ends before its text and offsets would pass this, which is as far back as that level looks. Blocks of a
/// quarter of it would make logs a tenth to a quarter larger.
const BLOCK_BYTES: usize = 512 * KIB;
/// Less text than this does not repay the time to set up a decompression.
const MIN_TEXT_BYTES: usize = 2 * KIB;
/// The trial takes consecutive rows of about this many bytes, so that it sees what neighbours share.
const TRIAL_BYTES: usize = 32 * KIB;
/// A whole list is taken to compress at best to this share of what its trial did: the trial's own ratio times the
/// factor, up to the most.
const LEAST_SHARE_FACTOR: f64 = 3.;
const MOST_LEAST_SHARE: f64 = 0.85;
/// Leaving out shared prefixes is tried if they are at least the text divided by this.
const MIN_PREFIX_DIVISOR: usize = 5;
/// What zstd allocates for a compression at that level.
const CONTEXT_BYTES: usize = 700 * KIB;

/// Returns an upper bound on the heap that encoding `text` bytes takes, besides the result and two copies of the
/// longest string.
pub fn scratch_bound(text: usize, rows: usize) -> usize {
    let contents = (text + rows * MAX_ROW_OVERHEAD).min(BLOCK_BYTES * 5 / 4);
    if text < MIN_TEXT_BYTES { 0 } else { CONTEXT_BYTES + contents + compress_bound(contents) }
}

/// Encodes `strings`, which have `text` bytes. `None` unless that takes under `to_beat` bytes.
pub fn encode(strings: PickedStrings, text: usize, to_beat: usize) -> Option<Vec<u8>> {
    if to_beat == 0 {
        return None;
    }
    ZstdTrial::of(strings, text)?.encode(strings, to_beat)
}

/// What compressing some of a list's strings has shown.
#[derive(Clone, Copy)]
struct ZstdTrial {
    /// [`SHARES_PREFIXES`] or 0.
    prefixes: u8,
    /// The size that the whole list is unlikely to go below.
    least_bytes: usize,
}

impl ZstdTrial {
    /// `None` if there is too little text.
    fn of(strings: PickedStrings, text: usize) -> Option<Self> {
        if text < MIN_TEXT_BYTES {
            return None;
        }
        // The first rows of a file are often unlike the rest.
        let first = if text > 2 * TRIAL_BYTES { strings.len() / 2 } else { 0 };
        let (rows, _) = rows_within(strings, first, TRIAL_BYTES);
        let sample = strings.range(rows).map(|string| &string[..string.len().min(TRIAL_BYTES)]);
        let sample_bytes: usize = sample.clone().map(<[u8]>::len).sum();
        let neighbours = sample.clone().zip(sample.clone().skip(1));
        let shared_bytes: usize = neighbours.map(|(a, b)| shared_prefix(a, b)).sum();

        let mut packer = Packer::new()?;
        let mut size_with =
            |prefixes| Some(packer.pack(sample.clone(), sample_bytes, prefixes)?.1.len());
        let mut best = (size_with(0)?, 0);
        if shared_bytes >= sample_bytes / MIN_PREFIX_DIVISOR {
            best = best.min((size_with(SHARES_PREFIXES)?, SHARES_PREFIXES));
        }
        let (size, prefixes) = best;
        let share = size as f64 / sample_bytes.max(1) as f64;
        // A whole block has more to match against than the sample. That gains little for text that hardly compresses,
        // and several times for text that does. Rows that are nearly all empty show nothing.
        let least_of_sample = (LEAST_SHARE_FACTOR * share).min(MOST_LEAST_SHARE);
        let is_telling = sample_bytes >= MIN_TEXT_BYTES / 2;
        let least_bytes =
            if is_telling { (share * least_of_sample * text as f64) as usize } else { 0 };
        Some(Self { prefixes, least_bytes })
    }

    /// Encodes all the strings. `None` unless that takes under `to_beat` bytes.
    fn encode(self, strings: PickedStrings, to_beat: usize) -> Option<Vec<u8>> {
        if self.least_bytes >= to_beat {
            return None;
        }
        let mut packer = Packer::new()?;
        let mut out = Encoding::Zstd.start();
        let mut first = 0;
        while first < strings.len() {
            let (rows, text) = rows_within(strings, first, BLOCK_BYTES);
            first = rows.end;
            let mut header = Vec::new();
            put_count(&mut header, rows.len());
            put_count(&mut header, text);
            let (form, frame) = packer.pack(strings.range(rows), text, self.prefixes)?;
            header.push(form);
            if out.len() + header.len() + frame.len() >= to_beat {
                return None;
            }
            put_bytes(&mut out, &header);
            put_length_prefixed(&mut out, frame);
        }
        (out.len() < to_beat).then_some(out)
    }
}

/// The rows from `first` on whose text and offsets take at most `most_bytes`, and their text. There is at least one.
fn rows_within(strings: PickedStrings, first: usize, most_bytes: usize) -> (Range<usize>, usize) {
    let mut rows = first..first;
    let mut text = 0;
    for string in strings.range(first..strings.len()) {
        if !rows.is_empty()
            && text + string.len() + (rows.len() + 1) * size_of::<u32>() > most_bytes
        {
            break;
        }
        text += string.len();
        rows.end += 1;
    }
    (rows, text)
}

/// Compresses one block after another, in the same buffers.
struct Packer {
    compressor: Compressor<'static>,
    contents: Vec<u8>,
    frame: Vec<u8>,
}

impl Packer {
    fn new() -> Option<Self> {
        Some(Self {
            compressor: Compressor::new(LEVEL).ok()?,
            contents: Vec::new(),
            frame: Vec::new(),
        })
    }

    /// Returns the form and the frame of a block of these strings, which have `text` bytes.
    fn pack<'a>(
        &mut self,
        strings: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        text: usize,
        prefixes: u8,
    ) -> Option<(u8, &[u8])> {
        make_room(&mut self.contents, text + strings.len() * MAX_ROW_OVERHEAD);
        let form = lay_out(strings, prefixes, &mut self.contents);
        make_room(&mut self.frame, compress_bound(self.contents.len()));
        self.compressor.compress_to_buffer(&self.contents, &mut self.frame).ok()?;
        Some((form, &self.frame))
    }
}

/// Gives a buffer this capacity at least, and never holds its old memory beside the new.
fn make_room(buffer: &mut Vec<u8>, capacity: usize) {
    if buffer.capacity() < capacity {
        *buffer = Vec::new();
        buffer.reserve_exact(capacity);
    }
}
