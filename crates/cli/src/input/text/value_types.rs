//! Which types hold every value of a text column without loss.
//!
//! Readers usually take a column for numbers if its values parse as numbers. That turns the code
//! `007` into 7, the versions `1.1` and `1.10` into one, and a long identifier into a nearby float.
//! Here a value must also be written as its type would write it, and keep all of its digits.

use arrow_array::types::Date32Type;
use arrow_cast::parse::Parser;
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};

use crate::input::exact_float::exact_float;

/// Every decimal number of this many digits comes back from the nearest `f64`.
const EXACT_FLOAT_DIGITS: usize = f64::DIGITS as usize;
const MICROSECOND_DIGITS: usize = 6;
const NANOSECOND_DIGITS: usize = 9;
/// The whole years that nanoseconds since 1970 reach in an `i64`.
const NANOSECOND_YEARS: std::ops::RangeInclusive<&str> = "1678"..="2261";

/// Where a value was found, which limits what it can be.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    InCsv,
    /// Between quotes, so it may be a date but is not a number.
    InJsonString,
    /// Without quotes, so it is a number or a boolean by its writer's word.
    BareInJson,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Boolean,
    Number,
    Date,
    Timestamp { is_utc: bool },
    Text,
}

/// What the values of one column have had in common so far.
#[derive(Default)]
pub struct ValueTypes {
    /// `None` until there is a value.
    kind: Option<Kind>,
    /// The most digits before a number's point.
    whole_digits: usize,
    /// The fewest and the most digits after the point, in a number or a timestamp.
    fraction_digits: Option<(usize, usize)>,
    exceeds_integers: bool,
    exceeds_floats: bool,
    /// Whether there is an exponent, an infinity, a NaN or a negative zero.
    needs_float: bool,
    /// Whether a fraction in CSV ends in a zero that a float would not print, as in `1.50`.
    has_padding: bool,
    exceeds_nanoseconds: bool,
}

/// Returns whether `text` by itself would make a column of some type other than text.
pub fn is_typed(text: &str) -> bool {
    let mut types = ValueTypes::default();
    types.add(text, Written::InCsv);
    types.narrowest() != DataType::Utf8
}

impl ValueTypes {
    /// Takes account of a value that is not null.
    pub fn add(&mut self, text: &str, written: Written) {
        if self.kind == Some(Kind::Text) {
            return;
        }
        let unquoted = match text {
            _ if written == Written::InJsonString => None,
            "true" | "false" | "True" | "False" | "TRUE" | "FALSE" => Some(Kind::Boolean),
            _ => self.add_number(text, written),
        };
        let kind = unquoted.or_else(|| self.add_time(text));
        let kind = kind.filter(|&kind| self.kind.is_none_or(|earlier| earlier == kind));
        self.kind = Some(kind.unwrap_or(Kind::Text));
    }

    fn add_number(&mut self, text: &str, written: Written) -> Option<Kind> {
        if matches!(
            text,
            "NaN" | "nan" | "inf" | "-inf" | "Inf" | "-Inf" | "Infinity" | "-Infinity"
        ) {
            self.needs_float = true;
            return Some(Kind::Number);
        }
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, rest) = split_digits(unsigned)?;
        let (fraction, exponent) = rest.strip_prefix('.').map_or(Some(("", rest)), split_digits)?;
        let is_padded_in_front = whole.len() > 1 && whole.starts_with('0');
        // A code such as 23E13 is not how a float is written.
        let is_scientific = exponent.starts_with(['e', 'E'])
            && (whole.len() == 1 || written == Written::BareInJson)
            && text.parse::<f64>().is_ok();
        if is_padded_in_front || !(exponent.is_empty() || is_scientific) {
            return None;
        }

        let is_zero = whole == "0" && fraction.bytes().all(|digit| digit == b'0');
        self.needs_float |= is_scientific || (is_zero && text != unsigned);
        self.exceeds_integers |= !fraction.is_empty() || text.parse::<i64>().is_err();
        self.has_padding |= written == Written::InCsv
            && !is_scientific
            && fraction.len() > 1
            && text.ends_with('0');
        if is_scientific || whole.len() + fraction.len() > EXACT_FLOAT_DIGITS {
            self.exceeds_floats |= exact_float(text).is_none();
        }
        self.whole_digits = self.whole_digits.max(whole.len());
        self.add_fraction(fraction);
        Some(Kind::Number)
    }

    /// Takes `2024-01-31`, and `2024-01-31 13:45:00` with a space or a `T`. That may have a fraction,
    /// and be marked as UTC. A timestamp would not keep any other offset.
    fn add_time(&mut self, text: &str) -> Option<Kind> {
        let (date, rest) = split_pattern(text, "0000-00-00")?;
        Date32Type::parse(date)?;
        if rest.is_empty() {
            return Some(Kind::Date);
        }
        let (time, rest) = split_pattern(rest.strip_prefix(['T', ' '])?, "00:00:00")?;
        let (fraction, zone) = rest.strip_prefix('.').map_or(Some(("", rest)), split_digits)?;
        let is_valid = &time[..2] < "24" && &time[3..5] < "60" && &time[6..] < "60";
        if !is_valid || !matches!(zone, "" | "Z" | "+00" | "+0000" | "+00:00") {
            return None;
        }
        self.exceeds_nanoseconds |= !NANOSECOND_YEARS.contains(&&date[..4]);
        self.add_fraction(fraction);
        Some(Kind::Timestamp { is_utc: !zone.is_empty() })
    }

    fn add_fraction(&mut self, fraction: &str) {
        let (fewest, most) = self.fraction_digits.unwrap_or((usize::MAX, 0));
        self.fraction_digits = Some((fewest.min(fraction.len()), most.max(fraction.len())));
    }

    /// Returns the most specific type that holds every value, which at worst is text.
    pub fn narrowest(&self) -> DataType {
        let data_type = match self.kind {
            None => Some(DataType::Null),
            Some(Kind::Boolean) => Some(DataType::Boolean),
            Some(Kind::Number) => self.number_type(),
            Some(Kind::Date) => Some(DataType::Date32),
            Some(Kind::Timestamp { is_utc }) => {
                self.time_unit().map(|unit| DataType::Timestamp(unit, is_utc.then(|| "UTC".into())))
            }
            Some(Kind::Text) => None,
        };
        data_type.unwrap_or(DataType::Utf8)
    }

    fn number_type(&self) -> Option<DataType> {
        // A column with nothing but words such as "inf" has no digits, and stays text.
        let (fewest, scale) = self.fraction_digits?;
        if !self.exceeds_integers && !self.needs_float {
            return Some(DataType::Int64);
        }
        // Numbers that all have the same places, as prices do, keep them as decimals.
        let is_fixed = fewest == scale;
        let precision = u8::try_from(self.whole_digits + scale).ok();
        let decimal = precision
            .filter(|&precision| precision <= DECIMAL128_MAX_PRECISION && !self.needs_float)
            .map(|precision| DataType::Decimal128(precision, scale as i8));
        let float = (!self.exceeds_floats).then_some(DataType::Float64);
        match (is_fixed, self.has_padding) {
            (true, true) => decimal.or(float),
            (false, true) => None,
            _ if scale == 0 && !self.needs_float => decimal,
            _ => float.or(decimal),
        }
    }

    fn time_unit(&self) -> Option<TimeUnit> {
        match self.fraction_digits?.1 {
            ..=MICROSECOND_DIGITS => Some(TimeUnit::Microsecond),
            ..=NANOSECOND_DIGITS if !self.exceeds_nanoseconds => Some(TimeUnit::Nanosecond),
            _ => None,
        }
    }
}

/// Splits `text` after its leading digits, of which there must be one at least.
fn split_digits(text: &str) -> Option<(&str, &str)> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    (digits > 0).then(|| text.split_at(digits))
}

/// Splits `text` after `pattern`, in which a zero stands for any digit.
fn split_pattern<'a>(text: &'a str, pattern: &str) -> Option<(&'a str, &'a str)> {
    let fits = |(byte, wanted): (u8, u8)| byte == wanted || wanted == b'0' && byte.is_ascii_digit();
    let (head, rest) = text.split_at_checked(pattern.len())?;
    head.bytes().zip(pattern.bytes()).all(fits).then_some((head, rest))
}

#[cfg(test)]
mod tests {
    use DataType::*;

    use super::*;

    fn type_of(values: &str, written: Written) -> DataType {
        let mut types = ValueTypes::default();
        values.split(',').for_each(|value| types.add(value, written));
        types.narrowest()
    }

    #[test]
    fn a_column_gets_a_type_only_if_no_value_loses_by_it() {
        let micros = |zone: Option<&str>| Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
        for (values, expected) in [
            ("0,-12,9223372036854775807", Int64),
            ("9223372036854775808,1", Decimal128(19, 0)),
            ("1.5,2,-0.0,3.0,1e-07,NaN", Float64),
            ("0.30000000000000004,0.10000000000000001", Float64),
            ("1.50,20.25", Decimal128(4, 2)),
            ("0.5,9007199254740993", Decimal128(17, 1)),
            ("true,FALSE", Boolean),
            ("2024-02-29", Date32),
            ("2024-01-31 13:45:00,2024-01-31T13:45:00.25", micros(None)),
            ("2024-01-31T13:45:00Z,2024-01-31 13:45:00+00:00", micros(Some("UTC"))),
            ("2024-01-31 13:45:00.123456789", Timestamp(TimeUnit::Nanosecond, None)),
        ] {
            assert_eq!(type_of(values, Written::InCsv), expected, "{values}");
        }
        for values in [
            "1,007",
            "1,+44",
            "1,2,many",
            "1,true",
            "1.1,1.10",
            "1.5,1e999",
            "1.5,1e-999",
            "2310009E13",
            "inf",
            "123456789012345678901234567890123456789012345",
            "2023-02-29",
            "01/02/2024",
            "2024-01-31,2024-01-31 13:45:00",
            "2024-01-31 13:45:00+01:00",
            "2024-01-31 13:45:00Z,2024-01-31 13:45:00",
            "2016-12-31 23:59:60",
            "9999-01-31 13:45:00.123456789",
        ] {
            assert_eq!(type_of(values, Written::InCsv), Utf8, "{values}");
        }
    }

    #[test]
    fn json_says_itself_what_is_a_number() {
        assert_eq!(type_of("1,2", Written::InJsonString), Utf8);
        assert_eq!(type_of("2024-01-31", Written::InJsonString), Date32);
        assert_eq!(type_of("1.1,1.10,25e3", Written::BareInJson), Float64);
    }
}
