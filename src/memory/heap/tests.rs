use super::*;

fn heap() -> PageHeap {
    PageHeap::new(PageSize::of_system(), usize::MAX)
}

fn trim(heap: &mut PageHeap, max_idle_bytes: usize) {
    while let Some(mut released) = heap.next_calls(max_idle_bytes).run() {
        heap.add_released(&mut released);
    }
}

#[test]
fn live_runs_keep_their_bytes_through_growth_recycling_and_release() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut heap = heap();
        let mut live: Vec<(Pages, u8)> = Vec::new();
        for step in 0..400 {
            let len = rng.usize(..300_000);
            let picked = (!live.is_empty()).then(|| rng.usize(..live.len()));
            match (rng.u8(..6), picked) {
                (0 | 1, Some(at)) => {
                    let (pages, mark) = live.swap_remove(at);
                    assert!(*pages == vec![mark; pages.size()], "seed {seed}");
                    heap.give_back(pages);
                }
                (2, Some(at)) => {
                    let (pages, mark) = &mut live[at];
                    let old = pages.size();
                    if heap.extend(pages, len) {
                        pages[old..].fill(*mark);
                    }
                    heap.truncate(pages, len);
                }
                (3, _) => {
                    trim(&mut heap, len);
                    assert!(heap.idle_bytes() <= len, "seed {seed}");
                }
                _ => {
                    let mut pages = heap.take(len).unwrap();
                    pages.fill(step as u8);
                    live.push((pages, step as u8));
                }
            }
        }
        live.into_iter().for_each(|(pages, _)| heap.give_back(pages));
        trim(&mut heap, 0);
        assert!(heap.regions.is_empty() && heap.taken_bytes() == 0, "seed {seed}");
    }
}

#[test]
fn freed_neighbours_serve_a_larger_request() {
    let mut heap = heap();
    let pair = [heap.take(65536).unwrap(), heap.take(65536).unwrap()];
    let base = pair[0].base();
    pair.into_iter().for_each(|pages| heap.give_back(pages));
    let both = heap.take(2 * 65536).unwrap();
    assert_eq!((both.base(), heap.idle_bytes()), (base, 0));
    heap.give_back(both);
}

#[test]
fn pages_stay_mapped_when_their_heap_drops_first() {
    let mut pages = heap().take(65536).unwrap();
    pages.fill(7);
    assert!(pages.iter().all(|&byte| byte == 7));
}

#[test]
#[should_panic(expected = "pages of another heap")]
fn pages_of_another_heap_are_refused() {
    let [mut first, mut second] = [heap(), heap()];
    let _own = second.take(1).unwrap();
    second.give_back(first.take(1).unwrap());
}

#[test]
fn an_absurd_size_is_an_error() {
    let error = heap().take(usize::MAX).err().unwrap();
    assert_eq!(error.kind(), crate::ErrorKind::OutOfMemory);
}
