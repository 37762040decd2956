//! AddressSanitizer sees into the pool. These run only under `.ci/sanitize`.

#![allow(unsafe_code)]

use crate::support::{child_command, is_child, small};

/// In a child, reads at `offset` from a chunk of `len`, freed or not, and expects to be caught.
fn planted_read(len: usize, frees: bool, offset: usize) {
    if !is_child() {
        let report = child_command().output().unwrap().stderr;
        return assert!(String::from_utf8_lossy(&report).contains("use-after-poison"));
    }
    let store = small(0).build().unwrap();
    let [_neighbour, chunk] = [(); 2].map(|()| store.account().chunk_from(&vec![1; len]).unwrap());
    let address = chunk.pin().unwrap().as_ptr().wrapping_add(offset);
    let _kept = (!frees).then_some(chunk);
    // SAFETY: there is none. The sanitizer ends the process before this reads.
    std::hint::black_box(unsafe { *address });
}

#[test]
fn a_read_of_a_freed_chunk_is_caught() {
    planted_read(64 << 10, true, 0);
}

#[test]
fn a_read_of_a_freed_slot_is_caught() {
    planted_read(100, true, 0);
}

#[test]
fn a_read_of_a_page_that_was_never_used_is_caught() {
    planted_read(64 << 10, false, 1 << 20);
}
