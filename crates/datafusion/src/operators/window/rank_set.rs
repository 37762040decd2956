//! A set of the numbers below a limit, which can find its nth smallest member.
//!
//! It is one bit for each number, and a Fenwick tree of how many are set in each block of bits.

const WORD_BITS: u64 = u64::BITS as u64;
const WORDS_PER_BLOCK: usize = 16;
const BLOCK_BITS: u64 = WORD_BITS * WORDS_PER_BLOCK as u64;

pub struct RankSet {
    blocks: Vec<[u64; WORDS_PER_BLOCK]>,
    /// Counting from one, node `n` has the members of as many blocks up to block `n` as the lowest set bit of `n` says.
    tree: Vec<u64>,
    len: u64,
}

impl RankSet {
    /// The memory that [`new`](Self::new) takes.
    pub fn bytes_for(limit: u64) -> usize {
        limit.div_ceil(BLOCK_BITS) as usize * size_of::<u64>() * (WORDS_PER_BLOCK + 1)
    }

    pub fn new(limit: u64) -> Self {
        let blocks = limit.div_ceil(BLOCK_BITS) as usize;
        Self { blocks: vec![[0; WORDS_PER_BLOCK]; blocks], tree: vec![0; blocks], len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Adds `rank` if it is no member, and otherwise removes it.
    pub fn toggle(&mut self, rank: u64) {
        let block = (rank / BLOCK_BITS) as usize;
        let word = &mut self.blocks[block][(rank % BLOCK_BITS / WORD_BITS) as usize];
        let bit = 1 << (rank % WORD_BITS);
        *word ^= bit;
        let change = if *word & bit == 0 { -1 } else { 1 };
        self.len = self.len.wrapping_add_signed(change);
        let mut node = block + 1;
        while let Some(members) = self.tree.get_mut(node - 1) {
            *members = members.wrapping_add_signed(change);
            node += 1 << node.trailing_zeros();
        }
    }

    /// The member that has `smaller` members before it.
    pub fn nth(&self, mut smaller: u64) -> Option<u64> {
        let mut blocks_before = 0;
        for level in (0..=self.tree.len().checked_ilog2()?).rev() {
            let node = blocks_before + (1 << level);
            if let Some(&members) = self.tree.get(node - 1).filter(|&&members| members <= smaller) {
                smaller -= members;
                blocks_before = node;
            }
        }
        let mut first_rank = blocks_before as u64 * BLOCK_BITS;
        for &word in self.blocks.get(blocks_before)? {
            if let Some(rest) = smaller.checked_sub(word.count_ones().into()) {
                smaller = rest;
                first_rank += WORD_BITS;
                continue;
            }
            let without_smaller = (0..smaller).fold(word, |bits, _| bits & (bits - 1));
            return Some(first_rank + u64::from(without_smaller.trailing_zeros()));
        }
        None
    }
}
