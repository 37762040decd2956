//! Sharing, cycles, deep chains and locks.

use forebay::{Footprint, Meter, footprint};
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex, RwLock};

const LINKS: usize = 1_000_000;

#[derive(Footprint, Default)]
struct Locked(Option<Arc<Mutex<Locked>>>);

#[derive(Footprint, Default)]
struct Celled(Option<Rc<RefCell<Celled>>>);

/// Measures a long chain, and takes it apart link by link, since its own drop would recurse.
fn chain_heap<T: Footprint>(end: T, link: fn(T) -> T, unlink: fn(T) -> Option<T>) -> usize {
    let chain = (0..LINKS).fold(end, |chain, _| link(chain));
    let heap = footprint(&chain).heap;
    let mut rest = Some(chain);
    while let Some(chain) = rest {
        rest = unlink(chain);
    }
    heap
}

#[test]
fn a_million_boxes_do_not_overflow_the_stack() {
    #[derive(Footprint)]
    struct Boxed(Option<Box<Boxed>>);
    let heap = chain_heap(Boxed(None), |next| Boxed(Some(next.into())), |link| Some(*link.0?));
    assert_eq!(heap, LINKS * 8);
}

#[test]
fn a_million_shared_locks_do_not_overflow_the_stack() {
    let heap = chain_heap(
        Locked(None),
        |next| Locked(Some(Arc::new(Mutex::new(next)))),
        |link| Arc::into_inner(link.0?).map(|lock| lock.into_inner().unwrap()),
    );
    assert_eq!(heap, LINKS * (16 + size_of::<Mutex<Locked>>()));
}

#[test]
fn cycles_end_and_leave_nothing_locked() {
    let first = Rc::new(RefCell::new(Celled(None)));
    let last = (1..500).fold(first.clone(), |next, _| Rc::new(RefCell::new(Celled(Some(next)))));
    first.borrow_mut().0 = Some(last);
    assert_eq!(footprint(&first).heap, 500 * (16 + size_of::<RefCell<Celled>>()));
    first.borrow_mut().0 = None;

    let lock = Arc::new(Mutex::new(Locked(None)));
    lock.lock().unwrap().0 = Some(lock.clone());
    let measured = footprint(&lock);
    assert_eq!((measured.heap, measured.skipped), (16 + size_of::<Mutex<Locked>>(), 0));
    lock.try_lock().unwrap().0 = None;
}

#[test]
fn a_lock_in_use_is_skipped_and_reported() {
    let text = || String::from("ten bytes.");
    let value = (Mutex::new(text()), RwLock::new(text()), RefCell::new(text()));
    let guards = (value.0.lock(), value.1.write(), value.2.borrow_mut());
    assert_eq!((footprint(&value).heap, footprint(&value).skipped), (0, 3));
    drop(guards);
    assert_eq!((footprint(&value).heap, footprint(&value).skipped), (30, 0));
}

#[test]
fn a_panic_deep_in_a_measurement_releases_every_borrow() {
    struct Faulty;
    impl Footprint for Faulty {
        fn measure<'a>(&'a self, _: &mut Meter<'a>) {
            panic!("cannot be measured");
        }
    }
    let mut links: Vec<Rc<RefCell<dyn Footprint>>> = vec![Rc::new(RefCell::new(Faulty))];
    for index in 0..200 {
        links.push(Rc::new(RefCell::new(links[index].clone())));
    }
    assert!(catch_unwind(AssertUnwindSafe(|| footprint(&links[200]))).is_err());
    assert!(links.iter().all(|link| link.try_borrow_mut().is_ok()));
}

#[test]
fn a_part_that_is_briefly_at_hand_shares_the_measurement() {
    struct Indirect(Arc<str>);
    impl Footprint for Indirect {
        fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
            meter.add_now(&self.0.clone());
        }
    }
    let text: Arc<str> = "8 bytes.".into();
    assert_eq!(footprint(&Indirect(text.clone())).heap, 24);
    assert_eq!(footprint(&(Indirect(text.clone()), text)).heap, 24);
}

#[test]
fn borrows_weak_references_and_closures_count_only_their_own_size() {
    let large = Arc::new(vec![0u8; 1000]);
    let captured = large.clone();
    let closure: Box<dyn Fn(usize) -> u8 + Send + Sync> = Box::new(move |index| captured[index]);
    let function: fn(u8) -> u8 = |byte| byte;
    let value = (&large, Arc::downgrade(&large), large.iter().map(|_| 0), closure, function);
    assert_eq!(footprint(&value).heap, size_of_val(&large));
}
