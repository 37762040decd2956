//! Sets of ordered values, held as the sorted edges of their ranges.
//!
//! `x >= 3 AND x < 7 OR x >= 10` has the edges `[3, 7, 10]`. A value is in the set if an odd number
//! of edges are at or below it, so a look-up is one binary search. The complement has the same
//! edges, with the type's least value added or taken away.

/// A set of [keys](crate#keys) or strings, as a union of ranges. Any mix of comparisons and lists
/// on one column comes to one of these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeSet<V> {
    /// The least value of the type.
    floor: V,
    /// The start and the end of each range in turn, strictly ascending. A range includes its start
    /// and excludes its end, and the last may have no end.
    edges: Vec<V>,
}

impl<V: Ord + Clone> RangeSet<V> {
    /// The union of `ranges`, in a type whose least value is `floor`.
    ///
    /// Each range is a start, which is included, and an end, which is not. An end of `None` means
    /// no upper limit. The ranges may come in any order, and may overlap or be empty.
    pub fn new(floor: V, ranges: impl IntoIterator<Item = (V, Option<V>)>) -> Self {
        let has_values = |(start, end): &(V, Option<V>)| end.as_ref().is_none_or(|end| start < end);
        let mut ranges: Vec<_> = ranges.into_iter().filter(has_values).collect();
        ranges.sort_by(|a, b| a.0.cmp(&b.0));
        let mut edges: Vec<V> = Vec::new();
        for (start, end) in ranges {
            // A range that touches the one before it extends that one.
            let earlier_end = edges.pop_if(|earlier_end| start <= *earlier_end);
            if earlier_end.is_none() {
                edges.push(start);
            }
            // A range with no end covers all those that follow.
            let Some(end) = end else { break };
            edges.extend(earlier_end.max(Some(end)));
        }
        Self { floor, edges }
    }

    /// The values that are in this or in any of the others.
    pub fn union(self, others: impl IntoIterator<Item = Self>) -> Self {
        let floor = self.floor.clone();
        let ranges = [self].into_iter().chain(others).flat_map(|set| {
            let mut edges = set.edges.into_iter();
            std::iter::from_fn(move || Some((edges.next()?, edges.next())))
        });
        Self::new(floor, ranges)
    }

    /// The values of the type that are not in this set.
    pub fn complement(mut self) -> Self {
        if self.edges.first() == Some(&self.floor) {
            self.edges.remove(0);
        } else {
            self.edges.insert(0, self.floor.clone());
        }
        self
    }

    /// Whether no value is in the set.
    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    /// Whether every value of the type is in the set.
    pub fn is_everything(&self) -> bool {
        matches!(&self.edges[..], [only] if *only == self.floor)
    }

    /// Whether the set has both the least and the greatest values of the type, so that its
    /// complement has one range fewer.
    pub(super) fn has_both_ends(&self) -> bool {
        self.edges.len() % 2 == 1 && self.edges[0] == self.floor
    }

    /// The start and the end of each range, in ascending order.
    pub(super) fn ranges(&self) -> impl ExactSizeIterator<Item = (&V, Option<&V>)> {
        self.edges.chunks(2).map(|range| (&range[0], range.get(1)))
    }

    /// Whether the set has a value. `reaches` says whether that value is at or above an edge, so
    /// the value need not have the type `V`.
    #[inline]
    pub(super) fn contains(&self, reaches: impl Fn(&V) -> bool) -> bool {
        self.edges.partition_point(reaches) % 2 == 1
    }

    /// Whether the set has all the values from a minimum to a maximum, or none of them. `None` if
    /// an edge lies between the two. Each is given as for [`contains`](Self::contains).
    pub(super) fn judge(&self, min: impl Fn(&V) -> bool, max: impl Fn(&V) -> bool) -> Option<bool> {
        let passed = self.edges.partition_point(min);
        (passed == self.edges.partition_point(max)).then_some(passed % 2 == 1)
    }
}
