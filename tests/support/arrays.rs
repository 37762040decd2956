//! Seeded random Arrow arrays of any type.
//!
//! Arrays are slices of larger ones at every level, and have junk under their nulls. Values come
//! in several shapes (constant, few, close together, arbitrary), so that each encoding has its turn.

use arrow_array::builder::make_view;
use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, TimeUnit, UnionMode};
use fastrand::Rng;

/// A type with at most `depth` levels of children.
pub fn random_type(rng: &mut Rng, depth: usize) -> DataType {
    use DataType::*;
    if depth == 0 || rng.u8(..4) == 0 {
        return flat_type(rng);
    }
    let field = |rng: &mut Rng, name: &str| -> FieldRef {
        Field::new(name, random_type(rng, depth - 1), true).into()
    };
    match rng.u8(..10) {
        0 => List(field(rng, "item")),
        1 => LargeList(field(rng, "item")),
        2 => ListView(field(rng, "item")),
        3 => LargeListView(field(rng, "item")),
        4 => FixedSizeList(field(rng, "item"), rng.i32(0..4)),
        5 => Struct((0..rng.u8(..4)).map(|index| field(rng, &format!("f{index}"))).collect()),
        6 => {
            let key = Field::new("key", pick(rng, [Int32, Utf8, BinaryView]), false);
            let entries = Struct([key.into(), field(rng, "value")].into());
            Map(Field::new("entries", entries, false).into(), false)
        }
        7 => {
            let ids = [5, 0, 127].into_iter().take(rng.usize(1..=3));
            let fields = ids.map(|id| (id, field(rng, &format!("u{id}")))).collect();
            Union(fields, pick(rng, [UnionMode::Dense, UnionMode::Sparse]))
        }
        8 => {
            let ends = Field::new("run_ends", pick(rng, [Int32, Int64]), false);
            RunEndEncoded(ends.into(), field(rng, "values"))
        }
        _ => {
            let key = pick(rng, [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64]);
            Dictionary(key.into(), random_type(rng, depth - 1).into())
        }
    }
}

fn flat_type(rng: &mut Rng) -> DataType {
    use DataType::*;
    let integers = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    let decimals = [Decimal32(9, 2), Decimal64(18, 4), Decimal128(38, 2), Decimal256(76, 10)];
    let times = [
        Date32,
        Date64,
        Time32(TimeUnit::Second),
        Time64(TimeUnit::Nanosecond),
        Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Duration(TimeUnit::Millisecond),
        Interval(IntervalUnit::YearMonth),
        Interval(IntervalUnit::DayTime),
        Interval(IntervalUnit::MonthDayNano),
    ];
    let fixed = FixedSizeBinary(rng.i32(0..40));
    match rng.u8(..7) {
        0 => pick(rng, integers),
        1 => pick(rng, decimals),
        2 => pick(rng, times),
        3 => pick(rng, [Float16, Float32, Float64]),
        4 => pick(rng, [Null, Boolean, fixed]),
        _ => pick(rng, [Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView]),
    }
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices.into_iter().nth(rng.usize(..N)).unwrap()
}

/// A valid array of exactly this type and length.
pub fn random_array(rng: &mut Rng, data_type: &DataType, len: usize) -> ArrayRef {
    sliced(rng, data_type, len, true)
}

fn sliced(rng: &mut Rng, data_type: &DataType, len: usize, nullable: bool) -> ArrayRef {
    let (before, after) = if rng.bool() { (0, 0) } else { (rng.usize(..11), rng.usize(..3)) };
    let whole = before + len + after;
    let has_bitmap =
        !matches!(data_type, DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..));
    let share = if nullable && has_bitmap { pick(rng, [0., 0., 0., 0.05, 0.5, 1.]) } else { 0. };
    let nulls =
        (share > 0.).then(|| (0..whole).map(|_| rng.f32() >= share).collect::<NullBuffer>());
    let parts = ArrayData::builder(data_type.clone()).len(whole).nulls(nulls).align_buffers(true);
    make_array(with_values(rng, data_type, whole, parts).build().unwrap()).slice(before, len)
}

fn child(rng: &mut Rng, field: &Field, len: usize) -> ArrayData {
    sliced(rng, field.data_type(), len, field.is_nullable()).to_data()
}

fn with_values(
    rng: &mut Rng,
    data_type: &DataType,
    len: usize,
    parts: ArrayDataBuilder,
) -> ArrayDataBuilder {
    use DataType::*;
    let large = matches!(data_type, LargeUtf8 | LargeBinary | LargeList(_) | LargeListView(_));
    let offset_width = if large { 8 } else { 4 };
    match data_type {
        Null => parts,
        Boolean => {
            let share = pick(rng, [0., 0.001, 0.5, 1.]);
            parts.add_buffer(BooleanBuffer::collect_bool(len, |_| rng.f32() < share).into_inner())
        }
        Utf8 | LargeUtf8 | Binary | LargeBinary => {
            let strings = repeated(rng, len, text);
            let offsets = integers(ends(strings.iter().map(Vec::len)), offset_width);
            parts.add_buffer(offsets).add_buffer(strings.concat().into())
        }
        Utf8View | BinaryView => parts.buffers(views(rng, len)),
        List(item) | LargeList(item) | Map(item, _) => {
            let offsets = ends((0..len).map(|_| rng.usize(..4)));
            let items = child(rng, item, offsets[len]);
            parts.add_buffer(integers(offsets, offset_width)).add_child_data(items)
        }
        ListView(item) | LargeListView(item) => {
            let items = rng.usize(..=2 * len);
            let starts: Vec<usize> = (0..len).map(|_| rng.usize(..=items)).collect();
            let sizes = starts.iter().map(|start| rng.usize(..=(items - start).min(3))).collect();
            let buffers = vec![integers(starts, offset_width), integers(sizes, offset_width)];
            parts.buffers(buffers).add_child_data(child(rng, item, items))
        }
        FixedSizeList(item, size) => parts.add_child_data(child(rng, item, len * *size as usize)),
        Struct(fields) => parts.child_data(fields.iter().map(|f| child(rng, f, len)).collect()),
        Union(fields, mode) => {
            let ids: Vec<i8> = fields.iter().map(|(id, _)| id).collect();
            let chosen: Vec<i8> = (0..len).map(|_| ids[rng.usize(..ids.len())]).collect();
            let mut next = [0; 128];
            let mut offset = |&id: &i8| {
                next[id as usize] += rng.usize(..3);
                next[id as usize]
            };
            let dense = *mode == UnionMode::Dense;
            let offsets = dense.then(|| integers(chosen.iter().map(&mut offset).collect(), 4));
            let rows = |id: i8| if dense { next[id as usize] + 1 } else { len };
            let children = fields.iter().map(|(id, field)| child(rng, field, rows(id))).collect();
            parts.add_buffer(chosen.into()).add_buffers(offsets).child_data(children)
        }
        RunEndEncoded(run_ends, values) => {
            let ends: Vec<usize> =
                (1..=len).filter(|&end| end == len || rng.u8(..5) == 0).collect();
            let (runs, run_ends) = (ends.len(), run_ends.data_type());
            let ends = integers(ends, run_ends.primitive_width().unwrap());
            let ends = ArrayData::builder(run_ends.clone()).len(runs).add_buffer(ends);
            parts.child_data(vec![ends.build().unwrap(), child(rng, values, runs)])
        }
        Dictionary(key, values) => {
            let entries = rng.usize(1..=128);
            let keys = (0..len).map(|_| rng.usize(..entries)).collect();
            let parts = parts.add_buffer(integers(keys, key.primitive_width().unwrap()));
            parts.add_child_data(random_array(rng, values, entries).to_data())
        }
        _ => parts.add_buffer(fixed_width(rng, data_type, len).into()),
    }
}

/// Zero, and then the running total.
fn ends(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut ends = vec![0];
    lengths.for_each(|length| ends.push(ends[ends.len() - 1] + length));
    ends
}

fn integers(values: Vec<usize>, width: usize) -> Buffer {
    let bytes =
        values.iter().flat_map(|&value| (value as u64).to_le_bytes().into_iter().take(width));
    Buffer::from_slice_ref(bytes.collect::<Vec<u8>>())
}

/// Values that are all the same, drawn from a few, or each made afresh.
fn repeated<T: Clone>(rng: &mut Rng, len: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    let pool: Vec<T> = (0..pick(rng, [0, 0, 0, 1, 3, 40])).map(|_| make(rng)).collect();
    (0..len).map(|_| rng.choice(&pool).cloned().unwrap_or_else(|| make(rng))).collect()
}

fn text(rng: &mut Rng) -> Vec<u8> {
    const WORDS: [&str; 8] = ["a", "weir ", "sluice ", "\0", "écluse ", "水門", "penstock, ", "42"];
    (0..rng.usize(..12)).flat_map(|_| pick(rng, WORDS).bytes()).collect()
}

/// Views into two buffers, where a string that repeats at once shares its bytes.
fn views(rng: &mut Rng, len: usize) -> Vec<Buffer> {
    let strings = repeated(rng, len, text);
    let (mut views, mut buffers) = (Vec::new(), [Vec::new(), Vec::new()]);
    for run in strings.chunk_by(|a, b| a == b) {
        let index = rng.usize(..2);
        let view = make_view(&run[0], index as u32, buffers[index].len() as u32);
        views.extend(run.iter().map(|_| view));
        buffers[index].extend_from_slice(&run[0]);
    }
    [Buffer::from_vec(views)].into_iter().chain(buffers.map(Buffer::from_vec)).collect()
}

fn fixed_width(rng: &mut Rng, data_type: &DataType, len: usize) -> Vec<u8> {
    let width = match data_type {
        DataType::FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap(),
    };
    let arbitrary = pick(rng, [0., 0., 0.02, 1.]);
    let (base, spread) = (rng.i64(..) >> rng.u32(1..64), i64::MAX >> rng.u32(1..64));
    let make = |rng: &mut Rng| -> Vec<u8> {
        if rng.f32() < arbitrary {
            return (0..width).map(|_| rng.u8(..)).collect();
        }
        let float = match rng.u8(..100) {
            0 => pick(rng, [-0.0, f64::INFINITY, f64::MIN_POSITIVE, f64::NAN, -f64::NAN]),
            _ => f64::from(rng.i32(-5000..5000)) / 100.,
        };
        let integer = base + rng.i64(0..=spread);
        let sign = std::iter::repeat(if integer < 0 { 0xff } else { 0 });
        match data_type {
            DataType::Float32 => (float as f32).to_le_bytes().into(),
            DataType::Float64 => float.to_le_bytes().into(),
            _ => integer.to_le_bytes().into_iter().chain(sign).take(width).collect(),
        }
    };
    repeated(rng, len, make).concat()
}
