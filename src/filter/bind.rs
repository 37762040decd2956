//! Checks a [`Filter`] against a schema, and turns it into a [`Condition`].
//!
//! 1. Negations move down to the leaves, by De Morgan's laws. After that a row is only ever asked
//!    "is it true?", since under `and` and `or` SQL's unknown passes the same rows as false.
//! 2. Each comparison, list or prefix becomes the set of the column's values that make it true.
//! 3. Sets on the same column within one `and` or `or` are merged. So `x >= 1 and x < 5` reads the
//!    column once, and `x = 1 and x = 2` is known to be false.
//! 4. Each set that is left becomes a [`Predicate`].

use super::column_resolver::ColumnResolver;
use super::condition::{Condition, Connective};
use super::expression::{ColumnTest, Filter, Node};
use super::literal::{Literal, LiteralValue};
use super::position::{Position, among_keys, among_strings, bytes_of};
use crate::arrow::buffer::i256;
use crate::arrow::schema::{DataType, Field, Schema};
use crate::error::{Error, ErrorKind, Result};
use crate::flat_schema::FlatSchema;
use forebay_columns::{
    FloatKeys, FloatOrder, KeyRange, Predicate, RangeSet, is_string, prefix_upper_bound, value_type,
};
use std::collections::BTreeMap;
use std::ops::Range;

impl Filter {
    /// Whether a scan of a table with this schema would take the filter. One that does applies it
    /// exactly: it returns every row that passes, and no other. Reads no data.
    ///
    /// # Errors
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | [`ErrorKind::NotFound`] | There is no such column |
    /// | [`ErrorKind::TypeMismatch`] | A literal or a test does not suit its column's type |
    /// | [`ErrorKind::InvalidInput`] | A name is ambiguous, a column with children is compared, or the filter is [too deep](Self::MAX_DEPTH) |
    ///
    /// # Examples
    ///
    /// ```
    /// use forebay::arrow::schema::{DataType, Field, Schema};
    /// use forebay::{ErrorKind, col};
    ///
    /// let schema = Schema::new(vec![Field::new("age", DataType::Int8, true)]);
    /// col("age").lt(300).check(&schema)?;
    /// assert_eq!(col("age").eq("ten").check(&schema).unwrap_err().kind(), ErrorKind::TypeMismatch);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn check(&self, schema: &Schema) -> Result<()> {
        let flat = FlatSchema::new(&Schema::new(schema.fields().clone()).into());
        bind(self, &ColumnResolver::new(schema, &"the table").of_flat_columns(&flat)).map(drop)
    }
}

/// The condition that is true where all of the filters are.
pub(super) fn bind_all(filters: &[Filter], resolver: &ColumnResolver) -> Result<Condition> {
    let parts = filters.iter().map(|filter| bind(filter, resolver));
    Ok(merge(Connective::And, parts.collect::<Result<_>>()?).finish(resolver))
}

/// Part of a bound filter, whose sets can still be merged with others on the same column.
enum BoundPart {
    /// The column at this position has one of these keys.
    Keys(usize, RangeSet<i256>),
    /// The column at this position has one of these strings.
    Strings(usize, RangeSet<Vec<u8>>),
    List(Connective, Vec<BoundPart>),
    /// A test that merges with no other.
    Done(Condition),
}

fn bind(filter: &Filter, resolver: &ColumnResolver) -> Result<BoundPart> {
    bind_node(&filter.node, filter.negated, resolver)
}

/// Binds a node or, if `negated`, its negation.
fn bind_node(node: &Node, negated: bool, resolver: &ColumnResolver) -> Result<BoundPart> {
    match node {
        Node::Leaf(leaf, float_order) => {
            let (reference, column_test) = &**leaf;
            let column = resolver.find(reference)?;
            let field = resolver.field(column);
            LeafBinder { resolver, column, field, negated, float_order: *float_order }
                .bind(column_test)
        }
        Node::All(parts) => {
            // The negation of an `and` is the `or` of its parts' negations.
            let connective = if negated { Connective::Or } else { Connective::And };
            let parts =
                parts.iter().map(|part| bind_node(&part.node, negated != part.negated, resolver));
            Ok(merge(connective, parts.collect::<Result<_>>()?))
        }
        Node::TooDeep => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("a filter nests `and` and `or` more than {} deep", Filter::MAX_DEPTH),
        )),
    }
}

/// Joins the parts into one list, in which each column has at most one set.
fn merge(connective: Connective, mut parts: Vec<BoundPart>) -> BoundPart {
    let mut keys = BTreeMap::new();
    let mut strings = BTreeMap::new();
    let mut merged = Vec::new();
    while let Some(part) = parts.pop() {
        match part {
            BoundPart::Keys(column, set) => keys.entry(column).or_insert_with(Vec::new).push(set),
            BoundPart::Strings(column, set) => {
                strings.entry(column).or_insert_with(Vec::new).push(set)
            }
            // A list of the same kind is flattened, so that its sets merge with ours.
            BoundPart::List(same, mut more) if same == connective => parts.append(&mut more),
            other => merged.push(other),
        }
    }
    merged.extend(
        strings
            .into_iter()
            .filter_map(|(at, sets)| Some(BoundPart::Strings(at, join(connective, sets)?))),
    );
    merged.extend(
        keys.into_iter()
            .filter_map(|(at, sets)| Some(BoundPart::Keys(at, join(connective, sets)?))),
    );
    // Reversed, the cheapest come first: sets of keys, then sets of strings, then the rest.
    merged.reverse();
    if merged.len() == 1 { merged.remove(0) } else { BoundPart::List(connective, merged) }
}

/// The intersection of the sets for an `and`, or their union for an `or`. `None` if there are none.
fn join<V: Ord + Clone>(connective: Connective, sets: Vec<RangeSet<V>>) -> Option<RangeSet<V>> {
    // An intersection is the complement of the union of the complements.
    let flip =
        |set: RangeSet<V>| if connective == Connective::And { set.complement() } else { set };
    let mut sets = sets.into_iter().map(flip);
    Some(flip(sets.next()?.union(sets)))
}

impl BoundPart {
    /// Turns each set into a predicate, once no more can be merged.
    fn finish(self, resolver: &ColumnResolver) -> Condition {
        match self {
            Self::Keys(column, set) => set_condition(column, set, |set| {
                Predicate::keys(resolver.field(column).data_type(), set)
            }),
            Self::Strings(column, set) => set_condition(column, set, Predicate::strings),
            Self::List(connective, parts) => {
                Condition::list(connective, parts.into_iter().map(|part| part.finish(resolver)))
            }
            Self::Done(condition) => condition,
        }
    }
}

/// The condition that a column's value is in `set`. `test` makes the predicate, if one is needed.
fn set_condition<V: Ord + Clone>(
    column: usize,
    set: RangeSet<V>,
    test: impl FnOnce(RangeSet<V>) -> (Predicate, bool),
) -> Condition {
    if set.is_empty() {
        Condition::Constant(false)
    } else if set.is_everything() {
        Condition::Null { column, inverted: true }
    } else {
        let (test, inverted) = test(set);
        Condition::Test { column, predicate: test.into(), inverted }
    }
}

/// Binds one leaf of a filter to its column.
struct LeafBinder<'a, 'schema> {
    resolver: &'a ColumnResolver<'schema>,
    column: usize,
    field: &'a Field,
    /// Whether the leaf is under an odd number of negations.
    negated: bool,
    float_order: FloatOrder,
}

impl LeafBinder<'_, '_> {
    /// The rows for which the test, or its negation, is true. Fails if it does not suit the column.
    fn bind(&self, column_test: &ColumnTest) -> Result<BoundPart> {
        let Self { column, negated: inverted, .. } = *self;
        let data_type = value_type(self.field.data_type());
        let never = BoundPart::Done(Condition::Constant(false));
        let searched = |predicate: Predicate| {
            BoundPart::Done(Condition::Test { column, predicate: predicate.into(), inverted })
        };
        Ok(match column_test {
            ColumnTest::IsNull => BoundPart::Done(Condition::Null { column, inverted }),
            // Every row is null, so any other test is unknown, and so is its negation.
            _ if *data_type == DataType::Null => never,
            ColumnTest::IsTrue if *data_type == DataType::Boolean => {
                self.bind(&ColumnTest::In(vec![true.into()]))?
            }
            ColumnTest::IsTrue => {
                let why = "is not a condition by itself. Compare it with a value.";
                return Err(self.error(ErrorKind::TypeMismatch, why));
            }
            ColumnTest::StartsWith(_) | ColumnTest::EndsWith(_) | ColumnTest::Contains(_)
                if !is_string(data_type) =>
            {
                let why = "cannot be searched: only text and binary can";
                return Err(self.error(ErrorKind::TypeMismatch, why));
            }
            // The strings with a prefix are one range, which statistics can rule out.
            ColumnTest::StartsWith(part) => self.read(part, bytes_of)?.map_or(never, |part| {
                let range = (part.to_vec(), prefix_upper_bound(part));
                BoundPart::Strings(column, self.set(Vec::new(), [range]))
            }),
            ColumnTest::EndsWith(part) => {
                self.read(part, bytes_of)?.map_or(never, |part| searched(Predicate::suffix(part)))
            }
            ColumnTest::Contains(parts) => {
                let parts = parts.iter().map(|part| self.read(part, bytes_of));
                let parts = parts.collect::<Result<Option<Vec<_>>>>()?;
                parts.map_or(never, |parts| searched(Predicate::substrings(&parts)))
            }
            _ if is_string(data_type) => BoundPart::Strings(
                column,
                self.compare(column_test, Vec::new(), among_strings, None)?,
            ),
            _ => {
                let why = "cannot be compared. It can only be tested for null.";
                let keys = KeyRange::of(data_type)
                    .ok_or_else(|| self.error(ErrorKind::InvalidInput, why))?;
                let locate = |value: &LiteralValue, data_type: &DataType| {
                    among_keys(value, data_type, self.float_order)
                };
                // Negative NaNs have the least keys, but in SQL's order they are the greatest
                // values.
                let negative_nans = FloatKeys::of(data_type)
                    .filter(|_| self.float_order == FloatOrder::Sql)
                    .map(|floats| floats.all.min..floats.negative_infinity);
                BoundPart::Keys(column, self.compare(column_test, keys.min, locate, negative_nans)?)
            }
        })
    }

    /// The values for which a comparison or a list, or its negation, is true.
    ///
    /// `floor` is the type's least value, and `locate` finds where a literal falls in the type.
    /// `also_greatest` are values that compare as the greatest, although they are stored below it.
    fn compare<V: Ord + Clone>(
        &self,
        column_test: &ColumnTest,
        floor: V,
        locate: impl Fn(&LiteralValue, &DataType) -> Option<Position<V>> + Copy,
        also_greatest: Option<Range<V>>,
    ) -> Result<RangeSet<V>> {
        let literals = match column_test {
            ColumnTest::AtLeast(literal) | ColumnTest::Above(literal) => {
                std::slice::from_ref(literal)
            }
            ColumnTest::In(literals) => literals,
            _ => &[],
        };
        let mut ranges = Vec::with_capacity(literals.len());
        let mut has_null = false;
        for literal in literals {
            let Some(Position { at_least, above }) = self.read(literal, locate)? else {
                has_null = true;
                continue;
            };
            ranges.extend(match column_test {
                ColumnTest::AtLeast(_) => at_least.map(|start| (start, None)),
                ColumnTest::Above(_) => above.map(|start| (start, None)),
                // The range is empty if no value of the type equals the literal.
                _ => at_least.map(|start| (start, above)),
            });
        }
        if let Some(Range { start, end }) = also_greatest
            && ranges.iter().any(|(_, end)| end.is_none())
        {
            ranges.push((start, Some(end)));
        }
        // With a null literal the answer is true or unknown, so its negation is never true.
        Ok(if has_null && self.negated {
            RangeSet::new(floor, [])
        } else {
            self.set(floor, ranges)
        })
    }

    /// The union of `ranges`, or its complement if the leaf is negated.
    fn set<V: Ord + Clone>(
        &self,
        floor: V,
        ranges: impl IntoIterator<Item = (V, Option<V>)>,
    ) -> RangeSet<V> {
        let set = RangeSet::new(floor, ranges);
        if self.negated { set.complement() } else { set }
    }

    /// Converts a literal for this column with `read`. `None` for a null, and an error if `read`
    /// finds that it does not suit the column's type.
    fn read<'l, T>(
        &self,
        Literal(value): &'l Literal,
        read: impl Fn(&'l LiteralValue, &DataType) -> Option<T>,
    ) -> Result<Option<T>> {
        if matches!(value, LiteralValue::Null) {
            return Ok(None);
        }
        read(value, value_type(self.field.data_type())).map(Some).ok_or_else(|| {
            self.error(ErrorKind::TypeMismatch, &format!("cannot be compared with {value}"))
        })
    }

    /// An error about this column. `why` completes "column ... is of this type, and ...".
    fn error(&self, kind: ErrorKind, why: &str) -> Error {
        let name = self.resolver.name(self.column);
        let data_type = match self.field.data_type() {
            // A flat column's type leaves a struct's fields out.
            DataType::Struct(_) => "a struct".to_owned(),
            other => other.to_string(),
        };
        Error::new(kind, format!("column {name:?} is {data_type}, and {why}"))
    }
}
