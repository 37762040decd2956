//! The values of an ordered dictionary, such as `low < medium < high`, and how two of them merge.
//!
//! The order is part of the data, so a list is kept whole, with the values that no row uses. Two
//! lists merge only if together they settle the order of all their values:
//!
//! | Ours | Theirs | Merged |
//! |---|---|---|
//! | `low, medium` | `low, medium, high` | `low, medium, high` |
//! | `low, medium` | `medium, high` | `low, medium, high` |
//! | `low, high` | `high, low` | None: they contradict each other |
//! | `low, medium` | `low, high` | None: nothing says whether `medium` or `high` comes first |

use std::slice;

use arrow_array::{Array, ArrayRef, make_array, new_empty_array};
use arrow_schema::DataType;

use super::buffers::StagedSize;
use super::fingerprint;
use super::interner::Interner;
use super::spans;
use super::stage::ArrayStage;
use crate::conformity::can_read_as;
use crate::encodings::plain::array_handle_bytes;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::child_fields;

/// Our own copy of an ordered dictionary's values, which keeps no batch alive.
pub(super) struct Categories {
    values: ArrayRef,
    /// The bytes that `values` keeps on the heap.
    heap: usize,
}

/// How the values of a batch's dictionary ("theirs") relate to the list that is held ("ours").
pub(super) enum DictionaryMatch {
    /// They are our first values, or all of them, so their keys mean the same as ours.
    Prefix,
    /// They are some of ours, in our order. This has our position for each of them.
    Subset(Vec<usize>),
    /// They have new values, and each has one possible place among ours.
    Merge(MergePlan),
    /// No single order follows from the two.
    Conflict,
}

/// How to make one list of values out of two.
pub(super) struct MergePlan {
    /// Where each value of the merged list comes from.
    sources: Vec<MergeSource>,
    /// The position in the merged list of each of our values.
    pub(super) our_positions: Vec<usize>,
    /// The position in the merged list of each of their values.
    pub(super) their_positions: Vec<usize>,
}

/// The list, and the row in it, that a merged value is copied from.
#[derive(Clone, Copy)]
enum MergeSource {
    Ours(usize),
    Theirs(usize),
}

impl MergePlan {
    /// The number of values in the merged list.
    pub(super) fn len(&self) -> usize {
        self.sources.len()
    }
}

/// The error for a [`DictionaryMatch::Conflict`], when rows of both must share a batch.
pub(super) fn conflict(field_name: &str) -> Error {
    let message = format!(
        "{field_name:?} is an ordered dictionary, but its rows came with dictionaries that do not \
         make one order: they list values in different orders, or leave the order of two values \
         open. Give every batch the same dictionary, or mark the field as not ordered."
    );
    Error::new(ErrorKind::InvalidInput, message)
}

impl Categories {
    pub(super) fn empty(value_type: &DataType) -> Self {
        Self { values: new_empty_array(value_type), heap: Self::fixed_heap(value_type) }
    }

    /// The heap that an array of this type takes apart from its buffers.
    fn fixed_heap(value_type: &DataType) -> usize {
        array_handle_bytes(value_type) + ArrayStage::unordered(value_type).held().heap
    }

    pub(super) fn values(&self) -> &ArrayRef {
        &self.values
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap
    }

    /// Finds out how `theirs` relates to this list.
    ///
    /// It takes time in proportion to both lists, and as much heap unless theirs is a prefix of
    /// ours. It fails if their values have another type.
    pub(super) fn compare(&self, theirs: &dyn Array) -> Result<DictionaryMatch> {
        let ours = self.values.as_ref();
        // Every merge follows a plan from here, and copies their values as our type (S7 in
        // `SAFETY.md`).
        let found = theirs.data_type();
        let wanted = ours.data_type();
        if found != wanted && !can_read_as(found, wanted) {
            let message = format!("an ordered dictionary's values are {found}, not {wanted}");
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        if theirs.len() <= ours.len() && same_values(&ours.slice(0, theirs.len()), theirs) {
            return Ok(DictionaryMatch::Prefix);
        }
        if ours.is_empty() {
            // The first list is taken as it is, even if it repeats a value.
            return Ok(DictionaryMatch::Merge(MergePlan {
                sources: (0..theirs.len()).map(MergeSource::Theirs).collect(),
                our_positions: Vec::new(),
                their_positions: (0..theirs.len()).collect(),
            }));
        }
        interleave(ours, theirs)
    }

    /// The size of the copy that [`merged`](Self::merged) would make: an upper bound on its heap,
    /// and whether its offsets would overflow.
    pub(super) fn merged_size(&self, theirs: &dyn Array, plan: &MergePlan) -> StagedSize {
        let stage = ArrayStage::unordered(self.values.data_type());
        let mut size = StagedSize::overhead(Self::fixed_heap(self.values.data_type()));
        let mut our_spans = Vec::new();
        let mut their_spans = Vec::new();
        for &source in &plan.sources {
            match source {
                MergeSource::Ours(row) => spans::join(&mut our_spans, row..row + 1),
                MergeSource::Theirs(row) => spans::join(&mut their_spans, row..row + 1),
            }
        }
        size = size + stage.cost(&self.values, &our_spans) + stage.cost(theirs, &their_spans);
        if !our_spans.is_empty() {
            // The costs above are for one append from each list, but a merge alternates between
            // them. Each further append can add a bit for nulls or a run to a value, and can leave
            // an index half empty.
            size.heap = 2 * size.heap + plan.len() * size_of::<u64>();
        }
        size
    }

    /// A copy of the merged list.
    pub(super) fn merged(&self, theirs: &dyn Array, plan: &MergePlan) -> Result<Self> {
        let mut stage = ArrayStage::unordered(self.values.data_type());
        let are_neighbours = |a: &MergeSource, b: &MergeSource| match (*a, *b) {
            (MergeSource::Ours(a), MergeSource::Ours(b))
            | (MergeSource::Theirs(a), MergeSource::Theirs(b)) => a + 1 == b,
            _ => false,
        };
        // Values that are neighbours in their own list are copied together.
        for run in plan.sources.chunk_by(are_neighbours) {
            let (array, start) = match run[0] {
                MergeSource::Ours(start) => (self.values.as_ref(), start),
                MergeSource::Theirs(start) => (theirs, start),
            };
            stage.append(array, slice::from_ref(&(start..start + run.len())))?;
        }
        let heap = array_handle_bytes(self.values.data_type()) + stage.held().heap;
        Ok(Self { values: make_array(stage.finish()?), heap })
    }
}

/// Whether two arrays of one type and length have the same values, bit for bit.
fn same_values(ours: &dyn Array, theirs: &dyn Array) -> bool {
    // Arrow's equality is the faster, but does not cover every nesting of sliced children.
    if child_fields(ours.data_type()).is_empty() {
        return ours == theirs;
    }
    let mut our_fingerprint = Vec::new();
    let mut their_fingerprint = Vec::new();
    (0..ours.len()).all(|row| {
        our_fingerprint.clear();
        their_fingerprint.clear();
        fingerprint::write(ours, row, &mut our_fingerprint);
        fingerprint::write(theirs, row, &mut their_fingerprint);
        our_fingerprint == their_fingerprint
    })
}

/// One list's values as numbers, which are the same for equal values in either list.
struct NumberedList {
    /// The number of the value in each row.
    numbers: Vec<usize>,
    /// By number, the first row that has it. A value that repeats takes its place from that row.
    first_rows: Vec<Option<usize>>,
}

impl NumberedList {
    /// Numbers the values with `interner`, which both lists share. No number reaches
    /// `most_numbers`.
    fn new(values: &dyn Array, interner: &mut Interner, most_numbers: usize) -> Result<Self> {
        let mut numbers = Vec::with_capacity(values.len());
        let mut first_rows = vec![None; most_numbers];
        let mut fingerprint = Vec::new();
        for row in 0..values.len() {
            fingerprint.clear();
            fingerprint::write(values, row, &mut fingerprint);
            let number = interner.intern(&fingerprint)?;
            numbers.push(number);
            first_rows[number].get_or_insert(row);
        }
        Ok(Self { numbers, first_rows })
    }

    /// The row and the number of each value, without repeats.
    fn distinct(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.numbers.iter().copied().enumerate();
        rows.filter(|&(row, number)| self.first_rows[number] == Some(row))
    }

    fn has(&self, number: usize) -> bool {
        self.first_rows[number].is_some()
    }
}

/// Merges two lists by walking both at once, and taking a value whenever it is certain to come
/// next.
fn interleave(ours: &dyn Array, theirs: &dyn Array) -> Result<DictionaryMatch> {
    let mut interner = Interner::default();
    let most_numbers = ours.len() + theirs.len();
    let ours = NumberedList::new(ours, &mut interner, most_numbers)?;
    let theirs = NumberedList::new(theirs, &mut interner, most_numbers)?;

    let mut sources = Vec::new();
    let mut positions = vec![0; interner.len()];
    let mut our_rest = ours.distinct().peekable();
    let mut their_rest = theirs.distinct().peekable();
    loop {
        let our_next = our_rest.peek().copied();
        let their_next = their_rest.peek().copied();
        // A value that only one list has comes next if the other list waits at a shared value, or
        // has ended.
        let only_ours = our_next.filter(|&(_, number)| !theirs.has(number));
        let only_theirs = their_next.filter(|&(_, number)| !ours.has(number));
        let (source, number) = match (only_ours, only_theirs, our_next.zip(their_next)) {
            // Each list has a value of its own here, and nothing says which comes first.
            (Some(_), Some(_), _) => return Ok(DictionaryMatch::Conflict),
            (Some((row, number)), None, _) => (MergeSource::Ours(row), number),
            (None, Some((row, number)), _) => (MergeSource::Theirs(row), number),
            (None, None, Some(((row, number), (_, their_number)))) if number == their_number => {
                (MergeSource::Ours(row), number)
            }
            // Both lists have both values, in opposite orders.
            (None, None, Some(_)) => return Ok(DictionaryMatch::Conflict),
            (None, None, None) => break,
        };
        our_rest.next_if(|&(_, next)| next == number);
        their_rest.next_if(|&(_, next)| next == number);
        positions[number] = sources.len();
        sources.push(source);
    }

    // If they brought no new value, our list can stay as it is.
    if sources.iter().all(|source| matches!(source, MergeSource::Ours(_))) {
        let our_rows = theirs.numbers.iter().filter_map(|&number| ours.first_rows[number]);
        return Ok(DictionaryMatch::Subset(our_rows.collect()));
    }
    let positions_of = |list: &NumberedList| list.numbers.iter().map(|&n| positions[n]).collect();
    Ok(DictionaryMatch::Merge(MergePlan {
        sources,
        our_positions: positions_of(&ours),
        their_positions: positions_of(&theirs),
    }))
}
