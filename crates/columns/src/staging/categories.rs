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
//!
//! Every batch brings its dictionary along, and to compare a large one each time would cost far more
//! than the batch's rows. So a large list is *borrowed*: we hold the batch's own buffers, and are
//! charged for them. While we do, nothing else can have their addresses, so a later batch that has
//! the same addresses is known to have the same values. A small list is copied, and so is one that
//! would keep much else alive.

use std::slice;

use arrow_array::{Array, ArrayRef, make_array, new_empty_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::buffers::StagedSize;
use super::fingerprint;
use super::interner::Interner;
use super::spans;
use super::stage::ArrayStage;
use crate::conformity::{can_read_as, has_sound_unions};
use crate::encodings::plain::array_handle_bytes;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::child_fields;

/// The fewest bytes in a list that is borrowed. A smaller one is quick to compare.
const MIN_BORROWED_BYTES: usize = 64 << 10;
/// A borrowed list's allocations may be this many times its bytes, as those of a builder can be.
const MAX_BORROWED_SLACK: usize = 2;

/// An ordered dictionary's values.
#[derive(Clone)]
pub(super) struct Categories {
    values: ArrayRef,
    /// The bytes that `values` keeps on the heap. If it is borrowed, this also bounds a copy.
    heap: usize,
    /// Whether `values` is a batch's own array.
    is_borrowed: bool,
}

/// How two lists compare, as far as the shorter one goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CommonStart {
    SameBuffers,
    SameValues,
    Different,
}

/// How the values of a batch's dictionary ("theirs") relate to the list that is held ("ours").
pub(super) enum DictionaryMatch {
    /// They are our first values, or all of them, so their keys mean the same as ours.
    Prefix,
    /// They start with all of ours, so our keys mean the same as theirs, and they can be borrowed.
    /// This is the list to hold from now on.
    Replace(Categories),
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
        let heap = Self::fixed_heap(value_type);
        Self { values: new_empty_array(value_type), heap, is_borrowed: false }
    }

    /// The size of a copy of `theirs`, whose type must have passed [`check_type`](Self::check_type).
    pub(super) fn copy_size(&self, theirs: &dyn Array) -> StagedSize {
        let value_type = self.values.data_type();
        let mut all = Vec::new();
        spans::join(&mut all, 0..theirs.len());
        StagedSize::overhead(Self::fixed_heap(value_type))
            + ArrayStage::unordered(value_type).cost(theirs, &all)
    }

    /// A copy of `theirs`, with this list's type.
    pub(super) fn copy(&self, theirs: &dyn Array) -> Result<Self> {
        self.check_type(theirs)?;
        let mut stage = ArrayStage::unordered(self.values.data_type());
        if !theirs.is_empty() {
            stage.append(theirs, slice::from_ref(&(0..theirs.len())))?;
        }
        self.finish_copy(stage)
    }

    fn finish_copy(&self, stage: ArrayStage) -> Result<Self> {
        let heap = array_handle_bytes(self.values.data_type()) + stage.held().heap;
        Ok(Self { values: make_array(stage.finish()?), heap, is_borrowed: false })
    }

    /// `theirs` as a list to hold in place of this one, unless it is better copied.
    pub(super) fn borrow(&self, theirs: &ArrayRef) -> Option<Self> {
        let allocated = allocated_bytes(&theirs.to_data());
        // The array is handed out as it is, so it needs the very type that a copy would have.
        if allocated < MIN_BORROWED_BYTES
            || theirs.data_type() != self.values.data_type()
            || !has_sound_unions(theirs)
        {
            return None;
        }
        let copy = self.copy_size(theirs);
        let held = allocated + Self::fixed_heap(theirs.data_type());
        // The figure never falls, so that lists which replace each other are not charged for anew.
        let heap = held.max(copy.heap).max(self.heap);
        let is_worthwhile = copy.bytes >= MIN_BORROWED_BYTES
            && allocated <= MAX_BORROWED_SLACK * copy.bytes
            && !copy.overflows;
        is_worthwhile.then(|| Self { values: theirs.clone(), heap, is_borrowed: true })
    }

    /// The values, in buffers that hold nothing else, as those of a stored column must.
    pub(super) fn into_compact(self) -> Result<ArrayRef> {
        Ok(if self.is_borrowed { self.copy(&self.values)?.values } else { self.values })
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

    /// The same list, but said to take `heap` bytes, which must be no fewer than it does.
    pub(super) fn counted_as(self, heap: usize) -> Self {
        Self { heap, ..self }
    }

    /// Fails unless their values can be copied as our type (S7 in `SAFETY.md`).
    pub(super) fn check_type(&self, theirs: &dyn Array) -> Result<()> {
        let found = theirs.data_type();
        let wanted = self.values.data_type();
        if found != wanted && !can_read_as(found, wanted) {
            let message = format!("an ordered dictionary's values are {found}, not {wanted}");
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        Ok(())
    }

    /// Compares the values that both lists have a position for. It reads none of them if they are
    /// in the same buffers. Their type must have passed [`check_type`](Self::check_type).
    pub(super) fn common_start(&self, theirs: &dyn Array) -> CommonStart {
        let len = self.values.len().min(theirs.len());
        let ours = self.values.slice(0, len);
        let theirs = theirs.slice(0, len);
        if len == 0 || ours.to_data().ptr_eq(&theirs.to_data()) {
            CommonStart::SameBuffers
        } else if same_values(&ours, &theirs) {
            CommonStart::SameValues
        } else {
            CommonStart::Different
        }
    }

    /// Finds out how `theirs` relates to this list.
    ///
    /// Unless theirs is in our buffers, it takes time in proportion to both lists, and as much heap
    /// if they differ. It fails if their values have another type.
    pub(super) fn compare(&self, theirs: &ArrayRef) -> Result<DictionaryMatch> {
        // Every merge follows a plan from here.
        self.check_type(theirs)?;
        let ours = self.values.as_ref();
        let start = self.common_start(theirs);
        if start == CommonStart::SameBuffers && theirs.len() <= ours.len() {
            return Ok(DictionaryMatch::Prefix);
        }
        if start != CommonStart::Different {
            // Even an equal list replaces ours, since the batches that follow will have its buffers.
            if theirs.len() >= ours.len()
                && let Some(borrowed) = self.borrow(theirs)
            {
                return Ok(DictionaryMatch::Replace(borrowed));
            }
            if theirs.len() <= ours.len() {
                return Ok(DictionaryMatch::Prefix);
            }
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
        self.finish_copy(stage)
    }
}

/// The bytes of the allocations that `data` keeps alive. Buffers that are slices of one allocation,
/// as those from an IPC message are, count it once.
fn allocated_bytes(data: &ArrayData) -> usize {
    fn collect(data: &ArrayData, allocations: &mut Vec<(usize, usize)>) {
        let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
        allocations.extend(buffers.map(|it| (it.data_ptr().addr().get(), it.capacity())));
        data.child_data().iter().for_each(|child| collect(child, allocations));
    }
    let mut allocations = Vec::new();
    collect(data, &mut allocations);
    allocations.sort_unstable();
    allocations.dedup();
    allocations.iter().map(|(_, capacity)| capacity).sum()
}

/// Whether two arrays of one type and length have the same values, bit for bit.
pub(crate) fn same_values(ours: &dyn Array, theirs: &dyn Array) -> bool {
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

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;

    use super::*;

    #[test]
    fn a_large_list_is_recognised_by_its_buffers_after_its_array_has_gone() {
        let data = Int64Array::from_iter_values(0..MIN_BORROWED_BYTES as i64).into_data();
        let first = Categories::empty(&DataType::Int64).compare(&make_array(data.clone()));
        let Ok(DictionaryMatch::Replace(ours)) = first else { panic!("it was not borrowed") };
        let again = make_array(data);
        assert!(ours.common_start(&again) == CommonStart::SameBuffers);
        assert!(ours.common_start(&again.slice(0, 10)) == CommonStart::SameBuffers);
        assert!(ours.common_start(&again.slice(1, 10)) == CommonStart::Different);
        assert!(ours.common_start(ours.copy(&again).unwrap().values()) == CommonStart::SameValues);
    }
}
