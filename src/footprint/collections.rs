//! [`Footprint`] for strings and collections.
//!
//! Each counts its own storage, with any spare capacity, and then what its elements own. std does
//! not publish the layout of its linked lists, hash tables and B-trees. That layout is restated
//! here, and the tests compare the results with a counting allocator.

use super::meter::{Footprint, Meter};
use super::wrappers::impl_footprint;
use bytes::{Bytes, BytesMut};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::ffi::{CString, OsString};
use std::{path::PathBuf, ptr};

/// The control bytes that a hash table probes at once.
const HASH_GROUP_BYTES: usize = if cfg!(target_feature = "sse2") { 16 } else { 8 };
/// The entries that a B-tree's node has room for.
const TREE_NODE_ENTRIES: usize = 11;
/// The entries that stay in a full node when insertion in ascending order splits it.
const ENTRIES_AFTER_SPLIT: usize = 6;
/// More levels than a B-tree can have, since each has over four times the nodes of the one above.
const MAX_TREE_LEVELS: usize = usize::BITS as usize / 2;

impl_footprint! {
    {} String: |text, meter| meter.add_heap(text.capacity());
    {} OsString: |text, meter| meter.add_heap(text.capacity());
    {} PathBuf: |path, meter| meter.add_heap(path.capacity());
    {} CString: |text, meter| meter.add_heap(text.as_bytes_with_nul().len());
    {} Bytes: |bytes, meter| meter.add_view(bytes.as_ptr(), bytes.len());
    {} BytesMut: |bytes, meter| meter.add_view(bytes.as_ptr(), bytes.capacity());
    {T: Footprint} [T]: |slice, meter| meter.add_each(slice);
    {T: Footprint, const N: usize} [T; N]: |array, meter| meter.add_each(array);
    {T: Footprint} Vec<T>: |vec, meter| add_contiguous(meter, vec.capacity(), vec);
    {T: Footprint} VecDeque<T>: |deque, meter| add_contiguous(meter, deque.capacity(), deque);
    {T: Footprint} BinaryHeap<T>: |heap, meter| add_contiguous(meter, heap.capacity(), heap);
    {T: Footprint} LinkedList<T>: |list, meter| {
        // Each node has an element, and pointers to the next node and the previous one.
        meter.add_heap(list.len() * size_of::<(T, [usize; 2])>());
        meter.add_each(list);
    };
    {K: Footprint, V: Footprint, S} HashMap<K, V, S>: |map, meter| {
        add_hash_table::<K, V>(meter, map.capacity(), map.keys());
        meter.add_each(map.keys());
        meter.add_each(map.values());
    };
    {T: Footprint, S} HashSet<T, S>: |set, meter| {
        add_hash_table::<T, ()>(meter, set.capacity(), set.iter());
        meter.add_each(set);
    };
    {K: Footprint, V: Footprint} BTreeMap<K, V>: |map, meter| {
        add_btree::<K, V>(meter, map.keys());
        meter.add_each(map.keys());
        meter.add_each(map.values());
    };
    {T: Footprint} BTreeSet<T>: |set, meter| {
        add_btree::<T, ()>(meter, set.iter());
        meter.add_each(set);
    };
}

/// Counts a collection that keeps its elements in one allocation with room for `capacity`.
fn add_contiguous<'a, T: Footprint + 'a>(
    meter: &mut Meter<'a>,
    capacity: usize,
    elements: impl IntoIterator<Item = &'a T>,
) {
    meter.add_heap(capacity * size_of::<T>());
    meter.add_each(elements);
}

/// Counts a hash table's own storage. It has a power of two of buckets, of which at most 7/8 are
/// used, with a control byte for each, and one more group of control bytes at the end.
fn add_hash_table<'a, K: 'a, V>(
    meter: &mut Meter<'_>,
    capacity: usize,
    keys: impl ExactSizeIterator<Item = &'a K>,
) {
    if capacity == 0 {
        return;
    }
    let entry = size_of::<(K, V)>();
    let mut buckets = (capacity * 8).div_ceil(7).next_power_of_two();
    // Removals leave tombstones, which lower the capacity that the table states, so it may have
    // more buckets than that suggests. The distance between its lowest and its highest entry shows
    // them.
    if capacity != buckets * 7 / 8 && entry > 0 && !meter.is_shallow() {
        meter.add_steps(keys.len());
        let addresses = keys.map(|key| ptr::from_ref(key).addr());
        let (low, high) =
            addresses.fold((usize::MAX, 0), |(low, high), at| (low.min(at), high.max(at)));
        buckets = buckets.max((high.saturating_sub(low) / entry + 1).next_power_of_two());
    }
    meter.add_heap(
        (buckets * entry).next_multiple_of(HASH_GROUP_BYTES) + buckets + HASH_GROUP_BYTES,
    );
}

/// Counts a B-tree's own storage.
///
/// Its nodes are between half full and full, depending on its history, so its length does not tell
/// how many there are. But the keys of one node lie side by side, so their addresses do.
fn add_btree<'a, K: 'a, V>(meter: &mut Meter<'_>, keys: impl ExactSizeIterator<Item = &'a K>) {
    // A node has a pointer to its parent, its index there, its length, its keys and its values. A
    // branch also has pointers to its children.
    let leaf = size_of::<(usize, [u16; 2], [K; TREE_NODE_ENTRIES], [V; TREE_NODE_ENTRIES])>();
    let branch = size_of::<(
        usize,
        [u16; 2],
        [K; TREE_NODE_ENTRIES],
        [V; TREE_NODE_ENTRIES],
        [usize; TREE_NODE_ENTRIES + 1],
    )>();
    if meter.is_shallow() {
        // A shallow measurement may not visit the keys, so assume that they were inserted in order.
        // Each leaf then stands for its own entries and for one in the branch above it.
        let bytes_per_leaf = leaf + branch / ENTRIES_AFTER_SPLIT;
        return meter.add_heap(keys.len() * bytes_per_leaf / (ENTRIES_AFTER_SPLIT + 1));
    }
    meter.add_steps(keys.len());
    // For each level from the leaves up: the address that the next key of its current node would
    // have, or `None` if it has no current node.
    let mut expected = [None; MAX_TREE_LEVELS];
    for key in keys {
        let address = ptr::from_ref(key).addr();
        for (level, next) in expected.iter_mut().enumerate() {
            match next.take() {
                // The key is elsewhere, so this level's node has ended, and the key is in one
                // above.
                Some(next) if next != address => continue,
                // The key is the next in this level's node.
                Some(_) => {}
                // The key is the first of a new node.
                None => meter.add_heap(if level == 0 { leaf } else { branch }),
            }
            *next = Some(address + size_of::<K>());
            break;
        }
    }
}
