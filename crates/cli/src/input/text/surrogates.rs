//! Replaces JSON's escaped surrogate pairs, such as `\ud842\udfb7`, with the characters themselves.
//!
//! `arrow-json` 59.3 joins the two halves with an `|` where it needs a `+`, and so gives the wrong
//! character in every second plane of Unicode. Python's `json` writes such pairs by default.

use std::io::{self, BufRead, Cursor, Read};

/// The length of `\ud842\udfb7`.
const PAIR_BYTES: usize = 12;

/// A reader of JSON Lines in which no surrogate pair is escaped.
pub struct UnescapedPairs<R> {
    text: R,
    line: Cursor<Vec<u8>>,
}

impl<R: BufRead> UnescapedPairs<R> {
    pub fn new(text: R) -> Self {
        Self { text, line: Cursor::default() }
    }
}

impl<R: BufRead> BufRead for UnescapedPairs<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.line.fill_buf()?.is_empty() {
            self.line.set_position(0);
            let line = self.line.get_mut();
            line.clear();
            self.text.read_until(b'\n', line)?;
            if line.contains(&b'\\') {
                *line = unescape_pairs(line);
            }
        }
        self.line.fill_buf()
    }

    fn consume(&mut self, bytes: usize) {
        self.line.consume(bytes);
    }
}

impl<R: BufRead> Read for UnescapedPairs<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.line.read(buffer)
    }
}

fn unescape_pairs(mut rest: &[u8]) -> Vec<u8> {
    let mut line = Vec::with_capacity(rest.len());
    while let Some(start) = rest.iter().position(|&byte| byte == b'\\') {
        line.extend(&rest[..start]);
        rest = &rest[start..];
        let taken = if let Some(character) = leading_pair(rest) {
            line.extend(character.encode_utf8(&mut [0; 4]).bytes());
            PAIR_BYTES
        } else {
            // The escaped byte is taken too, since it may be a backslash.
            let escape = &rest[..rest.len().min(2)];
            line.extend(escape);
            escape.len()
        };
        rest = &rest[taken..];
    }
    line.extend(rest);
    line
}

fn leading_pair(bytes: &[u8]) -> Option<char> {
    let unit = |escape: &[u8]| {
        u16::from_str_radix(str::from_utf8(escape.strip_prefix(br"\u")?).ok()?, 16).ok()
    };
    let (high, low) = bytes.get(..PAIR_BYTES)?.split_at(PAIR_BYTES / 2);
    char::decode_utf16([unit(high)?, unit(low)?]).next()?.ok().filter(|it| it.len_utf16() == 2)
}
