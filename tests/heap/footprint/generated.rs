//! std's containers and the derive.

use super::{assert_true_to_the_allocator, error_of};
use bytes::Bytes;
use fastrand::Rng;
use forebay::{Footprint, footprint};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

#[derive(Footprint)]
enum Value {
    Nothing,
    Text(String),
    Bytes(Bytes),
    Numbers { narrow: Box<[u8]>, wide: BinaryHeap<u128> },
    Sets(HashSet<u16>, BTreeSet<Arc<str>>),
    Pair(Box<(Value, Option<Value>)>),
    List(Vec<Value>),
    Queue(VecDeque<Value>),
    Linked(LinkedList<Value>),
    Table(HashMap<String, Value>),
    Tree(BTreeMap<u32, Value>),
    Shared(Rc<RefCell<Value>>),
    Locked(Arc<Mutex<Vec<String>>>),
}

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..60)).map(|_| rng.alphanumeric()).collect()
}

fn generate(rng: &mut Rng, depth: u32, shared: &mut Vec<Rc<RefCell<Value>>>) -> Value {
    let (many, few) = (0..rng.usize(..200), 0..rng.usize(1..16));
    let kind = if depth == 0 { rng.u32(..6) } else { rng.u32(6..14) };
    let mut child = |rng: &mut Rng| generate(rng, depth - 1, shared);
    match kind {
        0 => Value::Nothing,
        1 => Value::Text(text(rng)),
        2 => Value::Bytes(vec![0; many.len()].into()),
        3 => Value::Numbers { narrow: few.map(|_| 0).collect(), wide: many.map(|_| 0).collect() },
        4 => Value::Sets(
            many.map(|_| rng.u16(..)).collect(),
            few.map(|_| text(rng).into()).collect(),
        ),
        5 => Value::Locked(Arc::new(Mutex::new(few.map(|_| text(rng)).collect()))),
        6 => Value::Pair(Box::new((child(rng), rng.bool().then(|| child(rng))))),
        7 => Value::List(few.filter(|index| index % 3 > 0).map(|_| child(rng)).collect()),
        8 => Value::Queue(few.map(|_| child(rng)).collect()),
        9 => Value::Linked(few.map(|_| child(rng)).collect()),
        10 => {
            Value::Table(few.map(|index| (format!("{index}{}", text(rng)), child(rng))).collect())
        }
        11 => Value::Tree(few.map(|index| (index as u32, child(rng))).collect()),
        12 if !shared.is_empty() => Value::Shared(shared[rng.usize(..shared.len())].clone()),
        _ => {
            let value = Rc::new(RefCell::new(generate(rng, depth - 1, shared)));
            shared.push(value.clone());
            Value::Shared(value)
        }
    }
}

#[test]
fn generated_nested_values_are_within_two_percent_of_the_allocator() {
    let mut worst = 0f64;
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let (_, error) = error_of(|| generate(&mut rng, seed as u32 % 4, &mut Vec::new()));
        assert!(error <= 0.02, "seed {seed} is off by {:.1}%", error * 100.0);
        worst = worst.max(error);
    }
    println!("the worst error over 500 values is {:.3}%", worst * 100.0);
}

#[test]
fn a_tree_is_true_whatever_order_it_was_filled_and_thinned_in() {
    fn filled(keys: impl Iterator<Item = u32>) -> BTreeMap<u32, [u8; 3]> {
        let mut tree = BTreeMap::new();
        tree.extend(keys.map(|key| (key, [0; 3])));
        tree
    }
    let mut rng = Rng::with_seed(1);
    for len in [1, 11, 12, 100, 20_000] {
        assert_true_to_the_allocator(|| (0..len).collect::<BTreeSet<u32>>());
        assert_true_to_the_allocator(|| filled(0..len));
        assert_true_to_the_allocator(|| filled((0..len).map(|_| rng.u32(..))));
        assert_true_to_the_allocator(|| {
            let mut tree = filled((0..len).rev());
            tree.retain(|key, _| key % 5 == 0);
            tree
        });
    }
}

#[test]
fn a_table_is_true_after_removals_have_lowered_its_stated_capacity() {
    for len in [1, 3, 4, 7, 8, 14, 15, 1000, 28_672] {
        assert_true_to_the_allocator(|| (0..len).map(|key| (key, 0)).collect::<HashMap<u32, u8>>());
        assert_true_to_the_allocator(|| {
            let mut table: HashSet<u32, BuildHasherDefault<DefaultHasher>> = (0..len).collect();
            table.retain(|key| key % 10 == 0);
            table
        });
    }
}

#[test]
fn overlapping_slices_of_bytes_count_once() {
    let whole = Bytes::from(vec![0; 1000]);
    let slices = [whole.slice(500..), whole.slice(..100), whole.slice(50..600), whole.slice(7..9)];
    assert_eq!(footprint(&slices).heap, 1000);
}

#[test]
fn the_derive_bounds_only_the_parameters_that_are_owned() {
    struct Engine(#[allow(dead_code)] Vec<u8>);

    #[derive(Footprint)]
    enum Never {}

    #[derive(Footprint)]
    struct Operator<'a, T, E, I: Iterator, F, const N: usize>
    where
        F: Fn(&T),
    {
        state: [Vec<T>; N],
        next: Option<Box<Operator<'a, T, E, I, F, N>>>,
        peeked: Option<I::Item>,
        never: Option<Never>,
        input: I,
        visit: F,
        compare: fn(&E, &E) -> bool,
        borrowed: &'a E,
        marker: PhantomData<E>,
        #[footprint(scaffolding)]
        _engine: E,
    }

    let (engine, captured) = (Engine(vec![0; 1000]), vec![0u8; 1000]);
    let operator = Operator {
        state: [vec![1u32; 10]],
        next: None,
        peeked: Some(String::from("12345")),
        never: None,
        input: vec![String::from("unread")].into_iter(),
        visit: move |_: &u32| assert!(!captured.is_empty()),
        compare: |_, _| true,
        borrowed: &engine,
        marker: PhantomData,
        _engine: Engine(vec![0; 1000]),
    };
    let measured = footprint(&operator);
    assert_eq!((measured.heap, measured.total()), (45, 45 + size_of_val(&operator)));
    let Operator { mut input, visit, compare, borrowed, .. } = operator;
    visit(&0);
    assert!(input.next().is_some() && compare(borrowed, borrowed));
}
