use super::*;
use crate::budget::RevocationPolicy;
use crate::{KIB, MIB};
use allocator_api2::vec::Vec as VecIn;
use std::rc::Rc;

/// Blocks of over 256 KiB get mappings of their own.
fn source() -> PageSource {
    PageSource::of(&Pool::new(4 * MIB, RevocationPolicy::default(), None, None))
}

fn taken_bytes(source: &PageSource) -> usize {
    source.0.lock().heap.taken_bytes()
}

#[test]
fn buffers_keep_their_bytes_as_they_grow_and_show_no_others() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let source = source();
        let mut pairs = [(); 3].map(|()| (source.buffer(), Vec::<u8>::new()));
        for step in 1..100 {
            let (buffer, expected) = &mut pairs[rng.usize(..3)];
            let len = buffer.len() + rng.usize(..100 * KIB);
            let capacity = buffer.capacity().max(source.rounded(len));
            buffer.grow_to(len).unwrap();
            assert_eq!(buffer.capacity(), capacity, "seed {seed}");
            match rng.u8(..10) {
                0 => (*buffer, *expected) = (source.buffer(), Vec::<u8>::new()),
                1..4 => {
                    buffer.resize(len);
                    expected.extend(&vec![0; len - expected.len()]);
                }
                _ => {
                    let bytes = vec![step; len - buffer.len()];
                    buffer.extend_from_slice(&bytes);
                    expected.extend(&bytes);
                }
            }
            assert!(**buffer == **expected, "seed {seed}");
        }
        drop(pairs);
        assert_eq!(taken_bytes(&source), 0, "seed {seed}");
    }
}

#[test]
fn freed_pages_serve_the_next_buffer() {
    let source = source();
    let addresses = [(); 2].map(|()| {
        let mut buffer = source.buffer();
        buffer.grow_to(64 * KIB).unwrap();
        buffer.as_ptr()
    });
    assert_eq!(addresses[0], addresses[1]);
}

#[test]
fn values_move_with_their_vector_and_drop_once() {
    let source = source();
    let shared = Rc::new(());
    // Two vectors get in each other's way, so that some of their growth needs a copy.
    let mut vectors = [(); 2].map(|()| VecIn::new_in(source.allocator()));
    for number in 0..50_000_u32 {
        vectors.iter_mut().for_each(|vector| vector.push((number, shared.clone())));
    }
    assert!(vectors.iter().all(|vector| vector.iter().map(|it| it.0).eq(0..50_000)));
    drop(vectors);
    assert_eq!((Rc::strong_count(&shared), taken_bytes(&source)), (1, 0));
}

#[test]
fn an_alignment_of_more_than_a_page_is_kept() {
    #[repr(align(131072))]
    struct Aligned(u8);

    let source = source();
    let mut neighbour = source.buffer();
    neighbour.grow_to(1).unwrap();
    let mut vector = VecIn::new_in(source.allocator());
    for number in 0..6 {
        vector.reserve_exact(1);
        vector.push(Aligned(number));
        assert!(vector.as_ptr().is_aligned());
    }
    assert!(vector.iter().map(|it| it.0).eq(0..6));
}

#[test]
fn a_size_that_cannot_be_mapped_is_an_error_and_changes_nothing() {
    let source = source();
    for len in [1, MIB] {
        let mut buffer = source.buffer();
        buffer.grow_to(len).unwrap();
        buffer.extend_from_slice(b"kept");
        assert!(buffer.grow_to(isize::MAX as usize / 2).is_err());
        assert_eq!(&*buffer, b"kept");

        let mut vector = VecIn::with_capacity_in(len, source.allocator());
        vector.push(7_u8);
        assert!(vector.try_reserve(isize::MAX as usize / 2).is_err());
        assert_eq!(*vector, [7]);
    }
}
