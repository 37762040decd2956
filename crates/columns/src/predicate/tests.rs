use super::*;

/// The range and the flag for the keys from `start` up to `end`.
fn range(
    data_type: DataType,
    start: i128,
    end: Option<i128>,
) -> (Option<RangeInclusive<i64>>, bool) {
    let floor = crate::ordered::KeyRange::of(&data_type).unwrap().min;
    let set = RangeSet::new(floor, [(i256::from_i128(start), end.map(i256::from_i128))]);
    let (test, inverted) = Predicate::keys(&data_type, set);
    (test.integer_range(), inverted)
}

#[test]
fn an_integer_range_has_exactly_the_widened_values_that_pass() {
    use DataType::*;
    assert_eq!(range(Int8, -3, None), (Some(-3..=127), false));
    assert_eq!(range(UInt32, 7, None), (Some(7..=u32::MAX.into()), false));
    assert_eq!(range(Decimal128(38, 0), -1 << 90, Some(5)), (Some(i64::MIN..=4), false));
    assert_eq!(range(Decimal128(38, 0), 1 << 90, None), (None, false));
    assert_eq!(range(Float64, 1, Some(5)), (None, false));

    assert_eq!(range(UInt64, 7, None), (Some(0..=6), true));
    assert_eq!(range(UInt64, 7, Some(1 << 63)), (Some(7..=i64::MAX), false));
    assert_eq!(range(UInt64, 7, Some((1 << 63) + 1)), (None, false));
    assert_eq!(range(UInt64, 1 << 63, Some((1 << 63) + 2)), (Some(i64::MIN..=i64::MIN + 1), false));
}
