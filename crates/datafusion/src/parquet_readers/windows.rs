//! Holds only the next few bytes of each column chunk that a decoder reads.
//!
//! A request to an object store takes long however small it is. So when one chunk runs out, all that are running low are
//! fetched in the same call. Each gets a piece in proportion to its size, so that they tend to run out together.

use bytes::Bytes;
use datafusion::object_store::OBJECT_STORE_COALESCE_DEFAULT;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use forebay::KIB;
use std::{collections::VecDeque, ops::Range};

const LEAST_PIECE_BYTES: u64 = 256 * KIB as u64;

/// How much of a chunk is fetched at once, if its part of a call is `fair_bytes`.
fn piece_bytes(chunk_bytes: u64, fair_bytes: u64) -> u64 {
    let piece = fair_bytes.max(LEAST_PIECE_BYTES);
    // An object store would also fetch, and keep, so short a gap between this piece and the next chunk's.
    let is_rest_short = chunk_bytes.saturating_sub(piece) <= OBJECT_STORE_COALESCE_DEFAULT;
    if is_rest_short { chunk_bytes } else { piece }
}

/// What is held of a chunk, however many others are read with it.
pub fn least_held_bytes(chunk_bytes: u64) -> u64 {
    chunk_bytes.min(2 * piece_bytes(chunk_bytes, 0))
}

/// A window on each chunk, in the order of the file.
pub struct Windows(Vec<Window>);

impl Windows {
    /// For these `rows` of some `leaves` of a row group. They fetch about `call_bytes` at a time, and hold up to twice that.
    pub fn new(
        footer: &ParquetMetaData,
        group: usize,
        leaves: &[usize],
        rows: &RowSelection,
        call_bytes: usize,
    ) -> Self {
        let index = footer.offset_index().and_then(|groups| groups.get(group));
        let chunks = leaves.iter().map(|&leaf| {
            let (start, length) = footer.row_group(group).column(leaf).byte_range();
            let chunk = start..start + length;
            let pages = index.and_then(|it| it.get(leaf)).map(|it| it.page_locations());
            let wanted = match pages.filter(|pages| !pages.is_empty()) {
                Some(pages) if rows.skipped_row_count() > 0 => {
                    let dictionary = start..pages[0].offset as u64;
                    [dictionary].into_iter().chain(rows.scan_ranges(pages)).collect()
                }
                _ => vec![chunk.clone()],
            };
            (chunk, wanted)
        });
        Self::of_chunks(chunks.collect(), call_bytes)
    }

    /// Each chunk comes with the parts of it that are likely to be read.
    fn of_chunks(mut chunks: Vec<(Range<u64>, Vec<Range<u64>>)>, call_bytes: usize) -> Self {
        chunks.retain(|(chunk, _)| !chunk.is_empty());
        chunks.sort_by_key(|(chunk, _)| chunk.start);
        let all_bytes: f64 = chunks.iter().map(|(it, _)| (it.end - it.start) as f64).sum();
        let windows = chunks.into_iter().map(|(chunk, wanted)| {
            let bytes = chunk.end - chunk.start;
            let fair_bytes = bytes as f64 / all_bytes * call_bytes as f64;
            Window {
                piece_bytes: piece_bytes(bytes, fair_bytes as u64),
                pieces: VecDeque::new(),
                unfetched: wanted.into_iter().filter(|it| !it.is_empty()).collect(),
                chunk,
            }
        });
        Self(windows.collect())
    }

    /// At least one of the file's bytes from `offset`, and at most `length`. They and those before them in their chunk are let go.
    pub fn read(
        &mut self,
        offset: u64,
        length: usize,
        fetch: impl FnOnce(Vec<Range<u64>>) -> Result<Vec<Bytes>>,
    ) -> Result<Bytes> {
        let missing = || ParquetError::EOF(format!("no column chunk has a byte at {offset}"));
        let window = self.0.partition_point(|it| it.chunk.start <= offset).checked_sub(1);
        let window = window.filter(|&it| offset < self.0[it].chunk.end).ok_or_else(missing)?;
        if let Some(bytes) = self.0[window].take(offset, length) {
            return Ok(bytes);
        }

        self.0[window].seek(offset);
        let mut asked = Vec::new();
        for (index, other) in self.0.iter_mut().enumerate() {
            // A page that is larger than a piece comes in one call too.
            let needed_bytes = if index == window { length as u64 } else { 0 };
            asked.extend(other.next_ranges(needed_bytes).into_iter().map(|range| (index, range)));
        }
        let fetched = fetch(asked.iter().map(|(_, range)| range.clone()).collect())?;
        for ((index, range), bytes) in asked.into_iter().zip(fetched) {
            self.0[index].pieces.push_back((range.start, bytes));
        }
        self.0[window].take(offset, length).ok_or_else(missing)
    }
}

struct Window {
    chunk: Range<u64>,
    piece_bytes: u64,
    /// What has been fetched and not yet read, each with its offset in the file.
    pieces: VecDeque<(u64, Bytes)>,
    /// What is likely to be read after those.
    unfetched: VecDeque<Range<u64>>,
}

impl Window {
    /// `None` unless the byte at `offset` is held.
    fn take(&mut self, offset: u64, length: usize) -> Option<Bytes> {
        self.release_before(offset);
        let (start, piece) = self.pieces.front()?;
        let skipped = offset.checked_sub(*start)? as usize;
        let bytes = piece.slice(skipped..piece.len().min(skipped.saturating_add(length)));
        self.release_before(offset + bytes.len() as u64);
        Some(bytes)
    }

    fn release_before(&mut self, offset: u64) {
        while self.pieces.front().is_some_and(|(start, it)| start + it.len() as u64 <= offset) {
            self.pieces.pop_front();
        }
    }

    /// Makes `offset` the next byte to be fetched.
    fn seek(&mut self, offset: u64) {
        self.pieces.clear();
        while self.unfetched.front().is_some_and(|range| range.end <= offset) {
            self.unfetched.pop_front();
        }
        match self.unfetched.front_mut() {
            Some(next) if next.start <= offset => next.start = offset,
            // The decoder wants a page that was not foreseen, so it may want any.
            _ => self.unfetched = VecDeque::from_iter(Some(offset..self.chunk.end)),
        }
    }

    /// What to fetch now: `needed_bytes`, and another piece unless more than one is held.
    fn next_ranges(&mut self, needed_bytes: u64) -> Vec<Range<u64>> {
        let held_bytes: u64 = self.pieces.iter().map(|(_, piece)| piece.len() as u64).sum();
        let mut ranges = Vec::new();
        if needed_bytes > self.piece_bytes {
            // This is a range of its own, so that the next piece need not keep it.
            ranges = self.unfetched_within(needed_bytes);
        }
        if held_bytes <= self.piece_bytes {
            ranges.extend(self.unfetched_within(self.piece_bytes));
        }
        ranges
    }

    /// Takes the next ranges to be fetched, as far as they span `bytes` with the gaps between them.
    fn unfetched_within(&mut self, bytes: u64) -> Vec<Range<u64>> {
        let end = self.unfetched.front().map_or(0, |first| first.start.saturating_add(bytes));
        let mut ranges = Vec::new();
        while let Some(next) = self.unfetched.front_mut().filter(|next| next.start < end) {
            ranges.push(next.start..next.end.min(end));
            next.start = next.end.min(end);
            if next.is_empty() {
                self.unfetched.pop_front();
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use forebay::MIB;

    const CHUNK_BYTES: u64 = 4 * MIB as u64;

    /// A file of three chunks, which counts what is fetched.
    struct File {
        bytes: Bytes,
        windows: Windows,
        calls: usize,
        fetched_bytes: u64,
    }

    impl File {
        fn new(wanted: impl Fn(Range<u64>) -> Vec<Range<u64>>) -> Self {
            let mut bytes = vec![0; 3 * CHUNK_BYTES as usize];
            fastrand::Rng::with_seed(1).fill(&mut bytes);
            let chunks = (0..3).map(|it| it * CHUNK_BYTES..(it + 1) * CHUNK_BYTES);
            let windows =
                Windows::of_chunks(chunks.map(|it| (it.clone(), wanted(it))).collect(), 0);
            Self { bytes: bytes.into(), windows, calls: 0, fetched_bytes: 0 }
        }

        fn check_read(&mut self, mut range: Range<u64>) {
            while !range.is_empty() {
                let fetch = |ranges: Vec<Range<u64>>| {
                    self.calls += 1;
                    self.fetched_bytes += ranges.iter().map(|it| it.end - it.start).sum::<u64>();
                    let slice =
                        |it: Range<u64>| self.bytes.slice(it.start as usize..it.end as usize);
                    Ok(ranges.into_iter().map(slice).collect())
                };
                let (start, length) = (range.start as usize, (range.end - range.start) as usize);
                let read = self.windows.read(range.start, length, fetch).unwrap();
                assert!(!read.is_empty() && read.len() <= length);
                assert!(read == self.bytes[start..start + read.len()]);
                range.start += read.len() as u64;
            }
            for window in &self.windows.0 {
                let held: usize = window.pieces.iter().map(|(_, piece)| piece.len()).sum();
                assert!(held as u64 <= least_held_bytes(CHUNK_BYTES));
            }
        }
    }

    #[test]
    fn chunks_that_are_read_in_step_are_fetched_together_and_once() {
        let (mut file, page) = (File::new(|chunk| vec![chunk]), 50_000);
        for offset in (0..CHUNK_BYTES).step_by(page as usize) {
            for start in [0, CHUNK_BYTES, 2 * CHUNK_BYTES] {
                file.check_read(start + offset..start + CHUNK_BYTES.min(offset + page));
            }
        }
        assert_eq!(file.fetched_bytes, 3 * CHUNK_BYTES);
        assert_eq!(file.calls as u64, CHUNK_BYTES / LEAST_PIECE_BYTES);
    }

    #[test]
    fn any_read_gives_the_files_bytes_whatever_was_expected() {
        let mut file = File::new(|it| vec![it.start..it.start + 9, it.end - 500_000..it.end - 7]);
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let start = random.u64(..3 * CHUNK_BYTES);
            let length = 1 << random.u32(..21);
            file.check_read(start..(start + length).min(3 * CHUNK_BYTES));
        }
    }

    #[test]
    fn a_read_beyond_the_chunks_or_the_file_is_an_error() {
        let mut windows = File::new(|chunk| vec![chunk]).windows;
        let nothing = |ranges: Vec<Range<u64>>| Ok(vec![Bytes::new(); ranges.len()]);
        for offset in [5, 3 * CHUNK_BYTES] {
            assert!(matches!(windows.read(offset, 1, nothing), Err(ParquetError::EOF(_))));
        }
    }
}
