//! Decompresses one Snappy block as a stream. The `snap` crate does it only whole, and a block is
//! as large as its page.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

use super::thrift::varint;

/// How far back the usual encoders look for a match. The format allows further.
const HISTORY_BYTES: usize = 64 << 10;

/// The content of a block. A clone of `R` must read the block again from its start.
pub struct Snappy<R> {
    start: R,
    input: BufReader<R>,
    /// The content that the block says is still to be decoded.
    left: usize,
    /// The latest content, which starts `dropped` bytes into the block's.
    content: Vec<u8>,
    dropped: usize,
    delivered: usize,
    /// Set once a match has reached past the history.
    keep_all: bool,
}

impl<R: Read + Clone> Snappy<R> {
    /// Fails unless the block claims `length` bytes of content.
    pub fn new(start: R, length: usize) -> Result<Self> {
        let mut input = BufReader::new(start.clone());
        ensure!(varint(&mut input)? == length as u64, "its length differs from its header's");
        Ok(Self {
            start,
            input,
            left: length,
            content: Vec::new(),
            dropped: 0,
            delivered: 0,
            keep_all: false,
        })
    }

    fn decoded(&self) -> usize {
        self.dropped + self.content.len()
    }

    fn refill(&mut self) -> Result<()> {
        if !self.keep_all {
            let old = self.content.len().saturating_sub(HISTORY_BYTES);
            self.content.drain(..old);
            self.dropped += old;
        }
        while self.left > 0 && self.decoded() < self.delivered + HISTORY_BYTES {
            self.decode_element()?;
        }
        ensure!(self.left > 0 || self.input.fill_buf()?.is_empty(), "it goes on past its length");
        Ok(())
    }

    /// Appends one literal or match. The tag's low two bits say which, and how it is stored.
    fn decode_element(&mut self) -> Result<()> {
        let tag = self.number(1)?;
        let high = tag >> 2;
        let (length, distance) = match tag & 0b11 {
            0 if high < 60 => (high + 1, None),
            0 => (self.number(high - 59)? + 1, None),
            1 => ((high & 0b111) + 4, Some((high >> 3) << 8 | self.number(1)?)),
            2 => (high + 1, Some(self.number(2)?)),
            _ => (high + 1, Some(self.number(4)?)),
        };
        let total = self.decoded() + self.left;
        self.left = self.left.checked_sub(length).context("it goes on past its length")?;

        let end = self.content.len();
        let Some(distance) = distance else {
            self.content.resize(end + length, 0);
            return Ok(self.input.read_exact(&mut self.content[end..])?);
        };
        ensure!((1..=self.decoded()).contains(&distance), "a match lies outside it");
        let Some(from) = end.checked_sub(distance) else {
            *self = Self {
                delivered: self.delivered,
                keep_all: true,
                ..Self::new(self.start.clone(), total)?
            };
            return Ok(());
        };
        // A match may run into its own output, and then repeats.
        while let missing @ 1.. = end + length - self.content.len() {
            self.content.extend_from_within(from..self.content.len().min(from + missing));
        }
        Ok(())
    }

    fn number(&mut self, bytes: usize) -> io::Result<usize> {
        let mut number = [0; 4];
        self.input.read_exact(&mut number[..bytes])?;
        Ok(u32::from_le_bytes(number) as usize)
    }
}

impl<R: Read + Clone> Read for Snappy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.delivered == self.decoded() {
            self.refill().map_err(|error| io::Error::other(format!("a Snappy block: {error}")))?;
        }
        let length = (&self.content[self.delivered - self.dropped..]).read(buffer)?;
        self.delivered += length;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_beyond_the_history_is_still_found() {
        let literal: Vec<u8> = (0..1 << 18).map(|n| (n % 251) as u8).collect();
        let length = [0x88, 0x80, 0x10];
        let literal_tag = [62 << 2, 0xff, 0xff, 0x03];
        let match_of_eight_from_the_start = [7 << 2 | 3, 0, 0, 0x04, 0];
        let block = [&length[..], &literal_tag, &literal, &match_of_eight_from_the_start].concat();

        let mut content = Vec::new();
        Snappy::new(&block[..], literal.len() + 8).unwrap().read_to_end(&mut content).unwrap();
        assert!(content == [&literal[..], &literal[..8]].concat());
    }
}
