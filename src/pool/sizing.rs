//! How disk requests, read-ahead and segments scale with a memory limit.
//!
//! Each size is a share of the limit, within bounds, so that a store of a few MiB still works and a
//! large one reaches the disk's speed. They are here together because they must add up: the shares
//! that can be in use at once stay well below the whole.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The sizes that suit one limit, which it holds in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Sizing(pub usize);

impl Sizing {
    /// One disk request. Direct I/O needs a few MiB to reach a disk's speed.
    pub fn request(self) -> usize {
        (self.0 / 16).clamp(64 * KIB, 4 * MIB)
    }

    /// What data without a disk copy leaves for reading spilled data back: two segments.
    pub fn read_reserve(self) -> usize {
        (self.0 / 8).min(32 * MIB)
    }

    /// What deleting rows and compacting need, beside `spilled_bytes` on disk.
    pub fn headroom(self, spilled_bytes: u64) -> usize {
        /// A table's largest segment, before encoding.
        const MAX_SEGMENT: usize = 16 * MIB;
        /// The part of an encoder's scratch that follows a segment's rows and not its bytes.
        const SCRATCH_FOR_ROWS: usize = 20 * MIB;

        // A rewrite pins one segment, stages its rows, and builds another.
        let segment = self.segment(1, MAX_SEGMENT);
        // An encoder does without scratch that would take over half of the limit.
        let scratch = (SCRATCH_FOR_ROWS + 5 * segment).min(self.0 / 2);
        // One delete may give every segment a bitmap, which cannot spill.
        let bitmaps = (spilled_bytes / 16).min(self.0 as u64 / 4) as usize;
        3 * segment + scratch + bitmaps
    }

    /// How far one scan reads ahead.
    pub fn read_ahead(self) -> usize {
        (self.0 / 16).min(16 * MIB)
    }

    /// How far all scans together read ahead.
    pub fn read_ahead_quota(self) -> usize {
        self.0 / 4
    }

    /// One segment before it is encoded, for a format that wants at most `most`. Many writers at
    /// once share an eighth of the limit.
    pub fn segment(self, writers: usize, most: usize) -> usize {
        (self.0 / 8 / writers.max(2)).clamp(4 * KIB, most)
    }

    /// The rows of a segment that is to be encoded. An encoder's scratch takes about 200 bytes for
    /// each, and must fit in half of the limit beside what it takes for their bytes. Below 16 MiB no
    /// fewer rows would let it train on text, and each segment costs metadata.
    pub fn encoded_rows(self) -> usize {
        self.0.max(16 * MIB) / KIB
    }

    /// The pins that batches in callers' hands may hold.
    pub fn loan_quota(self) -> usize {
        self.0 / 4
    }

    /// The cold queue, beyond what scans and writes need. A longer one scores fewer hits.
    pub fn cold(self) -> usize {
        self.0 / 100
    }

    /// What the indexes of datasets keep in memory while chunks are being evicted. The crate's own tests
    /// use less, here and below, so that little data makes an index spill.
    pub fn index_share(self) -> usize {
        if cfg!(test) { self.0 / 512 } else { self.crowding_index() }
    }

    /// The size of the indexes above which they are to blame if too little room is left for reading.
    pub fn crowding_index(self) -> usize {
        self.0 / 4
    }

    /// The size of the indexes above which a free does not make more of them stay in memory.
    pub fn held_index(self) -> usize {
        self.0 / 2
    }

    /// What they keep whatever is asked for, so that a small one never has to be read back.
    pub fn index_floor(self) -> usize {
        self.0 / if cfg!(any(test, forebay_loom)) { 2048 } else { 64 }
    }

    /// The most chunks. Even a spilled one has a record in memory, and reading needs room too.
    pub fn chunks(self) -> usize {
        (self.0 / 256).min(u32::MAX as usize - 1)
    }
}
