//! The flags that a join keeps for rows that have matched.

use super::pressure::Arena;
use crate::support::assert_nothing_held;
use fastrand::Rng;
use forebay::buffer::{HashJoin, Hashed, JoinStep, Records};
use std::collections::{HashMap, HashSet};

/// The position in the table and the id of each build row, by its key.
type Table = HashMap<u64, Vec<(usize, usize)>>;

/// Records of an id and padding. Each row's key is its hash.
fn rows(ids: std::ops::Range<usize>) -> Records {
    ids.map(|id| [&id.to_le_bytes()[..], &[0; 300]].concat()).collect()
}

fn id_of(record: &[u8]) -> usize {
    usize::from_le_bytes(*record.first_chunk().unwrap())
}

/// Stands for a join's filter, so that rows of one key differ in whether they match.
fn passes(build_id: usize, probe_id: usize) -> bool {
    build_id % 5000 == probe_id % 5000 || build_id % 3 + probe_id % 2 == 0
}

#[derive(Default)]
struct Outcome {
    build: HashMap<usize, bool>,
    probe: HashMap<usize, bool>,
    repeats: usize,
}

impl Outcome {
    /// Takes one step, and says whether there was one.
    fn step(&mut self, join: &mut HashJoin<Records, Table>) -> bool {
        let build = |blocks: Vec<Hashed<Records>>| {
            let mut table = Table::new();
            let rows = blocks.iter().flat_map(|block| block.hashes.iter().zip(block.batch.iter()));
            for (position, (&key, record)) in rows.enumerate() {
                table.entry(key).or_default().push((position, id_of(record)));
            }
            Ok(table)
        };
        match join.next_step(build).unwrap() {
            None => return false,
            Some(JoinStep::BuildRows { rows, matches }) => {
                for (row, id) in rows.batch.iter().map(id_of).enumerate() {
                    assert!(self.build.insert(id, matches.is_set(row)).is_none());
                }
            }
            Some(JoinStep::Probe(probe)) => {
                self.repeats += usize::from(probe.repeated);
                for (row, id) in probe.rows.batch.iter().map(id_of).enumerate() {
                    let met = probe.table.get(&probe.rows.hashes[row]).into_iter().flatten();
                    for &(position, _) in met.filter(|(_, build_id)| passes(*build_id, id)) {
                        probe.build_matches.set(position);
                        probe.probe_matches.set(row);
                    }
                    if probe.is_last {
                        assert!(self.probe.insert(id, probe.probe_matches.is_set(row)).is_none());
                    }
                }
            }
        }
        true
    }
}

#[test]
fn flags_outlast_revoking_splitting_and_streaming() {
    let mut repeats = 0;
    for seed in 0..8 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (store, mut arena) = Arena::new(rng);
        let heavy = [0.0, 0.5][seed as usize % 2];
        let mut keys = |count, heavy| {
            Vec::from_iter((0..count).map(|_| if rng.f32() < heavy { 7 } else { rng.u64(..9000) }))
        };
        let (build_keys, probe_keys) = (keys(20_000, heavy), keys(4000, heavy / 50.0));

        let mut join = HashJoin::new(&arena.query, (), (), 64).unwrap();
        let mut outcome = Outcome::default();
        join.push_build(&rows(0..build_keys.len()), &build_keys).unwrap();
        for (number, keys) in probe_keys.chunks(1000).enumerate() {
            if number == 2 && seed % 4 < 2 {
                // The tables that have flags by now will not fit again, and are split.
                arena.query.set_limit(0);
            }
            join.push_probe(&rows(number * 1000..(number + 1) * 1000), keys).unwrap();
            while outcome.step(&mut join) {}
        }
        join.finish().unwrap();
        while outcome.step(&mut join) {
            if seed % 4 >= 2 {
                arena.stir(rng);
            }
        }

        let mut build_ids = HashMap::<u64, Vec<usize>>::new();
        build_keys
            .iter()
            .enumerate()
            .for_each(|(id, &key)| build_ids.entry(key).or_default().push(id));
        let pairs = probe_keys.iter().enumerate().flat_map(|(probe_id, key)| {
            build_ids.get(key).into_iter().flatten().map(move |&build_id| (build_id, probe_id))
        });
        let (built, probed): (HashSet<_>, HashSet<_>) =
            pairs.filter(|&(b, p)| passes(b, p)).unzip();
        let flags =
            |count, set: HashSet<usize>| (0..count).map(|id| (id, set.contains(&id))).collect();
        assert!(outcome.build == flags(build_keys.len(), built));
        assert!(outcome.probe == flags(probe_keys.len(), probed));
        repeats += outcome.repeats;
        drop((join, arena));
        assert_nothing_held(&store);
    }
    assert!(repeats > 0, "nothing was streamed");
}
