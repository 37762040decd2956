//! Sets of ordered values. Any mix of comparisons and lists on one column comes to one of these.

/// The values from the first edge up to the second, from the third up to the fourth, and so on.
/// A range has its start and not its end, and the last may have no end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeSet<V> {
    /// The least value of the type.
    floor: V,
    /// Strictly ascending.
    edges: Vec<V>,
}

impl<V: Ord + Clone> RangeSet<V> {
    /// The union of ranges that come in any order, and may overlap or be empty.
    pub fn new(floor: V, ranges: impl IntoIterator<Item = (V, Option<V>)>) -> Self {
        let has_values = |(start, end): &(V, Option<V>)| end.as_ref().is_none_or(|end| start < end);
        let mut ranges: Vec<_> = ranges.into_iter().filter(has_values).collect();
        ranges.sort_by(|a, b| a.0.cmp(&b.0));
        let mut edges: Vec<V> = Vec::new();
        for (start, end) in ranges {
            let earlier_end = edges.pop_if(|earlier_end| start <= *earlier_end);
            if earlier_end.is_none() {
                edges.push(start);
            }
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

    pub fn complement(mut self) -> Self {
        if self.edges.first() == Some(&self.floor) {
            self.edges.remove(0);
        } else {
            self.edges.insert(0, self.floor.clone());
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    pub fn is_everything(&self) -> bool {
        matches!(&self.edges[..], [only] if *only == self.floor)
    }

    /// Whether it has both ends of the type, so that its complement has one range fewer.
    pub(super) fn has_both_ends(&self) -> bool {
        self.edges.len() % 2 == 1 && self.edges[0] == self.floor
    }

    pub(super) fn ranges(&self) -> impl ExactSizeIterator<Item = (&V, Option<&V>)> {
        self.edges.chunks(2).map(|range| (&range[0], range.get(1)))
    }

    /// Whether it has the value that `reaches` the edges up to some point, and none after.
    #[inline]
    pub(super) fn has(&self, reaches: impl Fn(&V) -> bool) -> bool {
        self.edges.partition_point(reaches) % 2 == 1
    }

    /// Whether it has every value between two such, or none of them. `None` if it has some.
    pub(super) fn judge(&self, min: impl Fn(&V) -> bool, max: impl Fn(&V) -> bool) -> Option<bool> {
        let passed = self.edges.partition_point(min);
        (passed == self.edges.partition_point(max)).then_some(passed % 2 == 1)
    }
}
