//! The pool's pages as the memory in which Arrow rows are staged.

use super::{PageBuffer, PageSource};
use forebay_columns::{LentBytes, PageLender};

impl PageLender for PageSource {
    fn page_bytes(&self) -> usize {
        self.rounded(1)
    }

    fn lend(&self) -> Box<dyn LentBytes> {
        Box::new(self.buffer())
    }
}

impl LentBytes for PageBuffer {
    fn try_grow_to(&mut self, bytes: usize) -> bool {
        self.grow_to(bytes).is_ok()
    }

    fn append(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn append_zeros(&mut self, count: usize) {
        self.resize(self.len() + count);
    }
}
