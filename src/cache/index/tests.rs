//! Trees against plain lists and maps, while their nodes are paged out and in.

use super::node::{Child, Node};
use super::subtree::{SHARED_CHUNK_BYTES, SUBTREE_BYTES};
use super::{Edits, IndexTree};
use crate::account::Account;
use crate::cache::segment::{Segment, SegmentChunks, SegmentEntry};
use crate::pool::{Chunk, PageableNode, RECORD_BYTES, Terms};
use crate::{Blobs, MIN_MEMORY, Store};
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

fn new_store() -> Store {
    Store::builder().memory(MIN_MEMORY).threads(0).build().unwrap()
}

/// Asks for all the memory that could be had with no index, so that whatever can be is paged out.
fn squeeze(store: &Store, blobs: &Blobs, most_kept: usize) {
    let outside = store.stats().used - blobs.account().used();
    let wanted = (0..=most_kept).step_by(512).map(|kept| MIN_MEMORY - outside - kept);
    wanted.into_iter().find_map(|bytes| store.account().reserve(bytes).ok());
}

fn assert_empty(store: &Store) {
    let stats = store.stats();
    assert_eq!((stats.used, stats.chunks, stats.disk_bytes), (0, 0, 0));
}

/// What a test's segment is made from, and can be told by.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Described {
    id: u64,
    rows: usize,
    shared_id: u64,
}

struct SegmentMaker {
    account: Account,
    random: Rng,
    last_id: u64,
    shared: Option<(u64, Arc<Chunk>)>,
}

impl SegmentMaker {
    fn make(&mut self, most: usize) -> (Vec<Described>, Vec<SegmentEntry>) {
        (0..self.random.usize(..=most)).map(|_| self.make_one()).unzip()
    }

    fn make_one(&mut self) -> (Described, SegmentEntry) {
        self.last_id += 1;
        let id = self.last_id;
        let chunk = || self.account.chunk_from(&id.to_le_bytes()).unwrap();
        self.shared.take_if(|_| self.random.u8(..6) == 0);
        let (shared_id, shared) = self.shared.get_or_insert_with(|| (id, chunk().into())).clone();
        let chunks = SegmentChunks { own: [chunk()].into(), shared: [shared].into() };
        let rows = self.random.usize(1..9);
        let segment = Segment::new(&self.account, rows, chunks, &id.to_le_bytes(), &[7]).unwrap();
        (Described { id, rows, shared_id }, SegmentEntry::new(segment))
    }
}

fn describe(tree: &IndexTree<SegmentEntry>) -> Vec<Described> {
    let id_in = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
    let mut end = 0;
    let describe_one = |(entry, rows): (SegmentEntry, std::ops::Range<u64>)| {
        let Segment { chunks, .. } = &*entry.segment;
        assert_eq!(rows, end..end + entry.rows() as u64);
        end = rows.end;
        let id = id_in(entry.segment.notes());
        assert_eq!((id_in(&chunks[0].pin().unwrap()), entry.segment.local_notes()), (id, &[7][..]));
        Described { id, rows: entry.rows(), shared_id: id_in(&chunks[1].pin().unwrap()) }
    };
    let entries = tree.entries_in(0..tree.totals().rows, Terms::default());
    entries.map(Result::unwrap).map(describe_one).collect()
}

/// Pages out every node from `child` down. A [`squeeze`] leaves the floor in memory, with the records of
/// the chunks that are shared below those nodes, and may stop above it once its request is met.
fn page_out_all(child: &Child<SegmentEntry>) {
    let Child::Subtree(subtree) = child else { return };
    let Some(node) = subtree.peek() else { return };
    node.children().for_each(page_out_all);
    drop(node);
    // The first call may only find that the node has been read.
    assert!((0..2).any(|_| subtree.clone().page_out(Some(Terms::default())).unwrap()));
}

/// What a tree of these segments keeps in memory when all of it that can be is paged out: its top node,
/// and the records of the chunks that several of the top's children share, since no one page can own those.
fn unpageable_bytes(tree: &IndexTree<SegmentEntry>, mut list: &[Described]) -> usize {
    let mut sharers = BTreeMap::<u64, usize>::new();
    for child in tree.top_children() {
        let below = list.split_off(..child.totals().entries).unwrap();
        for shared_id in BTreeSet::from_iter(below.iter().map(|it| it.shared_id)) {
            *sharers.entry(shared_id).or_default() += 1;
        }
    }
    let shared = sharers.into_values().filter(|&sharers| sharers > 1);
    let shared_bytes: usize = shared.map(|it| RECORD_BYTES + it * SHARED_CHUNK_BYTES).sum();
    let children = tree.top_children().count();
    Node::<SegmentEntry>::cost(children) + children * SUBTREE_BYTES + shared_bytes
}

#[test]
fn segment_trees_follow_lists_through_edits_joins_and_paging() {
    for seed in 0..4 {
        println!("seed {seed}");
        let store = new_store();
        // The last index is freed whole, so with no other this one's pages would not be read.
        let other = store.blobs("other").unwrap();
        (0..100).for_each(|index| drop(other.get_or_compute(index, |_| Ok(())).unwrap()));
        squeeze(&store, &other, 64 << 10);
        let indexed_before = store.account().indexed_disk_bytes();
        assert!(indexed_before > 0);

        let blobs = store.blobs("owner").unwrap();
        let when_empty = blobs.account().used();
        let editor = blobs.editor(blobs.account());
        let account = blobs.account().clone();
        let mut maker =
            SegmentMaker { account, random: Rng::with_seed(seed), last_id: 0, shared: None };
        let mut tree = IndexTree::default();
        let mut list = Vec::<Described>::new();
        let mut older = (IndexTree::default(), Vec::new());
        for round in 0..60 {
            // It grows for twenty rounds, and then shrinks.
            let most = if round / 20 % 2 == 0 { 3 } else { 1 };
            let mut edits = Edits::new();
            let mut next_list = Vec::new();
            let mut start = 0;
            for (at, &old) in list.iter().enumerate() {
                if (at + round) % 11 == 0 {
                    let (described, entries) = maker.make(most);
                    next_list.extend(described);
                    edits.insert(start, entries);
                } else {
                    next_list.push(old);
                }
                start += old.rows as u64;
            }
            let (described, entries) = maker.make(most * most - 1);
            next_list.extend(described);
            let push = |tail, entry| editor.pushed(&tail, entry).unwrap();
            let tail = entries.into_iter().fold(IndexTree::default(), push);
            let next_tree = editor.joined(&editor.edited(&tree, edits).unwrap(), &tail).unwrap();
            drop(tail);
            let replaced =
                (std::mem::replace(&mut tree, next_tree), std::mem::replace(&mut list, next_list));
            older = match round % 7 {
                0 => replaced,
                3 => (IndexTree::default(), Vec::new()),
                _ => older,
            };

            if round % 2 == 0 {
                squeeze(&store, &blobs, 64 << 10);
            }
            assert_eq!(describe(&tree), list);
            assert_eq!(describe(&older.0), older.1);
            assert_eq!(tree.totals().entries, list.len());
        }

        drop((older, maker));
        tree.top_children().for_each(page_out_all);
        // This evicts the chunks that are still shared.
        squeeze(&store, &blobs, 64 << 10);
        let kept_bytes = blobs.account().used() - when_empty;
        assert!(list.len() > 30);
        assert_eq!(kept_bytes, unpageable_bytes(&tree, &list));
        drop(tree);
        // Of the other index, what the floor had left in memory may have been paged out since.
        let indexed_after = store.account().indexed_disk_bytes();
        assert!(
            indexed_after <= indexed_before + (32 << 10),
            "{indexed_before} to {indexed_after}"
        );
        blobs.free();
        other.free();
        assert_empty(&store);
    }
}

#[test]
fn a_directory_follows_a_map_and_a_node_that_has_not_changed_is_not_written_again() {
    let store = new_store();
    let blobs = store.blobs("directory").unwrap();
    let random = &mut Rng::with_seed(1);
    let mut model = BTreeMap::new();
    let assert_same = |model: &BTreeMap<usize, Vec<u8>>| {
        let listed = blobs.partitions();
        assert!(listed.iter().map(|it| it.index()).eq(model.keys().copied()));
        for blob in listed {
            let blocks = blob.blocks().unwrap().flat_map(|block| block.unwrap().to_vec());
            assert_eq!(Vec::from_iter(blocks), model[&blob.index()]);
        }
    };
    for round in 0..1500 {
        let index = [0, usize::MAX - 150][random.usize(..2)] + random.usize(..=150);
        if random.u8(..10) < if round / 500 == 1 { 8 } else { 2 } {
            assert_eq!(blobs.free_partition(index), model.remove(&index).is_some());
        } else {
            let bytes = vec![round as u8; random.usize(..3)];
            let mut writer = blobs.writer(index).unwrap();
            writer.extend_from_slice(&bytes).unwrap();
            writer.finish().unwrap();
            model.insert(index, bytes);
        }
        if round % 100 == 99 {
            squeeze(&store, &blobs, 64 << 10);
            assert_same(&model);
        }
    }

    squeeze(&store, &blobs, 64 << 10);
    let before = store.stats();
    assert_same(&model);
    squeeze(&store, &blobs, 64 << 10);
    let after = store.stats();
    assert!(
        after.disk_bytes_read > before.disk_bytes_read && blobs.summary().metadata_bytes < 8 << 10
    );
    // What the floor left in memory the first time may be written now.
    assert!(
        after.disk_bytes_written - before.disk_bytes_written <= 32 << 10,
        "{before:?} to {after:?}"
    );
    blobs.free();
    assert_empty(&store);
}
