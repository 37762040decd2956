//! Putting the ranges that a reader wants together from blocks, which come in any order.
//!
//! They are copied, so a reader that keeps its bytes pins none of the cache.

use bytes::Bytes;
use parking_lot::Mutex;
use std::{collections::BTreeMap, ops::Range};

/// At 100 MB/s, a block takes about a twentieth as long as a round trip to S3 does. So fetching whole blocks costs
/// a small read little, and a large one needs few of them. This is part of the format of a cache's folder.
pub const BLOCK_BYTES: u64 = 128 << 10;

pub struct Assembly {
    ranges: Vec<Range<u64>>,
    buffers: Mutex<Vec<Vec<u8>>>,
    /// The numbers of the blocks that are needed, each with the indexes of the ranges that it is in.
    blocks: BTreeMap<u64, Vec<usize>>,
}

impl Assembly {
    pub fn new(ranges: &[Range<u64>]) -> Self {
        let mut blocks = BTreeMap::<_, Vec<_>>::new();
        for (index, range) in ranges.iter().enumerate() {
            for block in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
                blocks.entry(block).or_default().push(index);
            }
        }
        let buffers = ranges.iter().map(|range| vec![0; (range.end - range.start) as usize]);
        Self { ranges: ranges.to_vec(), buffers: Mutex::new(buffers.collect()), blocks }
    }

    /// In ascending order.
    pub fn needed_blocks(&self) -> impl Iterator<Item = u64> {
        self.blocks.keys().copied()
    }

    /// Copies from a block that is needed. Returns how many bytes of it were.
    pub fn fill(&self, block: u64, bytes: &[u8]) -> u64 {
        let block_start = block * BLOCK_BYTES;
        let mut buffers = self.buffers.lock();
        let mut copied = 0;
        for &index in &self.blocks[&block] {
            let range = &self.ranges[index];
            let start = range.start.max(block_start);
            let len = (range.end.min(block_start + BLOCK_BYTES) - start) as usize;
            buffers[index][(start - range.start) as usize..][..len]
                .copy_from_slice(&bytes[(start - block_start) as usize..][..len]);
            copied += len as u64;
        }
        copied
    }

    pub fn finish(&self) -> Vec<Bytes> {
        std::mem::take(&mut *self.buffers.lock()).into_iter().map(Bytes::from).collect()
    }
}
