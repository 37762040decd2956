//! Tables that several segments use.

use arrow_array::{Float64Array, StringViewArray};

use super::*;

/// Encodes segment after segment, checks each, and gives each one's size and the number of its
/// table, counting from 1.
fn in_turn(segments: &[ArrayRef]) -> (Vec<usize>, Vec<usize>) {
    let (mut encoder, mut tables) = (Encoder::default(), Vec::<Bytes>::new());
    let each = segments.iter().enumerate().map(|(index, array)| {
        let encoded = encoder.encode(array, SearchEffort::Full, index + 1 < segments.len());
        assert_same(&open(array, &encoded).read(0..array.len()).unwrap(), array);
        let is_new = |table: &Bytes| tables.last().is_none_or(|it| it.as_ptr() != table.as_ptr());
        tables.extend(encoded.table.clone().filter(is_new));
        (encoded.len(), if encoded.table.is_some() { tables.len() } else { 0 })
    });
    each.unzip()
}

/// For each range, 4,000 rows that are drawn from those of some values.
fn drawn(rng: &mut Rng, kind: usize, ranges: &[std::ops::Range<u64>]) -> Vec<ArrayRef> {
    let segment = |range: &std::ops::Range<u64>| -> ArrayRef {
        let mut seeds = (0..4000).map(|_| Rng::with_seed(rng.u64(range.clone())));
        let word = |mut rng: Rng| (0..14).map(|_| rng.alphanumeric()).collect::<String>();
        let array: ArrayRef = match kind {
            0 => Arc::new(StringArray::from_iter_values(seeds.map(word))),
            1 => Arc::new(StringViewArray::from_iter_values(seeds.map(word))),
            _ => Arc::new(Float64Array::from_iter_values(seeds.by_ref().map(|mut it| it.f64()))),
        };
        segments(&[array], 4000, 1 << 20).remove(0)
    };
    ranges.iter().map(segment).collect()
}

#[test]
fn entries_are_stored_once_and_a_few_new_ones_beside_them() {
    for kind in 0..3 {
        let (sizes, tables) =
            in_turn(&drawn(&mut seeded(), kind, &[0..400, 0..400, 0..420, 0..400]));
        assert_eq!(tables, [1; 4]);
        assert!(sizes.iter().all(|&size| size < 4000 * 9 / 8 + 500), "{sizes:?}");
    }
}

#[test]
fn entries_that_drift_get_a_new_table() {
    for kind in 0..3 {
        let ranges = [0..400, 0..400, 500..900, 500..900, 500..900, 500..900];
        let (sizes, tables) = in_turn(&drawn(&mut seeded(), kind, &ranges));
        assert_eq!((&tables[..2], &tables[3..]), (&[1, 1][..], &[2, 2, 2][..]));
        assert!(sizes[5] < 4000 * 9 / 8 + 100, "{sizes:?}");
    }
}

#[test]
fn tables_that_nothing_reuses_are_seldom_made() {
    let ranges: Vec<_> = (0..8).map(|segment| segment * 400..(segment + 1) * 400).collect();
    let (_, tables) = in_turn(&drawn(&mut seeded(), 0, &ranges));
    assert_eq!(tables.iter().max(), Some(&1));
}

#[test]
fn a_lone_segment_shares_nothing() {
    assert_eq!(in_turn(&drawn(&mut seeded(), 0, slice::from_ref(&(0..400)))).1, [0]);
    assert_eq!(in_turn(&[prose(&mut seeded(), 5000, 8)]).1, [0]);
}

#[test]
fn text_keeps_its_tokens_until_it_drifts() {
    let mut rng = seeded();
    let [before, after] = [(); 2].map(|()| prose(&mut rng, 8000, 8));
    let halves = [&before, &after].map(|text| [text.slice(0, 4000), text.slice(4000, 4000)]);
    let (sizes, tables) = in_turn(halves.as_flattened());
    assert_eq!(tables, [1, 1, 2, 2]);
    assert!(sizes.iter().all(|&size| size < sizes[0] * 5 / 4), "{sizes:?}");
}

#[test]
fn text_is_compressed_as_soon_as_it_follows_a_segment_on_which_tokens_lost() {
    let mut rng = seeded();
    let lines = prose(&mut rng, 4000, 8);
    let picks = arrow_array::UInt32Array::from_iter_values((0..8000).map(|row| row % 500));
    let repeated = arrow_select::take::take(&lines, &picks, None).unwrap();
    let noise = |_| (0..50).map(|_| char::from(rng.u8(..128))).collect::<String>();
    let noise: ArrayRef = Arc::new(StringArray::from_iter_values((0..500).map(noise)));
    for first in [repeated, noise] {
        let mut encoder = Encoder::default();
        assert_ne!(encoder.encode(&first, SearchEffort::Full, true).encoding, Encoding::OnPair);
        assert_eq!(encoder.encode(&lines, SearchEffort::Full, true).encoding, Encoding::OnPair);
    }
}
