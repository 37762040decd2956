//! Random filters, each with the answer that Arrow's kernels give.

use arrow_arith::boolean::{and_kleene, is_null, not, or_kleene};
use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_ord::cmp;
use arrow_schema::DataType;
use arrow_select::take::take;
use arrow_string::like;
use fastrand::Rng;
use forebay::{Filter, col};
use std::sync::Arc;

/// The values of a column, with its dictionaries and runs spelled out.
pub fn flattened(array: &ArrayRef) -> ArrayRef {
    let (values, positions): (_, UInt64Array) = downcast_dictionary_array!(
        array => (array.values(), array.keys_iter().map(|key| key.map(|it| it as u64)).collect()),
        _ => downcast_run_array!(
            array => {
                let rows = 0..array.len();
                (array.values(), rows.map(|row| array.get_physical_index(row) as u64).collect())
            },
            _ => return array.clone(),
        ),
    );
    let values = flattened(values);
    if *values.data_type() == DataType::FixedSizeBinary(0) {
        // `take` loses count of these.
        let rows = positions.iter().map(|at| values.is_valid(at? as usize).then_some([0; 0]));
        return Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(rows, 0).unwrap());
    }
    take(&values, &positions, None).unwrap()
}

/// Whether the type's values can be compared.
pub fn is_ordered(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_ordered(values),
        DataType::RunEndEncoded(_, values) => is_ordered(values.data_type()),
        other => !other.is_nested() && *other != DataType::Null,
    }
}

pub struct Oracle {
    /// Flattened where they are ordered.
    columns: Vec<ArrayRef>,
    /// For each column, values of its type that it need not have.
    strangers: Vec<ArrayRef>,
}

impl Oracle {
    pub fn new(rng: &mut Rng, batch: &RecordBatch) -> Self {
        let flat =
            |it: &ArrayRef| if is_ordered(it.data_type()) { flattened(it) } else { it.clone() };
        let columns: Vec<_> = batch.columns().iter().map(flat).collect();
        let stranger = |it: &ArrayRef| crate::support::arrays::random_array(rng, it.data_type(), 8);
        Self { strangers: columns.iter().map(stranger).collect(), columns }
    }

    /// Mostly about `column`, so that parts get merged.
    pub fn filter(&self, rng: &mut Rng, column: usize, depth: usize) -> (Filter, BooleanArray) {
        let (filter, answers) = if depth == 0 {
            self.leaf(rng, column)
        } else {
            let other = if rng.bool() { column } else { rng.usize(..self.columns.len()) };
            let shallower = rng.usize(..depth);
            let (a, b) = (self.filter(rng, column, depth - 1), self.filter(rng, other, shallower));
            match rng.bool() {
                true => (a.0.and(b.0), and_kleene(&a.1, &b.1).unwrap()),
                false => (a.0.or(b.0), or_kleene(&a.1, &b.1).unwrap()),
            }
        };
        if rng.u8(..3) == 0 { (!filter, not(&answers).unwrap()) } else { (filter, answers) }
    }

    fn value(&self, rng: &mut Rng, column: usize) -> Scalar<ArrayRef> {
        let from = if rng.u8(..6) == 0 { &self.strangers } else { &self.columns };
        Scalar::new(from[column].slice(rng.usize(..from[column].len()), 1))
    }

    fn leaf(&self, rng: &mut Rng, at: usize) -> (Filter, BooleanArray) {
        let (array, column) = (&self.columns[at], col(at));
        if !is_ordered(array.data_type()) || rng.u8(..12) == 0 {
            return (column.is_null(), is_null(array).unwrap());
        }
        if let Some(flags) = array.as_boolean_opt().filter(|_| rng.bool()) {
            return (column.into(), flags.clone());
        }
        let is_string = !array.data_type().is_primitive() && array.as_boolean_opt().is_none();
        if is_string && rng.bool() {
            return self.search(rng, at);
        }
        let value = self.value(rng, at);
        let (filter, answers) = match rng.u8(..9) {
            0 => (column.eq(value.clone()), cmp::eq(array, &value)),
            1 => (column.ne(value.clone()), cmp::neq(array, &value)),
            2 => (column.lt(value.clone()), cmp::lt(array, &value)),
            3 => (column.le(value.clone()), cmp::lt_eq(array, &value)),
            4 => (column.gt(value.clone()), cmp::gt(array, &value)),
            5 => (column.ge(value.clone()), cmp::gt_eq(array, &value)),
            6 => {
                let high = self.value(rng, at);
                let sides =
                    [cmp::gt_eq(array, &value), cmp::lt_eq(array, &high)].map(Result::unwrap);
                (column.between(value, high), and_kleene(&sides[0], &sides[1]))
            }
            _ => {
                let more = (0..[0, 2, 20][rng.usize(..3)]).map(|_| self.value(rng, at));
                let list: Vec<_> = more.chain([value]).collect();
                let equal = list.iter().map(|value| cmp::eq(array, value));
                let answers = equal.reduce(|a, b| or_kleene(&a?, &b?)).unwrap();
                (column.is_in(list), answers)
            }
        };
        (filter, answers.unwrap())
    }

    /// Looks for a part of some value.
    fn search(&self, rng: &mut Rng, at: usize) -> (Filter, BooleanArray) {
        let binary = |array: &dyn Array| arrow_cast::cast(array, &DataType::Binary).unwrap();
        let (array, value) = (binary(&self.columns[at]), binary(self.value(rng, at).get().0));
        let is_text = self.columns[at].data_type().is_string();
        let (kind, whole) = (rng.u8(..3), value.as_binary::<i32>().iter().next().unwrap());
        let part = whole.map(|whole| {
            let text = str::from_utf8(whole).ok().filter(|_| is_text);
            let cuts =
                (0..=whole.len()).filter(|&at| text.is_none_or(|it| it.is_char_boundary(at)));
            let cuts: Vec<_> = cuts.collect();
            let [a, b] = [(); 2].map(|()| cuts[rng.usize(..cuts.len())]);
            [&whole[..a], &whole[a..], &whole[a.min(b)..a.max(b)]][usize::from(kind)]
        });
        let pattern = Scalar::new(Arc::new(BinaryArray::from(vec![part])) as ArrayRef);
        let literal = match is_text {
            true => part.map(|part| str::from_utf8(part).unwrap()).into(),
            false => forebay::Literal::from(part),
        };
        let (filter, answers) = match kind {
            0 => (col(at).starts_with(literal), like::starts_with(&array, &pattern)),
            1 => (col(at).ends_with(literal), like::ends_with(&array, &pattern)),
            _ => (col(at).contains(literal), like::contains(&array, &pattern)),
        };
        (filter, answers.unwrap())
    }
}
