//! An engine's own types.

mod read_back;
#[cfg(feature = "arrow")]
mod structs;

use crate::support::{assert_nothing_held, small};
use bytemuck::{Pod, Zeroable};
use forebay::{ErrorKind, Lists, MIB, PodPartition, Pods, Tag, Values};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Edge {
    ends: [u32; 2],
    weight: f32,
}

impl Tag for Edge {
    fn tag() -> String {
        "test.Edge".into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Event {
    id: u64,
    name: Option<String>,
    path: Vec<i16>,
}

impl Tag for Event {
    fn tag() -> String {
        "test.Event".into()
    }
}

fn event(id: u64) -> Event {
    Event {
        id,
        name: (!id.is_multiple_of(3)).then(|| format!("event {id}")),
        path: vec![-7; id as usize % 40],
    }
}

#[test]
fn pods_come_back_in_order_and_by_index_through_a_spill() {
    let store = small(2).build().unwrap();
    let edges: Vec<_> = (0..600_000).map(|n| Edge { ends: [n, !n], weight: n as f32 }).collect();
    let pods = store.dataset("edges").pods::<Edge>().unwrap();
    let mut writer = pods.writer(0).unwrap();
    edges[..100_000].iter().try_for_each(|edge| writer.push(edge)).unwrap();
    writer.extend_from_slice(&edges[100_000..]).unwrap();
    let partition = writer.finish().unwrap();

    let blocks = partition.blocks().unwrap().map(|block| block.unwrap().to_vec());
    assert!(blocks.collect::<Vec<_>>().concat() == edges);
    for index in (0..600_000).step_by(997).chain([599_999]) {
        assert_eq!(partition.get(index).unwrap(), edges[index as usize]);
    }
    let error = partition.get(600_000).unwrap_err();
    assert_eq!(
        error.to_string(),
        "partition 0 of dataset \"edges\" has no record 600000: it has 600000"
    );
    assert!(pods.size().cached_bytes < 600_000 * 12 * 103 / 100);
}

#[test]
fn lists_of_every_length_come_back_in_order_and_by_index() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let store = small(seed as usize % 2).build().unwrap();
        let list = |_| {
            let len = [
                0,
                1,
                rng.usize(..30),
                rng.usize(..30),
                rng.usize(..200_000) * usize::from(rng.u16(..300) == 0),
            ][rng.usize(..5)];
            ([rng.u8(..); 3], vec![rng.u16(..); len])
        };
        let lists: Vec<_> = (0..[0, 1, 300, 30_000][seed as usize % 4]).map(list).collect();
        let dataset = store.unnamed_dataset().lists::<[u8; 3], u16>().unwrap();
        let fill = |writer: &mut forebay::ListWriter<_, _>| {
            lists.iter().try_for_each(|(header, items)| writer.push(header, items))
        };
        let partition = dataset.get_or_compute(0, fill).unwrap();

        let mut expected = lists.iter();
        for block in partition.blocks().unwrap() {
            let block = block.unwrap();
            assert!(block.get(block.len()).is_none());
            assert!(
                block.iter().eq(expected
                    .by_ref()
                    .take(block.len())
                    .map(|(header, items)| (header, &items[..]))),
                "seed {seed}"
            );
        }
        assert!(expected.next().is_none(), "seed {seed}");
        for (index, (header, items)) in lists.iter().enumerate() {
            let list = partition.get(index as u64).unwrap();
            assert!((list.header(), list.items()) == (header, items), "seed {seed}");
        }
        drop((partition, dataset));
        assert_nothing_held(&store);
    }
}

#[test]
fn a_list_larger_than_the_budget_abandons_the_partition() {
    let store = small(0).build().unwrap();
    let lists = store.dataset("hub").lists::<(), u8>().unwrap();
    let mut writer = lists.writer(0).unwrap();
    writer.push(&(), b"small").unwrap();
    assert_eq!(writer.push(&(), &vec![0; 5 * MIB]).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(writer.push(&(), b"small").unwrap_err().kind(), ErrorKind::TooLarge);
    assert!(writer.finish().is_err() && !lists.contains(0));
}

#[test]
fn values_come_back_in_order_and_by_index_through_a_spill() {
    let store = small(2).build().unwrap();
    let values = store.dataset("events").values::<Event>().unwrap();
    let partition = values
        .get_or_compute(0, |writer| (0..120_000).try_for_each(|id| writer.push(&event(id))))
        .unwrap();
    store.account().spill().unwrap();
    assert!(partition.iter().unwrap().map(Result::unwrap).eq((0..120_000).map(event)));
    assert_eq!(partition.get(77_777).unwrap(), event(77_777));
}

#[test]
fn large_values_and_values_of_no_bytes_come_back() {
    let store = forebay::Store::builder().memory(64 * MIB).build().unwrap();
    let wide = store.dataset("wide").values::<Vec<u128>>().unwrap();
    for len in [65_000, 200_000] {
        let partition = wide.get_or_compute(len, |writer| writer.push(&vec![1; len])).unwrap();
        assert!(partition.get(0).unwrap() == vec![1; len]);
    }
    let units = store.dataset("units").values::<()>().unwrap();
    let partition =
        units.get_or_compute(0, |writer| (0..5).try_for_each(|_| writer.push(&()))).unwrap();
    assert_eq!(partition.iter().unwrap().map(Result::unwrap).count(), 5);
}

#[test]
fn reading_with_another_type_is_an_error_even_at_the_same_size() {
    let store = small(0).build().unwrap();
    let partition =
        store.dataset("ids").pods::<u32>().unwrap().writer(0).unwrap().finish().unwrap();
    let dataset = || store.get("ids").unwrap();
    assert!(Pods::<u32>::try_from(dataset()).is_ok());
    assert_eq!(
        Pods::<f32>::try_from(dataset()).unwrap_err().to_string(),
        "dataset \"ids\" holds records of \"u32\" (4 bytes), not records of \"f32\" (4 bytes)"
    );
    for error in [
        Values::<u32>::try_from(dataset()).unwrap_err(),
        Lists::<(), u32>::try_from(dataset()).unwrap_err(),
        PodPartition::<i32>::try_from((*partition).clone()).unwrap_err(),
        store.dataset("ids").existing_ok().pods::<i32>().unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::TypeMismatch);
    }
}

#[cfg(feature = "arrow")]
#[test]
fn structs_go_into_a_compact_table_and_come_back() {
    let store = forebay::Store::builder().memory(32 * MIB).build().unwrap();
    let events: Vec<_> = (0..5000).map(event).collect();
    let table = store.dataset("events").table_of::<Event>().unwrap();
    table.get_or_compute(0, |writer| writer.write_structs(&events)).unwrap();
    assert!(table.scan().structs::<Event>().unwrap().map(Result::unwrap).eq(events));
    assert_eq!(table.column_sizes()[0].encodings, ["delta"]);

    let mut writer = table.writer(1).unwrap();
    assert_eq!(writer.write_structs(&["no struct"]).unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert!(writer.finish().is_err());
    assert_eq!(
        table
            .scan()
            .columns(["id"])
            .structs::<Event>()
            .unwrap()
            .next()
            .unwrap()
            .unwrap_err()
            .kind(),
        ErrorKind::TypeMismatch
    );
}
