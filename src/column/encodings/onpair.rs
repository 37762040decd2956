//! Text as codes of at most 12 bits, each for a token of 1 to 16 bytes (OnPair).
//!
//! ```text
//! bit-packed    the length of each string, in bytes
//! count         tokens
//! token         for each: a byte whose high half says how many bytes it shares with the token
//!               before, and whose low half is one less than how many follow; then those that follow
//! count         codes
//! bit-packed    the codes, string after string; no token spans two strings
//! ```
//!
//! The `onpair` crate finds the tokens and parses the text. The format and its reader are ours.

use std::ops::Range;

use ::onpair::{Config, Parser, Rows, Threshold};

use super::Plan;
use super::bit_packed::{self, Packing};
use super::packed_lengths::{Lengths, total};
use crate::column::kernels::BLOCK;
use crate::column::piece::Encoding;
use crate::column::strings::{Rules, Strings, Text};
use crate::column::wire::{Cursor, corrupt, count_bytes, ensure, put_count};
use crate::error::Result;

const KIB: usize = 1024;
const MAX_TOKENS: usize = 1 << 12;
const MAX_TOKEN_SIZE: usize = 16;
const _: () = assert!(::onpair::MAX_TOKEN_SIZE <= MAX_TOKEN_SIZE);

/// Less text than this repays neither a table nor the time to train it.
const MIN_TEXT: usize = 32 * KIB;
/// A parser is kept only for this much text a segment, so that a wide table keeps few.
const KEEP_TEXT: usize = 192 * KIB;
/// The segments for which OnPair is left out after it has lost.
const REST: u8 = 7;

/// A long string is sampled and parsed in fragments of this size.
const FRAGMENT: usize = KIB;
/// The text, and the fragments, that are parsed at once.
const BATCH: (usize, usize) = (32 * KIB, 2048);
const MAX_SAMPLE_FRAGMENTS: usize = 8192;

/// The trainer's heap apart from its counts of pairs: tokens, their maps, and two indexes by
/// two-byte prefix.
const TRAINING_BYTES: usize = 1600 * KIB;
/// The heap of the largest parser with its table, and of parsing one batch.
const PARSING_BYTES: usize = 1200 * KIB;

/// The text to train on. Each size stays just short of doubling the trainer's table of pairs.
fn sample_bytes(text: usize) -> usize {
    match text / KIB {
        ..512 => (text / 4).min(48 * KIB),
        512..1024 => 96 * KIB,
        _ => 192 * KIB,
    }
}

/// An upper bound on the heap that [`Trainer::plan`] adds for up to `text` bytes.
pub fn scratch_bound(text: usize) -> usize {
    if text < MIN_TEXT {
        return 0;
    }
    // At most a pair per byte, at 9 bytes a slot, and the half-sized table that it grew from.
    let pairs = (sample_bytes(text) * 4 / 3).next_power_of_two() * 9 * 3 / 2;
    let training = TRAINING_BYTES + pairs + MAX_SAMPLE_FRAGMENTS * size_of::<&[u8]>();
    let codes = max_codes(text) * size_of::<u16>() + bit_packed::scratch_bound(text);
    training.max(PARSING_BYTES + codes)
}

/// With more codes than this, the text would not shrink.
fn max_codes(text: usize) -> usize {
    text * 2 / 3
}

/// Parts of strings, as the `onpair` crate reads them.
struct Fragments<'a> {
    parts: Vec<&'a [u8]>,
    bytes: usize,
}

impl<'a> Fragments<'a> {
    fn with_capacity(parts: usize) -> Self {
        Self { parts: Vec::with_capacity(parts), bytes: 0 }
    }

    fn push(&mut self, part: &'a [u8]) {
        self.parts.push(part);
        self.bytes += part.len();
    }
}

impl Rows for Fragments<'_> {
    fn num_rows(&self) -> usize {
        self.parts.len()
    }

    fn total_bytes(&self) -> usize {
        self.bytes
    }

    fn row(&self, index: usize) -> &[u8] {
        self.parts[index]
    }
}

fn fragments<'a>(strings: &'a Strings) -> impl Iterator<Item = &'a [u8]> {
    strings.iter().flat_map(|string| string.chunks(FRAGMENT))
}

/// A parser and its tokens as they are stored.
struct Trained {
    parser: Parser,
    table: Vec<u8>,
    /// Codes per byte on the segment that it was trained on.
    first_rate: Option<f64>,
}

impl Trained {
    /// Trains on fragments spread evenly over the text.
    fn new(strings: &Strings, text: usize) -> Self {
        let wanted = sample_bytes(text);
        let mut sample = Fragments::with_capacity(MAX_SAMPLE_FRAGMENTS);
        let mut seen = 0;
        for part in fragments(strings) {
            let behind = sample.bytes * text <= seen * wanted;
            if behind && sample.parts.len() * text <= seen * (MAX_SAMPLE_FRAGMENTS - 1) {
                sample.push(part);
            }
            seen += part.len();
        }
        let config = Config {
            max_dict_bits: (MAX_TOKENS.ilog2() as u8).try_into().expect("12 bits are allowed"),
            threshold: Threshold::new(1.0).expect("the whole sample is a valid share of it"),
            seed: Some(0),
        };
        let parser = Parser::train_rows(&sample, config);

        let mut table = Vec::new();
        put_count(&mut table, parser.dict.num_tokens());
        let mut previous: &[u8] = &[];
        for ends in parser.dict.offsets().windows(2) {
            let token = &parser.dict.bytes()[ends[0] as usize..ends[1] as usize];
            let stem = &token[..token.len() - 1];
            let shared = stem.iter().zip(previous).take_while(|(a, b)| a == b).count();
            table.push((shared << 4 | (stem.len() - shared)) as u8);
            table.extend_from_slice(&token[shared..]);
            previous = token;
        }
        table.shrink_to_fit();
        Self { parser, table, first_rate: None }
    }

    /// Gives up once there are too many codes for the text to shrink.
    fn parse(&self, strings: &Strings, text: usize) -> Option<Vec<u16>> {
        let mut codes = Vec::with_capacity(max_codes(text));
        let (mut parsed, mut ends) = (Vec::new(), Vec::<u32>::new());
        let mut batch = Fragments::with_capacity(BATCH.1);
        let mut parts = fragments(strings).peekable();
        while let Some(part) = parts.next() {
            batch.push(part);
            if batch.bytes >= BATCH.0 || batch.parts.len() == BATCH.1 || parts.peek().is_none() {
                self.parser.parse_rows_into(&batch, &mut parsed, &mut ends);
                if codes.len() + parsed.len() > max_codes(text) {
                    return None;
                }
                codes.extend_from_slice(&parsed);
                batch.parts.clear();
                batch.bytes = 0;
            }
        }
        Some(codes)
    }

    /// The crate does not tell: its matcher has a `u16` for each two-byte prefix, and for each
    /// token a key, an offset, and a chain in a vector that has doubled.
    fn heap_bytes(&self) -> usize {
        let dict = &self.parser.dict;
        let matcher = 130 * KIB + dict.num_tokens() * 88;
        size_of::<Self>() + matcher + 2 * dict.bytes().len() + self.table.capacity()
    }
}

/// What one column remembers of OnPair from segment to segment.
#[derive(Default)]
pub struct Trainer {
    kept: Option<Box<Trained>>,
    resting: u8,
}

impl Trainer {
    /// `None` unless the strings come to less than `to_beat` bytes.
    pub fn plan<'a>(
        &mut self,
        strings: &Strings,
        lengths: &'a Packing<Vec<u32>>,
        to_beat: usize,
    ) -> Option<Tokens<'a>> {
        let kept = self.kept.take();
        let text = total(lengths.values());
        let fewest_codes = lengths.values().iter().map(|&len| len.div_ceil(MAX_TOKEN_SIZE as u32));
        let hopeless = lengths.size() + fewest_codes.sum::<u32>() as usize >= to_beat;
        if text < MIN_TEXT || hopeless {
            return None;
        }
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        let fresh = kept.is_none();
        let mut trained = kept.unwrap_or_else(|| Box::new(Trained::new(strings, text)));
        let tokens = trained
            .parse(strings, text)
            .map(|codes| Tokens {
                lengths,
                table: trained.table.clone(),
                codes: Packing::new(codes),
            })
            .filter(|tokens| tokens.size() < to_beat);
        match &tokens {
            Some(tokens) => {
                // Text that has drifted from the tokens gets new ones in the next segment.
                let rate = tokens.codes.values().len() as f64 / text as f64;
                if text >= KEEP_TEXT && rate <= 1.2 * *trained.first_rate.get_or_insert(rate) {
                    self.kept = Some(trained);
                }
            }
            None if fresh => self.resting = REST,
            None => {}
        }
        tokens
    }

    pub fn heap_bytes(&self) -> usize {
        self.kept.as_ref().map_or(0, |trained| trained.heap_bytes())
    }
}

pub struct Tokens<'a> {
    lengths: &'a Packing<Vec<u32>>,
    table: Vec<u8>,
    codes: Packing<Vec<u16>>,
}

impl Plan for Tokens<'_> {
    fn encoding(&self) -> Encoding {
        Encoding::OnPair
    }

    fn size(&self) -> usize {
        let codes = count_bytes(self.codes.values().len()) + self.codes.size();
        self.lengths.size() + self.table.len() + codes
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.lengths.write(out);
        out.extend_from_slice(&self.table);
        put_count(out, self.codes.values().len());
        self.codes.write(out);
    }
}

pub struct Reader {
    lengths: Lengths,
    /// Each token, padded so that it is copied in one move of a fixed size.
    tokens: Vec<[u8; MAX_TOKEN_SIZE]>,
    token_lengths: Vec<u8>,
    codes: bit_packed::Reader,
    /// The next code, and the byte of the text at which its token starts.
    code: usize,
    byte: usize,
}

impl Reader {
    pub fn open(rows: usize, cursor: &mut Cursor) -> Result<Self> {
        let lengths = Lengths::open(rows, cursor)?;
        let count = cursor.count()?;
        if count > MAX_TOKENS {
            return Err(corrupt("it has too many tokens"));
        }
        let (mut tokens, mut token_lengths) =
            (Vec::with_capacity(count), Vec::with_capacity(count));
        let mut token = [0; MAX_TOKEN_SIZE];
        for _ in 0..count {
            let header = usize::from(cursor.byte()?);
            let (shared, own) = (header >> 4, (header & 0xf) + 1);
            let before = token_lengths.last().map_or(0, |&length| usize::from(length));
            ensure(shared <= before, "a token shares more bytes than the one before has")?;
            let rest = token.get_mut(shared..shared + own);
            rest.ok_or_else(|| corrupt("a token is too long"))?.copy_from_slice(cursor.slice(own)?);
            tokens.push(token);
            token_lengths.push((shared + own) as u8);
        }
        let codes = bit_packed::Reader::open(cursor.count()?, cursor)?;
        Ok(Self { lengths, tokens, token_lengths, codes, code: 0, byte: 0 })
    }

    pub fn validate(mut self, rules: Rules) -> Result<()> {
        let (lengths, text) = self.lengths.validate(rules)?;
        ensure(self.codes.len() <= text, "it has more codes than bytes of text")?;
        ensure(self.codes.all_below(self.tokens.len()), "a code has no token")?;
        let ascii = self.check_ends(&lengths, text)?;
        if rules.utf8 && !ascii {
            for first in (0..lengths.len()).step_by(BLOCK) {
                let batch = self.read(first..lengths.len().min(first + BLOCK))?;
                rules.check_text(&batch.lengths, &batch.bytes)?;
            }
        }
        Ok(())
    }

    /// Checks that each string ends where a token does, and says whether the text is all ASCII.
    fn check_ends(&self, lengths: &[u32], text: usize) -> Result<bool> {
        const NOT_ASCII: u8 = 0x80;
        let mark = |(token, &length): (&[u8; MAX_TOKEN_SIZE], &u8)| {
            if token[..length.into()].is_ascii() { length } else { length | NOT_ASCII }
        };
        let marks: Vec<u8> = self.tokens.iter().zip(&self.token_lengths).map(mark).collect();
        let ends = lengths.iter().scan(0, |end, &length| {
            *end += length as usize;
            Some(*end)
        });
        let (mut ends, mut start, mut seen, mut whole) = (ends.peekable(), 0, 0, true);
        // For each byte of one block's text, whether a token ends before it.
        let (mut is_end, mut block) = (vec![false; BLOCK * MAX_TOKEN_SIZE + 1], Vec::new());
        is_end[0] = true;
        for range in self.codes.ranges() {
            block.clear();
            self.codes.read_into(range, |code| marks[code as usize], &mut block);
            let mut at = 0;
            for &mark in &block {
                at += usize::from(mark & !NOT_ASCII);
                is_end[at] = true;
                seen |= mark;
            }
            while let Some(end) = ends.next_if(|&end| end <= start + at) {
                whole &= is_end[end - start];
            }
            is_end[1..=at].fill(false);
            start += at;
        }
        ensure(whole && start == text, "its tokens do not match its lengths")?;
        Ok(seen & NOT_ASCII == 0)
    }

    pub fn read(&mut self, rows: Range<usize>) -> Result<Text> {
        let (lengths, wanted) = self.lengths.read(rows);
        if wanted.start < self.byte {
            (self.code, self.byte) = (0, 0);
        }
        self.advance(wanted.start - self.byte, |_, _| {})?;
        let mut bytes = vec![0; wanted.len() + MAX_TOKEN_SIZE];
        let out = &mut bytes[..];
        self.advance(wanted.len(), |at, token| {
            out[at..at + MAX_TOKEN_SIZE].copy_from_slice(token)
        })?;
        bytes.truncate(wanted.len());
        Ok(Text { lengths, bytes })
    }

    /// Moves over the next `len` bytes of text, showing `visit` each token and its place in them.
    fn advance(
        &mut self,
        len: usize,
        mut visit: impl FnMut(usize, &[u8; MAX_TOKEN_SIZE]),
    ) -> Result<()> {
        let tokens = &self.tokens[..];
        let token_lengths = &self.token_lengths[..tokens.len()];
        let (mut at, mut next, mut block) = (0, self.code, Vec::new());
        while at < len && next < self.codes.len() {
            let end = self.codes.len().min((next + 1).next_multiple_of(BLOCK));
            block.clear();
            self.codes.read_into(next..end, |code| code as u16, &mut block);
            for &code in &block {
                visit(at, &tokens[usize::from(code)]);
                at += usize::from(token_lengths[usize::from(code)]);
                next += 1;
                if at >= len {
                    break;
                }
            }
        }
        if at != len {
            return Err(corrupt("its tokens do not match its lengths"));
        }
        (self.code, self.byte) = (next, self.byte + len);
        Ok(())
    }

    pub fn heap_bytes(&self) -> usize {
        let table = self.tokens.capacity() * (MAX_TOKEN_SIZE + 1);
        self.lengths.heap_bytes() + table + self.codes.heap_bytes()
    }
}
