//! From a filter and a schema to a [`Condition`].
//!
//! Negations move down to the leaves. After that only "is it true?" is ever asked, since unknown
//! and false count the same under `and` and `or`. Comparisons on one column become one set.

use super::condition::Condition;
use super::expression::{Filter, Node, Question};
use super::literal::{Literal, Value};
use super::names::ColumnResolver;
use super::position::{Position, among_keys, among_strings, bytes_of};
use crate::arrow::buffer::i256;
use crate::arrow::schema::{DataType, Field, Schema};
use crate::error::{Error, ErrorKind, Result};
use forebay_columns::{
    FloatKeys, FloatOrder, KeyRange, Predicate, RangeSet, is_string, prefix_upper_bound, value_type,
};
use std::collections::BTreeMap;
use std::ops::Range;

impl Filter {
    /// Whether a scan of a table with this schema would take the filter. One that does applies it
    /// exactly: it returns every row that passes, and no other. Reads no data.
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | [`ErrorKind::NotFound`] | There is no such column |
    /// | [`ErrorKind::TypeMismatch`] | A literal or a test does not suit its column's type |
    /// | [`ErrorKind::InvalidInput`] | A name is ambiguous, a column with children is compared, or the filter is [too deep](Self::MAX_DEPTH) |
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
        bind(self, false, &ColumnResolver::new(schema, &"the table")).map(drop)
    }
}

/// True where all of the filters are.
pub(super) fn bind_all(filters: &[Filter], names: &ColumnResolver) -> Result<Condition> {
    let parts = filters.iter().map(|filter| bind(filter, false, names));
    Ok(merge(true, parts.collect::<Result<_>>()?).finish(names))
}

/// Part of a filter, whose sets can still be merged with others.
enum Part {
    Keys(usize, RangeSet<i256>),
    Strings(usize, RangeSet<Vec<u8>>),
    /// All of them if the flag is set, and otherwise any.
    List(bool, Vec<Part>),
    Done(Condition),
}

fn bind(filter: &Filter, negated: bool, names: &ColumnResolver) -> Result<Part> {
    let negated = negated != filter.negated;
    match &filter.node {
        Node::Leaf(leaf, float_order) => {
            let column = names.resolve(&leaf.0)?;
            let field = names.field(column);
            Leaf { column, field, negated, float_order: *float_order }.bind(&leaf.1)
        }
        Node::All(parts) => {
            let parts = parts.iter().map(|part| bind(part, negated, names));
            Ok(merge(!negated, parts.collect::<Result<_>>()?))
        }
        Node::TooDeep => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("a filter nests `and` and `or` more than {} deep", Filter::MAX_DEPTH),
        )),
    }
}

fn merge(all: bool, mut parts: Vec<Part>) -> Part {
    let (mut keys, mut strings, mut merged) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    while let Some(part) = parts.pop() {
        match part {
            Part::Keys(column, set) => keys.entry(column).or_insert_with(Vec::new).push(set),
            Part::Strings(column, set) => strings.entry(column).or_insert_with(Vec::new).push(set),
            Part::List(same, mut more) if same == all => parts.append(&mut more),
            other => merged.push(other),
        }
    }
    merged.extend(
        strings.into_iter().filter_map(|(at, sets)| Some(Part::Strings(at, join(all, sets)?))),
    );
    merged.extend(keys.into_iter().filter_map(|(at, sets)| Some(Part::Keys(at, join(all, sets)?))));
    // The cheapest come first.
    merged.reverse();
    if merged.len() == 1 { merged.remove(0) } else { Part::List(all, merged) }
}

/// Their intersection, or their union.
fn join<V: Ord + Clone>(all: bool, sets: Vec<RangeSet<V>>) -> Option<RangeSet<V>> {
    let flip = |set: RangeSet<V>| if all { set.complement() } else { set };
    let mut sets = sets.into_iter().map(flip);
    Some(flip(sets.next()?.union(sets)))
}

impl Part {
    fn finish(self, names: &ColumnResolver) -> Condition {
        match self {
            Self::Keys(column, set) => {
                condition(column, set, |set| Predicate::keys(names.field(column).data_type(), set))
            }
            Self::Strings(column, set) => condition(column, set, Predicate::strings),
            Self::List(all, parts) => {
                Condition::list(all, parts.into_iter().map(|part| part.finish(names)))
            }
            Self::Done(condition) => condition,
        }
    }
}

fn condition<V: Ord + Clone>(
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
        Condition::Test { column, test: test.into(), inverted }
    }
}

/// The column that one question is about.
struct Leaf<'a> {
    column: usize,
    field: &'a Field,
    negated: bool,
    float_order: FloatOrder,
}

impl Leaf<'_> {
    fn bind(&self, question: &Question) -> Result<Part> {
        let Self { column, negated: inverted, .. } = *self;
        let data_type = value_type(self.field.data_type());
        let never = Part::Done(Condition::Constant(false));
        Ok(match question {
            Question::IsNull => Part::Done(Condition::Null { column, inverted }),
            _ if *data_type == DataType::Null => never,
            Question::Holds if *data_type == DataType::Boolean => {
                self.bind(&Question::In(vec![true.into()]))?
            }
            Question::Holds => {
                let why = "is not a condition by itself. Compare it with a value.";
                return Err(self.refuse(ErrorKind::TypeMismatch, why));
            }
            Question::StartsWith(part) | Question::EndsWith(part) | Question::Contains(part) => {
                if !is_string(data_type) {
                    let why = "cannot be searched: only text and binary can";
                    return Err(self.refuse(ErrorKind::TypeMismatch, why));
                }
                let Some(part) = self.read(part, bytes_of)? else { return Ok(never) };
                let test = |test: Predicate| {
                    Part::Done(Condition::Test { column, test: test.into(), inverted })
                };
                match question {
                    Question::EndsWith(_) => test(Predicate::suffix(part)),
                    Question::Contains(_) => test(Predicate::substring(part)),
                    _ => Part::Strings(
                        column,
                        self.set(Vec::new(), [(part.to_vec(), prefix_upper_bound(part))]),
                    ),
                }
            }
            _ if is_string(data_type) => {
                Part::Strings(column, self.compare(question, Vec::new(), among_strings, None)?)
            }
            _ => {
                let why = "cannot be compared. It can only be tested for null.";
                let keys = KeyRange::of(data_type)
                    .ok_or_else(|| self.refuse(ErrorKind::InvalidInput, why))?;
                let locate = |value: &Value, data_type: &DataType| {
                    among_keys(value, data_type, self.float_order)
                };
                let negative_nans = FloatKeys::of(data_type)
                    .filter(|_| self.float_order == FloatOrder::Sql)
                    .map(|floats| floats.all.min..floats.negative_infinity);
                Part::Keys(column, self.compare(question, keys.min, locate, negative_nans)?)
            }
        })
    }

    /// The values for which a comparison or a list, or its negation, is true.
    ///
    /// `also_greatest` are values that equal the greatest one, although they are stored below it.
    fn compare<V: Ord + Clone>(
        &self,
        question: &Question,
        floor: V,
        locate: impl Fn(&Value, &DataType) -> Option<Position<V>> + Copy,
        also_greatest: Option<Range<V>>,
    ) -> Result<RangeSet<V>> {
        let literals = match question {
            Question::AtLeast(literal) | Question::Above(literal) => std::slice::from_ref(literal),
            Question::In(literals) => literals,
            _ => &[],
        };
        let (mut ranges, mut has_null) = (Vec::with_capacity(literals.len()), false);
        for literal in literals {
            let Some(Position { at_least, above }) = self.read(literal, locate)? else {
                has_null = true;
                continue;
            };
            ranges.extend(match question {
                Question::AtLeast(_) => at_least.map(|start| (start, None)),
                Question::Above(_) => above.map(|start| (start, None)),
                _ => at_least.map(|start| (start, above)),
            });
        }
        if let Some(Range { start, end }) = also_greatest
            && ranges.iter().any(|(_, end)| end.is_none())
        {
            ranges.push((start, Some(end)));
        }
        // With a null the answer is true or unknown, and never false.
        Ok(if has_null && self.negated {
            RangeSet::new(floor, [])
        } else {
            self.set(floor, ranges)
        })
    }

    fn set<V: Ord + Clone>(
        &self,
        floor: V,
        ranges: impl IntoIterator<Item = (V, Option<V>)>,
    ) -> RangeSet<V> {
        let set = RangeSet::new(floor, ranges);
        if self.negated { set.complement() } else { set }
    }

    /// `None` for a null.
    fn read<'l, T>(
        &self,
        Literal(value): &'l Literal,
        read: impl Fn(&'l Value, &DataType) -> Option<T>,
    ) -> Result<Option<T>> {
        if matches!(value, Value::Null) {
            return Ok(None);
        }
        read(value, value_type(self.field.data_type())).map(Some).ok_or_else(|| {
            self.refuse(ErrorKind::TypeMismatch, &format!("cannot be compared with {value}"))
        })
    }

    fn refuse(&self, kind: ErrorKind, why: &str) -> Error {
        let (name, data_type) = (self.field.name(), self.field.data_type());
        Error::new(kind, format!("column {name:?} is {data_type}, and {why}"))
    }
}
