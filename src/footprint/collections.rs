//! Collections and strings.
//!
//! std does not publish the layout of its lists, tables and trees. It is restated here, and the
//! tests hold it against a counting allocator.

use super::meter::{Footprint, Meter};
use super::wrappers::measured;
use bytes::{Bytes, BytesMut};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::ffi::{CString, OsString};
use std::{path::PathBuf, ptr};

/// The control bytes that a hash table probes at once.
const GROUP: usize = if cfg!(target_feature = "sse2") { 16 } else { 8 };
/// The entries that a tree's node has room for.
const NODE: usize = 11;

measured! {
    {} String: |text, meter| meter.add_heap(text.capacity());
    {} OsString: |text, meter| meter.add_heap(text.capacity());
    {} PathBuf: |path, meter| meter.add_heap(path.capacity());
    {} CString: |text, meter| meter.add_heap(text.as_bytes_with_nul().len());
    {} Bytes: |bytes, meter| meter.add_view(bytes.as_ptr(), bytes.len());
    {} BytesMut: |bytes, meter| meter.add_view(bytes.as_ptr(), bytes.capacity());
    {T: Footprint} [T]: |slice, meter| meter.add_each(slice);
    {T: Footprint, const N: usize} [T; N]: |array, meter| meter.add_each(array);
    {T: Footprint} Vec<T>: |vec, meter| add_array(meter, vec.capacity(), vec);
    {T: Footprint} VecDeque<T>: |deque, meter| add_array(meter, deque.capacity(), deque);
    {T: Footprint} BinaryHeap<T>: |heap, meter| add_array(meter, heap.capacity(), heap);
    {T: Footprint} LinkedList<T>: |list, meter| {
        meter.add_heap(list.len() * size_of::<(T, [usize; 2])>());
        meter.add_each(list);
    };
    {K: Footprint, V: Footprint, S} HashMap<K, V, S>: |map, meter| {
        add_table::<K, V>(meter, map.capacity(), map.keys());
        meter.add_each(map.keys());
        meter.add_each(map.values());
    };
    {T: Footprint, S} HashSet<T, S>: |set, meter| {
        add_table::<T, ()>(meter, set.capacity(), set.iter());
        meter.add_each(set);
    };
    {K: Footprint, V: Footprint} BTreeMap<K, V>: |map, meter| {
        add_tree::<K, V>(meter, map.keys());
        meter.add_each(map.keys());
        meter.add_each(map.values());
    };
    {T: Footprint} BTreeSet<T>: |set, meter| {
        add_tree::<T, ()>(meter, set.iter());
        meter.add_each(set);
    };
}

fn add_array<'a, T: Footprint + 'a>(
    meter: &mut Meter<'a>,
    capacity: usize,
    elements: impl IntoIterator<Item = &'a T>,
) {
    meter.add_heap(capacity * size_of::<T>());
    meter.add_each(elements);
}

/// A table is a power of two of buckets, at most 7/8 full, and a control byte for each.
fn add_table<'a, K: 'a, V>(
    meter: &mut Meter<'_>,
    capacity: usize,
    keys: impl ExactSizeIterator<Item = &'a K>,
) {
    if capacity == 0 {
        return;
    }
    let entry = size_of::<(K, V)>();
    let mut buckets = (capacity * 8).div_ceil(7).next_power_of_two();
    // Removals leave markers that lower the stated capacity. The entries' spread still shows it.
    if capacity != buckets * 7 / 8 && entry > 0 && !meter.is_outline() {
        meter.spend(keys.len());
        let addresses = keys.map(|key| ptr::from_ref(key).addr());
        let (low, high) =
            addresses.fold((usize::MAX, 0), |(low, high), at| (low.min(at), high.max(at)));
        buckets = buckets.max((high.saturating_sub(low) / entry + 1).next_power_of_two());
    }
    meter.add_heap((buckets * entry).next_multiple_of(GROUP) + buckets + GROUP);
}

/// A tree's nodes are between half full and full, depending on its history, so they are counted.
fn add_tree<'a, K: 'a, V>(meter: &mut Meter<'_>, keys: impl ExactSizeIterator<Item = &'a K>) {
    let leaf = size_of::<(usize, [u16; 2], [K; NODE], [V; NODE])>();
    let branch = size_of::<(usize, [u16; 2], [K; NODE], [V; NODE], [usize; NODE + 1])>();
    if meter.is_outline() {
        // As after insertion in order, which leaves six entries in a node and one above it.
        return meter.add_heap(keys.len() * (leaf + branch / 6) / 7);
    }
    meter.spend(keys.len());
    // For each level from the leaves up, where the next key of its current node would be. A key
    // that is elsewhere ends that node, and belongs to a level above.
    let mut expected = [None; usize::BITS as usize / 2];
    for key in keys {
        let address = ptr::from_ref(key).addr();
        for (level, next) in expected.iter_mut().enumerate() {
            match next.take() {
                Some(next) if next != address => continue,
                Some(_) => {}
                None => meter.add_heap(if level == 0 { leaf } else { branch }),
            }
            *next = Some(address + size_of::<K>());
            break;
        }
    }
}
