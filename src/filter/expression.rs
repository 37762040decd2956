//! The public types that a filter is built from, before it has met a schema.
//!
//! The many methods reduce to a small tree, so that [binding](super::bind) has few cases. A leaf is
//! one [`ColumnTest`], the only inner node is `and`, and any node can be negated. So `a or b` is
//! held as `not (not a and not b)`, and `x < 3` as `not (x >= 3)`.
//!
//! Building never fails. A filter that nests too deeply is replaced by a marker, which binding
//! reports.

use super::literal::Literal;
use crate::arrow::array::Array;
use forebay_columns::FloatOrder;
use std::mem;
use std::ops::Not;

/// A column of the table, by name or by position in its schema, to start a [`Filter`] from.
///
/// ```
/// use forebay::col;
///
/// let by_name = col("day").ge(10);
/// let by_position = col(3).is_not_null();
/// ```
pub fn col(column: impl Into<Column>) -> Column {
    column.into()
}

/// A column, by name or by position; see [`col`]. Scans and keys take whatever converts to one. A
/// boolean column converts to a [`Filter`] by itself.
///
/// None of its methods can fail: the column and the literals are checked when a scan opens, or by
/// [`Filter::check`]. Every type can be tested for null, and every type without children compared.
///
/// ```
/// use forebay::{Filter, col};
///
/// let urgent = col("priority").between(1, 2).or(col("subject").starts_with("URGENT"));
/// let open = Filter::from(col("assigned")).and(!col("closed"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub(super) root: ColumnRef,
    /// The names that lead from that column to a field within it.
    pub(super) path: Vec<String>,
}

/// How a [`Column`] is identified in a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ColumnRef {
    Named(String),
    Numbered(usize),
}

impl From<&str> for Column {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<&&str> for Column {
    fn from(name: &&str) -> Self {
        (*name).into()
    }
}

impl From<&String> for Column {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<String> for Column {
    fn from(name: String) -> Self {
        Self { root: ColumnRef::Named(name), path: Vec::new() }
    }
}

impl From<usize> for Column {
    fn from(position: usize) -> Self {
        Self { root: ColumnRef::Numbered(position), path: Vec::new() }
    }
}

/// What a leaf of a filter asks of its column. The other comparisons are negations of these.
#[derive(Clone, Debug)]
pub(super) enum ColumnTest {
    IsNull,
    /// The column is boolean, and is itself the condition.
    IsTrue,
    In(Vec<Literal>),
    AtLeast(Literal),
    Above(Literal),
    StartsWith(Literal),
    EndsWith(Literal),
    Contains(Vec<Literal>),
}

impl Column {
    /// A field of this column, which must be a struct. It is null wherever the struct is. A table's
    /// scan can return it or test it, and loads no other field for that.
    ///
    /// The name `"a.b.c"` means the same as `col("a").field("b").field("c")`, unless a column has
    /// that very name.
    ///
    /// ```
    /// let is_slow = forebay::col("request").field("timing").field("total_ms").gt(500);
    /// ```
    #[must_use]
    pub fn field(mut self, name: impl Into<String>) -> Self {
        self.path.push(name.into());
        self
    }

    /// The filter that has this one test of the column.
    fn test(self, column_test: ColumnTest) -> Filter {
        let leaf = Node::Leaf(Box::new((self, column_test)), FloatOrder::default());
        Filter { node: leaf, negated: false, depth: 0 }
    }

    /// `column = value`
    pub fn eq(self, value: impl Into<Literal>) -> Filter {
        self.is_in([value])
    }

    /// `column <> value`
    pub fn ne(self, value: impl Into<Literal>) -> Filter {
        !self.eq(value)
    }

    /// `column < value`
    pub fn lt(self, value: impl Into<Literal>) -> Filter {
        !self.ge(value)
    }

    /// `column <= value`
    pub fn le(self, value: impl Into<Literal>) -> Filter {
        !self.gt(value)
    }

    /// `column > value`
    pub fn gt(self, value: impl Into<Literal>) -> Filter {
        self.test(ColumnTest::Above(value.into()))
    }

    /// `column >= value`
    pub fn ge(self, value: impl Into<Literal>) -> Filter {
        self.test(ColumnTest::AtLeast(value.into()))
    }

    /// `column BETWEEN low AND high`, which includes both.
    pub fn between(self, low: impl Into<Literal>, high: impl Into<Literal>) -> Filter {
        self.clone().ge(low).and(self.le(high))
    }

    /// `column IN (values)`. If one of them is null it is never false, so its negation passes no
    /// row. A long list costs one hash look-up a row.
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Literal>>) -> Filter {
        self.test(ColumnTest::In(values.into_iter().map(Into::into).collect()))
    }

    /// As [`is_in`](Self::is_in), with the rows of an array, which it copies.
    pub fn is_in_array(self, values: &dyn Array) -> Filter {
        self.is_in(Literal::each_of(values))
    }

    /// `column IS NULL`, which also holds where a row's dictionary entry, run or union member is.
    pub fn is_null(self) -> Filter {
        self.test(ColumnTest::IsNull)
    }

    /// `column IS NOT NULL`
    pub fn is_not_null(self) -> Filter {
        !self.is_null()
    }

    /// `column IS TRUE`. It is false for a null, so its negation passes nulls.
    pub fn is_true(self) -> Filter {
        self.clone().is_not_null().and(self)
    }

    /// `column IS FALSE`. It is false for a null, so its negation passes nulls.
    pub fn is_false(self) -> Filter {
        self.clone().is_not_null().and(!self)
    }

    /// Text or binary that starts with these bytes. Skips segments as a range does.
    pub fn starts_with(self, prefix: impl Into<Literal>) -> Filter {
        self.test(ColumnTest::StartsWith(prefix.into()))
    }

    /// Text or binary that ends with these bytes. Skips only segments that have a single value.
    pub fn ends_with(self, suffix: impl Into<Literal>) -> Filter {
        self.test(ColumnTest::EndsWith(suffix.into()))
    }

    /// Text or binary that has these bytes in it. Skips only segments that have a single value.
    pub fn contains(self, part: impl Into<Literal>) -> Filter {
        self.contains_in_order([part])
    }

    /// Text or binary that has each of these parts in it, one after another with no overlap, as `LIKE '%a%b%'` asks.
    /// Skips only segments that have a single value.
    pub fn contains_in_order(self, parts: impl IntoIterator<Item = impl Into<Literal>>) -> Filter {
        self.test(ColumnTest::Contains(parts.into_iter().map(Into::into).collect()))
    }
}

impl Not for Column {
    type Output = Filter;

    fn not(self) -> Filter {
        !Filter::from(self)
    }
}

/// A condition on a row, built from [`col`]. The [module](crate::filter) gives its meaning.
///
/// A chain of `and`s, or of `or`s, may have any length, and takes amortised constant time to
/// extend. The two may alternate [`MAX_DEPTH`](Self::MAX_DEPTH) levels deep. The order of the parts
/// does not matter: comparisons on one column are merged, and a scan finds the best order itself.
///
/// ```
/// use forebay::{Filter, col};
///
/// let routes = [("JFK", "LAX"), ("EWR", "SFO")];
/// let on_route = routes.map(|(from, to)| col("origin").eq(from).and(col("dest").eq(to)));
/// let filter = Filter::any(on_route).and(col("delay").gt(60).not());
/// ```
#[derive(Clone, Debug)]
#[must_use = "a filter does nothing until it is given to a scan"]
pub struct Filter {
    pub(super) node: Node,
    pub(super) negated: bool,
    /// The most levels of [`Node::All`] in it, up to one more than the limit.
    depth: usize,
}

/// A filter, apart from its negation.
#[derive(Clone, Debug)]
pub(super) enum Node {
    /// One test of one column, and the order in which it compares floats.
    Leaf(Box<(Column, ColumnTest)>, FloatOrder),
    /// The `and` of the parts, which is true if there are none.
    All(Vec<Filter>),
    /// Replaces a filter that was deeper than the limit, so that nothing recurses past that: not
    /// binding, cloning or dropping.
    TooDeep,
}

impl Filter {
    /// How deep `and` and `or` may alternate. A scan refuses a deeper filter.
    pub const MAX_DEPTH: usize = 100;

    /// True if both are, and false if either is.
    pub fn and(self, other: impl Into<Self>) -> Self {
        let (mut parts, depth) = self.parts();
        let (mut more, more_depth) = other.into().parts();
        // Move the shorter list into the longer, so that a long chain takes linear time in all.
        if parts.len() < more.len() {
            mem::swap(&mut parts, &mut more);
        }
        parts.append(&mut more);
        let depth = depth.max(more_depth).min(Self::MAX_DEPTH + 1);
        let node = if depth > Self::MAX_DEPTH { Node::TooDeep } else { Node::All(parts) };
        Self { node, negated: false, depth }
    }

    /// True if either is, and false if both are.
    pub fn or(self, other: impl Into<Self>) -> Self {
        !(!self).and(!other.into())
    }

    /// True if this is false, and false if it is true. The same as `!`.
    #[expect(clippy::should_implement_trait, reason = "it does, and this needs no import")]
    pub fn not(self) -> Self {
        !self
    }

    /// The `and` of them all, which is true if there are none.
    pub fn all(parts: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        parts.into_iter().fold(true.into(), Self::and)
    }

    /// The `or` of them all, which is false if there are none.
    pub fn any(parts: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        parts.into_iter().fold(false.into(), Self::or)
    }

    /// Sets how floats compare in every comparison within this filter, in place of any order that
    /// its parts had. The default is [`FloatOrder::Sql`].
    ///
    /// The comparisons keep that order when the filter is combined with others, which keep theirs.
    /// It takes time in proportion to their number.
    ///
    /// ```
    /// use forebay::{FloatOrder, col};
    ///
    /// let sign_bit_is_set = col("x").lt(0.0).float_order(FloatOrder::Total);
    /// let negative_zero = sign_bit_is_set.and(col("x").eq(0.0));
    /// ```
    pub fn float_order(mut self, order: FloatOrder) -> Self {
        self.set_float_order(order);
        self
    }

    fn set_float_order(&mut self, order: FloatOrder) {
        match &mut self.node {
            Node::Leaf(_, leaf_order) => *leaf_order = order,
            Node::All(parts) => parts.iter_mut().for_each(|part| part.set_float_order(order)),
            Node::TooDeep => {}
        }
    }

    /// The parts that this filter adds to an `and`, and the depth that they give it. If it is an
    /// `and` itself, its own parts are added, so a chain does not get deeper.
    fn parts(self) -> (Vec<Self>, usize) {
        match self {
            Self { node: Node::All(parts), negated: false, depth } => (parts, depth),
            Self { depth, .. } => (vec![self], depth + 1),
        }
    }
}

impl Not for Filter {
    type Output = Self;

    fn not(self) -> Self {
        Self { negated: !self.negated, ..self }
    }
}

impl From<Column> for Filter {
    /// The rows where a boolean column is true.
    fn from(column: Column) -> Self {
        column.test(ColumnTest::IsTrue)
    }
}

impl From<bool> for Filter {
    /// Every row, or none.
    fn from(passes: bool) -> Self {
        Self { node: Node::All(Vec::new()), negated: !passes, depth: 0 }
    }
}
